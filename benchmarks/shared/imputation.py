"""Dosages as poor imputation gives them."""

import numpy as np
from numpy.typing import ArrayLike

VARIANTS_PER_IMPUTATION_ERROR = 40


def impute_poorly(rng: np.random.Generator, calls: np.ndarray, *, quality: ArrayLike) -> np.ndarray:
    """Posterior-mean dosages (float32) whose r^2 with `calls` is about `quality` (one, or per variant).

    Each genotype is seen through normal noise. A donor keeps the same noise for a run of variants, as when imputation
    copies from the wrong reference haplotype.
    """
    quality = np.broadcast_to(np.asarray(quality, float), len(calls))
    n_variants, n_donors = calls.shape
    # Working on minor alleles gives a variant and its mirror image the same errors.
    flipped = calls.sum(axis=1, keepdims=True) > n_donors
    minor = np.where(flipped, 2 - calls, calls)
    frequency = np.maximum(minor.sum(axis=1), 0.01) / (2 * n_donors)
    noise_sd = _noise_for_quality(frequency, quality).astype(np.float32)[:, None]

    starts_run = rng.random((n_donors, n_variants), np.float32) < np.float64(1 / VARIANTS_PER_IMPUTATION_ERROR)
    starts_run[:, 0] = True
    run = np.diff(np.flatnonzero(starts_run), append=starts_run.size)
    noise = np.repeat(rng.standard_normal(len(run), np.float32), run).reshape(n_donors, n_variants).T
    dosages = _posterior_mean(minor + noise_sd * noise, frequency.astype(np.float32)[:, None], noise_sd)
    return np.ascontiguousarray(np.where(flipped, 2 - dosages, dosages))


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
    chosen_sd = np.empty(len(frequency))
    for p in np.unique(frequency):
        spread = (_posterior_mean(seen, p, noise_sd) - 2 * p) ** 2 @ (weights / weights.sum())
        kept = spread @ [(1 - p) ** 2, 2 * p * (1 - p), p**2] / (2 * p * (1 - p))
        variants = frequency == p
        chosen_sd[variants] = np.interp(quality[variants], kept, noise_sd.ravel())
    return np.where(quality == 1, noise_sd.min(), chosen_sd)
