"""Charts of one cell type's factors, from what the run summarised."""

from collections.abc import Sequence

import numpy as np

from cellqtl.errors import InputError
from cellqtl.figures.chart import ORANGE, Chart, Line, Points, Rectangles, heat_map, up_to
from cellqtl.reporting.view import View
from cellqtl.results.report_data import CellTypeSummary


def _summary(view: View, cell_type: str, needed: str) -> CellTypeSummary:
    """The cell type's summary, if it has the key that a chart needs."""
    view.genes_of(cell_type)  # refuses an unknown name
    summary = view.summaries.get(cell_type, {})
    if not summary.get(needed):
        raise InputError(f"The run has no {needed.replace('_', ' ')} to show for {cell_type!r}.")
    return summary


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
