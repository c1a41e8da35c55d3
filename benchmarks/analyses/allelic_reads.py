"""Reads by haplotype with a known allelic share."""

import numpy as np
from scipy.special import expit

from cellqtl.commands.ase.statistics import LEAST_HETEROZYGOUS, Sites, fit_dispersions, heterozygous_probability


def simulate_sites(
    rng: np.random.Generator,
    logits: np.ndarray,
    *,
    n_donors: int,
    depth: float,
    donor_sd: float = 0,
    shared_reads: float = 0,
) -> Sites:
    """Simulate a gene for each logit of the effect haplotype's share, and prepare its sites as `ase` does.

    Each heterozygous donor has 1 to 5 sites, 1% of them mistyped. `depth` is a site's mean reads, `donor_sd` that of
    a donor's own imbalance in the gene, and `shared_reads` the share of sites that repeat their neighbour's reads.
    """
    n_pairs = len(logits) * n_donors
    pair = np.arange(n_pairs).repeat(rng.integers(1, 6, n_pairs))
    gene, donor = np.divmod(pair, n_donors)
    share = expit(logits[gene] + rng.normal(0, donor_sd, n_pairs)[pair])
    concentration = 1 / rng.uniform(0.05, 0.2, n_donors)[donor] ** 2 - 1
    share = rng.beta(share * concentration, (1 - share) * concentration)
    share = np.where(rng.random(len(pair)) < 0.01, rng.choice([0.005, 0.995], len(pair)), share)
    reads = rng.poisson(depth * rng.gamma(2, 0.5, n_pairs)[pair])
    effect = rng.binomial(reads, share)
    repeats = (rng.random(len(pair)) < shared_reads) & (np.diff(pair, prepend=-1) == 0)
    source = np.maximum.accumulate(np.where(repeats, 0, np.arange(len(pair))))
    effect, other = effect[source], (reads - effect)[source]
    heterozygous = heterozygous_probability(effect, other, 1.0)
    dispersion = fit_dispersions(donor, effect, other, heterozygous)[donor]
    kept = (effect + other > 0) & (heterozygous > LEAST_HETEROZYGOUS)
    return Sites(*(column[kept] for column in (gene, donor, effect, other, heterozygous, dispersion)))
