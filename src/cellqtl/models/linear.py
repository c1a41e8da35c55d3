"""`--model lmm` and `lm`: a linear model of each gene's phenotype. The cell type's design has any random effects."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from cellqtl.association.covariance import Basis
from cellqtl.association.null_model import NullModel, fit_null_models
from cellqtl.models.gene_models import GeneModels, ModelInput


@dataclass(frozen=True, kw_only=True)
class LinearModels(GeneModels):
    restricted: bool = True
    """Whether variances are estimated by REML. The likelihood-ratio test needs maximum likelihood."""

    @classmethod
    def build(cls, data: ModelInput) -> Self:
        return cls(data.phenotypes, restricted=data.settings.test != "lrt")

    def fit(self, bases: Sequence[Basis], rows: np.ndarray) -> list[NullModel]:
        return fit_null_models(bases, self.responses[rows], restricted=self.restricted)


def residuals(phenotypes: np.ndarray, covariates: np.ndarray) -> np.ndarray:
    """What least squares leaves of each row of `phenotypes`. `covariates` are orthonormal, the intercept first."""
    centred = phenotypes - phenotypes.mean(axis=1, keepdims=True)
    centred -= (centred @ covariates[:, 1:]) @ covariates[:, 1:].T
    return centred
