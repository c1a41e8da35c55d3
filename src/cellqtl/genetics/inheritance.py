"""Which chromosomes are diploid in everyone. Both functions take a key from `chromosome_key`."""


def is_autosome(key: str) -> bool:
    """True for numbered chromosomes; PLINK's 0 means unplaced."""
    return key.isdecimal() and int(key) > 0


def hwe_applies(key: str) -> bool:
    """False where haploid calls, counted as homozygous, would fail the Hardy-Weinberg test."""
    return key not in ("X", "Y", "MT")
