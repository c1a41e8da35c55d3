"""Rules for the number of factors: the elbow, Buja and Eyuboglu's permutations, and Xue et al.'s local greedy rule."""

from collections.abc import Sequence

import numpy as np

from cellqtl.latent.pca import variance_shares
from cellqtl.latent.recipes import apply_recipe

_DECIMALS = 5  # PCAForQTL reads the shares from R's rounded summary
_SPAN, _LEAST_NEIGHBOURS = 0.15, 7  # LOESS fits this share of the points at a time, and at least this many
_STANDARDISING_RECIPE = 6


def elbow(shares: np.ndarray) -> int:
    """The number of the component farthest from the line between the two ends of the scree plot.

    `shares` are the shares of variance of all components, largest first.
    """
    shares = shares.round(_DECIMALS)
    return int(np.abs(np.linspace(shares[0], shares[-1], len(shares)) - shares).argmax()) + 1


def buja_eyuboglu(values: np.ndarray, *, n_permutations: int = 20, alpha: float = 0.05, seed: int = 0) -> int:
    """Buja and Eyuboglu's parallel analysis: count the leading components that explain more than in shuffled data.

    Parameters
    ----------
    values : (genes, samples)
        Genes are standardised first.
    n_permutations
        How often each gene is shuffled across samples, independently of the others.
    alpha
        The count stops at the first component whose p-value exceeds it.
    """
    values = apply_recipe(values, _STANDARDISING_RECIPE)[0]
    if not len(values):
        return 0
    observed = variance_shares(values).round(_DECIMALS)
    rng = np.random.default_rng(seed)
    # Shuffling starts from an arrangement that the order of samples and genes cannot change.
    values.sort(axis=1)
    values = values[np.argsort(values @ rng.normal(size=values.shape[1]))]
    n_reached = np.zeros(len(observed))
    for _ in range(n_permutations):
        n_reached += variance_shares(rng.permuted(values, axis=1, out=values)).round(_DECIMALS) >= observed
    p_values = np.maximum.accumulate((1 + n_reached) / (n_permutations + 1))
    return int((p_values <= alpha).sum())


def greedy_choice(n_egenes: Sequence[int]) -> int:
    """The local greedy rule of Xue et al. (2023): add factors until the smoothed relative gain in eGenes is negative.

    The rule starts at the first number of factors with any eGene. If the gain is never negative, it takes the fewest
    factors with the most eGenes; but, as in the authors' code, not the last number of a smoothed curve.

    Parameters
    ----------
    n_egenes
        The numbers of eGenes with 0, 1, 2, ... factors.

    Returns
    -------
    The chosen number of factors.
    """
    counts = np.asarray(n_egenes, np.float64)
    start = int((counts > 0).argmax())
    gains = smoothed_gains(counts[start:])
    if (falling := gains < -1e-12).any():
        return start + int(falling.argmax())
    best = int(counts.argmax())
    return best if len(gains) < _LEAST_NEIGHBOURS else min(best, len(counts) - 2)


def smoothed_gains(n_egenes: Sequence[int] | np.ndarray) -> np.ndarray:
    """The relative change in eGenes with factor 1, 2, ..., after quadratic LOESS. Fewer than 7 are left unsmoothed."""
    counts = np.asarray(n_egenes, np.float64)
    gains = np.diff(counts) / np.maximum(counts[:-1], 1)
    if len(gains) < _LEAST_NEIGHBOURS:
        return gains
    n_neighbours = max(int(_SPAN * len(gains) + 1e-9), _LEAST_NEIGHBOURS)
    smooth = np.empty(len(gains))
    for at in range(len(gains)):
        offsets = np.arange(len(gains)) - at
        distances = np.abs(offsets) / np.sort(np.abs(offsets))[n_neighbours - 1]
        tricube = np.maximum(1 - distances**3, 0) ** 3
        smooth[at] = np.polynomial.polynomial.polyfit(offsets, gains, 2, w=np.sqrt(tricube))[0]
    return smooth
