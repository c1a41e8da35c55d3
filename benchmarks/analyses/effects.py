"""`effects` against the truth of `simulate`, at three depths, for eGenes whose lead is the causal variant."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import cellqtl
from benchmarks.shared import script
from benchmarks.shared.pages import Sections, table
from benchmarks.shared.script import scratch_folder


def fit_planted_eqtls(folder: Path, depth: float) -> pd.DataFrame:
    """The rows of `effects.tsv` whose variant is the causal one, with its true `effect`."""
    design = {"n_donors": 120, "n_genes": 400, "cells_per_sample": 40, "cell_types": 2, "repeated_share": 0.5}
    eqtls = {"egene_share": 0.6, "specific_share": 0, "mean_effect": 0.5, "variants_per_mb": 20}
    cellqtl.simulate(out=folder, depth=depth, threads=1, **design, **eqtls)
    files = {"cells": folder / "cells.h5ad", "genotypes": folder / "genotypes.bed", "genes": folder / "genes.gtf"}
    run = cellqtl.run(**files, donor="donor", run="run", cell_type="cell_type", out=folder / "run", threads=1)
    return cellqtl.effects(run.folder, threads=1).effects.merge(pd.read_csv(folder / "truth.tsv", sep="\t"))


def slope_and_coverage(fits: pd.DataFrame) -> tuple[float, float]:
    """The slope of the estimates on the truth, and the share of 95% intervals that hold the truth."""
    fits = fits[fits["status"] == "estimated"]
    truth = 2 * fits["effect"] / np.log(2)
    covers = (fits["log2_afc"] - truth).abs() < stats.t.ppf(0.975, fits["df"]) * fits["se"]
    return fits["log2_afc"] @ truth / (truth @ truth), covers.mean()


def effects(depths: Sequence[float] = (5, 1, 0.25)) -> Sections:
    rows = []
    for depth in depths:
        with scratch_folder() as folder:
            fits = fit_planted_eqtls(folder, depth)
        in_lead_type = fits["cell_type"] == fits["lead_cell_type"]
        other_type = fits[~in_lead_type]
        slope, coverage = slope_and_coverage(other_type)
        lead_slope, lead_coverage = slope_and_coverage(fits[in_lead_type])
        rows.append(
            {
                "depth": depth,
                "estimated in the other type": f"{(other_type['status'] == 'estimated').sum()} of {len(other_type)}",
                "slope": f"{slope:.2f}",
                "95% intervals cover": f"{coverage:.0%}",
                "in the lead's type: slope": f"{lead_slope:.2f}",
                "cover": f"{lead_coverage:.0%}",
            }
        )
    yield "effects", [table(rows)]


if __name__ == "__main__":
    script.main(effects)
