"""The layers of docs/architecture.md."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "src" / "cellqtl"
LAYERS = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs" / "architecture.md").read_text(), re.MULTILINE)
BELOW_ALL = ["__init__", "_version", "errors", "extras", "jit", "precision"]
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
    return {module: MODULES.keys() & imported_by(module) for module in MODULES}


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
