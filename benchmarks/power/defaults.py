"""The defaults beside the two workflows of Cuomo et al.: on simulated cohorts, thinned real cells and GEUVADIS."""

from collections.abc import Sequence

import pandas as pd

import cellqtl
from benchmarks.shared import script
from benchmarks.shared.agreement import bh_egenes
from benchmarks.shared.jobs import WORK, prepare, public_data
from benchmarks.shared.pages import Sections, table
from benchmarks.shared.script import scratch_folder
from cellqtl.simulation.scoring import score

WORKFLOWS = {"defaults": None, "cuomo2021": "cuomo2021", "baseline": "cuomo2021-baseline"}
"""The preset of each workflow."""
TENX = {"n_genes": 1500, "variants_per_mb": 300, "cell_types": [0.85, 0.15]}
DESIGNS = {
    "10x, 50 donors x 300 cells": TENX | {"n_donors": 50, "cells_per_sample": 300},
    "10x, 170 donors x 150 cells": TENX | {"n_donors": 170, "cells_per_sample": 150},
    "10x, 400 donors x 60 cells": TENX | {"n_donors": 400, "cells_per_sample": 60},
    "10x, 1,000 donors x 40 cells": TENX | {"n_donors": 1000, "cells_per_sample": 40, "n_genes": 1000},
    "10x, 120 donors, eQTLs anywhere in 100 kb": TENX
    | {"n_donors": 120, "cells_per_sample": 150, "eqtl_distances": "uniform"},
    "Smart-seq2, 87 donors x 71 cells": {"technology": "smart-seq2", "n_genes": 1500, "variants_per_mb": 300},
}


def evaluate(design: dict, seed: int, threads: int) -> pd.DataFrame:
    """A row per workflow and cell type."""
    columns = {"donor": "donor", "run": "run", "cell_type": "cell_type"}
    with scratch_folder() as folder:
        files = cellqtl.simulate(**design, seed=seed, threads=threads, out=folder / "study")
        inputs = {"genotypes": files.genotypes, "genes": files.genes, "pairs": False, "threads": threads, **columns}
        truth = pd.read_csv(files.truth, sep="\t")
        scores = {
            name: score(cellqtl.run(files.cells, **inputs, preset=preset, out=folder / name).genes, truth)
            for name, preset in WORKFLOWS.items()
        }
    return pd.concat(scores, names=["workflow"]).reset_index(level=0)


def describe(scores: pd.DataFrame, n_seeds: int) -> dict[str, str]:
    """Each workflow's mean true eGenes, and the defaults' gain and false share."""
    totals = scores.groupby("workflow")[["found", "false_discoveries"]].sum()
    n_true, n_false = totals.loc["defaults"]
    return {
        **{workflow: f"{totals.loc[workflow, 'found'] / n_seeds:.0f}" for workflow in WORKFLOWS},
        "over cuomo2021": f"{n_true / totals.loc['cuomo2021', 'found']:.2f}",
        "over baseline": f"{n_true / totals.loc['baseline', 'found']:.2f}",
        "false share": f"{n_false / (n_true + n_false):.1%}",
    }


def simulated(seeds: Sequence[int] = (101, 102, 103), threads: int = 1) -> Sections:
    real_cells = public_data() / "onek1k_cells" / "onek1k_40donors.h5ad"
    thinned = {"thin": real_cells, "donor": "indiv", "cell_type": "cell_type", "mean_effect": 0.4}
    rows, true_in_10x = [], []
    for name, design in (DESIGNS | {"thinned OneK1K cells, 40 donors": thinned}).items():
        scores = pd.concat([evaluate(design, seed, threads) for seed in seeds])
        if name.startswith("10x"):
            scores["cell types"] = scores["cell_type"].map({"type1": "common", "type2": "rare"})
            true_in_10x.append(scores.groupby("workflow")["found"].sum())
        else:
            scores["cell types"] = "all"
        for label, group in scores.groupby("cell types"):
            rows.append({"design": name, "cell types": label} | describe(group, len(seeds)))

    true = pd.DataFrame(true_in_10x)
    mean_ratio, ratio_of_sums = true.rdiv(true["defaults"], axis=0).mean(), true["defaults"].sum() / true.sum()
    summary = (
        f"Over the five 10x designs, the defaults find on average {mean_ratio['cuomo2021']:.2f} times the true eGenes "
        f"of `cuomo2021` and {mean_ratio['baseline']:.2f} times those of the baseline. Summed over the designs, they "
        f"find {ratio_of_sums['cuomo2021']:.2f} and {ratio_of_sums['baseline']:.2f} times as many."
    )
    yield "defaults", [table(rows), summary]


def geuvadis(work: str = WORK) -> Sections:
    job = prepare("A", work)
    inputs = {"phenotypes": job.phenotypes(), "genotypes": job.genotypes, "covariates": job.covariates()}
    # Bulk samples have no cell numbers for a sampling effect, and the covariates already hold the factors.
    options = {"sampling": "none", "n_factors": 0, "pairs": False, "threads": 1}

    def count_egenes(preset: str | None) -> int:
        with scratch_folder() as folder:
            genes = cellqtl.map(**inputs, **options, preset=preset, out=folder).genes
        return len(bh_egenes(genes[genes["status"] == "tested"]))

    by_default = count_egenes(None)
    by_preset = {preset: count_egenes(preset) for preset in WORKFLOWS.values() if preset}
    rows = [
        {"preset": preset, "eGenes": n_egenes, "the defaults over the preset": f"{by_default / n_egenes:.2f}"}
        for preset, n_egenes in by_preset.items()
    ]
    yield "defaults-geuvadis", [table(rows)]


if __name__ == "__main__":
    script.main(simulated, geuvadis)
