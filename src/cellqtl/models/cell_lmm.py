"""`--model cell-lmm`: a linear mixed model of single cells' normalised expression.

Cells of one sample share all their effects, so the likelihood needs only each sample's mean and number of cells, and
the sum of squares within samples.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cellqtl.association.covariance import Basis
from cellqtl.association.null_model import NullModel, fit_null_models
from cellqtl.models.cell_type import CellType
from cellqtl.models.gene_models import GeneModels, ModelInput


@dataclass(frozen=True, kw_only=True)
class CellModels(GeneModels):
    """The responses are the samples' means over their cells, untransformed."""

    scatter: np.ndarray
    """Each gene's sum of squares of the cells about their samples' means."""

    @classmethod
    def build(cls, data: ModelInput) -> Self:
        expression = data.expression
        assert expression.scatter_of is not None
        scatter = expression.scatter_of(data.genes)[:, data.samples].sum(axis=1)
        return cls(expression.values_of(data.genes)[:, data.samples], scatter=scatter)

    def adapt(self, cell_type: CellType) -> CellType:
        design = replace(cell_type.design, n_cells=int(cell_type.samples["n_cells"].sum()))
        return replace(cell_type, design=design, gene_models=replace(self, donor_level=cell_type.has_repeated_donors))

    def fit(self, bases: Sequence[Basis], rows: np.ndarray) -> list[NullModel]:
        return fit_null_models(bases, self.responses[rows], restricted=True, scatter=self.scatter[rows])
