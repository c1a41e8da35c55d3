"""Finds each node's parent in the LD forest, and what it can borrow."""

import numpy as np

from cellqtl.association.forest import BLOCK, REACH, Forest, add_entries
from cellqtl.association.simd import add_multiple, aligned_zeros, load, popcount, store
from cellqtl.jit import kernel

_MOST_LOANS = 8
_LEAST_GAIN = 8
"""A loan costs as much as a few differences."""
_LONGEST = 2**15
"""Differences whose squares sum to this could overflow the products that loans are chosen by."""


def grow_forest(bits: np.ndarray) -> Forest:
    """`bits` are variants x (carriers, homozygotes) x words of 64 donors."""
    n_variants, width = len(bits), 64 * bits.shape[2]
    node_of_variant, variant_of_node, parent = np.empty((3, n_variants), np.int64)
    n_nodes = _find_parents(bits, node_of_variant, variant_of_node, parent)
    variant_of_node, parent = variant_of_node[:n_nodes], parent[:n_nodes]
    starts = np.zeros(2 * n_nodes + 1, np.int64)
    # Room for the worst case; pages that are never written cost nothing.
    most = n_nodes * (width + _MOST_LOANS) + 1
    source, step = np.empty(most, np.uint16), np.empty(most, np.int16)
    _find_entries(bits, variant_of_node, parent, starts, source, step, aligned_zeros((width + 2, REACH), np.int16))
    return Forest(
        node_of_variant, variant_of_node, parent, starts, source[: starts[-1]].copy(), step[: starts[-1]].copy()
    )


@kernel
def _find_parents(
    bits: np.ndarray, node_of_variant: np.ndarray, variant_of_node: np.ndarray, parent: np.ndarray
) -> int:
    n_words = bits.shape[2]
    recent = np.zeros((2, n_words, REACH), np.uint64)
    recent_node = np.zeros(REACH, np.int64)
    distances = np.zeros(REACH, np.int64)
    n_nodes = n_in_block = 0
    for variant in range(len(bits)):
        if variant % BLOCK == 0:
            n_in_block = 0
        distances[:] = 0
        to_nothing = np.int64(0)
        for word in range(n_words):
            carrier, homozygous = bits[variant, 0, word], bits[variant, 1, word]
            to_nothing += np.int64(popcount(carrier))
            for slot in range(REACH):
                different = (carrier ^ recent[0, word, slot]) | (homozygous ^ recent[1, word, slot])
                distances[slot] += np.int64(popcount(different))
        best = to_nothing * REACH
        for slot in range(min(n_in_block, REACH)):
            best = min(best, distances[slot] * REACH + slot)
        nearest = recent_node[best % REACH] if best < to_nothing * REACH else -1
        if nearest >= 0 and best < REACH:
            node_of_variant[variant] = nearest
            continue
        node_of_variant[variant], variant_of_node[n_nodes], parent[n_nodes] = n_nodes, variant, nearest
        slot = n_in_block % REACH
        recent_node[slot] = n_nodes
        for word in range(n_words):
            recent[0, word, slot], recent[1, word, slot] = bits[variant, 0, word], bits[variant, 1, word]
        n_nodes += 1
        n_in_block += 1
    return n_nodes


@kernel
def _find_entries(
    bits: np.ndarray,
    variant_of_node: np.ndarray,
    parent: np.ndarray,
    starts: np.ndarray,
    source: np.ndarray,
    step: np.ndarray,
    lent: np.ndarray,
) -> None:
    """A node borrows greedily whichever recent differences leave it the smallest sum of squares.

    `lent` starts as zeros. It has a column for each recent node, a row for each donor, and two spare rows.
    """
    width = len(lent) - 2
    overlaps, zeros_at = lent[width], (width + 1) * REACH
    lengths = np.full(REACH, 4 * _LONGEST, np.int32)
    left = np.zeros(width, np.int16)
    touched = np.zeros(width // 64, np.uint64)
    lenders, signs = np.zeros(_MOST_LOANS, np.int64), np.zeros(_MOST_LOANS, np.int16)
    for node in range(len(parent)):
        variant, start = variant_of_node[node], starts[2 * node]
        if variant % BLOCK == 0:
            lengths[:] = 4 * _LONGEST
        used, length = start, np.int64(0)
        for word in range(len(touched)):
            carrier, homozygous = bits[variant, 0, word], bits[variant, 1, word]
            old_carrier = old_homozygous = np.uint64(0)
            if parent[node] >= 0:
                other = variant_of_node[parent[node]]
                old_carrier, old_homozygous = bits[other, 0, word], bits[other, 1, word]
            different = touched[word] = (carrier ^ old_carrier) | (homozygous ^ old_homozygous)
            while different:
                place, one = _lowest_bit(different), np.uint64(1)
                change = np.int64((carrier >> place & one) + (homozygous >> place & one))
                change -= np.int64((old_carrier >> place & one) + (old_homozygous >> place & one))
                source[used], step[used] = 64 * word + np.int64(place), change
                used, length = used + 1, length + change * change
                different &= different - one

        n_loans = 0
        if _LEAST_GAIN <= length < _LONGEST:
            store(overlaps, 0, add_entries(load(lent, zeros_at), start, used, source, step, lent, 0, REACH))
            for entry in range(start, used):
                left[source[entry]] = step[entry]
            while n_loans < _MOST_LOANS:
                best = np.int32(0)
                for slot in range(REACH):
                    gain = np.int32(2 * abs(np.int32(overlaps[slot])) - lengths[slot])
                    best = max(best, np.int32(gain * REACH + slot))
                if best < _LEAST_GAIN * REACH:
                    break
                lender = node - 1 - (node - 1 - np.int64(best)) % REACH
                sign = 1 if overlaps[lender % REACH] > 0 else -1
                first, stop = starts[2 * lender], starts[2 * lender + 1]
                shared = add_entries(load(lent, zeros_at), first, stop, source, step, lent, 0, REACH)
                store(overlaps, 0, add_multiple(load(overlaps, 0), -sign, shared))
                for entry in range(first, stop):
                    left[source[entry]] -= sign * step[entry]
                    touched[source[entry] >> 6] |= np.uint64(1) << np.uint64(source[entry] & 63)
                lenders[n_loans], signs[n_loans] = lender % REACH, sign
                n_loans, length = n_loans + 1, length - best // REACH
            used = _collect(left, touched, source, step, start)

        slot = node % REACH
        if node >= REACH:
            for entry in range(starts[2 * (node - REACH)], starts[2 * (node - REACH) + 1]):
                lent[source[entry], slot] = 0
        for entry in range(start, used):
            lent[source[entry], slot] = step[entry]
        lengths[slot] = length if length < _LONGEST else 4 * _LONGEST
        for loan in range(n_loans):
            source[used + loan], step[used + loan] = lenders[loan], signs[loan]
        starts[2 * node + 1], starts[2 * node + 2] = used, used + n_loans


@kernel
def _collect(left: np.ndarray, touched: np.ndarray, source: np.ndarray, step: np.ndarray, used: int) -> int:
    """Moves what is not 0 of the touched donors' `left` to the entries from `used` on. Returns their end."""
    for word in range(len(touched)):
        remaining = touched[word]
        while remaining:
            donor = 64 * word + np.int64(_lowest_bit(remaining))
            source[used], step[used] = donor, left[donor]
            used += left[donor] != 0
            left[donor] = 0
            remaining &= remaining - np.uint64(1)
    return used


@kernel
def _lowest_bit(word: np.uint64) -> np.uint64:
    return popcount((word - np.uint64(1)) & ~word)
