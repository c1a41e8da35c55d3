"""The report's plots, for matplotlib.

Each function takes a finished run, draws one plot, and returns the `matplotlib.axes.Axes` that it drew on. If the run
lacks what a plot shows, it raises `InputError`. They share their parameters:

result : Result
    The run, as `cellqtl.run`, `cellqtl.map` or `cellqtl.open` return it.
cell_type : str
    A mapped cell type. Where it is optional, leaving it out pools the cell types.
gene : str
    A gene's ID or symbol.
ax : matplotlib.axes.Axes
    Where to draw. The default is a new figure.
"""

from matplotlib.axes import Axes

from cellqtl.figures.axes import draw
from cellqtl.reporting import charts, model_charts
from cellqtl.reporting.view import View
from cellqtl.results.result import Result

__all__ = [
    "cells_per_sample",
    "egenes",
    "expression_by_genotype",
    "factor_choice",
    "factor_correlations",
    "factor_relevance",
    "guidance",
    "locus",
    "p_values",
    "qq",
    "sharing",
    "tss_distance",
    "variance_shares",
]


def egenes(result: Result, *, ax: Axes | None = None) -> Axes:
    """Bars of each cell type's own calls and, if the cell types were analysed together, its borrowed calls."""
    return draw(charts.calls(View(result)), ax)


def sharing(result: Result, *, ax: Axes | None = None) -> Axes:
    """A heat map of `cell_type_pairs.tsv`: `same_sign` above the diagonal, and `within_twofold` below it.

    Without that table, the map is empty and its title says why.
    """
    return draw(charts.sharing(View(result)), ax)


def qq(result: Result, cell_type: str | None = None, *, ax: Axes | None = None) -> Axes:
    """A QQ plot: the gene-level p-values against those that are expected without any eQTL."""
    return draw(charts.qq(View(result), cell_type), ax)


def p_values(result: Result, cell_type: str | None = None, *, ax: Axes | None = None) -> Axes:
    """A histogram of gene-level p-values."""
    return draw(charts.p_values(View(result), cell_type), ax)


def tss_distance(result: Result, cell_type: str | None = None, *, ax: Axes | None = None) -> Axes:
    """A histogram of the distances from own calls' lead variants to their transcription start sites."""
    return draw(charts.tss_distance(View(result), cell_type), ax)


def variance_shares(result: Result, cell_type: str | None = None, *, ax: Axes | None = None) -> Axes:
    """The mean shares of donor, sampling and residual variance, in own calls and in other genes."""
    return draw(charts.variance_shares(View(result), cell_type), ax)


def cells_per_sample(result: Result, cell_type: str | None = None, *, ax: Axes | None = None) -> Axes:
    """A histogram of the samples' numbers of cells."""
    return draw(charts.cells_per_sample(View(result), cell_type), ax)


def guidance(result: Result, cell_type: str | None = None, *, ax: Axes | None = None) -> Axes:
    """The gene-level p-values against the reference's, for a run that was corrected with a `reference`."""
    return draw(charts.guidance(View(result), cell_type), ax)


def locus(result: Result, cell_type: str, gene: str, *, ax: Axes | None = None) -> Axes:
    """Nominal p-values along the window of one of the cell type's six strongest genes."""
    return draw(model_charts.locus(View(result), cell_type, gene), ax)


def expression_by_genotype(result: Result, cell_type: str, gene: str, *, ax: Axes | None = None) -> Axes:
    """Quartiles of expression by the lead variant's genotype, for one of the cell type's six strongest genes."""
    return draw(model_charts.expression_by_genotype(View(result), cell_type, gene), ax)


def factor_choice(result: Result, cell_type: str, *, ax: Axes | None = None) -> Axes:
    """The expected power, or the own calls, for each number of factors, with the number that was chosen."""
    return draw(model_charts.factor_choice(View(result), cell_type), ax)


def factor_relevance(result: Result, cell_type: str, *, ax: Axes | None = None) -> Axes:
    """The variance that each factor explains beyond the covariates and earlier factors."""
    return draw(model_charts.factor_relevance(View(result), cell_type), ax)


def factor_correlations(result: Result, cell_type: str, *, ax: Axes | None = None) -> Axes:
    """The first factors' correlations with each other, and with the samples' cells and reads."""
    return draw(model_charts.factor_correlations(View(result), cell_type), ax)
