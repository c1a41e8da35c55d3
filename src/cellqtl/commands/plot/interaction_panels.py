"""Draws an interaction: expression by genotype, and the effect, in each level or along a state."""

import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from cellqtl.commands.interact.tables import EXPRESSION_BY_COPIES
from cellqtl.commands.plot.interactions import Interaction
from cellqtl.commands.plot.words import genotype_names, shortened
from cellqtl.figures.chart import BLUE, GREY, INK, ORANGE

NOTE = (
    "For an interaction, the effect is fitted in each level or fifth of the cells, at the interaction's own variant, "
    "and has a 95% interval. The genotypes' lines follow from it and the mean expression."
)
_GENOTYPE_STYLES = (BLUE, "o"), (GREY, "s"), (ORANGE, "^")
_LETTERS_ACROSS = 44


def draw_genotypes(ax: Axes, interaction: Interaction) -> None:
    rows, x = interaction.rows, _along(ax, interaction)
    names = genotype_names(rows.iloc[0])
    for column, name, (colour, marker) in zip(EXPRESSION_BY_COPIES, names, _GENOTYPE_STYLES, strict=True):
        label = name.replace("\n", "")
        ax.plot(x, rows[column].to_numpy(float), color=colour, marker=marker, markersize=3, linewidth=1, label=label)
    legend = ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small", borderaxespad=0.2)
    for text in legend.get_texts():
        text.set_parse_math(False)
    ax.set_ylabel(interaction.expression_name)


def draw_effect(ax: Axes, interaction: Interaction) -> None:
    x, (beta, se) = _along(ax, interaction), interaction.rows[["beta", "beta_se"]].to_numpy(float).T
    ax.axhline(0, color=GREY, linewidth=0.7, zorder=0)
    ax.errorbar(x, beta, 1.96 * se, color=INK, marker="s", markersize=3.5, linewidth=1)
    allele = shortened(interaction.rows["effect_allele"].iloc[0], 8)
    ax.set_ylabel(textwrap.fill(f"{interaction.effect_name} of {allele}", 24), parse_math=False)


def _along(ax: Axes, interaction: Interaction) -> np.ndarray:
    """Set up the axes, and give each row's place on the horizontal one."""
    rows, context = interaction.rows, shortened(interaction.context, _LETTERS_ACROSS)
    if "baseline" in rows:
        context = f"{shortened(context, 20)} (baseline: {shortened(rows['baseline'].iloc[0], 14)})"
    ax.set_xlabel(context, parse_math=False)
    ax.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    ax.spines[["top", "right"]].set_visible(False)
    if "position" in rows:
        return rows["position"].to_numpy(float)
    labels = [shortened(level, max(_LETTERS_ACROSS // len(rows) - 1, 3)) for level in rows["level"]]
    if len(set(labels)) < len(rows) or len(rows) > 10:  # too many to stand side by side
        labels = [shortened(level, 12) for level in rows["level"]]
        ax.tick_params(axis="x", labelrotation=90)
    ax.set_xticks(range(len(rows)), labels, parse_math=False)
    ax.set_xlim(-0.4, len(rows) - 0.6)
    return np.arange(len(rows))
