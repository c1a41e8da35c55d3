"""What `interact` writes and returns."""

from functools import partial
from typing import Literal, NotRequired, TypedDict

from cellqtl.followup.outcome import FollowUp, FrameOf
from cellqtl.results import columns
from cellqtl.results.record import Record
from cellqtl.results.table import Column, Table

_optional = partial(Column, optional=True)

INTERACTIONS = Table(
    "interactions.tsv",
    "cell type and gene, with the best variant of its window, or with `--leads` the run's lead. "
    "`--with cell-type` gives a row to each call's lead and other cell type",
    [
        columns.CELL_TYPE,
        *columns.GENE_AND_VARIANT,
        _optional("other_cell_type", "text", "between cell types: the one that `cell_type` is compared with"),
        Column("status", "text", "`tested`, or a reason as in `effects.tsv`"),
        _optional("n_variants", "integer", "with a trait: the variants that were searched"),
        _optional(
            "term",
            "text",
            "with a trait: its name if it is a number, or else `NAME=LEVEL` for the level most surely unlike the first",
            can_be_missing=True,
        ),
        _optional(
            "beta",
            "number",
            "with a trait: the effect at its first level in sorted order, or at its mean. `interact.json` has that "
            "`baseline`, and the effect's `unit`",
        ),
        _optional("beta_se", "number", "with a trait: the standard error of `beta`"),
        _optional("log2_afc", "number", "between cell types: the log2 allelic fold change in `cell_type`"),
        _optional("other_log2_afc", "number", "between cell types: that in `other_cell_type`"),
        Column(
            "difference",
            "number",
            "the effect at `term` less that at the first level, or its change per unit of a numeric trait. Between "
            "cell types, `log2_afc` less `other_log2_afc`, which is not corrected for the choice of the lead",
        ),
        columns.SE.meaning_here("the standard error of `difference`"),
        _optional(
            "p_nominal",
            "number",
            "with a trait: this variant's test of all levels. It and the effects are missing if a level has no "
            "carrier, or a fold change passes 2^10",
        ),
        Column("p_interaction", "number", "the gene's p-value; between cell types, given the lead's choice"),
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


class InteractRecord(Record):
    """`interact.json`."""

    cell_types: NotRequired[dict[str, TraitRecord]]
    """How the trait was tested in each cell type. Absent under `--with cell-type`."""
    notes: list[str]
    """Notes from the corrections over each cell type's tests."""


class Interactions(FollowUp[InteractRecord]):
    """The outcome of `interact`."""

    tests = FrameOf(INTERACTIONS)
    """A row per cell type and gene. Between cell types, a row per call's lead and other cell type."""
