import logging

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from small_study import N_DONORS, N_GENES, pairs_of, tables_of

import cellqtl
from cellqtl.cis import plan
from cellqtl.results.tables import GENES, PAIRS


def test_planted_genes_are_found_and_the_tables_agree(study):
    result = study.map()
    genes, pairs = result.genes, pairs_of(result)
    assert list(genes) == GENES.names
    assert list(pairs) == PAIRS.names
    assert set(genes["gene_id"][genes["is_egene"]]) == set(study.phenotypes.index[::3])
    assert genes.set_index("gene_id")["n_variants"].to_dict() == pairs["gene_id"].value_counts().to_dict()
    assert len(genes[PAIRS.names].merge(pairs)) == N_GENES
    assert len(result.significant_pairs.merge(pairs)) == len(result.significant_pairs)
    assert genes[["var_donor", "var_sampling", "var_residual"]].sum(axis=1).to_numpy() == pytest.approx(1)
    assert (genes["p_gene"] >= genes["p_nominal"]).all()
    assert result.record["cell_types"]["all"]["n_pairs"] == len(pairs)


@pytest.mark.parametrize("gene_test", ["min-p", "distance"])
def test_significant_pairs_are_those_that_pass_their_genes_threshold(study, gene_test):
    result = study.map(gene_test=gene_test)
    genes = result.genes.set_index("gene_id")
    pairs = pairs_of(result).merge(result.significant_pairs, how="left")
    listed = pairs["p_adjusted"].notna()
    assert set(pairs["gene_id"][listed]) == set(genes.index[genes["is_egene"]])

    margin = pairs["p_nominal"] / pairs["gene_id"].map(genes["p_nominal_threshold"])
    assert listed[margin <= 1].all()
    assert (margin <= 1).sum() > listed.sum() / 2
    if gene_test == "min-p":
        assert not listed[margin > 1.02].any()


def test_without_permutations_genes_get_bonferronis_p(study):
    study.samples = study.samples.drop_duplicates("donor")
    result = study.map(permutations=0, model="lm", gene_test="min-p")
    genes = result.genes
    bound = (genes["p_nominal"] * genes["n_variants"]).clip(upper=1)
    assert (genes["p_gene"] >= bound * (1 - 1e-12)).all()
    assert (genes["p_gene"] / bound)[bound < 1].median() < 1.05
    assert set() < set(genes["gene_id"][genes["is_egene"]]) <= set(study.phenotypes.index[::3])
    assert "by Bonferroni" in (result.folder / "report.html").read_text()
    with pytest.raises(cellqtl.InputError, match="needs permutations"):
        cellqtl.interact(result.folder, with_="age")
    with pytest.raises(cellqtl.InputError, match="needs permutations"):
        study.map(permutations=0, n_factors="greedy")
    with pytest.raises(cellqtl.InputError, match="100 or more, or 0"):
        study.map(permutations=99)


@pytest.mark.parametrize(("model", "correlate"), [("pearson", stats.pearsonr), ("spearman", stats.spearmanr)])
def test_correlations_are_scipys(study, model, correlate):
    study.covariates = None
    study.phenotypes = study.phenotypes.round(0)
    donor = study.samples["donor"].str[1:].astype(int)
    for pair in pairs_of(study.map(model=model, transform="none")).sample(30, random_state=0).itertuples():
        genotype, phenotype = (
            study.calls[int(pair.variant_id[1:]), donor].astype(float),
            study.phenotypes.loc[pair.gene_id],
        )
        expected = correlate(genotype, phenotype)
        assert pair.p_nominal == pytest.approx(expected.pvalue, rel=1e-4)
        assert pair.beta == pytest.approx(expected.statistic * phenotype.std(ddof=0) / genotype.std(), abs=1e-5)


def test_the_linear_model_is_least_squares_with_encoded_covariates(study):
    donor = study.samples["donor"].str[1:].astype(int)
    known = pd.get_dummies(study.covariates.drop(columns="sample"), dtype=float)
    for pair in pairs_of(study.map(model="lm", transform="none")).sample(10, random_state=0).itertuples():
        calls = study.calls[int(pair.variant_id[1:])]
        fitted = np.linalg.lstsq(np.column_stack([calls[donor], known]), study.phenotypes.loc[pair.gene_id])[0]
        assert pair.beta == pytest.approx(fitted[0])
        assert pair.effect_allele_freq == pytest.approx(calls.mean() / 2)


def test_results_do_not_depend_on_threads_or_on_any_order(study, monkeypatch):
    monkeypatch.setattr(plan, "MOST_GENES", 5)
    options = {"n_factors": 2, "genotype_pcs": 1}
    first = tables_of(study.map(threads=1, **options))
    rng = np.random.default_rng(1)
    study.phenotypes = study.phenotypes.sample(frac=1, random_state=rng).sample(frac=1, axis=1, random_state=rng)
    for name in ("samples", "covariates", "genes"):
        setattr(study, name, getattr(study, name).sample(frac=1, random_state=rng))
    order = rng.permutation(N_DONORS)
    study.calls, study.donors = study.calls[:, order], [study.donors[donor] for donor in order]
    assert tables_of(study.map(threads=4, **options)) == first


def test_a_genes_result_does_not_depend_on_its_batch_or_other_genes(study, monkeypatch):
    whole = study.map().genes.set_index("gene_id")
    monkeypatch.setattr(plan, "MOST_GENES", 2)
    study.phenotypes = study.phenotypes.iloc[5::2]
    some = study.map().genes.set_index("gene_id")
    assert some["variant_id"].equals(whole["variant_id"][some.index])
    assert some["p_gene"].to_numpy() == pytest.approx(whole["p_gene"][some.index], rel=1e-3, abs=0)
    assert not study.map(seed=1).genes["p_gene"].equals(some["p_gene"].reset_index(drop=True))


def test_the_counted_allele_only_turns_the_sign(study):
    first = study.map().genes
    study.calls = 2 - study.calls
    second = study.map().genes
    assert second["variant_id"].equals(first["variant_id"])
    assert second["beta"].to_numpy() == pytest.approx(-first["beta"], rel=1e-5)
    assert second["p_gene"].to_numpy() == pytest.approx(first["p_gene"], rel=1e-3, abs=0)


def test_windows_follow_the_anchor_and_the_strand(study):
    study.genes.loc[4, ["start", "end", "strand"]] = [400_000, 500_000, "-"]
    study.calls = np.random.default_rng(0).binomial(2, 0.5, study.calls.shape).astype(np.float32)
    for anchor, first in [("tss", 450_000), ("body", 350_000)]:
        pairs = pairs_of(study.map(window=50_000, anchor=anchor)).query("gene_id == 'G4'")
        assert pairs["pos"].tolist() == list(range(first, 550_001, 5000))
        assert (pairs["tss_distance"] == 500_000 - pairs["pos"]).all()


def test_variants_are_filtered_on_the_mapped_donors(study):
    study.calls[10] = np.arange(N_DONORS) >= 40
    study.calls[11] = 1
    study.calls[12] = 2 * (np.arange(N_DONORS) % 2)
    study.calls[13] = np.where(np.arange(N_DONORS) < 8, np.nan, np.arange(N_DONORS) % 3)
    study.calls[14] = np.where(np.arange(N_DONORS) < 2, np.nan, np.arange(N_DONORS) % 3)
    made = {f"v{number}" for number in range(10, 15)}
    assert made & set(pairs_of(study.map())["variant_id"]) == {"v10", "v14"}
    study.samples = study.samples[study.samples["donor"].str[1:].astype(int) < 40]
    result = study.map(hwe=0, call_rate=0.5)
    assert made & set(pairs_of(result)["variant_id"]) == {"v12", "v13", "v14"}
    assert result.record["cell_types"]["all"]["imputed_calls"] == 10


def test_genes_that_cannot_be_tested_get_a_reason(study):
    study.phenotypes.loc["G1"] = 3.0
    study.phenotypes.loc["G2", "S7"] = np.nan
    study.phenotypes.loc["G4"] = study.covariates["age"].to_numpy()
    study.genes.loc[5, "chrom"] = "9"
    study.genes.loc[7, ["start", "end"]] = [90_000_000, 90_000_001]
    study.genes = study.genes.drop(index=8)
    genes = study.map(transform="none", fdr_method="bh").genes.set_index("gene_id")
    untested = genes[genes["status"] != "tested"]
    assert untested["status"].to_dict() == {
        "G1": "constant",
        "G2": "missing_values",
        "G4": "explained_by_covariates",
        "G5": "no_genotypes",
        "G7": "no_variants",
        "G8": "not_in_annotation",
    }
    assert untested[["p_gene", "q", "variant_id"]].isna().all(axis=None)
    assert not untested["is_egene"].any()
    tested = genes.drop(untested.index)
    assert tested["q"].to_numpy() == pytest.approx(stats.false_discovery_control(tested["p_gene"]))


def test_a_run_without_any_pair_gives_valid_empty_tables(study):
    result = study.map(window=10)
    assert set(result.genes["status"]) == {"no_variants"}
    assert result.significant_pairs.empty
    assert list(pairs_of(result)) == PAIRS.names


def test_samples_that_an_input_lacks_are_left_out_and_named(study):
    study.samples = study.samples.drop(index=30)
    study.donors[31] = "stranger"
    study.covariates.loc[32, "age"] = np.nan
    study.covariates = study.covariates.drop(index=33)
    result = study.map()
    left_out = {"not_in_sample_table": ["S30"], "no_genotypes": ["S31"], "no_covariates": ["S32", "S33"]}
    assert result.record["samples_left_out"] == left_out
    assert set(result.genes["n_donors"]) == {N_DONORS - 4}


def test_collinear_covariates_are_named_and_change_nothing(study, caplog):
    first = study.map().genes
    study.covariates = study.covariates.assign(months=12 * study.covariates["age"] + 1, site="one", flat=0.1)
    with caplog.at_level(logging.WARNING):
        assert study.map().genes.equals(first)
    assert "'months', 'flat'" in caplog.text


def test_donor_level_covariates_are_spread_over_samples(study):
    by_donor = pd.DataFrame({"donor": study.donors, "age": np.arange(N_DONORS) % 7})
    study.covariates = study.samples.merge(by_donor)[["sample", "age"]]
    first = tables_of(study.map())
    study.covariates = by_donor
    assert tables_of(study.map()) == first


def test_one_chromosome_gives_a_donor_effect_in_place_of_kinship(study):
    assert study.map().record["kinship"] == "genotypes"
    study.chroms[:] = "1"
    result = study.map()
    assert result.record["kinship"] == "none"
    assert any("Kinship is not estimated" in warning for warning in result.record["warnings"])
    assert tables_of(result) == tables_of(study.map(kinship="none"))


def test_names_stay_text(study):
    names = {"G0": "NA", "G1": "001", "G2": "=1+1"}
    study.phenotypes = study.phenotypes.rename(index=names)
    study.genes["gene_id"] = study.genes["gene_id"].replace(names)
    result = study.map(label="@T cells/../+")
    assert set(result.genes["gene_id"]) == set(pairs_of(result)["gene_id"]) == set(study.phenotypes.index)
    assert set(result.genes["cell_type"]) == {"@T cells/../+"}
    assert "\t=1+1" not in (result.folder / "genes.tsv").read_text()


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        (
            lambda study: setattr(study, "donors", [f"0_{donor}" for donor in study.donors]),
            ["donors", "'D0'", "'0_D0'"],
        ),
        (lambda study: study.genes.replace("^G", "ENSG", regex=True, inplace=True), ["genes", "'G0'", "'ENSG0'"]),
        (lambda study: study.chroms.fill("7"), ["chromosomes", "'1'", "'7'"]),
        (lambda study: study.covariates.replace("^S", "X", regex=True, inplace=True), ["'X0'", "'D0'"]),
        (lambda study: setattr(study, "genes", None), ["--genes"]),
    ],
)
def test_inputs_that_share_nothing_are_refused_before_any_output(study, change, shown, tmp_path):
    change(study)
    with pytest.raises(cellqtl.InputError) as error:
        study.map(out=tmp_path / "out")
    assert all(text in str(error.value) for text in shown), error.value
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampling": "reads"}, "--samples the column 'n_reads'"),
        ({"transform": "log1p-z"}, "negative"),
        ({"genotype_pcs": 58}, "too little variation among 60 donors"),
        ({"maf": 5}, "--maf is 5"),
        ({"n_factors": "many"}, "--n-factors is 'many'; expected: 'auto', .* or a valid integer"),
        ({"windw": 5}, "Did you mean 'window'"),
    ],
)
def test_settings_that_cannot_work_are_explained(study, options, message):
    with pytest.raises(cellqtl.InputError, match=message):
        study.map(**options)


def test_numbered_samples_and_donors_are_not_confused(study):
    by_donor = pd.DataFrame({"donor": [str(number) for number in range(80)], "age": np.arange(80) % 7})
    study.donors = by_donor["donor"][:N_DONORS].tolist()[::-1]
    study.samples["donor"] = (N_DONORS - 1 - study.samples["donor"].str[1:].astype(int)).astype(str)
    study.samples["sample"] = study.phenotypes.columns = by_donor["donor"].tolist()
    study.covariates = study.samples.merge(by_donor)[["sample", "age"]]
    expected = tables_of(study.map())
    for table in (study.samples.merge(by_donor)[["donor", "sample", "age"]], by_donor):
        study.covariates = table
        assert tables_of(study.map()) == expected
    study.covariates = by_donor.rename(columns={"donor": "id"})
    with pytest.raises(cellqtl.InputError, match="name both samples and"):
        study.map()


def test_an_indexed_vcf_on_other_chromosomes_is_refused_before_it_is_converted(study, public_data, caplog):
    vcf = public_data / "geuvadis" / "Geuvadis_chr2.vcf.gz"
    names = pd.read_csv(vcf.with_name("Geuvadis.fam"), sep=" ", header=None)[1]
    study.samples["donor"], study.genes["chrom"] = names[: len(study.samples)], "1"
    with caplog.at_level(logging.INFO), pytest.raises(cellqtl.InputError, match=r"chromosomes.*'1'.*'2'"):
        study.map(genotypes=vcf)
    assert "Converting" not in caplog.text


def test_shuffled_donors_give_no_egenes(study):
    real, control = study.map(), study.map(shuffle_donors=True)
    assert real.genes["is_egene"].sum() == 8
    assert not control.genes["is_egene"].any()
    assert control.genes["n_variants"].equals(real.genes["n_variants"])
    assert any("negative control" in warning for warning in control.record["warnings"])


def test_losing_many_genes_is_warned_of(study):
    study.genes = study.genes[4:].replace({"chrom": {"2": "NC_2"}})
    warnings = " ".join(study.map().record["warnings"])
    assert "4 of 24 genes have no position" in warnings
    assert "without genotypes ('NC_2')" in warnings


def test_the_cache_may_not_be_in_the_output_folder(study, tmp_path):
    with pytest.raises(cellqtl.InputError, match="--cache is inside --out"):
        study.map(out=tmp_path / "out", cache=tmp_path / "out" / "cache")


def test_a_result_has_the_settings_of_map_and_none_about_cells(study):
    result = cellqtl.open(study.map(label="liver", model="lm").folder)
    assert (result.settings.label, result.model.name, result.model.is_mixed) == ("liver", "lm", False)
    assert not hasattr(result.settings, "min_cells")
