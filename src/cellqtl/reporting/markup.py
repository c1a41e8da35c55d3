"""Builds HTML. A plain string is always text: only `Html` passes unescaped."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape

import pandas as pd

from cellqtl.figures.chart import Chart
from cellqtl.figures.svg import to_svg
from cellqtl.reporting.listing import Listing


class Html(str):
    """Markup that we made."""


@dataclass(frozen=True)
class Section:
    """What an analysis adds to the page."""

    title: str
    content: Sequence[str | Chart | Listing]
    is_check: bool = False
    """Whether it belongs under "Can I trust it?", and not under "What was found"."""
    method: str = ""
    """A sentence for the methods paragraph."""
    works: Sequence[str] = ()
    """The full references of what `method` cites."""


def tag(name: str, *children: str | Chart, **attributes: str) -> Html:
    """An HTML element. The attributes `class_` and `data_type` stand for `class` and `data-type`."""
    written = "".join(f' {key.rstrip("_").replace("_", "-")}="{escape(value)}"' for key, value in attributes.items())
    return Html(f"<{name}{written}>{''.join(map(_markup, children))}</{name}>")


def _markup(child: str | Chart) -> str:
    if isinstance(child, Chart):
        return f"<figure>{to_svg(child)}</figure>"
    return child if isinstance(child, Html) else escape(child)


def note(text: str) -> Html:
    return tag("p", text, class_="note")


def row(*items: str | Chart) -> Html:
    """Side by side, as far as they fit."""
    return tag("div", *items, class_="row")


def table(header: Iterable[str], rows: Iterable[Iterable[str | float | None]]) -> Html:
    """A small table, whole."""
    body = [[_cell(value) for value in values] for values in rows]
    head = []
    for column, name in enumerate(header):
        has_numbers = any('class="number"' in cells[column] for cells in body)
        head.append(tag("th", name, class_="number" if has_numbers else ""))
    return tag("div", tag("table", tag("tr", *head), *(tag("tr", *cells) for cells in body)), class_="scroll")


def _cell(value: str | float | None) -> Html:
    if isinstance(value, str | bool):
        return tag("td", str(value))
    if pd.isna(value):
        return tag("td", class_="number")
    is_whole = value % 1 == 0 or abs(value) >= 100
    return tag("td", f"{value:,.0f}" if is_whole else f"{value:.3g}", class_="number")


def gene_labels(genes: pd.DataFrame) -> pd.Series:
    """Each gene's symbol, or its ID if it has none."""
    return genes["gene_name"].where(~genes["gene_name"].fillna("").isin(["", "NA"]), genes["gene_id"])
