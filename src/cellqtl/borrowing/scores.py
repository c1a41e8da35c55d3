"""A gene's donor scores in several cell types, on one scale.

An effect is the change in expression per allele, relative to the mean expression.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cellqtl.association.structure import GenotypeCovariance


@dataclass(frozen=True)
class GeneScores:
    """One gene's donor scores, as cell types x donors. They are 0 for a donor whom a type lacks.

    For centred genotypes g, `scores @ g` has the mean `effect * (information @ g**2)`.
    """

    scores: np.ndarray
    information: np.ndarray
    covariance: np.ndarray
    """Cell types x cell types: that of `scores @ g`, for a variant without effect and with a variance of 1."""

    @cached_property
    def sds(self) -> np.ndarray:
        return np.sqrt(self.covariance.diagonal())

    @cached_property
    def shares_of_donors(self) -> np.ndarray:
        """Each donor's share of a cell type's information."""
        return self.information / self.information.sum(axis=1, keepdims=True)

    @cached_property
    def n_donors(self) -> np.ndarray:
        """For each cell type, the equally informative donors that would tell as much."""
        return np.maximum(1 / np.square(self.shares_of_donors).sum(axis=1), 2)


def adjusted_scores(scores: np.ndarray, information: np.ndarray, genotypes: GenotypeCovariance) -> list[GeneScores]:
    """Allow for ancestry and relatives in the scores and information (each genes x cell types x donors) of some genes.

    The axes of ancestry are taken out. Scores that are alike in relatives get a larger covariance.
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
    return list(map(GeneScores, scores, information, covariance))
