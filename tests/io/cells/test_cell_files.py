"""Formats, cell tables, several files and damaged files."""

import dataclasses
import gzip
import shutil
import subprocess
import sys
import tracemalloc

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
from cell_data import poisson_counts
from cell_files import read_all, write_cells
from scipy import sparse

from cellqtl.errors import InputError
from cellqtl.io.cells import open_cells
from cellqtl.samples.cell_labels import label_cells
from cellqtl.samples.pseudobulk import build_pseudobulk
from cellqtl.settings.samples import PseudobulkSettings

pytestmark = pytest.mark.filterwarnings("ignore:.* names are not unique")

FORMS = [
    "h5ad",
    "h5ad_csc",
    "zarr2",
    "zarr3",
    "zarr2_dense",
    "zarr3_csc",
    "10x_v2",
    "10x_v3",
    "mtx_v2",
    "mtx_v3",
    "mtx_turned",
]
IDS = [f"ENSG{gene:011}" for gene in range(30)]


def study(n_cells=120):
    obs = pd.DataFrame({"donor": np.resize(["001", "01", "e", "d"], n_cells)}, [f"c{i}-1" for i in range(n_cells)])
    var = pd.DataFrame({"symbol": [f"S{gene}" for gene in range(30)]}, IDS)
    return anndata.AnnData(poisson_counts(n_cells, 30).astype(np.int32), obs, var)


def table(frame, path):
    frame.to_csv(path, index_label="barcode")
    return path


def pseudobulk(cells, **options):
    labels = label_cells(cells, donor="donor", run=None, cell_type=None)
    settings = PseudobulkSettings.model_construct(threads=2, **options)
    return build_pseudobulk(dataclasses.replace(cells, block_size=150), labels, settings)["all"]


@pytest.mark.parametrize("form", FORMS)
def test_every_format_gives_the_same_cells_and_is_left_untouched(form, tmp_path):
    adata = study()
    path, labels = write_cells(adata, form, tmp_path / "cells"), table(adata.obs[::-1], tmp_path / "t.csv")
    before = {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*")}
    cells = open_cells([path], cell_table=[labels])
    np.testing.assert_array_equal(read_all(cells), adata.X)
    np.testing.assert_array_equal(read_all(cells, whole_cells=True), adata.X)
    assert (list(cells.genes["gene_id"]), list(cells.obs["donor"])) == (IDS, list(adata.obs["donor"]))
    assert cells.n_stored_values == (adata.X.size if "dense" in form else np.count_nonzero(adata.X))
    assert cells.genome == ("hg19" if "10x" in form else None)
    assert labels in cells.files and len(cells.files) > 1 and all(file.is_file() for file in cells.files)
    assert before == {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*")}


@pytest.mark.parametrize("name", ["filtered_feature_bc_matrix.h5", "filtered_feature_bc_matrix/matrix.mtx.gz"])
def test_cell_rangers_files_read_as_scipy_reads_them(name, public_data, tmp_path):
    folder = public_data / "tenx_formats" / "filtered_feature_bc_matrix"
    obs = pd.read_csv(folder / "barcodes.tsv.gz", header=None, index_col=0).assign(donor="a")
    cells = open_cells(folder.parent / name, cell_table=[table(obs, tmp_path / "t.csv")])
    expected = scipy.io.mmread(folder / "matrix.mtx.gz").T.toarray()
    np.testing.assert_array_equal(read_all(cells, block_size=5000), expected)


@pytest.mark.parametrize("form", ["10x_v3", "mtx_v3", "h5ad_csc"])
def test_only_gene_expression_is_read(form, tmp_path):
    adata, is_gene = study(), np.arange(30) % 7 != 0
    adata.var["feature_types"] = np.where(is_gene, "Gene Expression", "Antibody Capture")
    cells = open_cells(write_cells(adata, form, tmp_path / "c"), cell_table=[table(adata.obs, tmp_path / "t.csv")])
    np.testing.assert_array_equal(read_all(cells), adata.X[:, is_gene])


def test_matrix_market_with_a_prefix_tabs_and_crlf(tmp_path):
    adata = study()
    folder = write_cells(adata, "mtx_v2", tmp_path / "c")
    for file in folder.iterdir():
        text = file.read_bytes().replace(b" ", b" \t").replace(b"\n", b"\r\n")
        (tmp_path / f"GSM1_{file.name}").write_bytes(text + b"\r\n")
    cells = open_cells(tmp_path / "GSM1_matrix.mtx", cell_table=[table(adata.obs, tmp_path / "t.csv")])
    np.testing.assert_array_equal(read_all(cells), adata.X)


@pytest.mark.parametrize("aggregate", ["sum", "mean"])
def test_mixed_files_equal_their_concatenation_over_shared_genes(aggregate, tmp_path):
    adata, rng, paths = study(330), np.random.default_rng(0), []
    for at, form in enumerate(FORMS):
        genes = rng.permutation(np.delete(np.arange(30), at % 3)) if at else np.arange(1, 30)
        part = adata[30 * at : 30 * at + 30, genes].copy()
        if form == "zarr2":
            part.var = part.var.reset_index(names="gene_ids").set_index("symbol")
        elif form == "h5ad_csc":
            part.var_names = part.var_names + ".7"
        paths.append(write_cells(part, form, tmp_path / form))
    cells = open_cells(paths, cell_table=[table(adata.obs, tmp_path / "t.csv")])
    result, expected = (pseudobulk(one, aggregate=aggregate) for one in (cells, open_cells(adata[:, 3:])))
    assert (list(result.gene_ids), cells.unshared_genes) == (IDS[3:], IDS[:3])
    assert result.values_of(slice(None)).tobytes() == expected.values_of(slice(None)).tobytes()
    pd.testing.assert_frame_equal(result.samples, expected.samples)
    assert result.removed == expected.removed | {"genes_not_in_every_file": 3}


def test_files_match_by_symbol_where_one_has_no_ids_and_are_refused_if_they_cannot(tmp_path):
    adata = study()
    by_symbol = adata[60:, ::-1].copy()
    by_symbol.var = by_symbol.var.set_index("symbol")
    paths = [write_cells(part, "h5ad", tmp_path / name) for part, name in ((adata[:60], "a"), (by_symbol, "b"))]
    cells = open_cells(paths)
    np.testing.assert_array_equal(read_all(cells), adata.X)
    assert (list(cells.genes["gene_id"]), cells.alternative_ids) == (list(adata.var["symbol"]), IDS)
    del adata.var["symbol"]
    with pytest.raises(InputError, match=r"Only 0 genes are in every file: .*ENSG.*S29"):
        open_cells([write_cells(adata[:60], "h5ad", tmp_path / "a"), paths[1]])


def test_columns_keep_their_kind_across_files_and_must_be_in_each(tmp_path):
    parts = [study()[:60].copy(), study()[60:].copy()]
    for at, part in enumerate(parts):
        part.obs = part.obs.assign(donor=f"d{at}", pool=pd.Categorical([at] * 60), age=30 + at)
    parts[0].obs["sex"] = "F"
    cells = open_cells([write_cells(part, "h5ad", tmp_path / f"{at}.h5ad") for at, part in enumerate(parts)])
    labels = label_cells(cells, donor="donor", run=None, cell_type=None, covariates=["pool", "age"])
    assert labels.covariates.to_dict("list") == {"pool": ["0", "1"], "age": [30, 31]}
    with pytest.raises(InputError, match=r"no column 'sex' in .*1\.h5ad"):
        label_cells(cells, donor="donor", run=None, cell_type="sex")


def test_a_file_twice_or_its_copy_is_refused(tmp_path):
    path = write_cells(study(), "h5ad", tmp_path / "a.h5ad")
    for other in (path, shutil.copy(path, tmp_path / "b.h5ad")):
        with pytest.raises(InputError, match="Give each file once"):
            open_cells([path, other])


def test_barcodes_that_repeat_across_files_need_a_table_each_or_a_file_column(tmp_path):
    first, second = study()[:60].copy(), study()[60:].copy()
    second.obs_names = [*first.obs_names[:2], *second.obs_names[2:]]
    second.obs["donor"] = "other"
    paths = [write_cells(first, "10x_v3", tmp_path / "a.h5"), write_cells(second, "mtx_v3", tmp_path / "b")]
    both = pd.concat([first.obs.assign(file="a"), second.obs.assign(file="b")])
    each = [table(first.obs, tmp_path / "a.csv"), table(second.obs, tmp_path / "b.csv")]
    for tables in (each, [table(both, tmp_path / "both.csv")]):
        assert list(open_cells(paths, cell_table=tables).obs["donor"]) == list(both["donor"])
    refused = {"belong to several cells": each[:1], "Only 2 of the 60 cells": each[::-1], "4 cell tables": each * 2}
    for message, tables in refused.items():
        with pytest.raises(InputError, match=message):
            open_cells(paths, cell_table=tables)
    with pytest.raises(InputError, match="different rows for the same barcode: 'c0-1'"):
        open_cells(paths[0], cell_table=[table(both[["donor"]], tmp_path / "t.csv")])


def test_a_cell_table_gives_numbers_and_labels_and_cells_it_lacks_are_unlabelled(tmp_path):
    path = tmp_path / "t.csv"
    rows = ["1;c0-1;001;30,5;01;1;1", "2;c1-1;01;41;1;2;2", "3;c2-1;NA;7;02;old;NA", "4;gone;x;1;1;1;1"]
    path.write_text("\n".join([";name;WHO;age;pool;typo;gap", *rows]))
    cells = open_cells(study(), cell_table=[path])
    labels = label_cells(cells, donor="who", run=None, cell_type=None, covariates=["age", "pool"], as_given=True)
    assert (labels.donors, labels.n_unlabelled) == (["001", "01", "NA"], 117)
    assert labels.covariates.to_dict("list") == {"age": [30.5, 41, 7], "pool": ["01", "1", "02"]}
    assert label_cells(cells, donor="who", run=None, cell_type=None).n_unlabelled == 118
    for name, message in (("typo", "mostly numbers, but has 'old'"), ("gap", "is missing")):
        with pytest.raises(InputError, match=message):
            label_cells(cells, donor="who", run=None, cell_type=None, covariates=[name], as_given=True)


@pytest.mark.parametrize("form", ["h5ad", "h5ad_csc"])
def test_repeated_symbols_go_by_ensembl_id_or_get_a_status(form, tmp_path, caplog):
    adata = study()
    adata.var = pd.DataFrame({"ENSEMBL": IDS, "biotype": "coding"}, ["A", "B", "A", *adata.var["symbol"][3:]])
    cells = open_cells(write_cells(adata, form, tmp_path / "a"))
    assert (list(cells.genes["gene_id"][:3]), cells.alternative_ids) == ([IDS[0], "B", IDS[2]], IDS)
    assert cells.genes.iloc[2].to_dict() == {"gene_id": IDS[2], "ENSEMBL": IDS[2], "biotype": "coding", "var_name": "A"}
    apart = pseudobulk(cells)

    del adata.var["ENSEMBL"]
    result = pseudobulk(open_cells(write_cells(adata, form, tmp_path / "b")))
    assert list(result.gene_ids[result.gene_status == "repeated_id"]) == ["A"]
    assert result.removed["genes_repeated_id"] == 1 and "not tested: 'A'" in caplog.text
    np.testing.assert_array_equal(
        result.counts, [apart.counts[0] + apart.counts[2], apart.counts[1], *apart.counts[3:]]
    )


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 9 // 10])


def drop_last_line(path):
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))


@pytest.mark.parametrize(
    ("form", "part", "damage", "message"),
    [
        ("10x_v3", "", cut, "truncated"),
        ("mtx_v3", "matrix.mtx.gz", cut, "cut short"),
        ("mtx_v3", "features.tsv.gz", cut, "truncated"),
        ("mtx_v3", "barcodes.tsv.gz", lambda path: path.unlink(), "no barcodes.tsv beside it"),
        ("mtx_v3", "matrix.mtx.gz", lambda path: path.write_bytes(gzip.compress(b"<html>")), "starts with '<html>'"),
        ("mtx_v2", "matrix.mtx", drop_last_line, "header promises"),
        ("mtx_v2", "matrix.mtx", lambda path: path.write_text(path.read_text() + "31 1 1\n"), "outside its shape"),
        ("mtx_v2", "matrix.mtx", lambda path: path.write_text(path.read_text() + "3 1 -1\n"), "holds -1"),
        ("mtx_v2", "genes.tsv", drop_last_line, "29 genes"),
        ("zarr2", "X/data/0", cut, "damaged"),
        ("zarr2", "X/indices/0", lambda path: path.unlink(), "chunk X/indices/0 is missing"),
        ("zarr3", "X/data/c/0", cut, "damaged"),
        ("zarr3", "X/indices/c/0", lambda path: path.unlink(), "is missing"),
    ],
)
def test_damage_is_named(form, part, damage, message, tmp_path):
    path = write_cells(study(), form, tmp_path / "broken")
    damage(path / part)
    with pytest.raises(InputError, match=f"broken.*{message}"):
        read_all(open_cells(path, cell_table=[table(study().obs, tmp_path / "t.csv")]))


def test_damage_that_only_streaming_meets_is_named(tmp_path):
    adata, path = study(6000), tmp_path / "a.h5ad"
    adata.X = sparse.csr_matrix(adata.X)
    adata.write_h5ad(path, compression="gzip")
    with h5py.File(path) as file:
        offset = file["X/indices"].id.get_chunk_info(2).byte_offset
    with path.open("r+b") as file:
        file.seek(offset + 20)
        file.write(bytes(50))
    cells = open_cells(path)
    with pytest.raises(InputError, match=r"Cannot read .*a\.h5ad.*write it again"):
        read_all(cells, block_size=10_000)


@pytest.mark.parametrize(
    ("name", "message"),
    [("a.rds", "R object"), ("a.loom", "read_loom"), ("a.h5ad.gz", "Unpack"), ("a.csv", "not in HDF5")],
)
def test_other_kinds_of_file_are_refused(name, message, tmp_path):
    (tmp_path / name).write_text("gene,cell")
    with pytest.raises(InputError, match=f"{name} .*{message}"):
        open_cells(tmp_path / name)


def test_a_read_only_h5ad_that_another_process_is_reading(tmp_path):
    path = write_cells(study(), "h5ad", tmp_path / "a.h5ad")
    path.chmod(0o400)
    hold = "import h5py, sys; file = h5py.File(sys.argv[1], 'r'); print(flush=True); sys.stdin.read()"
    with subprocess.Popen([sys.executable, "-c", hold, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        assert other.stdout.readline() == b"\n"
        np.testing.assert_array_equal(read_all(open_cells(path)), study().X)


@pytest.mark.parametrize("form", ["h5ad", "zarr2", "10x_v3", "mtx_v3"])
def test_only_the_chosen_matrix_is_read_and_in_blocks(form, tmp_path):
    counts = np.random.default_rng(0).integers(1, 9, (1000, 1000))
    adata = anndata.AnnData(counts, layers={"scaled": counts / 3})
    path, labels = write_cells(adata, form, tmp_path / "c"), table(adata.obs.assign(donor="a"), tmp_path / "t.csv")
    open_cells(path, cell_table=[labels])  # imports and compiles
    totals = []
    tracemalloc.start()
    cells = dataclasses.replace(open_cells(path, cell_table=[labels]), block_size=20_000)
    cells.for_each_block(lambda block: totals.append(block.data.sum()))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sum(totals) == counts.sum() and peak < counts.nbytes / 2
    assert not any("scaled" in file.parts for file in cells.files)
