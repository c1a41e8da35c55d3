"""A plot as data, which `svg` draws for the report and `axes` draws with matplotlib."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

BLUE, ORANGE, GREY, INK = "#2f6fb0", "#d9731a", "#b4bcc6", "#26303b"
LIGHT_BLUE, LIGHT_GREEN, _PALE = "#418cd2", "#46aa82", "#f3f7fb"
LD_COLOURS = ("#3b4cc0", "#58b6e8", "#4daf6a", "#f5a623", "#d7301f")
"""From weak to strong LD, in the order that LocusZoom made familiar."""
_LONGEST_LABEL = 64
_ROOM_FOR_NAMES = 20  # the letters of a name that a chart's usual size allows for
LETTER_WIDTH = 6.5  # in pixels, on average
_NUMBER_WIDTH = 30  # the pixels of a chart's width that a column of percentages needs


@dataclass(frozen=True)
class Points:
    """A scatter of dots. A mark with a `label` appears in the legend."""

    x: ArrayLike
    y: ArrayLike
    colour: str = BLUE
    label: str = ""
    size: float = 4


@dataclass(frozen=True)
class Line:
    """A line through these points."""

    x: ArrayLike
    y: ArrayLike
    colour: str = INK
    label: str = ""


@dataclass(frozen=True)
class Rectangles:
    """Bars, boxes or the cells of a heat map. The edges are broadcast against each other."""

    left: ArrayLike
    right: ArrayLike
    bottom: ArrayLike
    top: ArrayLike
    colour: str | list[str] = BLUE
    label: str = ""

    def edges_and_colours(self) -> list[tuple[list[float], str]]:
        """Each rectangle's left, right, bottom and top edge, and its colour."""
        edges = np.column_stack(np.broadcast_arrays(self.left, self.right, self.bottom, self.top)).tolist()
        colours = [self.colour] * len(edges) if isinstance(self.colour, str) else self.colour
        return list(zip(edges, colours, strict=True))


@dataclass(frozen=True)
class Texts:
    """Labels at these positions."""

    x: np.ndarray
    y: np.ndarray
    texts: Sequence[str]
    centred: bool = True


Mark = Points | Line | Rectangles | Texts


@dataclass(frozen=True)
class Chart:
    """One panel. Its marks are drawn in order."""

    title: str
    x_label: str
    y_label: str
    marks: Sequence[Mark]
    x_limits: tuple[float, float]
    y_limits: tuple[float, float]
    x_names: Sequence[str] | None = None
    y_names: Sequence[str] | None = None
    """`x_names` and `y_names` make an axis of categories, which stand at 0, 1, 2 and so on."""
    size: tuple[int, int] = (350, 250)
    """Width and height, in the page's pixels."""

    @property
    def width(self) -> int:
        """That of `size`, and more where long names along y would squeeze the plot."""
        longest = max(map(len, self.y_names or [""]))
        return self.size[0] + round(LETTER_WIDTH * max(longest - _ROOM_FOR_NAMES, 0))

    @property
    def overhang(self) -> int:
        """The height that slanted names along x need below the plot."""
        return round(LETTER_WIDTH * max(map(len, self.x_names or [""]))) if self.slanted else 0

    @property
    def slanted(self) -> bool:
        """Whether the names along x are too long to stand side by side."""
        return sum(len(name) + 1 for name in self.x_names or []) * 9 > self.size[0]


def up_to(largest: float) -> tuple[float, float]:
    """Axis limits from 0 to past `largest`, with room for a legend."""
    return 0, 1.18 * largest if largest > 0 else 1


def span(values: ArrayLike, margin: float = 0.04) -> tuple[float, float]:
    """Axis limits around the values, with `margin` times their range to spare on each side."""
    low, high = (float(np.min(values)), float(np.max(values))) if np.size(values) else (0, 1)
    room = margin * (high - low) or 0.5
    return low - room, high + room


def shortened(names: Sequence[str]) -> list[str]:
    """Very long names with their middle left out, unless that would make two of them alike."""
    half = _LONGEST_LABEL // 2
    short = [name if len(name) <= _LONGEST_LABEL else f"{name[: half - 1]}…{name[-half:]}" for name in names]
    return [label if short.count(label) == 1 else name for name, label in zip(names, short, strict=True)]


def histogram(title: str, x_label: str, y_label: str, values: ArrayLike, edges: np.ndarray) -> Chart:
    """A histogram of the values in the bins between `edges`."""
    counts = np.histogram(values, edges)[0]
    bars = Rectangles(edges[:-1], edges[1:] - 0.08 * np.diff(edges), 0, counts)
    return Chart(title, x_label, y_label, [bars], (edges[0], edges[-1]), up_to(counts.max()))


def bars(title: str, x_label: str, names: Sequence[str], parts: Mapping[str, ArrayLike], notes: Sequence[str]) -> Chart:
    """A horizontal bar per name, with up to three stacked `parts` and a note at its end."""
    rows, start = np.arange(len(names)), np.zeros(len(names))
    marks: list[Mark] = []
    for (label, values), colour in zip(parts.items(), (BLUE, ORANGE, GREY), strict=False):
        end = start + np.nan_to_num(np.asarray(values, float))
        marks.append(Rectangles(start, end, rows - 0.36, rows + 0.36, colour, label))
        start = end
    limits = up_to(start.max(initial=0))
    marks.append(Texts(start + 0.01 * limits[1], rows, notes, centred=False))
    size = 530, 90 + len(names) * (30 if len(names) < 8 else 15)
    return Chart(title, x_label, "", marks, limits, (len(names) - 0.4, -0.6), y_names=shortened(names), size=size)


def grouped_bars(title: str, x_label: str, names: Sequence[str], counts: Mapping[str, np.ndarray]) -> Chart:
    """One or two horizontal bars per name, one under the other, each with its count. NaN is left blank."""
    limits = up_to(np.nan_to_num(list(counts.values())).max(initial=0))
    thickness = 0.8 / len(counts)
    marks: list[Mark] = []
    for number, ((label, values), colour) in enumerate(zip(counts.items(), (BLUE, ORANGE), strict=False)):
        rows = np.flatnonzero(~np.isnan(values))
        top, ends = rows - 0.4 + number * thickness, values[rows]
        marks.append(Rectangles(0, ends, top, top + thickness, colour, label))
        marks.append(Texts(ends + 0.01 * limits[1], top + thickness / 2, [f"{n:,.0f}" for n in ends], centred=False))
    size = 530, 90 + len(names) * (44 if len(names) < 8 else 28)
    return Chart(title, x_label, "", marks, limits, (len(names) - 0.4, -0.6), y_names=shortened(names), size=size)


def heat_map(
    title: str,
    shares: np.ndarray,
    rows: Sequence[str],
    columns: Sequence[str],
    size: tuple[int, int],
    colour: str = LIGHT_BLUE,
) -> Chart:
    """A heat map of `shares`, from 0 (pale) to 1 (`colour`), written as percentages where they fit. NaN is blank."""
    y, x = np.nonzero(~np.isnan(shares))
    values = shares[y, x].clip(0, 1)
    colours = [_between(_PALE, colour, value) for value in values]
    marks: list[Mark] = [Rectangles(x - 0.48, x + 0.48, y - 0.48, y + 0.48, colours)]
    if len(columns) <= max(15, size[0] / _NUMBER_WIDTH):
        marks.append(Texts(x, y, [f"{100 * value:.0f}" for value in values]))
    limits = (-0.5, len(columns) - 0.5), (len(rows) - 0.5, -0.5)
    return Chart(title, "", "", marks, *limits, shortened(columns), shortened(rows), size)


def _between(start: str, end: str, share: float) -> str:
    """The colour that lies this share of the way from `start` to `end`."""
    channels = zip(bytes.fromhex(start[1:]), bytes.fromhex(end[1:]), strict=True)
    return "#" + bytes(round(first + share * (last - first)) for first, last in channels).hex()


def visible_points(x: np.ndarray, y: np.ndarray, across: int, up: int) -> np.ndarray:
    """The indices of the points worth drawing: the highest in each cell of a grid of `across` x `up` cells."""
    finite = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    if not len(finite):
        return finite
    x, y = x[finite], y[finite]
    column, row = ((values - values.min()) / (np.ptp(values) or 1) for values in (x, y))
    cell = (np.rint(column * across) * (up + 1) + np.rint(row * up)).astype(int)
    top = np.full((across + 1) * (up + 1), -np.inf)
    np.maximum.at(top, cell, y)
    highest = np.flatnonzero(y == top[cell])
    return finite[np.sort(highest[np.unique(cell[highest], return_index=True)[1]])]
