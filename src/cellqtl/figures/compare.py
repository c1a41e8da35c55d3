"""Workflows side by side, and power against the size of a study."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_TITLES = {"n_egenes": "genes called", "power": "power", "false_share": "false share"}


def plot_workflows(summary: pd.DataFrame, measure: str, ax: Axes) -> None:
    """Plot one comparison's rows of `summary.tsv`: a row per workflow, with the means and their standard errors."""
    workflows = pd.Index(summary["workflow"].unique())
    series = _series(summary, ["design", "cell_type"])
    for number, (name, rows) in enumerate(series):
        height = workflows.get_indexer(rows["workflow"]) + 0.5 * (number - (len(series) - 1) / 2) / len(series)
        ax.errorbar(rows[measure], height, xerr=rows[f"{measure}_se"], fmt="o", markersize=4, label=name)
    ax.set_yticks(range(len(workflows)), workflows, parse_math=False)
    ax.set(xlabel=_TITLES.get(measure, measure), ylim=(len(workflows) - 0.5, -0.5))
    ax.set_xlim(min(0, ax.dataLim.x0), 1.05 * ax.get_xlim()[1])
    ax.grid(axis="y", color="0.93")
    _finish(ax)


def plot_curves(summary: pd.DataFrame, measure: str, ax: Axes, *, along: str, by: Sequence[str] = ()) -> None:
    """Plot a measure of `compare` against a numeric setting, such as power against the number of donors.

    Parameters
    ----------
    summary
        Rows of `summary.tsv`.
    measure
        The column to plot, such as `power`. Its standard errors, in `MEASURE_se`, are the error bars.
    ax
        The matplotlib axes to draw on.
    along
        The column of the setting on the x axis.
    by
        Further settings. There is a curve for each workflow, cell type and combination of their values.
    """
    for name, rows in _series(summary, ["workflow", "cell_type", *by]):
        rows = rows.astype({along: float}).sort_values(along)
        ax.errorbar(rows[along], rows[measure], rows[f"{measure}_se"], fmt="o-", markersize=4, label=name)
    ax.set(xlabel=along.replace("_", "-"), ylabel=_TITLES.get(measure, measure), ylim=(0, None))
    _finish(ax)


def save_comparison(summary: pd.DataFrame, path: Path, *, along: Sequence[str] = ()) -> None:
    """Save `summary.tsv` as a row of panels per comparison, or a single grid as curves if `along` has numbers."""
    measures = [name for name in _TITLES if name in summary]
    numeric = [name for name in along if pd.to_numeric(summary[name], errors="coerce").notna().all()]
    as_curves = bool(numeric) and (summary["comparison"] == "grid").all()
    comparisons = list(summary.groupby("comparison", sort=False))
    heights = [3.5 if as_curves else 1.4 + 0.27 * rows["workflow"].nunique() for _, rows in comparisons]
    figure = Figure((3 + 3.5 * len(measures), min(sum(heights), 200)), layout="constrained")
    panels = figure.subplots(len(heights), len(measures), squeeze=False, height_ratios=heights)
    for (name, rows), axes in zip(comparisons, panels, strict=True):
        for measure, ax in zip(measures, axes, strict=True):
            if as_curves:
                plot_curves(rows, measure, ax, along=numeric[0], by=[name for name in along if name != numeric[0]])
            else:
                plot_workflows(rows, measure, ax)
                ax.tick_params(labelleft=ax is axes[0])
            if ax is not axes[-1] and (legend := ax.get_legend()):
                legend.remove()
        axes[0].set_title("" if name == "grid" else str(name), loc="left")
    figure.savefig(path, dpi=130)


def _series(summary: pd.DataFrame, columns: Sequence[str]) -> list[tuple[str, pd.DataFrame]]:
    """The rows grouped by these columns. Each group's name comes from the columns in which the groups differ."""
    names = np.full(len(summary), "", object)
    for column in columns:
        if summary[column].nunique() > 1:
            prefix = "" if column in ("design", "workflow", "cell_type") else column.replace("_", "-") + "="
            names += " " + prefix + summary[column].to_numpy(object)
    return [(str(name).strip(), rows) for name, rows in summary.groupby(names, sort=False)]


def _finish(ax: Axes) -> None:
    """Trim the frame, and add a legend if any series has a name."""
    ax.spines[["top", "right"]].set_visible(False)
    if ax.get_legend_handles_labels()[1]:
        for text in ax.legend(frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1)).get_texts():
            text.set_parse_math(False)
