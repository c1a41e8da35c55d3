"""Whether a gene has an eQTL in any cell type: the best of each type's own test and a test of their summed scores.

Whatever is computed from the donors' scores alone stays the same when donors are permuted in all types alike, so it may
shape the test.
"""

from functools import lru_cache

import numpy as np
import scipy  # loads its optimize only when that is used, which a run of one cell type never does
from scipy import special

from cellqtl.precision import SMALLEST_P

SUM_WEIGHT = 0.5
"""The share of the error rate that goes to the summed scores. The cell types divide the rest evenly."""
_SHRINKAGE = 0.25
"""How far the correlations among the cell types' scores are shrunk towards 0, for the weights of the sum."""
_N_DRAWS = 256


def weights_of_sum(covariance: np.ndarray) -> np.ndarray:
    """The weights with which a sum of the cell types' scores best shows an effect that is common to them.

    `covariance` (cell types x cell types) is that of the scores. A type's SD is its expected z-score per unit of
    effect. Types that share their noise count for less, and no weight is negative.
    """
    sds = np.sqrt(covariance.diagonal())
    root = np.linalg.cholesky((1 - _SHRINKAGE) * covariance / np.outer(sds, sds) + _SHRINKAGE * np.eye(len(sds)))
    return scipy.optimize.nnls(root.T, np.linalg.solve(root, sds / sds.max()))[0] / sds


def joint_p(p_sum: float, p_types: np.ndarray, covariance: np.ndarray, n_tests: float) -> tuple[float, bool]:
    """A gene's p-value for an eQTL in any cell type, and whether the summed scores gave the strongest evidence.

    Parameters
    ----------
    p_sum
        The gene-level p-value of the sum that `weights_of_sum` gives.
    p_types : (cell types,)
        Each type's own gene-level p-value.
    covariance : (cell types, cell types)
        That of the types' scores.
    n_tests
        About how many independent variants the gene's window amounts to.
    """
    n_types = len(p_types)
    to_tests = np.vstack([weights_of_sum(covariance), np.eye(n_types)])
    p = np.append(p_sum, p_types)
    weights = np.append(SUM_WEIGHT, np.full(n_types, (1 - SUM_WEIGHT) / n_types))
    return best_of_tests(p, weights, to_tests @ covariance @ to_tests.T, n_tests), bool(np.argmin(p / weights) == 0)


def best_of_tests(p: np.ndarray, weights: np.ndarray, covariance: np.ndarray, n_tests: float) -> float:
    """The chance under the null hypothesis that the smallest p / weight of several gene-level tests is as small.

    That smallest value is the weighted Bonferroni p-value. It adds up the tests' chances to pass, and so counts a
    variant that passes in three tests three times. How many pass together is found by drawing a variant's z-scores,
    given that one of them passes.

    Parameters
    ----------
    p, weights : (tests,)
        The weights sum to 1.
    covariance : (tests, tests)
        That of the tests' scores at any one variant.
    n_tests
        About how many independent variants each test is over.
    """
    bonferroni = float(np.min(p / weights))
    if bonferroni * weights.max() >= 1:
        return 1.0
    variant_p = -np.expm1(np.log1p(-np.maximum(bonferroni * weights, SMALLEST_P)) / n_tests)
    sds = np.sqrt(covariance.diagonal())
    correlation = covariance / np.outer(sds, sds)
    normals, uniforms = _fixed_draws(len(p))
    z = normals @ np.linalg.cholesky(correlation + 1e-9 * np.eye(len(p))).T

    # Each test passes in its share of the draws. Its z-score is drawn from its tail, and the others follow it.
    draw = np.arange(_N_DRAWS)
    passing = np.searchsorted(np.cumsum(variant_p) / variant_p.sum(), (draw + 0.5) / _N_DRAWS)
    in_tail = -special.ndtri(variant_p[passing] / 2 * uniforms)
    z += (in_tail - z[draw, passing])[:, None] * correlation[passing]
    n_passing = np.maximum((np.abs(z) >= -special.ndtri(variant_p / 2)).sum(axis=1), 1)
    any_passes = min(variant_p.sum() * np.mean(1 / n_passing), 1 - 1e-9)
    p_joint = -np.expm1(n_tests * np.log1p(-any_passes))
    return float(np.clip(p_joint, max(p.min(), SMALLEST_P), max(bonferroni, SMALLEST_P)))


@lru_cache(maxsize=64)
def _fixed_draws(n_tests: int) -> tuple[np.ndarray, np.ndarray]:
    """Normal numbers (draws x tests) and uniform ones (draws). They serve to integrate, so all genes share them."""
    generator = np.random.default_rng(0)
    uniforms = (generator.permutation(_N_DRAWS) + 0.5) / _N_DRAWS
    return generator.standard_normal((_N_DRAWS, n_tests)), uniforms
