"""All that a negative binomial fit needs to know of the cells, gathered in one pass.

The likelihood of a gene is made of two kinds of sum over cells. One depends on the counts alone, so a tally of them
serves. The other is a smooth function of the cell's depth, times 1, the count or its square. Cubic interpolation turns
that into a sum over a grid of depths, so the cost of fitting does not depend on the number of cells.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy
from scipy.special import digamma, zeta

from cellqtl.io.counts.cell_store import CellStore
from cellqtl.jit import kernel

N_NODES = 128
_SMALL = 64  # counts under this are tallied in a table


@dataclass(frozen=True)
class CountSummary:
    """Row i is about the store's gene `genes[i]`."""

    genes: np.ndarray
    nodes: np.ndarray
    """The grid of depths."""
    cells: np.ndarray
    """The number of cells at each node."""
    counts: np.ndarray
    squares: np.ndarray
    """The summed counts and squared counts, genes x nodes."""
    tally: np.ndarray
    """Three rows: a gene's row, a positive count, and the number of cells that have it."""

    def take(self, rows: np.ndarray) -> "CountSummary":
        place = np.full(len(self.genes), -1)
        place[rows] = np.arange(len(rows))
        tally = self.tally[:, place[self.tally[0]] >= 0]
        tally[0] = place[tally[0]]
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
        """The second derivative."""
        size = sizes[:, None]
        smooth = (self.cells * means**2 / size + self.counts) / (means + size) ** 2
        return self.total(lambda row, count: zeta(2, sizes[row] + count) - zeta(2, sizes[row])) + smooth.sum(axis=1)


def summarise_counts(store: CellStore, cells: np.ndarray, depths: np.ndarray) -> CountSummary:
    """`depths` has a logarithm for each cell. Genes are sorted by ID, so that no later sum can tell their order."""
    step = max(np.ptp(depths), 1e-3) / (N_NODES - 1)
    position = (depths - depths.min()) / step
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
        _add_cells(block.indptr, rows, block.data, first[block.lines], weights[block.lines], sums, small)
        beyond = block.data >= _SMALL
        places = (rows[beyond], block.data[beyond])
        large += scipy.sparse.csr_array((np.ones_like(rows[beyond]), places), shape=large.shape)
    large = large.tocoo()
    of_large = np.stack([large.row, large.col, large.data])
    tally = np.concatenate([np.stack([*np.nonzero(small), small[small > 0]]), of_large], axis=1)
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
    indptr: np.ndarray,
    rows: np.ndarray,
    counts: np.ndarray,
    first: np.ndarray,
    weights: np.ndarray,
    sums: np.ndarray,
    small: np.ndarray,
) -> None:
    for cell in range(len(first)):
        for i in range(indptr[cell], indptr[cell + 1]):
            row, count = rows[i], counts[i]
            if count < _SMALL:
                small[row, count] += 1
            for node in range(4):
                share = weights[cell, node] * count
                sums[row, first[cell] + node, 0] += share
                sums[row, first[cell] + node, 1] += share * count
