from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from cellqtl.errors import InputError
from cellqtl.io.sumstats import plain_text, stream
from cellqtl.io.sumstats.gwas_layouts import open_gwas
from cellqtl.io.sumstats.gwas_matching import match_gwas

PLINK = Path(__file__).parents[2] / "validation/oracles/plink_gwas"
OURS = pd.read_csv(
    PLINK / "binary.bim", sep="\t", names=["chrom", "variant_id", "cm", "pos", "effect_allele", "other_allele"]
)
ALT = {"binary": "binary.alt.PHENO1.glm.logistic.hybrid", "quantitative": "quantitative.alt.PHENO2.glm.linear"}


def truth(trait="binary"):
    """PLINK 2's effects of the allele that is ours too."""
    return pd.read_csv(PLINK / ALT[trait], sep="\t").query("TEST == 'ADD'").reset_index()


def effects(path, *columns, ours=OURS):
    return match_gwas(open_gwas(path, columns).table, ours).effects.reindex(ours.index)


def ssf():
    beta, se = truth()["BETA"], truth()["SE"]
    table = OURS.drop(columns="cm").rename(columns={"chrom": "chromosome", "pos": "base_pair_location"})
    table = table.assign(beta=beta, standard_error=se, effect_allele_frequency=np.nan)
    return table.assign(p_value=2 * norm.sf(abs(beta / se)))


def saved(table, folder, name="gwas.tsv", sep="\t"):
    table.to_csv(folder / name, sep=sep, index=False, na_rep="#NA")
    return folder / name


@pytest.mark.parametrize(
    ("name", "trait", "tolerance"),
    [
        ("binary.assoc", "binary", 0.06),  # another test, without the covariate
        ("binary.assoc.logistic", "binary", 0.002),
        ("binary.PHENO1.glm.logistic.hybrid", "binary", 0.001),
        (ALT["binary"], None, 0.001),
        ("quantitative.assoc.linear", None, 0.002),
        ("quantitative.PHENO2.glm.linear", "quantitative", 0.001),
    ],
)
def test_plinks_own_output(name, trait, tolerance):
    expected, found = truth(name.split(".")[0]), effects(PLINK / name)
    assert open_gwas(PLINK / name).trait == trait
    np.testing.assert_allclose(found["beta"], expected["BETA"], atol=tolerance, rtol=3 * tolerance)
    np.testing.assert_allclose(found["z"], abs(expected["BETA"] / expected["SE"]), atol=4 * tolerance)
    assert np.nanmedian(found["se"] / expected["SE"]) == pytest.approx(1, abs=tolerance)


def test_a_table_without_a_known_effect_allele_has_no_sign(tmp_path):
    found = effects(PLINK / "quantitative.qassoc")
    assert found["z"].notna().all() and found["beta"].isna().all()
    path = saved(ssf().rename(columns={"effect_allele": "A2", "other_allele": "A1"}), tmp_path)
    assert effects(path)["beta"].isna().all()
    np.testing.assert_allclose(effects(path, "effect_allele=A2")["beta"], truth()["BETA"])


@pytest.mark.parametrize("sep", ["\t", ";"])
def test_ssf_with_swapped_alleles_missing_values_and_tiny_p(tmp_path, sep):
    table = ssf().astype({"p_value": object})
    table.loc[::2, ["effect_allele", "other_allele"]] = table.loc[::2, ["other_allele", "effect_allele"]].to_numpy()
    table.loc[::2, "beta"] *= -1
    table.loc[1, "p_value"], table.loc[3, "beta"] = "1e-500", np.nan
    np.testing.assert_allclose(
        effects(saved(table, tmp_path, "g.tsv.gz", sep))["beta"], truth()["BETA"].mask(OURS.index == 3)
    )


def test_regenie_counts_allele1_and_keeps_its_corrected_p(tmp_path):
    table = ssf().set_axis(["CHROM", "ID", "GENPOS", "ALLELE1", "ALLELE0", "BETA", "SE", "A1FREQ", "LOG10P"], axis=1)
    table = table.assign(LOG10P=-np.log10(table["LOG10P"]), TEST="ADD", EXTRA="NA")
    table.loc[0, "LOG10P"] = -(norm.logsf(50) + np.log(2)) / np.log(10)
    found = effects(saved(table, tmp_path, sep=" "))
    np.testing.assert_allclose(found["beta"], table["BETA"])
    np.testing.assert_allclose(found["z"], [50, *abs(table["BETA"] / table["SE"])[1:]])


PROGRAMS = {
    "SAIGE": "CHR=c POS=pos Allele1=oa Allele2=ea AF_Allele2=f BETA=b SE=se Tstat=score p.value=p p.value.NA=p",
    "fastGWA": "CHR=c SNP=id POS=pos A1=ea A2=oa AF1=f T=score P_noSPA=p BETA=b SE=se P=p",
    "BOLT-LMM": "SNP=id CHR=c BP=pos GENPOS=f ALLELE1=ea ALLELE0=oa A1FREQ=f BETA=b SE=se P_BOLT_LMM_INF=p",
    "METAL": "MarkerName=id Allele1=ea Allele2=oa Freq1=f Effect=b StdErr=se P-value=p Direction=c",
    "GEMMA": "chr=c rs=id ps=pos n_miss=c allele1=ea allele0=oa af=f beta=b se=se p_wald=p",
    "PLINK 2": "#CHROM=c POS=pos ID=id A1=ea AX=oa OBS_CT=pos BETA=b SE=se P=p",
    "GWAS-SSF": "chromosome=c base_pair_location=pos effect_allele=ea other_allele=oa beta=b standard_error=se T=score",
}


@pytest.mark.parametrize("layout", PROGRAMS)
def test_each_programs_effect_allele_and_statistic(tmp_path, layout):
    values = ssf().set_axis(["c", "id", "pos", "ea", "oa", "b", "se", "f", "p"], axis=1).eval("score = b / se**2")
    columns = dict(word.split("=") for word in PROGRAMS[layout].split())
    path = saved(pd.DataFrame({name: values[own] for name, own in columns.items()}), tmp_path)
    assert open_gwas(path).table.columns.layout == layout
    assert open_gwas(path).trait == ("binary" if layout in ("SAIGE", "fastGWA") else None)
    found = effects(path)
    np.testing.assert_allclose(found["beta"], values["b"])
    np.testing.assert_allclose(found["z"], abs(values["b"] / values["se"]))
    assert found["n"].isna().all() == (layout != "PLINK 2")


@pytest.mark.parametrize("name", ["g.tsv.bz2", "g.tsv.xz"])
def test_other_compressions(tmp_path, name):
    np.testing.assert_allclose(effects(saved(ssf(), tmp_path, name))["beta"], truth()["BETA"])


def test_ssf_metadata_gives_coordinates_and_samples(tmp_path):
    table = ssf().eval("base_pair_location = base_pair_location - 1\nbeta = beta / standard_error")
    path = saved(table.assign(standard_error=np.nan).rename(columns={"beta": "z-score"}), tmp_path, "g.tsv.gz")
    samples = "samples:\n  - sample_size: 700\n    case_control_study: true\n  - sample_size: 300\n"
    (tmp_path / "g.tsv-meta.yaml").write_text("coordinate_system: 0-based\n" + samples)
    assert (open_gwas(path).n, open_gwas(path).trait) == (1000, "binary")
    found = effects(path)
    np.testing.assert_allclose(found["beta"] * found["z"], table["beta"])


@pytest.mark.parametrize("floor", [1e-308, 1e-200, 2.2e-16, 0])
@pytest.mark.parametrize("with_se", [True, False])
def test_p_values_at_a_floor_are_not_taken_for_ties(tmp_path, floor, with_se):
    table = ssf()
    table.loc[:1, "beta"], table.loc[:1, "p_value"] = table["standard_error"][:2] * [60, 50], floor
    with np.errstate(divide="ignore"):
        table["neg_log_10_p_value"] = -np.log10(table.pop("p_value"))
    found = effects(saved(table if with_se else table.drop(columns="standard_error"), tmp_path))
    assert found["floored"].tolist() == [not with_se] * 2 + [False] * (len(table) - 2)
    if with_se:
        np.testing.assert_allclose(found["z"][:2], [60, 50])


@pytest.mark.parametrize(
    "spell",
    [
        lambda line: line.replace(".", ","),
        lambda line: line.replace("\t", " \t "),
        lambda line: line + "\t",
        lambda line: f"# a remark\n{line}",
        lambda line: "\t" * 8 + "\n" + line,
    ],
)
@pytest.mark.parametrize("first_line", [1, 25])
def test_rows_read_alike_wherever_the_shortcut_ends(tmp_path, monkeypatch, spell, first_line):
    monkeypatch.setattr(plain_text, "_BLOCK_BYTES", 500)
    monkeypatch.setattr(stream, "_BLOCK_CHARACTERS", 700)
    path = saved(ssf(), tmp_path)

    def rows():
        return pd.concat([batch.to_pandas() for batch in open_gwas(path).table.batches()], ignore_index=True)

    clean, lines = rows(), path.read_text().splitlines()
    if "," in spell("."):  # a file has one decimal mark
        first_line = 1
    path.write_text("\n".join([*lines[:first_line], *map(spell, lines[first_line:])]))
    pd.testing.assert_frame_equal(rows(), clean)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.assign(base_pair_location=t["base_pair_location"] + 137), "another genome build"),
        (lambda t: t.assign(beta=np.exp(t["beta"])), "does not give the p-value"),
        (lambda t: t.assign(Z=(t["beta"] / t["standard_error"]) ** 2), "does not give the p-value"),
        (lambda t: t.rename(columns={"beta": "OR"}), "cannot be negative"),
        (lambda t: t.assign(beta=6 * t["standard_error"], p_value=2e-9), "list of hits"),
        (lambda t: t.assign(TEST="DOM"), "not ADD"),
        (lambda t: t.drop(columns="beta"), "--gwas-columns beta=COLUMN"),
        (lambda t: pd.concat([t, t.assign(beta=-t["beta"])]), "one trait"),
    ],
)
def test_refusals(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        effects(saved(change(ssf()), tmp_path))


def test_moved_rsids_show_another_build(tmp_path):
    ids = [f"rs{number}" for number in OURS.index]
    table = ssf().assign(rsid=ids, base_pair_location=OURS["pos"] + 1000)
    with pytest.raises(InputError, match="rsIDs are elsewhere"):
        effects(saved(table, tmp_path), ours=OURS.assign(variant_id=ids))
