"""True dynamic genes: beside bins made by hand, and beside an oracle that is told each causal variant."""

from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.shared import script
from benchmarks.shared.pages import Sections, table
from benchmarks.shared.script import scratch_folder
from benchmarks.states import cohorts
from benchmarks.states.cohorts import Cohort

DYNAMIC = {"egene_share": 0.6, "dynamic_share": 0.45, "mean_effect": 0.3}
BIN_SCORES = {"linear": [0.0, 1.0, 2.0], "transient": [0.0, 1.0, 0.0]}
"""What the three bins are told of the shape."""


def count(name: str, tests: pd.DataFrame, cohort: Cohort) -> Counter:
    is_true = tests.loc[tests["is_interaction"], "gene_id"].isin(cohort.dynamic["gene_id"])
    return Counter({(name, "true"): int(is_true.sum()), (name, "false"): int((~is_true).sum())})


def describe(counts: Counter, name: str) -> str:
    return f"{counts[name, 'true']} true, {counts[name, 'false']} false"


def with_bins(cohort: Cohort, folder: Path, shape: str) -> pd.DataFrame:
    """A sample for each donor, run and third of the cells, and a test of the number that fits the shape."""
    obs = cohort.cells.obs
    obs["bin"] = pd.qcut(obs["pseudotime"], 3, labels=["early", "middle", "late"])
    obs["bin_score"] = np.array(BIN_SCORES[shape])[obs["bin"].cat.codes]
    return cohort.interact(cohort.run(folder / "bins", condition="bin"), "bin_score")


def told_the_variant(cohort: Cohort, folder: Path, with_: str, **options: object) -> pd.DataFrame:
    """The same test, with each gene's window shrunk to its causal variant, or to any common one if it has none."""
    common = cohort.calls.index[(cohort.calls.mean(axis=1) - 1).abs() < 0.8]
    variants = pd.Series(np.random.default_rng(0).choice(common, cohort.cells.n_vars), cohort.cells.var_names)
    for truth in (cohort.constant, cohort.dynamic):
        variants[truth["gene_id"]] = truth["variant_id"].to_numpy()
    places = variants.str.split(":", expand=True)
    genes = pd.DataFrame({"chrom": places[0], "start": places[1], "end": places[1], "strand": "+"})
    genes.rename_axis("gene_id").to_csv(folder / "at-variants.tsv", sep="\t")
    run = cohort.run(folder / "oracle", genes=folder / "at-variants.tsv", window=1, **options)
    return cohort.interact(run, with_, **options)


def bins(n_genes: int = 1200, replicates: int = 2, seed: int = 600) -> Sections:
    rows = []
    for shape in BIN_SCORES:
        counts = Counter()
        for replicate in range(replicates):
            with scratch_folder() as folder:
                design = DYNAMIC | {"states": 1, "transient_share": float(shape == "transient")}
                cohort = cohorts.simulate(folder, seed=seed + replicate, n_genes=n_genes, **design)
                counts["planted"] += len(cohort.dynamic)
                counts.update(count("cells", cohort.interact(cohort.run(folder / "run"), "pseudotime"), cohort))
                counts.update(count("bins", with_bins(cohort, folder, shape), cohort))
        methods = {"`--with pseudotime`": describe(counts, "cells"), "three bins": describe(counts, "bins")}
        rows.append({"effects": shape, "planted": counts["planted"]} | methods)
    yield "states-bins", [table(rows)]


def oracle(n_genes: int = 1200, replicates: int = 3, seed: int = 600) -> Sections:
    counts = Counter()
    for replicate in range(replicates):
        with scratch_folder() as folder:
            cohort = cohorts.simulate(folder, seed=seed + replicate, n_genes=n_genes, states=5, **DYNAMIC)
            tests = cohort.interact(cohort.run(folder / "run"), "X_state")
            hits = tests.query("is_interaction").merge(cohort.dynamic, on="gene_id", suffixes=("", "_planted"))
            counts.update(planted=len(cohort.dynamic), right_axis=int((hits["term"] == hits["term_planted"]).sum()))
            counts.update(count("scan", tests, cohort))
            counts.update(count("oracle", told_the_variant(cohort, folder, "X_state"), cohort))
    row = {
        "planted": counts["planted"],
        "`--with X_state`": describe(counts, "scan"),
        "told the variant": describe(counts, "oracle"),
        "share of the oracle's": f"{counts['scan', 'true'] / counts['oracle', 'true']:.0%}",
        "hits with the right axis": f"{counts['right_axis'] / counts['scan', 'true']:.0%}",
    }
    yield "states-oracle", [table([row])]


if __name__ == "__main__":
    script.main(bins, oracle)
