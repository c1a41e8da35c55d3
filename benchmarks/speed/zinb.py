"""Time the zero-inflated test of the mean beside pscl::zeroinfl: python -m benchmarks.speed.zinb (needs R with pscl).

Both get the same cells and one thread. A test is two fits, the full model and the null. pscl fits the first few
variants; cellqtl fits them all, and its time includes building the histograms. Neither's start-up is counted.
The last columns give the range of cellqtl's log-likelihood minus pscl's, over both models: above 0, pscl stopped short.
"""

import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from cellqtl.association.zinb.model import count_histograms, fit_variants

PSCL = Path(__file__).parents[2] / "tests" / "validation" / "oracles" / "pscl" / "answers.R"
N_DONORS, N_VARIANTS, N_PSCL_VARIANTS = 100, 500, 3
CELLS = [500, 5_000, 50_000]
# mu, theta and pi
GENES = {"reads": (200, 1.5, 0.3), "UMIs": (0.3, 1, 0)}


def run_pscl(counts: np.ndarray, genotypes: np.ndarray) -> tuple[float, np.ndarray]:
    """Seconds per variant, and the log-likelihoods of the full models and of the nulls."""
    tables = [pd.DataFrame({"gene": i, "count": counts, "genotype": row}) for i, row in enumerate(genotypes)]
    with tempfile.TemporaryDirectory() as folder:
        cells, answers = Path(folder, "cells.tsv"), Path(folder, "answers.tsv")
        pd.concat(tables).to_csv(cells, sep="\t", index=False)
        subprocess.run(["Rscript", PSCL, cells, answers, "full", "mean"], check=True)
        fits = pd.read_csv(answers, sep="\t", index_col=["model", "gene"])
    heights = np.array([fits.loc[model, "log_likelihood"] for model in ("full", "mean")])
    return fits["seconds"].groupby("gene").sum().median(), heights


def run_cellqtl(counts: np.ndarray, donors: np.ndarray, calls: np.ndarray) -> tuple[float, np.ndarray]:
    start = time.process_time()
    fits = fit_variants(count_histograms(counts, donors, N_DONORS), calls, "mean")
    seconds = time.process_time() - start
    return seconds / len(calls), np.array([fits.log_likelihood, fits.log_likelihood - fits.statistic / 2])


def main() -> None:
    rng = np.random.default_rng(0)
    calls = rng.binomial(2, rng.uniform(0.1, 0.5, (N_VARIANTS, 1)), (N_VARIANTS, N_DONORS))
    print("| gene | cells | pscl, ms a variant | cellqtl, ms a variant | ratio | least gain | most gain |")
    print("|---|---|---|---|---|---|---|")
    for name, (mean, size, inflation) in GENES.items():
        for n_cells in CELLS:
            donors = np.arange(n_cells) % N_DONORS
            counts = rng.poisson(rng.gamma(size, mean / size, n_cells)) * (rng.random(n_cells) >= inflation)
            run_cellqtl(counts, donors, calls[:1])
            ours, heights = run_cellqtl(counts, donors, calls)
            theirs, expected = run_pscl(counts, calls[:N_PSCL_VARIANTS, donors])
            gain = heights[:, :N_PSCL_VARIANTS] - expected
            timings = f"{1e3 * theirs:.0f} | {1e3 * ours:.2f} | {theirs / ours:.0f}"
            print(f"| {name} | {n_cells:,} | {timings} | {gain.min():.2g} | {gain.max():.2g} |", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
