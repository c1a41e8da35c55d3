"""Draws a chart as inline SVG."""

import math
from collections.abc import Callable, Iterator, Sequence
from html import escape

import numpy as np

from cellqtl.figures.chart import INK, LETTER_WIDTH, Chart, Line, Mark, Points, Rectangles, Texts

_MIDDLE = 'text-anchor="middle"'
_Scale = Callable[[float], float]


def to_svg(chart: Chart) -> str:
    """The chart as an `<svg>` element. Its text and axes take the page's colour, so they suit either theme."""
    width, height = chart.width, chart.size[1]
    x_ticks, y_ticks = _ticks(chart.x_limits, chart.x_names), _ticks(chart.y_limits, chart.y_names)
    in_legend = [mark for mark in chart.marks if not isinstance(mark, Texts) and mark.label]
    left = (28 if chart.y_label else 12) + LETTER_WIDTH * max((len(name) for _, name in y_ticks), default=0)
    angle = 90 if len(x_ticks) > 15 else 55
    overhang = math.sin(math.radians(angle)) * chart.overhang
    top = 44 if in_legend else 30
    right, bottom = width - 16, height - 42
    x, y = _scale(chart.x_limits, left, right), _scale(chart.y_limits, bottom, top)

    parts = [_text(4, 15, chart.title, 'font-size="13" font-weight="600"')]
    for value, name in y_ticks:
        if chart.y_names is None:
            parts.append(f'<path stroke="currentColor" stroke-opacity="0.1" d="M{left:.0f} {y(value):.1f}H{right}"/>')
        parts.append(_text(left - 6, y(value) + 4, name, 'text-anchor="end"'))
    for value, name in x_ticks:
        slant = f'text-anchor="end" transform="rotate(-{angle} {x(value):.1f} {bottom + 8})"'
        parts.append(_text(x(value), bottom + (12 if chart.slanted else 15), name, slant if chart.slanted else _MIDDLE))
    parts.append(f'<path stroke="currentColor" stroke-opacity="0.5" d="M{left:.0f} {bottom}H{right}"/>')
    parts.append(_text((left + right) / 2, height - 8 + overhang, chart.x_label, _MIDDLE))
    parts.append(_text(-(top + bottom) / 2, 13, chart.y_label, f'{_MIDDLE} transform="rotate(-90)"'))
    for mark in chart.marks:
        parts += _draw(mark, x, y)
    start = 4.0
    for mark in in_legend:
        parts.append(f'<rect x="{start:.0f}" y="24" width="9" height="9" fill="{mark.colour}"/>')
        parts.append(_text(start + 13, 33, mark.label))
        start += 24 + LETTER_WIDTH * len(mark.label)
    height += round(overhang)
    frame = f'viewBox="0 0 {width} {height}" width="{width}" height="{height}" fill="currentColor" font-size="11"'
    return f'<svg {frame} role="img" aria-label="{escape(chart.title)}">{"".join(parts)}</svg>'


def _draw(mark: Mark, x: _Scale, y: _Scale) -> Iterator[str]:
    if isinstance(mark, Rectangles):
        for (left, right, bottom, top), colour in mark.edges_and_colours():
            if left != right and bottom != top:
                path = f"M{x(left):.1f} {y(bottom):.1f}H{x(right):.1f}V{y(top):.1f}H{x(left):.1f}z"
                yield f'<path fill="{colour}" d="{path}"/>'
        return
    places = zip(map(x, np.asarray(mark.x, float).tolist()), map(y, np.asarray(mark.y, float).tolist()), strict=True)
    if isinstance(mark, Points):
        # A stroke of no length with round ends is a dot, in a fifth of a circle's bytes.
        path = "".join(f"M{across:.1f} {up:.1f}h0" for across, up in places)
        yield f'<path stroke-linecap="round" stroke="{mark.colour}" stroke-width="{mark.size}" d="{path}"/>'
    elif isinstance(mark, Line):
        path = " ".join(f"{across:.1f},{up:.1f}" for across, up in places)
        colour = "currentColor" if mark.colour == INK else mark.colour
        yield f'<polyline fill="none" stroke="{colour}" stroke-width="1.4" points="{path}"/>'
    else:
        # Centred texts stand on a heat map's cells, which are pale in either theme.
        for (across, up), text in zip(places, mark.texts, strict=True):
            yield _text(across, up + 4, text, f'fill="{INK}" {_MIDDLE}' if mark.centred else "")


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {attributes}>{escape(text)}</text>' if text else ""


def _scale(limits: tuple[float, float], start: float, end: float) -> _Scale:
    """The function that turns a value between `limits` into a pixel between `start` and `end`."""
    return lambda value: start + (value - limits[0]) * (end - start) / (limits[1] - limits[0])


def _ticks(limits: tuple[float, float], names: Sequence[str] | None) -> list[tuple[float, str]]:
    """Each tick's position and label: the categories, or round numbers in at most six steps."""
    if names is not None:
        return list(enumerate(names))
    low, high = limits
    power = 10.0 ** math.floor(math.log10((high - low) / 6))
    step = next(power * factor for factor in (1, 2, 5, 10) if (high - low) / (power * factor) <= 6)
    numbers = range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)
    return [(number * step, f"{number * step:,.10g}") for number in numbers]
