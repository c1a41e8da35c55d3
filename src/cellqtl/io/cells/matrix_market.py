"""A Matrix Market file of counts. It can only be read from start to end, and its entries may be in any order."""

import gzip
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from cellqtl.errors import InputError
from cellqtl.io.counts.blocks import Block
from cellqtl.io.counts.matrices import DamagedMatrix
from cellqtl.io.text import is_gzip

_BYTES_PER_ENTRY = 8
_COLUMNS = {"row": pa.int64(), "column": pa.int64(), "value": pa.float64()}


class MatrixMarket:
    """A Matrix Market file, whose `shape` (cells, genes) is known from the lists beside it.

    The file is taken as genes x cells, as Cell Ranger writes it, or as cells x genes if only that fits.
    """

    by_gene = False

    def __init__(self, path: Path, shape: tuple[int, int]) -> None:
        self.path, self.shape = path, shape
        with self._open() as (_, (n_rows, n_columns, self.n_stored)):
            self._cells_in_rows = (n_columns, n_rows) != shape
        if self._cells_in_rows and (n_rows, n_columns) != shape:
            raise InputError(
                f"{path} has {n_rows:,} rows and {n_columns:,} columns, but the lists beside it have {shape[1]:,} "
                f"genes and {shape[0]:,} barcodes. Give the three files of one matrix, the lists without a header."
            )

    def probe(self) -> np.ndarray:
        """The first few thousand values."""
        return next((self.parse(text).data for text, _ in self.pieces(4096)), np.zeros(0))

    def pieces(self, block_size: int) -> Iterator[tuple[bytes, float]]:
        """Whole lines, about `block_size` at a time, each time with the fraction of the file read so far."""
        n_read = 0
        with self._open() as (file, _):
            while text := file.read(block_size * _BYTES_PER_ENTRY) + file.readline():
                if text := text.strip():
                    n_read += text.count(b"\n") + 1
                    yield text, min(n_read / max(self.n_stored, 1), 1)

    def parse(self, text: bytes) -> Block:
        """The entries in a piece of the text, as a block of cells. Other blocks may hold more of the same cells."""
        rows, columns, values = _numbers(text)
        cells, genes = (rows - 1, columns - 1) if self._cells_in_rows else (columns - 1, rows - 1)
        first_cell = int(cells.min())
        if min(first_cell, genes.min()) < 0 or cells.max() >= self.shape[0] or genes.max() >= self.shape[1]:
            raise DamagedMatrix("it has entries outside its shape")
        order = np.argsort(cells, kind="stable")
        indptr = np.concatenate([[0], np.cumsum(np.bincount(cells - first_cell))])
        return Block(first_cell, indptr, genes[order].astype(np.int32), values[order])

    @contextmanager
    def _open(self) -> Iterator[tuple[io.BufferedIOBase, tuple[int, int, int]]]:
        """The file at its first entry, and the numbers of rows, columns and entries."""
        with self.path.open("rb") as raw, gzip.GzipFile(fileobj=raw) if is_gzip(raw) else raw as file:
            banner = file.readline(200).decode(errors="replace").strip()
            words = banner.lower().split()
            is_sparse = words[:3] == ["%%matrixmarket", "matrix", "coordinate"]
            if not is_sparse or words[4:] != ["general"] or "pattern" in words:
                raise InputError(
                    f"{self.path} starts with {banner[:60]!r}, not '%%MatrixMarket matrix coordinate integer general'. "
                    "Save the counts as a sparse, general Matrix Market file."
                )
            sizes = next((line.split() for line in file if line.strip() and not line.startswith(b"%")), [])
            if len(sizes) != 3:
                raise DamagedMatrix("it lacks the line that gives its size")
            yield file, (int(float(sizes[0])), int(float(sizes[1])), int(float(sizes[2])))


def _numbers(text: bytes) -> list[np.ndarray]:
    """The rows, the columns and the values of these entries."""
    try:
        table = csv.read_csv(
            pa.BufferReader(text + b"\n"),
            csv.ReadOptions(column_names=list(_COLUMNS), use_threads=False),
            csv.ParseOptions(delimiter=" "),
            csv.ConvertOptions(column_types=_COLUMNS, null_values=[]),
        )
        return [column.to_numpy() for column in table.columns]
    except pa.ArrowInvalid:  # Only NumPy's slower reader takes any blanks between numbers, and R's 1e+05 as a row.
        rows, columns, values = np.loadtxt(io.BytesIO(text), comments="%", ndmin=2, unpack=True)
        if (rows % 1).any() or (columns % 1).any():
            raise DamagedMatrix("it has rows or columns that are not whole numbers") from None
        return [rows.astype(np.int64), columns.astype(np.int64), values]
