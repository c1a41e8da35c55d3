"""Reduces a gene's donor scores and genotypes to what the model of sharing needs: a few variants' z-scores.

An effect is the change in expression per allele, relative to the mean expression. With effects b over the cell types,
a variant's z-scores are N(strength * b, correlation).
"""

from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from cellqtl.association.packed import PackedDosages
from cellqtl.association.structure import GenotypeCovariance
from cellqtl.precision import SMALLEST_P

N_CANDIDATES = 16
"""How many variants stand for a gene's window."""
_TEMPERING = 0.75
"""Candidates are drawn by this power of their rough evidence, so that those which it underrates still have a chance."""
_TYPICAL_EFFECT = 0.2
_LEAST_VARIANCE_SHARE = 0.2
"""A z-score is scaled as if a type's donors had at least this share of the variant's variance among all donors."""
_LEAST_NOISE = 0.02
"""In every direction, at least this share of the scores' variance counts as noise."""


class GeneScores(NamedTuple):
    """One gene's donor scores, as cell types x donors. They are 0 for a donor whom a type lacks.

    For centred genotypes g, `scores @ g` has the mean `effect * (information @ g**2)`.
    """

    scores: np.ndarray
    information: np.ndarray
    covariance: np.ndarray
    """Cell types x cell types: that of `scores @ g`, for a variant without effect and with a variance of 1."""


class Window(NamedTuple):
    """A gene's variants with distinct genotypes, each coded by its minor allele."""

    dosages: PackedDosages
    variants: np.ndarray
    """Their numbers in `dosages`."""
    weights: np.ndarray
    """Their chances to be causal, before the expression is seen."""
    products: np.ndarray
    """Variants x cell types: their genotypes times the scores."""


@dataclass(frozen=True)
class Evidence:
    """What is known of some genes. Each array's first axis is the genes; the shapes below leave it out.

    A cell type that did not test a gene has a z-score and a strength of 0 there. The lead is the variant with the most
    evidence in all types together, and a type's own lead is that with the most in this type alone.
    """

    z: np.ndarray
    """Cell types x candidates."""
    log_weights: np.ndarray
    """Candidates: the log of the prior chance of the variants that each stands for, less its `_overstatement`."""
    drawn_by: np.ndarray
    """Candidates: the share of the window's rough evidence that each stands for."""
    correlation: np.ndarray
    """Cell types x cell types: that of the z-scores' noise. A donor who is high in one type is often high in others."""
    strength: np.ndarray
    """Cell types: the lead's expected z-score per unit of effect."""
    ld_with_lead: np.ndarray
    """Candidates: their correlation with the lead."""
    ld_with_own: np.ndarray
    """Cell types x candidates: their correlation with each type's own lead."""
    ld_of_own_with_lead: np.ndarray
    """Cell types."""
    own_z: np.ndarray
    """Cell types: the z-score of each type's own lead."""
    own_strength: np.ndarray
    """Cell types: that variant's expected z-score per unit of effect."""
    own_sd: np.ndarray
    """Cell types: the SD of its genotypes, over that of the lead's."""
    p_gene: np.ndarray
    """Cell types: the run's gene-level p-values, NaN where the gene was not tested."""

    def __len__(self) -> int:
        return len(self.z)

    def __getitem__(self, genes: slice | np.ndarray) -> Self:
        return type(self)(*(getattr(self, field.name)[genes] for field in fields(self)))

    @classmethod
    def blank(cls, n_genes: int, n_types: int) -> Self:
        """Evidence that says nothing, for `summarise_gene` to fill in."""
        candidates, types = (n_genes, N_CANDIDATES), (n_genes, n_types)
        return cls(
            z=np.zeros((*types, N_CANDIDATES)),
            log_weights=np.full(candidates, -np.inf),
            drawn_by=np.zeros(candidates),
            correlation=np.tile(np.eye(n_types), (n_genes, 1, 1)),
            strength=np.zeros(types),
            ld_with_lead=np.zeros(candidates),
            ld_with_own=np.zeros((*types, N_CANDIDATES)),
            ld_of_own_with_lead=np.zeros(types),
            own_z=np.zeros(types),
            own_strength=np.zeros(types),
            own_sd=np.ones(types),
            p_gene=np.full(types, np.nan),
        )

    @property
    def is_tested(self) -> np.ndarray:
        """Genes x cell types."""
        return ~np.isnan(self.p_gene)


def adjusted_scores(scores: np.ndarray, information: np.ndarray, genotypes: GenotypeCovariance) -> list[GeneScores]:
    """Allow for ancestry and relatives in the scores and information (each genes x cell types x donors) of some genes.

    The axes of ancestry are taken out. Scores that are alike in relatives vary more, and tell more of an effect.
    """
    axes, n_donors = genotypes.axes, scores.shape[2]
    scores = scores - (scores @ axes) @ axes.T
    plain = scores @ scores.mT
    covariance = plain
    if (kinship := genotypes.matrix) is not None and genotypes.kinship > 0:
        removed = np.column_stack([np.full(n_donors, n_donors**-0.5), axes])
        mean_eigenvalue = (kinship.trace() - (removed.T @ kinship @ removed).trace()) / (n_donors - removed.shape[1])
        related = (scores.reshape(-1, n_donors) @ kinship).reshape(scores.shape) @ scores.mT
        identity = max(genotypes.identity, 0)
        covariance = (identity * plain + genotypes.kinship * related) / (identity + genotypes.kinship * mean_eigenvalue)
    variances, plain_variances = (matrices.diagonal(axis1=1, axis2=2) for matrices in (covariance, plain))
    factors = np.divide(variances, plain_variances, out=np.ones_like(variances), where=plain_variances > 0)
    return list(map(GeneScores, scores, information * factors[:, :, None], covariance))


def summarise_gene(
    gene: GeneScores, window: Window, axes: np.ndarray, evidence: Evidence, place: tuple[int, np.ndarray]
) -> np.ndarray:
    """Write one gene's evidence, of which only `p_gene` is there already.

    Parameters
    ----------
    gene, window
        They have only the cell types that tested the gene.
    axes : (donors, axes)
        The axes of ancestry.
    evidence, place
        Where to write: the gene's number in `evidence`, and the numbers of those cell types.

    Returns
    -------
    (1 + cell types,): the lead, and each type's own lead, as places in the window.
    """
    sds = np.sqrt(gene.covariance.diagonal())
    log_evidence, own_leads = _screen(gene, window, sds)
    shares = np.exp(_TEMPERING * (log_evidence - log_evidence.max()))
    candidates, chances = draw_by_share(shares, N_CANDIDATES)
    leads = np.append(np.argmax(log_evidence), own_leads)

    genotypes = window.dosages[window.variants[np.append(leads, candidates)]].astype(np.float64)
    genotypes -= genotypes.mean(axis=1, keepdims=True)
    genotypes -= (genotypes @ axes) @ axes.T
    lengths = np.maximum(np.linalg.norm(genotypes, axis=1), 1e-3)
    ld = (genotypes[: len(leads)] @ genotypes.T) / np.outer(lengths[: len(leads)], lengths)

    # A variant's variance among a type's donors, who count by their information.
    totals = gene.information.sum(axis=1, keepdims=True)
    shares_of_donors = gene.information / totals
    variances = np.maximum(shares_of_donors @ genotypes.T**2 - (shares_of_donors @ genotypes.T) ** 2, 0)
    n_donors = np.maximum(1 / np.square(shares_of_donors).sum(axis=1), 2)
    least_variances = _LEAST_VARIANCE_SHARE * lengths**2 / genotypes.shape[1]
    errors = (sds * np.sqrt(n_donors / (n_donors - 1)))[:, None] * np.sqrt(np.maximum(variances, least_variances))
    z, strengths = gene.scores @ genotypes.T / errors, totals * variances / errors

    (row, tested), types = place, np.arange(len(sds))
    own_z = z[types, 1 + types]
    own_sds = np.sqrt(np.maximum(1 - own_z**2 / n_donors, _LEAST_NOISE))
    largest_z = _largest_z(evidence.p_gene[row, tested] * window.weights[own_leads], n_donors)
    inflation = np.maximum(np.abs(own_z) / own_sds / largest_z, 1)
    own_sds *= inflation
    noise, n_donors_of_noise = _noise(gene.covariance / np.outer(sds, sds), z[:, 0], shares_of_donors)
    noise *= np.outer(inflation, inflation)
    noise_sds = np.sqrt(noise.diagonal())

    of_candidates, n = slice(len(leads), None), len(candidates)
    evidence.z[row, tested, :n] = z[:, of_candidates] / noise_sds[:, None]
    overstatement = _overstatement(z[:, of_candidates], noise, n_donors_of_noise)
    evidence.log_weights[row, :n] = np.log(window.weights[candidates] / chances) - overstatement
    evidence.drawn_by[row, :n] = shares[candidates] / shares.sum() / chances
    evidence.correlation[row, tested[:, None], tested] = noise / np.outer(noise_sds, noise_sds)
    evidence.strength[row, tested] = strengths[:, 0] / noise_sds
    evidence.ld_with_lead[row, :n] = ld[0, of_candidates]
    evidence.ld_with_own[row, tested, :n] = ld[1:, of_candidates]
    evidence.ld_of_own_with_lead[row, tested] = ld[1:, 0]
    evidence.own_z[row, tested] = own_z / own_sds
    evidence.own_strength[row, tested] = strengths[types, 1 + types] / own_sds
    evidence.own_sd[row, tested] = lengths[1 : len(leads)] / lengths[0]
    return leads


def _screen(gene: GeneScores, window: Window, sds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each variant's rough log evidence of being causal, and each cell type's best variant.

    The evidence is that of an effect of a typical size in all types alike, in one type, or in each independently.
    """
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
    in_one = 0.45 * squares.max(axis=0) - costs.mean() - np.log(len(sds))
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


def _largest_z(p_values: np.ndarray, n_donors: np.ndarray) -> np.ndarray:
    """The t statistics that have these p-values. Each is the most that a type's own lead may claim.

    The p-values are the gene-level ones times the leads' weights, as by Bonferroni. In a sparse gene, a variant that
    the few expressing donors happen to carry fits far better than is rare. The run's permutations allow for that.
    """
    z2 = np.square(special.ndtri(np.clip(p_values, SMALLEST_P, 0.01) / 2))
    return np.sqrt(n_donors * np.expm1(np.minimum(z2 / np.maximum(n_donors - 2.5, 1), 10)))


def _noise(correlation: np.ndarray, z: np.ndarray, shares_of_donors: np.ndarray) -> tuple[np.ndarray, float]:
    """The covariance of the z-scores' noise, and how many donors it rests on.

    It is the scores' `correlation` less what the lead, with its `z`, explains. That estimate is too small in some
    directions if the cell types are many for the donors. So a made-up donor is added for each type, in whom all types
    correlate alike.
    """
    n_types, overlaps = len(z), shares_of_donors @ shares_of_donors.T
    explained = np.outer(z, z) * overlaps
    values, vectors = np.linalg.eigh(correlation - explained)
    residual = (vectors * np.maximum(values, _LEAST_NOISE)) @ vectors.T
    sds = np.sqrt(residual.diagonal())
    products = np.outer(sds, sds)
    mean_correlation = max((np.sum(residual / products) - n_types) / max(n_types * (n_types - 1), 1), 0)
    made_up = products * (mean_correlation + (1 - mean_correlation) * np.eye(n_types))
    covariance = residual + made_up * n_types * overlaps.mean()
    precision = np.linalg.inv(covariance)
    return covariance, (z @ precision @ z + 1e-9) / (np.sum(precision * explained) + 1e-9 * overlaps.mean())


def _overstatement(z: np.ndarray, covariance: np.ndarray, n_donors: float) -> np.ndarray:
    """By how much a normal likelihood overstates each variant's log evidence against no effect.

    The noise is only estimated, so `z` (cell types x variants) has a t distribution, whose tail is heavier.
    """
    excess = np.maximum((z * np.linalg.solve(covariance, z)).sum(axis=0) - len(z), 0)
    return (excess - max(n_donors - 2, 1) * np.log1p(excess / n_donors)) / 2
