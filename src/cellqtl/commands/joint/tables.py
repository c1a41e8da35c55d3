"""What `joint` writes and returns."""

from cellqtl.followup.outcome import FollowUp, FrameOf
from cellqtl.results import columns
from cellqtl.results.record import Record
from cellqtl.results.table import Column, Table

JOINT = Table(
    "joint.tsv",
    "gene that was tested in some cell type. The variant is the lead of `best_test`",
    [
        *columns.GENE_AND_VARIANT,
        Column("n_cell_types", "integer", "the number of cell types in which the gene was tested"),
        Column("p_joint", "number", "the p-value for an eQTL in at least one cell type. It does not say in which"),
        columns.Q.meaning_here("`p_joint`, corrected over the genes"),
        Column("is_egene", "boolean", "whether `q` is at most `--fdr`"),
        Column(
            "best_test",
            "text",
            "`shared` if the cell types' summed scores gave the strongest evidence, or else `cell_type`. It is not a "
            "test of whether the eQTL is shared",
        ),
        Column("p_shared", "number", "the gene-level p-value of the cell types' summed scores"),
        Column("best_cell_type", "text", "the cell type with the smallest `p_gene`"),
        Column("p_best_cell_type", "number", "that cell type's `p_gene`"),
    ],
)

TABLES = [JOINT]


class JointRecord(Record):
    """`joint.json`."""

    n_donors: int
    """The number of donors in all cell types together."""
    pi0: float
    notes: list[str]
    """Notes from the correction over genes."""


class Joint(FollowUp[JointRecord]):
    """The outcome of `joint`."""

    genes = FrameOf(JOINT)
    """A row per gene that was tested in some cell type."""
