"""Names of alleles, genotypes and variants that fit in a figure."""

import pandas as pd

_LONGEST_ALLELE = 6


def shortened(text: str, most: int) -> str:
    """The text without its middle, if it is too long."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"


def allele_names(variant: pd.Series) -> tuple[str, str]:
    """The other allele and the effect allele. A long one is cut, and followed by its length."""
    other, effect = (
        allele if len(allele) <= _LONGEST_ALLELE else f"{allele[:2]}…{len(allele)}"
        for allele in map(str, variant[["other_allele", "effect_allele"]])
    )
    return (other, effect) if other != effect else ("other", "effect")


def genotype_names(variant: pd.Series) -> list[str]:
    """The genotypes with 0, 1 and 2 copies of the effect allele. With long alleles, each takes two lines."""
    other, effect = allele_names(variant)
    slash = "/" if max(len(other), len(effect)) <= 3 else "/\n"
    return [other + slash + other, other + slash + effect, effect + slash + effect]


def describe_variant(variant: pd.Series, chromosome: str) -> str:
    alleles = []
    for role, name in zip(("other", "effect"), allele_names(variant), strict=True):
        allele = str(variant[f"{role}_allele"])
        alleles.append(f"{role} allele {shortened(allele, 24)}" + ("" if name in (allele, role) else f" ({name})"))
    return f"{shortened(variant['variant_id'], 44)} at chr{chromosome}:{variant['pos']:,}; {alleles[1]}, {alleles[0]}"
