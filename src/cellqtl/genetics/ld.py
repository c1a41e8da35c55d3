"""Linkage disequilibrium between variants."""

import numpy as np


def squared_correlations(dosages: np.ndarray, chosen: np.ndarray | list[int]) -> np.ndarray:
    """Variants x chosen: r^2 between each row of `dosages` (variants x donors) and the `chosen` rows.

    A missing call takes its variant's mean, as in the tests. A variant that does not vary gives NaN.
    """
    with np.errstate(invalid="ignore"):
        deviations = dosages - dosages.mean(axis=1, keepdims=True)
        # The few variants with missing calls are centred again, since skipping NaN is slow.
        has_missing = np.isnan(deviations[:, 0])
        incomplete = dosages[has_missing]
        means = np.nansum(incomplete, axis=1, keepdims=True) / np.isfinite(incomplete).sum(axis=1, keepdims=True)
        deviations[has_missing] = np.nan_to_num(incomplete - means)
        squares = np.einsum("ij,ij->i", deviations, deviations)
        return np.square(deviations @ deviations[chosen].T) / np.outer(squares, squares[chosen])
