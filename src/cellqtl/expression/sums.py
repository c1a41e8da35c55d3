"""Raw counts summed over each sample's cells. The sums are integers, so no order of adding can change them."""

import threading

import numpy as np

from cellqtl.io.counts.blocks import Block
from cellqtl.jit import kernel


class CountSums:
    """Pseudobulk sums, to which several threads may add blocks of counts at once.

    Parameters
    ----------
    sample_of_cell : (cells,)
        Each cell's row in `totals`, or -1 to skip the cell.
    shape
        The numbers of samples and of genes.
    dtype
        The integer type of `totals`.
    by_gene
        Whether the blocks will be of genes rather than of cells. It affects only the speed.
    threads
        How many threads will call `add`.

    Attributes
    ----------
    totals : (samples, genes)
    overflowed
        If true, `totals` is wrong: start again with a wider `dtype`.
    """

    def __init__(
        self, sample_of_cell: np.ndarray, shape: tuple[int, int], *, dtype: type, by_gene: bool, threads: int
    ) -> None:
        self.totals: np.ndarray = np.zeros(shape, dtype, order="F" if by_gene else "C")
        self.overflowed = False
        self._sample_of_cell = sample_of_cell.astype(np.int32)
        # Threads share the totals, since a copy each could take gigabytes. Each lock guards some of the samples.
        self._locks = [threading.Lock() for _ in range(4 * threads)]

    def add(self, block: Block) -> None:
        """Add a block of cells or of genes to `totals`."""
        arrays = (block.indptr, block.indices, block.data)
        if block.by_gene:  # blocks that come at the same time have no gene in common
            self._check(_add_genes(*arrays, self._sample_of_cell, self.totals.T[block.lines]))
            return
        samples = self._sample_of_cell[block.lines]
        cells = np.argsort(samples)  # a sample's totals then stay in the cache
        cells = cells[samples[cells] >= 0]
        lock_of_cell = samples[cells] % len(self._locks)
        for lock in np.roll(np.unique(lock_of_cell), block.start):  # blocks start at different locks, to wait less
            with self._locks[lock]:
                self._check(_add_cells(*arrays, cells[lock_of_cell == lock], samples, self.totals))

    def _check(self, bits_used: int) -> None:
        if not 0 <= bits_used <= np.iinfo(self.totals.dtype).max:  # a sum that has wrapped round is negative
            self.overflowed = True


@kernel
def _add_cells(
    indptr: np.ndarray, genes: np.ndarray, data: np.ndarray, cells: np.ndarray, samples: np.ndarray, totals: np.ndarray
) -> int:
    """Add some of a block's cells to their samples' totals.

    Parameters
    ----------
    indptr, genes, data
        The block's counts, compressed by cell.
    cells
        The positions in the block of the cells to add.
    samples : (block's cells,)
    totals : (samples, genes)
        Updated in place.

    Returns
    -------
    The bitwise or of every total written. It shows an overflow without a branch in the loop.
    """
    bits_used = 0
    for cell in cells:
        row = totals[samples[cell]]
        for i in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):  # unsigned indices need no sign check
            gene = np.uint32(genes[i])
            total = row[gene] + np.int64(data[i])
            row[gene] = total
            bits_used |= total
    return bits_used


@kernel
def _add_genes(indptr: np.ndarray, cells: np.ndarray, data: np.ndarray, samples: np.ndarray, totals: np.ndarray) -> int:
    """Add a block of genes to the samples' totals.

    Parameters
    ----------
    indptr, cells, data
        The block's counts, compressed by gene.
    samples : (all cells,)
        Each cell's sample, or -1 to skip the cell.
    totals : (block's genes, samples)
        Updated in place.

    Returns
    -------
    The bitwise or of every total written. It shows an overflow without a branch in the loop.
    """
    bits_used = 0
    for gene in range(len(indptr) - 1):
        for i in range(np.uint64(indptr[gene]), np.uint64(indptr[gene + 1])):
            sample = samples[np.uint32(cells[i])]
            if sample >= 0:
                total = totals[gene, sample] + np.int64(data[i])
                totals[gene, sample] = total
                bits_used |= total
    return bits_used
