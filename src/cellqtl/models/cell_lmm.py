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
from cellqtl.models.gene_models import GeneModels, ModelInput, SharedEffects


@dataclass(frozen=True, kw_only=True)
class CellModels(GeneModels):
    """The responses are the samples' means over their cells, untransformed."""

    scatter: np.ndarray
    """Each gene's sum of squares of the cells about their samples' means."""
    n_cells: int

    @classmethod
    def build(cls, data: ModelInput) -> Self:
        expression = data.expression
        assert expression.scatter_of is not None
        scatter = expression.scatter_of(data.genes)[:, data.samples].sum(axis=1)
        n_cells = int(expression.samples["n_cells"].iloc[data.samples].sum())
        return cls(expression.values_of(data.genes)[:, data.samples], scatter=scatter, n_cells=n_cells)

    def adapt(self, shared: SharedEffects) -> tuple[Self, SharedEffects]:
        design = replace(shared.design, n_cells=self.n_cells)
        has_repeated_donors = len(design.donor_of_sample) > design.n_donors
        return replace(self, donor_level=has_repeated_donors), replace(shared, design=design)

    def fit(self, bases: Sequence[Basis], rows: np.ndarray) -> list[NullModel]:
        return fit_null_models(bases, self.responses[rows], restricted=True, scatter=self.scatter[rows])
