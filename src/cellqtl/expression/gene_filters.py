"""Which genes are expressed well enough, or vary enough, to test."""

import numpy as np

from cellqtl.expression.averages import scaled_moments
from cellqtl.io.counts.cell_store import CellStore


def gene_status(counts: np.ndarray, *, min_detected: float, min_mean_count: float) -> np.ndarray:
    """For each gene of `counts` (genes x samples), "" if it passes, or else the reason why not."""
    n_genes, n_samples = counts.shape
    status = np.full(n_genes, "" if n_samples else "no_samples", object)
    if n_samples:
        detected = np.count_nonzero(counts, axis=1) / n_samples
        status[(detected < min_detected) | (counts.sum(axis=1) / n_samples < min_mean_count)] = "low_expression"
        status[detected == 0] = "not_expressed"
    return status


def low_cv2(store: CellStore, cells: np.ndarray, *, top: float) -> np.ndarray:
    """Which genes with reads are outside the `top` share of them by variance / mean^2 of count / library size.

    Genes tied at the cut are all kept.
    """
    means, variances = scaled_moments(store, cells, 1 / store.library_sizes[cells])
    low = means > 0
    cv2 = variances[low] / means[low] ** 2
    low[low] = cv2 < np.sort(cv2)[-max(round(top * len(cv2)), 1)]
    return low
