import json
import subprocess
import sys

import numpy as np
import pytest
from fabricated_runs import fabricate
from matplotlib.figure import Figure
from small_study import SmallStudy, pairs_of

import cellqtl
from cellqtl import plots
from cellqtl.cis.report_data import boxes
from cellqtl.figures.chart import visible_points
from cellqtl.reporting.methods import methods
from cellqtl.reporting.problems import _histogram_fault


@pytest.fixture
def study(tmp_path):
    return SmallStudy(tmp_path)


def text_of(result):
    return (result.folder / "report.html").read_text()


def summary_of(result):
    return json.loads((result.folder / "report_data.json").read_text())["cell_types"]["all"]


def test_the_report_is_rebuilt_from_the_folder_alone(study, tmp_path):
    result = study.map(n_factors=2)
    written = text_of(result)
    for file in [*tmp_path.glob("inputs*/*"), *result.folder.glob("pairs/*"), result.folder / "report.html"]:
        file.unlink()
    assert cellqtl.report(result.folder).read_text() == written
    assert f"<h1>{result.genes['is_egene'].sum()} eGenes</h1>" in written
    assert "copies of" in written


def test_a_run_does_not_load_matplotlib(study, tmp_path):
    options = {name: str(path) for name, path in (study.files() | {"out": tmp_path / "out"}).items()}
    code = f"import sys, cellqtl; cellqtl.map(**{options}); assert 'matplotlib' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert (tmp_path / "out/report.html").exists()


def test_loci_and_boxes_agree_with_the_pairs_even_if_those_are_not_kept(study):
    result = study.map()
    assert summary_of(study.map(pairs=False)) == summary_of(result)
    pairs, genes = pairs_of(result), result.genes.set_index("gene_id")
    assert len(summary_of(result)["top_genes"]) == 6
    for gene in summary_of(result)["top_genes"]:
        p = pairs[pairs["gene_id"] == gene["gene_id"]].set_index("pos")["p_nominal"]
        positions, heights = gene["locus"]
        assert heights == pytest.approx(-np.log10(p[positions].to_numpy()), abs=0.006)
        assert p.min() == p[positions].min()
        medians = [box["quartiles"][1] for box in gene["boxes"] if box]
        assert (np.diff(medians) * genes.loc[gene["gene_id"], "beta"] > 0).all()
        counts = np.bincount(study.calls[int(gene["variant_id"][1:])].astype(int), minlength=3)
        assert [box is not None for box in gene["boxes"]] == list(counts >= 5)


def test_the_strongest_genes_are_found_among_several_gene_batches(study, monkeypatch):
    monkeypatch.setattr("cellqtl.cis.plan.MOST_GENES", 8)
    result = study.map(pairs=False)
    assert result.genes["p_gene"].count() > 8
    strongest = result.genes.sort_values(["p_gene", "p_nominal"])["gene_id"][:6]
    assert [gene["gene_id"] for gene in summary_of(result)["top_genes"]] == list(strongest)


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


def test_boxes_hide_small_groups_and_extremes():
    dosages = np.array([0] * 9 + [1] * 5 + [2] * 4 + [np.nan])
    values = np.random.default_rng(0).normal(size=len(dosages))
    none, one, two = boxes(values, dosages, dosages)
    assert (list(none), two) == (["quartiles"], None)
    scaled = np.sort((values - values.mean())[9:14] / values.std())
    assert one == {"quartiles": scaled[1:4].round(1).tolist()}


def test_which_boxes_are_shown_does_not_depend_on_who_is_missing():
    in_study = np.array([0] * 40 + [1] * 6 + [2] * 5)
    for missing in range(len(in_study)):
        dosages = np.delete(in_study, missing)
        assert [box is not None for box in boxes(np.cos(np.arange(50)), dosages, in_study)] == [True, True, False]


@pytest.mark.parametrize("broken", ["reporting.report_file.page", "cis.report_data.boxes"])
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
    tables = {
        "ase": "cell_type status same_sign replicates;a tested True True;a tested True False;a no_reads NA False",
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


def test_misshapen_p_values_are_a_problem_and_sound_ones_are_not():
    uniform = np.random.default_rng(0).uniform(size=5000)
    assert _histogram_fault(uniform) is None
    assert _histogram_fault(np.append(uniform, np.full(9000, 1e-5))) is None
    assert "missing eQTLs" in _histogram_fault(uniform**0.6)
    assert "too small" in _histogram_fault(uniform * 0.8)


def test_every_plot_draws_on_the_given_axes(study):
    name = "$\\wrong{$"
    result = study.map(n_factors="auto", label=name), study.map(n_factors=3, label=name)
    gene = result[1].genes.sort_values("p_gene")["gene_id"].iat[0]
    arguments = {"egenes": [], "sharing": [], "locus": [name, gene], "expression_by_genotype": [name, gene]}
    for plot in set(plots.__all__) - {"guidance"}:
        ax = Figure().add_subplot()
        assert getattr(plots, plot)(result[plot != "factor_choice"], *arguments.get(plot, [name]), ax=ax) is ax
        assert ax.lines or ax.patches or plot == "sharing"
        ax.figure.draw_without_rendering()
    bars = plots.p_values(result[0], ax=Figure().add_subplot()).patches
    assert sum(bar.get_height() for bar in bars) == result[0].genes["p_gene"].count()
    with pytest.raises(cellqtl.InputError, match="without a reference"):
        plots.guidance(result[0])


def test_a_large_study_stays_under_15_mb(study, tmp_path):
    result = fabricate(study.map(n_factors=2), tmp_path / "large", [f"type {n}" for n in range(14)], 20_000, 0.3)
    assert result.genes["is_egene"].sum() > 70_000
    assert cellqtl.report(result.folder).stat().st_size < 15e6
