import dataclasses
import json

import numpy as np
import pandas as pd
import pytest

import cellqtl
from cellqtl.commands.factors.tables import TABLES
from cellqtl.errors import InputError
from cellqtl.io.covariates import read_covariates
from cellqtl.latent.learn import learn_factors


def factors(*arguments, **options):
    return cellqtl.factors(*arguments, **options).folder


@pytest.fixture
def matrix():
    rng = np.random.default_rng(0)
    values = np.exp(0.4 * rng.normal(size=(120, 2)) @ rng.normal(size=(2, 40)) + 0.4 * rng.normal(size=(120, 40)))
    values[0] = 0
    genes = pd.Index([f"g{number}" for number in range(120)], name="gene_id")
    return pd.DataFrame(values, index=genes, columns=[f"s{number}" for number in range(40)])


def saved(frame, path):
    frame.to_csv(path, sep="\t")
    return path


def read(folder, name):
    return pd.read_csv(folder / name, sep="\t", index_col=0)


def summary(folder):
    return json.loads((folder / "run.json").read_text())["factors"]


def test_peer_with_covariates_by_donor(matrix, tmp_path):
    donors = [f"d{number // 2}" for number in range(40)]
    samples = pd.DataFrame({"donor": donors}, index=matrix.columns.rename("sample"))
    ages = pd.DataFrame({"age": np.arange(20.0, 40)}, index=pd.Index(donors[::2], name="donor"))
    out = factors(
        saved(matrix, tmp_path / "matrix.tsv"),
        samples=saved(samples, tmp_path / "samples.tsv"),
        covariates=saved(ages.iloc[:0:-1], tmp_path / "ages.tsv"),
        out=tmp_path / "out",
        method="peer",
        recipe=11,
        n_factors=6,
    )
    age = ages.loc[donors[2:]].to_numpy()
    expected = learn_factors(matrix.to_numpy()[:, 2:], method="peer", recipe=11, n_factors=6, known=age)
    assert expected.dropped
    written = read_covariates(out / "factors.tsv", names=matrix.columns)
    assert written.index.tolist() == matrix.columns[2:].tolist()
    assert written.to_numpy() == pytest.approx(expected.scores, abs=1e-4)
    assert read(out, "all_factors.tsv").shape == (38, 6)
    assert read(out, "factor_summary.tsv").query("kept").index.tolist() == written.columns.tolist()
    r = np.corrcoef(age[:, 0], written["factor_1"])[0, 1]
    assert read(out, "covariate_correlations.tsv").loc["age", "factor_1"] == pytest.approx(r, abs=1e-4)
    assert summary(out)["dropped"] == {str(number): why for number, why in expected.dropped.items()}
    assert summary(out)["left_out"] == {"no_covariates": ["s0", "s1"]}
    genes = read(out, "gene_diagnostics.tsv")
    assert genes.index[~genes["used"]].tolist() == ["g0"]
    gene = matrix.loc["g7"].iloc[2:]
    assert genes.loc["g7", "fano_factor"] == pytest.approx(gene.var() / gene.mean(), rel=1e-4)


def test_order_and_threads_do_not_matter(matrix, tmp_path):
    first = factors(saved(matrix, tmp_path / "a.tsv"), out=tmp_path / "a", downsample=[10, 20], threads=1)
    second = factors(
        saved(matrix.iloc[::-1, ::-1], tmp_path / "b.tsv"), out=tmp_path / "b", downsample=[20, 10], threads=2
    )
    assert summary(first)["n_factors"] == 2
    assert read(first, "factors.tsv").equals(read(second, "factors.tsv").iloc[::-1])
    assert read(first, "downsampling.tsv").index.tolist() == [10] * 30 + [20] * 30
    for table in TABLES[2:]:
        assert (first / table.file).read_bytes() == (second / table.file).read_bytes()


def test_noise_has_no_factors(matrix, tmp_path, caplog):
    matrix[:] = np.random.default_rng(1).normal(size=matrix.shape)
    out = factors(saved(matrix, tmp_path / "matrix.tsv"), out=tmp_path / "out")
    assert read(out, "factors.tsv").shape == (40, 0)
    assert summary(out)["samples_per_factor"] is None
    assert "No factor was found" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_factors": 40}, "at most 39 factors"),
        ({"downsample": [41]}, "there are 40 samples"),
        ({"n_factors": 5, "downsample": [5]}, "--downsample 5: .* at most 4 factors"),
    ],
)
def test_too_few_samples(matrix, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        factors(saved(matrix, tmp_path / "matrix.tsv"), out=tmp_path / "out", **options)
    assert not (tmp_path / "out" / "factors.tsv").exists()


def test_missing_values_are_named(matrix, tmp_path):
    matrix.loc["g5", "s9"] = np.nan
    with pytest.raises(InputError, match=r"1 genes \('g5'\) in 1 samples \('s9'\)"):
        factors(saved(matrix, tmp_path / "matrix.tsv"), out=tmp_path / "out")


def test_a_method_that_does_not_report_convergence_is_not_read_as_unconverged(matrix, tmp_path, monkeypatch, caplog):
    def silent_on_convergence(*arguments, **options):
        return dataclasses.replace(learn_factors(*arguments, **options), converged=None)

    monkeypatch.setattr("cellqtl.study.fixed_effects.learn_factors", silent_on_convergence)
    outcome = cellqtl.factors(saved(matrix, tmp_path / "matrix.tsv"), downsample=[20], out=tmp_path / "out")
    assert outcome.tables["downsampling"]["converged"].isna().tolist() == [True] * 30
    assert "converge" not in caplog.text
