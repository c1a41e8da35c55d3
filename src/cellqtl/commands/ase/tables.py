"""What `ase` writes."""

from cellqtl.results import columns
from cellqtl.results.record import Record
from cellqtl.results.table import Column, Table

IMBALANCE = Table(
    "ase.tsv",
    "call: a gene in one cell type. The variant is its lead",
    [
        columns.CELL_TYPE,
        *columns.GENE_AND_VARIANT,
        columns.BETA.meaning_here("the lead's effect in the run"),
        columns.BORROWED_EFFECT,
        Column(
            "status",
            "text",
            "`tested`, or the reason why not. `no_counts_for_cell_type`: the counts' `cell_type` column lacks this "
            "one. `not_in_annotation`: the gene is absent, ambiguous, or elsewhere than in the run. "
            "`lead_not_in_genotypes`, `lead_alleles_differ`: the phased files lack the lead's position, or its "
            "alleles. `ambiguous_strand`: an A/T or C/G lead, while some other lead is on the opposite strand. "
            "`no_heterozygous_donors`, `no_reads`: nobody is heterozygous at the lead, or those donors have no reads "
            "in the gene. `only_shared_sites`, `no_phased_sites`, `only_doubtful_sites`: every site is in another "
            "gene too, has no phase with the lead, or looks homozygous. `too_few_donors`: fewer than `--min-donors`",
        ),
        Column("n_heterozygous", "integer", "the donors with allele counts who are heterozygous at the lead"),
        Column(
            "n_donors",
            "integer",
            "those of them with usable reads. `NA` in a cell type that lacks some of the donors with allele counts, "
            "where it would give away their genotypes",
        ),
        Column("n_sites", "integer", "the heterozygous sites that were used"),
        Column("effect_reads", "integer", "their reads from haplotypes with the lead's `effect_allele`"),
        Column("other_reads", "integer", "their reads from haplotypes with its `other_allele`"),
        Column("effect_share", "number", "the fitted share of expression from the haplotype with `effect_allele`"),
        Column("p_ase", "number", "the two-sided p-value of `--test`"),
        Column("p_lrt", "number", "the p-value of WASP's likelihood ratio test"),
        Column("q", "number", "`p_ase`, corrected by the `adaptive` method over the cell type's tested genes"),
        Column(
            "same_sign",
            "boolean",
            "whether `effect_share` is above 0.5 for a positive `beta`, or below it for a negative one. An untested "
            "gene has `NA`, which cellqtl reads as false",
        ),
        Column("replicates", "boolean", "`q` is below `--fdr`, and the share and the test point the way of `beta`"),
    ],
)

TABLES = [IMBALANCE]


class AseRecord(Record):
    """`ase.json`."""

    builds: dict[str, str | None]
    """The genome build of the `genes` and of the phased `genotypes`, where their files show it."""
    counts: dict[str, float]
    """How many allele counts there were and why some were not used, and the reference allele's share of reads."""
