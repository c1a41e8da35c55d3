"""A plot as data, which `svg` draws for the report and `axes` draws with matplotlib."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

BLUE, ORANGE, GREY, INK = "#2f6fb0", "#d9731a", "#b4bcc6", "#26303b"
_LONGEST_LABEL = 26


@dataclass(frozen=True)
class Points:
    x: Any
    y: Any
    colour: str = BLUE
    label: str = ""
    size: float = 4


@dataclass(frozen=True)
class Line:
    x: Any
    y: Any
    colour: str = INK
    label: str = ""


@dataclass(frozen=True)
class Rectangles:
    """Bars, boxes or the cells of a heat map. The edges are broadcast against each other."""

    left: Any
    right: Any
    bottom: Any
    top: Any
    colour: str | list[str] = BLUE
    label: str = ""

    def each(self) -> list[tuple[Any, ...]]:
        """The four edges and the colour."""
        edges = np.column_stack(np.broadcast_arrays(self.left, self.right, self.bottom, self.top)).tolist()
        colours = [self.colour] * len(edges) if isinstance(self.colour, str) else self.colour
        return [(*edge, colour) for edge, colour in zip(edges, colours, strict=True)]


@dataclass(frozen=True)
class Texts:
    x: Any
    y: Any
    texts: Sequence[str]
    centred: bool = True


Mark = Points | Line | Rectangles | Texts


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    y_label: str
    marks: Sequence[Mark]
    x_limits: tuple[float, float]
    y_limits: tuple[float, float]
    x_names: Sequence[str] | None = None
    y_names: Sequence[str] | None = None
    """For an axis of categories, which stand at 0, 1, .."""
    size: tuple[int, int] = (350, 250)
    """In the page's pixels."""

    @property
    def slanted(self) -> bool:
        """Whether the names along x are too long to stand side by side."""
        return sum(len(name) + 1 for name in self.x_names or []) * 9 > self.size[0]


def up_to(largest: float) -> tuple[float, float]:
    """Limits from 0, with room for a legend."""
    return 0, 1.18 * largest if largest > 0 else 1


def span(values: Any, margin: float = 0.04) -> tuple[float, float]:
    low, high = (float(np.min(values)), float(np.max(values))) if len(values) else (0, 1)
    room = margin * (high - low) or 0.5
    return low - room, high + room


def shortened(names: Sequence[str]) -> list[str]:
    """Both ends are kept, as long names often differ only in the last word."""
    half = _LONGEST_LABEL // 2
    return [name if len(name) <= _LONGEST_LABEL else f"{name[: half - 1]}…{name[-half:]}" for name in names]


def histogram(title: str, x_label: str, y_label: str, values: Any, edges: np.ndarray) -> Chart:
    counts = np.histogram(values, edges)[0]
    bars = Rectangles(edges[:-1], edges[1:] - 0.08 * np.diff(edges), 0, counts)
    return Chart(title, x_label, y_label, [bars], (edges[0], edges[-1]), up_to(counts.max()))


def bars(title: str, x_label: str, names: Sequence[str], parts: dict[str, Any], notes: Sequence[str]) -> Chart:
    """A row per name, with up to three stacked `parts` and a note at its end."""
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


def heat_map(
    title: str, shares: np.ndarray, rows: Sequence[str], columns: Sequence[str], size: tuple[int, int]
) -> Chart:
    """`shares` run from 0 (pale) to 1, and are written as percentages where they fit. NaN is left blank."""
    y, x = np.nonzero(~np.isnan(shares))
    values = shares[y, x].clip(0, 1)
    colours = [f"#{round(243 - 178 * v):02x}{round(247 - 107 * v):02x}{round(251 - 41 * v):02x}" for v in values]
    marks: list[Mark] = [Rectangles(x - 0.48, x + 0.48, y - 0.48, y + 0.48, colours)]
    if len(columns) <= 15:
        marks.append(Texts(x, y, [f"{100 * value:.0f}" for value in values]))
    limits = (-0.5, len(columns) - 0.5), (len(rows) - 0.5, -0.5)
    return Chart(title, "", "", marks, *limits, shortened(columns), shortened(rows), size)


def thinned(x: np.ndarray, y: np.ndarray, across: int, up: int) -> np.ndarray:
    """The index of the highest point in each cell of a grid: the others would be hidden."""
    finite = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    x, y = x[finite], y[finite]
    column, row = ((v - v.min()) / (np.ptp(v) or 1) if len(v) else v for v in (x, y))
    cell = (np.rint(column * across) * (up + 1) + np.rint(row * up)).astype(int)
    top = np.full((across + 1) * (up + 1), -np.inf)
    np.maximum.at(top, cell, y)
    highest = np.flatnonzero(y == top[cell])
    return finite[np.sort(highest[np.unique(cell[highest], return_index=True)[1]])]
