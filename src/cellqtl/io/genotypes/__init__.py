"""Genotypes of any format behind one interface.

The two public names are imported on first use, so that `notes` and `cache` can be imported without NumPy or Numba.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["Genotypes", "open_genotypes"]

if TYPE_CHECKING:
    from cellqtl.io.genotypes.dataset import Genotypes, open_genotypes
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.dataset"), name)
