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
"""The beta law is fitted to this share of the permutations. Fitted to all, it makes small p-values far too large."""
_FEWEST_COUNTED = 5
"""The permutations vouch for a p-value if at least so many of them would reach it."""
_FIRST_SHAPES = np.arange(0.05, 1.151, 0.01)
"""The first shape tends to 1 in the far tail. The cap keeps a sparse gene's bounded null from giving tiny p-values."""


def distance_penalties(distances: np.ndarray, frequencies: np.ndarray | float) -> np.ndarray:
    """-2 log w, for weights w relative to the largest: a peak at the TSS on a plateau, times the heterozygosity.

    At a given effect, a rare allele is less likely to show. Below 5% that counts no further.
    """
    distances = np.abs(distances)
    place = (1 + distances / _DISTANCE_SCALE) ** -_DISTANCE_POWER + _PLATEAU / (1 + (distances / _PLATEAU_REACH) ** 6)
    frequencies = np.clip(frequencies, _LEAST_FREQUENCY, 1 - _LEAST_FREQUENCY)
    penalties = -2 * np.log(place * frequencies * (1 - frequencies))
    return penalties - penalties.min()


class NullDistribution:
    """Counts permutations in the bulk, and follows a beta law in the tail.

    The law is that of the statistic's chi-square tail probability: for `min-p`, the smallest p-value of the window.
    """

    def __init__(self, permuted_statistics: np.ndarray) -> None:
        self.ascending = np.sort(permuted_statistics)
        self.least_counted = _FEWEST_COUNTED / len(self.ascending)
        """A smaller p-value is an extrapolation."""
        n_in_tail = int(TAIL_SHARE * len(self.ascending))
        self.tail_start = self.ascending[-n_in_tail - 1]
        tail_share = (n_in_tail + 1) / (len(self.ascending) + 1)
        tails = chi_square_tail(self.ascending[-n_in_tail - 1 :]).clip(_UNDERFLOW, 1 - 1e-9)
        # Each first shape is paired with a second that gives the tail about its share; the likelihood picks the pair.
        first = _FIRST_SHAPES
        second = np.maximum(_gamma_quantiles(tail_share) / -np.log1p(-tails[0]) + (1 - first) / 2, 1e-3)
        masses = special.betainc(first, second, tails[0])
        likelihood = first * np.log(tails[1:]).mean() + second * np.log1p(-tails[1:]).mean()
        best = np.argmax(likelihood - special.betaln(first, second) - np.log(masses))
        self.shapes, self.scale = (first[best], second[best]), tail_share / masses[best]
        self.fits = tails[0] > _UNDERFLOW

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
        return np.minimum(self.n_tests * chi_square_tail(statistics), 1)


@lru_cache(maxsize=4)
def _gamma_quantiles(probability: float) -> np.ndarray:
    return special.gammaincinv(_FIRST_SHAPES, probability)


def chi_square_tail(statistics: np.ndarray) -> np.ndarray:
    return special.erfc(np.sqrt(np.maximum(statistics, 0) / 2))
