"""One cell type lacks one donor, whom `samples_used.tsv` names. No file may give that donor's genotypes."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from report_contents import listed, unpacked

import cellqtl
from benchmarks.analyses.privacy import guess_from_errors, hardy_weinberg, information_lost, without_donor
from benchmarks.shared.cohorts import simulate_cohort, write_cohort
from cellqtl.settings.base import Settings

WHOLE, SHORT, N_DONORS = "B_cell", "T_cell", 50
MAF = 0.1


@pytest.fixture(scope="module")
def cohort():
    design = {"n_genes": 60, "cells_per_sample": 120, "repeated_share": 0, "variants_per_mb": 150, "mean_effect": 0.8}
    cohort = simulate_cohort(n_donors=N_DONORS, **design)
    return without_donor(cohort, cohort.donors[7], SHORT)


def run_of(cohort, folder, **changes):
    files = write_cohort(cohort, folder)
    options = {"donor": "donor", "cell_type": "cell_type", "min_cells": 1, "maf": MAF, "permutations": 100}
    run = cellqtl.run(
        files.cells, genotypes=files.genotypes, genes=files.genes, **options | changes, threads=1, out=folder / "r"
    )
    assert run.summary["n_donors"].tolist() == [N_DONORS, N_DONORS - 1]
    return run


@pytest.fixture(scope="module")
def run(cohort, tmp_path_factory):
    return run_of(cohort, tmp_path_factory.mktemp("new"))


@pytest.fixture(scope="module")
def older(cohort, tmp_path_factory):
    """As the first folder format had it: each cell type's own filters, frequencies and group sizes."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Settings, "first_format", True)
        folder = run_of(cohort, tmp_path_factory.mktemp("older")).folder
    record, data = (json.loads((folder / name).read_text()) for name in ("run.json", "report_data.json"))
    for plot in pd.read_parquet(folder / "gene_plots.parquet").groupby("cell_type").head(6).itertuples():
        boxes = [{"quartiles": box.tolist(), "n_donors": 4321} for box in plot.quartiles.reshape(3, 3)]
        gene = {"gene_id": plot.gene_id, "variant_id": plot.variant_id, "locus": [[plot.pos], [3.0]]}
        gene["boxes"] = [None if np.isnan(box["quartiles"][0]) else box for box in boxes]
        data["cell_types"][plot.cell_type].setdefault("top_genes", []).append(gene)
    (folder / "gene_plots.parquet").unlink()
    record["files"].remove("gene_plots.parquet")
    (folder / "run.json").write_text(json.dumps(record | {"format_version": 1}))
    (folder / "report_data.json").write_text(json.dumps(data))
    return cellqtl.open(folder)


def calls_of(cohort):
    return pd.DataFrame(cohort.calls, cohort.variants["variant_id"], cohort.donors)


def tables_with_frequencies(folder):
    """Of every table in the folder or below it that has a frequency."""
    for path in sorted(folder.rglob("*")):
        if path.suffix == ".parquet":
            table = pd.read_parquet(path)
        elif path.name.endswith((".tsv", ".tsv.gz", ".txt.gz")):
            table = pd.read_csv(path, sep="\t")
        else:
            continue
        if len(table := table.rename(columns={"af": "effect_allele_freq"})) and "effect_allele_freq" in table:
            yield path.name, table.dropna(subset="variant_id")


def assert_frequencies_of_all_donors(folder, cohort, expected_files):
    frequencies, tables = calls_of(cohort).mean(axis=1) / 2, dict(tables_with_frequencies(folder))
    assert set(expected_files) <= set(tables)
    for name, table in tables.items():
        np.testing.assert_allclose(table["effect_allele_freq"], frequencies[table["variant_id"]], 1e-6, err_msg=name)


def in_one_type_only(pairs):
    """Variants that a gene has in only one cell type."""
    pairs = pairs[pairs.groupby("gene_id")["cell_type"].transform("nunique") == 2]
    return set(pairs.drop_duplicates(["gene_id", "variant_id"], keep=False)["variant_id"])


def exported_pairs(folder):
    tables = [pd.read_parquet(path).assign(cell_type=path.name.partition(".")[0]) for path in folder.glob("*.parquet")]
    return pd.concat(tables).rename(columns={"phenotype_id": "gene_id"})


@pytest.mark.slow
def test_every_file_has_the_frequency_of_the_study(run, cohort):
    cellqtl.finemap(run.folder, threads=1)
    cellqtl.conditional(run.folder, threads=1)
    cellqtl.trans(run.folder, threads=1, leads=True, threshold=0.01)
    cellqtl.export(run.folder, format="tensorqtl", threads=1)
    follow_ups = "finemap_variants.parquet", "conditional_signals.tsv", "trans_pairs.tsv.gz", "T_cell.cis_qtl.txt.gz"
    assert_frequencies_of_all_donors(run.folder, cohort, ["genes.tsv", "0001.parquet", *follow_ups])


@pytest.mark.parametrize("which", ["run", "older"])
def test_the_catalogues_counts_do_not_differ_by_the_donors_genotype(which, cohort, tmp_path, request):
    source = request.getfixturevalue(which).folder
    folder = cellqtl.export(source, format="eqtl-catalogue", effect_is_alt=True, threads=1, out=tmp_path)
    whole, short = (pd.read_csv(folder / f"{name}.all.tsv.gz", sep="\t") for name in (WHOLE, SHORT))
    both = whole.merge(short, on=["gene_id", "variant"])
    assert len(both) > 1000
    assert (both["maf_x"] == both["maf_y"]).all()
    assert (both.groupby("ac_x")["ac_y"].nunique() == 1).all()


def test_the_same_variants_pass_in_both_cell_types(run):
    assert not in_one_type_only(pd.read_parquet(run.folder / "pairs"))


def test_the_plots_hide_the_same_boxes_and_have_the_same_ld_in_both_cell_types(run, cohort):
    plots = run.table("gene_plots")
    both = plots.query("cell_type == @WHOLE").merge(plots.query("cell_type == @SHORT"), on=["gene_id", "variant_id"])
    n_compared = 0
    for gene in both.itertuples():
        whole, short = pd.Series(gene.ld_x, gene.positions_x).align(pd.Series(gene.ld_y, gene.positions_y))
        assert not (whole - short).any()
        n_compared += (whole - short).count()
        # With exactly five such donors in the study, the shorter type has no box, whoever it lacks.
        n_in_study = np.bincount(calls_of(cohort).loc[gene.variant_id].astype(int), minlength=3)
        assert np.isnan(gene.quartiles_y[::3]).tolist() == (n_in_study <= 5).tolist()
    assert n_compared > 100


def test_effects_and_errors_add_little_to_a_guess_from_the_frequency(run, cohort):
    variants = information_lost(run, WHOLE, SHORT)
    truth = calls_of(cohort).loc[variants.index, cohort.donors[7]]
    baseline = np.mean(hardy_weinberg(variants["frequency"].to_numpy()).argmax(axis=1) == truth)
    assert np.mean(guess_from_errors(variants, N_DONORS) == truth) < baseline + 0.1


def test_a_model_whose_errors_do_tell_genotypes_says_so(run, cohort, tmp_path):
    plain = run_of(cohort, tmp_path, model="lm", n_factors=0, permutations=0)
    assert [text.partition(":")[0] for text in plain.record["warnings"] if "standard errors" in text] == [SHORT]
    assert not any("standard errors" in text for text in run.record["warnings"])


def test_the_older_folder_itself_gives_the_genotypes_away(older, cohort):
    pairs, truth = pd.read_parquet(older.folder / "pairs"), calls_of(cohort)[cohort.donors[7]]
    frequency = pairs.pivot_table("effect_allele_freq", "variant_id", "cell_type").dropna()
    recovered = 2 * N_DONORS * frequency[WHOLE] - 2 * (N_DONORS - 1) * frequency[SHORT]
    np.testing.assert_allclose(recovered, truth[frequency.index], atol=1e-6)
    assert len(in_one_type_only(pairs) - set(older.genes["variant_id"])) > 5


def test_an_export_of_an_older_folder_is_safe(older, cohort, tmp_path):
    folder = cellqtl.export(older.folder, format="tensorqtl", threads=1, out=tmp_path)
    assert_frequencies_of_all_donors(folder, cohort, ["T_cell.cis_qtl.txt.gz"])
    before, after = pd.read_parquet(older.folder / "pairs"), exported_pairs(folder)
    leads = set(older.genes["variant_id"])
    assert in_one_type_only(after) <= leads
    assert set(before["variant_id"]) - set(after["variant_id"]) == in_one_type_only(before) - leads


def test_a_corrected_copy_of_an_older_folder_is_safe_and_leaves_it_as_it_was(older, cohort, tmp_path):
    before = pd.read_parquet(older.folder / "pairs")
    copy = cellqtl.fdr(older.folder, method="bh", threads=1, out=tmp_path / "copy")
    cellqtl.finemap(copy.folder, threads=1)
    files = "genes.tsv", "significant_pairs.tsv.gz", "0001.parquet", "finemap_variants.parquet"
    assert_frequencies_of_all_donors(copy.folder, cohort, files)
    assert in_one_type_only(copy.pairs(cell_type=[WHOLE, SHORT])) <= set(older.genes["variant_id"])
    assert "4321" not in (copy.folder / "report_data.json").read_text()
    pd.testing.assert_frame_equal(pd.read_parquet(older.folder / "pairs"), before)


def test_a_rebuilt_report_of_an_older_folder_has_no_frequencies_or_group_sizes(older, run, tmp_path):
    text = cellqtl.report(older.folder, out=tmp_path / "report.html").read_text()
    assert len(listed(text, "plots")) == 12
    assert "n_donors" not in json.dumps(unpacked(text))
    assert "effect_allele_freq" not in listed(text, "genes")
    assert "effect_allele_freq" in listed((run.folder / "report.html").read_text(), "genes")


def test_an_older_folder_without_pairs_is_exported_with_one_frequency(older, tmp_path):
    folder = shutil.copytree(older.folder, tmp_path / "older", ignore=shutil.ignore_patterns("pairs"))
    record = json.loads((folder / "run.json").read_text())
    record["settings"]["pairs"] = False
    (folder / "run.json").write_text(json.dumps(record))
    tables = pd.concat(dict(tables_with_frequencies(cellqtl.export(folder, format="tensorqtl", threads=1))))
    assert tables["variant_id"].duplicated().any()
    assert (tables.groupby("variant_id")["effect_allele_freq"].nunique() == 1).all()
