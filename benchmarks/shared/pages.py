"""Markdown tables, and their places in the evidence pages.

A page keeps a place for a section between the comments `<!-- name -->` and `<!-- /name -->`.
"""

import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import cellqtl

EVIDENCE = Path(__file__).parents[2] / "docs" / "evidence"

Row = Mapping[str, object]
Section = tuple[str | None, Sequence[str]]
"""A section's name, then its paragraphs and tables. One without a name is only printed."""
Sections = Iterator[Section]


def table(rows: Iterable[Row]) -> str:
    """A Markdown table, headed by the first row's keys. Columns of numbers are aligned to the right."""
    rows = list(rows)
    header = list(rows[0])
    rules = ["---:" if all(_is_number(row[name]) for row in rows) else "---" for name in header]
    lines = [header, rules, *([str(row[name]) for name in header] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _is_number(cell: object) -> bool:
    return cell == "" or re.match(r"-?\d[\d.,e-]*($|[ %,])", str(cell)) is not None


def publish(section: Section, *, command: str, write: bool) -> None:
    """Print a section, ending with the version and the command that measured it. With `write`, put it in its page."""
    name, paragraphs = section
    wrapped = [
        text if text.startswith("|") else textwrap.fill(text, 120, break_on_hyphens=False) for text in paragraphs
    ]
    text = "\n\n".join([*wrapped, f"Measured with cellqtl {cellqtl.__version__} by `{command}`."])
    print(text, end="\n\n", flush=True)
    if write and name:
        replace_section(name, text)


def replace_section(name: str, text: str, folder: Path = EVIDENCE) -> None:
    """Replace what stands between the section's two comments, in the one page of `folder` that has them."""
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    pages = [page for page in sorted(folder.glob("*.md")) if start in page.read_text(encoding="utf-8")]
    if len(pages) != 1:
        raise LookupError(f"{len(pages)} pages in {folder} have {start}. Put it, and then {end}, in exactly one.")
    before, _, rest = pages[0].read_text(encoding="utf-8").partition(start)
    if end not in rest:
        raise LookupError(f"{pages[0]} has no {end} after {start}. Add it where the section ends.")
    after = rest.partition(end)[2]
    pages[0].write_text(f"{before}{start}\n\n{text}\n\n{end}{after}", encoding="utf-8")
