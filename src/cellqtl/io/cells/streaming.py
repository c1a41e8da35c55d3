"""One file's counts, checked and passed on a block at a time, with cells and genes numbered as in the study."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from cellqtl.errors import InputError
from cellqtl.io.cells.counts import is_fractional, not_counts, objection_to
from cellqtl.io.cells.fractional import rounded
from cellqtl.io.cells.matrix_market import MatrixMarket
from cellqtl.io.cells.source import AnyMatrix, Source, reading
from cellqtl.io.counts.blocks import Block
from cellqtl.io.counts.matrices import DamagedMatrix, Transposed, non_count

logger = logging.getLogger(__name__)

ReportFraction = Callable[[float], None]
"""A function that is told what fraction of the work is done."""
Visit = Callable[[Block], None]


class Share(NamedTuple):
    """One of `total` shares of the counts, numbered from 0. Together they hold each count once."""

    number: int
    total: int

    def of(self, n_blocks: int) -> range:
        """Its consecutive blocks among these."""
        return range(n_blocks * self.number // self.total, n_blocks * (self.number + 1) // self.total)


ALL_COUNTS = Share(0, 1)


class CountFile:
    """The matrix of one file of a study.

    Parameters
    ----------
    first_cell
        The study's number for the file's first cell.
    gene_rows : (features,) int
        For each of the file's features, its index into `gene_ids`, or -1 if it is left out.
    gene_ids : (genes,) str
        The study's genes.
    """

    def __init__(self, source: Source, first_cell: int, gene_rows: np.ndarray, gene_ids: np.ndarray) -> None:
        self.source = source
        self._first_cell = first_cell
        self._gene_rows = gene_rows
        self._gene_ids = gene_ids
        with reading(source.name), source.open_matrix() as matrix:
            if matrix.shape != (len(source.obs), len(source.var)):
                raise InputError(
                    f"{source.matrix_name} in {source.name} has shape {matrix.shape}, but the tables list "
                    f"{len(source.obs):,} cells and {len(source.var):,} genes. The file is damaged: write it again."
                )
            if not source.is_anndata and (objection := objection_to(matrix)):
                raise not_counts(source.name, {source.matrix_name: objection})
            self.n_stored, self.by_gene, self.fractional = matrix.n_stored, matrix.by_gene, is_fractional(matrix)
            self.fingerprint = self.n_stored, matrix.probe()[:1000].astype(float).tobytes()
            """The number of stored values and a sample of them, which are equal for copies of one matrix."""
        logger.info("Counts of %d cells and %d genes are in %s of %s", *matrix.shape, source.matrix_name, source.name)

    def stream(
        self,
        visit: Visit,
        *,
        block_size: int,
        whole_cells: bool,
        parts: int,
        share: Share,
        threads: int,
        report: ReportFraction,
    ) -> None:
        """Pass this file's blocks to `visit`, as `Cells.for_each_block` describes."""
        visit = self._renumbering(visit)
        with ExitStack() as open_files:
            with reading(self.source.name):
                matrix = open_files.enter_context(self.source.open_matrix())
            if whole_cells and (matrix.by_gene or isinstance(matrix, MatrixMarket)):
                by_cell = Transposed(matrix.shape, self.n_stored // block_size + 1)
                transpose = self._checking(by_cell.add, parts)
                self._read(matrix, transpose, block_size, share, threads, portion(report, 0, 0.5))
                _visit_blocks(by_cell.read, by_cell.edges.tolist(), visit, threads, portion(report, 0.5, 0.5))
            else:
                self._read(matrix, self._checking(visit, parts), block_size, share, threads, report)

    def _read(
        self, matrix: AnyMatrix, visit: Visit, block_size: int, share: Share, threads: int, report: ReportFraction
    ) -> None:
        """Pass on the blocks as the file stores them. Only errors in reading are blamed on the file."""
        if isinstance(matrix, MatrixMarket):
            if share.of(1):  # text can only be read from its start, so one share has all of it
                _visit_text(matrix, self.source.name, visit, block_size, threads, report)
        else:
            with reading(self.source.name):
                edges = matrix.edges(block_size)
            read = reading(self.source.name)(matrix.read)
            blocks = share.of(len(edges) - 1)
            _visit_blocks(read, edges[blocks.start : blocks.stop + 1], visit, threads, report)

    def _checking(self, visit: Visit, parts: int) -> Visit:
        """Wrap `visit` so that it gets only valid counts, in whole units of 1 / `parts`."""
        needs_rounding = self.fractional or parts > 1
        if needs_rounding:
            cell_hashes = pd.util.hash_array(self.source.obs.index.astype(str).to_numpy(object))
            gene_hashes = pd.util.hash_array(self._gene_ids[self._gene_rows])

        def visit_checked(block: Block) -> None:
            if wrong_value := non_count(block.data, whole=not self.fractional):
                raise not_counts(self.source.name, {self.source.matrix_name: f"holds {wrong_value}"})
            visit(rounded(block, cell_hashes, gene_hashes, parts) if needs_rounding else block)

        return visit_checked

    def _renumbering(self, visit: Visit) -> Visit:
        """Wrap `visit` so that it gets the study's numbers for cells and genes, and no feature that is left out."""
        rows = self._gene_rows
        is_in_study_order = np.array_equal(rows, np.arange(len(rows)))
        shares_its_row = np.isin(rows, np.flatnonzero(np.bincount(rows[rows >= 0]) > 1))
        lock = threading.Lock()

        def visit_cells(block: Block) -> None:
            indptr, genes, data = block.indptr, block.indices, block.data
            if not is_in_study_order:
                genes = rows[genes]
                if len(dropped := np.flatnonzero(genes < 0)):
                    indptr = indptr - np.searchsorted(dropped, indptr)
                    data, genes = data[genes >= 0], genes[genes >= 0]
            visit(Block(block.start + self._first_cell, indptr, genes, data))

        def visit_genes(block: Block) -> None:
            """A block's genes must be consecutive, so it is cut wherever they are not consecutive in the study."""
            block_rows, is_shared = rows[block.lines], shares_its_row[block.lines]
            cells = block.indices + np.int32(self._first_cell) if self._first_cell else block.indices
            is_cut = (np.diff(block_rows) != 1) | (block_rows[:-1] < 0) | is_shared[1:] | is_shared[:-1]
            for start, stop in pairwise([0, *(np.flatnonzero(is_cut) + 1).tolist(), len(block_rows)]):
                values = slice(block.indptr[start], block.indptr[stop])
                indptr = block.indptr[start : stop + 1] - values.start
                piece = Block(int(block_rows[start]), indptr, cells[values], block.data[values], by_gene=True)
                if is_shared[start]:
                    with lock:  # No two threads may visit one gene at once.
                        visit(piece)
                elif piece.start >= 0:
                    visit(piece)

        return lambda block: visit_genes(block) if block.by_gene else visit_cells(block)


def portion(report: ReportFraction, start: float, size: float) -> ReportFraction:
    """The progress function of a step that begins at `start` and makes up `size` of the whole."""
    return lambda done: report(start + size * done)


def _visit_blocks(
    read: Callable[[int, int], Block], edges: Sequence[int], visit: Visit, threads: int, report: ReportFraction
) -> None:
    with ThreadPoolExecutor(threads) as pool:
        for n_done, _ in enumerate(pool.map(lambda start, stop: visit(read(start, stop)), edges[:-1], edges[1:]), 1):
            report(n_done / (len(edges) - 1))


def _visit_text(
    matrix: MatrixMarket, name: str, visit: Visit, block_size: int, threads: int, report: ReportFraction
) -> None:
    """Text can only be read in order, so this thread reads it while the workers parse it."""

    def pieces() -> Iterator[tuple[bytes, float]]:
        with reading(name):
            yield from matrix.pieces(block_size)

    def parse_and_visit(text: bytes) -> int:
        with reading(name):
            block = matrix.parse(text)
        visit(block)
        return len(block.data)

    n_entries = 0
    pending: deque[Future[int]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for text, done in pieces():
            pending.append(pool.submit(parse_and_visit, text))
            report(done)
            if len(pending) == threads:  # Reading on takes a core and memory, so a worker has to finish first.
                n_entries += pending.popleft().result()
        n_entries += sum(future.result() for future in pending)
    if n_entries != matrix.n_stored:
        with reading(name):
            raise DamagedMatrix(f"it has {n_entries:,} entries, but its header promises {matrix.n_stored:,}")
