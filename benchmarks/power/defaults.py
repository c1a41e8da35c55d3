"""The defaults beside the first paper's two workflows, on simulated cohorts and on thinned real cells."""

import argparse
import logging
import tempfile
from pathlib import Path

import pandas as pd

import cellqtl
from cellqtl.simulation.scoring import score

WORKFLOWS = {"defaults": None, "cuomo2021": "cuomo2021", "baseline": "cuomo2021-baseline"}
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
    with tempfile.TemporaryDirectory() as folder:
        files = cellqtl.simulate(**design, seed=seed, threads=threads, out=Path(folder) / "study")
        inputs = {"genotypes": files.genotypes, "genes": files.genes, "pairs": False, "threads": threads, **columns}
        truth = pd.read_csv(files.truth, sep="\t")
        scores = {
            name: score(cellqtl.run(files.cells, **inputs, preset=preset, out=Path(folder) / name).genes, truth)
            for name, preset in WORKFLOWS.items()
        }
    return pd.concat(scores, names=["workflow"]).reset_index(level=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102, 103])
    parser.add_argument("--real-cells", type=Path, help="an h5ad with the columns indiv and cell_type")
    parser.add_argument("--threads", type=int, default=1)
    given = parser.parse_args()
    logging.basicConfig(handlers=[logging.NullHandler()])
    designs = dict(DESIGNS)
    if given.real_cells:
        thinning = {"thin": given.real_cells, "donor": "indiv", "cell_type": "cell_type", "mean_effect": 0.4}
        designs["thinned real cells"] = thinning

    print("| design | cell types | " + " | ".join(WORKFLOWS) + " | over cuomo2021 | over baseline | false share |")
    print("|---|---|" + "---:|" * 6)
    totals = []
    for name, design in designs.items():
        scores = pd.concat([evaluate(design, seed, given.threads) for seed in given.seeds])
        kinds = {"type1": "common", "type2": "rare"} if name.startswith("10x") else {}
        for kind, own in scores.groupby(scores["cell_type"].map(kinds).fillna("all")):
            sums = own.groupby("workflow")[["found", "false_discoveries"]].sum().loc[list(WORKFLOWS)]
            ours, false = sums.loc["defaults"]
            cells = [
                *(f"{n / len(given.seeds):.0f}" for n in sums["found"]),
                *(f"{ours / n:.2f}" for n in sums["found"][1:]),
            ]
            print(f"| {name} | {kind} | " + " | ".join(cells) + f" | {false / (ours + false):.1%} |", flush=True)
        totals.append(scores.assign(design=name))
    tenx = pd.concat(totals).query("design.str.startswith('10x')")
    found = tenx.pivot_table("found", "design", "workflow", aggfunc="sum")
    ratios = found.rdiv(found["defaults"], axis=0)[list(WORKFLOWS)[1:]]
    ours = tenx.query("workflow == 'defaults'")[["found", "false_discoveries"]].sum()
    print(f"\n10x, mean ratio of the designs: {ratios.mean().round(2).to_dict()}")
    print(
        f"10x, ratio of the totals: {(found['defaults'].sum() / found[list(WORKFLOWS)[1:]].sum()).round(2).to_dict()}"
    )
    print(f"10x, false share: {ours['false_discoveries'] / ours.sum():.1%} of {ours.sum():,} eGenes")


if __name__ == "__main__":
    main()
