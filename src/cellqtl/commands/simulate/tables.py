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

TRUE_INTERACTIONS = Table(
    "truth_interactions.tsv",
    "eQTL whose effect changes with `--states` or `--conditions`, in all cell types. `truth.tsv` then has the effects "
    "in the control and at a state of 0",
    [
        *TRUTH.columns[1:4],
        Column(
            "term", "text", "`condition`; `pseudotime`; or, with several axes, one of `X_state` such as `X_state_2`"
        ),
        Column("shape", "text", "`trend` or `peak`"),
        Column(
            "effect",
            "number",
            "the change of `effect` in `truth.tsv`: from the control to the last level, for a unit of the axis, or for "
            "an SD of the peak",
        ),
    ],
)

TABLES = [TRUTH, TRUE_INTERACTIONS]


class SimulateDetails(TypedDict):
    """What `simulate` adds to `run.json`."""

    simulated: dict[str, int]
    """The numbers of `donors`, `eqtls`, `cells` and `genes`."""
    study: NotRequired[dict[str, object]]
    """Every parameter that was used or estimated. `--thin` draws no cells, and has none."""
