"""Writes cells in each format that cellqtl reads, and reads any of them back as one array."""

import dataclasses
import gzip
import threading
import warnings

import anndata
import h5py
import numpy as np
import scipy.io
import zarr
from scipy import sparse


def read_all(cells, *, block_size=200, **options):
    counts = np.zeros((len(cells.obs), len(cells.genes)), np.int64)

    lock = threading.Lock()

    def visit(block):
        target = counts.T if block.by_gene else counts
        with lock:
            target[block.lines] += block.to_csr(target.shape[1]).toarray()

    dataclasses.replace(cells, block_size=block_size).for_each_block(visit, threads=2, **options)
    return counts


def write_cells(adata, form, path):
    """The 10x forms take their IDs from the index of `var`, and their symbols from its column `symbol`."""
    adata, counts = adata.copy(), sparse.csr_matrix(adata.X)
    features = adata.var.assign(id=adata.var_names, kind=adata.var.get("feature_types", "Gene Expression"))
    features["symbol"] = adata.var.get("symbol", adata.var_names)
    adata.X = counts.tocsc() if "csc" in form else counts.toarray() if "dense" in form else counts
    if form.startswith("h5ad"):
        adata.write_h5ad(path)
    elif form.startswith("zarr"):
        version = int(form[4])
        # Newer anndata takes the version from the group alone.
        setting = {"zarr_write_format": version} if hasattr(anndata.settings, "zarr_write_format") else {}
        with anndata.settings.override(**setting), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            anndata.io.write_elem(zarr.open_group(path, mode="w", zarr_format=version), "/", adata)
    elif form.startswith("10x"):
        _write_10x(counts, adata.obs_names, features, path, old=form == "10x_v2")
    else:
        path.mkdir()
        old = form == "mtx_v2"
        entries = counts.T.tocsr() if old else counts if form == "mtx_turned" else counts.T
        ending = "" if old else ".gz"
        with (open if old else gzip.open)(path / f"matrix.mtx{ending}", "wb") as file:
            scipy.io.mmwrite(file, entries)
        lists = {"genes": features[["id", "symbol"]]} if old else {"features": features[["id", "symbol", "kind"]]}
        for name, table in (lists | {"barcodes": adata.obs_names.to_frame()}).items():
            table.to_csv(path / f"{name}.tsv{ending}", sep="\t", header=False, index=False)
    return path


def _write_10x(counts, barcodes, features, path, *, old):
    names = {
        "id": "features/id",
        "symbol": "features/name",
        "kind": "features/feature_type",
        "build": "features/genome",
    }
    with h5py.File(path, "w") as file:
        group = file.create_group("hg19" if old else "matrix")
        group.update(data=counts.data, indices=counts.indices, indptr=counts.indptr, shape=counts.shape[::-1])
        group["barcodes"] = np.array(list(barcodes), "S")
        for column, name in ({"id": "genes", "symbol": "gene_names"} if old else names).items():
            group[name] = np.array(list(features.assign(build="hg19")[column]), "S")
