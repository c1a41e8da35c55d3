"""`--model pearson` and `spearman`: the correlation of a variant with what the covariates leave of a phenotype."""

from dataclasses import replace

import numpy as np

from cellqtl.expression.transforms import ranks_on_own_scale
from cellqtl.models.cell_type import CellType
from cellqtl.models.linear import LinearModels, residuals


class PearsonModels(LinearModels):
    """A linear model of the residuals, with no covariate but the intercept."""

    def adapt(self, cell_type: CellType) -> CellType:
        responses = self._responses(cell_type)
        intercept = cell_type.design.covariates[:, :1]
        return replace(
            cell_type,
            phenotypes=responses,
            gene_models=replace(self, responses=responses),
            design=replace(cell_type.design, covariates=intercept),
        )

    def _responses(self, cell_type: CellType) -> np.ndarray:
        return residuals(cell_type.phenotypes, cell_type.design.covariates)


class SpearmanModels(PearsonModels):
    """The same of the residuals' ranks. The genotypes are ranked as they are read."""

    def _responses(self, cell_type: CellType) -> np.ndarray:
        responses = super()._responses(cell_type)
        rows = cell_type.genes["row"][cell_type.genes["status"] == ""]
        spread = responses[rows].std(axis=1, keepdims=True)
        # Rounding restores the ties that the subtraction has broken.
        responses[rows] = spread * ranks_on_own_scale((responses[rows] / spread).round(10))
        return responses
