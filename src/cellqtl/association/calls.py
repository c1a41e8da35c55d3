"""Dosages as whole calls, which the forest multiplies, and the few remainders of imputed ones."""

from typing import NamedTuple

import numpy as np

from cellqtl.association.forest import add_entries
from cellqtl.association.lanes import aligned_empty, bits_above, load, popcount, store
from cellqtl.jit import kernel

_MOST_FRACTIONAL = 0.25
"""With a larger share of fractional dosages, a dense product beats adding their remainders one by one."""
_HALF, _UNDER_ONE_AND_A_HALF = np.float32(0.5), np.nextafter(np.float32(1.5), np.float32(0))


class Remainders(NamedTuple):
    """Variant v's dosages exceed its calls by `amount[starts[v]:starts[v + 1]]`, in those entries of `donor`."""

    starts: np.ndarray
    donor: np.ndarray
    amount: np.ndarray

    def added_to(self, products: np.ndarray, row_of_variant: np.ndarray, strips: np.ndarray, first: int) -> np.ndarray:
        """The dosages' products with a `tiled` table from those of their calls, for the variants from `first` on."""
        out = aligned_empty((len(row_of_variant), products.shape[1]), products.dtype.type)
        _add_remainders(products, row_of_variant, self.starts[first:], self.donor, self.amount, strips, out)
        return out


class Calls(NamedTuple):
    bits: np.ndarray
    """Variants x (carriers, homozygotes) x words of 64 donors."""
    spread: np.ndarray
    """Each variant's sum of squares of its calls about their mean."""
    r2: np.ndarray
    """Of each variant's calls with its dosages."""
    remainders: Remainders | None
    """None if there are too many to list."""

    @property
    def exact(self) -> bool:
        return self.remainders is not None and self.remainders.starts[-1] == 0


def round_to_calls(dosages: np.ndarray, flipped: np.ndarray) -> Calls:
    """The `flipped` rows of the float32 `dosages` are first recoded by their other allele, in place."""
    n_variants, n_donors = dosages.shape
    bits, counts = np.empty((n_variants, 2, -(-n_donors // 64)), np.uint64), np.zeros((3, n_variants), np.int64)
    _flip_and_pack(dosages, flipped, bits, counts)
    n_fractional, n_carriers, n_homozygotes = counts
    listed = n_fractional.sum() <= _MOST_FRACTIONAL * dosages.size
    starts = np.append(0, np.cumsum(n_fractional * listed))
    remainders = Remainders(starts, *(np.empty(starts[-1] + n_donors, kind) for kind in (np.uint16, np.float32)))
    sums = np.zeros((3, n_variants))
    _list_remainders(dosages, np.flatnonzero(n_fractional), *remainders, sums)

    (rest, rest_squared, rest_by_calls), total = sums, n_carriers + n_homozygotes
    spread = n_carriers + 3 * n_homozygotes - total**2 / n_donors
    shared = spread + rest_by_calls - rest * total / n_donors
    spreads = spread * (2 * shared - spread + rest_squared - rest**2 / n_donors)
    r2 = np.divide(shared**2, spreads, out=np.zeros(n_variants), where=spreads > 0)
    return Calls(bits, spread, r2, remainders if listed else None)


@kernel
def _flip_and_pack(dosages: np.ndarray, flipped: np.ndarray, bits: np.ndarray, counts: np.ndarray) -> None:
    """Counts each variant's fractional dosages, carriers and homozygotes."""
    padded = np.zeros(64 * bits.shape[2], np.float32)
    for variant in range(len(dosages)):
        row = dosages[variant]
        if flipped[variant]:
            for donor in range(len(row)):
                row[donor] = np.float32(2) - row[donor]
        n_fractional = np.int32(0)
        for donor in range(len(row)):
            padded[donor] = row[donor]
            n_fractional = np.int32(n_fractional + (row[donor] != _call(row[donor])))
        counts[0, variant] = n_fractional
        for word in range(bits.shape[2]):
            for plane, threshold in enumerate((_HALF, _UNDER_ONE_AND_A_HALF)):
                bits[variant, plane, word] = bits_above(load(padded, 64 * word), threshold)
                counts[1 + plane, variant] += np.int64(popcount(bits[variant, plane, word]))


@kernel
def _call(dosage: np.float32) -> np.float32:
    return np.float32(dosage > _HALF) + np.float32(dosage > _UNDER_ONE_AND_A_HALF)


@kernel
def _list_remainders(
    dosages: np.ndarray,
    variants: np.ndarray,
    starts: np.ndarray,
    donor: np.ndarray,
    amount: np.ndarray,
    sums: np.ndarray,
) -> None:
    """`sums` are of each variant's remainders, their squares, and their products with the calls."""
    for variant in variants:
        row, used = dosages[variant], np.uint64(starts[variant])
        for column in range(len(row)):
            donor[used], amount[used] = column, row[column] - _call(row[column])
            used += np.uint64(amount[used] != 0)
        total = squared = by_calls = 0.0
        for entry in range(starts[variant], np.int64(used)):
            rest = np.float64(amount[entry])
            total, squared, by_calls = total + rest, squared + rest**2, by_calls + rest * (row[donor[entry]] - rest)
        sums[0, variant], sums[1, variant], sums[2, variant] = total, squared, by_calls


@kernel
def _add_remainders(
    products: np.ndarray,
    row_of_variant: np.ndarray,
    starts: np.ndarray,
    donor: np.ndarray,
    amount: np.ndarray,
    strips: np.ndarray,
    out: np.ndarray,
) -> None:
    n_strips, n_donors, lanes = strips.shape
    width = out.shape[1]
    for strip in range(n_strips):
        for variant in range(len(out)):
            total = load(products, row_of_variant[variant] * width + strip * lanes)
            at = strip * n_donors * lanes
            total = add_entries(total, starts[variant], starts[variant + 1], donor, amount, strips, at, lanes)
            store(out, variant * width + strip * lanes, total)
