"""One spelling for chromosome names, so that files from different sources can be joined."""

from collections.abc import Mapping

import pandas as pd

# PLINK lists the pseudoautosomal regions apart, at their positions on X; annotations put their genes on X.
_NAMES_OF_PAR = ("25", "XY", "PAR1", "PAR2")
_SYNONYMS = {"M": "MT"} | dict.fromkeys(_NAMES_OF_PAR, "X")
PLINK_CODES = {"23": "X", "24": "Y", "25": "X", "26": "MT"}
"""What PLINK's numbers mean in a human study. In cattle, sheep, dogs, chickens and zebrafish they are autosomes."""
_MITOCHONDRIAL_LENGTH = 20_000
_NEVER_PSEUDOAUTOSOMAL = range(3_000_000, 88_000_000)  # arrays list the region transposed to Y, at 88 Mb, as 25 too
_ENSEMBL_ANIMAL_GENE = r"ENS[A-Z]{3}G\d"


def chromosome_key(name: str, *, plink_codes: bool = True) -> str:
    """The name by which chromosomes are matched: `chr1` and `1` give `1`; `chrX` and PLINK's `23` give `X`."""
    key = _bare(name).removesuffix(".0")  # pandas writes 1 as 1.0 in a column with gaps
    key = str(int(key)) if key.isdecimal() else _SYNONYMS.get(key, key)
    return PLINK_CODES.get(key, key) if plink_codes else key


def names_par(name: str) -> bool:
    """Whether this is one of PLINK's names for the pseudoautosomal regions."""
    return _bare(name) in _NAMES_OF_PAR


def _bare(name: str) -> str:
    return name.strip().upper().removeprefix("CHR")


def chromosome_keys(names: pd.Series, *, plink_codes: bool) -> pd.Series:
    """The `chromosome_key` of each name."""
    return names.map({name: chromosome_key(name, plink_codes=plink_codes) for name in names.unique()})


def chromosome_order(key: str) -> tuple[int, int, str]:
    """A sort key: numbered chromosomes by number, and the others after them by name."""
    return (0, int(key), "") if key.isdecimal() else (1, 0, key)


def has_plink_codes(variant_ends: Mapping[str, int], annotation: pd.DataFrame | None) -> bool:
    """Whether 23 to 26 stand for X, Y and MT in a study. They do unless its genotypes or genes show them as autosomes.

    `variant_ends` has the genotypes' last position, or 0, for each chromosome as they name it.
    """
    variants = {chromosome_key(name, plink_codes=False): end for name, end in variant_ends.items()}
    if _goes_past_human(variants) or variants.get("25", 0) in _NEVER_PSEUDOAUTOSOMAL or {"24", "X"} <= set(variants):
        return False
    if annotation is None:
        return True
    keys = chromosome_keys(annotation["chrom"], plink_codes=False)
    genes = {str(key): end for key, end in annotation["end"].groupby(keys, observed=True).max().items()}
    if _goes_past_human(genes) or genes.get("25", 0) > _MITOCHONDRIAL_LENGTH:
        return False
    genes_on_23_or_24 = annotation["gene_id"][keys.isin(["23", "24"])]
    has_x_too = "X" in genes or {"23", "X"} <= set(variants)
    return genes_on_23_or_24.empty or not (has_x_too or genes_on_23_or_24.str.match(_ENSEMBL_ANIMAL_GENE).any())


def _goes_past_human(ends: Mapping[str, int]) -> bool:
    """Whether there is a chromosome above 26, or one numbered 26 that is too long for the mitochondrion."""
    return ends.get("26", 0) > _MITOCHONDRIAL_LENGTH or any(key.isdecimal() and int(key) > 26 for key in ends)
