"""How much of one gene's eQTL a normaliser passes on to the other genes, by the breadth of the counts.

Panels of genes are drawn from real cells. The panel's largest gene gets an eQTL by thinning its reads, and the result
is the test statistic (chi-squared) that this adds to another gene, on average, in a study of 1,000 donors.
"""

import anndata
import numpy as np
import pandas as pd

from benchmarks.shared import script
from benchmarks.shared.jobs import public_data
from benchmarks.shared.pages import Sections, table
from cellqtl.io.cells import open_cells
from cellqtl.samples.cell_labels import label_cells
from cellqtl.samples.pseudobulk import Pseudobulk, build_pseudobulk
from cellqtl.settings.samples import PseudobulkSettings

PANEL_SIZES = (5, 10, 20, 30, 50, 100, 300, 1000)
METHODS = {
    "`sum`": {},
    "`mean`, scran": {"aggregate": "mean"},
    "`mean`, library": {"aggregate": "mean", "normaliser": "library"},
}
FOLD_CHANGE = 2.0
N_DONORS = 1000


def aggregate(counts: np.ndarray, obs: pd.DataFrame, method: dict) -> Pseudobulk:
    cells = open_cells(anndata.AnnData(counts, obs=obs))
    labels = label_cells(cells, donor="indiv", run=None, cell_type=None)
    return build_pseudobulk(cells, labels, PseudobulkSettings.model_construct(min_cells=1, **method))["all"]


def measure_panel(rng: np.random.Generator, counts: np.ndarray, obs: pd.DataFrame) -> dict[str, float]:
    """Each method's added chi-squared, and the panel's breadth. Empty if the panel cannot be normalised."""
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


def narrow_counts(panels_per_size: int = 20, seed: int = 1) -> Sections:
    cells = anndata.read_h5ad(public_data() / "onek1k_cells" / "onek1k_40donors.h5ad")
    cells = cells[cells.obs["cell_type"] == "cd4nc"]
    counts, rng = cells.X.toarray().astype(int), np.random.default_rng(seed)

    sizes = np.repeat(PANEL_SIZES, panels_per_size)
    panels = (counts[:, rng.choice(counts.shape[1], size, replace=False)] for size in sizes)
    measured = pd.DataFrame(measure_panel(rng, panel, cells.obs.copy()) for panel in panels if panel.any()).dropna()
    n_seen, share = measured["genes seen"], measured["share of five"]
    groups = {
        "under 10": n_seen < 10,
        "10 to 19": n_seen.between(10, 19),
        "20 to 29": n_seen.between(20, 29),
        "30 to 99": n_seen.between(30, 99),
        "100 or more": n_seen >= 100,
        "30 or more, and five hold 50 to 75% of the reads": (n_seen >= 30) & (share > 0.5) & (share <= 0.75),
        "30 or more, and five hold over 75%": (n_seen >= 30) & (share > 0.75),
    }
    rows = [
        {"genes seen in half of the samples": label}
        | {method: f"{measured.loc[in_group, method].median():.1f}" for method in METHODS}
        for label, in_group in groups.items()
    ]
    yield "narrow-counts", [table(rows)]


if __name__ == "__main__":
    script.main(narrow_counts)
