"""What `finemap` writes and returns."""

from cellqtl.followup.outcome import FollowUp, FrameOf
from cellqtl.results import columns
from cellqtl.results.record import Record
from cellqtl.results.table import Column, Table

_ID_AND_POSITION, _ALLELES = columns.VARIANT[:3], columns.VARIANT[3:]
_PIP = Column("pip", "number", "the probability that the variant is causal, over all of the gene's effects")

CREDIBLE_SETS = Table(
    "credible_sets.tsv",
    "variant of a credible set",
    [
        columns.CELL_TYPE,
        columns.GENE_ID,
        Column("credible_set", "integer", "the set's number within the call, from 1, strongest first"),
        *_ID_AND_POSITION,
        _PIP,
        *_ALLELES,
        Column("purity", "number", "the smallest absolute correlation between two of the set's whitened genotypes"),
    ],
)

VARIANTS = Table(
    "finemap_variants.parquet",
    "call and tested variant",
    [
        columns.CELL_TYPE,
        columns.GENE_ID,
        *columns.VARIANT,
        columns.FREQUENCY,
        columns.BETA.meaning_here("the variant's effect when it is tested alone, as in the run"),
        columns.SE,
        _PIP,
        Column("log_bf", "numbers", "its natural log Bayes factor under the effect of set 1, of set 2, and so on"),
    ],
)

TABLES = [CREDIBLE_SETS, VARIANTS]


class FinemapRecord(Record):
    """`finemap.json`."""

    n_egenes: int
    n_sets: int
    not_converged: list[str]
    n_egenes_with_sets: int


class Finemapped(FollowUp[FinemapRecord]):
    """The outcome of `finemap`."""

    credible_sets = FrameOf(CREDIBLE_SETS)
    """A row per variant of a credible set."""
