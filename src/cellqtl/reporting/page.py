"""Puts report.html together."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from importlib.resources import files
from pathlib import Path

from cellqtl.figures.chart import Chart
from cellqtl.registry import ANALYSES, COMMANDS
from cellqtl.reporting.findings import findings
from cellqtl.reporting.markup import Html, Section, note, table, tag
from cellqtl.reporting.methods import methods
from cellqtl.reporting.problems import problems
from cellqtl.reporting.trust import trust
from cellqtl.reporting.view import View
from cellqtl.results.files import REPORT_START
from cellqtl.results.joint_results import JointResults, advice_to_join, counted
from cellqtl.results.record import Record
from cellqtl.settings.base import flag_of

logger = logging.getLogger(__name__)

_HEAD = (
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" content="default-src \'none\'; img-src data:; '
    'style-src \'unsafe-inline\'; script-src \'unsafe-inline\'"><link rel="icon" href="data:,">'
)


def page(view: View, follow_ups: Mapping[str, Record]) -> str:
    """The whole of report.html. `follow_ups` are the records of the run's analyses, by command."""
    warnings, sections = problems(view, follow_ups), []
    for command, record in follow_ups.items():
        try:
            sections.append(_section(command, view.folder, record))
        except Exception as error:  # such as a table that was deleted; the rest of the page still stands
            # The error may name the user's directories, so the page does not have it.
            warnings.append(f"The results of `cellqtl {command}` cannot be shown: its files are missing or damaged.")
            logger.warning("The results of `cellqtl %s` cannot be shown: %s", command, error)
    parts: dict[str, list[str | Chart]] = {
        "What was found": [*findings(view), *_contents(section for section in sections if not section.is_check)],
        "Can I trust it?": [*trust(view), *_contents(section for section in sections if section.is_check)],
        "What was done": list(_what_was_done(view, sections)),
    }
    links = (tag("a", title, href=f"#part{number}") for number, title in enumerate(parts))
    bodies = (tag("section", tag("h2", title), *part, id=f"part{n}") for n, (title, part) in enumerate(parts.items()))
    main = tag("main", *_headline(view), _problem_box(warnings), *bodies)
    style, script = (Html((files(__package__) / name).read_text("utf-8")) for name in ("page.css", "page.js"))
    head = _HEAD + tag("title", f"cellqtl: {view.folder.resolve().name}") + tag("style", style)
    body = tag("body", tag("nav", tag("b", "cellqtl"), *links), main, tag("script", script))
    return f"{REPORT_START}{head}</head>{body}</html>\n"


def _section(command: str, folder: Path, record: Record) -> Section:
    if command in COMMANDS and COMMANDS[command].group == ANALYSES:
        return COMMANDS[command].section(folder, record)
    names = sorted({name.split("/")[0] for name in record["files"]})
    return Section(f"cellqtl {command}", [tag("p", f"Its results are in {', '.join(names)}.")])


def _contents(sections: Iterable[Section]) -> Iterator[str | Chart]:
    for section in sections:
        if section.content:
            yield tag("h3", section.title)
            yield from section.content


def _headline(view: View) -> Iterator[str]:
    n_types, n_own_calls = len(view.tested_by_type), len(view.own_calls)
    tested = f"{view.tested['gene_id'].nunique():,} genes tested in {view.samples['donor'].nunique():,} donors"
    rule = "a pair's local FDR below" if view.settings.fdr_method == "local" else "q at most"
    rule += f" {view.settings.fdr:g}"
    own_calls = counted(n_own_calls, view.noun) if n_own_calls else f"No {view.noun}s"
    if view.joint:
        yield tag("h1", _joint_title(view, view.joint))
        yield note(
            f"Of {tested}. An eGene has a cis-eQTL in at least one cell type, at an FDR of "
            f"{view.joint.record['fdr']:g} over genes. An own call has {rule} within its cell type."
        )
    elif n_types > 1:
        yield tag("h1", f"{own_calls} in {n_types} cell types")
        yield note(f"From {tested}. An own call is a gene in one cell type, with {rule} there.")
        yield note(advice_to_join(view.folder))
    else:
        yield tag("h1", own_calls)
        yield note(f"Of {tested}. An eGene has a cis-eQTL, with {rule}.")


def _joint_title(view: View, joint: JointResults) -> str:
    scope = f"across {len(view.tested_by_type)} cell types"
    if not view.has_findings:
        return f"No eGenes {scope}"
    title = f"{counted(len(joint.egenes), 'eGene')} {scope}"
    if len(joint.egenes):
        return title
    n_calls = {"own call": len(view.own_calls), "borrowed call": sum(view.n_borrowed_calls.values())}
    return f"{title}, but {' and '.join(counted(number, noun) for noun, number in n_calls.items() if number)}"


def _problem_box(warnings: list[str]) -> Html:
    if not warnings:
        return tag("div", "The automatic checks found no problem.", id="problems", class_="clear")
    return tag("div", tag("b", "Read this first"), tag("ul", *(tag("li", text) for text in warnings)), id="problems")


def _what_was_done(view: View, sections: list[Section]) -> Iterator[str]:
    text, works = methods(view.record, view.joint.record if view.joint else None)
    works += [work for section in sections for work in section.works]
    yield tag("p", " ".join(filter(None, [text, *(section.method for section in sections)])), id="methods")
    yield tag("ul", *(tag("li", work) for work in works), class_="note")
    settings = [
        (flag_of(name), ", ".join(map(str, value)) if isinstance(value, list) else str(value))
        for name, value in view.record["settings"].items()
        if value not in (None, [])
    ]
    heading = tag("summary", "All settings, including those that this run had no use for")
    yield tag("details", heading, table(["setting", "value"], settings))
    inputs = [
        (flag_of(name), Path(file["path"] or "in memory").name, file["sha256"] or "")
        for name, fingerprints in view.record["inputs"].items()
        for file in fingerprints
    ]
    yield tag("details", tag("summary", "Input files"), table(["input", "file", "SHA-256"], inputs))
