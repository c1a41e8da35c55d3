"""Dosages as whole calls in two bits each, which the forest multiplies, and the remainders of imputed ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cellqtl.association.forest import add_entries
from cellqtl.association.simd import aligned_empty, bits_above, load, popcount, store
from cellqtl.jit import kernel

_HALF, _UNDER_ONE_AND_A_HALF = np.float32(0.5), np.nextafter(np.float32(1.5), np.float32(0))


@dataclass(frozen=True)
class PackedDosages:
    """Variants x donors, coded by the minor allele. Indexing by variants gives their exact float32 dosages."""

    n_donors: int
    flipped: np.ndarray
    """Which variants were given by their major allele."""
    bits: np.ndarray
    """Variants x (carriers, homozygotes) x words of 64 donors."""
    spread: np.ndarray
    """Each variant's sum of squares of its calls about their mean."""
    r2: np.ndarray
    """Of each variant's calls with its dosages."""
    starts: np.ndarray
    """Variant v's dosages exceed its calls by `remainder[starts[v]:starts[v + 1]]`, in those entries of `donor`."""
    donor: np.ndarray
    remainder: np.ndarray

    def __len__(self) -> int:
        return len(self.bits)

    def __getitem__(self, chosen: Any) -> np.ndarray:
        variants = np.arange(len(self))[chosen]
        dosages = np.empty((len(variants), self.n_donors), np.float32)
        _unpack(self.bits, self.starts, self.donor, self.remainder, variants, dosages)
        return dosages

    def as_given(self) -> np.ndarray:
        """All dosages, by the alleles that they came with."""
        dosages = self[:]
        return np.subtract(2, dosages, out=dosages, where=self.flipped[:, None])

    def with_remainders(
        self, products: np.ndarray, rows: np.ndarray, variants: np.ndarray, strips: np.ndarray
    ) -> np.ndarray:
        """The variants' products with a `tiled` table, given that `products[rows]` are those of their calls."""
        out = aligned_empty((len(variants), products.shape[1]), products.dtype.type)
        _add_remainders(products, rows, variants, self.starts, self.donor, self.remainder, strips, out)
        return out


def pack(dosages: np.ndarray) -> PackedDosages:
    """`dosages` are float32 without missing values, and are overwritten."""
    n_variants, n_donors = dosages.shape
    flipped = np.einsum("ij->i", dosages) > n_donors
    bits, counts = np.empty((n_variants, 2, -(-n_donors // 64)), np.uint64), np.zeros((3, n_variants), np.int64)
    _flip_and_pack(dosages, flipped, bits, counts)
    n_fractional, n_carriers, n_homozygotes = counts
    starts, sums = np.append(0, np.cumsum(n_fractional)), np.zeros((3, n_variants))
    donor, remainder = np.empty(starts[-1] + 1, np.uint16), np.empty(starts[-1] + 1, np.float32)
    _list_remainders(dosages, np.flatnonzero(n_fractional), starts, donor, remainder, sums)

    (rest, rest_squared, rest_by_calls), total = sums, n_carriers + n_homozygotes
    spread = n_carriers + 3 * n_homozygotes - total**2 / n_donors
    shared = spread + rest_by_calls - rest * total / n_donors
    spreads = spread * (2 * shared - spread + rest_squared - rest**2 / n_donors)
    r2 = np.divide(shared**2, spreads, out=np.zeros(n_variants), where=spreads > 0)
    return PackedDosages(n_donors, flipped, bits, spread, r2, starts, donor[:-1], remainder[:-1])


def stacked(blocks: Sequence[PackedDosages]) -> PackedDosages:
    names = "flipped", "bits", "spread", "r2", "donor", "remainder"
    joined = {name: np.concatenate([getattr(block, name) for block in blocks]) for name in names}
    starts = np.cumsum(np.concatenate([[0], *(np.diff(block.starts) for block in blocks)]))
    return PackedDosages(blocks[0].n_donors, starts=starts, **joined)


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
def _unpack(
    bits: np.ndarray, starts: np.ndarray, donor: np.ndarray, amount: np.ndarray, variants: np.ndarray, out: np.ndarray
) -> None:
    one = np.uint64(1)
    for row, variant in enumerate(variants):
        for word in range(bits.shape[2]):
            carrier, homozygous, some = bits[variant, 0, word], bits[variant, 1, word], out[row, 64 * word :]
            for place in range(np.uint64(min(len(some), 64))):
                some[place] = np.int32((carrier >> place & one) + (homozygous >> place & one))
        for entry in range(starts[variant], starts[variant + 1]):
            out[row, donor[entry]] += amount[entry]


@kernel
def _add_remainders(
    products: np.ndarray,
    rows: np.ndarray,
    variants: np.ndarray,
    starts: np.ndarray,
    donor: np.ndarray,
    amount: np.ndarray,
    strips: np.ndarray,
    out: np.ndarray,
) -> None:
    n_strips, n_donors, lanes = strips.shape
    width = out.shape[1]
    for strip in range(n_strips):
        for row, variant in enumerate(variants):
            total, at = load(products, rows[row] * width + strip * lanes), strip * n_donors * lanes
            total = add_entries(total, starts[variant], starts[variant + 1], donor, amount, strips, at, lanes)
            store(out, row * width + strip * lanes, total)
