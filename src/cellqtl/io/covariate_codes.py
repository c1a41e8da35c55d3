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
_CODED_ONE_OR_TWO = re.compile(r"(.* )?(sex|gender)|pheno|phenotype|affection|case control")
_BATCH = re.compile(
    r"(.*batch|(.* )?(run|lane|pool|plate|well|chip|flow ?cell|library|site|center|centre|cohort|experiment))"
    r"( ?(id|no|nr|num|number|code|index))?"
)
_AMOUNT = re.compile(r"(n|num|number) .*|.* (per|in) .*")  # n_batch, cells_per_pool


def decoded(column: pd.Series, name: str, source: object) -> pd.Series:
    """The covariate with NaN for other tools' missing values, and as text if its numbers name batches."""
    distinct = pd.Series(np.asarray(column.dropna().unique()))
    is_numeric = pd.api.types.is_numeric_dtype(column)
    if is_numeric:
        codes = _missing_numbers(distinct.to_numpy(np.float64), name)
    else:
        codes = [level for level in distinct if str(level).strip().lower() in MISSING_LEVELS]
    if codes:
        logger.warning(
            "In the covariate %r of %s, %s is read as missing. If it is a real value, add --as-given.",
            *(name, source, examples(codes)),
        )
        column, distinct = column.mask(column.isin(codes)), distinct[~distinct.isin(codes)]
    # With two levels, a slope and an indicator are the same model.
    if is_numeric and names_batches(name) and len(distinct) > 2 and (distinct % 1 == 0).all():
        return column.map({number: str(int(number)) for number in distinct}).astype(object)
    return column


def names_batches(name: str) -> bool:
    """Whether a column's name says that its values are batches, as `pool`, `SeqBatch` and `lane_id` do."""
    return bool(_BATCH.fullmatch(_words(name))) and not _AMOUNT.fullmatch(_words(name))


def _words(name: str) -> str:
    return " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)).lower()


def _missing_numbers(distinct: np.ndarray, name: str) -> list[int]:
    """The codes that stand apart from a column's measurements. Among -12, -8 and 3, a -9 is one of them."""
    others = distinct[~np.isin(distinct, NEGATIVE_CODES + _POSITIVE_CODES)]
    # Where values have many decimals, none is exactly -9 by chance.
    is_rounded = np.allclose(others, others.round(3), rtol=1e-7, atol=0)
    codes = [code for code in NEGATIVE_CODES if not (is_rounded and (others <= code / 2).any())]
    if not names_batches(name):
        codes += [code for code in _POSITIVE_CODES if len(others) and (np.abs(others) < code / 5).all()]
    if _CODED_ONE_OR_TWO.fullmatch(_words(name)) and {1, 2} <= set(others) <= {0, 1, 2, 9}:
        codes += [0, 9]
    return [code for code in codes if code in distinct]
