"""The page's first part: what was found."""

from collections.abc import Callable, Iterator

import pandas as pd

from cellqtl.figures.chart import Chart
from cellqtl.reporting import charts, model_charts
from cellqtl.reporting.markup import Html, gene_labels, note, row, searchable, tag
from cellqtl.reporting.view import View
from cellqtl.results.joint_results import LABEL_MEANINGS, JointResults, sentence_case
from cellqtl.results.joint_tables import JOINT, SHARING
from cellqtl.results.tables import GENES
from cellqtl.settings.limits import LEAST_DONORS

# These keep the page under 15 MB.
_MOST_ROWS_OF_ONE_TABLE, _MOST_ROWS_OF_THREE_TABLES = 70_000, 30_000


def by_cell_type(view: View, content: Callable[[str], str]) -> Html:
    """A panel for each mapped cell type. The page shows one at a time."""
    panels = (tag("div", tag("h4", name), content(name), class_="panel") for name in view.tested_by_type)
    return tag("div", *panels, class_="panels")


def findings(view: View) -> Iterator[str | Chart]:
    if not view.has_findings:
        scope = " within a cell type" if len(view.tested_by_type) > 1 else ""
        yield tag("p", f"No gene passes the correction{scope}. These come closest, and are not findings.")
        yield _hits(view, view.tested.nsmallest(25, "p_gene"))
        return
    if view.joint:
        yield from _joint_findings(view, view.joint)
    elif len(view.tested_by_type) > 1:
        yield row(charts.calls(view))
    if view.own_calls.empty:
        return
    yield tag("h3", sentence_case(f"{view.noun}s and their lead variants"))
    yield _hits(view, view.own_calls)
    yield tag("h3", f"The strongest {view.noun}s")
    yield note(
        "Boxes span the middle half of the donors, after covariates and factors, with the median. "
        f"No donor is drawn, nor any genotype that fewer than {LEAST_DONORS} may have."
    )
    yield by_cell_type(view, lambda name: _top_genes(view, name))


def _joint_findings(view: View, joint: JointResults) -> Iterator[str]:
    calls_note = note(
        f"A call is a gene in one cell type. Own calls use that type's data alone. {joint.borrowing_rule()}"
    )
    if joint.egenes.empty:
        yield row(charts.calls(view))
        yield calls_note
    else:
        yield row(charts.calls(view), charts.sharing(view))
        yield calls_note
        yield note(
            "The heat map counts the clear eQTLs that act in either of two cell types, and is estimated from their "
            f"effect sizes. A pair with fewer than {charts.FEWEST_GENES_OF_PAIR} is blank."
        )
        yield tag("h3", "eGenes and their sharing")
        yield tag("p", joint.label_counts())
        yield note(LABEL_MEANINGS)
        yield _egenes(joint.egenes)
    if any(view.n_borrowed_calls.values()):
        yield tag("h3", "Borrowed calls and their fold changes")
        yield note(
            "The fold change is a posterior mean, for the allele shown over the other. The local false sign rate "
            "(lfsr) is the probability that the effect is 0 or has the other sign."
        )
        yield _borrowed_calls(SHARING.read(view.folder).query("is_active"))


def _egenes(egenes: pd.DataFrame) -> Html:
    names = {"gene": "gene", "gene_id": "ID", "variant_id": "lead variant", "p_joint": "p joint", "q": "q"}
    names |= {"sharing": "sharing", "n_cell_types": "types tested", "n_active": "borrowed calls"}
    names |= {"best_cell_type": "smallest p in"}
    return _gene_table(egenes.sort_values("p_joint", kind="stable"), names, JOINT.file, _MOST_ROWS_OF_THREE_TABLES)


def _borrowed_calls(calls: pd.DataFrame) -> Html:
    calls = calls.assign(is_own_call=calls["is_own_call"].map({True: "yes", False: "no"}))
    names = {"cell_type": "cell type", "gene": "gene", "gene_id": "ID", "variant_id": "variant"}
    names |= {"effect_allele": "allele", "log2_afc": "log2 fold change", "se": "se", "lfsr": "lfsr"}
    names |= {"is_own_call": "also an own call"}
    return _gene_table(calls.sort_values("lfsr", kind="stable"), names, SHARING.file, _MOST_ROWS_OF_THREE_TABLES)


def _hits(view: View, genes: pd.DataFrame) -> Html:
    genes = genes.sort_values(["p_gene", "p_nominal"], kind="stable")
    names = {"cell_type": "cell type", "gene": "gene", "gene_id": "ID", "variant_id": "lead variant"}
    names |= {"effect_allele": "allele", "effect_allele_freq": "frequency", "tss_distance": "from TSS"}
    names |= {"beta": "beta", "se": "se", "p_gene": "p gene", "q": "q"}
    if "effect_allele_freq" not in genes:
        del names["effect_allele_freq"]
    most_rows = _MOST_ROWS_OF_THREE_TABLES if view.joint else _MOST_ROWS_OF_ONE_TABLE
    return _gene_table(genes, names, GENES.file, most_rows)


def _gene_table(genes: pd.DataFrame, names: dict[str, str], source: str, most_rows: int) -> Html:
    """A searchable table with the column `gene`, and without the IDs if they would only repeat it."""
    genes = genes.assign(gene=gene_labels)
    if (genes["gene"] == genes["gene_id"]).all():
        names = {column: heading for column, heading in names.items() if column != "gene_id"}
    return searchable(genes, names, source, most_rows)


def _top_genes(view: View, name: str) -> Html:
    genes = view.genes_of(name)
    egenes = set(genes["gene_id"][genes["is_egene"]])
    strongest = view.summaries.get(name, {}).get("top_genes", [])
    shown = [gene["gene_id"] for gene in strongest if gene["gene_id"] in egenes]
    if not shown:
        return note("There is none to show in this cell type.")
    plots = model_charts.locus, model_charts.expression_by_genotype
    return row(*(tag("div", *(plot(view, name, gene) for plot in plots), class_="pair") for gene in shown))
