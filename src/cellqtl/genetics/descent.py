"""Identity by descent, by the method of moments of Purcell et al. (2007). Dosages are variants x donors."""

from collections.abc import Iterable

import numpy as np

_HARD_CALL_DISTANCE = 0.1


def descent_matrix(blocks: Iterable[np.ndarray], *, n_donors: int) -> np.ndarray:
    """PLINK's --genome PI_HAT: P(IBD 2) + P(IBD 1) / 2 for each pair of donors (Purcell et al. 2007).

    The shares of variants at which a pair has 0 and 1 alleles identical by state (IBS) are equated to their
    expectations, given the allele frequencies among these donors.

    Parameters
    ----------
    blocks : each (variants, donors)
        Dosages. One that is NaN or further than 0.1 from a whole number counts as missing. Variants with one allele
        or one called donor are left out.
    n_donors
        The number of columns of each block.

    Returns
    -------
    (donors, donors) PI_HAT, with 1 on the diagonal. A pair that shares no called variant gets NaN.
    """
    n_shared, n_opposite, n_equal = np.zeros((3, n_donors, n_donors))
    expected, n_variants = np.zeros(3), 0
    for block in blocks:
        # Single precision is exact for the counts of one block.
        has_copies = np.array([np.abs(block - copies) <= _HARD_CALL_DISTANCE for copies in range(3)], np.float32)
        n_by_copies = has_copies.sum(axis=2, dtype=np.float64)
        # x and y count the two alleles, as in the paper.
        x, y = 2 * n_by_copies[0] + n_by_copies[1], 2 * n_by_copies[2] + n_by_copies[1]
        usable = (x > 0) & (y > 0) & (x + y >= 4)
        none, one, two = has_copies[:, usable]
        called = none + one + two
        n_shared += called.T @ called
        n_opposite += none.T @ two
        n_equal += none.T @ none + one.T @ one + two.T @ two
        expected += _state_probabilities(x[usable], y[usable]).sum(axis=1)
        n_variants += len(called)
    if not n_variants:
        return np.full_like(n_shared, np.nan)

    n_shared[n_shared == 0] = np.nan
    opposite = (n_opposite + n_opposite.T) / n_shared
    matrix = _pi_hat(opposite, 1 - opposite - n_equal / n_shared, *expected / n_variants)
    np.fill_diagonal(matrix, np.where(np.isnan(n_shared.diagonal()), np.nan, 1))
    return matrix


def _state_probabilities(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """P(IBS 0 | IBD 0), P(IBS 1 | IBD 0) and P(IBS 1 | IBD 1), drawing without replacement from x and y alleles."""
    n = x + y
    triples = n * (n - 1) * (n - 2)
    return np.array(
        [
            2 * x * (x - 1) * y * (y - 1) / (triples * (n - 3)),
            4 * x * y * ((x - 1) * (x - 2) + (y - 1) * (y - 2)) / (triples * (n - 3)),
            2 * x * y * (n - 2) / triples,
        ]
    )


def _pi_hat(
    ibs0: np.ndarray, ibs1: np.ndarray, ibs0_if_ibd0: float, ibs1_if_ibd0: float, ibs1_if_ibd1: float
) -> np.ndarray:
    """PI_HAT from the shares of variants with IBS 0 and IBS 1.

    An IBD probability above 1 is taken as certain. Otherwise negative ones become 0, and the rest are rescaled.
    """
    ibd0 = ibs0 / ibs0_if_ibd0 if ibs0_if_ibd0 else ibs0  # only singletons: opposite homozygotes cannot occur
    ibd1 = (ibs1 - ibd0 * ibs1_if_ibd0) / ibs1_if_ibd1
    ibd2 = 1 - ibd0 - ibd1
    one, two = np.maximum(ibd1, 0), np.maximum(ibd2, 0)
    return np.select([ibd0 > 1, ibd1 > 1, ibd2 > 1], [0.0, 0.5, 1.0], (one / 2 + two) / (ibd0 + one + two))
