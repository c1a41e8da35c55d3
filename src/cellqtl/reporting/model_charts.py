"""Charts of one cell type's factors and strongest genes, from what the run summarised."""

from collections.abc import Sequence

import numpy as np

from cellqtl.errors import InputError, examples
from cellqtl.figures.chart import INK, ORANGE, Chart, Line, Mark, Points, Rectangles, heat_map, span, up_to
from cellqtl.reporting.view import View
from cellqtl.results.report_data import CellTypeSummary, TopGene


def _summary(view: View, cell_type: str, needed: str) -> CellTypeSummary:
    """The cell type's summary, if it has the key that a chart needs."""
    view.genes_of(cell_type)  # refuses an unknown name
    summary = view.summaries.get(cell_type, {})
    if not summary.get(needed):
        raise InputError(f"The run has no {needed.replace('_', ' ')} to show for {cell_type!r}.")
    return summary


def _top_gene(view: View, cell_type: str, gene: str) -> TopGene:
    genes = _summary(view, cell_type, "top_genes")["top_genes"]
    by_name = {top["name"]: top for top in reversed(genes)} | {top["gene_id"]: top for top in genes}
    if gene in by_name:
        return by_name[gene]
    names = examples([top["gene_id"] for top in genes], len(genes))
    raise InputError(f"The run kept this plot only for the strongest genes of {cell_type!r} ({names}), not {gene!r}.")


def locus(view: View, cell_type: str, gene: str) -> Chart:
    top = _top_gene(view, cell_type, gene)
    name, chrom, tss, points, lead = top["name"], top["chrom"], top["tss"], top["locus"], top["lead"]
    x, y = np.asarray(points[0]) / 1e6, np.asarray(points[1])
    limits = up_to(y.max(initial=lead[1]))
    marks = (
        Line([tss / 1e6] * 2, limits, INK, "TSS"),
        Points(x, y, size=3.5),
        Points([lead[0] / 1e6], [lead[1]], ORANGE, "lead", 8),
    )
    x_label = f"Mb on chromosome {chrom.removeprefix('chr')}"
    return Chart(name, x_label, "-log10 p", marks, span([*x, tss / 1e6]), limits, size=(320, 230))


def expression_by_genotype(view: View, cell_type: str, gene: str) -> Chart:
    top = _top_gene(view, cell_type, gene)
    marks: list[Mark] = []
    for copies, box in enumerate(top["boxes"]):
        if box:
            low, median, high = box["quartiles"]
            marks.append(Rectangles([copies - 0.3], copies + 0.3, low, high, "#a9c8e8"))
            marks.append(Line([copies - 0.3, copies + 0.3], [median, median]))
    names = [str(copies) if box else f"{copies} (few)" for copies, box in enumerate(top["boxes"])]
    limits = span([value for box in top["boxes"] if box for value in box["quartiles"]], 0.15)
    labels = f"copies of {top['effect_allele'][:8]}", "adjusted expression, SD"
    return Chart(top["variant_id"][:26], *labels, marks, (-0.5, 2.5), limits, names, size=(215, 230))


def factor_relevance(view: View, cell_type: str) -> Chart:
    shares = 100 * np.array(_summary(view, cell_type, "factors")["factors"]["variance_shares"])
    numbers = np.arange(len(shares)) + 1
    marks = [Rectangles(numbers - 0.4, numbers + 0.4, 0, shares)]
    limits = (0.4, max(len(shares), 4) + 0.6), up_to(shares.max())
    return Chart("Variance that each factor adds", "factor", "% of expression's variance", marks, *limits)


def factor_correlations(view: View, cell_type: str) -> Chart:
    correlations = _summary(view, cell_type, "factor_correlations")["factor_correlations"]
    values = np.abs(list(correlations.values()))
    columns = [str(number + 1) for number in range(values.shape[1])]
    return heat_map("What the first factors follow (|r|, %)", values, list(correlations), columns, Chart.size)


def factor_choice(view: View, cell_type: str) -> Chart:
    view.genes_of(cell_type)  # refuses an unknown name
    record = view.cell_types[cell_type]
    curves: dict[str, Sequence[float]] = {
        f"{view.noun}s": record.get("egenes_by_factors", []),
        "expected relative power": record.get("relative_power_by_factors", []),
    }
    for label, curve in curves.items():
        if len(curve) > 1:
            chosen = record["n_factors"]
            marks = Line(range(len(curve)), curve), Points([chosen], [curve[chosen]], ORANGE, f"chosen: {chosen}", 8)
            return Chart("How many factors", "factors", label, marks, (0, len(curve) - 1), up_to(max(curve)))
    raise InputError(f"The number of factors of {cell_type!r} was not chosen from a curve. Use --n-factors auto.")
