"""Small single-cell data sets for tests."""

import anndata
import numpy as np
import pandas as pd
from scipy import sparse

from cellqtl.io.cells import open_cells
from cellqtl.io.counts.cell_store import CellStore


def make_adata(counts, **obs):
    n_cells, n_genes = counts.shape
    return anndata.AnnData(
        counts,
        obs=pd.DataFrame(obs, index=pd.Index([f"cell{i}" for i in range(n_cells)], dtype=object)),
        var=pd.DataFrame(index=pd.Index([f"gene{i}" for i in range(n_genes)], dtype=object)),
    )


def poisson_counts(n_cells, n_genes, *, seed=0):
    rng = np.random.default_rng(seed)
    return rng.poisson(np.outer(rng.lognormal(0, 0.4, n_cells), rng.lognormal(-0.5, 1.3, n_genes)))


def make_store(counts):
    cells = open_cells(make_adata(counts))
    store = CellStore(cells.genes["gene_id"].to_numpy(object), np.ones(counts.shape[0], bool))
    cells.for_each_block(store.add, whole_cells=True)
    return store


def untidy(counts, layout):
    """The same counts as a sparse matrix with unsorted indices, repeated entries and stored zeros."""
    lines = counts if layout is sparse.csr_matrix else counts.T
    rng = np.random.default_rng(0)
    indices, data = [], []
    for line in lines:
        places = np.flatnonzero(line + (rng.random(len(line)) < 0.1))
        order = rng.permutation(2 * len(places))
        indices.append(np.tile(places, 2)[order])
        data.append(np.concatenate([line[places] // 2, line[places] - line[places] // 2])[order])
    indptr = np.cumsum([0, *map(len, data)])
    return layout((np.concatenate(data).astype(np.float32), np.concatenate(indices), indptr), shape=counts.shape)
