"""The noise of a gene's z-scores in its cell types, with the allowances that few donors and sparse counts need."""

import numpy as np
from scipy import special

from cellqtl.precision import SMALLEST_P

LEAST_NOISE = 0.02
"""In every direction, at least this share of the scores' variance counts as noise."""


def largest_z(p_values: np.ndarray, n_donors: np.ndarray) -> np.ndarray:
    """The t statistics that have these p-values. Each is the most that a type's own lead may claim.

    The p-values are the gene-level ones times the leads' weights, as by Bonferroni. In a sparse gene, a variant that
    the few expressing donors happen to carry fits far better than is rare. The run's permutations allow for that.
    """
    z2 = np.square(special.ndtri(np.clip(p_values, SMALLEST_P, 0.01) / 2))
    return np.sqrt(n_donors * np.expm1(np.minimum(z2 / np.maximum(n_donors - 2.5, 1), 10)))


def noise_covariance(correlation: np.ndarray, z: np.ndarray, shares_of_donors: np.ndarray) -> tuple[np.ndarray, float]:
    """The covariance of the z-scores' noise, and how many donors it rests on.

    It is the scores' `correlation` less what the lead, with its `z`, explains. That estimate is too small in some
    directions if the cell types are many for the donors. So a made-up donor is added for each type, in whom all types
    correlate alike.
    """
    n_types, overlaps = len(z), shares_of_donors @ shares_of_donors.T
    explained = np.outer(z, z) * overlaps
    values, vectors = np.linalg.eigh(correlation - explained)
    residual = (vectors * np.maximum(values, LEAST_NOISE)) @ vectors.T
    sds = np.sqrt(residual.diagonal())
    products = np.outer(sds, sds)
    mean_correlation = max((np.sum(residual / products) - n_types) / max(n_types * (n_types - 1), 1), 0)
    made_up = products * (mean_correlation + (1 - mean_correlation) * np.eye(n_types))
    covariance = residual + made_up * n_types * overlaps.mean()
    precision = np.linalg.inv(covariance)
    return covariance, (z @ precision @ z + 1e-9) / (np.sum(precision * explained) + 1e-9 * overlaps.mean())


def overstatement(z: np.ndarray, covariance: np.ndarray, n_donors: float) -> np.ndarray:
    """By how much a normal likelihood overstates each variant's log evidence against no effect.

    The noise is only estimated, so `z` (cell types x variants) has a t distribution, whose tail is heavier.
    """
    excess = np.maximum((z * np.linalg.solve(covariance, z)).sum(axis=0) - len(z), 0)
    return (excess - max(n_donors - 2, 1) * np.log1p(excess / n_donors)) / 2
