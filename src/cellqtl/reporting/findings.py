"""The page's first part: what was found."""

from collections.abc import Callable, Iterator

import pandas as pd

from cellqtl.figures.chart import Chart
from cellqtl.reporting import charts, model_charts
from cellqtl.reporting.markup import Html, gene_labels, note, row, searchable, tag
from cellqtl.reporting.view import View
from cellqtl.results.tables import GENES
from cellqtl.settings.limits import LEAST_DONORS

_MOST_HITS = 70_000


def by_cell_type(view: View, content: Callable[[str], str]) -> Html:
    """A panel for each mapped cell type. The page shows one at a time."""
    panels = (tag("div", tag("h4", name), content(name), class_="panel") for name in view.tested_by_type)
    return tag("div", *panels, class_="panels")


def findings(view: View) -> Iterator[str | Chart]:
    if view.egenes.empty:
        yield tag("p", "No gene passes the correction. These come closest, and are not findings.")
        yield _hits(view.tested.nsmallest(25, "p_gene"))
        return
    if len(view.tested_by_type) > 1:
        yield row(charts.egenes(view), charts.sharing(view))
        yield note(
            "Sharing counts genes that were tested in both cell types, from pale (none) to blue (all). "
            "An eGene that is found in only one need not be specific to it: the others may lack power."
        )
    yield tag("h3", "eGenes and their lead variants")
    yield _hits(view.egenes)
    yield tag("h3", "The strongest eGenes")
    yield note(
        "Boxes span the middle half of the donors, after covariates and factors, with the median. "
        f"No donor is drawn, nor any genotype that fewer than {LEAST_DONORS} may have."
    )
    yield by_cell_type(view, lambda name: _top_genes(view, name))


def _hits(genes: pd.DataFrame) -> Html:
    genes = genes.sort_values(["p_gene", "p_nominal"], kind="stable").assign(gene=gene_labels)
    names = {"cell_type": "cell type", "gene": "gene", "gene_id": "ID", "variant_id": "lead variant"}
    names |= {"effect_allele": "allele", "effect_allele_freq": "frequency", "tss_distance": "from TSS"}
    names |= {"beta": "beta", "se": "se", "p_gene": "p gene", "q": "q"}
    if "effect_allele_freq" not in genes:
        del names["effect_allele_freq"]
    if (genes["gene"] == genes["gene_id"]).all():
        del names["gene_id"]
    return searchable(genes, names, GENES.file, _MOST_HITS)


def _top_genes(view: View, name: str) -> Html:
    genes = view.genes_of(name)
    egenes = set(genes["gene_id"][genes["is_egene"]])
    strongest = view.summaries.get(name, {}).get("top_genes", [])
    shown = [gene["gene_id"] for gene in strongest if gene["gene_id"] in egenes]
    if not shown:
        return note("There is none to show in this cell type.")
    plots = model_charts.locus, model_charts.expression_by_genotype
    return row(*(tag("div", *(plot(view, name, gene) for plot in plots), class_="pair") for gene in shown))
