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
        _optional("n_variants", "integer", "with a trait or a state: the variants that were searched"),
        _optional(
            "term",
            "text",
            "the trait's name if it is a number, or else `NAME=LEVEL` for the level most surely unlike the baseline. "
            "With a state, the axis that carries most of the evidence",
            can_be_missing=True,
        ),
        _optional(
            "baseline",
            "text",
            "with a trait: the level that the others are compared with, or its mean",
            can_be_missing=True,
        ),
        _optional(
            "shape",
            "text",
            "with a state: how the effect best fits along `term`. It has a `trend`, or a peak or dip that is `early`, "
            "in the `middle` or `late`",
            can_be_missing=True,
        ),
        _optional(
            "beta",
            "number",
            "with a trait, the effect at `baseline`; with a state, that over all cells. `interact.json` has its `unit`",
        ),
        _optional("beta_se", "number", "the standard error of `beta`"),
        _optional("log2_afc", "number", "between cell types: the log2 allelic fold change in `cell_type`"),
        _optional("other_log2_afc", "number", "between cell types: that in `other_cell_type`"),
        Column(
            "difference",
            "number",
            "the effect at `term` less that at `baseline`, or its change per unit of a number or an axis, which can be "
            "0 for a peak. Between cell types, `log2_afc` less `other_log2_afc`. None is corrected for the lead's "
            "choice",
        ),
        columns.SE.meaning_here("the standard error of `difference`"),
        _optional(
            "p_nominal",
            "number",
            "this variant's test of all levels, or of `shape`. It and the effects are missing if a level has no "
            "carrier, or a fold change passes 2^10",
        ),
        Column("p_interaction", "number", "the gene's p-value; between cell types, given the lead's choice"),
        columns.Q.meaning_here("`p_interaction`, corrected within `cell_type` by `--fdr-method`"),
        Column("is_interaction", "boolean", "whether `q` is at most `--fdr`"),
    ],
)

READS = 10_000
"""From counts, expression is given for this many reads."""
EXPRESSION_BY_COPIES = ["expression_0", "expression_1", "expression_2"]

INTERACTION_EFFECTS = Table(
    "interaction_effects.tsv",
    "tested gene of `interactions.tsv` and level of the trait. With a state, per gene with `is_interaction` and fifth "
    "of the cells along its axis. A trait that is a number has none",
    [
        columns.CELL_TYPE,
        *columns.GENE_AND_VARIANT,
        _optional("level", "text", "with a trait: the level. A gene's rows are in the levels' order"),
        _optional("baseline", "text", "with a trait: the level that the others are compared with"),
        _optional("axis", "text", "with a state: the `term` of `interactions.tsv`"),
        _optional("position", "number", "with a state: these cells' mean on that axis"),
        Column(
            "beta", "number", "the effect there, in the `unit` of `interact.json`: from counts, the log2 fold change"
        ),
        Column("beta_se", "number", "its standard error. `beta` plus or minus 1.96 times this is a 95% interval"),
        _optional("difference", "number", "with a trait: `beta` less that at `baseline`"),
        _optional("se", "number", "the standard error of `difference`"),
        Column(
            "expression_0",
            "number",
            "the expression there without `effect_allele`, as `beta` and all donors' mean imply. From counts, it is in "
            f"{READS:,} reads",
        ),
        Column("expression_1", "number", "the same with one copy"),
        Column("expression_2", "number", "and with two"),
    ],
)

TABLES = [INTERACTIONS, INTERACTION_EFFECTS]


class TraitRecord(TypedDict, total=False):
    """How the trait or the state was tested in one cell type."""

    not_tested: str
    """The reason, if it could not be. The other keys are then absent."""
    n_samples: int
    baseline: float | str
    """The level, or the mean, at which `beta` is the effect."""
    unit: Literal["log2_afc", "phenotype"]
    n_cells: int
    """With a state: the cells that were used."""
    n_cells_without_state: int
    axes: list[str]
    """With a state: the axes that vary enough to be tested."""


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
    effects = FrameOf(INTERACTION_EFFECTS)
    """Each gene's effect in each level of a trait, or each hit's along a state."""
