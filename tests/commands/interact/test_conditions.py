import anndata
import numpy as np
import pandas as pd
import pytest
from state_study import AT_REST, CONSTANT, N_DONORS, PER_HOUR, RESPONSE, StateStudy, hits, interact

import cellqtl
from cellqtl.cli.main import main
from cellqtl.errors import InputError

RESPONDING, TIMED = ["response_minor", "response_major"], ["time_course_minor", "time_course_major"]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return StateStudy(tmp_path_factory.mktemp("conditions"))


@pytest.fixture(scope="module")
def run(study):
    return study.run(study.folder / "run", condition="stimulus")


@pytest.fixture(scope="module")
def plain_run(study):
    return study.run(study.folder / "plain")


def by_level(outcome, genes, column="beta"):
    """Genes x levels, in the table's order."""
    effects = outcome.effects.query("gene_id in @genes")
    return effects.pivot(index="gene_id", columns="level", values=column)[effects["level"].unique()]


def assert_response(outcome):
    found = hits(outcome)
    assert set(found.index) == set(found["variant_id"]) == set(RESPONDING)
    assert set(found["term"]) == {"stimulus=IFN"}
    assert set(found["baseline"]) == set(outcome.effects["baseline"]) == {"rest"}
    np.testing.assert_allclose(found[["beta", "difference"]], [[AT_REST, RESPONSE]] * 2, atol=0.25)


def test_a_sample_is_a_donor_in_a_run_and_a_condition(run):
    assert run.record["cells"]["condition"] == {"column": "stimulus", "levels": ["rest", "IFN"], "baseline": "rest"}
    samples = pd.read_csv(run.folder / "samples_used.tsv", sep="\t")["sample"]
    assert len(samples) == 2 * N_DONORS
    assert samples[:2].tolist() == ["D00:p0:IFN", "D00:p0:rest"]


def test_a_treatment_that_sorts_first_has_the_right_sign(run):
    outcome = interact(run, "stimulus")
    assert_response(outcome)
    betas = by_level(outcome, RESPONDING)
    np.testing.assert_allclose(betas, [[AT_REST, AT_REST + RESPONSE]] * 2, atol=0.25)
    differences = by_level(outcome, RESPONDING, "difference")
    np.testing.assert_allclose(differences["IFN"], betas["IFN"] - betas["rest"], atol=1e-4)
    assert differences["rest"].isna().all()
    effects = outcome.effects.dropna(subset="beta")
    np.testing.assert_allclose(np.log2(effects["expression_2"] / effects["expression_0"]), effects["beta"], atol=1e-4)
    assert "Differences are from the baseline, rest." in (run.folder / "report.html").read_text()


def test_another_baseline_turns_the_difference_and_keeps_the_effects(run):
    usual, turned = (interact(run, "stimulus", leads=True, baseline=level) for level in (None, "IFN"))
    assert set(turned.tests["term"]) == {"stimulus=rest"}
    np.testing.assert_allclose(turned.tests["difference"], -usual.tests["difference"], atol=1e-3)
    np.testing.assert_allclose(turned.effects[["beta", "beta_se"]], usual.effects[["beta", "beta_se"]], atol=1e-3)
    np.testing.assert_allclose(by_level(usual, ["constant_minor", "constant_major"]), CONSTANT, atol=0.25)


def test_a_column_that_the_run_did_not_use_divides_its_samples(run, plain_run):
    later, planned = interact(plain_run, "stimulus"), interact(run, "stimulus")
    assert_response(later)
    np.testing.assert_allclose(later.effects["beta"], planned.effects["beta"], atol=1e-3)


def test_divided_samples_keep_their_rows_of_the_covariate_table(study, tmp_path):
    samples = [f"D{donor:02}:p{donor % 3}" for donor in range(N_DONORS)]
    table = pd.DataFrame({"sample": samples, "viability": np.random.default_rng(0).random(N_DONORS)})
    table.to_csv(tmp_path / "covariates.tsv", sep="\t", index=False)
    run = study.run(tmp_path / "run", covariates=tmp_path / "covariates.tsv", cell_covariates=["mito"])
    assert_response(interact(run, "stimulus"))
    assert set(interact(run, "viability", leads=True).tests["term"]) == {"viability"}


def test_a_time_course_in_which_donors_lack_levels(study, tmp_path):
    cells = study.cells()
    number = cells.obs["donor"].str[1:].astype(int)
    cells = cells[~((number < 10) & (cells.obs["hours"] == 0) | (number >= 90) & (cells.obs["hours"] == 16))].copy()
    run = study.run(tmp_path, cells=cells, condition="hours", baseline=2)
    outcome = interact(run, "hours", cells=cells)
    assert outcome.record["cell_types"]["all"]["n_samples"] == 3 * N_DONORS - 20
    assert hits(outcome)[["term", "baseline"]].to_dict("index") == {
        key: {"term": "hours=16", "baseline": "2"} for key in TIMED
    }
    betas = by_level(outcome, TIMED)
    assert betas.columns.tolist() == ["0", "2", "16"]
    np.testing.assert_allclose(betas, [PER_HOUR * np.array([0, 2, 16])] * 2, atol=0.3)


def test_cells_without_a_level_are_counted(study, tmp_path, caplog):
    cells = study.cells()
    cells.obs["stimulus"] = cells.obs["stimulus"].mask(np.arange(cells.n_obs) % 10 == 0)
    interact(study.run(tmp_path, cells=cells), "stimulus", cells=cells, leads=True)
    assert f"Left out {cells.n_obs // 10} cells that lack a value of 'stimulus'" in caplog.text


def test_a_number_has_levels_only_with_a_baseline(plain_run, caplog):
    as_levels, as_number = (hits(interact(plain_run, "hours", baseline=level)).loc[TIMED] for level in (0, None))
    assert set(as_levels["term"]) == {"hours=16"}
    np.testing.assert_allclose(as_levels["difference"], 16 * PER_HOUR, rtol=0.2)
    assert set(as_number["term"]) == {"hours"}
    assert caplog.text.count("'hours' is taken as a cell state, though it has only 3 values") == 1
    np.testing.assert_allclose(as_number["difference"], PER_HOUR, rtol=0.2)


def test_an_ordered_category_gives_the_baseline_also_over_several_files(study, tmp_path):
    cells = study.cells()
    names = {0: "naive", 2: "early", 16: "control"}
    cells.obs["phase"] = pd.Categorical(cells.obs["hours"].map(names), list(names.values()), ordered=True)
    is_first = (cells.obs["phase"] == "early") & (cells.obs["donor"] < "D50")
    files = [study.write(cells[is_first].copy(), "one_level.h5ad"), study.write(cells[~is_first].copy(), "all.h5ad")]
    outcome = interact(study.run(tmp_path, cells=files), "phase")
    assert by_level(outcome, TIMED).columns.tolist() == ["naive", "early", "control"]
    assert set(outcome.tests["baseline"]) == {"naive"}


def test_a_rare_level_is_left_out_and_a_trait_of_donors_needs_no_division(study, tmp_path, caplog):
    cells = study.cells()
    number = cells.obs["donor"].str[1:].astype(int)
    cells.obs["group"] = np.select([number < 4, number < 30], ["rare", "case"], "control")
    cells.obs["age"] = 20 + number
    run = study.run(tmp_path, cells=cells)
    outcome = interact(run, "group", cells=cells, leads=True)
    assert outcome.record["cell_types"]["all"] == {"n_samples": 96, "baseline": "control", "unit": "log2_afc"}
    assert set(outcome.effects["level"]) == {"case", "control"}
    assert "'rare' of 'group' have fewer than 10" in caplog.text
    by_age = interact(run, "age", cells=cells, leads=True)
    assert by_age.record["cell_types"]["all"]["baseline"] == 69.5
    assert by_age.effects.empty


def test_the_fitted_expression_does_not_count_the_tested_donors_alleles(study, tmp_path):
    """With public counts, it gives back a frequency. That must not tell the genotype of a donor who was left out."""
    cells = study.cells()
    cells.obs.loc[cells.obs["donor"] == "D00", ["stimulus", "pseudotime"]] = np.nan
    cells = cells[(cells.obs["donor"] != "D01") | (cells.obs["stage"] == "late")].copy()
    cells.obs["stage"] = np.where(cells.obs["donor"] == "D01", "other", cells.obs["stage"])
    run = study.run(tmp_path, cells=cells, cell_type="stage")
    used = []
    with pytest.MonkeyPatch.context() as patch:
        for module in ("trait", "states.effects"):
            patch.setattr(
                f"cellqtl.commands.interact.{module}.fitted_expression",
                lambda mean, beta, frequency, **_: used.append(frequency) or {},
            )
        for with_ in ("stimulus", "pseudotime"):
            used.clear()
            effects = interact(run, with_, cells=cells, pool=["early", "late"]).effects
            of_study = study.calls.mean(axis=1)[effects["variant_id"]] / 2
            assert len(of_study) and set(of_study.round(5)) <= set(np.round(np.float64(used), 5))


def test_the_command_line_names_the_baseline_and_the_next_step(study, tmp_path, capsys):
    flags = [word for name, value in study.options.items() for word in (f"--{name.replace('_', '-')}", str(value))]
    main(["run", *flags, "--condition", "hours", "--baseline", "16", "--out", str(tmp_path)])
    assert f"cellqtl interact {tmp_path} --with hours" in capsys.readouterr().out
    assert "The condition was hours, whose baseline is 16." in (tmp_path / "report.html").read_text()
    main(["interact", str(tmp_path), "--with", "hours", "--leads", "--threads", "1"])
    assert "Differences are from the baseline, 16." in capsys.readouterr().out


def test_shards_check_and_pseudobulk_make_the_same_samples(study, run, tmp_path):
    options = study.options | {"condition": "stimulus"}
    for shard in ("1/2", "2/2"):
        cellqtl.run(**options, shard=shard, out=tmp_path / "shards")
    merged = cellqtl.merge(tmp_path / "shards", threads=1)
    assert merged.genes.equals(run.genes)
    assert merged.record["cells"] == run.record["cells"]
    assert cellqtl.check(**options).cell_types["samples"].tolist() == [2 * N_DONORS]

    of_cells = {name: options[name] for name in ("cells", "donor", "run", "condition", "threads")}
    cellqtl.pseudobulk(**of_cells, out=tmp_path / "samples")
    samples, covariates = (
        pd.read_csv(tmp_path / "samples" / "all" / name, sep="\t") for name in ("samples.tsv", "covariates.tsv")
    )
    assert samples["condition"].tolist() == covariates["stimulus"].tolist() == ["IFN", "rest"] * N_DONORS


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"condition": "stimulos"}, "Did you mean 'stimulus'"),
        ({"condition": "stimulus", "baseline": "Rest"}, "Did you mean 'rest'"),
        ({"baseline": "rest"}, "level of --condition"),
        ({"condition": "pseudotime"}, "needs no --condition"),
        ({"condition": "donor"}, "donor column"),
        ({"condition": "stage", "cell_type": "stage"}, "both name"),
        ({"cell_covariates": ["stimulus"]}, "Give it as --condition"),
    ],
)
def test_a_run_explains_bad_conditions(study, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        study.run(tmp_path, **options)


def test_simulated_interactions_are_found_with_their_true_sizes(tmp_path):
    design = {"technology": "demo", "n_donors": 100, "n_genes": 110, "variants_per_mb": 10, "cell_types": 1}
    effects = {"states": 2, "conditions": 2, "egene_share": 0.5, "dynamic_share": 0.8, "mean_effect": 0.7}
    files = cellqtl.simulate(**design, **effects, cells_per_sample=100, seed=1, threads=1, out=tmp_path / "study")
    assert anndata.read_h5ad(files.cells).obs["condition"].cat.categories.tolist() == ["control", "activated"]
    inputs = {"cells": files.cells, "genotypes": files.genotypes, "genes": files.genes, "donor": "donor"}
    run = cellqtl.run(**inputs, condition="condition", n_factors=2, permutations=200, threads=1, out=tmp_path / "run")
    truth = pd.read_csv(files.truth.with_name("truth_interactions.tsv"), sep="\t")
    for with_ in ("condition", "X_state"):
        found = hits(interact(run, with_)).merge(truth, on=["gene_id", "variant_id"], suffixes=("", "_true"))
        assert len(found) >= 3
        assert found["term"].str.removesuffix("=activated").tolist() == found["term_true"].tolist()
        ratios = found["difference"] / (found["effect"] * 2 / np.log(2))
        assert ratios.min() > 0.5
        assert ratios.median() == pytest.approx(1, abs=0.2)


def test_a_small_group_gets_no_test_of_an_allele_that_it_may_lack(study, tmp_path):
    """Eleven donors almost surely have an allele of frequency 0.3, but may lack one of 0.12."""
    rare = StateStudy(tmp_path, minor_frequency=0.12)
    cells = rare.cells()
    is_in_group = cells.obs["donor"] < "D11"
    cells.obs["group"] = np.where(is_in_group, "few", "many")
    cells.obs["kind"] = np.where(is_in_group & (cells.obs["mito"] < 0.05), "small", "large")
    for which, expected in ((rare, "rare_allele"), (study, "tested")):
        own = which.cells()
        own.obs = cells.obs
        run = which.run(tmp_path / expected, cells=own, cell_type="kind", min_donors=10)
        tests = interact(run, "group", cells=own, leads=True).tests.set_index("gene_id")
        assert tests.loc["constant_minor", "status"] == expected
        cellqtl.effects(run.folder, cells=own, threads=1)
        in_small = (
            cellqtl.open(run.folder).table("effects").query("cell_type == 'small' and gene_id == 'constant_minor'")
        )
        assert (in_small["status"] == "rare_allele").all() == (which is rare)
        assert len(in_small)
