"""`--model pearson` and `spearman`: the correlation of a variant with what the covariates leave of a phenotype."""

from dataclasses import replace
from typing import Self

import numpy as np

from cellqtl.expression.transforms import rescaled_ranks
from cellqtl.models.gene_models import SharedEffects
from cellqtl.models.linear import LinearModels, residuals


class PearsonModels(LinearModels):
    """A linear model of the residuals, with no covariate but the intercept."""

    def adapt(self, shared: SharedEffects) -> tuple[Self, SharedEffects]:
        design = replace(shared.design, covariates=shared.design.covariates[:, :1])
        return replace(self, responses=self._adjusted(shared)), replace(shared, design=design)

    def _adjusted(self, shared: SharedEffects) -> np.ndarray:
        return residuals(self.responses, shared.design.covariates)


class SpearmanModels(PearsonModels):
    """Pearson's model of the residuals' ranks. The genotypes are ranked as they are read."""

    def _adjusted(self, shared: SharedEffects) -> np.ndarray:
        responses, rows = super()._adjusted(shared), shared.tested_rows
        spread = responses[rows].std(axis=1, keepdims=True)
        # Rounding restores the ties that the subtraction has broken.
        responses[rows] = spread * rescaled_ranks((responses[rows] / spread).round(10))
        return responses
