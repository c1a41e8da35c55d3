"""Reads known covariates, with the samples in the rows or in the columns."""

import logging
import re
import unicodedata
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from cellqtl.errors import InputError, examples
from cellqtl.io.covariate_codes import without_plink_codes
from cellqtl.io.samples import DONOR, SAMPLE
from cellqtl.io.table_layout import MISSING, column_key, is_value
from cellqtl.io.tables import MISSING_NUMBER, Table, read_table, require_unique, write_table

logger = logging.getLogger(__name__)

_ID_KEYS = {
    column_key(name): level
    for level, names in [("sample", SAMPLE), ("donor", DONOR), (None, ["id", "iid"])]
    for name in names
}
_ROW_NAME_KEYS = {*_ID_KEYS, "fid"}
# 1,234.5 and 12%; (1.5) and 1.5- for negatives
_FORMATTED_NUMBER = re.compile(r"[(+\N{MINUS SIGN}-]?(\d{1,3}([.,'\s]\d{3})+|\d+)([.,]\d+)? ?[%)-]?")
_NUMBER_WITH_UNIT = re.compile(r"\W{0,2}\d[\d.,]*\s?[A-Za-z]*\W?")  # 45 years, 24h, <5
_MOST_NUMERIC_LEVELS = 10


def read_covariates(path: Path, *, names: Collection[str], as_given: bool = False) -> pd.DataFrame:
    """A row per sample or donor and a column per covariate: float64 if numeric, else text with None for missing.

    `names` are the study's sample and donor names. The side of the table that holds them has the IDs. The index is
    named `sample` or `donor` if the header says which they are. Unless `as_given`, PLINK's own codes for a
    missing value are read as missing in a file with an `IID` column.
    """
    table = read_table(path, known_columns=_ID_KEYS)
    table.require_rows()
    if _starts_with_plink_row(table, names):
        numbered = [f"covariate_{number}" for number in range(1, table.width - 1)]
        table = replace(table.without_header(), layout=replace(table.layout, header=["FID", "IID", *numbered]))
    table, id_column = _with_ids_in_rows(table, set(names))
    ids = table.labels(id_column, "ID")
    require_unique(ids, "ID", path)

    header = table.header
    is_plink = "iid" in map(column_key, header)
    # Row numbers, PLINK's family and parents, and a second ID column name the rows; they do not describe them.
    skipped_keys = _ROW_NAME_KEYS | {"sid", "pat", "mat"} if is_plink else _ROW_NAME_KEYS
    kept = [
        column
        for column, name in enumerate(header)
        if column != id_column and (column > 0 or name) and column_key(name) not in skipped_keys
    ]
    if not kept:
        raise InputError(f"{path} has IDs but no covariates: its header is {examples(header)}. Add some, or omit it.")
    require_unique([header[column] for column in kept], "covariate", path)
    index = pd.Index(ids, name=_ID_KEYS.get(column_key(header[id_column])))
    covariates = pd.DataFrame({header[column]: _values(table, column) for column in kept}, index=index)
    if is_plink and not as_given:
        is_plink2 = header[0].upper() in ("#FID", "#IID")
        for name in covariates.columns:
            covariates[name] = without_plink_codes(covariates[name], name, path, is_plink2=is_plink2)
    return covariates


def write_covariates(covariates: pd.DataFrame, path: Path) -> None:
    """Write covariates indexed by sample, renaming what `read_covariates` would take for an ID, a number or NA."""
    columns = {"sample": covariates.index.to_series()}
    for name, values in covariates.items():
        is_text = not pd.api.types.is_numeric_dtype(values)
        if is_text and not all(level[0].isalpha() and not _is_number_or_missing(level) for level in set(values)):
            values = "level_" + values
        columns[f"covariate_{name}" if column_key(str(name)) in _ROW_NAME_KEYS else str(name)] = values
    write_table(pd.DataFrame(columns), path)


def _is_number_or_missing(text: str) -> bool:
    return is_value(text) or text.lower() in MISSING_NUMBER


def _starts_with_plink_row(table: Table, names: Collection[str]) -> bool:
    """Whether the header is really a row of FID, IID and numbers, as PLINK 1.9 writes its PCs and takes covariates."""
    has_numbers = table.width >= 3 and all(map(is_value, table.header[2:]))
    if not has_numbers or column_key(table.header[0]) in ("", *_ROW_NAME_KEYS):
        return False
    # A header of numbered samples also looks like a row, but holds more of their names than the second column.
    in_column, in_header = (len(set(names).intersection(cells)) for cells in (table.text(1), table.header[2:]))
    return in_column > max(in_header, min(len(names), len(table)) / 2)


def _with_ids_in_rows(table: Table, names: set[str]) -> tuple[Table, int]:
    """The table with a row per sample or donor, transposed if need be, and its column of IDs."""
    header = table.header
    labelled = [column for column, name in enumerate(header) if column_key(name) in _ID_KEYS]
    n_matches = {column: len(names.intersection(table.text(column))) for column in [*labelled, 0]}
    if not any(n_matches.values()) and names.isdisjoint(header):
        n_matches = {column: len(names.intersection(table.text(column))) for column in range(table.width)}
    has_row_numbers = not header[0] and all(map(str.isdecimal, table.text(0)))

    def preference(column: int) -> tuple[bool, int, bool]:
        """Row numbers go last, as they may equal numeric sample names by chance. In a tie, samples beat donors."""
        is_row_numbers = has_row_numbers and column == 0
        is_of_samples = _ID_KEYS.get(column_key(header[column])) == "sample"
        return n_matches[column] > 0 and not is_row_numbers, n_matches[column], is_of_samples

    column = max(n_matches, key=preference)
    in_rows, in_header = n_matches[column], len(names.intersection(header[1:]))
    if in_rows == in_header:
        raise InputError(
            f"{'Both sides' if in_rows else 'Neither side'} of {table.path} can be matched to the study's samples or "
            f"donors ({examples(sorted(names))}): its header has {examples(header[1:])} and its first column has "
            f"{examples(table.text(0))}. Put those names on one side, and the covariates' names on the other."
        )
    if in_header > in_rows:
        return table.transposed(), 0
    if header[column] in names:
        raise InputError(f"{table.path} has no header: it starts with {examples(header)}. Add one with the names.")
    return table, column


def _values(table: Table, column: int) -> np.ndarray:
    """One covariate, as numbers or else as levels."""
    try:
        values = table.numbers([column])[:, 0]
    except InputError as error:
        if _is_meant_as_numbers(table.text(column)):
            raise InputError(f"{error} If the covariate is categorical, start all its levels with a letter.") from None
        return _levels(table, column)
    table.require(column, ~np.isinf(values), "is infinite. Correct it, or write NA if it is missing.")
    return values


def _is_meant_as_numbers(cells: list[str]) -> bool:
    """Whether a column is mostly numbers. One stray word must not turn ages into a factor with a level per age."""
    present = [cell for cell in cells if cell.lower() not in (*MISSING_NUMBER, "-9")]
    n_numbers = sum(is_value(cell) or bool(_FORMATTED_NUMBER.fullmatch(cell)) for cell in present)
    number_like_levels = {cell for cell in present if is_value(cell) or _NUMBER_WITH_UNIT.fullmatch(cell)}
    return 2 * n_numbers >= len(present) or len(number_like_levels) > _MOST_NUMERIC_LEVELS


def _levels(table: Table, column: int) -> np.ndarray:
    cells = [unicodedata.normalize("NFC", cell) for cell in table.text(column)]
    levels = {cell for cell in cells if cell.lower() not in MISSING}
    if len({unicodedata.normalize("NFKC", level).lower().rstrip(".") for level in levels}) < len(levels):
        logger.warning(
            "Covariate %r in %s has levels that differ only in case or spelling, and are kept apart: %s.",
            *(table.header[column], table.path, examples(sorted(levels, key=str.lower), 10)),
        )
    return np.array([cell if cell in levels else None for cell in cells], dtype=object)
