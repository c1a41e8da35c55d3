"""Charts of a run's genes and samples. A `cell_type` of None pools them all."""

from dataclasses import replace

import numpy as np

from cellqtl.errors import InputError
from cellqtl.figures.chart import (
    BLUE,
    GREY,
    LIGHT_BLUE,
    LIGHT_GREEN,
    ORANGE,
    Chart,
    Line,
    Points,
    Rectangles,
    bars,
    grouped_bars,
    heat_map,
    histogram,
    up_to,
    visible_points,
)
from cellqtl.reporting.view import View
from cellqtl.results.joint_results import sentence_case

FEWEST_GENES_OF_PAIR = 5
"""A pair of cell types with fewer eQTLs is left blank in the heat map."""


def calls(view: View) -> Chart:
    """Each cell type's own and borrowed calls. The bars are not stacked, as most own calls are borrowed calls too."""
    summary = view.summary
    is_mapped = summary["n_tested"] > 0
    names = summary["cell_type"].where(is_mapped, summary["cell_type"] + " (not mapped)").tolist()
    columns = {"own calls": "n_egenes", "borrowed calls": "n_borrowed_calls"} if view.joint else {"": "n_egenes"}
    counts = {label: summary[column].where(is_mapped).to_numpy(float) for label, column in columns.items()}
    subject = "Calls" if view.joint else sentence_case(f"{view.noun}s")
    return grouped_bars(f"{subject} in each cell type", "genes", names, counts)


def sharing(view: View) -> Chart:
    """For each pair of cell types, the share of eQTLs with the same sign (upper right) and within twofold."""
    names = list(view.tested_by_type)
    same_sign, within_twofold = np.full((2, len(names), len(names)), np.nan)
    row_height = 44 if len(names) < 8 else 28 if len(names) < 16 else 18
    size = 530 if len(names) < 16 else 1080, 90 + len(names) * row_height
    if view.joint is None:
        title = "Run `cellqtl joint` to estimate sharing" if len(names) > 1 else "Sharing needs two cell types"
        return heat_map(title, same_sign, names, names, size)
    pairs = view.joint.cell_type_pairs
    pairs = pairs[pairs["n_genes"] >= FEWEST_GENES_OF_PAIR]
    places = [[names.index(name) for name in pairs[column]] for column in ("cell_type", "other_cell_type")]
    earlier, later = np.sort(np.array(places, int), axis=0)
    same_sign[earlier, later] = pairs["same_sign"]
    within_twofold[later, earlier] = pairs["within_twofold"]
    upper = heat_map("eQTLs that two cell types share, %", same_sign, names, names, size, LIGHT_BLUE)
    lower = heat_map("", within_twofold, names, names, size, LIGHT_GREEN)
    labels = {LIGHT_BLUE: "same sign", LIGHT_GREEN: "same sign, and within twofold"}
    legend = [Rectangles([], [], [], [], colour, label) for colour, label in labels.items()]
    return replace(upper, marks=[*upper.marks, *lower.marks, *legend])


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
        raise InputError(f"There are no {view.noun}s, and so no distances to show.")
    reach = np.abs(distances).max(initial=1)
    edges = np.linspace(-reach, reach, 42)
    title = sentence_case(f"{view.noun}s' lead variants around the TSS")
    return histogram(title, "kb from the TSS (upstream < 0)", f"{view.noun}s", distances, edges)


def variance_shares(view: View, cell_type: str | None) -> Chart:
    genes, components = view.genes_of(cell_type), ("donor", "sampling", "residual")
    values = genes[[f"var_{component}" for component in components]].to_numpy(float)
    is_egene = genes["is_egene"].to_numpy(bool)
    members = {f"{view.noun}s": is_egene, "other genes": ~is_egene}
    groups = {name: values[rows] for name, rows in members.items() if rows.any()}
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
    for is_egene, colour, label in ((False, BLUE, "other genes"), (True, ORANGE, f"{view.noun}s")):
        group = genes[genes["is_egene"] == is_egene]
        x, y = (-np.log10(group[name].to_numpy(float).clip(1e-6)) for name in ("p_gene", "p_reference"))
        shown = visible_points(x, y, 50, 30)
        marks.append(Points(x[shown], y[shown], colour, label))
    labels = "-log10 p here (capped at 6)", "-log10 p in the reference"
    return Chart("What the conditional FDR weighed", *labels, marks, (0, 6.2), (0, 6.2))
