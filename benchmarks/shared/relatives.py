"""Simulated genotypes of siblings and of two ancestries, which `cellqtl simulate` does not make."""

import numpy as np

from cellqtl.simulation.genotypes import (
    FOUNDERS,
    SimulatedGenotypes,
    count_copies,
    draw_haplotypes,
    mutate_branches,
    uniform_runs,
)

MORGANS = 1.5  # of an average human chromosome


def simulate_relatives(
    rng: np.random.Generator, *, n_donors: int, n_variants: int, length: int, sibling_pairs: int = 0, fst: float = 0.0
) -> SimulatedGenotypes:
    """`simulate_genotypes` for a structured population. With the defaults, the two give the same genotypes.

    Donors 2i and 2i + 1 are full siblings for i < `sibling_pairs`. With `fst` above 0, the first and the second half of
    the donors are two ancestries. A pair of siblings that straddles the middle belongs to the second.
    """
    positions = 1 + np.sort(rng.choice(length, n_variants, replace=False))
    segment, block, places = draw_haplotypes(rng, n_donors, n_variants)
    # A crossover in either sibling's meiosis turns sharing on or off. Half of all redraws change nothing, hence 4.
    n_segments = places.shape[1]
    shared = uniform_runs(rng, np.full(n_segments, 4 * MORGANS / n_segments), sibling_pairs) < 0.5
    np.copyto(places[..., 1 : 2 * sibling_pairs : 2], places[..., 0 : 2 * sibling_pairs : 2], where=shared)
    founder_shares = rng.dirichlet(np.ones(FOUNDERS), block[-1] + 1)
    branches = mutate_branches(rng, founder_shares, block)
    if not fst:
        return SimulatedGenotypes(positions, count_copies(places, segment, block, branches, founder_shares))

    middle = n_donors // 2
    if middle < 2 * sibling_pairs:
        middle -= middle % 2
    by_ancestry = [
        count_copies(ancestry, segment, block, branches, _drift(rng, founder_shares, fst))
        for ancestry in np.split(places, [middle], axis=2)
    ]
    return SimulatedGenotypes(positions, np.hstack(by_ancestry))


def _drift(rng: np.random.Generator, shares: np.ndarray, fst: float) -> np.ndarray:
    """Founders' shares in a daughter population. Any variant's frequency then follows the Balding-Nichols model."""
    drifted = rng.gamma(shares * (1 - fst) / fst) + np.finfo(float).tiny
    return drifted / drifted.sum(axis=1, keepdims=True)
