"""Which variants can be tested in a set of donors."""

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
    frequency: np.ndarray
    """The effect allele's frequency among all called donors, tested or not."""
    n_imputed: np.ndarray
    """The number of missing calls that were replaced."""


def filter_variants(
    dosages: np.ndarray, *, maf: float, hwe: float, call_rate: float, tested: np.ndarray | None = None
) -> FilteredVariants:
    """Filter variants by call rate, minor allele frequency, variation and Hardy-Weinberg equilibrium.

    Parameters
    ----------
    dosages : (variants, donors)
        NaN if missing. The array is overwritten: the result reuses its memory.
    maf, call_rate
        The least minor allele frequency and call rate that pass.
    hwe
        The least p-value of the exact test on hard calls that passes. 0 turns the test off.
    tested : (tested donors,), optional
        Ascending columns to keep. The filters and frequencies are still those of all donors, since the frequencies
        in two subsets that differ by one donor would give away that donor's genotypes.

    Returns
    -------
    The kept variants with missing calls imputed, and each input row's reason.
    """
    dosages = np.require(dosages, dtype=np.float32, requirements=["C", "W"])
    n_donors = dosages.shape[1]
    n_called, total, varies, hard_calls = _tally(dosages)
    if tested is not None and len(tested) == n_donors:
        tested = None
    if tested is not None:
        maf = max(maf, least_maf_in_subset(len(tested), n_donors))

    n_alleles = 2 * _ONE * n_called
    frequency = total / np.maximum(n_alleles, 1)
    reason = np.zeros(len(dosages), dtype=np.int8)
    reason[~varies] = _CONSTANT
    reason[np.minimum(total, n_alleles - total) < maf * _SLACK * n_alleles] = _MAF
    reason[n_called < max(1, call_rate * _SLACK * n_donors)] = _CALL_RATE
    if hwe > 0:
        passed = np.flatnonzero(reason == _KEPT)
        reason[passed[fails_hwe(hard_calls[passed], threshold=hwe)]] = _HWE

    if tested is not None:
        dosages = dosages.take(tested, axis=1)
        n_called, total, varies, _ = _tally(dosages)
        reason[(reason == _KEPT) & (~varies | (n_called == 0))] = _CONSTANT

    kept = np.flatnonzero(reason == _KEPT)
    n_imputed = dosages.shape[1] - n_called[kept]
    _compact(dosages, kept, n_imputed, (total[kept] / (_ONE * n_called[kept])).astype(np.float32))
    return FilteredVariants(reason, kept, dosages[: len(kept)], frequency[kept], n_imputed)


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
    # A quarter of a copy is more than a table's rounding of the frequency.
    return np.minimum(frequency, 1 - frequency) < least - 0.125 / n_donors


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
