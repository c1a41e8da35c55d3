"""Numbers and words in a covariate that are codes, and not quantities: missing values, and the numbers of batches."""

import logging
import re

import numpy as np
import pandas as pd

from cellqtl.errors import examples
from cellqtl.io.table_layout import MISSING

logger = logging.getLogger(__name__)

R_MISSING_INTEGER = -(2**31)
"""What R's integer NA becomes in a binary file, or through rpy2."""
NEGATIVE_CODES = (-9, -99, -999, -9999, R_MISSING_INTEGER)
_POSITIVE_CODES = (999, 9999)
MISSING_LEVELS = (*MISSING, ".", *map(str, NEGATIVE_CODES))
_SEX = re.compile(r"(.* )?(sex|gender)")
_CASE_OR_CONTROL = re.compile(r"pheno|phenotype|affection|case control")
_PLINK_MISSING_LEVEL = "NONE"
_COMMON_LEVEL = 0.2
_BATCH_WORD = "(run|lane|pool|plate|well|chip|flow ?cell|library|site|center|centre|cohort|experiment)"
_LAB_STEP = (  # "x" is what is left of 10x
    "(x|chromium|seq|sequencing|rna|dna|gex|sample|sampling|prep|capture|processing|extraction|collection|culture|"
    "differentiation|genotyping|study|recruitment|assessment|clinical)"
)
_BATCH = re.compile(f"(.*batch|(({_LAB_STEP}|{_BATCH_WORD}) )*{_BATCH_WORD})( ?(id|no|nr|num|number|code|index))?")
_AMOUNT = re.compile(  # n_batch, cells_per_batch, age_at_batch
    r"(n|num|number|mean|median|total|size|age|cells|reads|umis|donors|samples|hours|days|years) .*"
    r"|.* (per|in|at|of|to|from|since|before|after) .*"
)


def without_codes(column: pd.Series, name: str, source: object) -> pd.Series:
    """The covariate with NaN for other tools' missing values, and as text if its numbers name batches.

    `name` is the covariate's, and `source` is how the warnings refer to its file.
    """
    distinct = pd.Series(np.asarray(column.dropna().unique()))
    is_numeric = pd.api.types.is_numeric_dtype(column)
    if is_numeric:
        codes = _missing_numbers(distinct.to_numpy(np.float64), name)
    else:
        codes = [level for level in distinct if str(level).strip().lower() in MISSING_LEVELS]
    column = _read_as_missing(column, codes, name, source)
    distinct = distinct[~distinct.isin(codes)]
    # With two levels, a slope and an indicator are the same model.
    if is_numeric and names_batches(name) and len(distinct) > 2 and _look_like_batches(column.dropna()):
        logger.warning(
            "The numbers in the covariate %r of %s are read as %d batches. If they are a quantity, rename it or add "
            "--as-given.",
            *(name, source, len(distinct)),
        )
        return column.map({number: str(int(number)) for number in distinct}).astype(object)
    return column


def without_plink_codes(column: pd.Series, name: str, source: object, *, is_plink2: bool) -> pd.Series:
    """A column of a PLINK file, with NaN for a phenotype of 0 and for PLINK 2's level NONE.

    In other files these are values like any other.
    """
    if _CASE_OR_CONTROL.fullmatch(_words(name)) and _is_one_or_two(set(column.dropna()) - {*NEGATIVE_CODES}):
        return _read_as_missing(column, [0] if (column == 0).any() else [], name, source)
    # A NONE that many donors have is a level, as beside LIGHT and HEAVY.
    if is_plink2 and 0 < (column == _PLINK_MISSING_LEVEL).mean() < _COMMON_LEVEL:
        return _read_as_missing(column, [_PLINK_MISSING_LEVEL], name, source)
    return column


def negative_codes(values: np.ndarray, *, near: float) -> list[int]:
    """The codes for a missing value, such as -9, that are among these values.

    A code counts as a measurement if the other values are rounded and one reaches `near` times the code.
    """
    measured = values[~np.isin(values, NEGATIVE_CODES)]
    # Where values have many decimals, none is exactly -9 by chance.
    is_rounded = np.allclose(measured, measured.round(3), rtol=1e-7, atol=0)
    return [code for code in NEGATIVE_CODES if code in values and not (is_rounded and (measured <= code * near).any())]


def _read_as_missing(column: pd.Series, codes: list[int] | list[str], name: str, source: object) -> pd.Series:
    if not codes:
        return column
    logger.warning(
        "In the covariate %r of %s, %s is read as missing. If it is a real value, add --as-given.",
        *(name, source, examples(codes)),
    )
    return column.mask(column.isin(codes))


def _look_like_batches(numbers: pd.Series) -> bool:
    """Whether the numbers are whole, and at least half of them occur more than once."""
    return bool((numbers % 1 == 0).all() and numbers.duplicated(keep=False).mean() >= 0.5)


def _is_one_or_two(values: set[float]) -> bool:
    """Whether the values are PLINK's 1 and 2 for sex or case status, with at most its 0 and 9 for missing."""
    return {1, 2} <= values <= {0, 1, 2, 9}


def names_batches(name: str) -> bool:
    """Whether a column's name says that its values are batches, as `pool`, `SeqBatch` and `lane_id` do."""
    return bool(_BATCH.fullmatch(_words(name))) and not _AMOUNT.fullmatch(_words(name))


def _words(name: str) -> str:
    """The words of a name, in lower case: `SeqBatch_2` gives `seq batch`."""
    return " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)).lower()


def _missing_numbers(distinct: np.ndarray, name: str) -> list[int]:
    """The codes for a missing value that stand apart from the measurements. Among -12, -8 and 3, a -9 does not."""
    others = distinct[~np.isin(distinct, NEGATIVE_CODES + _POSITIVE_CODES)]
    codes = negative_codes(distinct, near=0.5)
    if not names_batches(name):
        codes += [code for code in _POSITIVE_CODES if len(others) and (np.abs(others) < code / 5).all()]
    if _SEX.fullmatch(_words(name)) and _is_one_or_two(set(others)):
        codes += [0, 9]
    if _CASE_OR_CONTROL.fullmatch(_words(name)) and _is_one_or_two(set(others)):
        codes += [9]
    return [code for code in codes if code in distinct]
