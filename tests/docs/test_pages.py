"""The manual names only what exists, and all that it should."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

import cellqtl
from cellqtl.cli.arguments import build_parser
from cellqtl.registry import COMMANDS
from cellqtl.results import tables as columns
from cellqtl.settings.base import flag_of

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = {path: path.read_text(encoding="utf-8") for path in [*ROOT.glob("*.md"), *sorted(DOCS.glob("*.md"))]}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)

FENCED = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z0-9-]*")
OTHER_PROGRAM = re.compile(r"\b(plink2?|PLINK|bcftools|tabix|dask|pip|python|bam2h5\.py) ")


def prose(page):
    return FENCED.sub("", PAGES[page])


def code(page):
    """The lines of a page's code blocks, and its spans of code."""
    blocks = "\n".join(FENCED.findall(PAGES[page])).replace("\\\n", " ")
    return blocks.splitlines(), [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(page))]


def links(page):
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        name, _, anchor = target.partition("#")
        yield ((page.parent / name).resolve() if name else page), anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower(), flags=re.ASCII).replace(" ", "-") for heading in headings}


def flags_of(*commands):
    fields = [item for command in commands for item in COMMANDS[command].settings.model_fields.items()]
    negated = [f"no_{name}" for name, field in fields if field.default is True]
    return set(map(flag_of, [*dict(fields), *negated, "config", "help", "version"]))


@each_page
def test_links_lead_somewhere(page):
    broken = [(path, at) for path, at in links(page) if not path.exists() or (at and at not in anchors(path))]
    assert broken == []


def test_every_page_is_two_clicks_from_the_readme():
    first = {path for path, _ in links(ROOT / "README.md") if path in PAGES}
    second = {path for page in first for path, _ in links(page)}
    assert set(DOCS.glob("*.md")) - first - second == set()


@each_page
def test_commands_flags_and_functions_exist(page):
    scripts = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "benchmarks").glob("*.py"))
    of_scripts = set(re.findall(r'"(--[\w-]+)"', scripts))
    known = flags_of(*COMMANDS) | (of_scripts if "benchmarks/" in PAGES[page] else set())
    lines, spans = code(page)
    for text in lines + spans:
        assert set(re.findall(r"(?<![\w./])cellqtl\.(\w+)\(", text)) <= set(dir(cellqtl)), text
        if call := re.match(r"cellqtl ([a-z]+)", text):
            assert call[1] in COMMANDS, text
            assert set(FLAG.findall(text)) <= flags_of(call[1]), text
        elif script := re.search(r"python (\S+\.py)", text):
            assert (ROOT / script[1]).exists(), text
            assert set(FLAG.findall(text[script.end() :])) <= known, text
        elif not OTHER_PROGRAM.search(text):
            assert set(FLAG.findall(text)) <= known, text


@each_page
def test_examples_parse(page):
    parser = build_parser()
    for line in code(page)[0]:
        if line.startswith("cellqtl ") and "..." not in line:
            assert parser.parse_args(shlex.split(line, comments=True)[1:]).command in COMMANDS


def test_the_options_page_is_fresh():
    made = runpy.run_path(str(DOCS / "make_options.py"))["page"]()
    assert PAGES[DOCS / "options.md"] == made, "Run: python docs/make_options.py"


def test_every_command_is_in_the_overview():
    assert set(re.findall(r"`cellqtl (\w+)`", PAGES[DOCS / "commands.md"])) == set(COMMANDS)


def test_the_documented_columns_are_those_of_the_code():
    text = PAGES[DOCS / "outputs.md"]
    tables = "\n".join(re.findall(r"^\| column \|.*?\n\n", text, re.MULTILINE | re.DOTALL))
    documented = set(re.findall(r"`(\w+)`", " ".join(re.findall(r"^\|([^|]*)", tables, re.MULTILINE))))
    declared = {column for name, table in vars(columns).items() if name.isupper() for column in table}
    assert documented == declared


def test_the_readme_has_the_test_command_of_ci():
    assert (ROOT / ".ci" / "run").read_text().splitlines()[-2] in code(ROOT / "README.md")[0]
