"""Sphinx's settings. The pages are plain Markdown, so the navigation and the API reference are added to them here."""

import inspect
import re
from pathlib import Path
from typing import get_args

from sphinx.application import Sphinx

import cellqtl
from cellqtl.registry import COMMANDS

DOCS = Path(__file__).parent
SECTIONS = ["start", "guides", "reference", "methods", "evidence", "development"]

project = "cellqtl"
release = cellqtl.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False
html_copy_source = False
smartquotes = False  # They would turn a flag's two hyphens into a dash.
myst_heading_anchors = 4
default_role = "literal"
autodoc_member_order = "bysource"
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"


def navigation(index: str) -> str:
    """Every page of each section, in the order in which the index links to them. Pages that it omits come last."""
    linked = re.findall(r"\]\(([\w/-]+)\.md", index)
    trees = []
    for section in SECTIONS:
        existing = [f"{section}/{path.stem}" for path in sorted((DOCS / section).glob("*.md"))]
        pages = dict.fromkeys([page for page in linked if page in existing] + existing)
        trees += ["```{toctree}", ":hidden:", f":caption: {section.capitalize()}", *pages, "```"]
    return "\n".join(trees)


def api_reference(page: str) -> str:
    """The public functions and classes, the classes that the functions return, the plots, and the page's helpers."""
    public = {name: getattr(cellqtl, name) for name in [*COMMANDS, *cellqtl.__all__]}  # In the order of --help.
    functions = {name: value for name, value in public.items() if inspect.isfunction(value)}
    classes = {value: f"cellqtl.{name}" for name, value in public.items() if inspect.isclass(value)}
    for function in functions.values():
        returned = inspect.signature(function).return_annotation
        for result in get_args(returned) or [returned]:
            if inspect.isclass(result) and result.__module__.startswith("cellqtl."):
                classes.setdefault(result, f"{result.__module__}.{result.__name__}")
    function_entries = [f".. autofunction:: cellqtl.{name}" for name in functions]
    # Inherited members are shown, except those of Python's own classes.
    members = "   :members:\n   :undoc-members:\n   :inherited-members: Mapping, tuple, BaseException"
    class_entries = [f".. autoclass:: {name}()\n{members}" for name in classes.values()]
    plot_entries = [".. automodule:: cellqtl.plots\n   :members:"]
    helper_entries = [f".. autofunction:: {name}" for name in re.findall(r"`(cellqtl(?:\.\w+){3})`", page)]
    groups = {"Functions": function_entries, "Classes": class_entries, "Plots": plot_entries, "Helpers": helper_entries}
    parts = []
    for title, entries in groups.items():
        parts += [f"## {title}", "```{eval-rst}", *entries, "```"]
    return "\n\n".join(parts)


def complete_page(app: Sphinx, page: str, source: list[str]) -> None:
    if page == "index":
        source[0] += "\n" + navigation(source[0])
    elif page == "reference/api":
        source[0] += "\n" + api_reference(source[0])
    elif page == "reference/changelog":
        source[0] = (DOCS.parent / "CHANGELOG.md").read_text(encoding="utf-8").replace("](docs/", "](../")


def prepare_docstring(app: Sphinx, what: str, name: str, value: object, options: object, lines: list[str]) -> None:
    """Marks up two things that Napoleon would take for Python types."""
    # An array's shape, as in "counts : (cells, genes)".
    lines[:] = [re.sub(r"^(\w+ : )(\(.*\))", r"\1``\2``", line) for line in lines]
    # An attribute's text before a colon. An empty comment in front of it prevents that.
    if what in ("attribute", "property") and lines:
        lines[:0] = ["..", ""]


def setup(app: Sphinx) -> None:
    app.connect("source-read", complete_page)
    app.connect("autodoc-process-docstring", prepare_docstring, priority=100)
