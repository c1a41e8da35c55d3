"""What every format of cells provides, and the errors for a file that cannot be read."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from cellqtl.errors import InputError
from cellqtl.io.cells.matrix_market import MatrixMarket
from cellqtl.io.counts.matrices import Matrix

AnyMatrix = Matrix | MatrixMarket
Embeddings = dict[str, Callable[[int], np.ndarray]]

# HDF5, anndata, zarr and numcodecs have no exception in common for an unknown encoding, so their messages must tell.
_SIGNS_OF_UNKNOWN_ENCODING = ("plugin", "not registered", "No read method", "Unknown codec", "codec not available")


@dataclass(frozen=True, eq=False)
class Source:
    """One file's cells and genes, as the file has them."""

    name: str
    """The path as the user gave it, for messages."""
    files: list[Path]
    obs: pd.DataFrame
    """Indexed by barcode."""
    var: pd.DataFrame
    """A row for each feature, indexed by gene ID or symbol."""
    matrix_name: str
    """Where in the file the counts are."""
    open_matrix: Callable[[], AbstractContextManager[AnyMatrix]]
    is_anndata: bool = False
    """Only AnnData has cells' labels and layers. Cell Ranger's formats have neither."""
    is_self_contained: bool = True
    """Whether `files` hold all of the counts. They do not for data in memory, or an h5ad that links to other files."""
    doubtful_columns: dict[str, str] = field(default_factory=dict)
    """Columns of `obs` that may have lost a part, each with the reason to think so."""
    embeddings: Embeddings = field(default_factory=dict)
    """For each key of `obsm`, a function that reads as many of its leading axes as it is told, as cells x axes."""


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn an error in reading the file `name` into an `InputError`. It serves as a `with` block or as a decorator.

    Damaged bytes surface as nearly any exception, depending on the library and the codec that meet them.
    """
    try:
        yield
    except (InputError, MemoryError):
        raise
    except PermissionError as error:
        raise InputError(f"Cannot read {name}: permission is denied. Ask its owner for read access.") from error
    except BlockingIOError as error:
        raise InputError(f"Cannot read {name}: a program has it open for writing. Close it there first.") from error
    except Exception as error:
        cause = f"a part is missing ({error})" if isinstance(error, KeyError) else " ".join(str(error).split())
        if any(sign in cause for sign in _SIGNS_OF_UNKNOWN_ENCODING):
            raise InputError(
                f"Cannot read {name}, whose compression or encoding is not known here: {cause.rstrip('.')}. "
                "Upgrade anndata, zarr and hdf5plugin, or write it again with gzip."
            ) from error
        raise InputError(
            f"Cannot read {name}: {cause.rstrip('.')}. It seems cut short or damaged: copy or write it again."
        ) from error
