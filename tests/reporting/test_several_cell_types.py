"""What the terminal, a notebook and the report say about eGenes, own calls and borrowed calls."""

import html
import json
import re

import pytest
from fabricated_runs import add_joint_tables, fabricate
from matplotlib.figure import Figure
from report_contents import listed, prose
from small_study import SmallStudy

import cellqtl
from cellqtl import plots
from cellqtl.commands.joint.show import summary as joint_summary
from cellqtl.commands.run.show import summary
from cellqtl.results.joint_results import call_noun

TYPES = ["b", "a", "c"]


@pytest.fixture(scope="module")
def one_type(tmp_path_factory):
    return SmallStudy(tmp_path_factory.mktemp("one_type")).map()


@pytest.fixture
def unjoined(one_type, tmp_path):
    return fabricate(one_type, tmp_path / "run", TYPES, 200, 0.3)


@pytest.fixture
def joined(unjoined):
    return add_joint_tables(unjoined, n_egenes=30, n_borrowed=[50, 40, 0])


def page_of(result):
    return html.unescape(prose(cellqtl.report(result.folder).read_text()))


def printed(lines):
    return " ".join(" ".join(lines).split())


def test_the_headline_is_the_joint_tests_and_not_the_union(joined):
    assert joined.genes.query("is_egene")["gene_id"].nunique() > 60
    page, terminal = page_of(joined), printed(summary(joined))
    assert "<h1>30 eGenes across 3 cell types</h1>" in page
    assert terminal.startswith("30 eGenes: genes with an eQTL in any cell type, of 200 tested, at an FDR of 0.05.")
    for text in (page, terminal, repr(joined), joined._repr_html_()):
        assert "15 shared, 5 specific, 10 undetermined" in text


def test_each_type_shows_its_own_and_its_borrowed_calls(joined):
    n_own = [int(joined.genes.query("cell_type == @name")["is_egene"].sum()) for name in TYPES]
    n_both = len(joined.table("sharing").query("is_active and is_own_call"))
    assert joined.summary[["n_egenes", "n_borrowed_calls"]].T.to_numpy().tolist() == [n_own, [50, 40, 0]]
    terminal = printed(summary(joined))
    assert f"200 0 {n_own[0]} 50 a " in terminal
    assert f"They include {n_both} of the {sum(n_own)} own calls." in terminal
    bars = plots.egenes(joined, ax=Figure().add_subplot()).patches
    assert [(bar.get_x(), bar.get_width()) for bar in bars] == [(0, n) for n in [*n_own, 50, 40, 0]]


def test_the_report_lists_the_egenes_and_the_borrowed_calls(joined):
    page = cellqtl.report(joined.folder).read_text()
    labels = ["gene_id", "is_egene", "sharing"]
    shown, written = (rows[labels].fillna("") for rows in (listed(page, "joint"), joined.table("joint")))
    assert shown.to_dict("records") == written.to_dict("records")
    calls, expected = listed(page, "sharing"), joined.table("sharing").set_index(["gene_id", "cell_type"])
    expected = expected.loc[calls.set_index(["gene_id", "cell_type"]).index]
    assert len(calls) == 600
    for column in ("is_active", "log2_afc", "se", "lfsr"):
        assert calls[column].tolist() == pytest.approx(expected[column].tolist(), rel=0.006)


def test_the_heat_map_has_signs_above_and_sizes_below_and_hides_pairs_with_few_genes(joined):
    texts = {text.get_position(): text.get_text() for text in plots.sharing(joined, ax=Figure().add_subplot()).texts}
    expected = {}
    for pair in joined.table("cell_type_pairs").iloc[1:].itertuples():
        earlier, later = sorted([TYPES.index(pair.cell_type), TYPES.index(pair.other_cell_type)])
        expected[later, earlier] = f"{100 * pair.same_sign:.0f}"
        expected[earlier, later] = f"{100 * pair.within_twofold:.0f}"
    assert len(texts) == 4
    assert texts == expected


@pytest.mark.parametrize(
    ("own_share", "n_egenes", "n_borrowed", "title"),
    [
        (0, 1, 0, "1 eGene across 3 cell types"),
        (0, 0, 2, "0 eGenes across 3 cell types, but 2 borrowed calls"),
        (0.3, 0, 0, r"0 eGenes across 3 cell types, but \d+ own calls"),
        (0, 0, 0, "No eGenes across 3 cell types"),
    ],
)
def test_the_page_denies_findings_only_if_there_are_none(one_type, tmp_path, own_share, n_egenes, n_borrowed, title):
    run = fabricate(one_type, tmp_path / "run", TYPES, 200, own_share)
    page = page_of(add_joint_tables(run, n_egenes=n_egenes, n_borrowed=[n_borrowed, 0, 0]))
    assert re.search(f"<h1>{title}</h1>", page)
    assert bool(re.search("no eGene|no gene passes", page, re.IGNORECASE)) == title.startswith("No")
    assert ("'b': there is no own call" in page) == bool(n_borrowed)


def test_a_later_joint_sets_the_fdr_and_is_shown_once(joined):
    outcome = cellqtl.joint(joined.folder, fdr=0.2, threads=1)
    n_egenes, page = outcome.genes["is_egene"].sum(), page_of(joined)
    assert n_egenes > 30
    assert f"<h1>{n_egenes} eGenes across" in page
    assert "own calls at a level of 0.05." in page
    assert page.count("called eGenes at a level of 0.2.") == 1
    assert page.count("All cell types together") == 1
    for lines in (summary(joined), joint_summary(outcome)):
        assert printed(lines).startswith(
            f"{n_egenes} eGenes: genes with an eQTL in any cell type, of 200 tested, at an FDR of 0.2."
        )
    assert joined.table("sharing").equals(outcome.sharing)
    assert joined.summary["n_borrowed_calls"].sum() == outcome.sharing["is_active"].sum()


def test_a_folder_without_joint_tables_counts_calls_and_names_the_command(unjoined):
    page = page_of(unjoined)
    assert f"<h1>{unjoined.genes['is_egene'].sum()} own calls in 3 cell types</h1>" in page
    for text in (page, printed(summary(unjoined)), repr(unjoined)):
        assert "run `cellqtl joint` on this folder" in text
        assert not re.search(r"\d eGenes", text)
    assert "cellqtl joint" in plots.sharing(unjoined, ax=Figure().add_subplot()).get_title()


def test_an_edited_table_gives_no_headline(joined):
    path = joined.folder / "joint.tsv"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:10]))
    assert "own calls in 3 cell types</h1>" in page_of(joined)


def test_a_first_format_joint_analysis_is_listed_and_needs_overwrite(unjoined):
    table = "gene_id variant_id chrom pos effect_allele other_allele best_cell_type n_cell_types p_joint q is_egene"
    table += "\nG v 1 5 A C a 2 .01 .02 True"
    (unjoined.folder / "joint.tsv").write_text(table.replace(" ", "\t"))
    record = {
        "program": "cellqtl",
        "command": "joint",
        "files": ["joint.tsv"],
        "warnings": [],
        "settings": {"fdr": 0.1},
    }
    (unjoined.folder / "joint.json").write_text(json.dumps(record | {"identity": {}}))
    page = page_of(unjoined)
    assert "1 of 1 tested genes have an eQTL in some cell type, at an FDR of 0.1" in page
    assert "`cellqtl joint --overwrite`" in page


def test_one_cell_type_has_egenes_and_several_have_calls(one_type, unjoined):
    assert not re.search("own call|borrowed", page_of(one_type) + printed(summary(one_type)), re.IGNORECASE)
    assert call_noun(one_type.folder, {}) == "eGene"
    assert call_noun(unjoined.folder, {"borrowed": False}) == "own call"
    assert call_noun(unjoined.folder, {"borrowed": True}) == "borrowed call"
