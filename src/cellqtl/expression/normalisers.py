"""The ways to normalise one cell type's cells."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from cellqtl.expression.averages import ModelledCells, ScaledCells, cpm_per_count
from cellqtl.expression.baynorm import fit_baynorm
from cellqtl.expression.clusters import rough_clusters
from cellqtl.expression.sctransform import fit_sctransform
from cellqtl.expression.size_factors import pooled_size_factors
from cellqtl.io.counts.cell_store import CellStore

Normaliser = Literal["scran", "library", "sctransform", "sct-counts", "baynorm"]


def normalise_cells(
    store: CellStore,
    cells: np.ndarray,
    gene_totals: np.ndarray,
    *,
    normaliser: Normaliser,
    log: bool,
    mapper: Callable = map,
) -> ScaledCells | ModelledCells:
    """Fit the normaliser to `cells`, which all have reads. `log` asks for log2(value + 1); residuals ignore it."""
    library_sizes = store.library_sizes[cells]
    match normaliser:
        case "scran":
            clusters = rough_clusters(store, cells, gene_totals, mapper=mapper)
            factors = pooled_size_factors(store, cells, clusters, mapper=mapper)
            return ScaledCells(store, cells, cpm_per_count(factors, library_sizes), log)
        case "library":
            return ScaledCells(store, cells, 1e6 / library_sizes, log)
        case "sctransform":
            return ModelledCells(store, cells, fit_sctransform(store, cells), log=False)
        case "sct-counts":
            return ModelledCells(store, cells, fit_sctransform(store, cells, corrected=True), log)
        case "baynorm":
            return ModelledCells(store, cells, fit_baynorm(store, cells), log)
