"""What `coloc` writes and returns."""

from typing import NotRequired

from cellqtl.followup.outcome import FollowUp, FrameOf
from cellqtl.results import columns
from cellqtl.results.record import Record
from cellqtl.results.table import Column, Table

SIGNALS = Table(
    "coloc.tsv",
    "call, and one for each of its credible sets. The variant is the likeliest one under H4",
    [
        columns.CELL_TYPE,
        columns.GENE_ID,
        columns.GENE_NAME,
        Column("signal", "text", "`gene` for the call as a single signal, or `credible_set`"),
        Column("credible_set", "integer", "the set's number in `credible_sets.tsv`"),
        Column("n_variants", "integer", "the gene's tested variants"),
        Column("n_shared", "integer", "those that the GWAS has too. With none, the probabilities are `NA`"),
        Column("pp_h0", "number", "the probability that neither expression nor the trait has a causal variant"),
        Column("pp_h1", "number", "the probability that only expression has one"),
        Column("pp_h2", "number", "the probability that only the trait has one"),
        Column("pp_h3", "number", "the probability of two distinct causal variants"),
        Column("pp_h4", "number", "the probability of one causal variant for both"),
        Column("pp_h4_cautious", "number", "`pp_h4` with the smaller of `--cautious-p12` and `--p12`"),
        Column("colocalised", "boolean", "`pp_h4_cautious` is at least `--min-h4`, with no flag but `lead_missing`"),
        Column(
            "flag",
            "text",
            "`ok`, or some of these, joined by commas. `few_shared`: fewer than 10 variants are shared. "
            "`signal_missing`: `signal_covered` is below 0.5. `gwas_peak_missing`: a GWAS variant in the window that "
            "is not shared has p < 1e-5 and 100 times the likelihood of the best shared one. `gwas_p_floored`: a "
            "z-score in the window is only estimated, and a second variant has over 80% of the peak's; give standard "
            "errors. `lead_missing`: the GWAS lacks the gene's lead, or the set's likeliest variant",
        ),
        Column("signal_covered", "number", "the probability that the eQTL's causal variant is among the shared ones"),
        *columns.VARIANT,
        Column("variant_pp", "number", "the probability that the variant is the causal one, if H4 holds"),
        Column("eqtl_beta", "number", "its effect on expression per copy of `effect_allele`, when tested alone"),
        Column("gwas_beta", "number", "its effect on the trait, likewise"),
        Column(
            "direction",
            "text",
            "whether the allele that raises expression goes with a `higher` or a `lower` trait or risk; `NA` if the "
            "GWAS's allele or strand is unsure. It means something only under H4",
            can_be_missing=True,
        ),
    ],
)

TABLES = [SIGNALS]


class ColocRecord(Record):
    """`coloc.json`."""

    gwas: NotRequired[dict[str, object]]
    """How the GWAS was read and matched, and the prior of its effects. Without calls it is not read."""
    summary: list[str]
    """The sentences that the command prints and the report shows."""


class Colocalised(FollowUp[ColocRecord]):
    """The outcome of `coloc`."""

    signals = FrameOf(SIGNALS)
    """A row per call, and one for each of its credible sets."""
