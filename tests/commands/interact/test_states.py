import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from state_study import CELLS_PER_DONOR, DYNAMIC, GENES, N_DONORS, SLOPE, StateStudy, hits, interact, true_effect

from cellqtl.commands.interact.states import tester
from cellqtl.errors import InputError

N_CELLS = N_DONORS * CELLS_PER_DONOR
TRENDS, SLOPES = DYNAMIC[:4], [SLOPE, SLOPE, -SLOPE, -SLOPE]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return StateStudy(tmp_path_factory.mktemp("states"))


@pytest.fixture(scope="module")
def run(study):
    return study.run(study.folder / "run")


@pytest.fixture(scope="module")
def along_pseudotime(run, study):
    return interact(run, "pseudotime", out=study.folder / "pseudotime")


@pytest.fixture(scope="module")
def along_axes(run, study):
    return interact(run, "X_state", axes=2, out=study.folder / "axes")


@pytest.fixture(scope="module")
def run_in_memory(study):
    return study.run(study.folder / "in_memory", cells=study.cells())


def assert_same(found, expected, tolerance=1e-4):
    pd.testing.assert_frame_equal(found.tests, expected.tests, rtol=tolerance, atol=tolerance)
    pd.testing.assert_frame_equal(found.effects, expected.effects, rtol=tolerance, atol=tolerance)


def test_rising_falling_and_peaked_effects_are_found_whichever_allele_is_rarer(along_pseudotime):
    found = hits(along_pseudotime)
    assert found.index.tolist() == found["variant_id"].tolist() == DYNAMIC
    assert found["shape"].tolist() == ["trend"] * 4 + ["middle"] * 2
    assert set(found["term"]) == {"pseudotime"}
    assert set(found["effect_allele"]) == {"G"}
    np.testing.assert_allclose(found["difference"], [*SLOPES, 0, 0], atol=0.12)
    assert found["se"].between(0.01, 0.08).all()
    assert along_pseudotime.tests["status"].tolist() == ["tested"] * len(GENES)


def test_the_change_of_a_strong_eqtl_is_right_whichever_allele_is_rarer(tmp_path, monkeypatch):
    constants = {"rising": 2, "falling": -2}
    monkeypatch.setattr(
        "state_study.true_effect", lambda kind, state, *_: constants[kind] + SLOPE * state if kind in constants else 0
    )
    monkeypatch.setattr("state_study.CELLS_PER_DONOR", 200)
    tests = interact(StateStudy(tmp_path).run(tmp_path / "run"), "pseudotime", leads=True).tests
    np.testing.assert_allclose(tests.set_index("gene_id").loc[TRENDS, "difference"], SLOPE, rtol=0.17)


def test_each_hit_has_its_effect_and_expression_along_the_axis(study, along_pseudotime):
    effects, cells = along_pseudotime.effects, study.cells()
    assert set(effects["gene_id"]) == set(along_pseudotime.tests.query("is_interaction")["gene_id"])
    state = cells.obs["pseudotime"]
    fifth = pd.qcut(state, 5, labels=False)
    for gene in DYNAMIC:
        rows = effects[effects["gene_id"] == gene]
        np.testing.assert_allclose(rows["position"], state.groupby(fifth).mean(), atol=0.02)
        truth = true_effect(gene.rpartition("_")[0], state).groupby(fifth).mean().to_numpy()
        assert (np.abs(rows["beta"] - truth) < 3.5 * rows["beta_se"]).all()
        assert rows["beta_se"].max() < 0.2
        is_heterozygous = study.calls.loc[gene, cells.obs["donor"]].to_numpy() == 1
        reads = pd.DataFrame({"gene": cells[:, gene].X.toarray()[:, 0], "all": cells.X.toarray().sum(axis=1)})
        sums = reads[is_heterozygous].groupby(fifth.to_numpy()[is_heterozygous]).sum()
        np.testing.assert_allclose(rows["expression_1"], 10_000 * sums["gene"] / sums["all"], rtol=0.1)


def test_an_embedding_names_the_axis_that_carries_each_hit(run, along_axes):
    found = hits(along_axes)
    assert found.index.tolist() == GENES[:8]
    assert found["term"].tolist() == ["X_state_1"] * 6 + ["X_state_2"] * 2
    np.testing.assert_allclose(found["difference"][6:], SLOPE, atol=0.12)
    assert along_axes.record["cell_types"]["all"]["axes"] == ["X_state_1", "X_state_2"]
    assert len(interact(run, "X_state", leads=True).record["cell_types"]["all"]["axes"]) == 3


def test_threads_change_nothing(run, along_axes):
    assert_same(interact(run, "X_state", axes=2, threads=3), along_axes, tolerance=0)


@pytest.mark.filterwarnings("ignore:.*zarr", "ignore:.*Zarr")
@pytest.mark.parametrize("form", ["zarr", "shuffled in two files", "table in memory", "sparse by gene"])
def test_the_form_and_order_of_the_cells_change_nothing(study, along_axes, tmp_path, form):
    cells, again = study.cells(), {}
    if form == "zarr":
        cells = study.write(cells, "cells.zarr")
    elif form == "shuffled in two files":
        halves = np.array_split(np.random.default_rng(0).permutation(N_CELLS), 2)
        cells = [study.write(cells[rows].copy(), f"half{number}.h5ad") for number, rows in enumerate(halves)]
    elif form == "table in memory":
        cells.obsm["X_state"] = pd.DataFrame(cells.obsm["X_state"], cells.obs_names, list("abc"))
        again = {"cells": cells}
    else:
        cells.X, cells.obsm["X_state"] = cells.X.tocsc(), sparse.csr_matrix(cells.obsm["X_state"])
        cells = study.write(cells, "sparse.h5ad")
    assert_same(interact(study.run(tmp_path, cells=cells), "X_state", axes=2, **again), along_axes)


def test_changed_cells_in_memory_never_give_a_stale_result(study, run_in_memory, along_pseudotime, tmp_path):
    cells = study.cells()
    interact(run_in_memory, "pseudotime", cells=cells, out=tmp_path)
    cells.obs["pseudotime"] = 1000 - 10 * cells.obs["pseudotime"]
    with pytest.raises(InputError, match="data in memory"):
        interact(run_in_memory, "pseudotime", cells=cells, out=tmp_path, overwrite=False)
    turned, usual = hits(interact(run_in_memory, "pseudotime", cells=cells, out=tmp_path)), hits(along_pseudotime)
    np.testing.assert_allclose(-10 * turned["difference"], usual["difference"], atol=0.005)
    cells.obsm["X_state"] = cells.obsm["X_state"][:, ::-1]
    assert set(hits(interact(run_in_memory, "X_state", cells=cells, out=tmp_path))["term"][:6]) == {"X_state_3"}


def test_cells_and_donors_without_a_value_are_left_out_and_counted(study, run_in_memory):
    cells = study.cells()
    is_lacking = (np.arange(N_CELLS) % 4 == 0) | cells.obs["donor"].isin(["D00", "D31", "D59"])
    cells.obs["pseudotime"] = cells.obs["pseudotime"].mask(is_lacking, np.resize([np.nan, np.inf, np.nan], N_CELLS))
    outcome = interact(run_in_memory, "pseudotime", cells=cells)
    record, n_lacking = outcome.record["cell_types"]["all"], is_lacking.sum()
    assert [record[key] for key in ("n_cells", "n_cells_without_state")] == [N_CELLS - n_lacking, n_lacking]
    assert record["n_samples"] == N_DONORS - 3
    assert f"left out {n_lacking:,} without a value" in (run_in_memory.folder / "report.html").read_text()
    np.testing.assert_allclose(hits(outcome).loc[TRENDS, "difference"], SLOPES, atol=0.15)


def test_the_report_names_a_cell_type_that_has_no_state(study, tmp_path):
    cells = study.cells()
    cells.obs["branch"] = cells.obs["pseudotime"].where(cells.obs["stage"] == "late")
    outcome = interact(study.run(tmp_path, cells=cells, cell_type="stage"), "branch", cells=cells, leads=True)
    assert set(outcome.tests["cell_type"]) == {"late"}
    assert "early was not tested: " in (tmp_path / "report.html").read_text()


def test_a_score_that_is_mostly_zero_and_an_axis_that_never_varies(study, run_in_memory):
    cells = study.cells()
    cells.obsm["X_scores"] = np.column_stack([np.ones(N_CELLS), (cells.obs["pseudotime"] - 0.5).clip(lower=0)])
    outcome = interact(run_in_memory, "X_scores", cells=cells)
    assert outcome.record["cell_types"]["all"]["axes"] == ["X_scores_2"]
    assert np.sign(hits(outcome).loc[TRENDS, "difference"]).tolist() == [1, 1, -1, -1]
    assert outcome.effects["position"].notna().all()


def test_types_along_a_continuum_are_tested_apart_or_pooled(study, tmp_path):
    run = study.run(tmp_path, cell_type="stage", condition="stimulus", cell_covariates=["pseudotime"])
    assert set(interact(run, "pseudotime").tests["cell_type"]) == {"early", "late"}
    pooled = interact(run, "pseudotime", pool=["late", "early"])
    assert set(pooled.tests["cell_type"]) == {"early + late"}
    assert pooled.record["cell_types"]["early + late"]["n_cells"] == N_CELLS
    assert hits(pooled).index.tolist() == DYNAMIC
    np.testing.assert_allclose(hits(pooled).loc[TRENDS, "difference"], SLOPES, atol=0.12)
    with pytest.raises(InputError, match="Did you mean 'late'"):
        interact(run, "pseudotime", pool=["early", "lte"])

    between = interact(run, "stage", pool=["late", "early"])
    assert np.sign(hits(between).loc[TRENDS, "difference"]).tolist() == [1, 1, -1, -1]


def test_leads_are_those_of_the_run(run, along_pseudotime):
    tests = interact(run, "pseudotime", leads=True).tests.set_index("gene_id")
    assert tests["variant_id"].to_dict() == run.genes.query("is_egene").set_index("gene_id")["variant_id"].to_dict()
    assert set(tests["n_variants"]) == {1}
    assert tests.loc[["peak_minor", "peak_major"], "is_interaction"].all()
    constant = tests.loc[["constant_minor", "constant_major"]]
    assert not constant["is_interaction"].any()
    np.testing.assert_allclose(constant["beta"], 1, atol=0.15)


def test_an_interrupted_scan_resumes(study, tmp_path, monkeypatch):
    run = study.run(tmp_path / "run", cell_type="stage")
    expected, test_batch, tested = interact(run, "pseudotime", out=tmp_path / "whole"), tester._Tester._test_batch, []

    def interrupted_once(self, batch):
        tested.append(self.cell_type.name)
        if tested[-1] == "late" and tested.count("late") == 1:
            raise KeyboardInterrupt
        return test_batch(self, batch)

    monkeypatch.setattr(tester._Tester, "_test_batch", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        interact(run, "pseudotime")
    n_before = len(tested)
    assert_same(interact(run, "pseudotime", overwrite=False), expected, tolerance=0)
    assert set(tested[n_before:]) == {"late"}


@pytest.mark.parametrize(
    ("with_", "options", "message"),
    [
        ("X_stat", {}, "Did you mean 'X_state'"),
        ("X_state", {"axes": 4}, "has only 3"),
        ("X_state", {"baseline": "0"}, "has none"),
        ("X_words", {}, "not a table of numbers"),
        ("pseudotime", {"axes": 2}, "is a column"),
        ("pseudotime", {"baseline": 0}, "Leave --baseline out"),
        ("pseudotime", {"pool": ["all"]}, "two cell types"),
        ("stimulus", {"baseline": "resting"}, "Did you mean 'rest'"),
        ("as_text", {}, "store it as numbers"),
        ("donor", {}, "100 levels"),
        ("empty", {}, "has no values. Name another"),
        ("same", {}, "does not vary. Name another"),
        ("in_few_donors", {}, "fewer than 20 unrelated donors"),
    ],
)
def test_bad_input_is_explained(study, run_in_memory, tmp_path, with_, options, message):
    cells = study.cells()
    state = cells.obs["pseudotime"]
    cells.obs = cells.obs.assign(
        as_text=state.astype(str), empty=np.nan, same=1.5, in_few_donors=state.where(cells.obs["donor"] < "D10")
    )
    cells.obsm["X_words"] = np.full((N_CELLS, 2), "word")
    with pytest.raises(InputError, match=message):
        interact(run_in_memory, with_, cells=cells, out=tmp_path, **options)


@pytest.mark.parametrize("options", [{}, {"pool": ["early", "late"]}])
def test_a_state_can_be_added_after_the_run_but_the_counts_must_stay(tmp_path, options):
    study = StateStudy(tmp_path)
    run = study.run(tmp_path / "run", cell_type="stage")
    expected = interact(run, "pseudotime", **options).tests
    cells = study.cells()
    cells.obs["added_later"] = cells.obs["pseudotime"]
    study.write(cells, study.file.name)
    found = interact(run, "added_later", **options).tests
    assert found["p_interaction"].tolist() == expected["p_interaction"].tolist()

    study.write(cells[cells.obs["mito"] < 0.09].copy(), study.file.name)
    with pytest.raises(InputError, match="content of --cells has changed"):
        interact(run, "added_later", **options)
    with pytest.raises(InputError, match="use --with cell-type"):
        interact(run, "stage")
