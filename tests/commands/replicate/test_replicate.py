import numpy as np
import pytest
from reference_files import save
from scipy.stats import false_discovery_control
from small_study import SmallStudy, pairs_of

import cellqtl
from cellqtl.cli.main import main


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return SmallStudy(tmp_path_factory.mktemp("study")).map(threads=1)


@pytest.fixture
def other(run):
    """The run's own pairs, where the four strongest eGenes are absent, null, reversed, and of the other allele."""
    pairs = pairs_of(run)
    absent, null, opposite, swapped = run.genes.sort_values("p_gene")["gene_id"][:4]
    pairs.loc[pairs["gene_id"] == null, "p_nominal"] = 0.7
    pairs.loc[pairs["gene_id"].isin([opposite, swapped]), "beta"] *= -1
    alleles, rows = ["effect_allele", "other_allele"], pairs["gene_id"] == swapped
    pairs.loc[rows, alleles] = pairs.loc[rows, alleles[::-1]].to_numpy()
    return pairs[pairs["gene_id"] != absent]


def test_the_rule_needs_significance_and_the_same_sign(run, other, tmp_path):
    result = cellqtl.replicate(run.folder, reference=save(other, tmp_path / "a.txt"), out=tmp_path / "out")
    n = run.genes["is_egene"].sum()
    assert result.pairs["outcome"].tolist() == ["not_testable", "not_significant", "opposite_sign"] + ["replicated"] * (
        n - 3
    )
    np.testing.assert_allclose(
        result.pairs["q_reference"][1:], false_discovery_control(result.pairs["p_reference"][1:])
    )
    for table in (result.summary, result.by_rank):
        assert table["replication_rate"].tolist() == [(n - 3) / (n - 1)]
    assert result.summary["n_gene_absent"].tolist() == [1]


def test_a_selected_reference_gives_a_lower_bound_and_no_pi1(run, other, tmp_path):
    path = save(other[other["p_nominal"] < 0.01], tmp_path / "a.txt")
    result = cellqtl.replicate(run.folder, reference=path, out=tmp_path / "out")
    n = len(result.pairs)
    assert result.summary["replication_rate"].tolist() == [(n - 3) / n]
    assert result.summary[["pi1", "same_sign_rate"]].isna().all(axis=None)
    assert "lower bound" in result.record["notes"][0]


def test_a_reference_without_signs_gives_no_rate(run, other, tmp_path):
    path = save(other[["gene_id", "variant_id", "beta", "p_nominal"]], tmp_path / "a.txt")
    result = cellqtl.replicate(run.folder, reference=path, out=tmp_path / "out")
    assert result.summary["replication_rate"].isna().all()
    assert result.summary["n_no_sign"].tolist() == [len(result.pairs) - 1]


def test_copies_of_one_study_add_no_evidence_unless_declared_independent(run, other, tmp_path):
    paths = [save(other, tmp_path / name) for name in ("a.txt", "b.txt")]
    one, shared, independent = (
        cellqtl.replicate(run.folder, out=tmp_path / "out", overwrite=True, **options).pairs["p_reference"][1:]
        for options in (
            {"reference": paths[0]},
            {"reference": paths},
            {"reference": paths, "independent_references": True},
        )
    )
    assert (independent < one).all() and (one < shared).all()


def test_the_reference_that_guided_the_run_is_refused(run, other, tmp_path):
    guided = cellqtl.fdr(run.folder, reference=save(other, tmp_path / "a.txt"), out=tmp_path / "guided")
    with pytest.raises(cellqtl.InputError, match="by design"):
        cellqtl.replicate(guided.folder, reference=save(other, tmp_path / "copy.txt"))
    with pytest.raises(cellqtl.InputError, match="this very mapping"):
        cellqtl.replicate(guided.folder, reference=run.folder)


def test_the_command_adds_to_the_runs_folder(run, other, tmp_path, capsys):
    main(["replicate", str(run.folder), "--reference", str(save(other, tmp_path / "a.txt"))])
    assert "For 1 of the eGenes, the reference lacks the gene." in capsys.readouterr().out
    assert (run.folder / "replication.tsv").exists()


def test_no_egenes_give_an_empty_table(run, study, capsys):
    null = study.map(shuffle_donors=True, fdr=1e-6, threads=1)
    main(["replicate", str(null.folder), "--reference", str(run.folder)])
    assert "nothing to replicate" in capsys.readouterr().out
    assert len((null.folder / "replication.tsv").read_text().splitlines()) == 1
