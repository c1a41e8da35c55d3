"""Sufficient statistics for fitting a negative binomial to each gene, gathered in one pass over the cells.

A gene's log likelihood has two sorts of term. One depends on a cell's count alone, so a tally of the counts serves.
The other is a smooth function of the cell's depth, times 1, the count or its square. Cubic interpolation turns its sum
over cells into a sum over a grid of depths, the nodes. So the cost of fitting does not depend on the number of cells.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy
from scipy.special import digamma, zeta

from cellqtl.io.counts.blocks import Block
from cellqtl.io.counts.cell_store import CellStore
from cellqtl.jit import kernel

N_NODES = 128
_SMALL = 64  # counts under this are tallied in a table


@dataclass(frozen=True)
class CountSummary:
    """The sufficient statistics of some genes. Row i is about the store's gene `genes[i]`."""

    genes: np.ndarray
    nodes: np.ndarray
    """The grid of log depths."""
    cells: np.ndarray
    """The summed interpolation weights of the cells at each node."""
    counts: np.ndarray
    squares: np.ndarray
    """`counts` and `squares` are the weighted sums of the counts and of their squares, genes x nodes."""
    tally: np.ndarray
    """Three rows: a gene's row, a positive count, and the number of cells that have it."""

    def take(self, rows: np.ndarray) -> "CountSummary":
        """The summary of the genes in these rows."""
        new_row = np.full(len(self.genes), -1)
        new_row[rows] = np.arange(len(rows))
        tally = self.tally[:, new_row[self.tally[0]] >= 0]
        tally[0] = new_row[tally[0]]
        return CountSummary(self.genes[rows], self.nodes, self.cells, self.counts[rows], self.squares[rows], tally)

    def total(self, term: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        """For each gene, the sum of `term(row, count)` over its positive counts."""
        rows, counts, n_cells = self.tally
        return np.bincount(rows, n_cells * term(rows, counts), minlength=len(self.genes))

    def size_slope(self, sizes: np.ndarray, means: np.ndarray) -> np.ndarray:
        """The log likelihood's derivative in each gene's size. `means` is genes x nodes."""
        size = sizes[:, None]
        smooth = (self.cells * means - self.counts) / (means + size) - self.cells * np.log1p(means / size)
        return self.total(lambda row, count: digamma(sizes[row] + count) - digamma(sizes[row])) + smooth.sum(axis=1)

    def size_curvature(self, sizes: np.ndarray, means: np.ndarray) -> np.ndarray:
        """The log likelihood's second derivative in each gene's size. `means` is genes x nodes."""
        size = sizes[:, None]
        smooth = (self.cells * means**2 / size + self.counts) / (means + size) ** 2
        return self.total(lambda row, count: zeta(2, sizes[row] + count) - zeta(2, sizes[row])) + smooth.sum(axis=1)


def summarise_counts(store: CellStore, cells: np.ndarray, depths: np.ndarray) -> CountSummary:
    """Summarise all genes in `cells`, whose log depths are `depths`.

    Genes are sorted by ID, so that their order in the input cannot change a later sum.
    """
    step = max(np.ptp(depths), 1e-3) / (N_NODES - 1)
    position = (depths - depths.min()) / step
    # Each cell is spread over four neighbouring nodes, from `first` on, with Lagrange's weights.
    first = np.clip(position.astype(np.int64) - 1, 0, N_NODES - 4)
    a, b, c, d = (position - first - node for node in range(4))
    weights = np.stack([-b * c * d / 6, a * c * d / 2, -a * b * d / 2, a * b * c / 6], axis=1)

    genes = np.argsort(store.gene_ids.astype(str), kind="stable")
    row_of_gene = np.argsort(genes)
    sums = np.zeros((len(genes), N_NODES, 2))
    small = np.zeros((len(genes), _SMALL), np.int64)
    large = scipy.sparse.csr_array((len(genes), store.library_sizes[cells].max() + 1), dtype=np.int64)
    for block in store.batches(cells):
        rows = row_of_gene[block.indices]
        _add_cells(block, rows, first[block.lines], weights[block.lines], sums, small)
        is_large = block.data >= _SMALL
        entries = (rows[is_large], block.data[is_large])
        large = large + scipy.sparse.csr_array((np.ones_like(rows[is_large]), entries), shape=large.shape)
    tally = np.concatenate([scipy.sparse.find(small), scipy.sparse.find(large)], axis=1, dtype=np.int64)
    return CountSummary(
        genes=genes,
        nodes=depths.min() + step * np.arange(N_NODES),
        cells=np.bincount((first[:, None] + np.arange(4)).ravel(), weights.ravel(), minlength=N_NODES),
        counts=sums[:, :, 0],
        squares=sums[:, :, 1],
        tally=tally[:, np.lexsort((tally[1], tally[0]))],
    )


@kernel
def _add_cells(
    block: Block, rows: np.ndarray, first: np.ndarray, weights: np.ndarray, sums: np.ndarray, small: np.ndarray
) -> None:
    """Add a block of cells to `sums` and `small`, in place.

    Parameters
    ----------
    rows : (stored counts,)
        For each of the block's counts, its gene's row in the summary.
    first : (cells,)
        The first of each cell's four nodes.
    weights : (cells, 4)
        The interpolation weights at those nodes.
    sums : (genes, nodes, 2)
        Weighted sums of the counts and of their squares.
    small : (genes, _SMALL)
        The number of cells with each small count.
    """
    for cell in range(len(first)):
        for i in range(block.indptr[cell], block.indptr[cell + 1]):
            row, count = rows[i], block.data[i]
            if count < _SMALL:
                small[row, count] += 1
            for node in range(4):
                weighted = weights[cell, node] * count
                sums[row, first[cell] + node, 0] += weighted
                sums[row, first[cell] + node, 1] += weighted * count
