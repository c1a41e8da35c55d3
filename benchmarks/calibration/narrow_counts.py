"""How much of one gene's eQTL a normaliser passes on to the other genes, by the breadth of the counts.

Panels of genes are drawn from real cells. The panel's largest gene gets an eQTL by thinning its reads, and the leak is
the test statistic (chi-squared) that this adds to another gene, on average, in a study of 1,000 donors.
"""

import argparse
from pathlib import Path

import anndata
import numpy as np
import pandas as pd

from cellqtl.io.cells import open_cells
from cellqtl.samples.cell_labels import label_cells
from cellqtl.samples.pseudobulk import Pseudobulk, build_pseudobulk

PANEL_SIZES = (5, 10, 20, 30, 50, 100, 300, 1000)
METHODS = {
    "sum": {},
    "mean, scran": {"aggregate": "mean"},
    "mean, library": {"aggregate": "mean", "normaliser": "library"},
}
FOLD_CHANGE = 2.0
N_DONORS = 1000


def aggregate(counts: np.ndarray, obs: pd.DataFrame, method: dict) -> Pseudobulk:
    cells = open_cells(anndata.AnnData(counts, obs=obs))
    labels = label_cells(cells, donor="indiv", run=None, cell_type=None)
    return build_pseudobulk(cells, labels, min_cells=1, **method)["all"]


def measure_panel(rng: np.random.Generator, counts: np.ndarray, obs: pd.DataFrame) -> dict[str, float]:
    donor, names = pd.factorize(obs["indiv"].astype(str))
    genotype = pd.Series(rng.binomial(2, 0.35, len(names)), names)
    kept_share = 1 - genotype.to_numpy() / 2 * (1 - 1 / FOLD_CHANGE)
    largest = counts.sum(axis=0).argmax()
    with_eqtl, without = counts.copy(), counts.copy()
    with_eqtl[:, largest] = rng.binomial(counts[:, largest], kept_share[donor])
    without[:, largest] = rng.binomial(counts[:, largest], kept_share.mean())

    row = {}
    for name, method in METHODS.items():
        before, after = (aggregate(version, obs, method) for version in (without, with_eqtl))
        others = (before.gene_status == "") & (np.arange(counts.shape[1]) != largest)
        if not others.any() or not before.samples["donor"].equals(after.samples["donor"]):
            return {}
        dosage = genotype[before.samples["donor"]].to_numpy()
        change = after.values_of(others) - before.values_of(others)
        correlation = change @ (dosage - dosage.mean()) / len(dosage) / dosage.std() / before.values_of(others).std(1)
        row[name] = N_DONORS * np.mean(correlation**2)
    totals = np.sort(without.sum(axis=0))
    n_seen = np.count_nonzero((before.counts > 0).mean(axis=1) >= 0.5)
    return row | {"genes seen": n_seen, "share of five": totals[-5:].sum() / totals.sum()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cells", type=Path, help="OneK1K cells, with the columns indiv and cell_type")
    parser.add_argument("--panels", type=int, default=20, help="of each size; default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    arguments = parser.parse_args()
    cells = anndata.read_h5ad(arguments.cells)
    cells = cells[cells.obs["cell_type"] == "cd4nc"]
    counts, rng = cells.X.toarray().astype(int), np.random.default_rng(arguments.seed)

    sizes = np.repeat(PANEL_SIZES, arguments.panels)
    panels = (counts[:, rng.choice(counts.shape[1], size, replace=False)] for size in sizes)
    table = pd.DataFrame(measure_panel(rng, panel, cells.obs.copy()) for panel in panels if panel.any()).dropna()
    broad = table[table["genes seen"] >= 30]
    by_number = table.groupby(pd.cut(table["genes seen"], [0, 10, 20, 30, 100, 1001], right=False), observed=True)
    by_share = broad.groupby(pd.cut(broad["share of five"], [0, 0.5, 0.75, 1]), observed=True)
    for groups in (by_number, by_share):
        print(groups[list(METHODS)].median().round(2).assign(panels=groups.size()).to_string(), end="\n\n")


if __name__ == "__main__":
    main()
