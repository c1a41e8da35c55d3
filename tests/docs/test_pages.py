"""The manual names only what exists, and all that it should."""

import re
import shlex
from pathlib import Path

import pytest

import cellqtl
from cellqtl.cli.arguments import build_parser
from cellqtl.registry import ANALYSES, COMMANDS
from cellqtl.settings.base import flag_of

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = {path: path.read_text(encoding="utf-8") for path in sorted([*ROOT.glob("*.md"), *DOCS.rglob("*.md")])}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda path: str(path.relative_to(ROOT)))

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


def test_the_index_links_to_every_page():
    """A command's guide may be left out: the site's navigation finds it, so that a new analysis needs no edit there."""
    of_commands = {DOCS / "guides" / f"{name}.md" for name in COMMANDS}
    linked = {path for path, _ in links(DOCS / "index.md")}
    assert set(DOCS.glob("*/*.md")) - linked - of_commands == set()


def test_every_analysis_has_a_guide():
    analyses = [name for name, command in COMMANDS.items() if command.group == ANALYSES]
    assert [name for name in analyses if DOCS / "guides" / f"{name}.md" not in PAGES] == []


def test_every_picture_is_shown():
    shown = {path for page in PAGES for path, _ in links(page)}
    assert set((DOCS / "images").iterdir()) - shown == set()


@each_page
def test_commands_flags_and_functions_exist(page):
    scripts = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "benchmarks").rglob("*.py"))
    of_scripts = set(re.findall(r'"(--[\w-]+)"', scripts))
    known = flags_of(*COMMANDS) | (of_scripts if "benchmarks" in PAGES[page] else set())
    lines, spans = code(page)
    # A page may show how to add a command, which then does not exist.
    invented = tuple(f"cellqtl{joint}{name}" for name in re.findall(r'Command\("(\w+)"', PAGES[page]) for joint in " .")
    for text in lines + spans:
        if text.startswith(invented):
            continue
        assert set(re.findall(r"(?<![\w./])cellqtl\.(\w+)\(", text)) <= set(dir(cellqtl)), text
        if call := re.match(r"cellqtl ([a-z]+)", text):
            assert call[1] in COMMANDS, text
            assert set(FLAG.findall(text)) <= flags_of(call[1]), text
        elif script := re.search(r"python (\S+\.py)", text):
            assert (ROOT / script[1]).exists(), text
            of_script = set(re.findall(r'"(--[\w-]+)"', (ROOT / script[1]).read_text(encoding="utf-8")))
            assert set(FLAG.findall(text[script.end() :])) <= of_script, text
        elif module := re.search(r"python -m (benchmarks[\w.]+)", text):
            assert (ROOT / module[1].replace(".", "/")).with_suffix(".py").exists(), text
            assert set(FLAG.findall(text)) <= known, text
        elif not OTHER_PROGRAM.search(text):
            assert set(FLAG.findall(text)) <= known, text


@each_page
def test_examples_parse(page):
    parser = build_parser()
    for line in code(page)[0]:
        if line.startswith("cellqtl ") and "..." not in line:
            assert parser.parse_args(shlex.split(line, comments=True)[1:]).command in COMMANDS


def test_the_readme_has_the_test_command_of_ci():
    assert (ROOT / ".ci" / "run").read_text().splitlines()[-3] in code(ROOT / "README.md")[0]
