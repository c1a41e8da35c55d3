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
from numpy.typing import ArrayLike

from cellqtl.errors import InputError

FOUNDERS = 40
RAREST_FREQUENCY = 0.02
VARIANTS_PER_SEGMENT = 12  # on average; no haplotype recombines inside a segment
SEGMENTS_PER_BLOCK = 4
RECOMBINING_WITHIN_BLOCK = 0.02  # share of haplotypes, from one segment to the next
RECOMBINING_BETWEEN_BLOCKS = 0.2
MORGANS = 1.5  # of an average human chromosome
VARIANTS_PER_IMPUTATION_ERROR = 40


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


def impute_poorly(rng: np.random.Generator, calls: np.ndarray, *, quality: ArrayLike) -> np.ndarray:
    """Posterior-mean dosages (float32) whose squared correlation with `calls` is about `quality`, one or one a variant.

    Each genotype is seen through normal noise. A donor keeps the same noise for a run of variants, as when imputation
    copies from the wrong reference haplotype.
    """
    quality = np.broadcast_to(np.asarray(quality, float), len(calls))
    if not np.all((quality > 0) & (quality <= 1)):
        raise InputError(f"quality must be above 0 and at most 1, but runs from {quality.min()} to {quality.max()}.")
    n_variants, n_donors = calls.shape
    # Working on minor alleles gives a variant and its mirror image the same errors.
    flipped = calls.sum(axis=1, keepdims=True) > n_donors
    minor = np.where(flipped, 2 - calls, calls)
    frequency = np.maximum(minor.sum(axis=1), 0.01) / (2 * n_donors)
    noise_sd = _noise_for_quality(frequency, quality).astype(np.float32)[:, None]

    run = _run_lengths(rng, np.full(n_variants, 1 / VARIANTS_PER_IMPUTATION_ERROR), n_donors)
    noise = np.repeat(rng.standard_normal(len(run), np.float32), run).reshape(n_donors, n_variants).T
    dosages = _posterior_mean(minor + noise_sd * noise, frequency.astype(np.float32)[:, None], noise_sd)
    return np.ascontiguousarray(np.where(flipped, 2 - dosages, dosages))


def _number_runs(rng: np.random.Generator, n: int, mean_length: float) -> np.ndarray:
    """Cut n items into runs of geometric length, and give each item the number of its run."""
    return np.concatenate([[0], np.cumsum(rng.random(n - 1) < 1 / mean_length)])


def _run_lengths(rng: np.random.Generator, restart: np.ndarray, n_rows: int) -> np.ndarray:
    """Lengths of the runs that fill a matrix row by row, where column j starts a new run with chance `restart[j]`."""
    starts = rng.random((n_rows, len(restart)), np.float32) < restart
    starts[:, 0] = True
    return np.diff(np.flatnonzero(starts), append=starts.size)


def _uniform_runs(rng: np.random.Generator, restart: np.ndarray, n_donors: int) -> np.ndarray:
    """A uniform number per haplotype, segment and donor, drawn afresh at segment j with chance `restart[j]`."""
    run = _run_lengths(rng, restart, 2 * n_donors)
    values = np.repeat(rng.random(len(run), np.float32), run).reshape(2, n_donors, len(restart))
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


def _posterior_mean(seen: np.ndarray, frequency: np.ndarray, noise_sd: np.ndarray) -> np.ndarray:
    """The expected genotype, under Hardy-Weinberg proportions, given the genotype plus normal noise."""
    odds = frequency / (1 - frequency)
    # The chances of 0 and of 2 copies, relative to that of 1; the cap keeps float32 from overflowing.
    none = np.exp(np.minimum((0.5 - seen) / noise_sd**2, 60)) / (2 * odds)
    both = np.exp(np.minimum((seen - 1.5) / noise_sd**2, 60)) * (odds / 2)
    return (1 + 2 * both) / (none + 1 + both)


def _noise_for_quality(frequency: np.ndarray, quality: np.ndarray) -> np.ndarray:
    """The noise at which the posterior mean keeps the share `quality` of a genotype's variance, by quadrature."""
    noise_sd = np.geomspace(20, 0.05, 80)[:, None, None]
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    seen = np.arange(3)[:, None] + noise_sd * nodes
    found = np.empty(len(frequency))
    for p in np.unique(frequency):
        spread = (_posterior_mean(seen, p, noise_sd) - 2 * p) ** 2 @ (weights / weights.sum())
        kept = spread @ [(1 - p) ** 2, 2 * p * (1 - p), p**2] / (2 * p * (1 - p))
        variants = frequency == p
        found[variants] = np.interp(quality[variants], kept, noise_sd.ravel())
    return np.where(quality == 1, noise_sd.min(), found)
