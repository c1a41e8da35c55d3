import json

import numpy as np
import pandas as pd
import pytest
from reference_files import N_GENES, all_pairs, leads_of, look_up, save

from cellqtl import InputError
from cellqtl.io.sumstats import plain_text, stream
from cellqtl.io.tables import write_table

PAIRS = all_pairs()
LEADS = leads_of(PAIRS)
GTEX_IDS = "chr1_" + PAIRS["pos"].astype(str) + "_A_G_b38"
_, GENE, SYMBOL, RSID, CHROM, POS, TSS, ALT, REF, BETA, SE, P = (PAIRS[name] for name in PAIRS)
FASTQTL = {"pval_nominal": P, "slope": BETA, "slope_se": SE}
LAYOUTS = {
    "GTEx": {"gene_id": GENE + ".7", "variant_id": GTEX_IDS, "tss_distance": POS - TSS} | FASTQTL,
    "tensorQTL": {"phenotype_id": GENE, "variant_id": GTEX_IDS} | FASTQTL,
    "Metasoft": {"RSID": GTEX_IDS + "," + GENE + ".2", "#STUDY": 9, "PVALUE_FE": 0.5, "BETA_FE": 1, "STD_FE": 1}
    | {"PVALUE_RE": 0.6, "BETA_RE": BETA, "STD_RE": SE, "PVALUE_RE2": P},
    "eQTLGen": {"Pvalue": P, "SNP": RSID, "SNPChr": 1, "SNPPos": POS, "AssessedAllele": REF, "OtherAllele": ALT}
    | {"Zscore": -BETA / SE, "Gene": GENE, "GeneSymbol": SYMBOL, "GeneChr": 1, "GenePos": TSS},
    "OneK1K": {"SNP": RSID, "GENE": SYMBOL, "CHR": 1, "BP": POS, "A1": REF, "A2": ALT, "A2_FREQ_ONEK1K": 0.3}
    | {"SPEARMANS_RHO": BETA, "P_VALUE": P},
    "limix_qtl": {"feature_id": GENE, "snp_id": "snp", "p_value": P, "beta": BETA, "beta_se": SE}
    | {"snp_chromosome": 1, "snp_position": POS, "assessed_allele": ALT},
    "SAIGE": {"gene": GENE, "CHR": 1, "POS": POS, "MarkerID": RSID, "Allele1": REF, "Allele2": ALT, "AF_Allele2": 0.3}
    | {"BETA": BETA, "SE": SE, "Tstat": BETA / SE**2, "var": SE**-2, "p.value": P},
    "PLINK 2": {"#CHROM": 1, "POS": POS, "ID": RSID, "REF": REF, "ALT": ALT, "A1": REF, "OMITTED": ALT, "TEST": "ADD"}
    | {"OBS_CT": 99, "BETA": -BETA, "SE": SE, "T_STAT": -BETA / SE, "LOG10_P": -np.log10(P), "gene": GENE},
    "table": {"Gene": GENE, "rsID": RSID, "EA": ALT, "NEA": REF, "Beta": BETA, "SE": SE},
}


def gtex(tmp_path, name="gtex.txt", **changes):
    return save(pd.DataFrame(LAYOUTS["GTEx"] | changes), tmp_path / name)


@pytest.fixture
def streamed(monkeypatch):
    """Reads in many batches."""
    monkeypatch.setattr(stream, "_BLOCK_CHARACTERS", 1000)
    monkeypatch.setattr(plain_text, "_BLOCK_BYTES", 2000)
    monkeypatch.setattr(stream, "_BATCH_ROWS", 17)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", ["a.txt.gz", "a.parquet"])
def test_every_layout_gives_the_leads_own_results(layout, name, tmp_path, streamed):
    lookup = look_up(save(pd.DataFrame(LAYOUTS[layout]).sample(frac=1, random_state=0), tmp_path / name), LEADS)
    assert json.loads(json.dumps(lookup.record))["references"][0]["layout"] == layout
    assert not lookup.selected
    assert lookup.table.index.equals(LEADS.index)
    np.testing.assert_allclose(lookup.table["p"], LEADS["p_nominal"])
    np.testing.assert_allclose(lookup.table["z"], LEADS["beta"] / LEADS["se"])
    np.testing.assert_allclose(lookup.table["best_p"], P.groupby(GENE).min())
    if layout not in ("eQTLGen", "OneK1K"):
        np.testing.assert_allclose(lookup.table[["beta", "se"]], LEADS[["beta", "se"]])


def test_a_floored_or_rounded_p_gives_way_to_the_statistic(tmp_path):
    for z, written, p in ((60, 1e-308, np.finfo(float).tiny), (60, 0, np.finfo(float).tiny), (4, 0, 6.334e-5)):
        is_lead = PAIRS.index.isin(LEADS.index)
        changes = {"slope": BETA.mask(is_lead, z * SE), "pval_nominal": P.mask(is_lead, written)}
        table = look_up(gtex(tmp_path, **changes), LEADS).table
        np.testing.assert_allclose(table["z"].abs(), z)
        np.testing.assert_allclose(table["p"], p, rtol=1e-3)


def test_plink_2s_covariates_are_not_variants(tmp_path):
    table = pd.DataFrame(LAYOUTS["PLINK 2"])
    table = pd.concat([table, table.assign(TEST="age", LOG10_P=200)])
    found = look_up(save(table, tmp_path / "a.txt"), LEADS).table
    np.testing.assert_allclose(found["best_p"], P.groupby(GENE).min())


def test_metasofts_test_can_be_chosen(tmp_path):
    path = save(pd.DataFrame(LAYOUTS["Metasoft"]), tmp_path / "a.txt")
    assert [look_up(path, LEADS, metasoft=test).table["p"].max() for test in ("fe", "re")] == [0.5, 0.6]


def test_an_unknown_effect_allele_gives_no_sign_until_it_is_named(tmp_path):
    table = pd.DataFrame({"G": GENE, "SNP": RSID, "A1": ALT, "A2": REF, "beta": BETA, "PV": P})
    path, named = save(table, tmp_path / "a.txt"), ["gene=G", "p=PV"]
    unsigned = look_up(path, LEADS, reference_columns=named).table
    assert unsigned["p"].notna().all() and unsigned[["z", "beta"]].isna().all(axis=None)
    signed = look_up(path, LEADS, reference_columns=[*named, "effect_allele=A1"]).table
    np.testing.assert_allclose(signed["beta"], LEADS["beta"])
    assert look_up(gtex(tmp_path, variant_id=RSID), LEADS).table["z"].isna().all()


def test_ids_give_no_sign_if_frequencies_contradict_them(tmp_path):
    leads = LEADS.assign(effect_allele_freq=np.where(LEADS["effect_allele"] == "G", 0.8, 0.2))
    assert look_up(gtex(tmp_path, af=0.8), leads).table["z"].notna().all()
    assert look_up(gtex(tmp_path, af=0.2), leads).table["z"].isna().all()


def test_each_failure_has_its_status(tmp_path):
    pairs = PAIRS.drop(index=[*range(20), 23]).drop(columns="cell_type")
    pairs.loc[43, "effect_allele"] = "C"
    pairs.loc[63, ["p_nominal", "beta", "se"]] = [1, 0, np.nan]
    pairs = pd.concat([pairs, pairs.loc[[83]].assign(p_nominal=0.1), pairs.loc[[103]]])
    table = look_up(save(pairs, tmp_path / "a.txt"), LEADS).table[:6]
    assert " ".join(table["status"]) == "gene_absent variant_absent allele_mismatch not_tested ambiguous matched"
    assert table["p"].notna().tolist() == [False] * 5 + [True]
    assert table["best_p"].notna().tolist() == [False] + [True] * 5


def test_a_symbol_of_two_genes_matches_neither(tmp_path):
    leads = LEADS.assign(gene_name=LEADS["gene_name"].replace("SYM1", "SYM0"))
    table = look_up(save(pd.DataFrame(LAYOUTS["OneK1K"]), tmp_path / "a.txt"), leads).table
    assert table["status"][:3].tolist() == ["gene_ambiguous", "gene_ambiguous", "matched"]


@pytest.mark.parametrize(
    ("rows", "selected"),
    [(P < 0.2, True), (P.groupby(GENE).idxmin(), True), (PAIRS.index[5::20], True), (LEADS.index, False)],
)
def test_selection_shows_in_the_content(rows, selected, tmp_path):
    assert look_up(save(PAIRS.loc[rows], tmp_path / "a.txt"), LEADS).selected == selected


def test_genes_without_variants_give_their_best_p(tmp_path):
    genes = P.groupby(GENE).min().rename("p").reset_index()
    lookup = look_up(save(genes, tmp_path / "a.txt"), LEADS[["gene_id", "chrom"]])
    assert lookup.selected and lookup.table["p"].isna().all()
    np.testing.assert_allclose(lookup.table["best_p"], genes["p"])


@pytest.mark.parametrize(
    ("reference", "options", "message"),
    [
        (LAYOUTS["GTEx"], {"build": "GRCh37"}, "it is on GRCh38"),
        (LAYOUTS["eQTLGen"] | {"SNPPos": POS + 50_001}, {}, "30 of 30 shared rsIDs are elsewhere"),
        (LAYOUTS["GTEx"] | {"variant_id": "1:" + (POS + 50_001).astype(str)}, {}, "median of 50,001 bases"),
        (LAYOUTS["limix_qtl"] | {"snp_position": POS + 50_001}, {}, "only 0 of their variants"),
        (LAYOUTS["GTEx"] | {"gene_id": SYMBOL + "x"}, {}, "ENSG00000000000.*SYM0x"),
        (LAYOUTS["GTEx"] | {"pval_nominal": -np.log10(P)}, {}, "not in 0 to 1"),
        ({"gene": GENE, "score": P}, {}, "--reference-columns p=COLUMN"),
        (LAYOUTS["GTEx"], {"reference_columns": "p=pval_nomnal"}, "Did you mean 'pval_nominal'"),
        (LAYOUTS["GTEx"], {"reference_cell_types": "T"}, "no reference has a column of cell types"),
    ],
)
def test_refusals(reference, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        look_up(save(pd.DataFrame(reference), tmp_path / "a.txt"), LEADS, **options)


def test_names_that_cellqtl_guarded_are_restored(tmp_path, streamed):
    write_table(PAIRS.assign(cell_type="+T"), tmp_path / "a.txt")
    assert look_up(tmp_path / "a.txt", LEADS, reference_cell_types="+T").table["p"].notna().all()


def test_p_values_below_the_smallest_float_are_kept(tmp_path, streamed):
    table = look_up(gtex(tmp_path, pval_nominal=["1e-400", "3.2717E-310"] * 300), LEADS).table
    assert (table["p"] > 0).all() and (table["z"].abs().between(37, 38)).all()


def test_a_cut_file_is_refused(tmp_path, streamed):
    path = gtex(tmp_path, "a.txt.gz")
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(InputError, match=r"a\.txt\.gz"):
        look_up(path, LEADS)


def test_selected_and_whole_files_are_not_pooled(tmp_path):
    with pytest.raises(InputError, match="references of one kind"):
        look_up([gtex(tmp_path), save(PAIRS[P < 0.1], tmp_path / "b.txt")], LEADS)


@pytest.fixture
def folder(tmp_path):
    """Cell types T, B and NK, as staged before there is a run.json."""
    studies = {name: all_pairs(seed).assign(cell_type=name) for seed, name in enumerate(["T", "B", "NK"])}
    for name, pairs in studies.items():
        save(pairs.drop(columns=["gene_name", "tss"]), tmp_path / "pairs" / f"{name}.parquet")
    save(pd.concat([pairs[::20].assign(p_gene=0.25) for pairs in studies.values()]), tmp_path / "genes.tsv")
    return tmp_path


def weighted_beta(*seeds):
    studies = [leads_of(all_pairs(seed)) for seed in seeds]
    return np.average([own["beta"] for own in studies], weights=[own["se"] ** -2 for own in studies], axis=0)


def test_another_run_gives_its_cell_type_of_the_same_name_or_else_all(folder):
    table = look_up(folder, pd.concat([LEADS.assign(cell_type="B"), LEADS.assign(cell_type="DC")])).table
    np.testing.assert_allclose(table["beta"], [*weighted_beta(1), *weighted_beta(0, 1, 2)])
    assert (table["best_p"][:N_GENES] == 0.25).all()
    np.testing.assert_allclose(look_up(folder, LEADS, reference_cell_types="NK").table["beta"], weighted_beta(2))
    with pytest.raises(InputError, match="no cell type 'nk'"):
        look_up(folder, LEADS, reference_cell_types="nk")


@pytest.mark.parametrize("name", ["other-cell-types", ".", "pairs"])
def test_a_lead_is_never_looked_up_in_its_own_cell_type(folder, name):
    reference = name if name == "other-cell-types" else folder / name
    table = look_up(reference, pd.concat([LEADS, LEADS.assign(cell_type="B")]), run_folder=folder).table
    np.testing.assert_allclose(table["beta"], [*weighted_beta(1, 2), *weighted_beta(0, 2)])
    with pytest.raises(InputError, match="no cell type besides 'T'"):
        look_up(reference, LEADS, run_folder=folder, reference_cell_types="T")


@pytest.mark.parametrize(
    ("name", "columns", "selected"),
    [
        ("sumstats/Whole_Blood.v7.egenes.txt.gz", "gene_id chr pos alt ref pval_nominal slope", True),
        ("sumstats/Whole_Blood.v8.egenes.txt.gz", "gene_id chr variant_pos alt ref pval_nominal slope", True),
        ("sumstats/FUSION_muscle_HMGCR_gene.tsv.gz", "gene_id chromosome position alt ref pvalue beta", False),
        ("sumstats/CD4all_associations.tsv.gz", "GENE CHR BP A2 A1 P_VALUE SPEARMANS_RHO", False),
        ("sumstats/CD4all_eQTLs.tsv", "GENE CHR BP A2 A1 P_VALUE SPEARMANS_RHO", True),
        ("geuvadis/Limix_cis_CEU_eQTLs.txt.gz", "feature_id chromosome position assessed_allele - p_value beta", False),
    ],
)
def test_real_files_agree_with_pandas(public_data, name, columns, selected):
    rows = pd.read_csv(public_data / name, sep="\t").reindex(columns=columns.split()).sample(100, random_state=0)
    rows.columns = ["gene_id", "chrom", "pos", "effect_allele", "other_allele", "p", "beta"]
    lookup = look_up(public_data / name, rows)
    assert lookup.selected == selected
    np.testing.assert_allclose(lookup.table["p"], rows["p"])
    np.testing.assert_array_equal(np.sign(lookup.table["z"]), np.sign(rows["beta"]))
