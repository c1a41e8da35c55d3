"""What an output folder tells about a donor whom one of two cell types lacks."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, special

import cellqtl
from benchmarks.shared import script
from benchmarks.shared.cohorts import Cohort, simulate_cohort, write_cohort
from benchmarks.shared.pages import Sections, table
from benchmarks.shared.script import scratch_folder

COPIES = np.arange(3)
DESIGNS: dict[str, dict[str, Any]] = {
    "the defaults": {},
    "`--n-factors 0`": {"n_factors": 0},
    "`--model lm --n-factors 0`": {"model": "lm", "n_factors": 0},
}


def without_donor(cohort: Cohort, donor: str, cell_type: str) -> Cohort:
    kept = ~((cohort.cells["donor"] == donor) & (cohort.cells["cell_type"] == cell_type)).to_numpy()
    return replace(cohort, counts=cohort.counts[kept], cells=cohort.cells[kept])


def hardy_weinberg(frequency: np.ndarray) -> np.ndarray:
    """The probabilities of 0, 1 and 2 copies, with a row per variant."""
    return np.column_stack([(1 - frequency) ** 2, 2 * frequency * (1 - frequency), frequency**2])


def information_lost(run: cellqtl.Result, whole: str, short: str) -> pd.DataFrame:
    """By variant: its `frequency`, and as `loss` the log of how much better its effects are measured in `whole`.

    `whole` is the cell type with all donors, and `short` the one that lacks a donor.
    """
    pairs = pd.read_parquet(run.folder / "pairs")
    record = run.record["cell_types"]
    freedom = pairs["cell_type"].map(
        {name: cell_type["n_samples"] - cell_type["n_factors"] - 2 for name, cell_type in record.items()}
    )
    pairs["information"] = -np.log(freedom * pairs["se"] ** 2 + pairs["beta"] ** 2)
    by_type = pairs.pivot(index=["gene_id", "variant_id"], columns="cell_type", values="information").dropna()
    loss = by_type[whole] - by_type[short]
    loss = (loss - loss.groupby("gene_id").transform("mean")).groupby("variant_id").mean()
    frequency = pairs.groupby("variant_id")["effect_allele_freq"].first()
    return pd.DataFrame({"loss": loss, "frequency": frequency[loss.index]})


def share_of_variance(copies: np.ndarray, frequency: np.ndarray) -> np.ndarray:
    """What a donor with a given number of copies adds to a variant's information, in units of the average donor."""
    return (copies - 2 * frequency[:, None]) ** 2 / (2 * frequency * (1 - frequency))[:, None]


def guess_from_errors(variants: pd.DataFrame, n_donors: int) -> np.ndarray:
    """The most probable genotypes. The noise is fitted, so the guess needs nothing but the folder."""
    frequency, loss = variants["frequency"].to_numpy(), variants["loss"].to_numpy()
    shares = share_of_variance(COPIES, frequency) / n_donors

    def log_joint(parameters: np.ndarray) -> np.ndarray:
        offset, scale, log_noise, log_relative_noise = parameters
        variance = np.exp(2 * log_noise) + np.exp(2 * log_relative_noise) * shares**2
        misfit = (loss[:, None] - offset - scale * shares) ** 2 / variance
        return np.log(hardy_weinberg(frequency)) - (misfit + np.log(variance)) / 2

    fit = optimize.minimize(
        lambda parameters: -special.logsumexp(log_joint(parameters), axis=1).mean(),
        [-1 / n_donors, 1, np.log(loss.std() / 2), -2],
        method="Nelder-Mead",
    )
    return log_joint(fit.x).argmax(axis=1)


def measure(n_donors: int, options: dict[str, Any], seed: int, folder: Path) -> dict[str, float]:
    design = {"n_genes": 200, "cells_per_sample": 200, "repeated_share": 0, "variants_per_mb": 200}
    cohort = simulate_cohort(n_donors=n_donors, seed=seed, **design)
    whole, short = sorted(set(cohort.cells["cell_type"]))[:2]
    in_both = (cohort.cells.groupby("donor", observed=True)["cell_type"].transform("nunique") == 2).to_numpy()
    cohort = replace(cohort, counts=cohort.counts[in_both], cells=cohort.cells[in_both])
    donor, n_donors = cohort.cells["donor"].iloc[0], cohort.cells["donor"].nunique()
    files = write_cohort(without_donor(cohort, donor, short), folder)
    columns = {"donor": "donor", "run": "run", "cell_type": "cell_type"}
    inputs = {"genotypes": files.genotypes, "genes": files.genes, "min_cells": 1}
    run = cellqtl.run(files.cells, **inputs, **columns, **options, permutations=0, threads=1, out=folder / "run")
    assert run.summary["n_donors"].tolist() == [n_donors, n_donors - 1]

    variants = information_lost(run, whole, short)
    frequency = variants["frequency"].to_numpy()
    calls = pd.DataFrame(cohort.calls, cohort.variants["variant_id"], cohort.donors).loc[variants.index]
    fit_of_donors = pd.DataFrame(share_of_variance(calls.to_numpy(), frequency), calls.index, calls.columns)
    return {
        "from the frequency": np.mean(hardy_weinberg(frequency).argmax(axis=1) == calls[donor]),
        "with beta and se": np.mean(guess_from_errors(variants, n_donors) == calls[donor]),
        "donor recognised": fit_of_donors.corrwith(variants["loss"]).idxmax() == donor,
    }


def privacy(donors: Sequence[int] = (60, 200), n_cohorts: int = 5) -> Sections:
    rows = []
    for n_donors, (name, options) in product(donors, DESIGNS.items()):
        cohorts = []
        for seed in range(1, n_cohorts + 1):
            with scratch_folder() as folder:
                cohorts.append(measure(n_donors, options, seed, folder))
        guesses = pd.DataFrame(cohorts)
        rows.append(
            {
                "donors": n_donors,
                "options": name,
                "right, from the frequency": f"{guesses['from the frequency'].mean():.0%}",
                "right, with `beta` and `se` too": f"{guesses['with beta and se'].mean():.0%}",
                "recognised": f"{guesses['donor recognised'].sum()} of {n_cohorts}",
            }
        )
    yield "privacy", [table(rows)]


if __name__ == "__main__":
    script.main(privacy)
