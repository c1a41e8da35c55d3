"""What the figure shows, against the known genotypes, plain regressions and the run's own tables."""

import shutil
import subprocess
import sys
import tarfile
from itertools import combinations
from pathlib import Path
from xml.etree import ElementTree

import anndata
import numpy as np
import pandas as pd
import pysam
import pytest
from genotype_files import write_calls_as_vcf, write_pgen
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text
from scipy import stats
from trait_study import trait_run

import cellqtl
from cellqtl import plots
from cellqtl.figures.chart import LD_COLOURS

PLAIN = {"n_factors": 0, "transform": "none", "threads": 1}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CELLQTL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def draw(tmp_path):
    """Gives the outcome of `plot`, and its source data by name."""

    def draw(run, gene="G3", **options):
        out = tmp_path / "figure.svg"
        plotted = cellqtl.plot(run.folder, gene=gene, out=out, source_data=True, overwrite=True, **options)
        return plotted, {path.stem.partition("_")[2]: pd.read_table(path) for path in plotted.source_files}

    return draw


@pytest.fixture(scope="module")
def two_types(tmp_path_factory):
    return trait_run(tmp_path_factory.mktemp("two_types"), n_genes=30, n_planted=0)


def adjusted(study, gene):
    """Each donor's mean residual on the covariates, standardised."""
    design = pd.get_dummies(study.covariates[["age", "batch"]]).to_numpy(float)
    values = study.phenotypes.loc[gene].to_numpy()
    residuals = values - design @ np.linalg.lstsq(design, values, rcond=None)[0]
    return stats.zscore(pd.Series(residuals).groupby(study.samples["donor"]).mean()[study.donors].to_numpy())


def assert_points(table, dosages, expression):
    expected = pd.DataFrame({"dosage": dosages, "expression": expression}).dropna()
    expected = expected.sort_values(["dosage", "expression"]).to_numpy()
    assert table[["dosage", "expression"]].to_numpy() == pytest.approx(expected, abs=0.003)


def ld_classes(calls, variant_ids, chosen):
    filled = np.where(np.isnan(calls), np.nanmean(calls, axis=1, keepdims=True), calls)
    r = [np.corrcoef(filled[int(name[1:])], filled[int(chosen[1:])])[0, 1] for name in variant_ids]
    return np.minimum(np.floor(5 * np.square(r)), 4) / 5


def texts_of(svg):
    return " ".join("".join(text.itertext()) for text in ElementTree.parse(svg).findall(".//{*}text"))


def test_points_ld_and_p_values_are_those_of_any_variant(study, draw):
    study.calls[np.random.default_rng(1).random(study.calls.shape) < 0.02] = np.nan
    run = study.map(**PLAIN)
    pairs = run.pairs("G4")
    chosen = next(pair for pair in pairs.itertuples() if np.isnan(study.calls[int(pair.variant_id[1:])]).any())
    plotted, data = draw(run, "G4", variant=f"chr1:{chosen.pos:,}")
    assert plotted.variant_id == chosen.variant_id
    assert_points(data["expression"], study.calls[int(chosen.variant_id[1:])], adjusted(study, "G4"))
    assert data["locus"]["variant_id"].tolist() == pairs["variant_id"].tolist()
    assert 10 ** -data["locus"]["minus_log10_p"].to_numpy() == pytest.approx(pairs["p_nominal"])
    assert data["locus"]["ld"].to_numpy() == pytest.approx(
        ld_classes(study.calls, pairs["variant_id"], chosen.variant_id)
    )
    effect = data["forest"].iloc[0]
    assert [effect["effect"], effect["upper"]] == pytest.approx([chosen.beta, chosen.beta + 1.959964 * chosen.se])
    assert effect["measure"].startswith("beta per copy of A")
    assert "without a call" in texts_of(plotted.file)
    assert not any(f"{donor}\t" in path.read_text() for path in plotted.source_files for donor in study.donors)


def test_the_axes_show_these_values(study):
    run = study.map(**PLAIN)
    lead, pairs = run.genes.set_index("gene_id")["variant_id"]["G3"], run.pairs("G3")
    ax = plots.locus(run, run.settings.label, "G3", ax=Figure().add_subplot())
    classes = ld_classes(study.calls, pairs["variant_id"], lead)
    for ld in set(classes):
        (line,) = [line for line in ax.lines if line.get_color() == LD_COLOURS[round(5 * ld)]]
        expected = pairs[classes == ld]
        assert line.get_xydata() == pytest.approx(np.c_[expected["pos"] / 1e6, -np.log10(expected["p_nominal"])])

    ax = plots.expression_by_genotype(run, run.settings.label, "G3", ax=Figure().add_subplot())
    assert [label.get_text() for label in ax.get_xticklabels()] == ["G/G", "G/A", "A/A"]  # the file counts A
    dosages, expression = study.calls[int(lead[1:])], adjusted(study, "G3")
    x, y = ax.lines[0].get_data()
    assert_points(pd.DataFrame({"dosage": x.round(), "expression": y}), dosages, expression)
    for box in ax.patches:
        quartiles = np.quantile(expression[dosages == round(box.get_center()[0])], [0.25, 0.75])
        assert [box.get_y(), box.get_y() + box.get_height()] == pytest.approx(quartiles, abs=0.003)
    assert len(ax.patches) == 3


@pytest.mark.parametrize("cached", [True, False])
def test_a_negative_control_has_the_shuffled_genotypes(study, draw, cached):
    study.covariates = study.samples = None
    study.phenotypes = study.phenotypes.iloc[:, :60].set_axis(study.donors, axis=1)
    options = study.files() | PLAIN | {"model": "lm"}
    run = cellqtl.map(**options, shuffle_donors=True, out=study.folder / "shuffled")
    cellqtl.map(**options, out=study.folder / "true")
    if not cached:
        cellqtl.cache(clear=True)
    plotted, data = draw(run)
    fit = stats.linregress(data["expression"]["dosage"], data["expression"]["expression"])
    assert fit.slope * study.phenotypes.loc["G3"].std(ddof=0) == pytest.approx(data["forest"]["effect"][0], rel=0.01)
    assert "Negative control" in texts_of(plotted.file)


@pytest.mark.parametrize("chromosome", ["2", "X"])
def test_dosages_from_several_files(study, draw, tmp_path, chromosome):
    """On X, the first 30 donors are males whose dosages run from 0 to 1."""
    dosages = np.abs(study.calls - np.random.default_rng(2).uniform(0, 0.05, study.calls.shape)).round(2)
    stored = dosages.copy()
    if chromosome == "X":
        stored[600:, :30] = stored[600:, :30] > 0.5
        dosages[600:, :30] = 2 * stored[600:, :30]
    study.genes["chrom"] = study.genes["chrom"].replace("2", chromosome)
    study.genes.loc[study.genes["chrom"] != "1", ["start", "end"]] += 10**7
    files = []
    for name, rows, offset in [(chromosome, range(600, 1200), 10**7), ("1", range(600), 0)]:
        variants = [(name, study.positions[row] + offset, f"v{row}") for row in rows]
        files.append(write_pgen(tmp_path / f"chr{name}", stored[rows], variants))
        sexes = [f"{donor}\t{1 + (number >= 30)}\n" for number, donor in enumerate(study.donors)]
        files[-1].with_suffix(".psam").write_text("".join(["#IID\tSEX\n", *sexes]))
    run = study.map(**PLAIN, genotypes=files)
    assert run.record["genotypes"]["haploid_dosages_doubled"] == (chromosome == "X")
    plotted, data = draw(run, "G21")
    assert data["expression"]["dosage"].to_numpy() == pytest.approx(
        np.sort(dosages[int(plotted.variant_id[1:])]), abs=2e-4
    )
    assert ("counts as two copies" in texts_of(plotted.file)) == (chromosome == "X")


def test_fold_changes_are_near_the_planted_and_the_fitted_ones(two_types, draw, tmp_path):
    run, truth = two_types
    converted = []
    for gene in truth.itertuples():
        ax = plots.forest(run, gene.gene_id, variant=gene.causal, cell_type="deep", ax=Figure().add_subplot())
        converted.append([ax.lines[-1].get_xdata()[0], *ax.collections[0].get_segments()[0][:, 0]])
    assert ax.get_xlabel() == "log2 fold change, G over A (from beta)"
    effect, lower, upper = np.transpose(converted)
    assert stats.linregress(truth["truth"], effect).slope == pytest.approx(1, abs=0.2)
    assert truth["truth"].between(lower, upper).mean() >= 0.85

    copy = cellqtl.fdr(run.folder, method="bh", out=tmp_path / "copy", threads=1)
    fitted = cellqtl.effects(copy.folder, threads=1).effects.dropna().iloc[0]
    row = (
        draw(copy, fitted["gene_id"], variant=fitted["variant_id"])[1]["forest"]
        .set_index("cell_type")
        .loc[fitted["cell_type"]]
    )
    assert [row["effect"], row["upper"]] == pytest.approx(
        fitted["log2_afc"] + stats.t.ppf([0.5, 0.975], fitted["df"]) * fitted["se"]
    )
    other = run.pairs(fitted["gene_id"]).nlargest(1, "p_nominal")["variant_id"].item()
    assert "from beta" in draw(copy, fitted["gene_id"], variant=other)[1]["forest"]["measure"][0]


def test_a_model_of_zeros_has_its_own_unit_and_no_intervals(two_types, draw, tmp_path):
    inputs = two_types[0].folder.parent
    files = {
        "genotypes": inputs / "g.bed",
        "genes": inputs / "genes.tsv",
        "only_genes": ["G3"],
        "out": tmp_path / "run",
    }
    model = {"model": "zinb", "zinb_part": "zeros", "n_factors": 0, "kinship": "none", "min_cells": 1, "threads": 1}
    run = cellqtl.run(inputs / "cells.h5ad", donor="donor", window=20_000, **files, **model)
    plotted, data = draw(run)
    (row,) = data["forest"].itertuples()
    assert row.effect == pytest.approx(run.genes.query("gene_id == 'G3'")["beta"].item())
    assert "log odds of an extra zero" in row.measure
    assert np.isnan([row.lower, row.upper]).all()
    assert "less expression" in texts_of(plotted.file)


def test_converted_genotypes_are_converted_again_if_need_be(study, draw, tmp_path, cache):
    study.genes = study.genes.assign(chrom="1", start=500, end=600)
    run = study.map(**PLAIN, genotypes=write_calls_as_vcf(tmp_path / "calls.vcf", study.calls))
    for _ in range(2):
        plotted, data = draw(run)
        row = int(plotted.variant_id.split(":")[1]) - 1
        assert_points(data["expression"], study.calls[row], adjusted(study, "G3"))
        shutil.rmtree(cache / "genotypes")


def test_a_folder_alone_gives_its_own_boxes_only_at_their_variant(two_types, draw, tmp_path, caplog):
    run = cellqtl.open(shutil.copytree(two_types[0].folder, tmp_path / "far" / "away"))
    sharing = run.table("sharing")
    gene = sharing.groupby("gene_id").filter(lambda rows: rows["variant_id"].nunique() == 1).nsmallest(1, "p_gene")
    gene, variant = gene[["gene_id", "variant_id"]].iloc[0]
    plotted, data = draw(run, gene)
    assert (plotted.variant_id, plotted.has_donors, "expression" in data) == (variant, False, False)
    assert "--cells" in caplog.text
    assert "inputs are gone" in texts_of(plotted.file)
    kept = run.table("gene_plots").query("gene_id == @gene")
    medians = np.concatenate(kept["quartiles"].tolist())[1::3]
    assert data["boxes"]["median"].tolist() == medians[~np.isnan(medians)].tolist() != []
    assert data["forest"]["effect"].to_numpy() == pytest.approx(sharing.query("gene_id == @gene")["log2_afc"])
    assert data["forest"]["measure"][0].startswith("posterior")
    assert plots.expression_by_genotype(run, "deep", gene, ax=Figure().add_subplot()).get_title() == variant

    other = data["locus"].query("variant_id != @variant")["variant_id"].iloc[0]
    elsewhere = draw(run, gene, variant=other)[1]
    assert elsewhere["boxes"].empty
    assert elsewhere["locus"]["ld"].isna().all()
    assert elsewhere["forest"]["measure"][0].startswith("beta")

    inputs = two_types[0].folder.parent
    named = draw(run, gene, cells=inputs / "cells.h5ad", genotypes=inputs / "g.bed", genes=inputs / "genes.tsv")[1]
    has_ld = data["locus"]["ld"].notna()
    assert data["locus"]["ld"][has_ld].tolist() == named["locus"]["ld"][has_ld].tolist() != []


def test_without_pairs_the_locus_is_thinned(study, draw):
    plotted, data = draw(study.map(**PLAIN, pairs=False))
    pairs = study.map(**PLAIN).pairs("G3")
    both = data["locus"].merge(pairs, on="pos")
    assert 20 < len(both) == len(data["locus"]) < len(pairs)
    assert both["minus_log10_p"].to_numpy() == pytest.approx(-np.log10(both["p_nominal"]), abs=0.006)
    known = both.dropna(subset="ld")
    assert known["ld"].to_numpy() == pytest.approx(ld_classes(study.calls, known["variant_id_y"], plotted.variant_id))
    assert_points(data["expression"], study.calls[int(plotted.variant_id[1:])], adjusted(study, "G3"))
    assert "thinned" in texts_of(plotted.file)


def test_credible_sets_are_those_of_finemap(study, draw):
    run = study.map(**PLAIN)
    members = cellqtl.finemap(run.folder, threads=1).credible_sets.query("gene_id == 'G3'")
    assert set(draw(run)[1]["locus"].dropna()["variant_id"]) == set(members["variant_id"]) != set()


def test_the_cache_serves_a_copy_without_the_expression_or_compiled_code(study, tmp_path, cache):
    files = study.files()
    run = cellqtl.map(**files, **PLAIN, out=tmp_path / "run")
    copy = cellqtl.fdr(run.folder, method="bh", out=tmp_path / "copy")
    files["phenotypes"].unlink()
    code = "import cellqtl, sys; print(cellqtl.plot('copy', gene='G3', out='a.png').has_donors, 'numba' in sys.modules)"
    printed = subprocess.run([sys.executable, "-c", code], cwd=copy.folder.parent, capture_output=True, text=True)
    assert printed.stdout == "True False\n"
    assert not any(path.stat().st_mode & 0o077 for path in (cache / "plots").rglob("*"))
    assert cellqtl.cache().n_bytes == cellqtl.cache(clear=True).n_bytes > 0
    assert not list((cache / "plots").iterdir())


@pytest.mark.parametrize("fault", ["cleared", "cut", "overwritten", "unwritable"])
def test_a_faulty_cache_changes_nothing(study, draw, cache, fault):
    run = study.map(n_factors=2, threads=1)
    before = draw(run)[0].file.read_bytes()
    for path in [*cache.glob("plots/*/*.npy"), *cache.glob("plots/*/*.arrow")]:
        content = path.read_bytes()
        path.write_bytes(content[:-500] + (bytes(500) if fault == "overwritten" else b""))
    if fault in ("cleared", "unwritable"):
        shutil.rmtree(cache / "plots")
    if fault == "unwritable":
        (cache / "plots").touch()
    assert draw(run)[0].file.read_bytes() == before
    stages = []
    draw(run, progress=lambda stage, done: stages.append(stage))
    assert bool(stages) == (fault == "unwritable")


def test_the_cache_keeps_only_recent_runs_and_none_in_the_output(study, cache, monkeypatch, tmp_path):
    monkeypatch.setattr("cellqtl.running.plot_cache._MOST_ENTRIES", 3)
    runs = [study.map(n_factors=number, threads=1) for number in range(3)]
    assert len(list((cache / "plots").iterdir())) == 3
    for run, is_kept in zip(runs[::-1], [True, True, False], strict=True):
        stages = {}
        cellqtl.plot(run.folder, gene="G3", out=tmp_path / "a.svg", overwrite=True, progress=stages.setdefault)
        assert (not stages) == is_kept
    cellqtl.plot(run.folder, gene="G3", out=tmp_path / "b.svg", cache=run.folder / "cache")
    assert not (run.folder / "cache").exists()


def test_changed_genotypes_are_never_drawn_and_moved_ones_are(study, draw, tmp_path, caplog):
    files = study.files()
    run = cellqtl.map(**files, **PLAIN, out=tmp_path / "run")
    before = draw(run)[1]["expression"]
    moved = shutil.copytree(files["genotypes"].parent, tmp_path / "moved")
    content = files["genotypes"].read_bytes()
    files["genotypes"].write_bytes(content[:3] + content[:2:-1])
    assert not draw(run)[0].has_donors
    assert "--genotypes has changed" in caplog.text
    with pytest.raises(cellqtl.InputError, match="--genotypes has changed"):
        draw(run, genotypes=files["genotypes"])
    assert draw(run, genotypes=moved / "g.bed")[1]["expression"].equals(before)


def test_changed_expression_is_never_drawn(study, draw, tmp_path, caplog):
    files = study.files()
    run = cellqtl.map(**files, **PLAIN, out=tmp_path / "run")
    (-study.phenotypes).to_csv(files["phenotypes"], sep="\t")
    cellqtl.cache(clear=True)
    assert not draw(run)[0].has_donors
    assert "--phenotypes has changed" in caplog.text


@pytest.mark.parametrize("change", ["signs", "genes", "donors"])
def test_runs_on_data_in_memory_never_get_each_others_donors(study, draw, tmp_path, change):
    """Such data have no SHA-256, and these changes keep each value's size and place."""
    study.covariates = study.samples = None
    first = study.phenotypes.iloc[:, :59].set_axis(sorted(study.donors)[:59], axis=1)
    second = {
        "signs": -first,
        "genes": first.rename(index={"G3": "G4", "G4": "G3"}),
        "donors": first.set_axis(sorted(study.donors)[1:], axis=1),
    }[change]
    first, second = (anndata.AnnData(table.T) for table in (first, second))
    options = study.files() | PLAIN | {"model": "lm"}
    run = cellqtl.map(**options | {"phenotypes": first}, out=tmp_path / "first")
    before = draw(run)[1]["expression"]
    cellqtl.map(**options | {"phenotypes": second}, out=tmp_path / "second")
    assert draw(run)[1]["expression"].equals(before)

    cellqtl.cache(clear=True)
    with pytest.raises(cellqtl.InputError, match="Give the same data"):
        draw(run, phenotypes=second)
    assert draw(run, phenotypes=first)[1]["expression"].equals(before)


@pytest.mark.parametrize("layout", ["plain", "tabix", "ids"])
def test_a_gwas_has_its_own_p_values(study, draw, tmp_path, layout):
    run = study.map(**PLAIN)
    z = np.random.default_rng(0).normal(size=len(study.calls))
    z[study.causal[3]] = 50
    gwas = pd.DataFrame({"chrom": study.chroms, "pos": study.positions, "effect_allele": "G", "other_allele": "A"})
    gwas = gwas.assign(beta=z.round(1), se=1, our_p=2 * stats.norm.sf(abs(z)))
    path = tmp_path / "gwas.tsv"

    def write(table):
        if layout == "ids":
            table = table.assign(snp=table["chrom"] + ":" + table["pos"].astype(str)).drop(columns=["chrom", "pos"])
        table.to_csv(path, sep="\t", index=False)
        if layout == "tabix":
            return pysam.tabix_index(str(path), seq_col=0, start_col=1, end_col=1, line_skip=1, force=True)
        return path

    data = draw(run, gwas=write(gwas), gwas_columns="p=our_p")[1]
    rows = np.flatnonzero((study.chroms == "1") & gwas["pos"].between(*data["locus"]["pos"].agg(["min", "max"])))
    assert data["gwas"]["pos"].tolist() == study.positions[rows].tolist()
    expected = -(stats.norm.logsf(abs(z[rows])) + np.log(2)) / np.log(10)
    assert data["gwas"]["minus_log10_p"].to_numpy() == pytest.approx(expected)
    shared = data["gwas"].dropna()
    assert (
        shared[["variant_id", "pos", "ld"]].to_numpy().tolist()
        == data["locus"][["variant_id", "pos", "ld"]].to_numpy().tolist()
    )
    with pytest.raises(cellqtl.InputError, match="another genome build"):
        draw(run, gwas=write(gwas.assign(pos=gwas["pos"] + 77)))
    with pytest.raises(cellqtl.InputError, match="covers th"):
        draw(run, gwas=write(gwas.query("chrom == '2'")))


def test_wrong_names_are_refused(study, draw):
    study.genes["gene_name"] = ["twin", "twin", *study.genes["gene_id"][2:]]
    study.phenotypes.loc["G5"] = 1.0
    study.positions[study.causal[3] + 1] = position = study.positions[study.causal[3]]
    study.calls[study.causal[3] + 1] = study.calls[study.causal[6]]
    run = study.map(**PLAIN)
    for options, message in [
        ({"gene": "g3"}, "Did you mean 'G3'"),
        ({"gene": "twin"}, "'G0', 'G1'"),
        ({"gene": "G5"}, "not tested.*constant"),
        ({"cell_type": "none"}, "no cell type 'none'"),
        ({"variant": "v1100"}, "not among the .* tested for G3"),
        ({"variant": f"2:{position}"}, "not among"),
        ({"variant": f"1:{position}"}, "Several variants"),
    ]:
        with pytest.raises(cellqtl.InputError, match=message):
            draw(run, **options)


@pytest.mark.parametrize("ending", ["png", "pdf", "svg"])
def test_files_go_only_where_they_are_asked_for(study, tmp_path, caplog, ending):
    run, out = study.map(**PLAIN, label="$\\γδ{$ T"), tmp_path / "figures" / f"a.{ending}"
    before = set(run.folder.rglob("*"))
    for _ in range(2):
        cellqtl.plot(run.folder, gene="G3", out=out)
    assert (set(run.folder.rglob("*")), list(out.parent.iterdir())) == (before, [out])
    content = out.read_bytes()
    assert {"png": b"\x89PNG", "pdf": b"/FontFile2", "svg": ">$\\γδ{$ T</text>".encode()}[ending] in content
    assert tmp_path.name.encode() not in content
    with pytest.raises(cellqtl.InputError, match="--overwrite"):
        cellqtl.plot(run.folder, gene="G6", out=out)
    assert out.read_bytes() == content
    with pytest.raises(cellqtl.InputError, match="--out is required"):
        cellqtl.plot(run.folder, gene="G3")
    assert "before you share" not in caplog.text
    cellqtl.plot(run.folder, gene="G3", out=run.folder / out.name)
    assert "before you share" in caplog.text


def test_no_text_overlaps_or_is_cut(study):
    study.genes["gene_name"] = [f"A-RATHER-LONG-NAME-{number}" for number in range(len(study.genes))]
    run = study.map(threads=1, label="central memory CD4-positive, alpha-beta T cell, of the peripheral blood")
    figure = plots.gene_figure(run, "G3")
    canvas = FigureCanvasAgg(figure)
    figure.set_dpi(300)
    canvas.draw()
    texts = [*figure.texts, *figure.legends[0].findobj(Text)]
    texts += [text for ax in figure.axes for text in [*ax.texts, ax.xaxis.label, ax.yaxis.label]]
    boxes = [text.get_window_extent() for text in texts if text.get_text()]
    assert len(boxes) > 20
    assert not [pair for pair in combinations(boxes, 2) if pair[0].overlaps(pair[1])]
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())


@pytest.mark.parametrize("has_inputs", [True, False])
def test_a_folder_of_the_first_format(tmp_path, draw, has_inputs):
    with tarfile.open(Path(__file__).parents[2] / "results" / "first_format" / "project.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    if not has_inputs:
        shutil.rmtree(tmp_path / "project" / "inputs")
    run = cellqtl.open(tmp_path / "project" / "run")
    lead = run.genes.sort_values(["p_gene", "p_nominal"]).iloc[0]
    plotted, data = draw(run, lead["gene_id"], cell_type=lead["cell_type"])
    assert (plotted.variant_id, plotted.has_donors) == (lead["variant_id"], has_inputs)
    assert np.sign(np.diff(data["boxes"]["median"])[0]) == np.sign(lead["beta"])
