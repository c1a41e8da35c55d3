"""What `interact` writes."""

from typing import Literal, NotRequired, TypedDict

from cellqtl.results import columns
from cellqtl.results.record import Record
from cellqtl.results.table import Column, Table

INTERACTIONS = Table(
    "interactions.tsv",
    "cell type and gene, with the best variant of its window, or with `--leads` the run's lead. "
    "`--with cell-type` gives a row to each eGene's lead and other cell type",
    [
        columns.CELL_TYPE,
        *columns.GENE_AND_VARIANT,
        Column("other_cell_type", "text", "between cell types: the one that is compared", optional=True),
        Column("status", "text", "`tested`, or a reason as in `effects.tsv`"),
        Column("n_variants", "integer", "with a trait: the variants that were searched", optional=True),
        Column(
            "term",
            "text",
            "with a trait: the level that differs most surely from the first, or the name of a numeric trait",
            optional=True,
            can_be_missing=True,
        ),
        Column(
            "beta",
            "number",
            "with a trait: the effect at its first level in sorted order, or at its mean. `interact.json` has that "
            "`baseline`, and the effect's `unit`",
            optional=True,
        ),
        Column("beta_se", "number", "with a trait: the standard error of `beta`", optional=True),
        Column("log2_afc", "number", "between cell types: the log2 allelic fold change in `cell_type`", optional=True),
        Column("other_log2_afc", "number", "between cell types: that in `other_cell_type`", optional=True),
        Column(
            "difference",
            "number",
            "the effect at `term` less that at the first level, or its change per unit of a numeric trait. Between "
            "cell types, `log2_afc` less `other_log2_afc`, which is not corrected for the choice of the lead",
        ),
        columns.SE.meaning_here("the standard error of `difference`"),
        Column(
            "p_nominal",
            "number",
            "with a trait: this variant's test of all levels. It and the effects are missing if a level has no "
            "carrier, or a fold change passes 2^10",
            optional=True,
        ),
        Column("p_interaction", "number", "the row's p-value, which allows for how its variant was chosen"),
        columns.Q.meaning_here("`p_interaction`, corrected within `cell_type` by `--fdr-method`"),
        Column("is_interaction", "boolean", "whether `q` is at most `--fdr`"),
    ],
)

TABLES = [INTERACTIONS]


class TraitRecord(TypedDict, total=False):
    """How the trait was tested in one cell type."""

    not_tested: str
    """The reason, if it could not be. The other keys are then absent."""
    n_samples: int
    baseline: float | str
    """The level, or the mean, at which `beta` is the effect."""
    unit: Literal["log2_afc", "phenotype"]


class InteractDetails(TypedDict):
    cell_types: NotRequired[dict[str, TraitRecord]]
    """Only with a trait."""
    notes: list[str]
    """From the corrections over each cell type's tests."""


class InteractRecord(Record, InteractDetails):
    """`interact.json`."""
