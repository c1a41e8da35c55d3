"""Linkage disequilibrium between pairs of variants."""

import numpy as np

from cellqtl.jit import kernel


def squared_correlations(dosages: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """r^2 between the rows `first` and `second` of `dosages` (variants x donors), pair by pair.

    A missing call takes its variant's mean, as in the tests. A variant that does not vary gives NaN.
    """
    return _squared_products(_unit_deviations(dosages), first, second)


@kernel
def _unit_deviations(dosages: np.ndarray) -> np.ndarray:
    """Each row's deviations from its mean, scaled to a length of 1."""
    deviations = np.empty(dosages.shape, np.float32)
    for row in range(len(dosages)):
        total, n_called = 0.0, 0
        for dosage in dosages[row]:
            if not np.isnan(dosage):
                total += dosage
                n_called += 1
        mean, squares = total / n_called, 0.0
        for donor, dosage in enumerate(dosages[row]):
            deviation = 0.0 if np.isnan(dosage) else dosage - mean
            deviations[row, donor] = deviation
            squares += deviation**2
        deviations[row] *= np.float32(1 / np.sqrt(squares))
    return deviations


@kernel
def _squared_products(rows: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    products = np.empty(len(first))
    for pair in range(len(first)):
        products[pair] = np.dot(rows[first[pair]], rows[second[pair]])
    return products**2
