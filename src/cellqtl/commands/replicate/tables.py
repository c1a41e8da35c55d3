"""What `replicate` writes and returns."""

from typing import NotRequired

from cellqtl.followup.outcome import FollowUp, FrameOf
from cellqtl.results import columns
from cellqtl.results.record import LookupRecord, Record
from cellqtl.results.table import Column, Table

WHY_NOT_TESTABLE = {
    "no_sign": "the reference's effect cannot be tied to an allele",
    "ambiguous": "the reference has several different results for the pair",
    "not_tested": "the reference lists the pair without a test",
    "allele_mismatch": "the reference has other alleles at the lead's position",
    "variant_absent": "the reference has the gene, but not the lead variant",
    "gene_ambiguous": "the gene's name fits several genes of the reference",
    "gene_absent": "the reference lacks the gene",
}

LEADS = Table(
    "replication.tsv",
    "call: a gene in one cell type. The variant is its lead",
    [
        columns.CELL_TYPE,
        *columns.GENE_AND_VARIANT,
        columns.BETA,
        columns.BORROWED_EFFECT,
        columns.SE,
        columns.P_NOMINAL,
        columns.P_GENE,
        columns.Q,
        Column("rank", "integer", "the call's rank by `p_gene`, within the cell type"),
        Column("status", "text", "`matched` if the pair was found; else the reason, as in `replication_summary.tsv`"),
        Column("n_references", "integer", "the references that have the pair"),
        Column("beta_reference", "number", "the effect in the reference, per copy of our `effect_allele`"),
        Column("se_reference", "number", "that effect's standard error"),
        Column("z_reference", "number", "that effect's z-score"),
        Column("p_reference", "number", "the pair's p-value in the reference"),
        Column("q_reference", "number", "its Benjamini-Hochberg FDR, over the cell type's leads"),
        Column("outcome", "text", "`replicated`, `opposite_sign`, `not_significant`, `not_listed` or `not_testable`"),
    ],
)

_RATES = (
    Column("n_egenes", "integer", "the calls"),
    Column("n_testable", "integer", "those whose lead was found with a sign, or is `not_listed`"),
    Column("n_replicated", "integer", "those that are significant in the reference, with the same sign"),
    Column("n_opposite", "integer", "those that are significant in the reference, with the other sign"),
    Column("replication_rate", "number", "the share of the testable leads that replicate"),
    Column("same_sign_rate", "number", "the share of the testable leads that have the same sign"),
    Column("pi1", "number", "the estimated share of the leads found that have an effect there; it needs no signs"),
    Column("effect_correlation", "number", "Pearson's, about zero so that the choice of alleles does not matter"),
    Column("z_correlation", "number", "the same for the z-scores"),
)

SUMMARY = Table(
    "replication_summary.tsv",
    "cell type",
    [
        columns.CELL_TYPE,
        *_RATES,
        *(Column(f"n_{name}", "integer", f"calls for which {why}") for name, why in WHY_NOT_TESTABLE.items()),
    ],
)

BY_RANK = Table(
    "replication_by_rank.tsv",
    "cell type and group of its calls. There are up to ten groups, the strongest first",
    [
        columns.CELL_TYPE,
        Column("first_rank", "integer", "the `rank` of the group's strongest call"),
        Column("last_rank", "integer", "the `rank` of its weakest"),
        *_RATES,
    ],
)

TABLES = [LEADS, SUMMARY, BY_RANK]


class ReplicateRecord(Record):
    """`replicate.json`."""

    lookup: NotRequired[LookupRecord]
    """Without calls, nothing is looked up."""
    notes: list[str]
    """What to keep in mind when reading the rates."""


class Replication(FollowUp[ReplicateRecord]):
    """The outcome of `replicate`."""

    pairs = FrameOf(LEADS)
    """A row per call."""
    summary = FrameOf(SUMMARY)
    """A row per cell type."""
    by_rank = FrameOf(BY_RANK)
    """The summary's rates for groups of each cell type's calls, the strongest first."""
