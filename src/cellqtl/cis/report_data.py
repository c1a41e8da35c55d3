"""What the report shows of a cell type's factors, summarised while the run has them."""

from math import ceil

import numpy as np
import pandas as pd

from cellqtl.latent.diagnostics import correlations
from cellqtl.models.cell_type import CellType
from cellqtl.results.report_data import CellTypeSummary
from cellqtl.study.join import Study

_FACTORS_COMPARED = 10
_GENES_FOR_VARIANCE_SHARES = 2000


def summarise_factors(cell_type: CellType, study: Study) -> CellTypeSummary:
    """What the cell type's first factors follow, and how much of the variance each factor explains."""
    summary, effects, n_factors = CellTypeSummary(), cell_type.fixed_effects, cell_type.record["n_factors"]
    if n_factors:
        compared = effects.factors[:, : min(n_factors, _FACTORS_COMPARED)]
        summary["factor_correlations"] = _factor_correlations(compared, cell_type.samples)
    # A correlation's phenotypes are residuals already, of which the factors explain nothing.
    if n_factors and not study.settings.model_traits.is_correlation:
        spaced_genes = cell_type.phenotypes[:: ceil(len(cell_type.phenotypes) / _GENES_FOR_VARIANCE_SHARES)]
        shares = np.square(correlations(spaced_genes.T, cell_type.covariates[:, effects.n_known :])).mean(axis=0)
        summary["factors"] = {"variance_shares": shares.round(4).tolist()}
    return summary


def _factor_correlations(factors: np.ndarray, samples: pd.DataFrame) -> dict[str, list[float]]:
    """The factors' absolute correlations with the samples' depth, and with each other."""
    rows = {}
    for name in ("cells", "reads"):
        if f"n_{name}" in samples:
            rows[f"log {name}"] = correlations(np.log(samples[[f"n_{name}"]].to_numpy(float)), factors)[0]
    if factors.shape[1] > 1:
        rows |= {f"factor {number}": row for number, row in enumerate(correlations(factors, factors), 1)}
    return {name: np.abs(row).round(2).tolist() for name, row in rows.items()}
