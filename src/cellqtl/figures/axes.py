"""Draws a chart with matplotlib."""

from matplotlib.axes import Axes
from matplotlib.patches import Patch, Rectangle

from cellqtl.figures.chart import Chart, Line, Points, Rectangles


def draw(chart: Chart, ax: Axes | None) -> Axes:
    """Draw the chart on `ax`, or on a new pyplot figure if it is None, and return the axes."""
    if ax is None:
        from matplotlib import pyplot

        inches = chart.width / 70, (chart.size[1] + chart.overhang) / 70
        ax = pyplot.subplots(figsize=inches, layout="constrained")[1]
    legend = []
    for mark in chart.marks:
        if isinstance(mark, Points):
            ax.plot(mark.x, mark.y, "o", color=mark.colour, markersize=mark.size, markeredgewidth=0)
        elif isinstance(mark, Line):
            ax.plot(mark.x, mark.y, color=mark.colour, linewidth=1.2)
        elif isinstance(mark, Rectangles):
            for (left, right, bottom, top), colour in mark.edges_and_colours():
                ax.add_patch(Rectangle((left, bottom), right - left, top - bottom, facecolor=colour))
        else:
            for x, y, text in zip(mark.x, mark.y, mark.texts, strict=True):
                ax.text(x, y, text, ha="center" if mark.centred else "left", va="center", parse_math=False)
            continue
        if mark.label:
            legend.append(Patch(color=str(mark.colour), label=mark.label))
    ax.set(xlim=chart.x_limits, ylim=chart.y_limits)
    ax.set_title(chart.title, parse_math=False)
    ax.set_xlabel(chart.x_label, parse_math=False)
    ax.set_ylabel(chart.y_label, parse_math=False)
    if chart.x_names is not None:
        slant = {"rotation": 55, "ha": "right"} if chart.slanted else {}
        ax.set_xticks(range(len(chart.x_names)), chart.x_names, parse_math=False, **slant)  # type: ignore[arg-type]
    if chart.y_names is not None:
        ax.set_yticks(range(len(chart.y_names)), chart.y_names, parse_math=False)
    if legend:
        ax.legend(handles=legend, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    ax.spines[["top", "right"]].set_visible(False)
    return ax
