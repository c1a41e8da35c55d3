import io
import re
import shutil
import time
from xml.etree import ElementTree

import anndata
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from pypdf import PdfReader
from small_study import SmallStudy
from state_study import StateStudy, interact

import cellqtl
from benchmarks.shared import firefox
from cellqtl.results.tables import GENES

MARKUP = "</script><img src=x onerror=alert(1)><!--&amp;\"'"
CD4, CD8 = (f"central memory CD{number}-positive, alpha-beta T cell" for number in (4, 8))
TYPES = [CD4, CD8, "B cell", "mast cell", "γδ T"]
DRAWN = "main[aria-busy=false]:not(:has([aria-busy=true]))"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Five cell types, two blocks of genes, and two analyses. One gene is not expressed in B cells."""
    folder = tmp_path_factory.mktemp("browser")
    design = {"technology": "demo", "n_donors": 60, "n_genes": 130, "variants_per_mb": 40, "cells_per_sample": 100}
    files = cellqtl.simulate(**design, cell_types=[1] * len(TYPES), out=folder / "study")
    cells = anndata.read_h5ad(files.cells)
    cells.obs["cell_type"] = cells.obs["cell_type"].cat.rename_categories(TYPES)
    cells.X = cells.X.toarray()
    cells.X[(cells.obs["cell_type"] == "B cell").to_numpy(), 0] = 0
    inputs = {"cells": cells, "genotypes": files.genotypes, "genes": files.genes, "threads": 1}
    result = cellqtl.run(**inputs, donor="donor", cell_type="cell_type", permutations=200, out=folder / "run")
    cellqtl.finemap(result.folder, **inputs)
    cellqtl.conditional(result.folder, **inputs)
    return result


@pytest.fixture(scope="module")
def strongest(run):
    return run.genes.nsmallest(1, "p_nominal").iloc[0]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser):
    """Opens a run's report. The test then fails on any console message, dialog or request for another file."""
    pages, events = [], []

    def visit(result, address="", **screen):
        page, report = browser.new_page(**screen), (result.folder / "report.html").as_uri()
        pages.append(page)
        for event in ("console", "pageerror"):
            page.on(event, events.append)
        page.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url.startswith((report, "data:", "blob:")) or events.append(request))
        page.goto(report + address)
        return drawn(page)

    yield visit
    for page in pages:
        page.close()
    assert events == []


def drawn(page):
    page.wait_for_selector(DRAWN)
    return page


def search(page, text):
    """The title of the page that the search opens."""
    page.evaluate("document.querySelector('main').ariaBusy = 'true'")
    page.get_by_label("Gene, variant or region").fill(text)
    page.keyboard.press("Enter")
    return drawn(page).locator("#page h1").inner_text()


def column(table, heading):
    """The first line of each of the column's cells."""
    drawn(table.page)
    number = table.locator("th").all_text_contents().index(heading) + 1
    return [text.partition("\n")[0] for text in table.locator(f"tbody td:nth-child({number})").all_inner_texts()]


def numbers(table, heading):
    return [float(text.replace(",", "")) for text in column(table, heading)]


def table_under(page, title):
    return page.locator(f"#page h2:text-is('{title}') ~ .listing").first


def saved(page, button):
    with page.expect_download() as download:
        button.click()
    return download.value.path()


def text_of_pdf(content):
    return " ".join(" ".join(page.extract_text() for page in PdfReader(io.BytesIO(content)).pages).split())


def as_printed(p):
    """A small p-value as the page writes it."""
    return re.sub(r"e-0", "e-", f"{float(f'{p:.3g}'):.2e}")


def test_a_table_holds_every_row_and_filters_sorts_and_pages(visit, run):
    table = visit(run).locator("[data-listing=genes]")
    expected = run.genes["p_gene"].sort_values().tolist()
    assert table.locator("output").inner_text() == f"Rows 1 to 12 of {len(run.genes)}. From genes.tsv."
    assert numbers(table, "p gene") == pytest.approx(expected[:12], rel=0.006, abs=0)
    table.get_by_role("button", name="Next").click()
    assert numbers(table, "p gene") == pytest.approx(expected[12:24], rel=0.006, abs=0)

    table.get_by_label("cell type", exact=True).select_option(CD8)
    table.get_by_text("Filter by number").click()
    table.get_by_label("p gene at most").fill("0.3")
    table.get_by_label("beta at least").fill("0")
    table.get_by_role("button", name="beta").click()
    expected = run.genes.query("cell_type == @CD8 and p_gene < 0.3005 and beta > 0").sort_values("beta")
    assert numbers(table, "beta") == pytest.approx(expected["beta"][:12].tolist(), rel=0.006)
    assert len(expected) > 12

    path = saved(table.page, table.get_by_role("button", name="Download"))
    downloaded = pd.read_table(path, dtype={"chrom": str}).set_index("gene_id")
    expected = expected.set_index("gene_id").loc[downloaded.index]
    assert f"of {len(expected)};" in table.locator("output").inner_text()
    for name in ("gene_name", "cell_type", "variant_id", "chrom", "pos", "effect_allele", "other_allele"):
        assert downloaded[name].tolist() == expected[name].tolist()
    np.testing.assert_allclose(downloaded[["beta", "p_nominal", "q"]], expected[["beta", "p_nominal", "q"]], rtol=0.006)


def test_a_tables_search_matches_whole_phrases_and_any_name_of_a_gene(visit, run):
    page = visit(run)
    table = page.locator("[data-listing=genes]")
    table.get_by_role("searchbox").fill("t CELL")
    assert set(column(table, "cell type")) == {CD4, CD8}
    assert f"of {2 * run.genes['gene_id'].nunique()};" in table.locator("output").inner_text()

    gene = run.genes.set_index("gene_id").loc[run.table("credible_sets")["gene_id"].iat[-1]].iloc[0]
    for name in ("credible_sets", "conditional_signals", "joint"):
        table = page.locator(f"[data-listing={name}]")
        for text in (gene.name, gene["gene_name"]):
            table.get_by_role("searchbox").fill(text)
            assert set(column(table, "gene")) == {gene["gene_name"]}


def test_menus_switch_all_panels_to_one_cell_type(visit, run):
    page = visit(run)
    page.locator(".panels select").first.select_option("mast cell")
    assert set(page.locator(".panel:visible h4").all_text_contents()) == {"mast cell"}


def test_one_search_finds_genes_variants_and_regions_at_addresses_that_survive_a_reload(visit, run, strongest):
    page, chrom, pos = visit(run), strongest["chrom"], strongest["pos"]
    titles = {
        strongest["gene_id"]: strongest["gene_name"],
        f" {strongest['gene_name'].lower()} ": strongest["gene_name"],
        strongest["variant_id"]: strongest["variant_id"],
        f"chr{chrom}_{pos}_A_C_b38": f"{chrom}:{pos:,}",
        f"chr{chrom}:{pos - 50_000:,}-{pos + 50_000:,}": f"{chrom}:{pos - 50_000:,}-{pos + 50_000:,}",
    }
    for text, title in titles.items():
        assert search(page, text) == title
        assert "#search" not in page.url
        page.reload()
        assert drawn(page).locator("#page h1").inner_text() == title
        assert strongest["gene_name"] in page.locator("#page").inner_text()
    assert search(page, "Gene01") == '10 genes for "Gene01"'
    assert search(page, "rs0 (") == 'Nothing found for "rs0 ("'
    page.get_by_role("link", name="Can I trust it?").click()
    page.wait_for_selector("#overview")
    assert 0 < page.locator("#part1 h2").bounding_box()["y"] < 150


def test_a_genes_page_has_all_that_is_known(visit, run, strongest):
    page, of_gene = visit(run, f"#gene={strongest['gene_id']}"), f"gene_id == '{strongest['gene_id']}'"
    for title, name, heading, value in [
        ("Each cell type alone", "genes", "p nominal", "p_nominal"),
        ("Each cell type, with the others\\' help", "sharing", "log2 fold change", "log2_afc"),
        ("All cell types together", "joint", "q", "q"),
        ("Independent signals", "conditional_signals", "beta", "beta"),
        ("Credible sets", "credible_sets", "PIP", "pip"),
    ]:
        expected = run.table(name).query(of_gene)[value].tolist()[:40]
        assert numbers(table_under(page, title), heading) == pytest.approx(expected, rel=0.006, abs=0)
    raising, lowering = [strongest["effect_allele"], strongest["other_allele"]][:: int(np.sign(strongest["beta"]))]
    assert f"{raising} gives more expression than {lowering}" in page.locator(".verdict").inner_text()
    assert page.locator(".pair").count() == len(TYPES)


def test_the_figures_show_the_runs_numbers(visit, run, strongest):
    """Each chart's scales turn what is drawn back into values."""
    page, cell_type = visit(run, f"#gene={strongest['gene_id']}"), strongest["cell_type"]
    read_dots = """svg => [...svg.querySelectorAll("circle")].map(
        dot => ["x", "y"].map(axis => svg.scale(axis).invert?.(+dot.getAttribute("c" + axis)) ?? 0))"""
    x, y = np.array(page.get_by_role("img", name=f"{strongest['gene_name']} in {cell_type}").evaluate(read_dots)).T
    pairs = run.pairs(strongest["gene_id"], cell_type=cell_type)
    heights = -np.log10(pairs["p_nominal"].to_numpy())
    is_near = (np.abs(x[:, None] - pairs["pos"].to_numpy() / 1e6) < 0.003) & (
        np.abs(y[:, None] - heights) < y.max() / 150
    )
    assert len(x) > 20
    assert is_near.any(axis=1).all()
    assert y.max() == pytest.approx(heights.max(), rel=0.006)

    sharing = run.table("sharing").query("gene_id == @strongest.gene_id")
    forests = page.locator("svg[aria-label*=' against ']").all()
    effects = [effect for forest in forests for effect, _ in forest.evaluate(read_dots)]
    assert sorted(effects) == pytest.approx(sorted(sharing["log2_afc"]), rel=0.006)

    plot = run.table("gene_plots").query("gene_id == @strongest.gene_id and cell_type == @cell_type").iloc[0]
    boxes = page.get_by_role("img", name=f"{plot['variant_id']} in {cell_type}")
    read_medians = """svg => [...svg.querySelectorAll("[aria-label=tick] line")].map(
        line => svg.scale("y").invert(+line.getAttribute("y1")))"""
    medians = plot["quartiles"][1::3]
    assert boxes.evaluate(read_medians) == pytest.approx(medians[~np.isnan(medians)], abs=1e-6)
    other, effect = plot["other_allele"], plot["effect_allele"]
    assert f"{other}/{other}{other}/{effect}{effect}/{effect}" in boxes.text_content()


def test_a_page_says_why_a_gene_was_not_tested(visit, run):
    untested = run.genes.query("status != 'tested' and cell_type == 'B cell'").iloc[0]
    table = table_under(visit(run, f"#gene={untested['gene_id']}"), "Each cell type alone")
    assert dict(zip(column(table, "cell type"), column(table, "result"), strict=True))["B cell"] == (
        f"not tested: {untested['status'].replace('_', ' ')}"
    )


def test_a_variants_page_lists_its_genes_and_cell_types(visit, run, strongest):
    table = table_under(visit(run, f"#variant={strongest['variant_id']}"), "Significant pairs")
    expected = run.significant_pairs.query("variant_id == @strongest.variant_id")
    names = expected["gene_id"].map(dict(zip(run.genes["gene_id"], run.genes["gene_name"], strict=True)))
    shown = zip(column(table, "gene"), column(table, "cell type"), strict=True)
    assert sorted(shown) == sorted(zip(names, expected["cell_type"], strict=True))


@pytest.mark.parametrize("address", ["", "#search=Gene100"])
def test_figures_save_dark_on_white_from_the_dark_theme(visit, run, address):
    page = visit(run, address, color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 25, 31)"
    figure = page.locator("figure:visible").first
    svg = ElementTree.parse(saved(page, figure.get_by_label("Save as SVG"))).getroot()
    assert svg.tag == "{http://www.w3.org/2000/svg}svg"
    assert "B cell" in svg.itertext()
    pixels = np.array(Image.open(saved(page, figure.get_by_label("Save as PNG"))).convert("L"))
    assert pixels.shape[1] == 3 * float(svg.get("width"))
    assert np.median(pixels) == 255
    assert (pixels < 60).mean() > 0.003


@pytest.mark.parametrize("address", ["", "#search=Gene100"])
def test_on_a_phone_text_stays_readable_and_the_genes_name_in_view(visit, run, address):
    page = visit(run, address, viewport={"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    read_sizes = """texts => texts.map(
        text => parseFloat(getComputedStyle(text).fontSize) * Math.hypot(text.getCTM().a, text.getCTM().b))"""
    sizes = page.locator("svg:visible text").evaluate_all(read_sizes)
    assert min(sizes) > 10.9
    table = page.locator(".listing:visible").first
    table.locator(".scroll").evaluate("box => { box.scrollLeft = 1000; }")
    assert 0 <= table.locator("td").first.bounding_box()["x"] < 20
    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    bar, header = page.locator("nav").bounding_box(), table.locator("th button").first
    header.focus()
    assert header.bounding_box()["y"] >= bar["y"] + bar["height"]
    assert page.locator("nav .subject").inner_text() == address.partition("=")[2]


def assert_prints_whole(pdf, run, strongest):
    text = text_of_pdf(pdf)
    assert re.search(" ?".join(as_printed(strongest[name]) for name in ("p_nominal", "p_gene", "q")), text)
    assert f"Rows 1 to 12 of {len(run.genes)}. From genes.tsv." in text


def test_a_printed_page_keeps_every_column_and_says_how_many_rows_it_has(visit, run, strongest):
    page = visit(run, viewport={"width": 703, "height": 1000})  # A4 within its margins
    assert_prints_whole(page.pdf(format="A4"), run, strongest)
    page.emulate_media(media="print")
    assert page.evaluate("document.documentElement.scrollWidth") == 703
    positions = page.locator("[data-listing=genes] .variant small")
    assert max(position.bounding_box()["height"] for position in positions.all()) < 20  # none is broken in two


def test_a_genes_page_in_a_negative_control_says_so(visit, run, strongest, tmp_path):
    control = SmallStudy(tmp_path).map(shuffle_donors=True, threads=1)
    assert "negative control" in visit(control, "#gene=G0").locator("#page").inner_text()
    assert "negative control" not in visit(run, f"#gene={strongest['gene_id']}").locator("#page").inner_text()


def test_a_genes_page_draws_its_interaction_by_level_and_along_a_state(visit, tmp_path):
    result = StateStudy(tmp_path).run(tmp_path / "run", cell_type="stage")
    for gene, options, n_points, labels in [
        ("time_course_minor", {"with_": "hours", "baseline": 0}, 3, {"0", "2", "16", "hours (baseline: 0)"}),
        ("peak_minor", {"with_": "pseudotime", "pool": ["early", "late"]}, 5, {"pseudotime"}),
    ]:
        effects = interact(result, **options).effects.query("gene_id == @gene")
        page = visit(result)
        assert search(page, gene) == gene
        assert f"depends on {options['with_']} in early" in page.locator("#page .verdict").inner_text()
        charts = page.locator("#page h2:text-is('Effects that change') ~ .row").first.locator("svg[aria-label]")
        assert charts.count() == 2 * effects["cell_type"].nunique()
        genotypes, effect = charts.nth(0), charts.nth(1)
        assert labels | {"A/A", "A/G", "G/G"} <= {
            text.strip() for text in genotypes.locator("text").all_text_contents()
        }
        assert genotypes.locator("[aria-label=line] path").count() == 3
        heights = [
            float(y) for y in re.findall(r",([\d.]+)", effect.locator("[aria-label=line] > path").get_attribute("d"))
        ]
        assert np.corrcoef(heights, effects["beta"][:n_points])[0, 1] < -0.999
        search(page, "none_minor")
        assert "Effects that change" not in page.locator("#page").inner_text()


def test_labels_stay_text(visit, tmp_path):
    study = SmallStudy(tmp_path)
    study.phenotypes.index = "=" + study.phenotypes.index + MARKUP
    study.genes["gene_id"] = "=" + study.genes["gene_id"] + MARKUP
    result = study.map(label=MARKUP)
    page = visit(result)
    table = page.locator("[data-listing=genes]")
    assert set(column(table, "cell type")) == {MARKUP}
    shutil.copy(saved(page, table.get_by_role("button", name="Download")), tmp_path / GENES.file)
    assert "\n=" not in (tmp_path / GENES.file).read_text().replace('"', "")
    assert set(GENES.read(tmp_path)["gene_id"]) == set(result.genes["gene_id"])
    assert search(page, f"=G0{MARKUP}") == f"=G0{MARKUP}"
    assert page.locator(".pair svg").first.get_attribute("aria-label") == f"=G0{MARKUP} in {MARKUP}"
    assert page.locator("img").count() == 0


def test_firefox_searches_draws_filters_saves_and_prints(run, strongest, tmp_path):
    if not (program := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("firefox is not on the PATH")
    with firefox.started(program, tmp_path) as browser:
        browser.open((run.folder / "report.html").as_uri())
        browser.evaluate("")
        assert_prints_whole(browser.print_on_a4(), run, strongest)
        browser.evaluate("""const box = document.querySelector("[data-listing=genes] input");
            box.value = "mast";
            box.dispatchEvent(new Event("input", { bubbles: true }));""")
        count = browser.evaluate('return document.querySelector("[data-listing=genes] output").value;')
        assert f"of {run.genes['gene_id'].nunique()};" in count

        browser.evaluate(f"""document.querySelector("nav input").value = "{strongest["gene_name"]}";
            document.querySelector("nav button").click();""")
        assert browser.evaluate('return document.querySelectorAll(".pair svg").length;') == 2 * len(TYPES)
        assert as_printed(strongest["p_nominal"]) in text_of_pdf(browser.print_on_a4())
        browser.evaluate('document.querySelector(".pair figcaption button:last-child").click();')
        for _ in range(300):
            if any(path.stat().st_size for path in tmp_path.glob("Gene*.png")):
                break
            time.sleep(0.1)
        assert np.array(Image.open(next(tmp_path.glob("Gene*.png"))).convert("L")).min() < 60
        assert browser.logged == []
