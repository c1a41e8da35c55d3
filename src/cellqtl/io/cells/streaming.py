"""One file's counts, checked and passed on a block at a time, with cells and genes numbered as in the study."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd

from cellqtl.io.cells.counts import not_counts
from cellqtl.io.cells.fractional import rounded
from cellqtl.io.cells.matrix_market import MatrixMarket
from cellqtl.io.cells.source import Source, reading
from cellqtl.io.counts.blocks import Block
from cellqtl.io.counts.matrices import DamagedMatrix, Transposed, non_count

ShareDone = Callable[[float], None]
Visit = Callable[[Block], None]


@dataclass(frozen=True, eq=False)
class Part:
    """A file's place in the study."""

    source: Source
    first_cell: int
    gene_places: np.ndarray
    n_stored: int
    fractional: bool
    gene_ids: np.ndarray
    """The study's."""

    def stream(
        self, visit: Visit, *, block_size: int, whole_cells: bool, parts: int, threads: int, report: ShareDone
    ) -> None:
        visit, checked = self._renumbering(visit), self._checking(parts)
        with self.source.open_matrix() as matrix:
            if isinstance(matrix, MatrixMarket):
                read_all = partial(self._stream_text, matrix, partial(checked, matrix.parse), block_size)
            else:
                with reading(self.source.name):
                    edges = matrix.edges(block_size)
                read_all = partial(_stream, partial(checked, matrix.read), edges)
            if whole_cells and (matrix.by_gene or isinstance(matrix, MatrixMarket)):
                turned = Transposed(matrix.shape, self.n_stored // block_size + 1)
                read_all(turned.add, threads, lambda done: report(done / 2))
                _stream(turned.read, turned.edges.tolist(), visit, threads, lambda done: report(0.5 + done / 2))
            else:
                read_all(visit, threads, report)

    def _checking(self, parts: int) -> Callable[..., Block]:
        """A function that reads a block, and gives it in whole `parts` of a count."""
        keys = None
        if self.fractional or parts > 1:
            names = self.source.obs.index.astype(str).to_numpy(object), self.gene_ids[self.gene_places]
            keys = [pd.util.hash_array(own) for own in names]

        def checked(read: Callable[..., Block], *what: object) -> Block:
            with reading(self.source.name):
                block = read(*what)
            if found := non_count(block.data, whole=not self.fractional):
                raise not_counts(self.source.name, {self.source.matrix_name: f"holds {found}"})
            return block if keys is None else rounded(block, keys[0], keys[1], parts)

        return checked

    def _stream_text(
        self,
        matrix: MatrixMarket,
        parse: Callable[[bytes], Block],
        block_size: int,
        visit: Visit,
        threads: int,
        report: ShareDone,
    ) -> None:
        def work(text: bytes) -> int:
            block = parse(text)
            visit(block)
            return len(block.data)

        pieces, n_entries = matrix.pieces(block_size), 0
        pending: deque[Future[int]] = deque()
        with ThreadPoolExecutor(threads) as pool:
            while True:
                if len(pending) == threads:  # reading on takes a core and memory, so a worker has to finish first
                    n_entries += pending.popleft().result()
                with reading(self.source.name):
                    text, done = next(pieces, (b"", 1.0))
                if not text:
                    break
                pending.append(pool.submit(work, text))
                report(done)
            n_entries += sum(future.result() for future in pending)
        with reading(self.source.name):
            if n_entries != matrix.n_stored:
                raise DamagedMatrix(f"it has {n_entries:,} entries, and its header promises {matrix.n_stored:,}")

    def _renumbering(self, visit: Visit) -> Visit:
        places = self.gene_places
        in_place = np.array_equal(places, np.arange(len(places)))
        merged = np.isin(places, np.flatnonzero(np.bincount(places[places >= 0]) > 1))
        lock = threading.Lock()

        def visit_cells(block: Block) -> None:
            indptr, genes, data = block.indptr, block.indices if in_place else places[block.indices], block.data
            if not in_place and len(dropped := np.flatnonzero(genes < 0)):
                indptr, data, genes = indptr - np.searchsorted(dropped, indptr), data[genes >= 0], genes[genes >= 0]
            visit(Block(block.start + self.first_cell, indptr, genes, data))

        def visit_genes(block: Block) -> None:
            """In runs of genes that are neighbours in the study too."""
            targets, shared = places[block.lines], merged[block.lines]
            cells = block.indices + np.int32(self.first_cell) if self.first_cell else block.indices
            breaks = (np.diff(targets) != 1) | (targets[:-1] < 0) | shared[1:] | shared[:-1]
            for start, stop in pairwise([0, *(np.flatnonzero(breaks) + 1).tolist(), len(targets)]):
                values = slice(block.indptr[start], block.indptr[stop])
                indptr = block.indptr[start : stop + 1] - values.start
                run = Block(int(targets[start]), indptr, cells[values], block.data[values], by_gene=True)
                if shared[start]:
                    with lock:
                        visit(run)
                elif run.start >= 0:
                    visit(run)

        return lambda block: visit_genes(block) if block.by_gene else visit_cells(block)


def _stream(
    read: Callable[[int, int], Block], edges: Sequence[int], visit: Visit, threads: int, report: ShareDone
) -> None:
    with ThreadPoolExecutor(threads) as pool:
        for done, _ in enumerate(pool.map(lambda start, stop: visit(read(start, stop)), edges[:-1], edges[1:]), 1):
            report(done / (len(edges) - 1))
