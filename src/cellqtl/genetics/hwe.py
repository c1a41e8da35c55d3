"""The exact test of Hardy-Weinberg equilibrium (Wigginton, Cutler and Abecasis 2005).

Counts are arrays of variants x 3: donors with 0, 1 and 2 copies. Given a variant's allele counts a and b in n donors,
h heterozygotes have the probability  2^h n! a! b! / ( h! ((a-h)/2)! ((b-h)/2)! (2n)! ).
"""

import math
from functools import lru_cache

import numpy as np

from cellqtl.jit import kernel

# Outcomes whose log probabilities are this close are equally likely, and differ only by rounding.
_TIE = 1e-8


def hwe_p_values(counts: np.ndarray) -> np.ndarray:
    """The chance of an outcome no more likely than the one seen: PLINK's --hardy, without mid-p."""
    counts = np.ascontiguousarray(counts, dtype=np.int64)
    log_factorial = _log_factorials(counts)
    relative = _relative_tails(counts, log_factorial)
    return np.minimum(np.exp(_log_probabilities(counts, log_factorial) + np.log(relative)), 1.0)


def fails_hwe(counts: np.ndarray, *, threshold: float) -> np.ndarray:
    """Whether each p-value is below the threshold."""
    # A p-value is at least the observed outcome's own probability, which settles nearly every variant.
    fails = _log_probabilities(counts, _log_factorials(counts)) < math.log(threshold)
    if fails.any():
        fails[fails] = hwe_p_values(counts[fails]) < threshold
    return fails


def _log_factorials(counts: np.ndarray) -> np.ndarray:
    n_alleles = 2 * int((counts[:, 0] + counts[:, 1] + counts[:, 2]).max(initial=0))
    return _log_factorial_table(1 << n_alleles.bit_length())


@lru_cache(maxsize=4)
def _log_factorial_table(size: int) -> np.ndarray:
    return np.array([math.lgamma(k + 1) for k in range(size)])


def _log_probabilities(counts: np.ndarray, log_factorial: np.ndarray) -> np.ndarray:
    none, one, two = counts.T.astype(np.intp)
    n = none + one + two
    margins = log_factorial[n] + log_factorial[2 * none + one] + log_factorial[2 * two + one] - log_factorial[2 * n]
    return margins + one * math.log(2) - log_factorial[one] - log_factorial[none] - log_factorial[two]


@kernel
def _relative_tails(counts: np.ndarray, log_factorial: np.ndarray) -> np.ndarray:
    """Each p-value over the probability of the observed outcome, a ratio that cannot underflow.

    Parameters
    ----------
    counts : (variants, 3)
    log_factorial
        ln k! for every k up to the number of alleles.

    Returns
    -------
    (variants,) ratios of 1 or more.
    """
    tails = np.empty(len(counts))
    for i in range(len(counts)):
        none, one, two = counts[i, 0], counts[i, 1], counts[i, 2]
        observed = log_factorial[none] + log_factorial[one] + log_factorial[two]
        total = 0.0
        # A step turns one homozygote of each kind into two heterozygotes.
        for step in range(-(one // 2), min(none, two) + 1):
            other = log_factorial[none - step] + log_factorial[one + 2 * step] + log_factorial[two - step]
            log_ratio = 2 * step * math.log(2.0) + observed - other
            if log_ratio < _TIE:
                total += math.exp(log_ratio)
        tails[i] = total
    return tails
