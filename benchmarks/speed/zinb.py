"""The time of the zero-inflated test of the mean, beside pscl::zeroinfl's. Needs R with pscl.

Both get the same cells and one thread. A test is two fits, the full model and the null. pscl fits the first few
variants; cellqtl fits them all, and its time includes building the histograms. Neither's start-up is counted.
The last columns give the range of cellqtl's log-likelihood minus pscl's, over both models: above 0, pscl stopped short.
"""

import subprocess
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.shared import script
from benchmarks.shared.pages import Sections, table
from cellqtl.association.zinb.model import count_histograms, fit_variants

PSCL = Path(__file__).parents[2] / "tests" / "validation" / "oracles" / "pscl" / "answers.R"
N_DONORS, N_VARIANTS, N_PSCL_VARIANTS = 100, 500, 3
CELLS = [500, 5_000, 50_000]
GENES = {"reads": (200, 1.5, 0.3), "UMIs": (0.3, 1, 0)}
"""The mean, the negative binomial's size, and the share of extra zeros."""


def run_pscl(counts: np.ndarray, genotypes: np.ndarray) -> tuple[float, np.ndarray]:
    """Seconds per variant, and the log-likelihoods of the full models and of the nulls."""
    tables = [pd.DataFrame({"gene": i, "count": counts, "genotype": row}) for i, row in enumerate(genotypes)]
    with tempfile.TemporaryDirectory() as folder:
        cells, answers = Path(folder, "cells.tsv"), Path(folder, "answers.tsv")
        pd.concat(tables).to_csv(cells, sep="\t", index=False)
        subprocess.run(["Rscript", PSCL, cells, answers, "full", "mean"], check=True)
        fits = pd.read_csv(answers, sep="\t", index_col=["model", "gene"])
    log_likelihoods = np.array([fits.loc[model, "log_likelihood"] for model in ("full", "mean")])
    return fits["seconds"].groupby("gene").sum().median(), log_likelihoods


def run_cellqtl(counts: np.ndarray, donors: np.ndarray, calls: np.ndarray) -> tuple[float, np.ndarray]:
    start = time.process_time()
    fits = fit_variants(count_histograms(counts, donors, np.bincount(donors, minlength=N_DONORS)), calls, "mean")
    seconds = time.process_time() - start
    return seconds / len(calls), np.array([fits.log_likelihood, fits.log_likelihood - fits.statistic / 2])


def zinb(seed: int = 0) -> Sections:
    rng, rows = np.random.default_rng(seed), []
    calls = rng.binomial(2, rng.uniform(0.1, 0.5, (N_VARIANTS, 1)), (N_VARIANTS, N_DONORS))
    for (name, (mean, size, zero_share)), n_cells in product(GENES.items(), CELLS):
        donors = np.arange(n_cells) % N_DONORS
        counts = rng.poisson(rng.gamma(size, mean / size, n_cells))
        counts[rng.random(n_cells) < zero_share] = 0
        with threadpool_limits(1):
            run_cellqtl(counts, donors, calls[:1])  # compiles the kernels
            our_seconds, our_fits = run_cellqtl(counts, donors, calls)
        their_seconds, their_fits = run_pscl(counts, calls[:N_PSCL_VARIANTS, donors])
        gain = our_fits[:, :N_PSCL_VARIANTS] - their_fits
        rows.append(
            {
                "gene": name,
                "cells": f"{n_cells:,}",
                "pscl, ms a variant": f"{1e3 * their_seconds:.0f}",
                "cellqtl, ms a variant": f"{1e3 * our_seconds:.2f}",
                "ratio": f"{their_seconds / our_seconds:.0f}",
                "least gain": f"{gain.min():.2g}",
                "most gain": f"{gain.max():.2g}",
            }
        )
    yield None, [table(rows)]


if __name__ == "__main__":
    script.main(zinb)
