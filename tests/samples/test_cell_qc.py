import anndata
import numpy as np
import pytest
from cell_data import make_adata, make_store, poisson_counts

from cellqtl.errors import InputError
from cellqtl.expression import correlations
from cellqtl.io.cells import open_cells
from cellqtl.samples.cell_labels import label_cells
from cellqtl.samples.cell_qc import correlation_qc
from cellqtl.samples.pseudobulk import build_pseudobulk
from cellqtl.settings.samples import PseudobulkSettings

settings = PseudobulkSettings.model_construct


def study():
    """In T, run 3 (donor f's only one) and cell 0 have other genes expressed; cell 1 is empty."""
    counts = poisson_counts(240, 300)
    run, donor = np.tile(np.repeat([1, 2, 3], [50, 50, 20]), 2), np.resize(list("abcde"), 240)
    donor[run == 3] = "f"
    counts[100:120], counts[0], counts[1] = counts[100:120, ::-1], counts[0, ::-1], 0
    return make_adata(counts, donor=donor, run=run, cell_type=np.repeat(["T", "B"], 120))


def labelled(adata, **options):
    cells = open_cells(adata)
    return cells, label_cells(cells, **{"donor": "donor", "run": "run", "cell_type": "cell_type"} | options)


def dense_medians(counts):
    matrix = np.corrcoef(counts)
    np.fill_diagonal(matrix, np.nan)
    return np.nanmedian(matrix, axis=1)


@pytest.mark.parametrize("n_cells", [2, 3, 600])
def test_scores_are_medians_of_the_full_correlation_matrix(n_cells):
    counts = poisson_counts(n_cells, 50)
    scores = correlations.median_correlations(make_store(counts), np.arange(n_cells))
    np.testing.assert_allclose(scores, dense_medians(counts), atol=1e-12)


def test_a_reference_subset_gives_nearly_the_exact_scores(public_data):
    adata = anndata.read_h5ad(public_data / "onek1k_cells" / "onek1k_40donors.h5ad")
    counts = adata[adata.obs["cell_type"] == "cd4nc"].X.toarray().astype(int)
    store = make_store(counts)
    cells = store.in_content_order(np.arange(len(counts)), np.zeros(len(counts)))
    assert 0 < np.abs(correlations.median_correlations(store, cells) - dense_medians(counts[cells])).max() < 0.01


@pytest.mark.parametrize("by_run", [True, False])
def test_failed_runs_and_cells_are_named_counted_and_take_no_part(by_run, caplog):
    adata = study()
    cells, labels = labelled(adata, by_run=by_run)
    passed = correlation_qc(cells, labels, settings())
    assert "T: left out 1 of 3 runs" in caplog.text and "'3'" in caplog.text and "B:" not in caplog.text
    assert np.flatnonzero(passed.sample_of_cell < 0).tolist() == [0, 1, *range(100, 120)]
    assert passed.n_unlabelled == 0
    result = build_pseudobulk(cells, passed, settings(aggregate="mean"))["T"]
    assert [result.removed[key] for key in ("cells_failed_run", "cells_low_correlation", "samples_failed_qc")] == [
        20,
        2,
        1,
    ]
    expected = build_pseudobulk(
        *labelled(adata[passed.sample_of_cell >= 0], by_run=by_run), settings(aggregate="mean")
    )["T"]
    assert result.samples.equals(expected.samples)
    np.testing.assert_array_equal(result.values_of(slice(None)), expected.values_of(slice(None)))


def test_without_runs_only_cells_are_judged():
    passed = correlation_qc(*labelled(study(), run=None), settings())
    assert passed.removed["T"] == {"cells_failed_run": 0, "cells_low_correlation": 22, "samples_failed_qc": 1}


def test_the_reference_does_not_depend_on_order_or_threads(monkeypatch):
    monkeypatch.setattr(correlations, "MAX_EXACT_CELLS", 20)
    monkeypatch.setattr(correlations, "N_REFERENCE_CELLS", 5)
    adata, order = study(), np.random.default_rng(0).permutation(240)
    expected = correlation_qc(*labelled(adata), settings(qc_cell_correlation=0.82, threads=1)).sample_of_cell
    assert 30 < np.count_nonzero(expected < 0) < 210
    shuffled = correlation_qc(*labelled(adata[order, ::-1].copy()), settings(qc_cell_correlation=0.82, threads=3))
    np.testing.assert_array_equal(shuffled.sample_of_cell, expected[order])


def test_removing_everything_is_an_error_and_a_whole_cell_type_a_warning(caplog):
    adata = study()
    with pytest.raises(InputError, match=r"removes every cell.*best run 0\.\d\d.*Lower them"):
        correlation_qc(*labelled(adata), settings(qc_run_correlation=0.999))
    adata.X[120:] = np.random.default_rng(0).poisson(1, (120, 300))
    cells, labels = labelled(adata)
    assert build_pseudobulk(cells, correlation_qc(cells, labels, settings()), settings())["B"].samples.empty
    assert "removes every cell of 'B'" in caplog.text


def test_samples_can_be_donors_although_runs_are_known():
    adata = study()
    adata.obs["run"] = adata.obs["run"].where(np.arange(240) > 0)
    labels = labelled(adata, by_run=False)[1]
    assert labels.samples.equals(labelled(adata, run=None)[1].samples)
    assert list(labels.run_of_cell.categories) == ["1", "2", "3"]
    with pytest.raises(InputError, match="varies within"):
        labelled(study(), by_run=False, covariates=["run"])
