"""Chooses the few variants that stand for a gene's window in the model of sharing."""

from typing import NamedTuple

import numpy as np

from cellqtl.association.packed import PackedDosages
from cellqtl.borrowing.scores import GeneScores

N_CANDIDATES = 16
_TEMPERING = 0.75
"""Candidates are drawn by this power of their rough evidence, so that those which it underrates still have a chance."""
_TYPICAL_EFFECT = 0.2
_GAIN_OF_STRONG = 0.45
"""The log evidence per unit of z^2, for an effect that is three times its standard error."""


class Window(NamedTuple):
    """A gene's variants with distinct genotypes, each coded by its minor allele."""

    dosages: PackedDosages
    variants: np.ndarray
    """Their numbers in `dosages`."""
    weights: np.ndarray
    """Their chances to be causal, before the expression is seen."""
    products: np.ndarray
    """Variants x cell types: their genotypes times the scores."""


class Candidates(NamedTuple):
    """Variants of a window, by their places in it."""

    leads: np.ndarray
    """The variant with the most evidence in all cell types together, and then that with the most in each alone."""
    drawn: np.ndarray
    weights: np.ndarray
    """For each drawn variant, the prior chance of those that it stands for."""
    drawn_by: np.ndarray
    """For each drawn variant, the share of the rough evidence that it stands for."""


def choose_candidates(gene: GeneScores, window: Window) -> Candidates:
    """The gene's leads, and a sample of its variants in which the likely ones are likely to be."""
    log_evidence, own_leads = _screen(gene, window)
    shares = np.exp(_TEMPERING * (log_evidence - log_evidence.max()))
    drawn, chances = draw_by_share(shares, N_CANDIDATES)
    leads = np.append(np.argmax(log_evidence), own_leads)
    return Candidates(leads, drawn, window.weights[drawn] / chances, shares[drawn] / shares.sum() / chances)


def _screen(gene: GeneScores, window: Window) -> tuple[np.ndarray, np.ndarray]:
    """Each variant's rough log evidence of being causal, and each cell type's best variant.

    The evidence is that of an effect of a typical size in all types alike, in one type, or in each independently.
    """
    sds = gene.sds
    genotype_sds = np.sqrt(np.maximum(window.dosages.sum_of_squares[window.variants], 1) / window.dosages.n_donors)
    z = np.ascontiguousarray(window.products.T, np.float32)
    z *= (1 / sds)[:, None].astype(np.float32)
    z *= (1 / genotype_sds).astype(np.float32)
    log_weights = np.log(window.weights, dtype=np.float32)
    squares = np.square(z)
    own_leads = np.argmax(squares + 2 * log_weights, axis=1)

    correlation = 0.9 * gene.covariance / np.outer(sds, sds) + 0.1 * np.eye(len(sds))
    strengths = _TYPICAL_EFFECT * sds * genotype_sds.mean()
    # With the noise made white, an effect in all types lies along one direction.
    whitener = np.linalg.inv(np.linalg.cholesky(correlation))
    direction = whitener @ strengths
    length = direction @ direction
    in_all = np.square((direction @ whitener).astype(np.float32) @ z) / (2 * (1 + length)) - np.log1p(length) / 2
    gains, costs = (strengths**2 / (1 + strengths**2) / 2).astype(np.float32), np.log1p(strengths**2) / 2
    # Large effects gain more than the typical one would, so the best type counts nearly in full.
    in_one = _GAIN_OF_STRONG * squares.max(axis=0) - costs.mean() - np.log(len(sds))
    in_each = gains @ squares - costs.sum()
    return log_weights + np.maximum(np.maximum(in_all, in_one), in_each - 1), own_leads


def draw_by_share(shares: np.ndarray, n_drawn: int) -> tuple[np.ndarray, np.ndarray]:
    """Choose up to `n_drawn` items with chances in proportion to their `shares`, without random numbers.

    Items whose chance would be 1 or more are all taken. The others are taken at even steps of their running sum.

    Returns
    -------
    The chosen items, and the chance that each had. Dividing by it makes a sum over them stand for the sum over all.
    """
    if len(shares) <= n_drawn:
        return np.arange(len(shares)), np.ones(len(shares))
    shares = shares.astype(np.float64) + 1e-12 * shares.max()
    largest = np.argpartition(-shares, n_drawn)[:n_drawn]
    largest = largest[np.argsort(-shares[largest], kind="stable")]
    # The step between draws, if the largest 0, 1, 2, ... items are taken for certain.
    steps = (shares.sum() - np.cumsum(shares[largest]) + shares[largest]) / np.arange(n_drawn, 0, -1)
    n_certain = np.count_nonzero(shares[largest][:-1] >= steps[:-1])
    certain = largest[:n_certain]
    shares[certain] = 0
    running_sum, n_left = np.cumsum(shares), n_drawn - n_certain
    step = running_sum[-1] / n_left
    drawn = np.searchsorted(running_sum, (np.arange(n_left) + 0.5) * step)
    return np.append(certain, drawn), np.append(np.ones(n_certain), shares[drawn] / step)
