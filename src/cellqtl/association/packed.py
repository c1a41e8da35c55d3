"""Dosages as hard calls in two bits each, which the LD forest multiplies, and the remainders of imputed dosages."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np

from cellqtl.association.forest import add_entries
from cellqtl.association.simd import aligned_empty, bits_above, load, popcount, store
from cellqtl.jit import kernel

_HALF, _UNDER_ONE_AND_A_HALF = np.float32(0.5), np.nextafter(np.float32(1.5), np.float32(0))
"""A dosage above the first is called a carrier, and one above the second a homozygote."""

_Remainders = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The fields `starts`, `donor` and `remainder` of `PackedDosages`."""


@dataclass(frozen=True)
class PackedDosages:
    """Variants x donors, coded by the minor allele. Indexing by variants gives their exact float32 dosages."""

    n_donors: int
    flipped: np.ndarray
    """Which variants were given by their major allele."""
    bits: np.ndarray
    """Variants x (carriers, homozygotes) x words of 64 donors."""
    sum_of_squares: np.ndarray
    """Each variant's sum of squares of calls about their mean."""
    r2: np.ndarray
    """Each variant's squared correlation of calls with dosages."""
    starts: np.ndarray
    """Variant v's dosages exceed its calls by `remainder[starts[v]:starts[v + 1]]`, in those entries of `donor`."""
    donor: np.ndarray
    remainder: np.ndarray

    def __len__(self) -> int:
        return len(self.bits)

    def __getitem__(self, chosen: np.ndarray | slice | list[int]) -> np.ndarray:
        variants = np.arange(len(self))[chosen]
        dosages = np.empty((len(variants), self.n_donors), np.float32)
        _unpack(self.bits, (self.starts, self.donor, self.remainder), variants, dosages)
        return dosages

    def as_given(self) -> np.ndarray:
        """All dosages, variants x donors, counting the alleles that were given to `pack`."""
        dosages = self[:]
        return np.subtract(2, dosages, out=dosages, where=self.flipped[:, None])

    def with_remainders(
        self, products: np.ndarray, rows: np.ndarray, variants: np.ndarray, strips: np.ndarray
    ) -> np.ndarray:
        """The variants' products with a `tiled` table, given that `products[rows]` are those of their calls."""
        out = aligned_empty((len(variants), products.shape[1]), products.dtype.type)
        _add_remainders(products, rows, variants, (self.starts, self.donor, self.remainder), strips, out)
        return out


def pack(dosages: np.ndarray) -> PackedDosages:
    """Code dosages by the minor allele, and split them into calls and remainders.

    Parameters
    ----------
    dosages : float32 (variants, donors)
        From 0 to 2, without missing values. The array is overwritten.

    Returns
    -------
    The same dosages without loss, in a sixteenth of the memory if they are hard calls.
    """
    n_variants, n_donors = dosages.shape
    flipped = np.einsum("ij->i", dosages) > n_donors
    bits = np.empty((n_variants, 2, ceil(n_donors / 64)), np.uint64)
    n_fractional, n_carriers, n_homozygotes = _flip_and_pack(dosages, flipped, bits)
    starts = np.append(0, np.cumsum(n_fractional))
    donor, remainder = np.empty(starts[-1] + 1, np.uint16), np.empty(starts[-1] + 1, np.float32)
    total, squares, with_calls = _list_remainders(dosages, np.flatnonzero(n_fractional), (starts, donor, remainder))

    # Sums of squares and products about the means, from dosage = call + remainder.
    n_alleles = n_carriers + n_homozygotes
    call_squares = n_carriers + 3 * n_homozygotes - n_alleles**2 / n_donors
    cross_product = call_squares + with_calls - total * n_alleles / n_donors
    dosage_squares = 2 * cross_product - call_squares + squares - total**2 / n_donors
    denominator = call_squares * dosage_squares
    r2 = np.divide(cross_product**2, denominator, out=np.zeros(n_variants), where=denominator > 0)
    return PackedDosages(n_donors, flipped, bits, call_squares, r2, starts, donor[:-1], remainder[:-1])


def concatenate_dosages(blocks: Sequence[PackedDosages]) -> PackedDosages:
    """The variants of several blocks with the same donors, one block after the other."""
    names = "flipped", "bits", "sum_of_squares", "r2", "donor", "remainder"
    joined = {name: np.concatenate([getattr(block, name) for block in blocks]) for name in names}
    starts = np.cumsum(np.concatenate([[0], *(np.diff(block.starts) for block in blocks)]))
    return PackedDosages(blocks[0].n_donors, starts=starts, **joined)


@kernel
def _flip_and_pack(dosages: np.ndarray, flipped: np.ndarray, bits: np.ndarray) -> np.ndarray:
    """Code dosages by the minor allele in place, and pack their calls.

    Parameters
    ----------
    dosages : float32 (variants, donors)
    flipped : bool (variants,)
        Whether a variant's dosages count its major allele.
    bits : uint64 (variants, 2, words)
        Filled in with a bit per donor: first for carriers, then for homozygotes.

    Returns
    -------
    (3, variants): each variant's numbers of fractional dosages, carriers and homozygotes.
    """
    counts = np.zeros((3, len(dosages)), np.int64)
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
    return counts


@kernel
def _call(dosage: np.float32) -> np.float32:
    """The nearest of 0, 1 and 2."""
    return np.float32(dosage > _HALF) + np.float32(dosage > _UNDER_ONE_AND_A_HALF)


@kernel
def _list_remainders(dosages: np.ndarray, variants: np.ndarray, remainders: _Remainders) -> np.ndarray:
    """List the donors whose dosage is not its call, with the difference.

    Parameters
    ----------
    dosages : float32 (variants, donors)
    variants
        The numbers of the variants that have such donors, ascending.
    remainders
        `starts` is given. `donor` and `remainder` are filled in, and need one spare entry.

    Returns
    -------
    (3, variants): the sums of each variant's remainders, of their squares, and of their products with the calls.
    """
    starts, donor, remainder = remainders
    sums = np.zeros((3, len(dosages)))
    for variant in variants:
        row, end = dosages[variant], np.uint64(starts[variant])
        for column in range(len(row)):
            donor[end], remainder[end] = column, row[column] - _call(row[column])
            end += np.uint64(remainder[end] != 0)  # the next entry overwrites a 0; an `if` would be mispredicted
        total = squares = with_calls = 0.0
        for entry in range(starts[variant], np.int64(end)):
            value = np.float64(remainder[entry])
            total += value
            squares += value**2
            with_calls += value * (row[donor[entry]] - value)
        sums[0, variant], sums[1, variant], sums[2, variant] = total, squares, with_calls
    return sums


@kernel
def _unpack(bits: np.ndarray, remainders: _Remainders, variants: np.ndarray, out: np.ndarray) -> None:
    """Write out dosages as their calls plus their remainders.

    Parameters
    ----------
    bits, remainders
        The fields of `PackedDosages`.
    variants : (chosen,)
        The numbers of the variants to write.
    out : float32 (chosen, donors)
        Filled in.
    """
    starts, donor, remainder = remainders
    one = np.uint64(1)
    for row, variant in enumerate(variants):
        for word in range(bits.shape[2]):
            carrier, homozygous, calls = bits[variant, 0, word], bits[variant, 1, word], out[row, 64 * word :]
            for bit in range(np.uint64(min(len(calls), 64))):
                calls[bit] = np.int32((carrier >> bit & one) + (homozygous >> bit & one))
        for entry in range(starts[variant], starts[variant + 1]):
            out[row, donor[entry]] += remainder[entry]


@kernel
def _add_remainders(
    products: np.ndarray,
    rows: np.ndarray,
    variants: np.ndarray,
    remainders: _Remainders,
    strips: np.ndarray,
    out: np.ndarray,
) -> None:
    """Turn the products of calls with a table into those of dosages.

    Parameters
    ----------
    products : (nodes, strips * tile width)
        The calls' products.
    rows, variants : (chosen,)
        Each chosen variant's row of `products`, and its number.
    strips : (strips, donors, tile width)
        The table, from `tiled`.
    out : (chosen, strips * tile width)
        Filled in.
    """
    starts, donor, remainder = remainders
    n_strips, n_donors, width = strips.shape
    n_columns = out.shape[1]
    for strip in range(n_strips):
        for row, variant in enumerate(variants):
            total, at = load(products, rows[row] * n_columns + strip * width), strip * n_donors * width
            total = add_entries(total, starts[variant], starts[variant + 1], donor, remainder, strips, at, width)
            store(out, row * n_columns + strip * width, total)
