"""Genotypes of one chromosome with linkage disequilibrium (LD), relatives and ancestry.

The chromosome is cut into blocks, each with a coalescent genealogy of founders. The founders lie side by side on [0,
1), each as wide as it is frequent, so that a branch of the genealogy is an interval. A haplotype is a place on that
line and carries a variant if it falls inside the variant's branch. It keeps its place along the chromosome until it
recombines.

Blocks are measured in variants, not bases: however few variants are asked for, neighbours are as alike as neighbouring
common variants are in sequenced humans.
"""

from dataclasses import dataclass

import numpy as np

FOUNDERS = 40
RAREST_FREQUENCY = 0.02
VARIANTS_PER_SEGMENT = 12  # on average; no haplotype recombines inside a segment
SEGMENTS_PER_BLOCK = 4
RECOMBINING_WITHIN_BLOCK = 0.02  # share of haplotypes, from one segment to the next
RECOMBINING_BETWEEN_BLOCKS = 0.2
MORGANS = 1.5  # of an average human chromosome


@dataclass(frozen=True)
class SimulatedGenotypes:
    """The variants of one chromosome."""

    positions: np.ndarray  # 1-based, ascending, distinct
    calls: np.ndarray  # int8, variants x donors: copies of the derived allele


def simulate_genotypes(
    rng: np.random.Generator,
    *,
    n_donors: int,
    n_variants: int,
    length: int,
    sibling_pairs: int = 0,
    fst: float = 0.0,
) -> SimulatedGenotypes:
    """Simulate a chromosome of `length` bases. Variants are at 2% or more in the population, not in every sample.

    Donors 2i and 2i + 1 are full siblings for i < `sibling_pairs`. With `fst` above 0, the first and the second half of
    the donors are two ancestries. A pair of siblings that straddles the middle belongs to the second.
    """
    positions = 1 + np.sort(rng.choice(length, n_variants, replace=False))
    segment = _number_runs(rng, n_variants, VARIANTS_PER_SEGMENT)
    block_of_segment = _number_runs(rng, segment[-1] + 1, SEGMENTS_PER_BLOCK)
    block = block_of_segment[segment]
    places = _places(rng, block_of_segment, n_donors, sibling_pairs)
    founder_shares = rng.dirichlet(np.ones(FOUNDERS), block[-1] + 1)
    first_founder, end_founder = _mutate_branches(rng, founder_shares, block)

    calls = np.zeros((n_variants, n_donors), np.int8)
    middle = n_donors // 2
    if middle < 2 * sibling_pairs:
        middle -= middle % 2
    ancestries = [slice(middle), slice(middle, None)] if fst else [slice(None)]
    for donors in ancestries:
        edges = _edges(_drift(rng, founder_shares, fst) if fst else founder_shares).astype(np.float32)
        low, high = edges[block, first_founder, None], edges[block, end_founder, None]
        for haplotype in places:
            place = haplotype[segment, donors]
            calls[:, donors] += (low <= place) & (place < high)
    return SimulatedGenotypes(positions, calls)


def _number_runs(rng: np.random.Generator, n: int, mean_length: float) -> np.ndarray:
    """Cut n items into runs of geometric length, and give each item the number of its run."""
    return np.concatenate([[0], np.cumsum(rng.random(n - 1) < 1 / mean_length)])


def _uniform_runs(rng: np.random.Generator, restart: np.ndarray, n_donors: int) -> np.ndarray:
    """A uniform number per haplotype, segment and donor, drawn afresh at segment j with chance `restart[j]`."""
    starts_run = rng.random((2 * n_donors, len(restart)), np.float32) < restart
    starts_run[:, 0] = True
    run_lengths = np.diff(np.flatnonzero(starts_run), append=starts_run.size)
    values = np.repeat(rng.random(len(run_lengths), np.float32), run_lengths).reshape(2, n_donors, len(restart))
    return values.transpose(0, 2, 1).copy()


def _places(rng: np.random.Generator, block: np.ndarray, n_donors: int, sibling_pairs: int) -> np.ndarray:
    """Where on [0, 1) the haplotypes lie: 2 x segments x donors."""
    starts_block = np.diff(block, prepend=-1) > 0
    places = _uniform_runs(rng, np.where(starts_block, RECOMBINING_BETWEEN_BLOCKS, RECOMBINING_WITHIN_BLOCK), n_donors)
    # A crossover in either sibling's meiosis turns sharing on or off. Half of all redraws change nothing, hence 4.
    shared = _uniform_runs(rng, np.full(len(block), 4 * MORGANS / len(block)), sibling_pairs) < 0.5
    np.copyto(places[..., 1 : 2 * sibling_pairs : 2], places[..., 0 : 2 * sibling_pairs : 2], where=shared)
    return places


def _edges(shares: np.ndarray) -> np.ndarray:
    """Where on [0, 1) each founder starts, and the last one ends: blocks x (founders + 1)."""
    return np.pad(np.cumsum(shares, axis=1), ((0, 0), (1, 0)))


def _mutate_branches(rng: np.random.Generator, shares: np.ndarray, block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Put each variant on a branch of its block's genealogy, by length. Returns the range of founders below the branch.

    Read from the root, Kingman's coalescent opens the gaps between founders in random order, and has k lineages for an
    exponential time with mean 2 / (k (k - 1)).
    """
    n_blocks = len(shares)
    k = np.arange(2, FOUNDERS + 1)
    opens_at = np.pad(rng.permuted(np.tile(k, (n_blocks, 1)), axis=1), ((0, 0), (1, 1)))
    gaps = np.arange(FOUNDERS + 1, dtype=np.int8)
    bounds = np.sort(np.where(opens_at[:, None] <= k[:, None], gaps, gaps[-1]))  # blocks x k x lineages
    frequency = np.diff(np.take_along_axis(_edges(shares)[:, None], bounds, axis=2))
    duration = rng.exponential(2 / (k * (k - 1)), (n_blocks, len(k)))
    weight = duration[..., None] * (np.minimum(frequency, 1 - frequency) >= RAREST_FREQUENCY)
    weight /= weight.sum(axis=(1, 2), keepdims=True)  # so that block b takes up [b, b + 1) of the running sum
    chosen = np.searchsorted(np.cumsum(weight), block + rng.uniform(1e-6, 1 - 1e-6, len(block)))
    _, level, lineage = np.unravel_index(chosen, weight.shape)
    return bounds[block, level, lineage], bounds[block, level, lineage + 1]


def _drift(rng: np.random.Generator, shares: np.ndarray, fst: float) -> np.ndarray:
    """Founders' shares in a daughter population. Any variant's frequency then follows the Balding-Nichols model."""
    drifted = rng.gamma(shares * (1 - fst) / fst) + np.finfo(float).tiny
    return drifted / drifted.sum(axis=1, keepdims=True)
