"""A column of the cell table as labels or as a covariate, and its value in each sample."""

import logging

import numpy as np
import pandas as pd

from cellqtl.errors import InputError, examples, missing_name
from cellqtl.io.cells import Cells
from cellqtl.io.cells.cell_table import is_quantity
from cellqtl.io.covariate_codes import MISSING_LEVELS, without_codes
from cellqtl.io.table_layout import MISSING, column_key

logger = logging.getLogger(__name__)


def as_spelt(cells: Cells, name: str) -> str:
    """The column's name as the cells spell it. In a `--cell-table`, case and punctuation may differ."""
    alike = [column for column in cells.from_table if column_key(column) == column_key(name)]
    return alike[0] if len(alike) == 1 and name not in cells.obs.columns else name


def find_column(cells: Cells, name: str) -> str:
    """The name, `as_spelt`, of a column that every file has whole."""
    name = as_spelt(cells, name)
    for source, present in cells.columns_of.items():
        if name not in present:
            raise missing_name(name, "column", f"the cell table (obs) of {source}", present)
    if name in cells.doubtful_columns and name not in cells.from_table:
        raise InputError(
            f"The column {name!r} may have lost its values: {cells.doubtful_columns[name]}. Copy it again or, if "
            "it is whole, remove the unused categories and write it again."
        )
    return name


def spelling(value: object) -> str:
    if isinstance(value, bytes):
        value = value.decode()
    # One missing value is enough to turn a column of whole numbers into floats.
    if isinstance(value, float | np.floating) and float(value).is_integer():
        value = int(value)
    return str(value).strip()


def as_text(column: pd.Series) -> pd.Categorical:
    """The column as text with sorted categories. Blanks become missing."""
    codes, distinct = pd.factorize(column)
    spellings = pd.Index([spelling(value) for value in np.asarray(distinct)], dtype=object)
    names = pd.Index(sorted(set(spellings) - {""}), dtype=object)
    return pd.Categorical.from_codes(np.append(names.get_indexer(spellings), -1)[codes], names)


def label_column(cells: Cells, name: str, *, as_given: bool) -> pd.Categorical:
    """A column of donors, runs, cell types or conditions, as text."""
    labels = as_text(cells.obs[name])
    if not as_given and (codes := [level for level in labels.categories if level.lower() in MISSING_LEVELS]):
        message = "In the column %r of %s, %s is read as missing. If it is a real name, add --as-given."
        logger.warning(message, name, cells.name, examples(codes))
        labels = labels.remove_categories(codes)
    return labels


def _table_column(cells: Cells, name: str) -> pd.Series:
    """A cell table's column as numbers if it is all numbers, or else as categories."""
    if (numbers := cells.from_table[name]) is not None:
        return pd.Series(numbers)
    text = as_text(cells.obs[name])
    text = text.remove_categories([level for level in text.categories if level.lower() in MISSING])
    words = [level for level in text.categories if not is_quantity(level)]
    # One stray word must not turn ages into a factor with a level for every age.
    if 2 * len(words) < len(text.categories) and not any(level.isdecimal() for level in words):
        fault = examples(words) if words else "unclear decimal marks, or words in rows that match no cell"
        raise InputError(
            f"The covariate {name!r} of the cells is mostly numbers, but has {fault}. "
            "Write plain numbers with one decimal mark or, if it is categorical, start all its levels with a letter."
        )
    return pd.Series(text)


def covariate_column(cells: Cells, name: str, *, as_given: bool) -> pd.Series:
    """A covariate's value in each cell, as numbers or as categories."""
    column = _table_column(cells, name) if name in cells.from_table else cells.obs[name].infer_objects()
    if not pd.api.types.is_numeric_dtype(column):
        column = pd.Series(as_text(column))
    return column if as_given else without_codes(column, name, cells.name)


def by_sample(column: pd.Series, sample_of_cell: np.ndarray, n_samples: int) -> pd.DataFrame:
    """For each sample: the column's `value`, whether it `varies` among the cells, and whether it `has_gaps`.

    A number's value is its mean over the cells that have one. Text and categories, even numbered ones, give a string.
    The value is missing if no cell has one. Cells whose sample is -1 take no part.
    """
    is_number, in_sample = pd.api.types.is_numeric_dtype(column), sample_of_cell >= 0
    if is_number:
        numbers = column.to_numpy(float, na_value=np.nan)
    else:
        text = as_text(column)
        numbers = np.where(text.codes >= 0, text.codes, np.nan)
    known = pd.Series(numbers[in_sample]).where(np.isfinite)
    found = known.groupby(sample_of_cell[in_sample]).agg(["min", "max", "mean", "count", "size"])
    found = found.reindex(range(n_samples))
    varies = found["min"] < found["max"]
    # The mean of equal numbers can differ from them by rounding.
    value = (
        found["mean"].where(varies, found["min"]) if is_number else found["min"].map(dict(enumerate(text.categories)))
    )
    return pd.DataFrame({"value": value, "varies": varies, "has_gaps": found["count"] < found["size"]})
