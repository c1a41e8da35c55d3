"""eGenes against the number of factors."""

import math
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

_PANELS_ACROSS = 4


def plot_sweep(curve: pd.DataFrame, ax: Axes, y_label: str = "eGenes") -> None:
    """Plot one cell type's rows of `sweep.tsv`, and mark the numbers of factors that `auto` and `greedy` choose."""
    ax.plot(curve["n_factors"], curve["n_egenes"], color="0.25")
    for rule, marker, colour in (("auto", "o", "tab:orange"), ("greedy", "x", "tab:blue")):
        chosen = curve[curve[f"is_{rule}"]]
        label = f"{rule}: {chosen['n_factors'].iloc[0]}"
        ax.plot(chosen["n_factors"], chosen["n_egenes"], marker, color=colour, label=label)
    ax.set_title(curve["cell_type"].iloc[0], parse_math=False)
    ax.set(xlabel="factors", ylabel=y_label, ylim=(0, 1.1 * max(curve["n_egenes"].max(), 1)))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(6, integer=True))
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False)


def save_sweep(table: pd.DataFrame, path: Path) -> None:
    """Save `sweep.tsv` as a figure with a panel per cell type."""
    curves = [curve for _, curve in table.groupby("cell_type")]
    n_columns = min(len(curves), _PANELS_ACROSS)
    n_rows = math.ceil(len(curves) / n_columns)
    figure = Figure((4 * n_columns, 3 * n_rows), layout="constrained")
    y_label = "own calls" if len(curves) > 1 else "eGenes"
    for number, curve in enumerate(curves, 1):
        plot_sweep(curve, figure.add_subplot(n_rows, n_columns, number), y_label)
    figure.savefig(path, dpi=130)
