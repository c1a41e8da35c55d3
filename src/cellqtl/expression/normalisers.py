"""The ways to normalise one cell type's cells."""

from typing import Literal

import numpy as np

from cellqtl.expression.averages import ModelledCells, ScaledCells, cpm_per_count
from cellqtl.expression.baynorm import fit_baynorm
from cellqtl.expression.clusters import rough_clusters
from cellqtl.expression.mapper import Mapper
from cellqtl.expression.sctransform import fit_sctransform
from cellqtl.expression.size_factors import pooled_size_factors
from cellqtl.io.counts.cell_store import CellStore

Normaliser = Literal["scran", "library", "sctransform", "sct-counts", "baynorm"]


def normalise_cells(
    store: CellStore, cells: np.ndarray, totals: np.ndarray, *, normaliser: Normaliser, log: bool, mapper: Mapper = map
) -> ScaledCells | ModelledCells:
    """Fit a normaliser to one cell type.

    Parameters
    ----------
    store
        The counts.
    cells : (cells,)
        Cells that all have reads, as sorted by `CellStore.in_content_order`.
    totals : (genes,)
        Each gene's total count in these cells.
    normaliser
        `scran` and `library` give counts per million, by pooled size factors (Lun et al. 2016) or by library size.
        `sctransform` gives Pearson residuals and `sct-counts` corrected counts (Hafemeister and Satija 2019).
        `baynorm` gives posterior mean counts (Tang et al. 2020).
    log
        Whether to take log2(value + 1). Pearson residuals are never logged.

    Returns
    -------
    The normalised cells, which give the mean, median or scatter over any of them.
    """
    match normaliser:
        case "scran":
            clusters = rough_clusters(store, cells, totals, mapper=mapper)
            factors = pooled_size_factors(store, cells, clusters, mapper=mapper)
            return ScaledCells(store, cells, cpm_per_count(factors, store.library_sizes[cells]), log)
        case "library":
            return ScaledCells(store, cells, 1e6 / store.library_sizes[cells], log)
        case "sctransform":
            return ModelledCells(store, cells, fit_sctransform(store, cells), log=False)
        case "sct-counts":
            return ModelledCells(store, cells, fit_sctransform(store, cells, corrected=True), log)
        case "baynorm":
            return ModelledCells(store, cells, fit_baynorm(store, cells), log)
