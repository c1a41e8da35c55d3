"""Relationship matrices, LD pruning and genotype PCs. Dosages are variants x donors, with NaN for missing."""

from collections.abc import Iterable

import numpy as np

_PRUNING_BLOCK = 64
# Hard calls can give exactly the threshold; rounding, which depends on the counted allele, must not decide then.
_TIE = 1e-9


def relationship_matrix(blocks: Iterable[np.ndarray], *, n_donors: int) -> np.ndarray:
    """PLINK's --make-rel: the mean of (g_i - 2f)(g_k - 2f) / (2f(1 - f)) over the variants called in both donors.

    g is a donor's dosage, and f the allele frequency among these donors.

    Parameters
    ----------
    blocks : each (variants, donors)
        Dosages. Variants with only one allele are left out.
    n_donors
        The number of columns of each block.

    Returns
    -------
    (donors, donors) relationships. A pair that shares no called variant gets NaN. With missing calls, eigenvalues can
    be slightly negative.
    """
    products = np.zeros((n_donors, n_donors))
    n_shared = np.zeros((n_donors, n_donors))
    for block in blocks:
        scaled, varies = standardised(block)
        products += scaled.T @ scaled

        called = ~np.isnan(block[varies])
        incomplete = called[~called.all(axis=1)].astype(np.float64)
        n_shared += len(called) - len(incomplete)
        if len(incomplete):
            n_shared += incomplete.T @ incomplete
    return np.divide(products, n_shared, out=np.full_like(products, np.nan), where=n_shared > 0)


def standardised(dosages: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(g - 2f) / sqrt(2f(1 - f)) of the variants that have both alleles, with 0 for a missing call; and which have."""
    centred, mean = _centre(dosages)
    variance = mean * (1 - mean / 2)
    varies = variance > 0
    return centred[varies] / np.sqrt(variance[varies, None]), varies


def prune_by_ld(dosages: np.ndarray, *, max_r2: float = 0.2, window: int = 50) -> np.ndarray:
    """Prune variants by linkage disequilibrium, from the first to the last.

    Parameters
    ----------
    dosages : (variants, donors)
        One chromosome's variants in order. Missing calls count as the mean.
    max_r2, window
        A variant is dropped if its r^2 with a kept one at most `window` rows before it exceeds `max_r2`.

    Returns
    -------
    The rows that are kept. Constant variants never are.
    """
    centred, _ = _centre(dosages)
    norms = np.linalg.norm(centred, axis=1)
    keep = norms > 0
    scaled = centred / np.where(keep, norms, 1)[:, None]
    for start in range(0, len(scaled), _PRUNING_BLOCK):
        rows = start + np.flatnonzero(keep[start : start + _PRUNING_BLOCK])
        is_unlinked = (scaled[rows] @ scaled[start : start + _PRUNING_BLOCK + window].T) ** 2 <= max_r2 + _TIE
        for row, unlinked in zip(rows.tolist(), is_unlinked, strict=True):
            if keep[row]:
                keep[row + 1 : row + 1 + window] &= unlinked[row + 1 - start : row + 1 - start + window]
    return np.flatnonzero(keep)


def genotype_pcs(kinship: np.ndarray, n_components: int) -> np.ndarray:
    """Genotype principal components, as PLINK's --pca: the leading eigenvectors of the relationship matrix.

    Parameters
    ----------
    kinship : (donors, donors)
        It is centred first, so it may be some donors' rows and columns of a larger matrix.
    n_components
        Fewer than the donors.

    Returns
    -------
    (donors, components) eigenvectors of length 1, each with its largest entry positive.
    """
    means = kinship.mean(axis=0)
    _, vectors = np.linalg.eigh(kinship - means - means[:, None] + means.mean())
    leading = vectors[:, ::-1][:, :n_components]
    return leading * np.sign(leading[np.abs(leading).argmax(axis=0), np.arange(n_components)])


def _centre(dosages: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Deviations from each row's mean, 0 where missing; and the means."""
    missing = np.isnan(dosages)
    centred = dosages.astype(np.float64)
    centred[missing] = 0
    mean = centred.sum(axis=1) / np.maximum(dosages.shape[1] - missing.sum(axis=1), 1)
    centred -= mean[:, None]
    centred[missing] = 0
    return centred, mean
