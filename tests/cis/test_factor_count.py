import numpy as np
import pandas as pd
import pytest

import cellqtl
from benchmarks.power.factor_choice import sweep_cohort, write_cohort
from cellqtl.cli.main import main
from cellqtl.latent.how_many import greedy_choice


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_cohort(np.random.default_rng(0), tmp_path_factory.mktemp("cohort"), 100, 6, 400)[0]


def sweep(files, out, **options):
    table = cellqtl.sweep(**files, max_factors=20, out=out, **options)
    return table, pd.read_parquet(out / "sweep_genes.parquet").pivot(
        index="gene_id", columns="n_factors", values="p_gene"
    )


@pytest.mark.parametrize(("model", "tolerance"), [("lm", 0.06), ("lmm", 0.12)])
def test_one_pass_agrees_with_separate_mappings(files, model, tolerance, tmp_path):
    table, p_genes = sweep(files, tmp_path / "sweep", model=model)
    assert table["n_factors"].tolist() == list(range(21))
    for n_factors in (0, table["is_auto"].argmax(), 20):
        genes = cellqtl.map(**files, model=model, n_factors=n_factors, pairs=False, out=tmp_path / str(n_factors)).genes
        p_gene = genes.set_index("gene_id")["p_gene"]
        difference = np.abs(np.log10(p_genes[n_factors] / p_gene))[p_gene > 1e-4]
        assert difference.median() < (0.005 if table["is_auto"][n_factors] else tolerance)
        assert table["n_egenes"][n_factors] == pytest.approx(genes["is_egene"].sum(), rel=0.1)


def test_the_rules_choose_in_a_run_what_the_sweep_shows(files, tmp_path):
    table, _ = sweep(files, tmp_path / "sweep")
    assert table["is_greedy"].argmax() == greedy_choice(table["n_egenes"].tolist())
    for rule in ("auto", "greedy"):
        result = cellqtl.map(**files, n_factors=rule, max_factors=20, pairs=False, out=tmp_path / rule)
        assert result.record["cell_types"]["all"]["n_factors"] == table[f"is_{rule}"].argmax()


def test_auto_does_not_look_at_genotypes(files, tmp_path):
    real, control = (
        cellqtl.map(
            **files, n_factors="auto", shuffle_donors=shuffled, pairs=False, out=tmp_path / str(shuffled)
        ).record
        for shuffled in (False, True)
    )
    curves = [record["cell_types"]["all"]["relative_power_by_factors"] for record in (real, control)]
    assert curves[0] == curves[1]
    assert 5 <= np.argmax(curves[0]) <= 8


@pytest.mark.parametrize("n_true", [0, 3, 40])
@pytest.mark.slow
def test_auto_is_close_to_the_best_number(n_true):
    table = sweep_cohort(np.random.default_rng(1), 150, n_true, 1000)
    assert table["true"][table["is_auto"]].item() > 0.94 * table["true"].max()


@pytest.mark.parametrize(
    "options",
    [{"n_factors": "elbow"}, {"n_factors": "be"}, {"n_factors": "auto", "factor_method": "peer", "max_factors": 12}],
)
def test_other_methods_and_rules_gain_egenes(files, options, tmp_path):
    none, some = (cellqtl.map(**files, **own, pairs=False, out=tmp_path / str(len(own))).genes for own in ({}, options))
    assert some["is_egene"].sum() > 1.2 * none["is_egene"].sum()


def test_written_factors_give_the_same_mapping(files, tmp_path):
    folder = cellqtl.factors(
        files["phenotypes"], samples=files["samples"], n_factors=5, out=tmp_path / "factors"
    ).folder
    given = cellqtl.map(**files, covariates=folder / "factors.tsv", out=tmp_path / "given").genes
    learnt = cellqtl.map(**files, n_factors=5, out=tmp_path / "learnt").genes
    assert given["beta"].to_numpy() == pytest.approx(learnt["beta"], rel=1e-4)


def test_the_commands_print_their_summaries(files, tmp_path, capsys):
    main(["sweep", *(f"--{name}={path}" for name, path in files.items()), "--max-factors=4", f"--out={tmp_path}"])
    assert (tmp_path / "sweep.png").read_bytes().startswith(b"\x89PNG")
    main(["factors", f"--phenotypes={files['phenotypes']}", "--n-factors=3", f"--out={tmp_path / 'factors'}"])
    printed = capsys.readouterr().out
    assert "eGenes, with the number of factors" in printed
    assert "3 factors of 133 samples, from 400 genes" in printed


def test_more_factors_than_the_samples_carry_are_refused(study):
    with pytest.raises(cellqtl.InputError, match="too little variation among 60 donors"):
        study.map(n_factors=100)


@pytest.mark.slow
def test_auto_goes_past_fifty_factors_and_says_when_it_is_held_back(tmp_path):
    files = write_cohort(np.random.default_rng(2), tmp_path, 400, 80, 1000)[0] | {"n_factors": "auto", "window": 10_000}
    assert cellqtl.map(**files, out=tmp_path / "free").record["cell_types"]["all"]["n_factors"] > 60
    assert "Raise --max-factors" in cellqtl.map(**files, max_factors=10, out=tmp_path / "held").record["warnings"][-1]


def test_a_table_of_samples_by_genes_is_refused(files, tmp_path):
    table = pd.read_csv(files["phenotypes"], sep="\t", index_col="gene_id").iloc[:, 3:]
    table.T.to_csv(tmp_path / "turned.tsv", sep="\t", index_label="sample")
    with pytest.raises(cellqtl.InputError, match="samples in its rows"):
        cellqtl.factors(tmp_path / "turned.tsv", out=tmp_path / "out")
