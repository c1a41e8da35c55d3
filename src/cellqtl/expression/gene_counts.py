"""Each gene's counts in single cells, normalised as SCeQTL describes, and kept on disk by sample and gene."""

import numpy as np
import scipy

from cellqtl.io.counts.blocks import Block
from cellqtl.io.counts.cell_store import CellStore
from cellqtl.io.counts.spill import ScratchFile

_COUNT = np.dtype(np.uint32)


class GeneCounts:
    """Each cell's counts, divided by the cell's size factor and rounded down.

    The factor is the median, over the cell's non-zero counts, of their ratios to their genes' geometric means. The
    geometric means too are over non-zero counts.

    Parameters
    ----------
    store
        The raw counts.
    cells : (cells,)
        Cells that all have reads.
    samples : (cells,)
        Each cell's sample. From here on, samples are numbered from 0 in ascending order of these values.
    """

    def __init__(self, store: CellStore, cells: np.ndarray, samples: np.ndarray) -> None:
        n_genes = len(store.gene_ids)
        log_sums, n_detected = np.zeros((2, n_genes))
        for block in store.batches(cells):
            log_sums += np.bincount(block.indices, np.log(block.data), n_genes)
            n_detected += np.bincount(block.indices, minlength=n_genes)
        geometric_means = np.exp(log_sums / np.maximum(n_detected, 1))

        n_cells = np.unique(samples, return_counts=True)[1]
        self._spill = ScratchFile()
        self._starts = np.empty((len(n_cells), n_genes + 1), np.int64)
        cells_by_sample = np.split(cells[np.argsort(samples, kind="stable")], np.cumsum(n_cells)[:-1])
        for sample, blocks in enumerate(map(store.batches, cells_by_sample)):
            by_gene = scipy.sparse.vstack([_normalised(block, geometric_means) for block in blocks]).tocsc()
            self._starts[sample] = self._spill.add(by_gene.data) + _COUNT.itemsize * by_gene.indptr.astype(np.int64)

    def of(self, gene: int, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One gene's counts in the cells of `samples`.

        Returns
        -------
        The counts of the cells that have reads of the gene; and for each, the position of its sample in `samples`.
        """
        starts, stops = self._starts[samples, gene], self._starts[samples, gene + 1]
        counts = self._spill.read(starts, stops - starts).view(_COUNT)
        return counts.astype(np.int64), np.repeat(np.arange(len(samples)), (stops - starts) // _COUNT.itemsize)


def _normalised(block: Block, geometric_means: np.ndarray) -> "scipy.sparse.csr_array":
    ratios = np.split(block.data / geometric_means[block.indices], block.indptr[1:-1])
    factors = np.repeat([np.median(cell_ratios) for cell_ratios in ratios], np.diff(block.indptr))
    # A quotient that should be whole must not fall short by rounding.
    counts = np.minimum(block.data / factors * (1 + 1e-9), np.iinfo(_COUNT).max).astype(_COUNT)
    return scipy.sparse.csr_array((counts, block.indices, block.indptr), shape=(len(ratios), len(geometric_means)))
