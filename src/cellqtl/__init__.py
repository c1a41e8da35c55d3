"""Single-cell eQTL mapping: counts and genotypes in, calibrated cis-eQTLs for every cell type out."""

from importlib import import_module
from typing import Any

from cellqtl._version import __version__
from cellqtl.errors import InputError

__all__ = [
    "InputError",
    "LatentFactors",
    "Pseudobulks",
    "Result",
    "__version__",
    "ase",
    "check",
    "coloc",
    "compare",
    "conditional",
    "demo",
    "effects",
    "export",
    "factors",
    "fdr",
    "finemap",
    "interact",
    "joint",
    "map",
    "merge",
    "open",
    "plots",
    "pseudobulk",
    "replicate",
    "report",
    "run",
    "simulate",
    "sweep",
    "trans",
]

# Imported on first use, so that `cellqtl --help` does not wait for NumPy. The others have a module of their own name.
_MODULES = {
    "LatentFactors": "factors",
    "Pseudobulks": "pseudobulk_result",
    "Result": "result",
    "map": "from_table",
    "merge": "merge_shards",
    "open": "result",
    "pseudobulk": "aggregation",
    "run": "from_cells",
}
_FUNCTIONS = {"map": "map_phenotypes", "open": "open_result"}


def __getattr__(name: str) -> Any:
    if name == "plots":
        return import_module("cellqtl.plots")
    if name not in __all__:
        raise AttributeError(f"module 'cellqtl' has no attribute {name!r}")
    home = import_module(f"cellqtl.workflow.{_MODULES.get(name, name)}")
    found = getattr(home, _FUNCTIONS.get(name, name))
    # A command's module has imported its settings, which are named after it.
    kind = f"{name.capitalize()}Settings"
    if settings := getattr(home, f"Spread{kind}", None) or getattr(home, kind, None):
        import_module("cellqtl.workflow.keywords").show_keywords(found, settings)
    return found


def __dir__() -> list[str]:
    return __all__
