"""The gene-level statistic, and its distribution under the null."""

from functools import lru_cache

import numpy as np
from scipy import special

_DISTANCE_SCALE = 10_000
_DISTANCE_POWER = 1.7
_PLATEAU, _PLATEAU_REACH = 0.1, 100_000
_LEAST_FREQUENCY = 0.05
_UNDERFLOW = 1e-100
TAIL_SHARE = 0.25
"""The beta distribution is fitted to this share of the permutations. Fitted to all, it overstates small p-values."""
_FEWEST_COUNTED = 5
"""A p-value counts as observed, and not extrapolated, if at least this many permutations would reach it."""
_FIRST_SHAPES = np.arange(0.05, 1.151, 0.01)
"""The first shape tends to 1 in the far tail. The cap keeps a sparse gene's bounded null from giving tiny p-values."""


def distance_penalties(distances: np.ndarray, frequencies: np.ndarray | float) -> np.ndarray:
    """What each variant's z^2 loses for being a less likely eQTL: -2 log w, for weights w relative to the largest.

    The weight is a peak at the TSS on a plateau, times the heterozygosity: at a given effect, a rare allele is less
    likely to show. Frequencies below 5% count as 5%.

    Parameters
    ----------
    distances : (variants,)
        To the TSS, in base pairs, of either sign.
    frequencies : (variants,) or a number
        Those of either allele.

    Returns
    -------
    (variants,), of which the smallest is 0.
    """
    distances = np.abs(distances)
    by_distance = (1 + distances / _DISTANCE_SCALE) ** -_DISTANCE_POWER + _PLATEAU / (
        1 + (distances / _PLATEAU_REACH) ** 6
    )
    frequencies = np.clip(frequencies, _LEAST_FREQUENCY, 1 - _LEAST_FREQUENCY)
    penalties = -2 * np.log(by_distance * frequencies * (1 - frequencies))
    return penalties - penalties.min()


class NullDistribution:
    """The null distribution of a gene-level statistic. It counts permutations in the bulk, and fits the tail.

    In the tail, the statistic's chi-square p-value follows a beta distribution. For `min-p`, that is the smallest
    p-value of the window, as in FastQTL.

    Parameters
    ----------
    permuted_statistics : (permutations,)
        The gene's statistic under each permutation.
    """

    def __init__(self, permuted_statistics: np.ndarray) -> None:
        self.ascending = np.sort(permuted_statistics)
        self.least_counted = _FEWEST_COUNTED / len(self.ascending)
        """The smallest p-value that is not an extrapolation."""
        n_in_tail = int(TAIL_SHARE * len(self.ascending))
        self.tail_start = self.ascending[-n_in_tail - 1]
        tail_share = (n_in_tail + 1) / (len(self.ascending) + 1)
        p_values = chi_square_tail(self.ascending[-n_in_tail - 1 :]).clip(_UNDERFLOW, 1 - 1e-9)
        # Each first shape is paired with a second that gives the tail about its share; the likelihood picks the pair.
        first = _FIRST_SHAPES
        second = np.maximum(_gamma_quantiles(tail_share) / -np.log1p(-p_values[0]) + (1 - first) / 2, 1e-3)
        tail_masses = special.betainc(first, second, p_values[0])
        likelihood = first * np.log(p_values[1:]).mean() + second * np.log1p(-p_values[1:]).mean()
        best = np.argmax(likelihood - special.betaln(first, second) - np.log(tail_masses))
        self.shapes, self.scale = (first[best], second[best]), tail_share / tail_masses[best]
        self.fits = p_values[0] > _UNDERFLOW

    def p_value(self, statistics: np.ndarray) -> np.ndarray:
        """The chance that a null gene's statistic is at least as large."""
        counted = 1 - np.searchsorted(self.ascending, statistics) / (len(self.ascending) + 1)
        fitted = self.scale * special.betainc(*self.shapes, chi_square_tail(statistics))
        return np.where((statistics > self.tail_start) & self.fits, fitted, counted)


class BonferroniBound:
    """Stands in for a `NullDistribution` without permutations. Each variant counts by its weight, whatever its LD."""

    def __init__(self, penalties: np.ndarray) -> None:
        self.n_tests = np.exp(-penalties / 2).sum()
        self.tail_start = 2 * special.erfcinv(TAIL_SHARE / self.n_tests) ** 2

    def p_value(self, statistics: np.ndarray) -> np.ndarray:
        """An upper bound on the chance that a null gene's statistic is at least as large."""
        return np.minimum(self.n_tests * chi_square_tail(statistics), 1)


@lru_cache(maxsize=4)
def _gamma_quantiles(probability: float) -> np.ndarray:
    """The quantile of the gamma distribution with each first shape. A beta distribution tends to it, up to scale."""
    return special.gammaincinv(_FIRST_SHAPES, probability)


def chi_square_tail(statistics: np.ndarray) -> np.ndarray:
    """The upper tail of the chi-square distribution with one degree of freedom."""
    return special.erfc(np.sqrt(np.maximum(statistics, 0) / 2))
