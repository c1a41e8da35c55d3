"""One table of a study's cells: each file's own columns, and those of cell tables joined by barcode."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from cellqtl.errors import InputError, examples
from cellqtl.io.cells.source import Source
from cellqtl.io.table_layout import column_key, is_value
from cellqtl.io.tables import MISSING_NUMBER, Table, read_table, require_unique

logger = logging.getLogger(__name__)

_BARCODE_COLUMNS = ("barcode", "barcodes", "cell_barcode", "cell_id", "cell", "cell_name", "obs_names", "index")
_FILE_COLUMN = "file"
_ZERO_PADDED = re.compile(r"0\d+")
_MIN_MATCHED_FRACTION = 0.1  # Unrelated 10x runs share a few percent of their barcodes by chance.
_HOW_TO_TELL_FILES_APART = f"Give one cell table for each file, or add a column {_FILE_COLUMN!r} with each cell's file."


@dataclass(frozen=True, eq=False)
class FileCells:
    """One file's cells, joined with their cell table."""

    obs: pd.DataFrame
    """The file's columns and the cell table's. The table's are text, as spelled there."""
    from_table: dict[str, np.ndarray | None]
    """The cell table's columns, with their values if they are all numbers."""
    in_table: np.ndarray
    """Whether the cell table has each cell."""


def describe_cells(sources: Sequence[Source], tables: Sequence[Path]) -> list[FileCells]:
    """Join each file's cells with its cell table. `tables` has none, one for all files, or one for each in order."""
    if not tables:
        for source in sources:
            if not source.is_anndata:
                raise InputError(
                    f"{source.name} does not say which donor each cell is from. "
                    "Give --cell-table: a table with a row for each barcode, and its donor and cell type."
                )
        return [FileCells(source.obs, {}, np.ones(len(source.obs), bool)) for source in sources]
    if len(tables) not in (1, len(sources)):
        raise InputError(
            f"There are {len(tables)} cell tables for {len(sources)} file(s) of cells. "
            "Give one table for all, or one for each file in the same order."
        )
    paths = list(tables) * len(sources) if len(tables) == 1 else tables
    files_of_table: dict[Path, list[int]] = {}
    for file, path in enumerate(paths):
        files_of_table.setdefault(path.resolve(), []).append(file)
    described: dict[int, FileCells] = {}
    for files in files_of_table.values():
        table = read_table(paths[files[0]], known_columns=(*_BARCODE_COLUMNS, "donor", "cell_type"))
        described.update(zip(files, _join(table, [sources[file] for file in files]), strict=True))
    return [described[file] for file in range(len(sources))]


def stack_cells(files: Sequence[FileCells]) -> tuple[pd.DataFrame, dict[str, np.ndarray | None]]:
    """`obs` and `from_table` of all files, end to end."""
    if len(files) == 1:
        return files[0].obs, files[0].from_table
    # pandas would turn numbered categories into numbers wherever the files have different ones.
    categorical = {name for file in files for name, column in file.obs.items() if column.dtype == "category"}
    obs = pd.concat([file.obs.astype(dict.fromkeys(categorical.intersection(file.obs), object)) for file in files])
    from_table = {}
    for name in {name for file in files for name in file.from_table}:
        pieces = [_numbers_in(file, name) for file in files]
        numeric = [piece for piece in pieces if piece is not None]
        from_table[name] = np.concatenate(numeric) if len(numeric) == len(pieces) else None
    return obs.astype({name: _category(files, obs[name]) for name in categorical}), from_table


def _category(files: Sequence[FileCells], column: pd.Series) -> pd.CategoricalDtype:
    """The type of a stacked column. It is ordered if some file puts all the levels in order."""
    for file in files:
        dtype = file.obs.dtypes.get(column.name)
        if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered and column.dropna().isin(dtype.categories).all():
            return dtype
    return pd.CategoricalDtype()


def is_quantity(text: str) -> bool:
    """Whether a table's value is a number or is missing. One like `001` is taken for a label."""
    return text.lower() in MISSING_NUMBER or (is_value(text) and not _ZERO_PADDED.fullmatch(text))


def _numbers_in(file: FileCells, name: str) -> np.ndarray | None:
    """A column's values, from the cell table or else the file itself, if they are all numbers."""
    if name not in file.from_table and name in file.obs and pd.api.types.is_numeric_dtype(file.obs[name]):
        return file.obs[name].to_numpy(float, na_value=np.nan)
    return file.from_table.get(name)


def _join(table: Table, sources: list[Source]) -> list[FileCells]:
    """Join one cell table, by barcode, with each of the files that it describes."""
    table.require_rows()
    barcodes_by_file = [source.obs.index.astype(str) for source in sources]
    all_barcodes = barcodes_by_file[0].append(barcodes_by_file[1:])
    barcode_column = _barcode_column(table, all_barcodes)
    row_barcodes = pd.Index(table.text(barcode_column))
    names = {column: name for column, name in enumerate(table.header) if name and column != barcode_column}
    require_unique(list(names.values()), "column", table.path)
    texts = {name: pd.Categorical(table.text(column)) for column, name in names.items()}
    numbers = {name: _numbers(table, column, texts[name].categories) for column, name in names.items()}

    file_of_row = _file_of_row(table, sources)
    if file_of_row is None:
        _require_distinct(all_barcodes, row_barcodes, table, sources)
    is_usable = ~pd.DataFrame({"": row_barcodes} | texts).duplicated().to_numpy() & (row_barcodes != "")

    described = []
    for file, (source, barcodes) in enumerate(zip(sources, barcodes_by_file, strict=True)):
        is_for_file = is_usable if file_of_row is None else is_usable & (file_of_row == file)
        _require_distinct(barcodes, row_barcodes[is_for_file], table, [source])
        rows = _row_of_cell(barcodes, row_barcodes, is_for_file, table, source)
        if replaced := [name for name in texts if name in source.obs]:
            logger.warning("Columns of %s replace those of %s: %s.", table.path, source.name, examples(replaced))
        obs = source.obs.copy()
        for name, text in texts.items():
            obs[name] = text.take(rows, allow_fill=True)
        # A cell without a row has -1, which takes the NaN that is appended.
        values = {name: None if column is None else np.append(column, np.nan)[rows] for name, column in numbers.items()}
        described.append(FileCells(obs, values, rows >= 0))
    return described


def _barcode_column(table: Table, barcodes: pd.Index) -> int:
    """The column with most of these barcodes. Those named as barcodes go first, since row numbers may match too."""
    keys = [column_key(name) for name in _BARCODE_COLUMNS]
    named = [column for key in keys for column, name in enumerate(table.header) if column_key(name) == key]
    for candidates in (named, range(table.width)):
        matches = {column: pd.Index(table.text(column)).unique().isin(barcodes).sum() for column in candidates}
        if any(matches.values()):
            return max(matches, key=matches.__getitem__)
    return named[0] if named else 0


def _file_of_row(table: Table, sources: list[Source]) -> np.ndarray | None:
    """Each row's index into `sources`, or -1. None if the table has no column "file", or it names none of them.

    A file may be named by the end of its path, or by any one part of it, with or without the file's ending.
    """
    if (column := table.find([_FILE_COLUMN])) is None:
        return None
    codes, spellings = pd.factorize(np.array(table.text(column), object))
    paths = [Path(source.name).absolute() for source in sources]
    names = [{*path.parts, path.stem, path.name.split(".")[0], str(path)} for path in paths]
    files = []
    for spelling in spellings:
        parts = Path(spelling).parts
        fitting = [file for file, path in enumerate(paths) if parts and path.parts[-len(parts) :] == parts]
        fitting = fitting or [file for file in range(len(paths)) if spelling in names[file]]
        if len(fitting) > 1:
            raise InputError(
                f"{spelling!r} in the column {_FILE_COLUMN!r} of {table.path} fits several files: "
                f"{examples(sources[file].name for file in fitting)}. Write more of each path."
            )
        files.append(fitting[0] if fitting else -1)
    return np.array(files)[codes] if max(files) >= 0 else None


def _require_distinct(barcodes: pd.Index, row_barcodes: pd.Index, table: Table, sources: list[Source]) -> None:
    """Stop if a row of the table could describe more than one cell."""
    repeated = barcodes[barcodes.duplicated()].intersection(row_barcodes)
    if len(repeated):
        fix = _HOW_TO_TELL_FILES_APART if len(sources) > 1 else "Make the cells' names unique in both files."
        raise InputError(
            f"{len(repeated):,} barcode(s) of {table.path} belong to several cells in "
            f"{examples(source.name for source in sources)}: {examples(repeated)}. {fix}"
        )


def _row_of_cell(
    barcodes: pd.Index, row_barcodes: pd.Index, is_for_file: np.ndarray, table: Table, source: Source
) -> np.ndarray:
    """Each cell's row of the table, or -1. Only the rows that are for its file count."""
    rows = np.flatnonzero(is_for_file & row_barcodes.isin(barcodes))
    matched, n_cells = row_barcodes[rows], len(barcodes)
    if len(repeated := matched[matched.duplicated()].unique()):
        raise InputError(
            f"{table.path} has different rows for the same barcode: {examples(repeated)}. "
            f"Keep one row for each cell. If they are cells of different files: {_HOW_TO_TELL_FILES_APART}"
        )
    if len(rows) < max(_MIN_MATCHED_FRACTION * min(n_cells, is_for_file.sum()), 1):
        raise InputError(
            f"Only {len(rows):,} of the {n_cells:,} cells in {source.name} ({examples(barcodes, 3)}) are among the "
            f"{is_for_file.sum():,} rows for it in {table.path} ({examples(row_barcodes[is_for_file], 3)}). "
            "Spell the barcodes alike, and give the cell tables in the order of the files."
        )
    if n_unmatched := n_cells - len(rows):
        logger.warning("%d of the %d cells in %s are not in %s.", n_unmatched, n_cells, source.name, table.path)
    return np.append(rows, -1)[matched.get_indexer(barcodes)]


def _numbers(table: Table, column: int, distinct_values: pd.Index) -> np.ndarray | None:
    """A column as numbers, or None if it has labels."""
    if all(map(is_quantity, distinct_values)):
        with suppress(InputError):  # Mixed decimal marks, say, matter only if the column is used as a covariate.
            return table.numbers([column])[:, 0]
    return None
