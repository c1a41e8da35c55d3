"""Counts corrected for ambient RNA are taken, and normalised values are not."""

import anndata
import numpy as np
import pytest
from cell_data import make_adata, poisson_counts
from cell_files import read_all, write_cells
from scipy import sparse

import cellqtl
from benchmarks.shared.cohorts import simulate_cohort, write_cohort
from cellqtl.errors import InputError
from cellqtl.io.cells import open_cells
from cellqtl.samples.cell_labels import label_cells
from cellqtl.samples.pseudobulk import build_pseudobulk
from cellqtl.settings.samples import PseudobulkSettings


def soup_subtracted(counts, share=0.1):
    """As SoupX does to single cells."""
    return np.maximum(counts - share * np.outer(counts.sum(axis=1), counts.sum(axis=0) / counts.sum()), 0)


def native_share(counts):
    """As DecontX does: each count times its chance of being the cell's own."""
    rng = np.random.default_rng(1)
    own, soup = 1 - rng.beta(1.5, 8, (len(counts), 1)), rng.lognormal(0, 1, counts.shape[1])
    return counts * own / (own + (1 - own) * soup)


def shared_out(counts):
    rng = np.random.default_rng(1)
    return counts + (rng.random(counts.shape) < 0.02) * rng.choice([1 / 2, 1 / 3], counts.shape)


def per_total(values, total):
    return values / np.maximum(values.sum(axis=1, keepdims=True), 1) * total


def per_length(counts):
    return counts / np.random.default_rng(1).lognormal(0.7, 0.7, counts.shape[1])


CORRECTIONS = [soup_subtracted, lambda x: soup_subtracted(x, 0.3), native_share, shared_out]
NORMALISATIONS = {
    "cp10k": lambda x: per_total(x, 1e4),
    "median total": lambda x: per_total(x, np.median(x.sum(axis=1))),
    "log cp10k": lambda x: np.log1p(per_total(x, 1e4)),
    "log median total, some genes": lambda x: np.log1p(per_total(x, np.median(x.sum(axis=1))))[:, ::2],
    "size factors": lambda x: x * np.random.default_rng(1).lognormal(0, 0.3, (len(x), 1)),
    "log": np.log1p,
    "log2": lambda x: np.log2(x + 1),
    "root": np.sqrt,
    "tpm": lambda x: per_total(per_length(x), 1e6),
    "fpkm": lambda x: per_length(per_total(x, 1e6)),
    "log fpkm": lambda x: np.log1p(per_length(per_total(x, 1e4))),
    "unit variance": lambda x: x / np.maximum(x.std(axis=0), 1e-9),
    "corrected, then normalised": lambda x: per_total(soup_subtracted(x), np.median(x.sum(axis=1))),
    "corrected, then logged": lambda x: np.log1p(native_share(x)),
    "corrected, then log cp10k": lambda x: np.log1p(per_total(soup_subtracted(x), 1e4)),
    "log2, rounded": lambda x: np.log2(x + 1).round(2),
    "log2 in float16": lambda x: np.log2(x + 1).astype(np.float16),
    "root, rounded": lambda x: np.sqrt(x).round(3),
    "soup subtracted, then log2": lambda x: np.log2(soup_subtracted(x) + 1),
    "native share, then log2": lambda x: np.log2(native_share(x) + 1),
    "shared out, then log2": lambda x: np.log2(shared_out(x) + 1),
    "corrected, then root": lambda x: np.sqrt(soup_subtracted(x)),
    "share of the gene's largest": lambda x: x / np.maximum(x.max(axis=0), 1),
    "half of the cells logged": lambda x: np.vstack([x[::2], np.log1p(per_total(x[1::2], 1e4))]),
}


@pytest.fixture(params=["simulated", "onek1k_cells/onek1k_40donors.h5ad", "kang2018/kang2018_subset.h5ad"])
def counts(request):
    if request.param == "simulated":
        return poisson_counts(400, 200)
    return anndata.read_h5ad(request.getfixturevalue("public_data") / request.param).X[:800].toarray().astype(float)


@pytest.mark.parametrize("layout", [sparse.csr_matrix, sparse.csc_matrix])
def test_corrected_counts_are_told_from_normalised_values(counts, layout):
    def is_taken(change):
        try:
            return open_cells(make_adata(layout(change(counts).astype(np.float32))), layer="X").fractional
        except InputError as error:
            assert "Found no raw counts" in str(error)
            return False

    assert list(map(is_taken, CORRECTIONS)) == [True] * len(CORRECTIONS)
    assert [name for name, change in NORMALISATIONS.items() if is_taken(change)] == []


def test_rounding_keeps_the_correction_whatever_the_order_and_storage(tmp_path):
    adata = make_adata(native_share(poisson_counts(400, 200)), donor=np.arange(400) % 8)
    whole = read_all(open_cells(adata))
    assert np.abs(whole - adata.X).max() < 1
    assert whole.sum() == pytest.approx(adata.X.sum(), rel=0.003)
    adata.obs.to_csv(tmp_path / "cells.csv", index_label="barcode")
    for form in ("h5ad_csc", "mtx_v3"):
        cells = open_cells(write_cells(adata[::-1, ::-1], form, tmp_path / form), cell_table=[tmp_path / "cells.csv"])
        np.testing.assert_array_equal(read_all(cells, block_size=9000, whole_cells=True)[::-1, ::-1], whole)


@pytest.mark.parametrize("aggregate", ["sum", "mean"])
def test_sums_are_rounded_once(aggregate):
    adata = make_adata(soup_subtracted(poisson_counts(400, 60)), donor=np.arange(400) % 8)
    cells = open_cells(adata)
    labels = label_cells(cells, donor="donor", run=None, cell_type=None)
    sums = build_pseudobulk(cells, labels, PseudobulkSettings.model_construct(aggregate=aggregate))["all"].counts
    np.testing.assert_array_equal(sums, np.rint(adata.X.reshape(50, 8, 60).sum(axis=0)).T)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [{}, {"aggregate": "mean", "normaliser": "sctransform"}, {"model": "nb"}, {"model": "cell-lmm"}, {"model": "zinb"}],
)
def test_slightly_corrected_counts_give_the_effects_of_the_raw_ones(options, tmp_path):
    sizes = {"n_donors": 40, "n_genes": 60, "n_chromosomes": 2, "variants_per_mb": 5, "cells_per_sample": 40}
    files = write_cohort(simulate_cohort(**sizes, cell_types=1), tmp_path)
    raw = anndata.read_h5ad(files.cells)
    corrected = anndata.AnnData(soup_subtracted(raw.X.toarray(), 0.02), raw.obs, raw.var)
    options = options | {
        "genotypes": files.genotypes,
        "genes": files.genes,
        "donor": "donor",
        "n_factors": 0,
        "threads": 1,
    }
    before, after = (
        cellqtl.run(cells, **options, out=tmp_path / name).genes.set_index("gene_id")["p_gene"]
        for name, cells in (("raw", raw), ("corrected", corrected))
    )
    assert np.log(before).corr(np.log(after)) > 0.9


def test_whole_numbers_go_before_a_fractional_layer_of_counts(caplog):
    counts = poisson_counts(400, 200)
    adata = make_adata(counts)
    adata.layers["counts"] = soup_subtracted(counts)
    assert open_cells(adata).matrix_name == "X"
    assert "name them with --layer" in caplog.text
    adata.X, adata.layers["decontXcounts"] = np.log1p(counts), native_share(counts)
    assert open_cells(adata).matrix_name == "layers/counts"
