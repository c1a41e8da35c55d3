"""Each gene's counts in single cells, normalised as SCeQTL describes, and kept on disk by sample and gene."""

import numpy as np
import scipy

from cellqtl.io.counts.blocks import Block
from cellqtl.io.counts.cell_store import CellStore
from cellqtl.io.counts.spill import Spill

_COUNT = np.dtype(np.uint32)


class GeneCounts:
    """A count is divided by its cell's factor and rounded down.

    The factor is the median, over the cell's non-zero counts, of their ratios to their genes' geometric means; those
    too are over non-zero counts.
    """

    def __init__(self, store: CellStore, cells: np.ndarray, samples: np.ndarray) -> None:
        """`cells` all have reads, and `samples` has a number for each. Samples are then known by their rank."""
        n_genes = len(store.gene_ids)
        log_sums, n_seen = np.zeros((2, n_genes))
        for block in store.batches(cells):
            log_sums += np.bincount(block.indices, np.log(block.data), n_genes)
            n_seen += np.bincount(block.indices, minlength=n_genes)
        geometric_means = np.exp(log_sums / np.maximum(n_seen, 1))

        n_cells = np.unique(samples, return_counts=True)[1]
        self._spill = Spill()
        self._starts = np.empty((len(n_cells), n_genes + 1), np.int64)
        members = np.split(cells[np.argsort(samples, kind="stable")], np.cumsum(n_cells)[:-1])
        for starts, own in zip(self._starts, members, strict=True):
            by_gene = scipy.sparse.vstack([_normalised(block, geometric_means) for block in store.batches(own)]).tocsc()
            starts[:] = self._spill.add(by_gene.data) + _COUNT.itemsize * by_gene.indptr.astype(np.int64)

    def of(self, gene: int, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gene's counts in the cells of these samples that have any, and those cells' places in `samples`."""
        starts, stops = self._starts[samples, gene], self._starts[samples, gene + 1]
        seen = self._spill.read(starts, stops - starts).view(_COUNT)
        return seen.astype(np.int64), np.repeat(np.arange(len(samples)), (stops - starts) // _COUNT.itemsize)


def _normalised(block: Block, geometric_means: np.ndarray) -> "scipy.sparse.csr_array":
    ratios = np.split(block.data / geometric_means[block.indices], block.indptr[1:-1])
    factors = np.repeat([np.median(of_cell) for of_cell in ratios], np.diff(block.indptr))
    # A quotient that should be whole must not fall short by rounding.
    counts = np.minimum(block.data / factors * (1 + 1e-9), np.iinfo(_COUNT).max).astype(_COUNT)
    return scipy.sparse.csr_array((counts, block.indices, block.indptr), shape=(len(ratios), len(geometric_means)))
