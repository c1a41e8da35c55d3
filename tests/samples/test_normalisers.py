import numpy as np
import pytest
from cell_data import make_adata, make_store, poisson_counts
from scipy import sparse

from cellqtl.errors import InputError
from cellqtl.expression import averages, sctransform
from cellqtl.expression.baynorm import fit_baynorm
from cellqtl.io.cells import open_cells
from cellqtl.samples.cell_labels import label_cells
from cellqtl.samples.pseudobulk import build_pseudobulk
from cellqtl.settings.samples import PseudobulkSettings

NORMALISERS = ["scran", "library", "sctransform", "sct-counts", "baynorm"]


def build(adata, **options):
    cells = open_cells(adata)
    settings = PseudobulkSettings.resolve(cells=adata, donor="donor", out="unused", **{"threads": 1} | options)
    return build_pseudobulk(cells, label_cells(cells, donor="donor", run=None, cell_type=None), settings)["all"]


def study(n_cells=300, n_genes=80):
    counts = poisson_counts(n_cells, n_genes) * np.random.default_rng(0).integers(0, 3, (n_cells, n_genes))
    counts[:20] = counts[20:40]
    counts[:, :2] = 0
    counts[:3, 1] = 1
    return counts, np.resize(list("abcdefg"), n_cells)


@pytest.mark.parametrize("aggregate", ["mean", "median"])
@pytest.mark.parametrize("normaliser", NORMALISERS)
def test_no_bit_depends_on_order_or_threads(normaliser, aggregate, monkeypatch):
    monkeypatch.setattr(sctransform, "N_FITTED_GENES", 50)
    counts, donor = study()
    adata, rng = make_adata(counts, donor=donor), np.random.default_rng(1)
    options = {"aggregate": aggregate, "normaliser": normaliser, "top_cv2": 0.5}
    genes = rng.permutation(adata.n_vars)
    shuffled = adata[rng.permutation(adata.n_obs), genes].copy()
    shuffled.X = sparse.csc_matrix(shuffled.X)
    expected, result = build(adata, **options), build(shuffled, threads=3, **options)
    assert result.values_of(slice(None)).tobytes() == expected.values_of(slice(None))[genes].tobytes()
    np.testing.assert_array_equal(result.gene_status, expected.gene_status[genes])


@pytest.mark.parametrize("log", [True, False])
@pytest.mark.parametrize("aggregate", ["mean", "median"])
@pytest.mark.parametrize("normaliser", NORMALISERS[1:])
def test_averages_are_of_each_cells_values(normaliser, aggregate, log, monkeypatch):
    monkeypatch.setattr(averages, "MAX_DENSE_VALUES", 1000)
    counts, donor = study()
    values = 1e6 * counts / counts.sum(axis=1, keepdims=True)
    if normaliser != "library":
        fitted = make_store(counts), np.arange(len(counts))
        corrected = normaliser == "sct-counts"
        model = (
            fit_baynorm(*fitted)
            if normaliser == "baynorm"
            else sctransform.fit_sctransform(*fitted, corrected=corrected)
        )
        values = model.normalise(counts.astype(float), counts.sum(axis=1), np.arange(80)) * model.modelled
    if log and normaliser != "sctransform":
        values = np.log2(values + 1)
    expected = np.transpose([getattr(np, aggregate)(values[donor == name], axis=0) for name in "abcdefg"])
    result = build(make_adata(counts, donor=donor), aggregate=aggregate, normaliser=normaliser, log=log)
    np.testing.assert_allclose(result.values_of(slice(None)), expected, rtol=1e-6, atol=1e-7)
    np.testing.assert_array_equal(result.gene_status == "", expected.any(axis=1))


@pytest.mark.parametrize("normaliser", NORMALISERS)
@pytest.mark.parametrize(
    "counts",
    [
        study()[0][:1],
        study()[0][:5],
        study()[0][:12],
        np.ones((9, 4), int),
        np.arange(1, 10)[:, None],
        np.eye(10, dtype=int),
        np.random.default_rng(0).multinomial(50, np.full(20, 0.05), 60),
        study()[0] * np.where(np.arange(300) == 50, 100_000, 1)[:, None],
    ],
    ids=["1 cell", "5 cells", "12 cells", "constant", "1 gene", "1 read", "equal depths", "one huge cell"],
)
def test_values_are_finite_for_awkward_cell_types(normaliser, counts):
    adata = make_adata(counts, donor=["a"] * len(counts))
    assert np.isfinite(
        build(adata, aggregate="mean", normaliser=normaliser, min_cells=1, top_cv2=0.5).values_of(slice(None))
    ).all()


@pytest.mark.parametrize("aggregate", ["sum", "mean"])
def test_the_cv2_filter_keeps_the_most_variable_genes_and_changes_no_value(aggregate):
    counts, donor = study(n_genes=81)
    adata = make_adata(counts, donor=donor)
    result = build(adata, aggregate=aggregate, top_cv2=0.25)
    shares = counts[:, 1:] / counts.sum(axis=1, keepdims=True)
    top = np.argsort(shares.var(axis=0) / shares.mean(axis=0) ** 2)[-20:] + 1
    assert set(np.flatnonzero(result.gene_status == "")) == set(top)
    assert (result.removed["genes_low_cv2"], result.removed["genes_not_expressed"]) == (60, 1)
    np.testing.assert_array_equal(
        result.values_of(slice(None)), build(adata, aggregate=aggregate).values_of(slice(None))
    )


@pytest.mark.parametrize(
    ("options", "message"), [({"normaliser": "tmm"}, "sct-counts"), ({"top_cv2": 50}, "less than or equal to 1")]
)
def test_bad_options_are_refused(options, message):
    counts, donor = study()
    with pytest.raises(InputError, match=message):
        build(make_adata(counts, donor=donor), aggregate="mean", **options)
