"""`Table`: a result file and its columns, declared once.

The declaration serves to write the file, to read it back with the right types, and to describe it in the manual.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, cast

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from cellqtl.errors import InputError
from cellqtl.io.tables import ESCAPED_FORMULA, write_table

ColumnType = Literal["text", "integer", "number", "boolean", "numbers"]
"""`numbers` is a list in each row, which only Parquet can hold."""

_ARROW_TYPES: dict[ColumnType, pa.DataType] = {
    "text": pa.string(),
    "integer": pa.int64(),
    "number": pa.float64(),
    "boolean": pa.bool_(),
    "numbers": pa.list_(pa.float64()),
}


@dataclass(frozen=True)
class Column:
    name: str
    type: ColumnType
    meaning: str
    """For the manual, in Markdown."""
    optional: bool = False
    """Whether only some settings or inputs give the table this column."""
    can_be_missing: bool = False
    """For text and booleans: whether `NA` means no value. Otherwise it is a name like any other, or false."""

    def meaning_here(self, meaning: str) -> "Column":
        """A shared column, with the meaning that it has in one table."""
        return replace(self, meaning=meaning)


@dataclass(frozen=True)
class Table:
    file: str
    """Its name in the output folder. The ending gives the format: `.tsv`, `.tsv.gz`, or else Parquet."""
    rows: str
    """What it has a row for, such as "cell type and gene"."""
    columns: Sequence[Column]
    further_columns: Column | None = None
    """Describes any columns whose names depend on the data, such as one for each factor."""

    @property
    def name(self) -> str:
        """What `Result.table` calls it: the file's name without its endings."""
        return self.file.partition(".")[0]

    @property
    def names(self) -> list[str]:
        """The columns that it always has, in order."""
        return [column.name for column in self.columns if not column.optional]

    @property
    def schema(self) -> pa.Schema:
        """The same columns, with their Arrow types."""
        return pa.schema([(column.name, _ARROW_TYPES[column.type]) for column in self.columns if not column.optional])

    def select(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The table's columns of `frame`, in order. A frame without rows may lack any of them.

        A table with `further_columns` takes the frame as it is.
        """
        if self.further_columns:
            return frame
        names = [column.name for column in self.columns if column.name in frame or not column.optional]
        return frame[names] if len(frame) else frame.reindex(columns=names)

    def write(self, frame: pd.DataFrame, folder: Path) -> None:
        """Write the table's columns of `frame` as tab-separated text."""
        folder.mkdir(parents=True, exist_ok=True)
        write_table(self.select(frame), folder / self.file)

    def read(self, folder: Path, *, only: Sequence[str] = ()) -> pd.DataFrame:
        """Read the file in `folder`: all of its columns, or those of `only` that it has.

        IDs such as `001` stay text, and lose the apostrophe that guards them in a spreadsheet. Integers get pandas'
        `Int64`, which can be missing. A column that a user has added is text.
        """
        path = folder / self.file
        if ".tsv" not in self.file:
            return pd.read_parquet(path, columns=list(only) or None)
        declared = {column.name: column for column in self.columns}
        undeclared = self.further_columns or Column("", "text", "")
        text, columns = _read_as_text(path, only), {}
        for name in text.column_names:
            try:
                columns[name] = _converted(text[name], declared.get(name, undeclared))
            except (ValueError, TypeError) as error:
                raise _altered(path, f"column {name!r}: {error}") from error
        return pd.DataFrame(columns)


def _read_as_text(path: Path, only: Sequence[str]) -> pa.Table:
    parsing = csv.ParseOptions(delimiter="\t", newlines_in_values=True)
    try:
        header = pd.read_csv(path, sep="\t", header=None, nrows=1, dtype=str, na_filter=False).iloc[0]
        types = dict.fromkeys(header, pa.string())
        converting = csv.ConvertOptions(column_types=types, include_columns=[name for name in only if name in types])
        table = csv.read_csv(path, csv.ReadOptions(block_size=2**24), parsing, converting)
    except (ValueError, OSError, EOFError, zlib.error) as error:
        raise _altered(path, error) from error
    if len(types) < len(header):
        raise _altered(path, f"several columns are named {header[header.duplicated()].iloc[0]!r}")
    return table


def _altered(path: Path, problem: object) -> InputError:
    return InputError(f"{path} is not as cellqtl wrote it ({problem}). Copy it again, or make it again.")


def _converted(text: pa.ChunkedArray, column: Column) -> pd.Series:
    if column.type == "text":
        if column.can_be_missing:
            text = _with_nulls(text, ["NA"])
        if pc.any(pc.starts_with(text, "'")).as_py():
            text = pc.replace_substring_regex(text, ESCAPED_FORMULA, r"\1")
        # Missing text is NaN, as pandas has it, and not None.
        return text.to_pandas().mask(text.is_null().to_numpy())
    values = _with_nulls(text, ["NA", ""])
    if column.type == "boolean":
        # The cast takes TRUE, as R and spreadsheets save it, and refuses words that are neither true nor false.
        flags = values.cast(pa.bool_())
        return flags.to_pandas().astype("boolean") if column.can_be_missing else flags.fill_null(False).to_pandas()
    # By way of floats, since R saves the integer 100000 as 1e+05.
    numbers = values.cast(pa.float64()).to_pandas()
    return numbers.astype("Int64") if column.type == "integer" else numbers


def _with_nulls(text: pa.ChunkedArray, missing: list[str]) -> pa.ChunkedArray:
    return cast(pa.ChunkedArray, pc.if_else(pc.is_in(text, pa.array(missing)), None, text))
