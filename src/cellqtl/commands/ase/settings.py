"""The settings of `ase`."""

from pathlib import Path
from typing import Literal

from cellqtl.settings.base import EGeneSettings, Group, Paths, option


class AseSettings(EGeneSettings):
    """Test a run's eQTLs for allele-specific expression."""

    allele_counts: Paths = option(
        Group.FILES, "reads by allele, from ASEReadCounter or WASP: DONOR.tsv, or with a donor column", min_length=1
    )
    genotypes: Paths = option(
        Group.FILES, "phased VCF or BCF, with the lead variants and the counted sites", min_length=1
    )
    genes: Path | None = option(Group.FILES, "the annotation (default: the run's)", None)
    regions: Literal["exons", "body"] = option(
        Group.VARIANTS, "where a gene's sites lie; a gene without annotated exons uses its body", "exons"
    )
    test: Literal["swap", "lrt"] = option(
        Group.MODEL,
        "swap donors' haplotypes (exact), or WASP's likelihood ratio (liberal if sites share reads)",
        "swap",
    )
    min_donors: int = option(Group.MODEL, "the fewest heterozygous donors with reads that a gene is tested on", 5, ge=1)
    fdr: float = option(Group.SIGNIFICANCE, "the q-value below which an eQTL replicates", 0.1, gt=0, lt=1)
