"""Simulated inputs for every command, made once: a study, and a reference, a GWAS and allele counts to go with it."""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import cellqtl
from cellqtl.io.genotypes.dataset import Genotypes, open_genotypes

N_GWAS = 50_000
SITES_PER_GENE = 3
READS_PER_SITE = 20
COLUMNS = {"donor": "donor", "run": "run", "cell_type": "cell_type", "cell_covariates": "sex"}


def prepare(folder: Path, design: dict[str, Any], *, threads: int) -> None:
    """Write the inputs, unless they are there for this `design`, which has the keywords of `simulate`."""
    done = folder / "design.json"
    if done.exists() and json.loads(done.read_text()) == design:
        return
    shutil.rmtree(folder, ignore_errors=True)
    study = cellqtl.simulate(out=folder, bulk="matched", threads=threads, **design)
    common = {"genotypes": study.genotypes, "genes": study.genes, "threads": threads}
    cellqtl.map(study.bulk, out=folder / "reference", permutations=100, **common)
    run = cellqtl.run(study.cells, out=folder / "run", pairs=False, **COLUMNS, **common)
    genotypes, rng = open_genotypes([study.genotypes], threads=threads), np.random.default_rng(0)
    _write_gwas(folder / "gwas.tsv.gz", genotypes, rng)
    _write_alleles(folder, genotypes, run.genes[run.genes["is_egene"]], pd.read_table(study.genes, header=None), rng)
    done.write_text(json.dumps(design))


def _write_gwas(path: Path, genotypes: Genotypes, rng: np.random.Generator) -> None:
    """A trait without any signal, at every variant."""
    gwas = genotypes.variants.select(["chrom", "pos", "effect_allele", "other_allele"]).to_pandas()
    gwas = gwas.assign(beta=rng.normal(0, 0.01, len(gwas)).round(5), se=0.01, n=N_GWAS)
    gwas.to_csv(path, sep="\t", index=False, compression={"method": "gzip", "compresslevel": 1})


def _write_alleles(
    folder: Path, genotypes: Genotypes, egenes: pd.DataFrame, gtf: pd.DataFrame, rng: np.random.Generator
) -> None:
    """The leads and a few sites in each gene, phased at random; and balanced reads at the heterozygous sites."""
    variants = genotypes.variants.to_pandas()
    sites = []
    for chrom, start, end in gtf[[0, 3, 4]].to_numpy():
        rows = genotypes.chromosomes[str(chrom)]
        first, stop = np.searchsorted(variants["pos"].to_numpy()[rows.start : rows.stop], [start, end])
        sites += rows[first:stop][:SITES_PER_GENE]
    rows = np.union1d(sites, np.flatnonzero(variants["variant_id"].isin(egenes["variant_id"])))
    calls = genotypes.read(rows, np.arange(len(genotypes.donors))).astype(int)
    variants = variants.iloc[rows].rename(columns={"other_allele": "ref", "effect_allele": "alt"})

    phased = np.array(["0|0", "0|1", "1|1"])[calls]
    phased[(calls == 1) & (rng.random(calls.shape) < 0.5)] = "1|0"
    lines = ["##fileformat=VCFv4.2", '##FORMAT=<ID=GT,Number=1,Type=String,Description="">']
    lines += [f"##contig=<ID={chrom}>" for chrom in genotypes.chromosomes]
    lines.append(
        "\t".join(["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT", *genotypes.donors])
    )
    for site, site_calls in zip(variants.itertuples(), phased, strict=True):
        fields = [site.chrom, str(site.pos), site.variant_id, site.ref, site.alt, ".", ".", ".", "GT"]
        lines.append("\t".join([*fields, *site_calls]))
    (folder / "phased.vcf").write_text("\n".join([*lines, ""]))

    site, donor = np.nonzero((calls == 1) & np.isin(rows, sites)[:, None])
    ref_count, alt_count = rng.poisson(READS_PER_SITE / 2, (2, len(site)))
    counts = variants[["chrom", "pos", "ref", "alt"]].iloc[site]
    counts = counts.assign(donor=np.array(genotypes.donors)[donor], ref_count=ref_count, alt_count=alt_count)
    counts.to_csv(folder / "allele_counts.tsv", sep="\t", index=False)
