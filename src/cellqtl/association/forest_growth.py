"""Builds the LD forest: finds each node's parent, its differences from that parent, and those that it can reuse."""

import numpy as np

from cellqtl.association.forest import BLOCK, REACH, Forest, add_entries
from cellqtl.association.simd import add_multiple, aligned_zeros, load, popcount, store
from cellqtl.jit import kernel

_MOST_REUSES = 8
_LEAST_GAIN = 8
"""A reuse must save this much in the sum of squared differences, since it costs as much as a few of them."""
_LONGEST = 2**15
"""Differences whose squares sum to this could overflow the int16 products that reuses are chosen by."""
_NOT_REUSABLE = 4 * _LONGEST
"""A sum of squares so large that no product makes up for it."""


def grow_forest(bits: np.ndarray) -> Forest:
    """The forest of `PackedDosages.bits`, which are variants x (carriers, homozygotes) x words of 64 donors."""
    n_variants, n_padded_donors = len(bits), 64 * bits.shape[2]
    node_of_variant, variant_of_node, parent = np.empty((3, n_variants), np.int64)
    n_nodes = _find_parents(bits, node_of_variant, variant_of_node, parent)
    starts = np.zeros(2 * n_nodes + 1, np.int64)
    # Room for the worst case; pages that are never written cost nothing.
    most_entries = n_nodes * (n_padded_donors + _MOST_REUSES) + 1
    source, step = np.empty(most_entries, np.uint16), np.empty(most_entries, np.int16)
    forest = Forest(node_of_variant, variant_of_node[:n_nodes], parent[:n_nodes], starts, source, step)
    _find_entries(bits, forest, aligned_zeros((n_padded_donors + 2, REACH), np.int16))
    return forest._replace(source=source[: starts[-1]].copy(), step=step[: starts[-1]].copy())


@kernel
def _find_parents(
    bits: np.ndarray, node_of_variant: np.ndarray, variant_of_node: np.ndarray, parent: np.ndarray
) -> int:
    """Give each variant the recent node that equals it, or else a new node whose parent differs in the fewest donors.

    Parameters
    ----------
    bits : uint64 (variants, 2, words)
        The packed calls.
    node_of_variant, variant_of_node, parent : int64 (variants,)
        Filled in as the fields of `Forest`. The last two get an element per node.

    Returns
    -------
    The number of nodes.
    """
    n_words = bits.shape[2]
    recent = np.zeros((2, n_words, REACH), np.uint64)
    recent_node = np.zeros(REACH, np.int64)
    distances = np.zeros(REACH, np.int64)
    n_nodes = n_in_block = 0
    for variant in range(len(bits)):
        if variant % BLOCK == 0:
            n_in_block = 0
        distances[:] = 0
        n_carriers = np.int64(0)
        for word in range(n_words):
            carrier, homozygous = bits[variant, 0, word], bits[variant, 1, word]
            n_carriers += np.int64(popcount(carrier))
            for slot in range(REACH):
                different = (carrier ^ recent[0, word, slot]) | (homozygous ^ recent[1, word, slot])
                distances[slot] += np.int64(popcount(different))
        # One number holds a distance and its slot, since the compiler vectorises a minimum but not an argmin.
        best = n_carriers * REACH
        for slot in range(min(n_in_block, REACH)):
            best = min(best, distances[slot] * REACH + slot)
        distance, nearest_slot = divmod(best, REACH)
        nearest = recent_node[nearest_slot] if distance < n_carriers else -1
        if nearest >= 0 and distance == 0:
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
def _find_entries(bits: np.ndarray, forest: Forest, recent: np.ndarray) -> None:
    """List each node's differences from its parent, less those that it can reuse.

    The choice is greedy. A node with the differences d reuses the recent node whose listed differences e leave the
    smallest sum of squares, which falls by 2 |d' e| - e' e. It then tries again with what remains.

    Parameters
    ----------
    bits : uint64 (variants, 2, words)
        The packed calls.
    forest
        With its nodes and parents. Its `starts`, `source` and `step` are filled in.
    recent : int16 (64 * words + 2, REACH)
        Zeros, as working space. A column holds one recent node's e, with a row per donor. Of the two spare rows, the
        first holds each column's d' e and the second stays zero.
    """
    _, variant_of_node, parent, starts, source, step = forest
    n_padded_donors = len(recent) - 2
    overlaps, zeros_at = recent[n_padded_donors], (n_padded_donors + 1) * REACH
    recent_squares = np.full(REACH, _NOT_REUSABLE, np.int32)
    remaining = np.zeros(n_padded_donors, np.int16)
    touched = np.zeros(n_padded_donors // 64, np.uint64)
    reused_slots, signs = np.zeros(_MOST_REUSES, np.int64), np.zeros(_MOST_REUSES, np.int16)
    for node in range(len(parent)):
        variant, start = variant_of_node[node], starts[2 * node]
        if variant % BLOCK == 0:
            recent_squares[:] = _NOT_REUSABLE

        # List the donors in whom the node differs from its parent, as the entries from `start` to `end`.
        end, squares = start, np.int64(0)
        for word in range(len(touched)):
            carrier, homozygous = bits[variant, 0, word], bits[variant, 1, word]
            parent_carrier = parent_homozygous = np.uint64(0)
            if parent[node] >= 0:
                parent_variant = variant_of_node[parent[node]]
                parent_carrier, parent_homozygous = bits[parent_variant, 0, word], bits[parent_variant, 1, word]
            different = touched[word] = (carrier ^ parent_carrier) | (homozygous ^ parent_homozygous)
            while different:
                bit, one = _lowest_bit(different), np.uint64(1)
                change = np.int64((carrier >> bit & one) + (homozygous >> bit & one))
                change -= np.int64((parent_carrier >> bit & one) + (parent_homozygous >> bit & one))
                source[end], step[end] = 64 * word + np.int64(bit), change
                end, squares = end + 1, squares + change * change
                different &= different - one  # clears the lowest bit

        # Subtract recent nodes' differences while that pays, and list what remains instead.
        n_reuses = 0
        if _LEAST_GAIN <= squares < _LONGEST:
            store(overlaps, 0, add_entries(load(recent, zeros_at), start, end, source, step, recent, 0, REACH))
            for entry in range(start, end):
                remaining[source[entry]] = step[entry]
            while n_reuses < _MOST_REUSES:
                best = np.int32(0)  # a gain and its slot in one number, as in `_find_parents`
                for slot in range(REACH):
                    gain = np.int32(2 * abs(np.int32(overlaps[slot])) - recent_squares[slot])
                    best = max(best, np.int32(gain * REACH + slot))
                if best < _LEAST_GAIN * REACH:
                    break
                reused = node - 1 - (node - 1 - np.int64(best)) % REACH  # the latest node in that slot
                sign = 1 if overlaps[reused % REACH] > 0 else -1
                first, stop = starts[2 * reused], starts[2 * reused + 1]
                reused_overlaps = add_entries(load(recent, zeros_at), first, stop, source, step, recent, 0, REACH)
                store(overlaps, 0, add_multiple(load(overlaps, 0), -sign, reused_overlaps))
                for entry in range(first, stop):
                    remaining[source[entry]] -= sign * step[entry]
                    touched[source[entry] >> 6] |= np.uint64(1) << np.uint64(source[entry] & 63)
                reused_slots[n_reuses], signs[n_reuses] = reused % REACH, sign
                n_reuses, squares = n_reuses + 1, squares - best // REACH
            end = _list_remaining(remaining, touched, source, step, start)

        # The node takes the slot of the oldest recent one. Its reuses follow its differences.
        slot = node % REACH
        if node >= REACH:
            for entry in range(starts[2 * (node - REACH)], starts[2 * (node - REACH) + 1]):
                recent[source[entry], slot] = 0
        for entry in range(start, end):
            recent[source[entry], slot] = step[entry]
        recent_squares[slot] = squares if squares < _LONGEST else _NOT_REUSABLE
        for reuse in range(n_reuses):
            source[end + reuse], step[end + reuse] = reused_slots[reuse], signs[reuse]
        starts[2 * node + 1], starts[2 * node + 2] = end, end + n_reuses


@kernel
def _list_remaining(remaining: np.ndarray, touched: np.ndarray, source: np.ndarray, step: np.ndarray, end: int) -> int:
    """Move the differences that are not 0 into a forest's entries.

    Parameters
    ----------
    remaining : int16 (64 * words,)
        Each donor's difference. It is all zeros afterwards.
    touched : uint64 (words,)
        A bit for each donor whose difference may not be 0.
    source, step : (entries,)
        Written from the entry `end` on.

    Returns
    -------
    The new end of the entries.
    """
    for word in range(len(touched)):
        donor_bits = touched[word]
        while donor_bits:
            donor = 64 * word + np.int64(_lowest_bit(donor_bits))
            source[end], step[end] = donor, remaining[donor]
            end += remaining[donor] != 0  # the next entry overwrites a 0; an `if` would often be mispredicted
            remaining[donor] = 0
            donor_bits &= donor_bits - np.uint64(1)
    return end


@kernel
def _lowest_bit(word: np.uint64) -> np.uint64:
    """The position of the lowest set bit."""
    return popcount((word - np.uint64(1)) & ~word)
