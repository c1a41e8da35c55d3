"""What a run's record says about its genotype files."""

from typing import TypedDict


class GenotypeNotes(TypedDict):
    """What was found and done while the genotype files were read: the `genotypes` entry of `run.json`."""

    formats: list[str]
    """The formats that were read, among "PLINK 1", "PLINK 2", "BGEN" and "VCF"."""
    ref_is_provisional: bool
    """Whether the other allele of some variant may not be the reference genome's."""
    plink_chromosome_codes: bool
    """Whether chromosomes 23 to 26 were read as X, Y and MT."""
    haploid_dosages_doubled: bool
    """Whether some donors' dosages on X, Y or MT ran from 0 to 1, and were doubled."""
    n_variants: int
    """Variants with a position, each ALT allele of a site counted as one."""
    records_by_field: dict[str, int]
    """How many VCF or BGEN records had calls taken from each of DS, GP and GT."""
    multiallelic_sites_split: int
    """Sites that became one variant for each ALT allele."""
    unplaced_variants_skipped: int
    """Variants at position 0 or below."""
    ids_replaced: int
    """Variants whose ID was missing or not unique, and became chrom:pos:other:effect."""
    repeated_variants: int
    """Variants with the position and alleles of an earlier one, whose ID also got a number."""
    absent_donors_by_file: dict[str, int]
    """For each file that lacks donors whom other files have, how many it lacks."""
