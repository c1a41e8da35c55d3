"""How many true eGenes `--n-factors auto` finds, beside the best fixed number, in simulated cohorts.

Counts come from `cellqtl.sweep`. A design's best fixed number is the one with the most true eGenes over its cohorts.
"""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

import cellqtl
from benchmarks.calibration.null_genes import Scenario, write_genotypes
from benchmarks.shared import script
from benchmarks.shared.pages import Sections, table
from benchmarks.shared.script import scratch_folder
from cellqtl.expression.tmm import log_cpm, tmm_factors
from cellqtl.io.genotypes.dataset import open_genotypes
from cellqtl.io.tables import write_table
from cellqtl.significance.fdr import q_values

COHORTS = ((30, 1.33), (30, 5), (100, 1), (100, 5), (300, 1.33), (1000, 1.33))
"""The number of donors, and their mean number of samples."""
TRUE_FACTORS = (3, 40)
EGENE_SHARE = 0.4


def write_cohort(
    rng: np.random.Generator, folder: Path, n_donors: int, n_factors: int, n_genes: int, repeats: float = 1.33
) -> tuple[dict[str, Path], set[str]]:
    """Write a cohort, and return its files and the genes that have an eQTL.

    Donors have `repeats` samples on average. Half of the factors act on donors and half on samples, and each is weaker
    than the one before.
    """
    path = write_genotypes(rng, Scenario(n_donors=n_donors), folder, variants_per_mb=100)
    genotypes = open_genotypes([path])
    calls = genotypes.read(np.arange(len(genotypes.variants)), np.arange(n_donors))
    causal = rng.choice(np.flatnonzero(np.abs(calls.mean(axis=1) - 1) < 0.8), n_genes, replace=False)
    donor = np.arange(int(repeats * n_donors)) % n_donors
    n_cells = 5 + rng.lognormal(np.log(60), 0.8, len(donor)).astype(int)

    factors = rng.normal(size=(n_factors, len(donor)))
    factors[::2] = factors[::2, donor]
    loadings = 0.25 * rng.standard_t(5, (n_genes, n_factors)) / np.sqrt(1 + np.arange(n_factors))
    has_eqtl = rng.random(n_genes) < EGENE_SHARE
    effects = rng.choice([-1, 1], n_genes) * rng.gamma(4, 0.5 / np.sqrt(n_donors), n_genes)
    effects[~has_eqtl] = 0
    log_rates = loadings @ factors + effects[:, None] * (calls[causal] - 1)[:, donor]
    log_rates += 0.15 * rng.normal(size=(n_genes, n_donors))[:, donor] + 0.1 * rng.normal(size=log_rates.shape)
    counts = rng.poisson(np.exp(log_rates) * n_cells * rng.lognormal(-1, 1, (n_genes, 1)))

    samples = pd.DataFrame({"sample": [f"S{number}" for number in range(len(donor))], "n_reads": counts.sum(axis=0)})
    write_table(samples.assign(donor=np.array(genotypes.donors)[donor]), folder / "samples.tsv")
    eqtls = genotypes.variants.take(causal).to_pandas()
    tss = (eqtls["pos"] + rng.laplace(0, 20_000, n_genes).astype(int)).clip(1)
    genes = pd.DataFrame(
        {"#chr": eqtls["chrom"], "start": tss - 1, "end": tss, "gene_id": "G" + eqtls.index.astype(str)}
    )
    values = log_cpm(counts, samples["n_reads"].to_numpy() * tmm_factors(counts))
    write_table(genes.join(pd.DataFrame(values, columns=samples["sample"])), folder / "phenotypes.bed")
    files = {"phenotypes": folder / "phenotypes.bed", "samples": folder / "samples.tsv", "genotypes": path}
    return files, set(genes["gene_id"][has_eqtl])


def sweep_cohort(
    rng: np.random.Generator, n_donors: int, n_factors: int, n_genes: int, repeats: float = 1.33, **options: object
) -> pd.DataFrame:
    """The sweep's table, with the true eGenes at each number."""
    with scratch_folder() as folder:
        files, truth = write_cohort(rng, folder, n_donors, n_factors, n_genes, repeats)
        sweep = cellqtl.sweep(**files, kinship="none", out=folder / "out", **options)
        genes = pd.read_parquet(folder / "out" / "sweep_genes.parquet")
    q = genes.groupby("n_factors")["p_gene"].transform(lambda p: q_values(p.to_numpy(), method="storey").q)
    return sweep.assign(true=((q <= 0.05) & genes["gene_id"].isin(truth)).groupby(genes["n_factors"]).sum())


def measure_designs(n_cohorts: int, n_genes: int, max_factors: int, seed: int) -> pd.DataFrame:
    """A row per design, with the columns of the page's table."""
    rows = []
    for (n_donors, repeats), n_factors in product(COHORTS, TRUE_FACTORS):
        rng = np.random.default_rng([seed, n_donors, n_factors])
        sweeps = pd.concat(
            sweep_cohort(rng, n_donors, n_factors, n_genes, repeats, max_factors=max_factors) for _ in range(n_cohorts)
        )
        auto = sweeps[sweeps["is_auto"]]
        true_by_number = sweeps.groupby("n_factors")["true"].mean()
        rows.append(
            {
                "donors": n_donors,
                "samples": int(repeats * n_donors),
                "true factors": n_factors,
                "auto chose": ", ".join(map(str, auto["n_factors"])),
                "best": true_by_number.idxmax(),
                "eGenes, no factors": round(true_by_number[0]),
                "eGenes, auto": round(auto["true"].mean()),
                "eGenes, best": round(true_by_number.max()),
                "auto over best": auto["true"].mean() / true_by_number.max(),
                "false share": 1 - auto["true"].mean() / auto["n_egenes"].mean(),
            }
        )
    return pd.DataFrame(rows)


def genome(n_cohorts: int = 4, n_genes: int = 2000, max_factors: int = 50, seed: int = 0) -> Sections:
    designs = measure_designs(n_cohorts, n_genes, max_factors, seed)
    summary = (
        f"On average `auto` finds {designs['auto over best'].mean():.1%} of the true eGenes of the best fixed number, "
        f"and {designs['false share'].mean():.1%} of its eGenes are false."
    )
    for share in ("auto over best", "false share"):
        designs[share] = designs[share].map("{:.3f}".format)
    yield "factor-choice", [table(designs.to_dict("records")), summary]


def panels(n_cohorts: int = 2, n_genes: int = 300, max_factors: int = 150, seed: int = 11) -> Sections:
    designs = measure_designs(n_cohorts, n_genes, max_factors, seed)
    worst = designs.loc[designs["auto over best"].idxmin()]
    summary = (
        f"On average `auto` finds {designs['auto over best'].mean():.0%} of the true eGenes of the best fixed number. "
        f"The share is least, {worst['auto over best']:.0%}, with {worst['donors']} donors and "
        f"{worst['true factors']} true factors."
    )
    yield "factor-choice-panels", [summary]


if __name__ == "__main__":
    script.main(genome, panels)
