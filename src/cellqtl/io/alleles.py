"""The letters of alleles."""

_COMPLEMENT = str.maketrans("ACGT", "TGCA")


def other_strand(allele: str) -> str:
    """The reverse complement of an allele."""
    return allele.translate(_COMPLEMENT)[::-1]
