"""Puts report.html together."""

import json
import logging
from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping
from importlib.resources import files
from pathlib import Path

import pandas as pd

from cellqtl.errors import InputError
from cellqtl.figures.chart import LD_COLOURS, Chart
from cellqtl.registry import ANALYSES, COMMANDS
from cellqtl.reporting import gene_pages
from cellqtl.reporting.findings import findings
from cellqtl.reporting.headline import headline
from cellqtl.reporting.listing import Listing
from cellqtl.reporting.markup import Html, Section, note, table, tag
from cellqtl.reporting.methods import methods
from cellqtl.reporting.page_data import FIRST_ROWS, page_data
from cellqtl.reporting.problems import problems
from cellqtl.reporting.trust import trust
from cellqtl.reporting.units import beta_unit
from cellqtl.reporting.view import View
from cellqtl.results.files import REPORT_START
from cellqtl.results.gene_plots import GENE_PLOTS, LD_EDGES
from cellqtl.results.record import Record
from cellqtl.results.result import has_first_format
from cellqtl.results.tables import SIGNIFICANT_PAIRS
from cellqtl.settings.base import flag_of

logger = logging.getLogger(__name__)

Content = str | Chart | Listing
_BROWSER = files(__package__) / "browser"
_HEAD = (
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" content="default-src \'none\'; img-src data:; '
    'style-src \'unsafe-inline\'; script-src \'unsafe-inline\' data:"><link rel="icon" href="data:,">'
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
    parts: dict[str, list[Content]] = {
        "What was found": [*findings(view), *_contents(section for section in sections if not section.is_check)],
        "Can I trust it?": [*trust(view), *_contents(section for section in sections if section.is_check)],
        "What was done": list(_what_was_done(view, sections)),
    }
    listings = [item for part in parts.values() for item in part if isinstance(item, Listing)]
    data = _data(view, listings, warnings)

    bodies = [
        tag("section", tag("h2", title), *map(_place_of, part), id=f"part{number}")
        for number, (title, part) in enumerate(parts.items())
    ]
    overview = tag("div", *headline(view, warnings), *bodies, id="overview")
    no_script = tag("noscript", "The search, the tables and the genes' pages need JavaScript.")
    main = tag("main", no_script, overview, tag("div", id="page", hidden=""))
    style = tag("style", Html((_BROWSER / "page.css").read_text("utf-8")))
    head = _HEAD + tag("title", f"cellqtl: {view.folder.resolve().name}") + style
    return f"{REPORT_START}{head}</head>{tag('body', _bar(parts), main, *data, *_scripts())}</html>\n"


def _section(command: str, folder: Path, record: Record) -> Section:
    if command in COMMANDS and COMMANDS[command].group == ANALYSES:
        return COMMANDS[command].section(folder, record)
    names = sorted({name.split("/")[0] for name in record["files"]})
    return Section(f"cellqtl {command}", [tag("p", f"Its results are in {', '.join(names)}.")])


def _contents(sections: Iterable[Section]) -> Iterator[Content]:
    for section in sections:
        if section.content:
            yield tag("h3", section.title)
            yield from section.content


def _place_of(item: Content) -> str | Chart:
    """The item itself, or for a listing, the element that the script fills."""
    if not isinstance(item, Listing):
        return item
    return tag("div", note(item.note), data_listing=item.source.name) if len(item.rows) else ""


def _bar(titles: Iterable[str]) -> Html:
    links = (tag("a", title, href=f"#part{number}") for number, title in enumerate(titles))
    return tag("nav", tag("a", "cellqtl", href="#", class_="home"), tag("div", *links, class_="links"))


def _data(view: View, listings: list[Listing], warnings: list[str]) -> list[Html]:
    """The page's data. A file that cannot be read adds to the `warnings`."""
    plots, no_plot = pd.DataFrame({"gene_id": []}), "The report has no room for its plots."
    if has_first_format(view.run):
        no_plot = "This folder's version of cellqtl kept plots only for each cell type's six strongest genes."
    try:
        plots = gene_pages.plot_rows(view)
    except InputError:
        no_plot = f"{GENE_PLOTS.file} is missing or damaged."
        warnings.append(f"{GENE_PLOTS.file} is missing or damaged, so the genes' pages have no plots.")
    try:
        listings = [*listings, gene_pages.significant_pairs(view)]
    except InputError:
        warnings.append(f"{SIGNIFICANT_PAIRS.file} is missing or damaged, so the genes' pages lack those pairs.")
    facts: dict[str, object] = {
        "cellTypes": list(view.cell_types),
        "isControl": view.settings.shuffle_donors,
        "ownCall": view.noun,
        "betaUnit": beta_unit(view.settings),
        "noPlot": no_plot,
        "firstRows": FIRST_ROWS,
        "locusSteps": [gene_pages.STEPS_ACROSS, gene_pages.STEPS_UP],
        "ldEdges": LD_EDGES,
        "ldColours": LD_COLOURS,
    }
    return list(page_data(view, listings, plots, facts))


def _scripts() -> Iterator[Html]:
    """The libraries, and our modules. These import each other by name, so the page maps each name to its text."""
    for library, licence in (("d3.min.js", "d3.LICENSE"), ("plot.umd.min.js", "plot.LICENSE")):
        notice, code = ((_BROWSER / "vendor" / name).read_text("utf-8") for name in (licence, library))
        yield tag("script", Html(f"/*\n{notice}*/\n{code}"))
    modules = sorted((file for file in _BROWSER.iterdir() if file.name.endswith(".js")), key=lambda file: file.name)
    addresses = {
        f"cellqtl/{module.name}": f"data:text/javascript;base64,{b64encode(module.read_bytes()).decode()}"
        for module in modules
    }
    yield tag("script", Html(json.dumps({"imports": addresses})), type="importmap")
    yield tag("script", Html('import "cellqtl/main.js";'), type="module")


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
