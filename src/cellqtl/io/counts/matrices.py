"""Cells x genes matrices, in memory or on disk, read a block at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Protocol

import deflate
import h5py
import numpy as np
from scipy import sparse

from cellqtl.io.counts.blocks import Block
from cellqtl.io.counts.spill import Spill
from cellqtl.jit import kernel

MAX_COUNT = 2**40  # far above any real count, and low enough that sums fit in 64 bits
_PROBES = 8
_MAX_DENSE_BLOCK = 2**26


class DamagedMatrix(Exception):
    """The arrays of a sparse matrix contradict each other."""


class Matrix(Protocol):
    """What a file format has to provide."""

    shape: tuple[int, int]
    by_gene: bool

    @property
    def n_stored(self) -> int:
        """The number of stored values."""

    def probe(self) -> np.ndarray:
        """A few thousand stored values from all over the matrix."""

    def edges(self, block_size: int) -> Sequence[int]:
        """The lines at which to cut it into blocks of about `block_size` stored values, both ends included."""

    def read(self, start: int, stop: int) -> Block:
        """The lines from `start` up to `stop`. Several threads may call this at once."""


@dataclass
class Compressed:
    """A CSR or CSC matrix whose arrays can be sliced."""

    shape: tuple[int, int]
    by_gene: bool
    indptr: Any
    indices: Any
    data: Any

    @property
    def n_stored(self) -> int:
        return int(self.data.shape[0])

    def probe(self) -> np.ndarray:
        starts = np.linspace(0, max(self.n_stored - 4096, 0), _PROBES).astype(int)
        return np.concatenate([self.data[start : start + 4096] for start in np.unique(starts)])

    def edges(self, block_size: int) -> Sequence[int]:
        indptr = np.asarray(self.indptr[:], np.int64)
        n_lines = self.shape[self.by_gene]
        if len(indptr) != n_lines + 1 or indptr[0] != 0 or (np.diff(indptr) < 0).any():
            raise DamagedMatrix("its index pointers are out of order or do not fit its shape")
        if indptr[-1] > min(self.indices.shape[0], self.n_stored):
            raise DamagedMatrix("it has fewer values than its index pointers promise")
        cuts = np.searchsorted(indptr, np.arange(block_size, indptr[-1], block_size))
        return np.unique([0, *cuts, n_lines]).tolist()

    def read(self, start: int, stop: int) -> Block:
        indptr = np.asarray(self.indptr[start : stop + 1], np.int64)
        indices, data = (_read_slice(array, int(indptr[0]), int(indptr[-1])) for array in (self.indices, self.data))
        if indices.size and (indices.min() < 0 or indices.max() >= self.shape[not self.by_gene]):
            raise DamagedMatrix("it has indices outside its shape")
        return Block(start, indptr - indptr[0], indices.astype(np.int32, copy=False), _native(data), self.by_gene)


@dataclass
class Dense:
    """A two-dimensional array that can be sliced."""

    shape: tuple[int, int]
    array: Any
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
            # Whole chunks, or each would be decompressed many times.
            height = self.array.chunks[0]
            step = min(max(step // height, 1) * height, max(_MAX_DENSE_BLOCK // n_genes, 1))
        return [*range(0, n_cells, step), n_cells]

    def read(self, start: int, stop: int) -> Block:
        rows = np.ascontiguousarray(_native(np.asarray(self.array[start:stop])))
        return Block(start, *_compress(rows, int(np.count_nonzero(rows))))


class Transposed:
    """Regroups any blocks into blocks of whole cells by way of a temporary file. Add every block, then read."""

    def __init__(self, shape: tuple[int, int], n_blocks: int) -> None:
        self._shape = shape
        self.edges = np.unique(np.linspace(0, shape[0], n_blocks + 1).astype(int))
        self._spill = Spill()
        self._parts: list[np.ndarray] = []
        self._entry = np.dtype([("cell", np.int32), ("gene", np.int32), ("count", np.int64)])

    def add(self, block: Block) -> None:
        by_cell = block.tidy(self._shape[0]).T.tocsr() if block.by_gene else block.tidy(self._shape[1])
        first_cell, first_gene = (0, block.start) if block.by_gene else (block.start, 0)
        n_cells = by_cell.shape[0]
        entries = np.empty(by_cell.nnz, self._entry)
        entries["cell"] = np.repeat(
            np.arange(first_cell, first_cell + n_cells, dtype=np.int32), np.diff(by_cell.indptr)
        )
        entries["gene"] = by_cell.indices + first_gene
        entries["count"] = by_cell.data
        cuts = by_cell.indptr[np.clip(self.edges - first_cell, 0, n_cells)].astype(np.int64)
        self._parts.append(self._spill.add(entries) + cuts * entries.itemsize)

    def read(self, start: int, stop: int) -> Block:
        part = np.searchsorted(self.edges, start)
        first, last = np.array([offsets[part : part + 2] for offsets in self._parts]).T
        entries = self._spill.read(first, last - first).view(self._entry)
        places = (entries["cell"] - start, entries["gene"])
        rows = sparse.csr_array((entries["count"], places), shape=(stop - start, self._shape[1]))
        return Block(start, rows.indptr.astype(np.int64), rows.indices.astype(np.int32, copy=False), rows.data)


def as_matrix(stored: Any) -> Matrix:
    """Wrap whatever an h5ad file, a zarr folder or an AnnData holds as a matrix."""
    stored = getattr(stored, "group", stored)  # a backed sparse matrix
    if sparse.issparse(stored):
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


def text_attribute(stored: Any, name: str) -> str | None:
    """Writers differ: it may be text or bytes, alone or as an array of one."""
    if name not in stored.attrs:
        return None
    value = np.ravel(stored.attrs[name])[0]
    return value.decode() if isinstance(value, bytes) else str(value)


def non_count(values: np.ndarray, *, whole: bool = True) -> str | None:
    """The first value that is negative, not finite or, if they must be `whole`, fractional; as text."""
    if values.dtype.kind not in "iuf":
        return f"values of type {values.dtype}"
    values = _native(values)
    if _count_non_counts(values, whole) == 0:
        return None
    low, high = 0, len(values)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if _count_non_counts(values[low:middle], whole) else (middle, high)
    return str(values[low])


def _is_zarr(stored: Any) -> bool:
    return type(stored).__module__.startswith("zarr.")  # without importing zarr, which is slow


def _native(values: np.ndarray) -> np.ndarray:
    """The same numbers in a type that the kernels can take."""
    dtype = values.dtype.newbyteorder("=")
    return values.astype(np.float32 if dtype == np.float16 else dtype, copy=False)


def _read_slice(array: Any, start: int, stop: int) -> np.ndarray:
    """`array[start:stop]`. HDF5 decompresses under one global lock, so gzip is undone here, in the calling thread."""
    if not isinstance(array, h5py.Dataset) or array.compression != "gzip" or start == stop:
        return np.asarray(array[start:stop])
    if array.id.get_create_plist().get_nfilters() != 1:
        return array[start:stop]
    (step,), dtype = array.chunks, array.dtype
    values = np.empty(stop - start, dtype)
    for first, last in pairwise([start, *range(start - start % step + step, stop, step), stop]):
        skipped, stored = array.id.read_direct_chunk((first - first % step,))
        chunk = stored if skipped else deflate.zlib_decompress(stored, step * dtype.itemsize)
        values[first - start : last - start] = np.frombuffer(chunk, dtype, last - first, first % step * dtype.itemsize)
    return values


@kernel
def _count_non_counts(values: np.ndarray, whole: bool) -> int:
    wrong = 0
    for i in range(len(values)):
        value = values[i]
        wrong += not ((value >= 0) & (value <= MAX_COUNT) & ((value == np.floor(value)) | (not whole)))
    return wrong


@kernel
def _compress(rows: np.ndarray, n_values: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    indptr = np.zeros(len(rows) + 1, np.int64)
    indices, data = np.empty(n_values + 1, np.int32), np.empty(n_values + 1, rows.dtype)
    filled = 0
    for row in range(len(rows)):
        for gene in range(rows.shape[1]):
            indices[filled], data[filled] = gene, rows[row, gene]
            filled += rows[row, gene] != 0
        indptr[row + 1] = filled
    return indptr, indices[:n_values], data[:n_values]
