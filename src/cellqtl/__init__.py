"""Single-cell eQTL mapping: counts and genotypes in, calibrated cis-eQTLs for every cell type out.

Each command is a function of the same name, whose keywords are the command's flags. `open` reads a finished run.
"""

from importlib import import_module

from cellqtl._version import __version__ as __version__
from cellqtl.errors import InputError as InputError
from cellqtl.registry import COMMANDS

# Everything is imported on first use, so that `cellqtl --help` does not wait for NumPy.
_MODULE_AND_NAME = {
    "LatentFactors": ("cellqtl.commands.factors.command", "LatentFactors"),
    "Pseudobulks": ("cellqtl.commands.pseudobulk.result", "Pseudobulks"),
    "Result": ("cellqtl.results.result", "Result"),
    "open": ("cellqtl.results.result", "open_result"),
}
__all__ = sorted(["InputError", "__version__", "plots", *_MODULE_AND_NAME, *COMMANDS])


def __getattr__(name: str) -> object:
    if command := COMMANDS.get(name):
        import_module("cellqtl.settings.keywords").show_keywords(command.function, command.settings)
        return command.function
    if name in _MODULE_AND_NAME:
        module, attribute = _MODULE_AND_NAME[name]
        return getattr(import_module(module), attribute)
    if name == "plots":
        return import_module("cellqtl.plots")
    raise AttributeError(f"module 'cellqtl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
