"""`coloc` through whole runs: how often shared, distinct and absent GWAS signals are called colocalised."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

import cellqtl
from benchmarks.shared import script
from benchmarks.shared.pages import Sections, table
from benchmarks.shared.script import scratch_folder
from cellqtl.simulation.genotypes import simulate_genotypes

N_GWAS, N_VARIANTS, LENGTH = 4000, 150, 300_000
SHARED, ABSENT = "the eQTL's", "none"
R2_OF_DISTINCT = {
    "another, r² below 0.5": (0, 0.5),
    "another, r² of 0.5 to 0.8": (0.5, 0.8),
    "another, r² of 0.8 to 0.95": (0.8, 0.95),
}
GWAS_VARIANTS = (SHARED, *R2_OF_DISTINCT, ABSENT)
"""Which variant is causal in the GWAS. The genes take these in turn."""
GWAS_EFFECT = 0.11


def simulate(folder: Path, n_genes: int, n_donors: int, seed: int) -> pd.DataFrame:
    """Write a study with a gene per region and two samples a donor, and a GWAS. Return each gene's `gwas_variant`."""
    rng = np.random.default_rng(seed)
    donors = [f"D{number}" for number in range(n_donors)]
    vcf = ["##fileformat=VCFv4.2", '##FORMAT=<ID=GT,Number=1,Type=String,Description="">', "##contig=<ID=1>"]
    vcf.append("\t".join(["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT", *donors]))
    truth, expression, gwas = [], [], []
    for gene in range(n_genes):
        calls = simulate_genotypes(rng, n_donors=n_donors + N_GWAS, n_variants=N_VARIANTS, length=LENGTH).calls
        calls = calls[calls.std(axis=1) > 0.2]
        pos = gene * 3_000_000 + 2000 * np.arange(1, len(calls) + 1)
        for position, row in zip(pos, np.array(["0/0", "0/1", "1/1"])[calls[:, :n_donors]], strict=True):
            vcf.append("\t".join([f"1\t{position}\tv{position}\tG\tA\t.\t.\t.\tGT", *row]))
        standardised = (calls - calls.mean(axis=1, keepdims=True)) / calls.std(axis=1, keepdims=True)
        gwas_variant = GWAS_VARIANTS[gene % len(GWAS_VARIANTS)]
        least, most = R2_OF_DISTINCT.get(gwas_variant, (0, 1))
        common = np.flatnonzero(calls.std(axis=1) > 0.5)
        r2 = np.corrcoef(standardised[common]) ** 2
        if not len(choices := np.argwhere((least <= r2) & (r2 < most))):
            continue
        causal, other = common[rng.choice(choices)]
        level = 0.6 * standardised[causal, :n_donors] + 0.7 * rng.normal(size=n_donors)
        expression.append([1, pos[0], pos[0] + 1, f"G{gene}", *np.repeat(level, 2) + rng.normal(0, 0.7, 2 * n_donors)])
        trait = rng.normal(size=N_GWAS)
        if gwas_variant != ABSENT:
            trait += GWAS_EFFECT * standardised[causal if gwas_variant == SHARED else other, n_donors:]
        centred = calls[:, n_donors:] - calls[:, n_donors:].mean(axis=1, keepdims=True)
        squares = np.square(centred).sum(axis=1)
        gwas.append(pd.DataFrame({"pos": pos, "beta": centred @ trait / squares, "se": trait.std() / np.sqrt(squares)}))
        truth.append({"gene_id": f"G{gene}", "gwas_variant": gwas_variant})
    (folder / "g.vcf").write_text("\n".join([*vcf, ""]))
    samples = pd.DataFrame({"sample": [f"S{n}" for n in range(2 * n_donors)], "donor": np.repeat(donors, 2)})
    tables = {
        "samples.tsv": samples,
        "expression.bed": pd.DataFrame(expression, columns=["#chr", "start", "end", "gene_id", *samples["sample"]]),
        "gwas.tsv": pd.concat(gwas).assign(chrom=1, effect_allele="A", other_allele="G", n=N_GWAS),
    }
    for name, frame in tables.items():
        frame.to_csv(folder / name, sep="\t", index=False)
    return pd.DataFrame(truth)


def colocalise(n_genes: int, n_donors: int, seed: int) -> pd.DataFrame:
    """The rows of `coloc.tsv`, with the truth."""
    with scratch_folder() as folder:
        truth = simulate(folder, n_genes, n_donors, seed)
        options = {"cache": folder / "cache", "threads": 1}
        inputs = {"genotypes": folder / "g.vcf", "samples": folder / "samples.tsv"}
        run = cellqtl.map(folder / "expression.bed", **inputs, **options, out=folder / "run")
        result = cellqtl.coloc(run.folder, gwas=folder / "gwas.tsv", gwas_trait="quantitative", **options)
        return result.signals.merge(truth)


def coloc(donors_and_genes: Sequence[tuple[int, int]] = ((90, 1000), (200, 500)), seed: int = 1) -> Sections:
    rows = {name: {"the GWAS's causal variant": name} for name in GWAS_VARIANTS}
    for n_donors, n_genes in donors_and_genes:
        signals = colocalise(n_genes, n_donors, seed)
        for signal, label in {"gene": "genes", "credible_set": "sets"}.items():
            for name, group in signals[signals["signal"] == signal].groupby("gwas_variant"):
                colocalised, by_h4_alone = group["colocalised"].mean(), (group["pp_h4"] >= 0.8).mean()
                rows[name][f"{label}, {n_donors} donors"] = f"{colocalised:.0%} ({by_h4_alone:.0%})"
    yield "coloc", [table(rows.values())]


if __name__ == "__main__":
    script.main(coloc)
