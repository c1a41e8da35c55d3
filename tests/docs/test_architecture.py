"""The layers and rules of docs/development/architecture.md."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from cellqtl.registry import ANALYSES, COMMANDS
from cellqtl.settings.models import MODELS

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "src" / "cellqtl"
LAYERS = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs" / "development" / "architecture.md").read_text(), re.MULTILINE)
BELOW_ALL = ["__init__", "_version", "errors", "extras", "jit", "precision", "registry"]
ABOVE_ALL = ["plots", "__main__"]
MODULES = {
    ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in SOURCE.rglob("*.py")
}


def nodes(module):
    return ast.walk(ast.parse(MODULES[module].read_text(encoding="utf-8")))


def imported_by(module):
    """Also inside functions, and for type checking."""
    for node in nodes(module):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            for name in (f"{node.module}.{alias.name}" for alias in node.names):
                yield name if name in MODULES else node.module


@pytest.fixture(scope="module")
def imports():
    """The registry imports nothing of the package when it runs; it only names the types of its parts."""
    return {module: MODULES.keys() & imported_by(module) for module in MODULES} | {"cellqtl.registry": set()}


def rank(module):
    part = Path(MODULES[module].relative_to(SOURCE).parts[0]).stem
    return -1 if part in BELOW_ALL else [*LAYERS, *ABOVE_ALL].index(part)


def test_every_package_has_a_layer():
    assert sorted(LAYERS) == sorted(path.parent.name for path in SOURCE.glob("*/__init__.py"))
    assert sorted(BELOW_ALL + ABOVE_ALL) == sorted(path.stem for path in SOURCE.glob("*.py"))


def test_imports_go_in_one_direction(imports):
    assert [(module, other) for module in imports for other in imports[module] if rank(other) > rank(module)] == []


def test_no_modules_import_each_other(imports):
    """A cycle raises an error that names its modules."""
    order = list(TopologicalSorter(imports).static_order())
    assert order.index("cellqtl.results.result") < order.index("cellqtl.running.session")


def test_only_the_command_line_prints():
    printing = [
        module for module in MODULES if any(isinstance(node, ast.Name) and node.id == "print" for node in nodes(module))
    ]
    assert {module.split(".")[1] for module in printing} == {"cli"}


def test_the_folders_of_commands_are_those_of_the_registry():
    assert sorted(COMMANDS) == sorted(path.parent.name for path in SOURCE.glob("commands/*/__init__.py"))
    assert not set(COMMANDS) & set(LAYERS), "importing such a package would hide the command's function"


@pytest.mark.parametrize("command", COMMANDS.values(), ids=list(COMMANDS))
def test_a_command_has_the_parts_that_its_row_names(command):
    folder = SOURCE / "commands" / command.name
    assert command.has_tables == (folder / "tables.py").exists() == bool(command.tables)
    assert all(column.meaning for table in command.tables for column in table.columns)
    assert (command.group == ANALYSES) == ("def section(" in (folder / "show.py").read_text())
    assert "Returns\n" in command.function.__doc__


def test_no_folder_is_a_heap():
    folders = [folder for top in (SOURCE, ROOT / "benchmarks") for folder in top.glob("**/")]
    assert [folder.name for folder in folders if len(list(folder.glob("[!_]*.py"))) > 20] == []


def test_no_code_compares_the_name_of_a_model():
    comparisons = [(module, node) for module in MODULES for node in nodes(module) if isinstance(node, ast.Compare)]
    assert [
        (module, ast.unparse(comparison))
        for module, comparison in comparisons
        if any(isinstance(node, ast.Constant) and node.value in MODELS for node in ast.walk(comparison))
    ] == []


def public_annotations(definition):
    """Those of a function's signature, or of a class's public attributes and methods."""
    if isinstance(definition, ast.FunctionDef):
        arguments = [node for node in ast.walk(definition.args) if isinstance(node, ast.arg)]
        yield from filter(None, [definition.returns, *(argument.annotation for argument in arguments)])
    elif isinstance(definition, ast.ClassDef):
        for member in definition.body:
            if isinstance(member, ast.AnnAssign):
                yield member.annotation
            elif isinstance(member, ast.FunctionDef) and (member.name == "__init__" or member.name[0] != "_"):
                yield from public_annotations(member)


def test_no_any_crosses_a_layer():
    used_elsewhere = {
        (node.module, alias.name)
        for module in MODULES
        for node in nodes(module)
        if isinstance(node, ast.ImportFrom) and node.module in MODULES and rank(node.module) != rank(module)
        for alias in node.names
    }
    # pydantic's `Field`, which `option` wraps, stands for a default of any type.
    used_elsewhere.remove(("cellqtl.settings.base", "option"))
    untyped = {
        (module, definition.name)
        for module, path in MODULES.items()
        for definition in ast.parse(path.read_text(encoding="utf-8")).body
        if (module, getattr(definition, "name", None)) in used_elsewhere
        for annotation in public_annotations(definition)
        if re.search(r"\b(Any\b|(Callable|dict|list)\b(?!\[))", ast.unparse(annotation))
    }
    assert untyped == set()
