import anndata
import h5py
import numpy as np
import pytest
from cell_data import make_adata, make_store, poisson_counts, untidy
from cell_files import read_all
from scipy import sparse

from cellqtl.errors import InputError
from cellqtl.io.cells import open_cells

COUNTS = poisson_counts(90, 40)
CORRECTED = COUNTS * np.random.default_rng(0).uniform(0.8, 1, COUNTS.shape)
FORMS = {
    "csr": lambda: sparse.csr_matrix(COUNTS.astype(np.float32)),
    "csc": lambda: sparse.csc_matrix(COUNTS.astype(np.uint16)),
    "dense": lambda: COUNTS.astype(np.int32),
    "dense_half": lambda: np.asfortranarray(COUNTS.astype(np.float16)),
    "untidy_csr": lambda: untidy(COUNTS, sparse.csr_matrix),
    "untidy_csc": lambda: untidy(COUNTS, sparse.csc_matrix),
}


def saved(adata, folder, **options):
    adata.write_h5ad(folder / "cells.h5ad", **options)
    return folder / "cells.h5ad"


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("place", ["memory", "backed", None, "gzip", "lzf"])
def test_every_form_gives_the_same_counts(form, place, tmp_path):
    source = make_adata(FORMS[form]())
    if place == "backed":
        source = anndata.read_h5ad(saved(source, tmp_path), backed="r")
    elif place != "memory":
        source = saved(source, tmp_path, compression=place)
    cells = open_cells(source)
    np.testing.assert_array_equal(read_all(cells), COUNTS)
    np.testing.assert_array_equal(read_all(cells, whole_cells=True), COUNTS)


@pytest.mark.parametrize("shuffle", [False, True])
def test_blocks_may_cut_compressed_chunks_anywhere(shuffle, tmp_path):
    path = saved(make_adata(FORMS["csr"]()), tmp_path)
    with h5py.File(path, "a") as file:
        values = file["X"].pop("data")[:].astype(">f8")
        file["X"].create_dataset("data", data=values, chunks=(37,), compression="gzip", shuffle=shuffle)
    for block_size in (1, 100, 10**6):
        np.testing.assert_array_equal(read_all(open_cells(path), block_size=block_size), COUNTS)


def test_a_view_gives_its_own_cells():
    view = make_adata(FORMS["csr"]())[10:50:2, 5:]
    np.testing.assert_array_equal(read_all(open_cells(view)), COUNTS[10:50:2, 5:])
    assert view.is_view


@pytest.mark.parametrize("on_disk", [False, True])
def test_counts_in_raw_come_with_raws_genes(on_disk, tmp_path):
    full = make_adata(FORMS["csr"]())
    full.var["gene_id"] = np.arange(40)
    adata = make_adata(np.log1p(COUNTS[:, :7]))
    adata.raw = full
    cells = open_cells(saved(adata, tmp_path) if on_disk else adata)
    assert cells.matrix_name == "raw/X"
    assert cells.genes.to_dict("list") == {"gene_id": list(full.var_names), "var_gene_id": list(range(40))}
    np.testing.assert_array_equal(read_all(cells), COUNTS)


@pytest.mark.parametrize(
    ("x", "layers", "layer", "expected"),
    [
        (COUNTS, {"other": COUNTS}, None, "X"),
        (COUNTS, {"counts": COUNTS}, None, "layers/counts"),
        (COUNTS, {"counts": np.log1p(COUNTS)}, None, "X"),
        (COUNTS, {"counts": COUNTS}, "X", "X"),
        (COUNTS, {"umi": COUNTS}, "umi", "layers/umi"),
        (COUNTS * 0, {"umi": COUNTS, "scaled": -COUNTS}, None, "layers/umi"),
        (CORRECTED, {"unspliced": COUNTS}, None, "X"),
        (CORRECTED, {"raw_counts": COUNTS}, None, "layers/raw_counts"),
        (COUNTS, {"counts": CORRECTED}, None, "X"),
        (np.log1p(COUNTS), {"decontXcounts": CORRECTED, "spliced": COUNTS}, None, "layers/decontXcounts"),
    ],
)
def test_which_matrix_is_used(x, layers, layer, expected, tmp_path):
    adata = make_adata(x)
    adata.layers = layers
    assert open_cells(saved(adata, tmp_path), layer=layer).matrix_name == expected


@pytest.mark.parametrize(
    ("present", "layer", "message"),
    [
        (["umi", "raw_counts"], None, "Several layers .*'umi', 'raw_counts'"),
        (["unspliced_counts"], None, "layers 'unspliced_counts' holds them, name it with --layer"),
        (["spliced"], "splced", "Did you mean 'spliced'"),
        (["spliced"], "X", "X holds 0.5"),
    ],
)
def test_an_unclear_or_wrong_layer_is_refused(present, layer, message):
    adata = make_adata(np.full(COUNTS.shape, 0.5))
    adata.layers = dict.fromkeys(present, COUNTS)
    with pytest.raises(InputError, match=message):
        open_cells(adata, layer=layer)


@pytest.mark.parametrize("wrong", [0.5, -1.0, np.nan, np.inf, 1e30])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_matrix])
def test_one_wrong_value_is_caught_while_streaming(wrong, layout):
    counts = np.ones((4000, 50))
    counts[300, 7] = wrong
    cells = open_cells(make_adata(layout(counts)))
    with pytest.raises(InputError) as error:
        read_all(cells, block_size=50_000)
    assert f"X holds {wrong}" in str(error.value)


@pytest.mark.parametrize(("array", "value"), [("indices", 40), ("indices", -1), ("indptr", 0)])
def test_damaged_indices_are_refused(array, value, tmp_path):
    path = saved(make_adata(FORMS["csr"]()), tmp_path)
    with h5py.File(path, "a") as file:
        file["X"][array][50] = value
    with pytest.raises(InputError, match=r"Cannot read .*cells\.h5ad"):
        read_all(open_cells(path))


def test_missing_and_truncated_files_are_refused(tmp_path):
    with pytest.raises(InputError, match="There is no file"):
        open_cells(tmp_path / "cells.h5ad")
    path = saved(make_adata(COUNTS), tmp_path)
    path.write_bytes(path.read_bytes()[:9000])
    with pytest.raises(InputError, match=r"Cannot read .*cells\.h5ad.*truncated"):
        open_cells(path)


def test_the_oldest_layout_keeps_its_category_names(tmp_path):
    with h5py.File(tmp_path / "old.h5ad", "w") as file:
        file["X"] = COUNTS[:2, :2] + 1
        file["obs"] = np.array([(b"c1", 1), (b"c2", 0)], [("index", "S2"), ("donor", "i1")])
        file["var"] = np.array([(b"g1",), (b"g2",)], [("index", "S2")])
        file["uns/donor_categories"] = np.array([b"Ann", b"Bob"])
    cells = open_cells(tmp_path / "old.h5ad")
    assert list(cells.obs["donor"]) == ["Bob", "Ann"]
    assert list(cells.genes["gene_id"]) == ["g1", "g2"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "place"), [("anndata_v0.7.0", "X"), ("cellxgene_example_valid", "raw/X")])
def test_public_files_read_as_anndata_reads_them(name, place, public_data):
    path = public_data / "h5ad_formats" / f"{name}.h5ad"
    cells, adata = open_cells(path), anndata.read_h5ad(path)
    assert cells.matrix_name == place
    assert cells.obs.equals(adata.obs)
    np.testing.assert_array_equal(read_all(cells), (adata if place == "X" else adata.raw).X.toarray())


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("h5ad_formats/anndata_v0.5.0.h5ad", "no raw counts .* X holds -0.326; raw/X holds 2.177"),
        ("h5ad_formats/anndata_v0.11.4.h5ad", "no matrix at all"),
        ("tenx_formats/filtered_feature_bc_matrix.h5", "Give --cell-table"),
    ],
)
def test_public_files_without_counts_are_refused(name, message, public_data):
    with pytest.raises(InputError, match=message):
        open_cells(public_data / name)


def test_the_store_returns_any_cells_with_counts_of_any_size():
    rng = np.random.default_rng(0)
    counts = (2 ** rng.integers(0, 41, (700, 900)) - rng.integers(0, 2, (700, 900))) * (rng.random((700, 900)) < 0.01)
    counts[3] = 0
    store = make_store(sparse.csr_matrix(counts))
    cells, genes = rng.permutation(700), rng.permutation(900)[:500]
    np.testing.assert_array_equal(store.dense(cells, genes), counts[np.ix_(cells, genes)])
    np.testing.assert_array_equal(store.library_sizes, counts.sum(axis=1))
