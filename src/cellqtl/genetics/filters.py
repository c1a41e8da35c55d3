"""Which variants can be tested in a set of donors."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cellqtl.genetics.hwe import fails_hwe
from cellqtl.jit import kernel

FILTER_REASONS = ("kept", "call_rate", "maf", "constant", "hwe")
_KEPT, _CALL_RATE, _MAF, _CONSTANT, _HWE = range(len(FILTER_REASONS))

# A dosage of 1 in fixed point. Sums of integers vectorise, and do not depend on the order of donors.
_ONE = 1 << 24
# PLINK 2 makes a hard call of a dosage within 0.1 of a whole number, after rounding it to 1/16384.
_HARD_CALL_DISTANCE = int(1638.5 * _ONE / 16384)
# Lets 9 of 180 reach a threshold of 0.05, whichever way 0.05 was rounded.
_SLACK = 1 - 1e-12
_ROUNDING_IN_TABLES = 1e-6
_CHANCE_OF_NO_CARRIER = 0.01


@dataclass(frozen=True)
class FilteredVariants:
    """The variants that passed the filters, and why the others did not."""

    reason: np.ndarray
    """For each input row, the index in FILTER_REASONS of the first filter that it failed, or 0."""
    kept: np.ndarray
    """Indices of the rows that passed; the remaining fields describe these."""
    dosages: np.ndarray
    """Kept variants x tested donors, with each missing call replaced by its row's mean."""
    n_imputed: np.ndarray
    """The number of missing calls that were replaced."""
    frequency: np.ndarray
    """The effect allele's frequency among all called donors, tested or not."""


class FilterOutcomes:
    """The `reason` and `frequency` of each variant that `filter_variants` has seen so far. Threads may share it."""

    def __init__(self, n_variants: int) -> None:
        self.is_known = np.zeros(n_variants, bool)
        self.reason, self.frequency = np.zeros(n_variants, np.int8), np.zeros(n_variants)

    def add(self, rows: np.ndarray, filtered: FilteredVariants) -> FilteredVariants:
        """Keep the outcomes of these rows, and pass them on."""
        self.reason[rows], self.frequency[rows[filtered.kept]] = filtered.reason, filtered.frequency
        self.is_known[rows] = True  # last, so that another thread never reads half an outcome
        return filtered


def filter_variants(dosages: np.ndarray, *, maf: float, hwe: float, call_rate: float) -> FilteredVariants:
    """Filter variants by call rate, minor allele frequency, variation and Hardy-Weinberg equilibrium.

    Parameters
    ----------
    dosages : (variants, donors)
        NaN if missing. The array is overwritten: the result reuses its memory.
    maf, call_rate
        The least minor allele frequency and call rate that pass.
    hwe
        The least p-value of the exact test on hard calls that passes. 0 turns the test off.

    Returns
    -------
    The kept variants with missing calls imputed, and each input row's reason.
    """
    dosages = np.require(dosages, dtype=np.float32, requirements=["C", "W"])
    n_called, total, varies, hard_calls = _tally(dosages)
    n_alleles = 2 * _ONE * n_called
    frequency = total / np.maximum(n_alleles, 1)
    reason = np.zeros(len(dosages), dtype=np.int8)
    reason[~varies] = _CONSTANT
    reason[np.minimum(total, n_alleles - total) < maf * _SLACK * n_alleles] = _MAF
    reason[n_called < max(1, call_rate * _SLACK * dosages.shape[1])] = _CALL_RATE
    if hwe > 0:
        passed = np.flatnonzero(reason == _KEPT)
        reason[passed[fails_hwe(hard_calls[passed], threshold=hwe)]] = _HWE
    kept = np.flatnonzero(reason == _KEPT)
    return FilteredVariants(reason, kept, *_imputed(dosages, kept, n_called, total), frequency[kept])


def filter_in_subset(
    reason: np.ndarray, frequency: np.ndarray, read: Callable[[np.ndarray], np.ndarray], *, n_tested: int, n_donors: int
) -> FilteredVariants:
    """The variants that can be tested in some of the donors.

    The filters and frequencies stay those of all donors, since the frequencies in two subsets that differ by one donor
    would give away that donor's genotypes.

    Parameters
    ----------
    reason, frequency : (variants,)
        What `filter_variants` found among all `n_donors`. Only the kept variants need a frequency.
    read
        Gives the `n_tested` donors' dosages of the variants with these numbers.
    """
    reason = reason.copy()
    reason[(reason == _KEPT) & may_be_absent(frequency, n_tested, n_donors)] = _MAF
    passed = np.flatnonzero(reason == _KEPT)
    dosages = np.require(read(passed), dtype=np.float32, requirements=["C", "W"])
    n_called, total, varies, _ = _tally(dosages)
    is_usable = varies & (n_called > 0)
    reason[passed[~is_usable]] = _CONSTANT
    kept = passed[is_usable]
    return FilteredVariants(
        reason, kept, *_imputed(dosages, np.flatnonzero(is_usable), n_called, total), frequency[kept]
    )


def _imputed(
    dosages: np.ndarray, kept: np.ndarray, n_called: np.ndarray, total: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The kept rows with their means for missing calls, in the same memory; and each one's number of such calls."""
    n_imputed = dosages.shape[1] - n_called[kept]
    _compact(dosages, kept, n_imputed, (total[kept] / (_ONE * n_called[kept])).astype(np.float32))
    return dosages[: len(kept)], n_imputed


def least_maf_in_subset(n_tested: int, n_donors: int) -> float:
    """The least frequency among all donors at which a random `n_tested` of them almost surely have the allele.

    A variant that does not vary cannot be tested, and its absence tells the genotype of every tested donor.
    """
    n_alleles, n_untested = 2 * n_donors, 2 * (n_donors - n_tested)
    n_placed = np.arange(n_untested + 1)
    # Entry k is the chance that k + 1 copies of the allele all fall among the untested donors.
    all_copies_untested = np.cumprod((n_untested - n_placed) / (n_alleles - n_placed))
    n_copies = 1 + int(np.argmax(all_copies_untested < _CHANCE_OF_NO_CARRIER))
    # With one copy allowed, the absent variants would list the private alleles of an untested donor.
    return max(n_copies, 2) / n_alleles


def may_be_absent(frequency: np.ndarray, n_tested: int, n_donors: int) -> np.ndarray:
    """Whether each allele, by its frequency among all donors, is rarer than `least_maf_in_subset`."""
    least = least_maf_in_subset(n_tested, n_donors) if n_tested < n_donors else 0
    return np.minimum(frequency, 1 - frequency) < least - _ROUNDING_IN_TABLES


@kernel
def _tally(dosages: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """All that the filters need of `dosages` (variants x donors, NaN if missing), in one pass.

    Returns
    -------
    n_called : (variants,)
    total : (variants,)
        The sum of the called dosages, in fixed point.
    varies : (variants,)
        Whether the called dosages differ: then their bitwise or is not their bitwise and.
    hard_calls : (variants, 3)
        The numbers of donors with 0, 1 and 2 copies.
    """
    tallies = np.empty((len(dosages), 6), dtype=np.int64)
    # The casts keep numba from widening the counters, which would halve the vector width.
    i32 = np.int32
    for i in range(len(dosages)):
        row = dosages[i]
        total = np.int64(0)
        n_called = none = one = two = any_bits = i32(0)
        all_bits = i32(-1)
        for j in range(len(row)):
            scaled = row[j] * np.float32(_ONE)
            value = i32(scaled if scaled >= 0 else np.float32(-1))  # NaN becomes -1, which has every bit set
            called = value >= i32(0)
            amount = value if called else i32(0)
            total += amount
            any_bits = i32(any_bits | amount)
            all_bits = i32(all_bits & value)
            n_called = i32(n_called + called)
            # As an unsigned number, a value below a range is above it, so one comparison tests both ends.
            none = i32(none + (np.uint32(value) <= np.uint32(_HARD_CALL_DISTANCE)))
            one = i32(one + (np.uint32(value - (_ONE - _HARD_CALL_DISTANCE)) <= np.uint32(2 * _HARD_CALL_DISTANCE)))
            two = i32(two + (value >= i32(2 * _ONE - _HARD_CALL_DISTANCE)))
        tallies[i, 0], tallies[i, 1], tallies[i, 2] = n_called, total, any_bits ^ all_bits
        tallies[i, 3], tallies[i, 4], tallies[i, 5] = none, one, two
    return tallies[:, 0], tallies[:, 1], tallies[:, 2] != 0, tallies[:, 3:]


@kernel
def _compact(dosages: np.ndarray, kept: np.ndarray, n_imputed: np.ndarray, means: np.ndarray) -> None:
    """Move the kept rows to the top, in place, and fill in their missing calls.

    Parameters
    ----------
    dosages : (variants, donors)
    kept, n_imputed, means : (kept variants,)
        Each kept variant's row (ascending), number of missing calls and mean dosage.
    """
    for i in range(len(kept)):
        source, target, mean = dosages[kept[i]], dosages[i], means[i]
        if kept[i] != i:
            for j in range(len(source)):
                target[j] = source[j]
        if n_imputed[i]:
            for j in range(len(target)):
                target[j] = target[j] if target[j] >= 0 else mean
