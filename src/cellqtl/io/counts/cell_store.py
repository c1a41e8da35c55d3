"""A compact temporary copy of the counts, from which any set of cells can be read back quickly."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from cellqtl.io.counts.blocks import Block
from cellqtl.io.counts.spill import ScratchFile
from cellqtl.jit import kernel

BATCH = 512  # cells read at a time


class CellStore:
    """Counts in a temporary file, at about 2 bytes for each one that is not zero. Add every block, then read.

    Cells are numbered by their row in the input.

    Parameters
    ----------
    gene_ids : (genes,) str
        The study's genes.
    wanted : (cells,) bool
        The cells whose counts are kept. The others read as empty.

    Attributes
    ----------
    library_sizes : (cells,) int64
        Each cell's total count, whether it is wanted or not.
    """

    def __init__(self, gene_ids: np.ndarray, wanted: np.ndarray) -> None:
        self.gene_ids = gene_ids
        self.library_sizes = np.zeros(len(wanted), np.int64)
        self._wanted = wanted
        self._gene_hashes = pd.util.hash_array(gene_ids.astype(object))
        self._fingerprints = np.zeros((len(wanted), 2), np.uint64)
        self._starts, self._sizes, self._n_detected = np.zeros((3, len(wanted)), np.int64)
        self._spill = ScratchFile()

    def add(self, block: Block) -> None:
        """Take in a block of whole cells. Several threads may call this at once."""
        lines, rows = block.lines, block.to_csr(len(self.gene_ids))
        arrays = (rows.indptr.astype(np.int64), rows.indices.astype(np.int32, copy=False), rows.data)
        _summarise(*arrays, self._gene_hashes, self.library_sizes[lines], self._fingerprints[lines])
        packed, offsets = _pack(*arrays, self._wanted[lines])
        self._starts[lines] = self._spill.add(packed) + offsets[:-1]
        self._sizes[lines] = np.diff(offsets)
        self._n_detected[lines] = np.where(self._wanted[lines], np.diff(rows.indptr), 0)

    def in_content_order(self, cells: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """Sort cells so that the order of the input cannot affect a result.

        They go by library size, then by their counts, then by `samples`, which has a number for each of `cells`.
        """
        count_hash, gene_hash = self._fingerprints[cells].T
        return cells[np.lexsort((samples, gene_hash, count_hash, self.library_sizes[cells]))]

    def batches(self, cells: np.ndarray) -> Iterator[Block]:
        """The cells in the order given, with sorted genes and no zeros. A block's lines are positions in `cells`."""
        for start in range(0, len(cells), BATCH):
            batch = cells[start : start + BATCH]
            indptr = np.concatenate([[0], np.cumsum(self._n_detected[batch])])
            yield Block(start, indptr, *_unpack(self._spill.read(self._starts[batch], self._sizes[batch]), indptr))

    def dense(self, cells: np.ndarray, genes: np.ndarray) -> np.ndarray:
        """The counts of these cells and genes, as float64, cells x genes."""
        column_of = np.full(len(self.gene_ids), len(genes), np.int32)  # Other genes land in a spare last column.
        column_of[genes] = np.arange(len(genes))
        counts = np.zeros((len(cells), len(genes) + 1))
        for block in self.batches(cells):
            _scatter(block.indptr, block.indices, block.data, column_of, counts[block.lines])
        return counts[:, :-1]


@kernel
def scramble(x: np.uint64) -> np.uint64:
    """Mix the bits of a 64-bit number, so that similar numbers give unrelated results."""
    x = (x ^ (x >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    return (x ^ (x >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)


@kernel
def _summarise(
    indptr: np.ndarray,
    genes: np.ndarray,
    counts: np.ndarray,
    gene_hashes: np.ndarray,
    library_sizes: np.ndarray,
    fingerprints: np.ndarray,
) -> None:
    """Compute each cell's total count, and two hashes of its counts that do not depend on the order of the genes.

    Parameters
    ----------
    indptr, genes, counts
        Cells x genes, in CSR form.
    gene_hashes : (genes,) uint64
        A hash of each gene's ID.
    library_sizes : (cells,) int64
        Set to the totals.
    fingerprints : (cells, 2) uint64
        Set to the hashes. The first is of the counts alone, and settles most ties. The second also covers their genes.
    """
    for cell in range(len(indptr) - 1):
        total, count_hash, gene_hash = 0, np.uint64(0), np.uint64(0)
        for i in range(indptr[cell], indptr[cell + 1]):
            scrambled = scramble(np.uint64(counts[i]))
            total += counts[i]
            count_hash += scrambled
            gene_hash += scramble(scrambled ^ gene_hashes[genes[i]])
        library_sizes[cell], fingerprints[cell, 0], fingerprints[cell, 1] = total, count_hash, gene_hash


@kernel
def _pack(
    indptr: np.ndarray, genes: np.ndarray, counts: np.ndarray, wanted: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Encode cells as pairs of (step from the previous gene, count).

    A number takes seven bits to the byte, lowest first. The eighth bit says that another byte follows.

    Parameters
    ----------
    indptr, genes, counts
        Cells x genes, in CSR form with sorted genes.
    wanted : (cells,) bool
        The cells to encode. The others take no bytes.

    Returns
    -------
    packed : (bytes,) uint8
    offsets : (cells + 1,) int64
        Where each cell's bytes begin, and where the last cell's end.
    """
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
def _next_number(packed: np.ndarray, position: int) -> tuple[int, int]:
    """Decode the number at a position in `_pack`'s bytes. Returns it, and the position of the next."""
    number, shift = 0, 0
    while packed[position] > 127:
        number |= (packed[position] & 127) << shift
        position, shift = position + 1, shift + 7
    return number | (np.int64(packed[position]) << shift), position + 1  # type: ignore[return-value]


@kernel
def _unpack(packed: np.ndarray, indptr: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Decode `_pack`'s bytes.

    Parameters
    ----------
    packed : (bytes,) uint8
        The bytes of some cells, end to end.
    indptr : (cells + 1,) int
        The running number of values in those cells.

    Returns
    -------
    genes : (values,) int32
    counts : (values,) int64
    """
    genes, counts = np.empty(indptr[-1], np.int32), np.empty(indptr[-1], np.int64)
    position = 0
    for cell in range(len(indptr) - 1):
        gene = 0
        for i in range(indptr[cell], indptr[cell + 1]):
            step, position = _next_number(packed, position)
            counts[i], position = _next_number(packed, position)
            gene += step
            genes[i] = gene
    return genes, counts


@kernel
def _scatter(indptr: np.ndarray, genes: np.ndarray, counts: np.ndarray, column_of: np.ndarray, out: np.ndarray) -> None:
    """Write sparse counts into a dense array.

    Parameters
    ----------
    indptr, genes, counts
        Cells x genes, in CSR form.
    column_of : (genes,) int
        Each gene's column of `out`.
    out : (cells, columns) float64
        Where the counts go. Its other entries are left as they are.
    """
    for cell in range(len(indptr) - 1):
        for i in range(indptr[cell], indptr[cell + 1]):
            out[cell, column_of[genes[i]]] = counts[i]
