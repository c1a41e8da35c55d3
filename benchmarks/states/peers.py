"""The effects and the time of `interact` along a state, beside a Poisson mixed model of the cells and CellRegMap."""

import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

import cellqtl
from benchmarks.shared import script, tools
from benchmarks.shared.jobs import WORK, MissingRequirementError
from benchmarks.shared.measure import measure
from benchmarks.shared.pages import Sections, table
from benchmarks.shared.script import scratch_folder
from benchmarks.states import cohorts
from benchmarks.states.cohorts import Cohort
from benchmarks.states.power import DYNAMIC, told_the_variant


def small_cohort(folder: Path, **changes: object) -> Cohort:
    """The cohort whose mixed models are stored for the tests."""
    design = {"seed": 7, "n_genes": 200, "states": 1, "cells_per_sample": 60, "depth": 1}
    return cohorts.simulate(folder, **DYNAMIC | design | changes)


def causal_pairs(cohort: Cohort, folder: Path, n_pairs: int, **options: object) -> pd.DataFrame:
    """The tests of some planted pairs. They are not chosen by their results."""
    tests = told_the_variant(cohort, folder, "pseudotime", **options)
    return tests.merge(cohort.dynamic[["gene_id", "variant_id"]]).head(n_pairs)


def fit_mixed_models(cohort: Cohort, pairs: pd.DataFrame, folder: Path, cores: Sequence[int]) -> pd.DataFrame:
    """glmmTMB's `difference` and `se` of each pair, in cellqtl's unit, and its `seconds`."""
    if not shutil.which("Rscript"):
        raise MissingRequirementError("This needs R with glmmTMB.")
    obs, counts = cohort.cells.obs, cohort.cells.X
    cells = {"donor": obs["donor"], "sample": obs["donor"].astype(str) + obs["run"].astype(str)}
    cells |= {"state": obs["pseudotime"], "depth": np.ravel(counts.sum(axis=1))}
    for gene_id, variant_id in zip(pairs["gene_id"], pairs["variant_id"], strict=True):
        cells[f"y_{gene_id}"] = counts[:, cohort.cells.var_names.get_loc(gene_id)].toarray().ravel()
        cells[f"g_{gene_id}"] = cohort.calls.loc[variant_id].to_numpy()[cohort.donor_of_cell]
    pd.DataFrame(cells).query("depth > 0").to_csv(folder / "cells.tsv", sep="\t", index=False)
    measure(["Rscript", Path(__file__).with_name("glmm.R"), folder], cores=cores, log=folder / "glmm.log")
    fits = pd.read_csv(folder / "glmm.tsv", sep="\t")
    two_copies_in_log2 = 2 / np.log(2)
    return fits.assign(difference=two_copies_in_log2 * fits.pop("slope"), se=two_copies_in_log2 * fits.pop("slope_se"))


def peers(n_genes: int = 1200, n_pairs: int = 40, seed: int = 700, work: str = WORK) -> Sections:
    cores, python = sorted(os.sched_getaffinity(0))[:1], tools.install("cellregmap", Path(work))
    with scratch_folder() as folder:
        cohort = cohorts.simulate(folder, seed=seed, n_genes=n_genes, states=1, **DYNAMIC)
        run = cohort.run(folder / "run", cells=folder / "study" / "cells.h5ad")
        command = [sys.executable, "-m", "cellqtl", "interact", run.folder, "--with", "pseudotime"]
        scan = measure(command, cores=cores, log=folder / "log").wall_seconds
        n_scanned = cellqtl.open(run.folder).table("interactions")["n_variants"].sum()

        pairs = causal_pairs(cohort, folder, n_pairs)
        fits = fit_mixed_models(cohort, pairs, folder, cores)
        one_pair = Path(__file__).with_name("cellregmap_pairs.py"), folder / "cells.tsv", folder / "seconds"
        measure([python, *one_pair], cores=cores, log=folder / "log")
        seconds = {
            "cellqtl, the whole command over all its pairs": scan / n_scanned,
            f"glmmTMB {(folder / 'glmm_version.txt').read_text().strip()}, the median fit": fits["seconds"].median(),
            f"CellRegMap {tools.version_in(python, 'cellregmap')}, one test": float((folder / "seconds").read_text()),
        }
    slope = pairs["difference"] @ fits["difference"] / (fits["difference"] @ fits["difference"])
    yield (
        "states-peers",
        [
            f"Over {len(pairs)} planted pairs, `difference` correlates with glmmTMB's at "
            f"**{pairs['difference'].corr(fits['difference']):.3f}**, with a slope of {slope:.2f}. Its standard error "
            f"is {(pairs['se'] / fits['se']).median():.2f} times glmmTMB's at the median. The scan of "
            f"{cohort.cells.n_obs:,} cells and {n_scanned:,} pairs took {scan:.1f} s.",
            table(
                {
                    "on one core": name,
                    "seconds a pair": f"{time:.2g}",
                    "over cellqtl": f"{time * n_scanned / scan:,.0f}",
                }
                for name, time in seconds.items()
            ),
        ],
    )


if __name__ == "__main__":
    script.main(peers)
