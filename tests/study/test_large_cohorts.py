"""`--kinship auto` in a study that is large enough for families and axes of ancestry."""

import logging

import numpy as np
import pandas as pd
import pytest

import cellqtl
from benchmarks.calibration.sparse_kinship import POPULATIONS, write_cohort
from cellqtl.errors import InputError
from cellqtl.settings.mapping import MapSettings
from cellqtl.study import join, relatedness
from cellqtl.study.inputs import open_inputs

OPTIONS = {"window": 100_000, "permutations": 200, "threads": 1}


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort")
    return write_cohort(folder, POPULATIONS["admixed, with siblings"], n_donors=400, n_genes=150, seed=0)


@pytest.fixture(scope="module")
def run(cohort, tmp_path_factory):
    return cellqtl.map(**cohort.inputs, **OPTIONS, out=tmp_path_factory.mktemp("run"))


def test_it_finds_the_siblings_and_the_ancestry_and_says_so(run):
    assert run.record["sparse_kinship"] == {"n_donors_with_relatives": 160, "n_axes": 1}
    assert next(iter(run.record["cell_types"].values()))["covariates"] == ["ancestry_axis_1"]
    report = (run.folder / "report.html").read_text()
    assert "160 donors had a relative" in report
    assert "1 axis of ancestry" in report


def test_it_is_closer_to_the_full_matrix_than_no_kinship_is(cohort, run, tmp_path):
    def z_scores(result):
        pairs = pd.read_parquet(result.folder / "pairs")
        return pairs["beta"] / pairs["se"]

    full, none = (cellqtl.map(**cohort.inputs, **OPTIONS, kinship=k, out=tmp_path / k) for k in ("full", "none"))
    assert "sparse_kinship" not in full.record
    assert z_scores(run).corr(z_scores(full)) > 0.95 > z_scores(none).corr(z_scores(full))


def test_shards_and_analyses_take_it(cohort, run, tmp_path):
    cellqtl.map(**cohort.inputs, **OPTIONS, shard="1/1", out=tmp_path)
    merged = cellqtl.merge(tmp_path)
    pd.testing.assert_frame_equal(merged.genes, run.genes)
    egenes = set(run.genes.query("is_egene")["gene_id"])
    assert len(egenes & cohort.egenes) > 15
    cellqtl.conditional(tmp_path, threads=1)
    assert set(cellqtl.open(tmp_path).table("conditional_signals")["gene_id"]) == egenes


def test_a_small_cell_type_has_its_ancestry_in_its_kinship(cohort, tmp_path):
    study = open_inputs(MapSettings.resolve(**cohort.inputs, out=tmp_path)).study
    some, found = study.donors[100:200], study.relatedness.sparse
    assert study.relatedness.ancestry(some).shape == (100, 0)
    leading = np.linalg.eigh(study.relatedness.kinship(some))[1][:, -1]
    assert abs(np.corrcoef(leading, found.axes[100:200, 0])[0, 1]) > 0.99


@pytest.mark.parametrize("options", [{"kinship": "full"}, {"genotype_pcs": 2}])
def test_only_a_full_matrix_has_the_lower_limit(cohort, tmp_path, monkeypatch, options):
    monkeypatch.setattr(join, "MOST_DONORS_IN_FULL_MATRIX", 399)
    open_inputs(MapSettings.resolve(**cohort.inputs, out=tmp_path))
    with pytest.raises(InputError, match=r"400 donors .* full .* at most 399"):
        open_inputs(MapSettings.resolve(**cohort.inputs, **options, out=tmp_path))


def test_donors_whom_families_cannot_describe_get_the_full_matrix_and_a_note(cohort, tmp_path, monkeypatch, caplog):
    def kinship():
        study = open_inputs(MapSettings.resolve(**cohort.inputs, out=tmp_path)).study
        return study.relatedness.kinship(study.donors)

    monkeypatch.setattr(relatedness, "estimate_sparse_kinship", lambda *_: None)
    with caplog.at_level(logging.INFO, "cellqtl"):
        assert np.count_nonzero(kinship()) == 400**2
    assert "needs a full kinship matrix" in caplog.text
    monkeypatch.setattr(relatedness, "MOST_DONORS_IN_FULL_MATRIX", 399)
    with pytest.raises(InputError, match=r"400 donors .* full .* at most 399"):
        kinship()


def test_a_run_in_which_auto_took_the_full_matrix_is_reopened_with_it(cohort, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(relatedness, "LEAST_DONORS_FOR_SPARSE", 401)
        run = cellqtl.map(**cohort.inputs, **OPTIONS, out=tmp_path / "run")
        expected = cellqtl.finemap(run.folder, threads=1, out=tmp_path / "then").credible_sets
    assert len(expected)
    pd.testing.assert_frame_equal(cellqtl.finemap(run.folder, threads=1).credible_sets, expected)
