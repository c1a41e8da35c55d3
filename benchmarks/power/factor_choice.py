"""How many true eGenes `--n-factors auto` finds, beside the best fixed number, in simulated cohorts.

Counts come from `cellqtl.sweep`. A design's best fixed number is the one with the most true eGenes over its cohorts.
"""

import argparse
import logging
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import cellqtl
from benchmarks.calibration.null_genes import Scenario, write_genotypes
from cellqtl.expression.tmm import log_cpm, tmm_factors
from cellqtl.io.genotypes import open_genotypes
from cellqtl.io.tables import write_table
from cellqtl.significance.fdr import q_values

SAMPLES_PER_DONOR = ((30, 1.33), (30, 5), (100, 1), (100, 5), (300, 1.33), (1000, 1.33))
TRUE_FACTORS = (3, 40)
EGENE_SHARE = 0.4


def write_cohort(
    rng: np.random.Generator, folder: Path, n_donors: int, n_factors: int, n_genes: int, repeats: float = 1.33
):
    """Donors have `repeats` samples on average. Half the factors act on donors, half on samples, ever more weakly."""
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
    effects = has_eqtl * rng.choice([-1, 1], n_genes) * rng.gamma(4, 0.5 / np.sqrt(n_donors), n_genes)
    log_rates = loadings @ factors + effects[:, None] * (calls[causal] - 1)[:, donor]
    log_rates += 0.15 * rng.normal(size=(n_genes, n_donors))[:, donor] + 0.1 * rng.normal(size=log_rates.shape)
    counts = rng.poisson(np.exp(log_rates) * n_cells * rng.lognormal(-1, 1, (n_genes, 1)))

    samples = pd.DataFrame({"sample": [f"S{number}" for number in range(len(donor))], "n_reads": counts.sum(axis=0)})
    write_table(samples.assign(donor=np.array(genotypes.donors)[donor]), folder / "samples.tsv")
    at = genotypes.variants.take(causal).to_pandas()
    tss = (at["pos"] + rng.laplace(0, 20_000, n_genes).astype(int)).clip(1)
    genes = pd.DataFrame({"#chr": at["chrom"], "start": tss - 1, "end": tss, "gene_id": "G" + at.index.astype(str)})
    values = log_cpm(counts, samples["n_reads"].to_numpy() * tmm_factors(counts))
    write_table(genes.join(pd.DataFrame(values, columns=samples["sample"])), folder / "phenotypes.bed")
    files = {"phenotypes": folder / "phenotypes.bed", "samples": folder / "samples.tsv", "genotypes": path}
    return files, set(genes["gene_id"][has_eqtl])


def sweep_cohort(
    rng: np.random.Generator, n_donors: int, n_factors: int, n_genes: int, repeats: float = 1.33, **options
) -> pd.DataFrame:
    """The sweep's table, with the true eGenes at each number."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        files, truth = write_cohort(rng, folder, n_donors, n_factors, n_genes, repeats)
        table = cellqtl.sweep(**files, kinship="none", out=folder / "out", **options)
        genes = pd.read_parquet(folder / "out" / "sweep_genes.parquet")
    q = genes.groupby("n_factors")["p_gene"].transform(lambda p: q_values(p.to_numpy(), method="storey").q)
    return table.assign(true=((q <= 0.05) & genes["gene_id"].isin(truth)).groupby(genes["n_factors"]).sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=4, help="per design; default: %(default)s")
    parser.add_argument("--genes", type=int, default=2000, help="default: %(default)s")
    parser.add_argument("--max-factors", type=int, default=50, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    arguments = parser.parse_args()
    logging.getLogger("cellqtl").addHandler(logging.NullHandler())

    print("| donors | samples | factors | auto chose | best | found: none | auto | best | share | false share |")
    print("|---:" * 10 + "|")
    for n_donors, repeats in SAMPLES_PER_DONOR:
        for n_factors in TRUE_FACTORS:
            rng = np.random.default_rng([arguments.seed, n_donors, n_factors])
            table = pd.concat(
                sweep_cohort(rng, n_donors, n_factors, arguments.genes, repeats, max_factors=arguments.max_factors)
                for _ in range(arguments.cohorts)
            )
            auto, fixed = table[table["is_auto"]], table.groupby("n_factors")["true"].mean()
            found = auto["true"].mean()
            cells = [
                n_donors,
                int(repeats * n_donors),
                n_factors,
                ", ".join(map(str, auto["n_factors"])),
                fixed.idxmax(),
            ]
            cells += [f"{count:.0f}" for count in (fixed[0], found, fixed.max())]
            cells += [f"{found / fixed.max():.3f}", f"{1 - found / auto['n_egenes'].mean():.3f}"]
            print("| " + " | ".join(map(str, cells)) + " |", flush=True)


if __name__ == "__main__":
    main()
