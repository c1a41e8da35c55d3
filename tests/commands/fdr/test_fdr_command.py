import numpy as np
import pandas as pd
import pytest
from small_study import SmallStudy, tables_of

import cellqtl
from benchmarks.shared.cohorts import simulate_cohort, write_cohort
from cellqtl.cli.main import main
from cellqtl.settings.mapping import MapSettings
from cellqtl.significance.fdr import q_values


@pytest.fixture
def study(tmp_path):
    return SmallStudy(tmp_path)


@pytest.mark.parametrize("first", ["storey", "local"])
def test_correcting_again_equals_mapping_again(study, tmp_path, first):
    corrected = cellqtl.fdr(study.map(fdr_method=first).folder, method="bonferroni", fdr=0.2, out=tmp_path / "again")
    mapped = study.map(fdr_method="bonferroni", fdr=0.2)
    assert mapped.genes["is_egene"].any()
    assert tables_of(corrected) == tables_of(mapped)
    assert corrected.record["cell_types"] == mapped.record["cell_types"]
    assert corrected.record["warnings"] == mapped.record["warnings"]
    assert corrected.record["settings"]["fdr_method"] == "bonferroni"


def test_a_run_is_corrected_in_place_only_when_asked(study):
    run = study.map(fdr_method="bh")
    before = tables_of(run)
    with pytest.raises(cellqtl.InputError, match="--overwrite"):
        cellqtl.fdr(run.folder, fdr=1e-200, out=run.folder)
    assert cellqtl.fdr(run.folder, fdr=1e-200, out=run.folder, overwrite=True).significant_pairs.empty
    assert tables_of(cellqtl.fdr(run.folder, method="bh", out=run.folder, overwrite=True)) == before


def test_a_table_keeps_its_columns_and_is_corrected_by_cell_type(tmp_path, capsys):
    table = tmp_path / "genes.csv"
    table.write_text("Gene_ID;cell_type;p_gene;note\n001;a;0,01;007\nNA;a;0,5;x\nc;a;NA;\n001;b;0,04;y\n")
    main(["fdr", str(table), "--method", "bh", "--out", str(tmp_path / "out.tsv")])
    assert (tmp_path / "out.tsv").read_text().splitlines()[1:] == [
        "001\ta\t0.01\t007\t0.02\tTrue",
        "NA\ta\t0.5\tx\t0.5\tFalse",
        "c\ta\tNA\t\tNA\tFalse",
        "001\tb\t0.04\ty\t0.04\tTrue",
    ]
    assert "2 of 3" in capsys.readouterr().out
    with pytest.raises(cellqtl.InputError, match="exists"):
        cellqtl.fdr(table, out=table)


def test_gtexs_own_table_and_lambda_give_its_q_values(public_data, tmp_path):
    path = public_data / "sumstats/Whole_Blood.v8.egenes.txt.gz"
    table = cellqtl.fdr(path, storey_lambda=0.85, out=tmp_path / "out.tsv")
    np.testing.assert_allclose(table["q"], table["qval"].astype(float), atol=1e-6)
    assert table["is_egene"].sum() == 12_360


def test_the_eqtl_catalogues_permuted_table(tmp_path):
    header = "molecular_trait_object_id molecular_trait_id variant chromosome position pvalue beta p_perm p_beta"
    rows = "G1 T1 chr1_5_A_G 1 5 1e-9 0.3 0.001 0.01\nG2 T7 chr1_9_A_G 1 9 0.01 0.1 0.7 0.8"
    (tmp_path / "in.tsv").write_text(f"{header}\n{rows}".replace(" ", "\t"))
    assert cellqtl.fdr(tmp_path / "in.tsv", out=tmp_path / "out.tsv")["q"].tolist() == [0.02, 0.8]


@pytest.mark.parametrize(("preset", "method"), [(None, "adaptive"), ("cuomo2021", "storey"), ("xue2023", "local")])
def test_presets_keep_their_papers_rule(preset, method):
    options = {"phenotypes": "p.bed", "genotypes": "g.vcf", "out": "out", "preset": preset}
    assert MapSettings.resolve(**options).fdr_method == method


@pytest.mark.parametrize(
    ("text", "method", "message"),
    [
        ("gene_id\tp\na\t0.1\n", "bh", "p_gene"),
        ("gene_id\tp_gene\na\t7.3\n", "bh", "no p-value"),
        ("gene_id\tp_gene\na\t0.1\na\t0.2\n", "bh", "more than once"),
        ("gene_id\tp_gene\na\t0.9\n", "cfdr", "chrom"),
        ("gene_id\tchrom\tp_gene\na\t1\t0.9\n", "cfdr", "p_reference"),
        ("gene_id\tchrom\tp_gene\tp_reference\na\t1\t0.001\t0.1\n", "cfdr", "gene-level"),
    ],
)
def test_bad_tables_are_refused(tmp_path, text, method, message):
    (tmp_path / "in.tsv").write_text(text)
    with pytest.raises(cellqtl.InputError, match=message):
        cellqtl.fdr(tmp_path / "in.tsv", method=method, out=tmp_path / "out.tsv")
    assert not (tmp_path / "out.tsv").exists()


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort")
    files = write_cohort(
        simulate_cohort(
            specific_share=0, type_correlation=0, n_donors=60, n_genes=500, variants_per_mb=60, cells_per_sample=60
        ),
        folder,
    )
    options = {"cells": files.cells, "genotypes": files.genotypes, "genes": files.genes, "permutations": 200}
    options |= {"donor": "donor", "run": "run", "cell_type": "cell_type"}
    return options, cellqtl.run(**options, fdr_method="bh", out=folder / "plain")


def test_other_cell_types_guide_a_run_as_they_do_afterwards(cohort, tmp_path):
    options, plain = cohort
    during = cellqtl.run(**options, reference="other-cell-types", out=tmp_path / "during")
    after = cellqtl.fdr(plain.folder, reference="other-cell-types", out=tmp_path / "after")
    assert tables_of(during) == tables_of(after)
    assert during.record["cell_types"]["B_cell"]["guidance"]["by"] == "signed leads"
    gained = during.genes[during.genes["is_egene"] & ~plain.genes["is_egene"]]
    assert len(gained) > (plain.genes["is_egene"] & ~during.genes["is_egene"]).sum()
    assert len(gained.merge(during.significant_pairs, on=["cell_type", "gene_id", "variant_id"])) == len(gained)


def test_genes_that_the_reference_lacks_stay_with_their_own_p(cohort, tmp_path):
    plain = cohort[1]
    pairs = pd.read_parquet(plain.folder / "pairs").query("cell_type == 'T_cell' and chrom != '1'")
    pairs.to_csv(tmp_path / "reference.tsv", sep="\t", index=False)
    plain.genes.query("cell_type == 'B_cell'").to_csv(tmp_path / "genes.tsv", sep="\t", index=False, na_rep="NA")
    table = cellqtl.fdr(tmp_path / "genes.tsv", reference=tmp_path / "reference.tsv", out=tmp_path / "out.tsv")
    tested = table[table["status"] == "tested"]
    lacking = tested["chrom"] == "1"
    assert lacking.any()
    assert (tested["p_reference"].isna() >= lacking).all()
    np.testing.assert_array_equal(tested["p_guided"][lacking], tested["p_gene"][lacking])
    assert (tested["p_guided"] != tested["p_gene"]).mean() > 0.5
    np.testing.assert_array_equal(tested["q"], q_values(tested["p_guided"], method="bh").q)


@pytest.mark.parametrize("name", ["pairs", "genes.tsv", "significant_pairs.tsv.gz"])
def test_a_study_gains_next_to_nothing_from_a_copy_of_itself(cohort, tmp_path, name):
    plain = cohort[1]
    read = pd.read_parquet if name == "pairs" else lambda path: pd.read_csv(path, sep="\t")
    read(plain.folder / name).query("cell_type == 'T_cell'").to_csv(tmp_path / "copy.tsv", sep="\t", index=False)
    guided = cellqtl.fdr(plain.folder, reference=tmp_path / "copy.tsv", out=tmp_path / "out")
    before, after = (run.record["cell_types"]["T_cell"]["n_egenes"] for run in (plain, guided))
    assert after <= 1.05 * before


def test_a_reference_that_fails_late_does_not_cost_the_mapping(study, tmp_path):
    for _ in range(2):
        with pytest.raises(cellqtl.InputError, match=r"no cell type besides.*not lost"):
            study.map(reference="other-cell-types", out=tmp_path / "out")
    assert tables_of(cellqtl.open(tmp_path / "out")) == tables_of(study.map(fdr_method="bh"))


@pytest.mark.parametrize("absent", [np.nan, 1])
def test_a_column_of_selected_p_values_is_not_used(tmp_path, caplog, absent):
    p = np.random.default_rng(0).random(2000)
    table = pd.DataFrame({"gene_id": range(2000), "chrom": np.arange(2000) % 22, "p_gene": p})
    table.assign(p_reference=np.where(p < 0.02, 1e-5, absent)).to_csv(tmp_path / "in.csv", index=False)
    corrected = cellqtl.fdr(tmp_path / "in.csv", method="cfdr", out=tmp_path / "out.tsv")
    np.testing.assert_allclose(corrected["q"], q_values(p, method="bh").q)
    assert "--reference" in caplog.text


def test_an_interrupted_correction_in_place_is_finished(study, monkeypatch):
    run = study.map(fdr_method="bh")
    before = tables_of(run)
    with monkeypatch.context() as patch:
        patch.setattr("cellqtl.results.folder.OutputFolder._remove", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            cellqtl.fdr(run.folder, method="bh", out=run.folder, overwrite=True)
    assert tables_of(cellqtl.fdr(run.folder, method="bh", out=run.folder, overwrite=True)) == before


@pytest.mark.parametrize(
    ("change", "cause"),
    [(lambda genes: genes[:-1], "rows, but the run wrote"), (lambda genes: genes.drop(columns="q"), "lacks the col")],
)
def test_a_run_whose_table_of_genes_has_lost_a_part_is_refused(study, tmp_path, change, cause):
    run = study.map()
    change(run.genes).to_csv(run.folder / "genes.tsv", sep="\t", index=False, na_rep="NA")
    with pytest.raises(cellqtl.InputError, match=cause):
        cellqtl.fdr(run.folder, out=tmp_path / "again")
    with pytest.raises(cellqtl.InputError, match=cause):
        cellqtl.conditional(run.folder)
