"""Genotypes of one chromosome with linkage disequilibrium (LD), for unrelated donors of one ancestry.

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


@dataclass(frozen=True)
class SimulatedGenotypes:
    """The variants of one chromosome."""

    positions: np.ndarray  # 1-based, ascending, distinct
    calls: np.ndarray  # int8, variants x donors: copies of the derived allele


def simulate_genotypes(rng: np.random.Generator, *, n_donors: int, n_variants: int, length: int) -> SimulatedGenotypes:
    """Simulate a chromosome of `length` bases. Variants are at 2% or more in the population, not in every sample."""
    positions = 1 + np.sort(rng.choice(length, n_variants, replace=False))
    segment, block, places = draw_haplotypes(rng, n_donors, n_variants)
    founder_shares = rng.dirichlet(np.ones(FOUNDERS), block[-1] + 1)
    branches = mutate_branches(rng, founder_shares, block)
    return SimulatedGenotypes(positions, count_copies(places, segment, block, branches, founder_shares))


def draw_haplotypes(rng: np.random.Generator, n_donors: int, n_variants: int) -> tuple[np.ndarray, ...]:
    """Each variant's segment and its block, and where on [0, 1) the haplotypes lie: 2 x segments x donors."""
    segment = _number_runs(rng, n_variants, VARIANTS_PER_SEGMENT)
    block_of_segment = _number_runs(rng, segment[-1] + 1, SEGMENTS_PER_BLOCK)
    starts_block = np.diff(block_of_segment, prepend=-1) > 0
    places = uniform_runs(rng, np.where(starts_block, RECOMBINING_BETWEEN_BLOCKS, RECOMBINING_WITHIN_BLOCK), n_donors)
    return segment, block_of_segment[segment], places


def count_copies(
    places: np.ndarray, segment: np.ndarray, block: np.ndarray, branches: tuple[np.ndarray, ...], shares: np.ndarray
) -> np.ndarray:
    """How many of each donor's two haplotypes lie in each variant's branch, given the founders' `shares` by block."""
    edges = _edges(shares).astype(np.float32)
    low, high = (edges[block, founder, None] for founder in branches)
    calls = np.zeros((len(segment), places.shape[2]), np.int8)
    for haplotype in places:
        place = haplotype[segment]
        calls += (low <= place) & (place < high)
    return calls


def _number_runs(rng: np.random.Generator, n: int, mean_length: float) -> np.ndarray:
    """Cut n items into runs of geometric length, and give each item the number of its run."""
    return np.concatenate([[0], np.cumsum(rng.random(n - 1) < 1 / mean_length)])


def uniform_runs(rng: np.random.Generator, restart: np.ndarray, n_donors: int) -> np.ndarray:
    """A uniform number per haplotype, segment and donor, drawn afresh at segment j with chance `restart[j]`."""
    starts_run = rng.random((2 * n_donors, len(restart)), np.float32) < restart
    starts_run[:, 0] = True
    run_lengths = np.diff(np.flatnonzero(starts_run), append=starts_run.size)
    values = np.repeat(rng.random(len(run_lengths), np.float32), run_lengths).reshape(2, n_donors, len(restart))
    return values.transpose(0, 2, 1).copy()


def _edges(shares: np.ndarray) -> np.ndarray:
    """Where on [0, 1) each founder starts, and the last one ends: blocks x (founders + 1)."""
    return np.pad(np.cumsum(shares, axis=1), ((0, 0), (1, 0)))


def mutate_branches(rng: np.random.Generator, shares: np.ndarray, block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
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
