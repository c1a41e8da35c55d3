"""What `conditional` writes and returns."""

from cellqtl.followup.outcome import FollowUp, FrameOf
from cellqtl.results import columns
from cellqtl.results.record import Record
from cellqtl.results.table import Column, Table

SIGNALS = Table(
    "conditional_signals.tsv",
    "call and independent signal. The variant is the signal's lead",
    [
        columns.CELL_TYPE,
        columns.GENE_ID,
        columns.GENE_NAME,
        Column("rank", "integer", "the order in which the gene's signals were found, from 1"),
        Column("n_signals", "integer", "how many signals the gene has"),
        *columns.VARIANT,
        columns.FREQUENCY,
        columns.TSS_DISTANCE,
        columns.BETA.meaning_here("the effect per copy of `effect_allele`, in one model with the gene's other leads"),
        columns.SE,
        columns.P_NOMINAL.meaning_here("the lead's p-value in that model"),
        columns.P_GENE.meaning_here(
            "the gene-level p-value that kept the signal, given the forward pass's other leads. `NA` for a "
            "borrowed call's variant"
        ),
    ],
)

TABLES = [SIGNALS]


class ConditionalRecord(Record):
    """`conditional.json`."""

    thresholds: dict[str, float]
    """By cell type: the largest gene-level p-value of a further signal."""


class Conditional(FollowUp[ConditionalRecord]):
    """The outcome of `conditional`."""

    signals = FrameOf(SIGNALS)
    """A row per call and signal."""
