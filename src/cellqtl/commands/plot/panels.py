"""Draws each kind of panel on its axes, for the whole figure and for `cellqtl.plots`."""

import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from cellqtl.commands.plot.content import QUARTILES, Content
from cellqtl.commands.plot.words import genotype_names, shortened
from cellqtl.figures.chart import BLUE, GREY, INK, LD_COLOURS
from cellqtl.results.gene_plots import LD_EDGES

PURPLE, FAINT, _BOX = "#7b2fa3", "#6b7480", "#d5e4f4"
EXPRESSION_LABEL, HEIGHT_LABEL = "adjusted expression, SD", "\N{MINUS SIGN}log10 p"
_LEAST_TOP = 8
"""The least top of a locus, so that noise does not look like a peak."""
_MOST_VECTOR_POINTS = 1500
"""More points of one colour are drawn as an image, or a PDF would take minutes to open in an editor."""
_LEAST_IN_BOX = 3
_SET_ROW = 0.075
"""The share of a locus's height that each row of credible sets adds."""


def draw_locus(ax: Axes, points: pd.DataFrame, content: Content, credible_sets: pd.DataFrame | None = None) -> None:
    """Points with `pos`, `minus_log10_p`, `ld` and `variant_id`. Each credible set is a row of ticks above them."""
    x, y = points["pos"].to_numpy(float) / 1e6, points["minus_log10_p"].to_numpy(float)
    classes = [(points["ld"].isna(), GREY)]
    classes += [(points["ld"] == edge, colour) for edge, colour in zip(LD_EDGES, LD_COLOURS, strict=True)]
    for is_in_class, colour in classes:
        if n_points := is_in_class.sum():
            ax.plot(x[is_in_class], y[is_in_class], rasterized=n_points > _MOST_VECTOR_POINTS, **_dots(colour, 2.8))
    is_chosen = points["variant_id"] == content.variant["variant_id"]
    ax.plot(x[is_chosen], y[is_chosen], **_diamond())
    ax.axvline(content.variant["pos"] / 1e6, color=GREY, linewidth=0.5, zorder=0)

    top = 1.08 * max(y.max(initial=0), _LEAST_TOP)
    sets = [] if credible_sets is None else list(credible_sets.groupby("credible_set")["pos"])
    for row, (_, positions) in enumerate(reversed(sets), start=1):
        ax.plot(positions.to_numpy(float) / 1e6, np.full(len(positions), top * (1 + row * _SET_ROW)), **_set_ticks())
    ax.set_yticks([tick for tick in MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(0, top) if 0 <= tick <= top])
    ax.set_ylim(-0.03 * top, top * (1 + (len(sets) + 0.7) * _SET_ROW if sets else 1))
    _along_window(ax, content)


def locus_key(content: Content, shown: pd.DataFrame) -> list[Line2D]:
    """The legend's entries for the points that are `shown`."""
    key = [Line2D([], [], label="the variant", **_diamond())]
    if shown["ld"].notna().any():
        for low, high, colour in zip(LD_EDGES, [*LD_EDGES[1:], 1], LD_COLOURS, strict=True):
            key.append(Line2D([], [], label=f"{'' if low else 'r² '}{low:g}\N{EN DASH}{high:g}", **_dots(colour, 5)))
    if shown["ld"].isna().any():
        key.append(Line2D([], [], label="r² unknown", **_dots(GREY, 5)))
    if len(content.credible_sets):
        key.append(Line2D([], [], label="credible set (one per row)", **_set_ticks()))
    return key


def position_label(content: Content) -> str:
    return f"Mb on chromosome {content.subject.chromosome}"


def gene_lanes(content: Content, *, letters_across: float, most_lanes: int) -> pd.DataFrame:
    """The genes that find room, each with its `lane` and the `middle` of its label. Earlier genes choose first."""
    left, right = _limits(content)
    letter = (right - left) / letters_across
    taken: list[list[tuple[float, float]]] = [[] for _ in range(most_lanes)]
    placed = []
    for gene in content.genes.to_dict("records"):
        name = shortened(gene["label"], 24)
        label = {"+": f"{name}→", "-": f"←{name}"}.get(gene["strand"], name)
        start, end, half = max(gene["start"] / 1e6, left), min(gene["end"] / 1e6, right), letter * (len(label) + 1) / 2
        middle = min(max((start + end) / 2, left + half), right - half)
        span = min(start, middle - half), max(end, middle + half)
        for lane, spans in enumerate(taken):
            if all(span[1] < first or last < span[0] for first, last in spans):
                spans.append(span)
                placed.append(gene | {"label": label, "start": start, "end": end, "middle": middle, "lane": lane})
                break
    return pd.DataFrame(placed)


def draw_genes(ax: Axes, lanes: pd.DataFrame, content: Content, *, size: float) -> None:
    """`lanes` are from `gene_lanes`, and `size` is that of the labels."""
    colours = [FAINT if is_other else LD_COLOURS[-1] for is_other in lanes["is_other"]]
    ends = np.maximum(lanes["end"], lanes["start"] + np.ptp(_limits(content)) / 200)  # so that a short gene shows
    ax.hlines(lanes["lane"] + 0.75, lanes["start"], ends, colours, linewidth=2)
    for gene, colour in zip(lanes.to_dict("records"), colours, strict=True):
        style: dict[str, Any] = {"color": colour, "size": size, "style": "italic", "parse_math": False}
        ax.text(gene["middle"], gene["lane"] + 0.52, gene["label"], ha="center", va="baseline", **style)
    ax.axvline(content.variant["pos"] / 1e6, color=GREY, linewidth=0.5, zorder=0)
    ax.set(ylim=(lanes["lane"].max() + 1.1, 0), yticks=[])
    ax.spines["left"].set_visible(False)
    _along_window(ax, content)


def draw_expression(ax: Axes, content: Content, cell_type: str) -> None:
    """Boxes of the quartiles by genotype, under a point for each donor where those are known."""
    boxes = content.boxes[content.boxes["cell_type"] == cell_type]
    wide = boxes[~(boxes["n_donors"] < _LEAST_IN_BOX)]
    copies, lower, median, upper = wide[["copies", *QUARTILES]].to_numpy(float).T
    ax.bar(copies, upper - lower, 0.7, lower, color=_BOX, edgecolor=FAINT, linewidth=0.5)
    ax.hlines(median, copies - 0.35, copies + 0.35, INK, linewidth=1.1, zorder=3)

    if content.expression is None:
        drawn, counts = content.boxes[QUARTILES].to_numpy(float), dict.fromkeys({0, 1, 2} - set(copies), "few")
    else:
        donors = content.expression[content.expression["cell_type"] == cell_type].dropna()
        x = donors["dosage"].round() + np.random.default_rng(0).uniform(-0.26, 0.26, len(donors))
        size, alpha = (2.2, 0.65) if len(donors) < 300 else (1.3, 0.45)
        ax.plot(x.to_numpy(), donors["expression"].to_numpy(), alpha=alpha, **_dots(BLUE, size))
        drawn, n_donors = content.expression.dropna()["expression"].to_numpy(), boxes.set_index("copies")["n_donors"]
        counts = {genotype: f"n = {n_donors.get(genotype, 0)}" for genotype in range(3)}
    place: dict[str, Any] = {
        "transform": ax.get_xaxis_transform(),
        "ha": "center",
        "size": "small",
        "color": FAINT,
        "parse_math": False,
    }
    if content.expression is None and cell_type not in _kept_at_variant(content):
        ax.text(1, 0.5, "the folder has no boxes\nat this variant", va="center", **place)
    else:
        for genotype, count in counts.items():
            ax.text(genotype, 1, count, va="top", **place)
    # All cell types have one scale, with room above for the counts.
    low, high = drawn.min(initial=-1), drawn.max(initial=1)
    ax.set(xlim=(-0.55, 2.55), ylim=(low - 0.06 * (high - low), high + 0.22 * (high - low)))
    ax.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    ax.set_xticks(range(3), genotype_names(content.variant), parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)


def draw_forest(ax: Axes, content: Content, places: Mapping[str, float], *, label_width: int) -> None:
    """The effect of each cell type at its height in `places`, with its pair's p-value above it."""
    subject, forest = content.subject, content.forest
    rows = forest.rows.reindex(list(places))
    heights, p_values = np.array(list(places.values())), subject.at_variant["p_nominal"]
    ax.axvline(0, color=GREY, linewidth=0.7, zorder=0)
    ax.hlines(heights, rows["lower"], rows["upper"], INK, linewidth=1)
    ax.plot(rows["effect"].to_numpy(float), heights, "s", color=INK, markersize=4)
    for name, height in places.items():
        words = [f"p = {p_values[name]:.2g}"] if name in p_values else []
        if name in subject.why_not_tested:
            words = ["gene not tested"]
        elif np.isnan(rows["effect"][name]):
            words.append("no estimate" if words or not subject.has_all_pairs else "variant not tested")
        ax.annotate(
            ", ".join(words),
            (0.98, height),
            (0, 6.5 if np.isfinite(rows["effect"][name]) else -2),
            xycoords=ax.get_yaxis_transform(),
            textcoords="offset points",
            bbox={"color": "white", "pad": 0.5},
            ha="right",
            size="small",
            color=FAINT,
        )
    ends = np.nan_to_num(rows.to_numpy(float))
    low, high = ends.min(initial=0), ends.max(initial=0)
    margin = 0.1 * (high - low) or 1
    ax.set(xlim=(low - margin, high + margin), yticks=[])
    ax.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    ax.set_xlabel(textwrap.fill(forest.measure, label_width), parse_math=False)
    ax.spines[["top", "right", "left"]].set_visible(False)


def _kept_at_variant(content: Content) -> pd.Index:
    plots = content.subject.shared_plots
    return plots.index[plots["variant_id"] == content.variant["variant_id"]]


def _limits(content: Content) -> tuple[float, float]:
    start, end = content.window
    margin = max(0.015 * (end - start), 500)
    return (start - margin) / 1e6, (end + margin) / 1e6


def _along_window(ax: Axes, content: Content) -> None:
    ax.set_xlim(_limits(content))
    ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    ax.ticklabel_format(axis="x", useOffset=False)
    ax.spines[["top", "right"]].set_visible(False)


def _dots(colour: str, size: float) -> dict[str, Any]:
    return {"marker": "o", "linestyle": "", "color": colour, "markersize": size, "markeredgewidth": 0}


def _diamond() -> dict[str, Any]:
    return _dots(PURPLE, 5) | {"marker": "D", "markeredgecolor": "white", "markeredgewidth": 0.5, "zorder": 4}


def _set_ticks() -> dict[str, Any]:
    return _dots(INK, 5) | {"marker": "|", "markeredgewidth": 0.6}
