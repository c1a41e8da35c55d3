"""A compact temporary copy of the counts, from which any set of cells can be read back quickly."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from cellqtl.io.counts.blocks import Block
from cellqtl.io.counts.spill import Spill
from cellqtl.jit import kernel

BATCH = 512  # cells read at a time


class CellStore:
    """Each cell is kept as pairs of (step to the next gene, count), seven bits to the byte: about 2 bytes a count."""

    def __init__(self, gene_ids: np.ndarray, wanted: np.ndarray) -> None:
        """`wanted` marks the cells to keep. Cells are named by their row in the input."""
        self.gene_ids = gene_ids
        self.library_sizes = np.zeros(len(wanted), np.int64)
        self._wanted = wanted
        self._gene_keys = pd.util.hash_array(gene_ids.astype(object))
        self._fingerprints = np.zeros((len(wanted), 2), np.uint64)
        self._starts, self._sizes, self._n_detected = np.zeros((3, len(wanted)), np.int64)
        self._spill = Spill()

    def add(self, block: Block) -> None:
        """Take in a block of cells. Several threads may call this at once."""
        lines, rows = block.lines, block.tidy(len(self.gene_ids))
        arrays = (rows.indptr.astype(np.int64), rows.indices.astype(np.int32, copy=False), rows.data)
        _summarise(*arrays, self._gene_keys, self.library_sizes[lines], self._fingerprints[lines])
        packed, offsets = _pack(*arrays, self._wanted[lines])
        self._starts[lines] = self._spill.add(packed) + offsets[:-1]
        self._sizes[lines] = np.diff(offsets)
        self._n_detected[lines] = np.diff(rows.indptr) * self._wanted[lines]

    def in_content_order(self, cells: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """The cells by library size, with ties settled by their counts and then their samples, never by position."""
        of_counts, of_genes = self._fingerprints[cells].T
        return cells[np.lexsort((samples, of_genes, of_counts, self.library_sizes[cells]))]

    def batches(self, cells: np.ndarray) -> Iterator[Block]:
        """The cells in the order given, with sorted genes and no zeros. A block's lines are positions in `cells`."""
        for start in range(0, len(cells), BATCH):
            batch = cells[start : start + BATCH]
            indptr = np.concatenate([[0], np.cumsum(self._n_detected[batch])])
            yield Block(start, indptr, *_unpack(self._spill.read(self._starts[batch], self._sizes[batch]), indptr))

    def dense(self, cells: np.ndarray, genes: np.ndarray) -> np.ndarray:
        """Counts as a float array, cells x genes."""
        column_of = np.full(len(self.gene_ids), len(genes), np.int32)  # other genes land in a spare last column
        column_of[genes] = np.arange(len(genes))
        counts = np.zeros((len(cells), len(genes) + 1))
        for block in self.batches(cells):
            _scatter(block.indptr, block.indices, block.data, column_of, counts[block.lines])
        return counts[:, :-1]


@kernel
def scramble(x: np.uint64) -> np.uint64:
    x = (x ^ (x >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    return (x ^ (x >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)


@kernel
def _summarise(
    indptr: np.ndarray,
    genes: np.ndarray,
    counts: np.ndarray,
    gene_keys: np.ndarray,
    library_sizes: np.ndarray,
    fingerprints: np.ndarray,
) -> None:
    """Fingerprints are sums, so gene order cannot matter. The first ignores gene names too, and settles most ties."""
    for cell in range(len(indptr) - 1):
        total, of_counts, of_genes = 0, np.uint64(0), np.uint64(0)
        for i in range(indptr[cell], indptr[cell + 1]):
            scrambled = scramble(np.uint64(counts[i]))
            total += counts[i]
            of_counts += scrambled
            of_genes += scramble(scrambled ^ gene_keys[genes[i]])
        library_sizes[cell], fingerprints[cell, 0], fingerprints[cell, 1] = total, of_counts, of_genes


@kernel
def _pack(
    indptr: np.ndarray, genes: np.ndarray, counts: np.ndarray, wanted: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    packed = np.empty(14 * len(counts), np.uint8)  # the most that a 31-bit step and a 63-bit count can take
    offsets = np.zeros(len(indptr), np.int64)
    filled = 0
    for cell in range(len(wanted)):
        previous = 0
        for i in range(indptr[cell], indptr[cell + 1] if wanted[cell] else 0):
            for number in (np.int64(genes[i] - previous), counts[i]):
                while number > 127:
                    packed[filled] = (number & 127) | 128
                    filled += 1
                    number >>= 7
                packed[filled] = number
                filled += 1
            previous = genes[i]
        offsets[cell + 1] = filled
    return packed[:filled], offsets


@kernel
def _next_number(packed: np.ndarray, at: int) -> tuple[int, int]:
    number, shift = 0, 0
    while packed[at] > 127:
        number |= (packed[at] & 127) << shift
        at, shift = at + 1, shift + 7
    return number | (np.int64(packed[at]) << shift), at + 1  # type: ignore[return-value]


@kernel
def _unpack(packed: np.ndarray, indptr: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    genes, counts = np.empty(indptr[-1], np.int32), np.empty(indptr[-1], np.int64)
    at = 0
    for cell in range(len(indptr) - 1):
        gene = 0
        for i in range(indptr[cell], indptr[cell + 1]):
            step, at = _next_number(packed, at)
            counts[i], at = _next_number(packed, at)
            gene += step
            genes[i] = gene
    return genes, counts


@kernel
def _scatter(indptr: np.ndarray, genes: np.ndarray, counts: np.ndarray, column_of: np.ndarray, out: np.ndarray) -> None:
    for cell in range(len(indptr) - 1):
        for i in range(indptr[cell], indptr[cell + 1]):
            out[cell, column_of[genes[i]]] = counts[i]
