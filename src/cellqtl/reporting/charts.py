"""Charts of a run's genes and samples. A `cell_type` of None pools them all."""

from dataclasses import replace

import numpy as np
import pandas as pd

from cellqtl.errors import InputError
from cellqtl.figures.chart import (
    BLUE,
    GREY,
    ORANGE,
    Chart,
    Line,
    Points,
    bars,
    heat_map,
    histogram,
    up_to,
    visible_points,
)
from cellqtl.reporting.view import View


def egenes(view: View) -> Chart:
    names, hits = list(view.cell_types), view.egenes
    total = hits["cell_type"].value_counts().reindex(names, fill_value=0)
    alone = hits.drop_duplicates("gene_id", keep=False)["cell_type"].value_counts().reindex(names, fill_value=0)
    counts = {"also in another cell type": total - alone, "only here": alone} if len(names) > 1 else {"": total}
    notes = [f"{count:,}" if name in view.tested_by_type else "not mapped" for name, count in total.items()]
    return bars("eGenes in each cell type", "eGenes", names, counts, notes)


def sharing(view: View) -> Chart:
    """Of the row's eGenes that were tested in the column's cell type, the share that are eGenes there too."""
    column, names = pd.factorize(view.tested["cell_type"])
    row, genes = pd.factorize(view.tested["gene_id"])
    is_tested, is_egene = np.zeros((2, len(genes), len(names)))
    is_tested[row, column], is_egene[row, column] = 1, view.tested["is_egene"]
    n_tested_there = is_egene.T @ is_tested
    shares = is_egene.T @ is_egene / np.where(n_tested_there > 0, n_tested_there, np.nan)
    np.fill_diagonal(shares, np.nan)
    row_height = 38 if len(names) < 8 else 20 if len(names) < 16 else 12
    size = 530, 72 + len(names) * row_height
    return heat_map("Of the row's eGenes, % also found in the column", shares, list(names), list(names), size)


def qq(view: View, cell_type: str | None) -> Chart:
    observed = -np.log10(np.sort(view.genes_of(cell_type)["p_gene"].to_numpy(float)))
    expected = -np.log10((np.arange(len(observed)) + 0.5) / max(len(observed), 1))
    shown, end = visible_points(expected, observed, 200, 120), expected.max(initial=1)
    marks = Line([0, end], [0, end], GREY), Points(expected[shown], observed[shown])
    limits = (0, 1.04 * end), up_to(observed.max(initial=end))
    return Chart("QQ plot of gene-level p-values", "expected -log10 p", "observed -log10 p", marks, *limits)


def p_values(view: View, cell_type: str | None) -> Chart:
    return histogram("Gene-level p-values", "p", "genes", view.genes_of(cell_type)["p_gene"], np.linspace(0, 1, 21))


def tss_distance(view: View, cell_type: str | None) -> Chart:
    genes = view.genes_of(cell_type)
    distances = genes["tss_distance"][genes["is_egene"]].to_numpy(float) / 1000
    if not len(distances):
        raise InputError("There are no eGenes, and so no distances to show.")
    reach = np.abs(distances).max(initial=1)
    edges = np.linspace(-reach, reach, 42)
    title = "eGenes' lead variants around the TSS"
    return histogram(title, "kb from the TSS (upstream < 0)", "eGenes", distances, edges)


def variance_shares(view: View, cell_type: str | None) -> Chart:
    genes, components = view.genes_of(cell_type), ("donor", "sampling", "residual")
    values = genes[[f"var_{component}" for component in components]].to_numpy(float)
    is_egene = genes["is_egene"].to_numpy(bool)
    groups = {name: values[rows] for name, rows in [("eGenes", is_egene), ("other genes", ~is_egene)] if rows.any()}
    means = np.reshape([100 * np.nan_to_num(group).mean(axis=0) for group in groups.values()], (-1, 3))
    shares = dict(zip(components, means.T, strict=True))
    chart = bars("Variance that the covariates leave", "mean share, %", list(groups), shares, [""] * len(groups))
    return replace(chart, x_limits=(0, 100), size=Chart.size)


def cells_per_sample(view: View, cell_type: str | None) -> Chart:
    view.genes_of(cell_type)  # refuses an unknown name
    samples = view.samples if cell_type is None else view.samples[view.samples["cell_type"] == cell_type]
    if "n_cells" not in samples:
        raise InputError("This run has no numbers of cells. Give them as the column n_cells of --samples.")
    edges = np.arange(31) * np.ceil((samples["n_cells"].max() + 1) / 30)
    title = f"Cells per sample (median {samples['n_cells'].median():,.0f})"
    return histogram(title, "cells", "samples", samples["n_cells"], edges)


def guidance(view: View, cell_type: str | None) -> Chart:
    genes = view.genes_of(cell_type)
    if "p_reference" not in genes:
        raise InputError("This run was corrected without a reference. `cellqtl fdr --reference` adds one.")
    genes = genes[genes["p_reference"].notna()]
    marks = []
    for is_egene, colour, label in ((False, BLUE, "other genes"), (True, ORANGE, "eGenes")):
        group = genes[genes["is_egene"] == is_egene]
        x, y = (-np.log10(group[name].to_numpy(float).clip(1e-6)) for name in ("p_gene", "p_reference"))
        shown = visible_points(x, y, 50, 30)
        marks.append(Points(x[shown], y[shown], colour, label))
    labels = "-log10 p here (capped at 6)", "-log10 p in the reference"
    return Chart("What the conditional FDR weighed", *labels, marks, (0, 6.2), (0, 6.2))
