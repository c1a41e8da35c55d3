"""A run's plots, for matplotlib.

Each function takes a finished run, draws one plot, and returns the `matplotlib.axes.Axes` that it drew on. If the run
lacks what a plot shows, it raises `InputError`. They share their parameters:

result : Result
    The run, as `cellqtl.run`, `cellqtl.map` or `cellqtl.open` return it.
cell_type : str
    A mapped cell type. Where it is optional, leaving it out pools the cell types.
gene : str
    A gene's ID or symbol.
variant : str
    The ID of a variant that was tested for the gene, or its position, as `chr1:100`.
ax : matplotlib.axes.Axes
    Where to draw. The default is a new figure.
other keywords
    Those of `cellqtl.plot`: `cache`, `gwas_columns`, or where an input of the run has moved.
"""

import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cellqtl.commands.plot import interaction_panels, panels
from cellqtl.commands.plot.content import Content
from cellqtl.commands.plot.figure import compose
from cellqtl.commands.plot.settings import GeneSettings
from cellqtl.commands.plot.subject import Subject
from cellqtl.commands.plot.words import shortened
from cellqtl.errors import InputError
from cellqtl.figures.axes import draw
from cellqtl.figures.chart import INK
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
    "forest",
    "gene_figure",
    "guidance",
    "interaction",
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


def locus(
    result: Result, cell_type: str, gene: str, *, variant: str | None = None, ax: Axes | None = None, **inputs: object
) -> Axes:
    """Nominal p-values along the gene's window, coloured by LD with the variant, and any credible sets.

    The default variant is the cell type's lead.
    """
    content = _content(result, inputs, own_lead=True, gene=gene, variant=variant, cell_type=cell_type)
    ax = ax or _new_axes(6.5, 3.2)
    panels.draw_locus(ax, content.loci, content, content.credible_sets)
    ax.axvline(content.subject.tss / 1e6, color=INK, linewidth=0.7, linestyle=":", zorder=0, label="TSS")
    key = [*panels.locus_key(content, content.loci), ax.lines[-1]]
    key[0].set_label(shortened(content.variant["variant_id"], 26))
    legend = ax.legend(handles=key, frameon=False, fontsize="x-small", loc="upper left", bbox_to_anchor=(1, 1))
    legend.get_texts()[0].set_parse_math(False)
    ax.set_title(content.subject.name, parse_math=False)
    ax.set(xlabel=panels.position_label(content), ylabel=panels.HEIGHT_LABEL)
    return ax


def expression_by_genotype(
    result: Result, cell_type: str, gene: str, *, variant: str | None = None, ax: Axes | None = None, **inputs: object
) -> Axes:
    """Quartiles of expression by the variant's genotype, under a point for each donor.

    The default variant is the cell type's lead. Without the run's inputs there are no points, and only the report's
    variant has boxes, so that is the default.
    """
    content = _content(result, inputs, own_lead=True, gene=gene, variant=variant, cell_type=cell_type)
    subject = content.subject
    if content.donors.dosages is None:
        if subject.shared_plots.empty:
            raise InputError(f"Without the run's inputs, {result.folder} has no boxes of {gene} in {cell_type!r}.")
        kept = subject.shared_plots.iloc[0]
        if variant and subject.variant["variant_id"] != kept["variant_id"]:
            raise InputError(f"Without the run's inputs, {gene} has boxes only at {kept['variant_id']}.")
        subject.variant = kept
    ax = ax or _new_axes(3.4, 3.2)
    panels.draw_expression(ax, content, cell_type)
    ax.set_title(shortened(content.variant["variant_id"], 26), parse_math=False)
    ax.set_ylabel(panels.EXPRESSION_LABEL)
    return ax


def forest(
    result: Result,
    gene: str,
    *,
    variant: str | None = None,
    cell_type: str | Sequence[str] | None = None,
    ax: Axes | None = None,
    **inputs: object,
) -> Axes:
    """The variant's effect in each cell type, with a 95% interval. The axis says whether it is a fold change.

    The default variant is the gene's lead over all the cell types.
    """
    content = _content(result, inputs, gene=gene, variant=variant, cell_type=cell_type)
    names = content.subject.cell_types
    ax = ax or _new_axes(6, 1.4 + 0.42 * len(names))
    panels.draw_forest(ax, content, {name: row for row, name in enumerate(names)}, label_width=44)
    ax.set_yticks(range(len(names)), [textwrap.fill(name, 32) for name in names], parse_math=False)
    ax.set_ylim(len(names) - 0.5, -0.7)
    ax.set_title(f"{content.subject.name} at {shortened(content.variant['variant_id'], 26)}", parse_math=False)
    return ax


def interaction(result: Result, cell_type: str, gene: str, *, effect: bool = False, ax: Axes | None = None) -> Axes:
    """A hit of `interact`: expression by genotype in each level or along the state, or else the `effect`.

    For pooled cell types, name any one of them.
    """
    found = _content(result, {}, gene=gene, cell_type=cell_type).interactions
    if not found:
        raise InputError(f"{result.folder} has no interaction of {gene} in {cell_type!r} with a condition or a state.")
    ax = ax or _new_axes(4.6, 3.2)
    (interaction_panels.draw_effect if effect else interaction_panels.draw_genotypes)(ax, found[0])
    ax.set_title(f"{gene} at {shortened(found[0].rows['variant_id'].iloc[0], 26)}", parse_math=False)
    return ax


def gene_figure(
    result: Result,
    gene: str,
    *,
    variant: str | None = None,
    cell_type: str | Sequence[str] | None = None,
    gwas: Path | str | None = None,
    **inputs: object,
) -> Figure:
    """The whole figure of `cellqtl.plot`, as a `matplotlib.figure.Figure` that is not saved."""
    return compose(_content(result, inputs, gene=gene, variant=variant, cell_type=cell_type, gwas=gwas))


def factor_choice(result: Result, cell_type: str, *, ax: Axes | None = None) -> Axes:
    """The expected power, or the own calls, for each number of factors, with the number that was chosen."""
    return draw(model_charts.factor_choice(View(result), cell_type), ax)


def factor_relevance(result: Result, cell_type: str, *, ax: Axes | None = None) -> Axes:
    """The variance that each factor explains beyond the covariates and earlier factors."""
    return draw(model_charts.factor_relevance(View(result), cell_type), ax)


def factor_correlations(result: Result, cell_type: str, *, ax: Axes | None = None) -> Axes:
    """The first factors' correlations with each other, and with the samples' cells and reads."""
    return draw(model_charts.factor_correlations(View(result), cell_type), ax)


def _content(result: Result, inputs: Mapping[str, object], *, own_lead: bool = False, **chosen: object) -> Content:
    settings = GeneSettings.resolve(**inputs, **chosen, folder=result.folder)
    return Content(Subject(result, settings, own_lead=own_lead))


def _new_axes(width: float, height: float) -> Axes:
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(width, height), layout="constrained")[1]
