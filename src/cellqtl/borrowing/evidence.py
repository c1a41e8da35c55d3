"""Reduces a gene's donor scores and genotypes to what the model of sharing needs: a few variants' z-scores.

With effects b over the cell types, the causal variant's z-scores are N(strength * b, correlation).
"""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from cellqtl.borrowing.candidates import N_CANDIDATES, Window, choose_candidates
from cellqtl.borrowing.noise import LEAST_NOISE, largest_z, noise_covariance, overstatement
from cellqtl.borrowing.scores import GeneScores

_LEAST_VARIANCE_SHARE = 0.2
"""A z-score is scaled as if a type's donors had at least this share of the variant's variance among all donors."""


@dataclass(frozen=True)
class Evidence:
    """What is known of some genes. Each array's first axis is the genes; the shapes below leave it out.

    A cell type that did not test a gene has a z-score and a strength of 0 there. The lead is the variant with the most
    evidence in all types together, and a type's own lead is that with the most in this type alone.
    """

    z: np.ndarray
    """Cell types x candidates."""
    log_weights: np.ndarray
    """Candidates: the log of the prior chance of the variants that each stands for, less its `overstatement`."""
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
    own_genotype_sd: np.ndarray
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
            own_genotype_sd=np.ones(types),
            p_gene=np.full(types, np.nan),
        )

    @property
    def is_tested(self) -> np.ndarray:
        """Genes x cell types."""
        return ~np.isnan(self.p_gene)


def summarise_gene(gene: GeneScores, window: Window, axes: np.ndarray, evidence: Evidence, row: int) -> np.ndarray:
    """Fill in one gene's `row` of the evidence, which so far has only its `p_gene`.

    `gene` and `window` have only the cell types that tested the gene. `axes` (donors x axes) are those of ancestry.

    Returns
    -------
    (1 + those cell types,): the lead, and each type's own lead, as places in the window.
    """
    tested = np.flatnonzero(~np.isnan(evidence.p_gene[row]))
    candidates = choose_candidates(gene, window)
    n_leads, n_drawn = len(candidates.leads), len(candidates.drawn)
    # The variants below are the lead, then each type's own lead, then the drawn ones.
    at_own_leads, drawn = (np.arange(len(tested)), np.arange(1, n_leads)), slice(n_leads, None)
    genotypes = window.dosages[window.variants[np.append(candidates.leads, candidates.drawn)]].astype(np.float64)
    genotypes -= genotypes.mean(axis=1, keepdims=True)
    genotypes -= (genotypes @ axes) @ axes.T

    lengths = np.maximum(np.linalg.norm(genotypes, axis=1), 1e-3)
    ld = (genotypes[:n_leads] @ genotypes.T) / np.outer(lengths[:n_leads], lengths)
    evidence.ld_with_lead[row, :n_drawn] = ld[0, drawn]
    evidence.ld_with_own[row, tested, :n_drawn] = ld[1:, drawn]
    evidence.ld_of_own_with_lead[row, tested] = ld[1:, 0]
    evidence.own_genotype_sd[row, tested] = lengths[1:n_leads] / lengths[0]

    z, strengths = _z_scores(gene, genotypes, lengths)
    own_noise_sds = np.sqrt(np.maximum(1 - z[at_own_leads] ** 2 / gene.n_donors, LEAST_NOISE))
    allowed_z = largest_z(evidence.p_gene[row, tested] * window.weights[candidates.leads[1:]], gene.n_donors)
    inflation = np.maximum(np.abs(z[at_own_leads]) / own_noise_sds / allowed_z, 1)
    evidence.own_z[row, tested] = z[at_own_leads] / (own_noise_sds * inflation)
    evidence.own_strength[row, tested] = strengths[at_own_leads] / (own_noise_sds * inflation)

    noise, n_donors = noise_covariance(gene.covariance / np.outer(gene.sds, gene.sds), z[:, 0], gene.shares_of_donors)
    noise *= np.outer(inflation, inflation)
    noise_sds = np.sqrt(noise.diagonal())
    evidence.correlation[row, tested[:, None], tested] = noise / np.outer(noise_sds, noise_sds)
    evidence.z[row, tested, :n_drawn] = z[:, drawn] / noise_sds[:, None]
    evidence.strength[row, tested] = strengths[:, 0] / noise_sds
    evidence.log_weights[row, :n_drawn] = np.log(candidates.weights) - overstatement(z[:, drawn], noise, n_donors)
    evidence.drawn_by[row, :n_drawn] = candidates.drawn_by
    return candidates.leads


def _z_scores(gene: GeneScores, genotypes: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cell types x variants: the z-scores of these centred genotypes, and those expected per unit of effect."""
    # Each variant's variance among a type's donors, who count by their information.
    variances = np.maximum(gene.shares_of_donors @ genotypes.T**2 - (gene.shares_of_donors @ genotypes.T) ** 2, 0)
    least_variances = _LEAST_VARIANCE_SHARE * lengths**2 / genotypes.shape[1]
    unbiased_sds = gene.sds * np.sqrt(gene.n_donors / (gene.n_donors - 1))
    errors = unbiased_sds[:, None] * np.sqrt(np.maximum(variances, least_variances))
    return gene.scores @ genotypes.T / errors, gene.information.sum(axis=1, keepdims=True) * variances / errors
