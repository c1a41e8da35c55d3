"""What `effects` writes and returns."""

from cellqtl.followup.outcome import FollowUp, FrameOf
from cellqtl.results import columns
from cellqtl.results.record import Record
from cellqtl.results.table import Column, Table

EFFECTS = Table(
    "effects.tsv",
    "call's lead variant and mapped cell type",
    [
        Column("lead_cell_type", "text", "the cell type in which the gene was called with this lead"),
        *columns.GENE_AND_VARIANT,
        columns.CELL_TYPE.meaning_here("the cell type in which the effect was measured"),
        Column(
            "status",
            "text",
            "`estimated`; `low_expression` (fewer than 10 non-zero samples beyond the covariates); `no_genotypes` (the "
            "variant is constant or poorly called there); `rare_allele` (so few donors may all lack the minor allele); "
            "or `unbounded` (the fold change is beyond 2^10, or cannot be told apart from the covariates)",
        ),
        Column("log2_afc", "number", "log2 of a chromosome's expression with the effect allele over that without"),
        columns.SE,
        Column("df", "number", "the degrees of freedom for a t interval"),
    ],
)

TABLES = [EFFECTS]


class Effects(FollowUp[Record]):
    """The outcome of `effects`."""

    effects = FrameOf(EFFECTS)
    """A row per call's lead and cell type."""
