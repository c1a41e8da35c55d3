"""The greatest statistic of a window when the families' contributions to its scores get random signs.

A product with a matrix of signs needs no multiplication. For a few families, all the sums that their signs can give are
tabulated, and each draw looks its own up: the method of the Four Russians (Arlazarov et al. 1970).
"""

import numpy as np

from cellqtl.association import simd
from cellqtl.jit import kernel

_WIDTH = simd.TILE_BYTES // 4
"""The variants that are summed together."""
_BITS = 5
"""The families of a group, which has a table."""
_GROUPS = 4
"""The groups whose tables are used together, and so should stay in the processor's cache."""


def random_signs(generator: np.random.Generator, n_draws: int, n_families: int) -> np.ndarray:
    """Draws x families: whether a sign is positive. It is a quicker `generator.random(shape, np.float32) >= 0.5`."""
    halves = generator.bit_generator.random_raw((n_draws * n_families + 1) // 2).view(np.int32)
    return (halves[: n_draws * n_families] < 0).reshape(n_draws, n_families)


class SignFlips:
    """Each draw's greatest statistic among the variants so far, as `maxima`. `is_positive` is draws x families."""

    def __init__(self, is_positive: np.ndarray) -> None:
        self._codes = _codes(is_positive)
        self._maxima = simd.aligned_zeros((len(is_positive), _WIDTH), np.float32)
        self._maxima.fill(-np.inf)
        self._tables = simd.aligned_empty((_GROUPS << _BITS, _WIDTH), np.float32)

    @property
    def maxima(self) -> np.ndarray:
        return self._maxima.max(axis=1)

    def add(self, contributions: list[np.ndarray], penalties: np.ndarray) -> None:
        """Take in more variants. A variant's statistic is its squared scores, summed over traits, less its penalty.

        Parameters
        ----------
        contributions : for each trait, (families, variants)
        penalties : (variants,)
        """
        sums = simd.aligned_empty((len(contributions), *self._maxima.shape), np.float32)
        for start in range(0, len(penalties), _WIDTH):
            for of_trait, trait_sums in zip(contributions, sums, strict=True):
                _signed_sums(of_trait, start, self._codes, self._tables, trait_sums)
            _raise_maxima(self._maxima, sums, penalties[start : start + _WIDTH].astype(np.float32))


@kernel
def _codes(is_positive: np.ndarray) -> np.ndarray:
    """Rounds x draws x groups: the row of its group's table that each draw needs. The signs are its bits."""
    n_draws, n_families = is_positive.shape
    n_rounds = -(-n_families // (_GROUPS * _BITS))
    codes, padded = np.empty((n_rounds, n_draws, _GROUPS), np.uint8), np.zeros(n_rounds * _GROUPS * _BITS, np.uint8)
    for draw in range(n_draws):
        for family in range(n_families):
            padded[family] = is_positive[draw, family]
        for group in range(n_rounds * _GROUPS):
            code = 0
            for bit in range(_BITS):
                code |= padded[group * _BITS + bit] << bit
            codes[group // _GROUPS, draw, group % _GROUPS] = code
    return codes


@kernel
def _signed_sums(
    contributions: np.ndarray, start: int, codes: np.ndarray, tables: np.ndarray, sums: np.ndarray
) -> None:
    """Each draw's signs times the contributions (families, variants) of one tile's variants, from `start` on.

    Parameters
    ----------
    codes
        From `_codes`.
    tables : float32 (groups * 2^bits, tile width)
        Working space.
    sums : float32 (draws, tile width)
        Filled in.
    """
    one, terms = np.float32(1), np.zeros((_BITS + 1, _WIDTH), np.float32)
    zeros = simd.load(terms, _BITS * _WIDTH)
    for number in range(len(codes)):
        for group in range(_GROUPS):
            all_negative, table = zeros, (group << _BITS) * _WIDTH
            for bit in range(_BITS):
                family = (number * _GROUPS + group) * _BITS + bit
                simd.store(terms, bit * _WIDTH, zeros)
                if family < len(contributions):
                    of_family = contributions[family, start : start + _WIDTH]
                    for variant in range(len(of_family)):
                        terms[bit, variant] = of_family[variant]
                all_negative = simd.add_multiple(all_negative, -one, simd.load(terms, bit * _WIDTH))
            simd.store(tables, table, all_negative)
            for bit in range(_BITS):
                term = simd.load(terms, bit * _WIDTH)
                for code in range(1 << bit):
                    turned = simd.add_multiple(simd.load(tables, table + code * _WIDTH), one + one, term)
                    simd.store(tables, table + (code + (1 << bit)) * _WIDTH, turned)
        for draw in range(len(sums)):
            total = simd.load(sums, draw * _WIDTH) if number else zeros
            for group in range(_GROUPS):
                row = (group << _BITS) + np.int64(codes[number, draw, group])
                total = simd.add_multiple(total, one, simd.load(tables, row * _WIDTH))
            simd.store(sums, draw * _WIDTH, total)


@kernel
def _raise_maxima(maxima: np.ndarray, scores: np.ndarray, penalties: np.ndarray) -> None:
    """Raise `maxima` (draws, tile width) to the statistics of `scores` (traits, draws, tile width), where higher."""
    totals = np.empty_like(penalties)
    for draw in range(len(maxima)):
        for variant in range(len(totals)):
            totals[variant] = -penalties[variant]
        for trait in range(len(scores)):
            for variant in range(len(totals)):
                totals[variant] += scores[trait, draw, variant] * scores[trait, draw, variant]
        for variant in range(len(totals)):
            maxima[draw, variant] = max(maxima[draw, variant], totals[variant])
