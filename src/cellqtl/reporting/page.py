"""Puts report.html together."""

import logging
from collections.abc import Callable, Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any

from cellqtl.figures.chart import Chart
from cellqtl.registry import ANALYSES, COMMANDS
from cellqtl.reporting.found import found
from cellqtl.reporting.markup import Html, Section, note, table, tag
from cellqtl.reporting.methods import methods
from cellqtl.reporting.problems import problems
from cellqtl.reporting.trust import trust
from cellqtl.reporting.view import View
from cellqtl.results.files import REPORT_START

logger = logging.getLogger(__name__)

_HEAD = (
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" content="default-src \'none\'; img-src data:; '
    'style-src \'unsafe-inline\'; script-src \'unsafe-inline\'"><link rel="icon" href="data:,">'
)


def page(view: View, follow_ups: dict[str, dict[str, Any]], flag_of: Callable[[str], str]) -> str:
    """`follow_ups` are the analyses' records by command, and `flag_of` spells a setting."""
    said, sections = problems(view, follow_ups), []
    for command, record in follow_ups.items():
        try:
            sections.append(_section(command, view.folder, record))
        except Exception as error:  # such as a table that was deleted; the rest of the page still stands
            # The error may name the user's directories, so the page does not have it.
            said.append(f"The results of `cellqtl {command}` cannot be shown: its files are missing or damaged.")
            logger.warning("The results of `cellqtl %s` cannot be shown: %s", command, error)
    added: dict[bool, list[str | Chart]] = {False: [], True: []}
    for section in sections:
        added[section.is_check] += [tag("h3", section.title), *section.content]
    parts: dict[str, list[str | Chart]] = {
        "What was found": [*found(view), *added[False]],
        "Can I trust it?": [*trust(view), *added[True]],
        "What was done": list(_done(view, sections, flag_of)),
    }
    links = (tag("a", title, href=f"#part{number}") for number, title in enumerate(parts))
    body = tag(
        "main",
        *_headline(view),
        _problem_box(said),
        *(tag("section", tag("h2", title), *part, id=f"part{n}") for n, (title, part) in enumerate(parts.items())),
    )
    style, script = (Html((files(__package__) / name).read_text("utf-8")) for name in ("page.css", "page.js"))
    head = _HEAD + tag("title", f"cellqtl: {view.folder.resolve().name}") + tag("style", style)
    body = tag("body", tag("nav", tag("b", "cellqtl"), *links), body, tag("script", script))
    return f"{REPORT_START}{head}</head>{body}</html>\n"


def _section(command: str, folder: Path, record: dict[str, Any]) -> Section:
    if command in COMMANDS and COMMANDS[command].group == ANALYSES:
        return COMMANDS[command].section(folder, record)
    names = sorted({name.split("/")[0] for name in record["files"]})
    return Section(f"cellqtl {command}", [tag("p", f"Its results are in {', '.join(names)}.")])


def _headline(view: View) -> Iterator[str]:
    n_genes, n_types = view.egenes["gene_id"].nunique(), len(view.tested_by_type)
    n_with = view.egenes["cell_type"].nunique()
    place = f" in {f'{n_with} of ' * (0 < n_with < n_types)}{n_types} cell types" * (n_types > 1)
    yield tag("h1", f"{f'{n_genes:,}' if n_genes else 'No'} eGene{'s' * (n_genes != 1)}{place}")
    rule = "a pair's local FDR below" if view.settings["fdr_method"] == "local" else "q at most"
    yield note(
        f"Of {view.tested['gene_id'].nunique():,} genes tested in {view.samples['donor'].nunique():,} donors. "
        f"An eGene has a cis-eQTL, with {rule} {view.settings['fdr']:g}{' within a cell type' * (n_types > 1)}."
    )


def _problem_box(said: list[str]) -> Html:
    if not said:
        return tag("div", "The automatic checks found no problem.", id="problems", class_="clear")
    return tag("div", tag("b", "Read this first"), tag("ul", *(tag("li", text) for text in said)), id="problems")


def _done(view: View, sections: list[Section], flag_of: Callable[[str], str]) -> Iterator[str]:
    text, works = methods(view.record)
    yield tag("p", " ".join(filter(None, [text, *(section.method for section in sections)])), id="methods")
    yield tag(
        "ul",
        *(tag("li", work) for work in [*works, *(work for section in sections for work in section.works)]),
        class_="note",
    )
    settings = [
        (flag_of(name), ", ".join(map(str, value)) if isinstance(value, list) else str(value))
        for name, value in view.settings.items()
        if value not in (None, [])
    ]
    yield tag(
        "details",
        tag("summary", "All settings, including those that this run had no use for"),
        table(["setting", "value"], settings),
    )
    inputs = [
        (flag_of(name), Path(file["path"] or "in memory").name, file["sha256"] or "")
        for name, some in view.record["inputs"].items()
        for file in some
    ]
    yield tag("details", tag("summary", "Input files"), table(["input", "file", "SHA-256"], inputs))
