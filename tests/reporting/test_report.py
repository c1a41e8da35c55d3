import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from fabricated_runs import add_joint_tables, fabricate
from matplotlib.figure import Figure
from report_contents import listed, unpacked

import cellqtl
from cellqtl import plots
from cellqtl.figures.chart import visible_points
from cellqtl.reporting.methods import methods
from cellqtl.reporting.packing import json_blocks


def text_of(result):
    return (result.folder / "report.html").read_text()


def test_the_report_is_rebuilt_from_the_folder_alone(study, tmp_path):
    result = study.map(n_factors=2)
    written = text_of(result)
    for file in [*tmp_path.glob("inputs*/*"), *result.folder.glob("pairs/*"), result.folder / "report.html"]:
        file.unlink()
    assert cellqtl.report(result.folder).read_text() == written
    assert f"<h1>{result.genes['is_egene'].sum()} eGenes</h1>" in written
    assert listed(written, "plots")["gene_id"].tolist() == result.genes["gene_id"].tolist()


def test_a_run_does_not_load_matplotlib(study, tmp_path):
    options = {name: str(path) for name, path in (study.files() | {"out": tmp_path / "out"}).items()}
    code = f"import sys, cellqtl; cellqtl.map(**{options}); assert 'matplotlib' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert (tmp_path / "out/report.html").exists()


def test_thinning_keeps_the_first_of_each_cells_highest_points():
    x, y = np.random.default_rng(0).integers(0, 100, (2, 3000)).astype(float)
    y[::7] = np.nan
    best = {}
    for point in np.flatnonzero(np.isfinite(y)):
        cell = round(x[point] / 99 * 10), round(y[point] / 99 * 5)
        if cell not in best or y[point] > y[best[cell]]:
            best[cell] = point
    assert visible_points(x, y, 10, 5).tolist() == sorted(best.values())
    assert visible_points(x[:0], y[:0], 10, 5).tolist() == []


@pytest.mark.parametrize("broken", ["reporting.report_file.page", "cis.gene_plots.quartiles"])
def test_a_fault_in_the_report_costs_no_mapping(study, monkeypatch, caplog, broken):
    monkeypatch.setattr(f"cellqtl.{broken}", lambda *arguments: 1 / 0)
    assert study.map().genes["is_egene"].any()
    assert "division by zero" in caplog.text


def test_a_stale_report_goes_even_if_no_new_one_can_be_written(study, monkeypatch):
    result = study.map()
    monkeypatch.setattr("cellqtl.reporting.report_file.page", lambda *arguments: 1 / 0)
    study.map(out=result.folder, maf=0.2, overwrite=True)
    assert not (result.folder / "report.html").exists()


def test_a_users_own_file_stays(study, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    assert text_of(study.map(out=tmp_path)) == "mine"
    with pytest.raises(cellqtl.InputError, match="in the way"):
        cellqtl.report(tmp_path)
    assert "eGenes" in cellqtl.report(tmp_path, out=tmp_path / "other.html").read_text()


def test_follow_ups_and_corrections_refresh_the_report(study):
    result = study.map()
    cellqtl.replicate(result.folder, reference=study.map(n_factors=2).folder)
    assert "eGenes that replicate" in text_of(result)
    (result.folder / "replication_summary.tsv").unlink()
    assert "`cellqtl replicate` cannot be shown" in cellqtl.report(result.folder).read_text()
    cellqtl.fdr(result.folder, method="bonferroni", out=result.folder, overwrite=True)
    assert "Bonferroni" in text_of(result)
    assert "cellqtl replicate" not in text_of(result)


def test_the_sections_of_ase_and_a_command_without_a_module(study):
    folder = study.map().folder
    header = "gene_id variant_id chrom pos effect_allele other_allele effect_share p_ase q cell_type status same_sign"
    header, verdicts = f"{header} replicates", ["tested True True", "tested True False", "no_reads NA False"]
    tables = {
        "ase": f"{header};" + ";".join(f"G0 v 1 5 A C 0.6 0.1 0.1 a {verdict}" for verdict in verdicts),
        "later": "x;1",
    }
    for command, table in tables.items():
        (folder / f"{command}.tsv").write_text(table.replace(" ", "\t").replace(";", "\n"))
        record = {"program": "cellqtl", "command": command, "files": [f"{command}.tsv"], "warnings": []}
        (folder / f"{command}.json").write_text(json.dumps(record | {"settings": {"fdr": 0.1}}))
    text = cellqtl.report(folder).read_text()
    assert "<td>a</td>" + "".join(f'<td class="number">{n}</td>' for n in (3, 2, 2, 1)) in text
    assert "Its results are in later.tsv" in text


def test_the_methods_say_what_was_done_and_not_what_was_asked(study):
    """Too few genes for Storey's method."""
    text, works = methods(study.map(window=50_000, maf=0.1, n_factors=2, kinship="none", fdr_method="storey").record)
    for words in ("60 donors (80 samples)", "50 kb", "at least 0.1,", "age, batch and 2 principal", "for the donor"):
        assert words in text
    assert "Storey" not in text
    assert [work.split()[0] for work in works] == ["Benjamini", "Cuomo", "Ongen"]


def test_every_plot_draws_on_the_given_axes(study):
    name = "$\\wrong{$"
    result = study.map(n_factors="auto", label=name), study.map(n_factors=3, label=name)
    gene = result[1].genes.sort_values("p_gene")["gene_id"].iat[0]
    arguments = {"egenes": [], "sharing": [], "locus": [name, gene], "expression_by_genotype": [name, gene]}
    arguments["forest"] = [gene]
    for plot in set(plots.__all__) - {"guidance", "gene_figure", "interaction"}:
        ax = Figure().add_subplot()
        assert getattr(plots, plot)(result[plot != "factor_choice"], *arguments.get(plot, [name]), ax=ax) is ax
        assert ax.lines or ax.patches or plot == "sharing"
        ax.figure.draw_without_rendering()
    bars = plots.p_values(result[0], ax=Figure().add_subplot()).patches
    assert sum(bar.get_height() for bar in bars) == result[0].genes["p_gene"].count()
    with pytest.raises(cellqtl.InputError, match="without a reference"):
        plots.guidance(result[0])


def test_numbers_keep_three_digits_at_any_size_and_missing_values_stay_missing():
    numbers = [0.0, -1234.5, 0.99996, 6.04e-35, 2.2250738585072014e-308, 1e22, np.nan, np.inf]
    rows = pd.DataFrame({"number": numbers, "whole": pd.array([248_956_422, *[None] * 7]), "text": ["NA", None] * 4})
    empty, full = map(json.loads, json_blocks(rows, [0, 8]))
    assert empty == {"number": [], "whole": [], "text": []}
    assert full["number"] == [0, -1230, 1, 6.04e-35, 2.23e-308, 1e22, None, None]
    assert (full["whole"][:2], full["text"][:2]) == ([248_956_422, None], ["NA", None])


def test_tables_hold_every_row_however_many(study, tmp_path):
    result = fabricate(study.map(), tmp_path / "large", ["a", "b"], 6000, 0.3)
    rows = listed(cellqtl.report(result.folder).read_text(), "genes").merge(result.genes, on=["gene_id", "cell_type"])
    assert len(rows) == 12_000
    np.testing.assert_allclose(rows["p_gene_x"], rows["p_gene_y"], rtol=0.005)


@pytest.mark.parametrize("most_loci", [600, 599, 100])
def test_a_large_study_keeps_the_plots_of_its_calls(study, tmp_path, monkeypatch, most_loci):
    monkeypatch.setattr("cellqtl.reporting.gene_pages.MOST_LOCI", most_loci)
    run = fabricate(study.map(), tmp_path / "large", ["a", "b", "c"], 200, 0.1)
    run = add_joint_tables(run, n_egenes=50, n_borrowed=[0, 40, 60])
    plots = listed(cellqtl.report(run.folder).read_text(), "plots")
    calls = run.table("sharing").query("is_active or is_own_call")
    called_genes = {*calls["gene_id"], *run.table("joint").query("is_egene")["gene_id"]}
    assert len(plots.merge(calls, on=["gene_id", "cell_type"])) == len(calls)
    assert set(plots["gene_id"]) == (set(run.genes["gene_id"]) if most_loci == 600 else called_genes)
    assert (plots["gene_id"].value_counts() == 3).all() == (most_loci > 100)


def test_too_many_significant_pairs_are_cut_evenly_and_the_page_says_so(study, monkeypatch):
    result = study.map()
    pairs = result.significant_pairs
    strongest = pairs.sort_values("p_nominal", kind="stable").groupby("gene_id").head(2)
    assert len(strongest) < len(pairs)
    monkeypatch.setattr("cellqtl.reporting.gene_pages.MOST_PAIRS", len(strongest))
    page = cellqtl.report(result.folder).read_text()
    assert sorted(listed(page, "significant_pairs")["variant_id"]) == sorted(strongest["variant_id"])
    assert "Only the strongest 2 of each" in unpacked(page)["contents"]["listings"][-1]["note"]
