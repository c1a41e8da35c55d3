"""`effects` against the truth of `simulate`, at three depths, for eGenes whose lead is the causal variant."""

import logging
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import cellqtl


def measure(folder: Path, depth: float) -> None:
    design = {"n_donors": 120, "n_genes": 400, "cells_per_sample": 40, "cell_types": 2, "repeated_share": 0.5}
    eqtls = {"egene_share": 0.6, "specific_share": 0, "mean_effect": 0.5, "variants_per_mb": 20}
    cellqtl.simulate(out=folder, depth=depth, threads=1, **design, **eqtls)
    files = {"cells": folder / "cells.h5ad", "genotypes": folder / "genotypes.bed", "genes": folder / "genes.gtf"}
    run = cellqtl.run(**files, donor="donor", run="run", cell_type="cell_type", out=folder / "run", threads=1)
    fits = cellqtl.effects(run.folder, threads=1).effects.merge(pd.read_csv(folder / "truth.tsv", sep="\t"))
    for chosen, own in fits.groupby(fits["cell_type"] == fits["lead_cell_type"]):
        fitted = own.query("status == 'estimated'")
        truth = 2 * fitted["effect"] / np.log(2)
        covered = (fitted["log2_afc"] - truth).abs() < stats.t.ppf(0.975, fitted["df"]) * fitted["se"]
        print(
            f"depth {depth}, {'own' if chosen else 'other'} type: {len(fitted)} of {len(own)} estimated, "
            f"slope {fitted['log2_afc'] @ truth / (truth @ truth):.2f}, 95% intervals cover {covered.mean():.2f}"
        )


if __name__ == "__main__":
    logging.getLogger("cellqtl").setLevel(logging.ERROR)
    for depth in (5, 1, 0.25):
        with tempfile.TemporaryDirectory() as scratch:
            measure(Path(scratch), depth)
