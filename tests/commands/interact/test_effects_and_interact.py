import numpy as np
import pytest
from small_study import SmallStudy
from trait_study import trait_run

import cellqtl
from cellqtl.cli.main import main
from cellqtl.errors import InputError
from cellqtl.settings.base import flag_of


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return trait_run(tmp_path_factory.mktemp("traits"), n_genes=50, n_planted=6)


def test_effects_are_on_one_scale_at_both_depths(study):
    run, truth = study
    effects = cellqtl.effects(run.folder, threads=1).effects
    assert len(effects) == 2 * run.genes["is_egene"].sum()
    fits = effects.merge(truth).query("kind == 'constant' and variant_id == causal and lead_cell_type == 'deep'")
    slopes = [own["log2_afc"] @ own["truth"] / (own["truth"] @ own["truth"]) for _, own in fits.groupby("cell_type")]
    assert slopes == pytest.approx([1, 1], abs=0.15)
    assert "Allelic fold changes" in (run.folder / "report.html").read_text()


@pytest.mark.parametrize(
    ("options", "planted"),
    [
        ({"with_": "state"}, "stimulus"),
        ({"with_": "state", "leads": True}, "stimulus"),
        ({"with_": "cell-type"}, "deep_only"),
    ],
)
def test_planted_interactions_are_found_and_few_others(study, options, planted):
    run, truth = study
    tests = cellqtl.interact(run.folder, overwrite=True, threads=1, **options).tests.merge(truth)
    hits = tests[tests["is_interaction"] & (tests["cell_type"] == "deep")]
    true = hits[hits["kind"] == planted]
    assert len(true) >= 5
    assert len(hits) - len(true) <= 2
    at_causal = true.query("variant_id == causal")
    assert set(np.sign(at_causal["difference"] * at_causal["truth"])) == {1}
    assert "Interactions" in (run.folder / "report.html").read_text()


def test_a_table_of_traits_may_have_gaps_and_threads_change_nothing(tmp_path):
    small = SmallStudy(tmp_path)
    run, path = small.map(threads=1), tmp_path / "traits.tsv"
    small.covariates.assign(dose=small.covariates["age"].where(lambda age: age.index > 4), one="x").to_csv(
        path, sep="\t", index=False
    )
    one, two = (
        cellqtl.interact(run.folder, with_="dose", traits=path, threads=n, out=tmp_path / str(n)) for n in (1, 2)
    )
    assert one.tests.equals(two.tests)
    assert set(one.tests["status"]) == {"tested"}
    assert [own["n_samples"] for own in one.record["cell_types"].values()] == [75]
    for options, message in [
        ({"with_": "one", "traits": path}, "does not vary"),
        ({"with_": "dose"}, "--traits"),
        ({"with_": "cell-type"}, "one mapped cell type"),
    ]:
        with pytest.raises(InputError, match=message):
            cellqtl.interact(run.folder, threads=1, **options)


def test_a_table_needs_its_scale_and_every_scale_gives_the_same(tmp_path):
    small, found = SmallStudy(tmp_path), []
    logs = small.phenotypes / 4
    for scale, values in {"linear": 2**logs, "log1p": np.log1p(2**logs), "log2": logs}.items():
        small.phenotypes = values
        run = small.map(threads=1)
        found.append(cellqtl.effects(run.folder, scale=scale, threads=1).effects["log2_afc"])
    np.testing.assert_allclose(found[1:], [found[0]] * 2, atol=1e-4)
    assert found[0].median() == pytest.approx(1, abs=0.2)
    with pytest.raises(InputError, match="scale is unknown"):
        cellqtl.effects(run.folder)
    with pytest.raises(InputError, match="cannot be right"):
        cellqtl.effects(run.folder, scale="linear", overwrite=True)


def test_no_egenes_give_empty_tables(tmp_path, capsys):
    folder = SmallStudy(tmp_path).map(fdr=1e-200, threads=1).folder
    main(["effects", str(folder), "--scale", "log2"])
    main(["interact", str(folder), flag_of("with_"), "age", "--leads"])
    assert capsys.readouterr().out.count("The run has no eGenes") == 2
    for name in ("effects.tsv", "interactions.tsv"):
        (header,) = (folder / name).read_text().splitlines()
        assert "effect_allele" in header


def test_the_unit_of_a_trait_changes_only_the_unit_of_the_difference(tmp_path):
    small, path, found = SmallStudy(tmp_path), tmp_path / "traits.tsv", []
    small.phenotypes = small.phenotypes / 4
    run = small.map(threads=1)
    for unit in (1, 1e-9, 1e9):
        small.covariates.assign(dose=small.covariates["age"] * unit).to_csv(path, sep="\t", index=False)
        options = {"with_": "dose", "traits": path, "leads": True, "scale": "log2", "overwrite": True}
        tests = cellqtl.interact(run.folder, threads=1, **options).tests
        found.append([tests["p_interaction"], tests["beta"], tests["difference"] * unit, tests["se"] * unit])
    assert np.size(found) and np.isfinite(found).all()
    np.testing.assert_allclose(found[1:], [found[0]] * 2, rtol=1e-3)


def test_no_egenes_give_an_empty_comparison_of_cell_types(study, tmp_path):
    strict = cellqtl.fdr(study[0].folder, fdr=1e-300, out=tmp_path / "strict")
    tests = cellqtl.interact(strict.folder, with_="cell-type", threads=1).tests
    assert tests.empty
    assert "other_log2_afc" in tests
    assert "term" not in tests
