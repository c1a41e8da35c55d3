"""What `trans` writes and returns."""

from typing import TypedDict

from cellqtl.followup.outcome import FollowUp, FrameOf
from cellqtl.results import columns
from cellqtl.results.record import Record
from cellqtl.results.table import Column, Table

PAIRS = Table(
    "trans_pairs.tsv.gz",
    "cell type, variant and distant gene whose `p_nominal` is at most `--threshold`",
    [
        columns.CELL_TYPE,
        columns.GENE_ID,
        *columns.VARIANT,
        columns.FREQUENCY,
        columns.BETA,
        columns.SE,
        columns.P_NOMINAL.meaning_here("`p_robust` under the mixed model; the plain t test's under `lm` and `pearson`"),
        Column("p_robust", "number", "the p-value that allows for sparse genes; never smaller than `p_nominal`"),
        Column("p_bonferroni", "number", "`p_robust` times the cell type's number of tests"),
        columns.Q.meaning_here(
            "Benjamini-Hochberg over those tests. Pairs that are not written count as p = 1, which can only raise it"
        ),
        Column(
            "is_significant", "boolean", "whether `p_bonferroni`, or `q` with `--correction bh`, is at most `--alpha`"
        ),
        columns.GENE_NAME,
        Column("gene_chrom", "text", "the gene's chromosome"),
        Column("gene_tss", "integer", "the gene's transcription start site"),
    ],
)

SIGNIFICANT = Table("trans_significant.tsv", "pair of `trans_pairs.tsv.gz` that is significant", PAIRS.columns)

TABLES = [PAIRS, SIGNIFICANT]


class TransCounts(TypedDict, total=False):
    """What was tested and found in one cell type."""

    n_genes: int
    n_sparse_genes: int
    """Left out by `--max-zeros`."""
    n_variants: int
    n_tests: int
    n_pairs: int
    """Written to `trans_pairs.tsv.gz`."""
    n_significant: int


class TransRecord(Record):
    """`trans.json`."""

    cell_types: dict[str, TransCounts]


class Trans(FollowUp[TransRecord]):
    """The outcome of `trans`. Its tables are read when they are first used."""

    pairs = FrameOf(PAIRS, lazy=True)
    """Every pair whose nominal p-value passes the threshold."""
    significant = FrameOf(SIGNIFICANT, lazy=True)
    """The pairs that are significant after the correction."""
