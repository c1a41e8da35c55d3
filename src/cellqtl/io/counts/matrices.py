"""Cells x genes matrices, in memory or on disk, read a block at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import deflate
import h5py
import numpy as np
from scipy import sparse

from cellqtl.io.counts.blocks import Block
from cellqtl.io.counts.spill import ScratchFile
from cellqtl.jit import kernel

Stored = Any
"""An array or a group as h5py, zarr, SciPy or anndata holds it. They have no type in common."""

_MAX_COUNT = 2**40  # far above any real count, and low enough that sums fit in 64 bits
_PROBES = 8
_MAX_DENSE_BLOCK = 2**26
_ENTRY = np.dtype([("cell", np.int32), ("gene", np.int32), ("count", np.int64)])


class DamagedMatrix(Exception):
    """A stored matrix is incomplete or contradicts itself. The message continues "Cannot read FILE: "."""


@dataclass
class Compressed:
    """A sparse matrix of cells x genes: CSR, or CSC if `by_gene`. A line is a cell, or a gene if `by_gene`."""

    shape: tuple[int, int]
    by_gene: bool
    indptr: Stored
    indices: Stored
    data: Stored

    @property
    def n_stored(self) -> int:
        """The number of stored values."""
        return int(self.data.shape[0])

    def probe(self) -> np.ndarray:
        """A few thousand stored values from all over the matrix."""
        starts = np.linspace(0, max(self.n_stored - 4096, 0), _PROBES).astype(int)
        return np.concatenate([self.data[start : start + 4096] for start in np.unique(starts)])

    def edges(self, block_size: int) -> Sequence[int]:
        """The lines at which to cut it into blocks of about `block_size` stored values, both ends included."""
        indptr = np.asarray(self.indptr[:], np.int64)
        n_lines = self.shape[1] if self.by_gene else self.shape[0]
        if len(indptr) != n_lines + 1 or indptr[0] != 0 or (np.diff(indptr) < 0).any():
            raise DamagedMatrix("its index pointers are out of order or do not fit its shape")
        if indptr[-1] > min(self.indices.shape[0], self.n_stored):
            raise DamagedMatrix("it has fewer values than its index pointers promise")
        cuts = np.searchsorted(indptr, np.arange(block_size, indptr[-1], block_size))
        return np.unique([0, *cuts, n_lines]).tolist()

    def read(self, start: int, stop: int) -> Block:
        """The lines from `start` up to `stop`. Several threads may call this at once."""
        indptr = np.asarray(self.indptr[start : stop + 1], np.int64)
        indices, data = (_read_slice(array, int(indptr[0]), int(indptr[-1])) for array in (self.indices, self.data))
        width = self.shape[0] if self.by_gene else self.shape[1]
        if indices.size and (indices.min() < 0 or indices.max() >= width):
            raise DamagedMatrix("it has indices outside its shape")
        return Block(start, indptr - indptr[0], indices.astype(np.int32, copy=False), _native(data), self.by_gene)


@dataclass
class Dense:
    """A dense matrix of cells x genes, with the methods of `Compressed`."""

    shape: tuple[int, int]
    array: Stored
    by_gene: bool = False

    @property
    def n_stored(self) -> int:
        return self.shape[0] * self.shape[1]

    def probe(self) -> np.ndarray:
        corners = np.linspace((0, 0), np.maximum(np.subtract(self.shape, (64, 256)), 0), _PROBES).astype(int)
        return np.concatenate([np.ravel(self.array[row : row + 64, gene : gene + 256]) for row, gene in corners])

    def edges(self, block_size: int) -> Sequence[int]:
        n_cells, n_genes = self.shape
        step = max(block_size // n_genes, 1)
        if self.array.compression if isinstance(self.array, h5py.Dataset) else _is_zarr(self.array):
            # Blocks take whole chunks, or each chunk would be decompressed many times.
            height = self.array.chunks[0]
            step = min(max(step // height, 1) * height, max(_MAX_DENSE_BLOCK // n_genes, 1))
        return [*range(0, n_cells, step), n_cells]

    def read(self, start: int, stop: int) -> Block:
        rows = np.ascontiguousarray(_native(np.asarray(self.array[start:stop])))
        return Block(start, *_compress(rows, int(np.count_nonzero(rows))))


Matrix = Compressed | Dense


class Transposed:
    """Regroups any blocks into blocks of whole cells, by way of a temporary file.

    Add every block, and then read from each of `edges` to the next.
    """

    def __init__(self, shape: tuple[int, int], n_blocks: int) -> None:
        self._shape = shape
        self.edges = np.unique(np.linspace(0, shape[0], n_blocks + 1).astype(int))
        self._spill = ScratchFile()
        self._offsets_by_block: list[np.ndarray] = []

    def add(self, block: Block) -> None:
        """Write a block's entries in order of cell, and note the byte at which they cross each of `edges`."""
        by_cell = block.to_csr(self._shape[0]).T.tocsr() if block.by_gene else block.to_csr(self._shape[1])
        first_cell, first_gene = (0, block.start) if block.by_gene else (block.start, 0)
        n_cells = by_cell.shape[0]
        entries = np.empty(by_cell.nnz, _ENTRY)
        entries["cell"] = np.arange(first_cell, first_cell + n_cells, dtype=np.int32).repeat(np.diff(by_cell.indptr))
        entries["gene"] = by_cell.indices + first_gene
        entries["count"] = by_cell.data
        cuts = by_cell.indptr[np.clip(self.edges - first_cell, 0, n_cells)].astype(np.int64)
        self._offsets_by_block.append(self._spill.add(entries) + cuts * entries.itemsize)

    def read(self, start: int, stop: int) -> Block:
        """Gather the cells between two neighbouring edges from every block that was added."""
        edge = np.searchsorted(self.edges, start)
        first, last = np.array([offsets[edge : edge + 2] for offsets in self._offsets_by_block]).T
        entries = self._spill.read(first, last - first).view(_ENTRY)
        places = (entries["cell"] - start, entries["gene"])
        rows = sparse.csr_array((entries["count"], places), shape=(stop - start, self._shape[1]))
        return Block(start, rows.indptr.astype(np.int64), rows.indices.astype(np.int32, copy=False), rows.data)


def as_matrix(stored: Stored) -> Matrix:
    """Wrap whatever an h5ad file, a zarr folder or an AnnData holds as a matrix."""
    stored = getattr(stored, "group", stored)  # a backed sparse matrix
    if hasattr(stored, "tocsr"):  # one of SciPy's sparse formats
        stored = stored if stored.format == "csc" else stored.tocsr()
        return Compressed(stored.shape, stored.format == "csc", stored.indptr, stored.indices, stored.data)
    if isinstance(stored, h5py.Group) or (_is_zarr(stored) and not hasattr(stored, "shape")):
        layout = text_attribute(stored, "encoding-type") or text_attribute(stored, "h5sparse_format") or "a group"
        if not layout.startswith(("csr", "csc")):
            raise DamagedMatrix(f"{stored.name} is stored as {layout!r}, not as CSR, CSC or an array")
        n_cells, n_genes = map(int, stored.attrs.get("shape", stored.attrs.get("h5sparse_shape")))
        arrays = (stored["indptr"], stored["indices"], stored["data"])
        return Compressed((n_cells, n_genes), layout.startswith("csc"), *arrays)
    return Dense(stored.shape, stored)


def text_attribute(stored: Stored, name: str) -> str | None:
    """An attribute as text, or None. Writers store it as text or as bytes, alone or in an array of one."""
    if name not in stored.attrs:
        return None
    value = np.ravel(stored.attrs[name])[0]
    return value.decode() if isinstance(value, bytes) else str(value)


def non_count(values: np.ndarray, *, whole: bool = True) -> str | None:
    """The first value that cannot be a count, as text, or None. Fractions pass unless counts must be `whole`."""
    if values.dtype.kind not in "iuf":
        return f"values of type {values.dtype}"
    first = _first_non_count(_native(values), whole)
    return str(values[first]) if first < len(values) else None


def _is_zarr(stored: Stored) -> bool:
    return type(stored).__module__.startswith("zarr.")  # without importing zarr, which is slow


def _native(values: np.ndarray) -> np.ndarray:
    """The same numbers in a type that the kernels can take."""
    dtype = values.dtype.newbyteorder("=")
    return values.astype(np.float32 if dtype == np.float16 else dtype, copy=False)


def _read_slice(array: Stored, start: int, stop: int) -> np.ndarray:
    """`array[start:stop]`. HDF5 decompresses under one global lock, so gzip is undone here, in the calling thread."""
    is_gzip = isinstance(array, h5py.Dataset) and array.compression == "gzip"
    if not is_gzip or array.id.get_create_plist().get_nfilters() != 1 or start == stop:
        return np.asarray(array[start:stop])
    (step,), dtype = array.chunks, array.dtype
    values = np.empty(stop - start, dtype)
    for first, last in pairwise([start, *range(start - start % step + step, stop, step), stop]):
        is_uncompressed, stored = array.id.read_direct_chunk((first - first % step,))
        chunk = stored if is_uncompressed else deflate.zlib_decompress(stored, step * dtype.itemsize)
        values[first - start : last - start] = np.frombuffer(chunk, dtype, last - first, first % step * dtype.itemsize)
    return values


@kernel
def _first_non_count(values: np.ndarray, whole: bool) -> int:
    """Find the first value that is negative, too large, NaN or, if counts must be `whole`, fractional.

    Returns its index in `values`, which has one dimension, or `len(values)` if there is none.
    """
    first = len(values)
    for i in range(len(values)):  # With no early exit, the compiler can check several values at once.
        value = values[i]
        is_count = (value >= 0) & (value <= _MAX_COUNT) & ((value == np.floor(value)) | (not whole))
        first = min(first, len(values) if is_count else i)
    return first


@kernel
def _compress(rows: np.ndarray, n_values: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Turn dense counts into CSR form.

    Parameters
    ----------
    rows : (cells, genes)
    n_values
        How many of them are not zero.

    Returns
    -------
    indptr : (cells + 1,) int64
    indices : (n_values,) int32
    data : (n_values,) of the type of `rows`
    """
    indptr = np.zeros(len(rows) + 1, np.int64)
    indices, data = np.empty(n_values + 1, np.int32), np.empty(n_values + 1, rows.dtype)
    filled = 0
    for row in range(len(rows)):
        for gene in range(rows.shape[1]):
            # Every value is written, and the next overwrites a zero. That is faster than a branch.
            indices[filled], data[filled] = gene, rows[row, gene]
            filled += rows[row, gene] != 0
        indptr[row + 1] = filled
    return indptr, indices[:n_values], data[:n_values]
