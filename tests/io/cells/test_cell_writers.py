"""Valid files of cells, as other programs and settings write them."""

import shutil
import warnings

import anndata
import h5py
import hdf5plugin
import numpy as np
import pandas as pd
import pytest
import zarr
from cell_data import make_adata, poisson_counts
from cell_files import read_all, write_cells
from scipy import sparse

from cellqtl.errors import InputError
from cellqtl.io.cells import open_cells
from cellqtl.samples.cell_labels import label_cells

pytestmark = pytest.mark.filterwarnings("ignore")

COUNTS = poisson_counts(60, 30)
R_NA = -(2**31)


def study(layout=sparse.csr_matrix):
    return make_adata(layout(COUNTS), donor=pd.Categorical(np.resize(["Ann", "Bob", "Cy"], 60)))


def assert_is_the_study(cells):
    np.testing.assert_array_equal(read_all(cells), COUNTS)
    assert list(cells.obs["donor"]) == list(study().obs["donor"])
    assert list(cells.genes["gene_id"]) == list(study().var_names)


@pytest.mark.parametrize("layout", [sparse.csr_matrix, np.asarray])
@pytest.mark.parametrize("plugin", [hdf5plugin.Zstd, hdf5plugin.Blosc, hdf5plugin.LZ4])
def test_h5ad_with_a_plugins_compression(plugin, layout, tmp_path):
    study(layout).write_h5ad(tmp_path / "a.h5ad")
    with h5py.File(tmp_path / "a.h5ad", "a") as file:
        anndata.io.write_elem(file, "X", layout(COUNTS), dataset_kwargs=dict(plugin()))
    assert_is_the_study(open_cells(tmp_path / "a.h5ad"))


def test_an_unknown_compression_is_not_called_damage(tmp_path):
    study(np.asarray).write_h5ad(tmp_path / "a.h5ad")
    with h5py.File(tmp_path / "a.h5ad", "a") as file:
        del file["X"]
        matrix = file.create_dataset("X", (60, 30), "i8", chunks=(60, 30), compression=400, allow_unknown_filter=True)
        matrix.id.write_direct_chunk((0, 0), COUNTS.tobytes())
    with pytest.raises(InputError, match="compression or encoding is not known"):
        open_cells(tmp_path / "a.h5ad")


def write_as_seuratdisk(path):
    """Factors' levels are not linked to their codes, R's NA stays as it is, and raw/var has only names."""
    text, counts = h5py.string_dtype(), sparse.csr_matrix(COUNTS, dtype=float)
    logical = h5py.enum_dtype({"FALSE": 0, "TRUE": 1, "NA": 2}, "u1")
    with h5py.File(path, "w") as file:
        for place, matrix in (("X", counts.log1p()), ("raw/X", counts)):
            file.create_group(place).update(data=matrix.data, indices=matrix.indices, indptr=matrix.indptr)
            file[place].attrs.update({"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": (60, 30)})
        for place, names in (("var", study().var_names), ("raw/var", study().var_names), ("obs", study().obs_names)):
            file[f"{place}/_index"] = np.array(names, text)
            file[place].attrs["_index"] = "_index"
        file["obs/donor"] = np.arange(60, dtype="i4") % 3
        file["obs/__categories/donor"] = np.array(["Ann", "Bob", "Cy"], text)
        file["obs/kind"] = np.resize(np.array([0, 0, 0, R_NA], "i4"), 60)
        file["obs/__categories/kind"] = np.array(["T"], text)
        file["obs"].create_dataset("ill", data=np.arange(60) % 3, dtype=logical)
        file["obs"].attrs.update({"encoding-type": "dataframe", "encoding-version": "0.1.0"})
        file["obs"].attrs["column-order"] = np.array(["donor", "kind", "ill"], text)
    return path


def test_seuratdisks_h5ad_keeps_its_levels_and_missing_values(tmp_path):
    cells = open_cells(write_as_seuratdisk(tmp_path / "a.h5ad"))
    assert_is_the_study(cells)
    assert cells.obs["ill"][:3].tolist() == [False, True, pd.NA]
    labels = label_cells(cells, donor="donor", run=None, cell_type="kind")
    assert (labels.cell_types, labels.n_unlabelled) == (["T"], 15)


def test_seuratdisks_raw_as_anndata_loads_it(tmp_path):
    path = write_as_seuratdisk(tmp_path / "a.h5ad")
    with h5py.File(path, "a") as file:
        file["var"].attrs.update({"encoding-type": "dataframe", "encoding-version": "0.1.0", "column-order": []})
    assert list(open_cells(anndata.read_h5ad(path)).genes["gene_id"]) == list(study().var_names)


def write_zarr(adata, path, version, **storage):
    setting = {"zarr_write_format": version} if hasattr(anndata.settings, "zarr_write_format") else {}
    with anndata.settings.override(**setting), warnings.catch_warnings(action="ignore"):
        adata.write_zarr(path)
        if storage:
            root = zarr.open_group(path, use_consolidated=False)
            anndata.io.write_elem(root, "X", adata.X, dataset_kwargs=storage)
            zarr.consolidate_metadata(path)
    return path


@pytest.mark.parametrize("packing", ["folder", "zip", "zipped folder"])
@pytest.mark.parametrize(("version", "storage"), [(2, {}), (3, {}), (3, {"chunks": (50,), "shards": (200,)})])
def test_zarr_as_anndata_writes_it(version, storage, packing, tmp_path):
    path = write_zarr(study(), tmp_path / "a.zarr", version, **storage)
    if packing != "folder":
        path = shutil.make_archive(path, "zip", *([path] if packing == "zip" else [tmp_path, "a.zarr"]))
    assert_is_the_study(open_cells(path))


@pytest.mark.parametrize("version", [2, 3])
def test_zarr_leaves_out_the_chunk_of_a_column_with_one_used_category(version, tmp_path):
    adata = study()
    adata.obs["kind"] = pd.Categorical(["B"] * 60, ["B", "T"])
    path = write_zarr(adata, tmp_path / "a.zarr", version)
    assert label_cells(open_cells(path), donor="donor", run=None, cell_type=None).donors == ["Ann", "Bob", "Cy"]
    # A lost chunk looks just the same, which matters once the column is used.
    with pytest.raises(InputError, match=r"lacks the chunk obs/kind/codes.* remove the unused categories"):
        label_cells(open_cells(path), donor="donor", run=None, cell_type="kind")


@pytest.mark.parametrize("writer", ["starsolo", "bustools", "r"])
def test_matrix_market_of_other_counters(writer, tmp_path):
    folder = write_cells(study(), "mtx_v2", tmp_path / "c")
    path = folder / "matrix.mtx"
    if writer == "starsolo":
        path = shutil.copy(path, folder / "UniqueAndMult-EM.mtx")
    elif writer == "bustools":
        path = path.rename(folder / "cells_x_genes.mtx")
        for stem in ("barcodes", "genes"):
            (folder / f"{stem}.tsv").rename(folder / f"cells_x_genes.{stem}.txt")
    else:
        path.write_text(path.read_text().replace("\n10 ", "\n1e+01 ").rstrip())
    study().obs.to_csv(tmp_path / "t.csv", index_label="barcode")
    assert_is_the_study(open_cells(path, cell_table=[tmp_path / "t.csv"]))
