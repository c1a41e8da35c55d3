"""What `simulate` writes, beside the study's cells, genotypes and genes."""

from typing import NotRequired, TypedDict

from cellqtl.results import columns
from cellqtl.results.table import Column, Table

TRUTH = Table(
    "truth.tsv",
    "planted eQTL and cell type in which it acts",
    [
        columns.CELL_TYPE.meaning_here("the cells' label"),
        columns.GENE_ID.meaning_here("the gene, as `cells.h5ad` names it"),
        Column("variant_id", "text", "the causal variant"),
        Column("effect_allele", "text", "the allele whose copies are counted"),
        Column("effect", "number", "the natural-log fold change for one copy: half the log ratio of the homozygotes"),
    ],
)

TABLES = [TRUTH]


class SimulateDetails(TypedDict):
    """What `simulate` adds to `run.json`."""

    simulated: dict[str, int]
    """The numbers of `donors`, `eqtls`, `cells` and `genes`."""
    study: NotRequired[dict[str, object]]
    """Every parameter that was used or estimated. `--thin` draws no cells, and has none."""
