import numpy as np
import pandas as pd
import pytest

import cellqtl
from cellqtl.expression.tmm import log_cpm, tmm_factors
from cellqtl.study.given_phenotypes import are_counts

QUICK = {"permutations": 0}


def counts_of_unequal_depth(study):
    """The study's genes, and as many again that only help to normalise."""
    rng = np.random.default_rng(1)
    levels = np.vstack([study.phenotypes / 4, np.zeros(study.phenotypes.shape)])
    counts = rng.poisson(80 * np.exp(levels + rng.normal(size=levels.shape[1])))
    return pd.DataFrame(
        counts, pd.Index([f"G{n}" for n in range(len(counts))], name="gene_id"), study.phenotypes.columns
    )


def normalised(counts):
    values = counts.to_numpy()
    return pd.DataFrame(log_cpm(values, values.sum(axis=0) * tmm_factors(values)), counts.index, counts.columns)


@pytest.mark.parametrize("fraction", [0, 0.25])
def test_raw_counts_give_the_results_of_their_log_cpm(study, fraction):
    counts = counts_of_unequal_depth(study)
    study.phenotypes = counts + fraction
    raw = study.map(**QUICK).genes
    study.phenotypes, study.samples["n_reads"] = normalised(counts), counts.sum().to_numpy()
    pd.testing.assert_frame_equal(raw, study.map(**QUICK).genes, rtol=1e-6)
    assert raw["is_egene"].sum() >= 8


def test_factors_are_learnt_from_normalised_counts(study, tmp_path):
    def scores(table, name, **options):
        table.to_csv(tmp_path / f"{name}.tsv", sep="\t")
        return cellqtl.factors(
            tmp_path / f"{name}.tsv", n_factors=2, pca="plain", out=tmp_path / name, **options
        ).scores

    counts = counts_of_unequal_depth(study)
    pd.testing.assert_frame_equal(scores(counts, "raw"), scores(normalised(counts), "cpm"), atol=1e-8)
    depth = scores(counts, "given", as_given=True)["factor_1"]
    assert abs(depth.corr(counts.sum(), method="spearman")) > 0.95


def test_normalised_values_are_not_taken_for_counts(study):
    counts = counts_of_unequal_depth(study)
    per_million = 1e6 * counts / counts.sum()
    assert not any(are_counts(table.to_numpy()) for table in (per_million, np.log1p(counts), normalised(counts)))


@pytest.mark.parametrize("kept", [1, 0.3, 0.03])
def test_sparse_corrected_counts_are_told_from_what_is_made_of_them(public_data, kept):
    real = pd.read_table(public_data / "onek1k_pseudobulk/CD4_NC.N100.bed.gz", low_memory=False).iloc[:, 4:]
    rng = np.random.default_rng(0)
    counts = rng.binomial(real.select_dtypes("number"), kept)
    corrected = counts * rng.uniform(0.9, 1, counts.shape)
    sizes = corrected.sum(axis=0)
    made = corrected / sizes * 1e6, corrected / sizes * sizes.mean(), np.log2(corrected + 1), corrected / 300
    for genes in (slice(None), (counts > 0).mean(axis=1) > 0.1, slice(None, None, 20)):
        assert are_counts(corrected[genes])
        assert not any(are_counts(table[genes]) for table in made)


def test_fold_changes_of_raw_counts_need_no_scale(study):
    study.phenotypes = counts_of_unequal_depth(study)
    folder = study.map(**QUICK).folder
    found = cellqtl.effects(folder, threads=1).effects
    assert len(found) >= 8
    pd.testing.assert_frame_equal(cellqtl.effects(folder, scale="linear", overwrite=True, threads=1).effects, found)
    with pytest.raises(cellqtl.InputError, match="--scale log2 has no effect"):
        cellqtl.effects(folder, scale="log2", overwrite=True, threads=1)


def test_a_few_genes_of_counts_are_refused(study):
    study.phenotypes = counts_of_unequal_depth(study)[:24]
    with pytest.raises(cellqtl.InputError, match=r"too narrow to normalise.*--as-given"):
        study.map(**QUICK)
    assert (study.map(as_given=True, **QUICK).genes["status"] == "tested").all()
    with pytest.raises(cellqtl.InputError, match=r"too narrow to normalise.*--only-genes\.$"):
        study.map(model="nb", as_given=True, **QUICK)


@pytest.mark.parametrize(("blank", "first_gene"), [(np.nan, 0), (np.nan, 3), (-9, 0), (0, 0)])
def test_an_empty_sample_is_left_out_and_named(study, caplog, blank, first_gene):
    whole = normalised(counts_of_unequal_depth(study))
    study.phenotypes = whole.drop(columns="S25")
    expected = study.map(**QUICK).genes
    whole.loc[whole.index[first_gene:], "S25"] = blank
    study.phenotypes = whole
    result = study.map(**QUICK)
    pd.testing.assert_frame_equal(result.genes, expected)
    assert "or have only zeros: 'S25'" in caplog.text
    assert result.record["cell_types"]["all"]["removed"] == {"samples_without_values": 1}


def test_the_samples_that_cost_genes_are_named(study, caplog):
    study.phenotypes.loc[["G1", "G2"], "S7"] = [np.nan, -9]
    genes = study.map(**QUICK).genes
    assert set(genes["gene_id"][genes["status"] == "missing_values"]) == {"G1", "G2"}
    assert "lack most: 'S7' (2)" in caplog.text
