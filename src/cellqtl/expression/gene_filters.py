"""Which genes are expressed well enough, or vary enough, to test."""

import numpy as np

from cellqtl.expression.averages import scaled_moments
from cellqtl.io.counts.cell_store import CellStore


def gene_status(counts: np.ndarray, *, min_detected: float, min_mean_count: float) -> np.ndarray:
    """Filter genes by their expression.

    Parameters
    ----------
    counts : (genes, samples)
        Summed counts.
    min_detected
        The least share of samples with reads of the gene.
    min_mean_count
        The least mean count in a sample.

    Returns
    -------
    (genes,) "" for a gene that passes; otherwise `no_samples`, `not_expressed` or `low_expression`.
    """
    if not counts.shape[1]:
        return np.full(len(counts), "no_samples", object)
    detected = np.count_nonzero(counts, axis=1) / counts.shape[1]
    is_low = (detected < min_detected) | (counts.sum(axis=1) / counts.shape[1] < min_mean_count)
    return np.select([detected == 0, is_low], ["not_expressed", "low_expression"], "").astype(object)


def low_cv2(store: CellStore, cells: np.ndarray, *, top: float) -> np.ndarray:
    """Filter genes by their squared coefficient of variation (CV^2) across cells, of count / library size.

    Parameters
    ----------
    store
        The counts.
    cells : (cells,)
        Cells that all have reads.
    top
        The share of the expressed genes to keep. Genes tied at the cut are all kept.

    Returns
    -------
    (genes,) True for an expressed gene outside that share.
    """
    means, variances = scaled_moments(store, cells, 1 / store.library_sizes[cells])
    expressed = means > 0
    cv2 = variances / np.where(expressed, means, 1) ** 2
    n_kept = max(round(top * np.count_nonzero(expressed)), 1)
    return expressed & (cv2 < np.sort(cv2[expressed])[-n_kept])
