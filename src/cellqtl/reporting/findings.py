"""The page's first part: what was found."""

from collections.abc import Iterator

import pandas as pd

from cellqtl.figures.chart import Chart
from cellqtl.reporting import charts
from cellqtl.reporting.listing import Listing, listing
from cellqtl.reporting.markup import note, row, tag
from cellqtl.reporting.units import beta_note, raising_allele
from cellqtl.reporting.view import View
from cellqtl.results.joint_results import LABEL_MEANINGS, JointResults
from cellqtl.results.joint_tables import JOINT, SHARING
from cellqtl.results.tables import GENES

_HEADINGS = {"effect_allele_freq": "frequency", "tss_distance": "from TSS", "raising_allele": "raises expression"}


def findings(view: View) -> Iterator[str | Chart | Listing]:
    if not view.has_findings:
        scope = " within a cell type" if len(view.tested_by_type) > 1 else ""
        yield tag(
            "p", f"No gene passes the correction{scope}. The first rows below come closest, and are not findings."
        )
    elif view.joint:
        yield from _joint_charts(view, view.joint)
    elif len(view.tested_by_type) > 1:
        yield row(charts.calls(view))
    joint_tables = [_joint_genes(view.joint), _sharing(view.joint)] if view.joint else []
    for table in [*joint_tables, _own_results(view)]:
        yield tag("h3", table.title)
        yield table


def _joint_charts(view: View, joint: JointResults) -> Iterator[str]:
    has_egenes = len(joint.egenes) > 0
    yield row(charts.calls(view), charts.sharing(view) if has_egenes else "")
    yield note(f"A call is a gene in one cell type. Own calls use that type's data alone. {joint.borrowing_rule()}")
    if has_egenes:
        yield note(
            "The heat map counts the clear eQTLs that act in either of two cell types, and is estimated from their "
            f"effect sizes. A pair with fewer than {charts.FEWEST_GENES_OF_PAIR} is blank."
        )
        yield tag("p", joint.label_counts())


def _joint_genes(joint: JointResults) -> Listing:
    columns = ["gene_id", "is_egene", "sharing", "variant_id", "p_joint", "q", "n_cell_types", "n_active"]
    headings = {"is_egene": "eGene", "variant_id": "lead variant", "n_cell_types": "types tested"}
    headings |= {"n_active": "borrowed calls", "best_cell_type": "smallest p in"}
    title, columns = "All cell types together", [*columns, "best_cell_type"]
    return listing(title, joint.genes, JOINT, columns, order="p_joint", note=LABEL_MEANINGS, headings=headings)


def _sharing(joint: JointResults) -> Listing:
    rows = joint.sharing.query("status == 'tested'")
    rows = rows.assign(raising_allele=raising_allele(rows, rows["log2_afc"]).where(rows["is_active"]))
    columns = ["gene_id", "cell_type", "is_active", "is_own_call", "variant_id", "raising_allele", "log2_afc", "se"]
    headings = _HEADINGS | {"is_active": "borrowed call", "is_own_call": "own call", "p_active": "chance that it acts"}
    explanation = (
        "The fold change is a posterior mean, for the effect allele over the other allele. The local false sign rate "
        "(lfsr) is the probability that the effect is 0 or has the other sign."
    )
    title, columns = "Each cell type, with the others' help", [*columns, "p_active", "lfsr"]
    return listing(title, rows, SHARING, columns, order="lfsr", note=explanation, headings=headings)


def _own_results(view: View) -> Listing:
    genes = view.genes
    effects = -genes["beta"] if view.settings.zinb_part == "zeros" else genes["beta"]
    rows = genes.assign(
        result=_results(genes, view.noun), raising_allele=raising_allele(genes, effects).where(genes["is_egene"])
    )
    columns = ["gene_id", "cell_type", "result", "variant_id", "raising_allele", "effect_allele_freq", "tss_distance"]
    columns = [name for name in [*columns, "beta", "se", "p_nominal", "p_gene", "q"] if name in rows]
    title = "Each cell type alone" if len(view.cell_types) > 1 else "Genes and their lead variants"
    headings = _HEADINGS | {"variant_id": "lead variant"}
    return listing(title, rows, GENES, columns, order="p_gene", note=beta_note(view.settings), headings=headings)


def _results(genes: pd.DataFrame, noun: str) -> pd.Series:
    """For each row of `genes.tsv`: whether it is a call, or why it was not tested."""
    of_status = {status: f"not tested: {status.replace('_', ' ')}" for status in genes["status"].unique()}
    return genes["status"].map(of_status | {"tested": "not significant"}).mask(genes["is_egene"], noun)
