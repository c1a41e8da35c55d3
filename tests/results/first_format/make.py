"""Makes project.tar.xz: simulated inputs, and the output folders that cellqtl 0.1.0 (commit 57d9445) writes for them.

Run it with that commit installed. The study has all that later defaults treat otherwise: genes on X, genes seen in few
donors, batches named by numbers, raw counts given to `map`, many factors for its genes, and a cell type that lacks
some donors.
"""

import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from scipy import sparse

import cellqtl

N_DONORS, N_GENES, CELLS_PER_SAMPLE, VARIANTS_PER_GENE, N_FACTORS = 40, 36, 6, 8, 5
DONORS = [f"D{number:02d}" for number in range(N_DONORS)]
IS_MALE = np.arange(N_DONORS) % 2 == 1
rng = np.random.default_rng(0)


def write_inputs(folder: Path) -> None:
    """Each gene has its own variants. The first lies in the gene, and is the eQTL of every other gene."""
    folder.mkdir()
    genes = pd.DataFrame({"gene_id": [f"G{number}" for number in range(N_GENES)]})
    genes["chrom"] = np.repeat(["1", "2", "X"], N_GENES // 3)
    genes["start"] = 5_000_000 + 3_000_000 * (genes.index % (N_GENES // 3))
    genes = genes.assign(end=genes["start"] + 5000, strand="+")
    genes.to_csv(folder / "genes.tsv", sep="\t", index=False)

    variants = genes.loc[genes.index.repeat(VARIANTS_PER_GENE), ["chrom", "start"]].reset_index(drop=True)
    variants["pos"] = variants.pop("start") + 100 + 4000 * (variants.index % VARIANTS_PER_GENE)
    is_first = variants.index % VARIANTS_PER_GENE == 0
    frequency = np.where(is_first, 0.4, rng.uniform(0.04, 0.5, len(variants)))
    haplotypes = (rng.random((2, len(variants), N_DONORS)) < frequency[:, None]).astype(int)
    haplotypes[1] = np.where(np.outer(variants["chrom"] == "X", IS_MALE), haplotypes[0], haplotypes[1])
    write_vcf(folder / "genotypes.vcf", variants, haplotypes)

    has_eqtl = genes.index % 2 == 0
    dosages = haplotypes.sum(axis=0)[is_first]
    level = np.where(genes.index % 12 == 11, 0.02, 4)
    hidden = rng.normal(0, 0.25, (N_GENES, N_FACTORS)) @ rng.normal(size=(N_FACTORS, N_DONORS))
    means = level[:, None] * np.exp(0.9 * has_eqtl[:, None] * (dosages - 1) + hidden)
    write_expression(folder, genes, means)

    covariates = {"donor": DONORS, "age": rng.integers(20, 80, N_DONORS), "batch": rng.integers(1, 4, N_DONORS)}
    pd.DataFrame(covariates).to_csv(folder / "covariates.tsv", sep="\t", index=False)
    z = rng.normal(size=len(variants)) + 8 * (variants.index % (4 * VARIANTS_PER_GENE) == 0)
    gwas = variants.assign(effect_allele="G", other_allele="A", beta=(0.01 * z).round(4), se=0.01)
    gwas.to_csv(folder / "gwas.tsv", sep="\t", index=False)
    site, donor = np.nonzero(dosages == 1)
    reads = variants[is_first].iloc[site].assign(ref="A", alt="G", donor=np.array(DONORS)[donor])
    reads = reads.assign(ref_count=rng.poisson(10, len(site)), alt_count=rng.poisson(10 + 10 * has_eqtl[site]))
    reads.to_csv(folder / "allele_counts.tsv", sep="\t", index=False)


def write_vcf(path: Path, variants: pd.DataFrame, haplotypes: np.ndarray) -> None:
    lines = ["##fileformat=VCFv4.2", '##FORMAT=<ID=GT,Number=1,Type=String,Description="">']
    lines += [f"##contig=<ID={chrom}>" for chrom in variants["chrom"].unique()]
    lines.append("\t".join(["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT", *DONORS]))
    for number, (chrom, pos) in enumerate(variants.to_numpy()):
        calls = [f"{first}|{second}" for first, second in haplotypes[:, number].T]
        lines.append("\t".join([chrom, str(pos), f"v{number}", "A", "G", *"...", "GT", *calls]))
    path.write_text("\n".join([*lines, ""]))


def write_expression(folder: Path, genes: pd.DataFrame, means: np.ndarray) -> None:
    donor = np.repeat([*range(N_DONORS), *range(4, N_DONORS)], CELLS_PER_SAMPLE)
    cell_type = np.where(np.arange(len(donor)) < N_DONORS * CELLS_PER_SAMPLE, "B", "T/NK")
    obs = pd.DataFrame({"donor": np.array(DONORS)[donor], "cell_type": cell_type}).rename(index="c{}".format)
    counts = sparse.csr_matrix(rng.poisson(means[:, donor].T).astype(np.int32))
    var = genes[["gene_id"]].set_index("gene_id")
    anndata.AnnData(counts, obs=obs, var=var).write_h5ad(folder / "cells.h5ad")
    pd.DataFrame(rng.poisson(10 * means), var.index, DONORS).to_csv(folder / "counts.tsv", sep="\t")


def analyse(project: Path) -> None:
    """`run` is given relative paths, and `map` absolute ones."""
    inputs, common = Path("inputs"), {"permutations": 100, "threads": 1, "cache": project.parent / "cache"}
    files = {"genotypes": "genotypes.vcf", "genes": "genes.tsv", "covariates": "covariates.tsv"}
    relative = {name: inputs / file for name, file in files.items()}
    absolute = {name: project / path for name, path in relative.items()}
    cellqtl.run(inputs / "cells.h5ad", donor="donor", cell_type="cell_type", out="run", **relative, **common)
    cellqtl.map(project / inputs / "counts.tsv", n_factors="auto", out=project / "map", **absolute, **common)
    cellqtl.coloc("run", gwas=project / inputs / "gwas.tsv", gwas_trait="binary", threads=1, cache=common["cache"])
    cellqtl.replicate("run", reference=project / "map", threads=1)
    for folder in ("run", "map"):
        cellqtl.conditional(folder, threads=1, cache=common["cache"])


def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uname = member.gname = ""
    return member


if __name__ == "__main__":
    archive = Path(__file__).with_name("project.tar.xz").absolute()
    with tempfile.TemporaryDirectory(prefix="private place ") as temporary:
        (project := Path(temporary) / "project").mkdir()
        with chdir(project):
            write_inputs(project / "inputs")
            analyse(project)
        with tarfile.open(archive, "w:xz") as file:
            file.add(project, "project", filter=anonymous)
