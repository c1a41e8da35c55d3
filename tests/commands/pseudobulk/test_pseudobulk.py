import dataclasses
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from cell_data import make_adata, poisson_counts, untidy
from scipy import sparse

import cellqtl
from cellqtl.expression import averages, size_factors
from cellqtl.expression.tmm import log_cpm, tmm_factors
from cellqtl.io.cells import open_cells
from cellqtl.samples.cell_labels import label_cells
from cellqtl.samples.pseudobulk import build_pseudobulk
from cellqtl.settings.samples import PseudobulkSettings

AGGREGATES = ["sum", "mean", "median"]


def build(adata, *, block_size=2**21, covariates=(), threads=1, **options):
    cells = dataclasses.replace(open_cells(adata), block_size=block_size)
    roles = {role: role if role in cells.obs else None for role in ("donor", "run", "cell_type")}
    keywords = {name: options.pop(name) for name in ("keep_donors", "progress") if name in options}
    settings = PseudobulkSettings.model_construct(threads=threads, **options)
    return build_pseudobulk(cells, label_cells(cells, covariates=covariates, **roles), settings, **keywords)


def study(n_cells=1200, n_genes=60):
    """Shallow cells, so that library sizes tie often. Some cells are copies of others, or differ only in gene order."""
    rng = np.random.default_rng(1)
    counts = poisson_counts(n_cells, n_genes)
    counts[:50], counts[100:150] = counts[50:100], counts[150:200, ::-1]
    return make_adata(
        counts,
        donor=rng.choice(list("abcdefgh"), n_cells),
        run=rng.choice(["r1", "r2"], n_cells),
        cell_type=rng.choice(["T", "B"], n_cells, p=[0.8, 0.2]),
    )


@pytest.mark.parametrize("aggregate", AGGREGATES)
@pytest.mark.parametrize(
    ("layout", "block_size", "threads"),
    [(np.asarray, 500, 1), (sparse.csr_matrix, 3000, 3), (sparse.csc_matrix, 4000, 2)],
)
def test_no_bit_depends_on_order_layout_blocks_or_threads(aggregate, layout, block_size, threads, monkeypatch):
    monkeypatch.setattr(size_factors, "MAX_GROUP_SIZE", 150)
    adata = study()
    expected = build(adata, aggregate=aggregate)
    rng = np.random.default_rng(block_size)
    genes = rng.permutation(adata.n_vars)
    shuffled = adata[rng.permutation(adata.n_obs), genes].copy()
    shuffled.obs_names = adata.obs_names
    if layout is not np.asarray:
        shuffled.X = untidy(shuffled.X, layout)
    results = build(shuffled, aggregate=aggregate, block_size=block_size, threads=threads)
    assert list(results) == ["B", "T"]
    for name, result in results.items():
        pd.testing.assert_frame_equal(result.samples, expected[name].samples)
        assert result.values_of(slice(None)).tobytes() == expected[name].values_of(slice(None))[genes].tobytes()
        np.testing.assert_array_equal(result.counts, expected[name].counts[genes])
        np.testing.assert_array_equal(result.gene_status, expected[name].gene_status[genes])


def test_cells_and_counts_are_conserved_with_many_levels():
    rng = np.random.default_rng(0)
    n = 30_000
    obs = {"cell_type": rng.integers(0, 9, n), "donor": rng.integers(0, 300, n), "run": rng.integers(0, 140, n)}
    obs = {name: values.astype(str) for name, values in obs.items()}
    counts = poisson_counts(n, 6) + np.eye(6, dtype=int)[0]
    results = build(make_adata(sparse.csr_matrix(counts), **obs), min_cells=2, block_size=10_000, threads=2)
    groups = pd.DataFrame(counts).groupby(list(obs.values()))
    sums, sizes = groups.sum()[groups.size() >= 2], groups.size()[groups.size() >= 2]
    for name, result in results.items():
        assert list(zip(result.samples["donor"], result.samples["run"], strict=True)) == list(sums.loc[name].index)
        np.testing.assert_array_equal(result.counts.T, sums.loc[name])
        np.testing.assert_array_equal(result.samples["n_reads"], sums.loc[name].sum(axis=1))
        np.testing.assert_array_equal(result.samples["n_cells"], sizes.loc[name])
    assert sizes.sum() + sum(result.removed["cells_too_few_cells"] for result in results.values()) == n


def test_sum_is_tmm_and_log_cpm_of_all_genes():
    result = build(study(), min_mean_count=30)["T"]
    expected = log_cpm(result.counts, result.counts.sum(axis=0) * tmm_factors(result.counts))
    np.testing.assert_array_equal(result.values_of(slice(None)), expected)
    passing = result.gene_status == ""
    assert 0 < passing.sum() < len(passing)
    np.testing.assert_array_equal(result.values_of(passing), expected[passing])


@pytest.mark.parametrize(("aggregate", "average"), [("mean", np.mean), ("median", np.median)])
def test_averages_are_of_each_cells_log_cpm(aggregate, average, monkeypatch):
    monkeypatch.setattr(averages, "MAX_DENSE_VALUES", 30)
    counts, donor = poisson_counts(19, 200), np.array(list("abc" * 7))[:19]  # few cells: factors are library sizes
    result = build(make_adata(counts, donor=donor), aggregate=aggregate)["all"]
    logs = np.log2(1e6 * counts / counts.sum(axis=1, keepdims=True) + 1)
    expected = np.transpose([average(logs[donor == name], axis=0) for name in "abc"])
    np.testing.assert_allclose(result.values_of(slice(None)), expected, rtol=1e-13)
    np.testing.assert_array_equal(result.gene_status == "", expected.any(axis=1))


@pytest.mark.parametrize("aggregate", AGGREGATES)
def test_other_donors_take_no_part(aggregate):
    adata = study()
    result = build(adata, aggregate=aggregate, keep_donors={"b", "c", "f", "stranger"})["T"]
    alone = build(adata[adata.obs["donor"].isin(list("bcf"))], aggregate=aggregate)["T"]
    np.testing.assert_array_equal(result.values_of(slice(None)), alone.values_of(slice(None)))
    assert result.removed["samples_other_donors"] == 10


@pytest.mark.parametrize("aggregate", AGGREGATES)
def test_whatever_is_dropped_is_counted(aggregate):
    donor = ["blank"] * 5 + ["few"] * 4 + ["good"] * 7 + ["marginal"] * 5 + [None] + ["good"] * 2
    counts = poisson_counts(24, 30) + 1
    counts[[0, 1, 2, 3, 4, 9, 16]] = 0
    age = [len(name or "") for name in donor]
    adata = make_adata(counts, donor=donor, age=age, cell_type=["T"] * 22 + ["rare"] * 2)
    fractions = []
    results = build(adata, aggregate=aggregate, covariates=["age"], progress=fractions.append)
    assert fractions == sorted(fractions) and fractions[-1] == 1

    result, rare = results["T"], results["rare"]
    kept = {"good": 7, "marginal": 5} if aggregate == "sum" else {"good": 6}
    assert dict(zip(result.samples["sample"], result.samples["n_cells"], strict=True)) == kept
    assert result.covariates["age"].set_axis(result.samples["sample"]).to_dict() == {name: len(name) for name in kept}
    np.testing.assert_array_equal(result.counts[:, 0], counts[9:16].sum(axis=0))
    assert sum(n for key, n in result.removed.items() if key.startswith("cells_")) == 22 - sum(kept.values())
    assert (result.removed["samples_no_reads"], result.removed["cells_unlabelled"]) == (1, 1)
    assert rare.samples.empty and rare.values_of(slice(None)).shape == rare.counts.shape == (30, 0)
    assert rare.removed["genes_no_samples"] == 30


@pytest.mark.parametrize("aggregate", AGGREGATES)
@pytest.mark.parametrize("layout", [np.asarray, sparse.csc_matrix])
def test_every_sample_may_be_dropped(aggregate, layout):
    adata = make_adata(layout(poisson_counts(4, 30)), donor=list("aabb"))
    assert build(adata, aggregate=aggregate)["all"].values_of(slice(None)).shape == (30, 0)


def test_gene_filters_include_their_thresholds():
    counts = np.zeros((30, 5), int)
    counts[:, 0], counts[:3, 1], counts[:2, 2], counts[:29, 3] = 1, 10, 100, 1
    result = build(make_adata(counts, donor=np.arange(30)), min_cells=1, min_mean_count=1)["all"]
    assert result.gene_status.tolist() == ["", "", "low_expression", "low_expression", "not_expressed"]
    assert (result.removed["genes_low_expression"], result.removed["genes_not_expressed"]) == (2, 1)


@pytest.mark.parametrize("layout", [sparse.csr_matrix, sparse.csc_matrix])
@pytest.mark.parametrize(("dtype", "count"), [(np.uint8, 255), (np.float32, 2**24 - 1), (np.int32, 2**31 - 1)])
def test_sums_outgrow_the_inputs_type(layout, dtype, count):
    result = build(make_adata(layout(np.full((301, 2), count, dtype)), donor=["a"] * 301))["all"]
    assert result.counts.tolist() == [[301 * count]] * 2


@pytest.mark.parametrize("layout", [sparse.csr_matrix, sparse.csc_matrix])
def test_the_anndata_is_left_as_it_was(layout):
    adata = study(300)
    adata.X = untidy(adata.X, layout)
    before = adata.copy()
    build(adata, aggregate="mean")
    assert adata.obs.equals(before.obs) and adata.var.equals(before.var)
    for name in ("indptr", "indices", "data"):
        np.testing.assert_array_equal(getattr(adata.X, name), getattr(before.X, name))


@pytest.mark.parametrize(("aggregate", "layout"), [("sum", np.asarray), ("median", sparse.csc_matrix)])
@pytest.mark.slow
def test_memory_does_not_grow_with_cells_times_genes(aggregate, layout, tmp_path, monkeypatch):
    monkeypatch.setattr(averages, "MAX_DENSE_VALUES", 2**19)
    monkeypatch.setattr("cellqtl.expression.clusters.MAX_TRAINING_CELLS", 500)
    counts = poisson_counts(2000, 400).astype(np.float32) + 1
    peaks = []
    for copies in (1, 1, 6):  # the first run loads the kernels
        make_adata(layout(np.tile(counts, (copies, 1))), donor=[1] * 2000 * copies).write_h5ad(tmp_path / "x.h5ad")
        tracemalloc.start()
        build(tmp_path / "x.h5ad", aggregate=aggregate, block_size=100_000)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 5 * counts.nbytes / 4


def test_real_cells_are_all_accounted_for(public_data):
    cells = open_cells(public_data / "onek1k_cells" / "onek1k_40donors.h5ad")
    labels = label_cells(cells, donor="indiv", run=None, cell_type="cell_type", covariates=["sex", "age"])
    everything = build_pseudobulk(cells, labels, PseudobulkSettings.model_construct(min_cells=1)).values()
    assert sum(result.counts.sum() for result in everything) == 5_527_545
    assert [result.samples["n_cells"].sum() for result in everything] == [1766, 3606, 1750, 689]
    filtered = build_pseudobulk(cells, labels, PseudobulkSettings.model_construct()).values()
    assert [len(result.samples) for result in filtered] == [40, 40, 36, 31]


def test_the_genes_columns_and_the_samples_sizes_keep_their_types(tmp_path):
    adata = study(300)
    numbers = np.arange(adata.n_vars)
    given = {
        "chrom": "1",
        "entrez_id": [f"{number:03d}" for number in numbers],
        "start": 100_000 * (numbers + 1),
        "dispersion": np.where(numbers == 3, np.nan, numbers / 7),
        "highly_variable": numbers % 2 == 0,
        "biotype": np.where(numbers == 5, "7", "coding"),
    }
    adata.var = adata.var.assign(**given)
    samples = cellqtl.pseudobulk(adata, donor="donor", min_detected=0, out=tmp_path / "out")["all"]
    assert samples.n_vars == adata.n_vars
    assert samples.var_names.tolist() == adata.var_names.tolist()
    pd.testing.assert_frame_equal(*(side.var[list(given)].reset_index(drop=True) for side in (samples, adata)))
    assert samples.obs["n_cells"].dtype == samples.obs["n_reads"].dtype == np.int64
