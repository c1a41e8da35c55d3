"""`--model nb`: a negative binomial mixed model of each sample's summed counts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cellqtl.association.covariance import Basis
from cellqtl.association.negative_binomial import fit_count_models, log_fold_factors
from cellqtl.association.null_model import NullModel
from cellqtl.association.region import RegionGenotypes
from cellqtl.association.scan import Scan
from cellqtl.models.gene_models import GeneModels, ModelInput, SharedEffects


@dataclass(frozen=True, kw_only=True)
class NegativeBinomialModels(GeneModels):
    library_sizes: np.ndarray
    """Each sample's reads, times its TMM factor."""

    @classmethod
    def build(cls, data: ModelInput) -> Self:
        counts = data.expression.counts
        assert counts is not None
        responses = counts[np.ix_(data.genes, data.samples)]
        return cls(responses, donor_level=True, library_sizes=data.expression.effective_sizes[data.samples])

    def slopes(self, counts: np.ndarray, library_sizes: np.ndarray) -> np.ndarray:
        """The working residuals are relative to the mean already."""
        return np.ones(len(counts))

    def adapt(self, shared: SharedEffects) -> tuple[Self, SharedEffects]:
        """Move the kinship from the genes' models to the covariance of the genotypes.

        Each gene has its own weights, so a kinship in its model would cost an eigendecomposition per gene.
        """
        genotype_covariance = replace(shared.genotype_covariance, matrix=shared.design.kinship)
        design = replace(shared.design, kinship=None)
        return self, replace(shared, design=design, genotype_covariance=genotype_covariance)

    def fit(self, bases: Sequence[Basis], rows: np.ndarray) -> list[NullModel]:
        return fit_count_models(bases[0].design, self.responses[rows].astype(np.float64), self.library_sizes)

    def reported(self, row: int, scan: Scan, region: RegionGenotypes, wanted: np.ndarray | slice) -> Scan:
        """The scan's effects are linear approximations. These are log fold changes, with the same p-values."""
        to_log_fold = log_fold_factors(scan.beta * region.sign[scan.variants], region.dosages[scan.variants])
        return replace(scan, beta=scan.beta * to_log_fold, se=scan.se * to_log_fold)
