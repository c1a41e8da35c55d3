"""The one reader of tables, and the one writer.

Cells stay in Arrow memory as text until a caller asks for a column as text or as numbers. So IDs are never taken for
numbers, and a matrix costs no Python object per value.
"""

import gzip
import logging
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import deflate
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cellqtl.errors import InputError, examples
from cellqtl.io.table_layout import (
    FIELD_BREAK,
    MISSING,
    NUMBER,
    Layout,
    NumberedLines,
    column_key,
    find_layout,
    is_totals_row,
    records,
)
from cellqtl.io.text import is_workbook, open_text, open_workbook

logger = logging.getLogger(__name__)

MISSING_NUMBER = (*MISSING, ".", "none", "null")  # the last three can be real levels of a text column
_GROUPED = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"  # reads as a decimal and as thousands
GUARDED = r"^'('*[=@+-])"  # text behind the apostrophe that keeps a spreadsheet from running it
_CHARACTERS_PER_BLOCK = 4_000_000
_ROWS_PER_WRITE = 100_000
_VALUES_PER_WRITE = 2**16


@dataclass(frozen=True)
class Table:
    """Rows of a file under its header. Columns are addressed by position; `find` turns names into positions."""

    path: Path
    layout: Layout
    lines: np.ndarray  # each row's line number in the file; once transposed, each column's
    cells: pa.Array  # text, row after row
    is_transposed: bool = False

    def __len__(self) -> int:
        return len(self.cells) // self.width

    @property
    def header(self) -> list[str]:
        return [name[1:] if re.match(GUARDED, name) else name for name in self.layout.header]

    @property
    def width(self) -> int:
        return len(self.layout.header)

    def find(self, names: Iterable[str]) -> int | None:
        """The column with the first of these names that is present, whatever its case and punctuation."""
        keys = [column_key(name) for name in self.header]
        key = next((key for key in map(column_key, names) if key in keys), None)
        if key is None:
            return None
        if keys.count(key) > 1:
            raise InputError(f"{self.path} has several columns named {self.header[keys.index(key)]!r}. Keep one.")
        return keys.index(key)

    def text(self, column: int) -> list[str]:
        """A column as it is spelled, without surrounding blanks."""
        cells = pc.utf8_trim_whitespace(self._take([column]))
        return pc.replace_substring_regex(cells, GUARDED, r"\1").to_pylist()

    def labels(self, column: int, kind: str) -> list[str]:
        """A column of names, none of which may be empty."""
        names = self.text(column)
        if "" in names:
            raise self.error(names.index(""), column, f"the {kind} is empty. Fill it in or remove the row.")
        return names

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        """Rows by columns, as float64, with NaN for missing values."""
        cells = self._take(columns)
        values = _as_floats(cells)
        if values is None or self.layout.separator == ";":
            cells = pc.utf8_trim_whitespace(cells)
            missing = pc.is_in(pc.ascii_lower(cells), pa.array(MISSING_NUMBER))
            cells = pc.if_else(missing, "nan", cells)
            values = _as_floats(cells)
            if values is None or self.layout.separator == ";":
                values = self._local_numbers(cells, columns)
        return values.reshape(len(self), len(columns))

    def error(self, row: int, column: int, problem: str) -> InputError:
        """An error that points at one cell."""
        if self.is_transposed:
            line, name, position = self.lines[column], self.text(0)[row], row + 2
        else:
            line, name, position = self.lines[row], self.header[column], column + 1
        return InputError(f"{self.path}, line {line}, column {repr(name) if name else position}: {problem}")

    def require_rows(self) -> None:
        if not len(self):
            raise InputError(f"{self.path} has no rows below its header ({examples(self.header)}). Check the file.")

    def without_header(self) -> "Table":
        """The same file, for when its first row turns out to be data."""
        return Table(
            self.path,
            replace(self.layout, header=[""] * self.width),
            np.concatenate([[self.layout.header_line], self.lines]),
            pa.concat_arrays([pa.array(self.layout.header, self.cells.type), self.cells]),
        )

    def transposed(self) -> "Table":
        """The same file with its first column as the header."""
        whole = self.without_header()
        cells = whole.cells.take(np.arange(len(whole.cells)).reshape(-1, self.width).T.ravel())
        header = pc.utf8_trim_whitespace(cells[: len(whole)]).to_pylist()
        layout = replace(self.layout, header=header)
        return Table(self.path, layout, whole.lines, cells[len(whole) :], is_transposed=True)

    def _take(self, columns: Sequence[int]) -> pa.Array:
        return self.cells.take((np.arange(len(self))[:, None] * self.width + np.asarray(columns, dtype=int)).ravel())

    def _local_numbers(self, cells: pa.Array, columns: Sequence[int]) -> np.ndarray:
        """Reads decimal commas where they cannot be thousands separators, and says which cell is not a number."""

        def refuse(faulty: pa.Array, problem: str) -> InputError:
            at = pc.index(faulty, True).as_py()
            return self.error(at // len(columns), columns[at % len(columns)], f"{cells[at].as_py()!r} {problem}")

        cells = pc.replace_substring(cells, "\N{MINUS SIGN}", "-")
        values = _as_floats(pc.replace_substring(cells, ",", "."))
        if values is None:
            words = pc.invert(pc.or_(pc.match_substring_regex(cells, NUMBER), pc.equal(cells, "nan")))
            raise refuse(words, "is not a number. Write it without units or thousands separators, or as NA if missing.")
        commas, points = (pc.match_substring(cells, mark) for mark in ",.")
        if commas.true_count and points.true_count:
            rarer = min(commas, points, key=lambda marked: marked.true_count)
            raise refuse(rarer, "has another decimal mark than other values. Use one mark and no thousands separators.")
        unusual = points if self.layout.separator == ";" else commas
        if unusual.true_count and pc.all(pc.match_substring_regex(cells.filter(unusual), _GROUPED)).as_py():
            raise refuse(unusual, "may be a decimal or thousands. Save with tabs, decimal points and no grouping.")
        return values


def _as_floats(cells: pa.Array) -> np.ndarray | None:
    try:
        return pc.cast(cells, pa.float64()).to_numpy(zero_copy_only=False, writable=True)
    except pa.ArrowInvalid:
        return None


def read_table(path: Path, *, known_columns: Collection[str] = ()) -> Table:
    """A whole table. `known_columns` are names that its header may hold; they help to tell it from a title."""
    (table,) = read_blocks(path, known_columns=known_columns, block_size=math.inf)
    return table


def read_blocks(
    path: Path, *, known_columns: Collection[str] = (), block_size: float = _CHARACTERS_PER_BLOCK
) -> Iterator[Table]:
    """A table in one or more blocks of rows, so that a large matrix is never in memory as text."""
    with open_workbook(path) if is_workbook(path) else open_text(path) as file:
        layout, lines = find_layout(enumerate(file, start=1), path, known_columns)
        numbers: list[int] = []
        rows: list[str] = []
        size, is_whole = 0, True
        for number, row in _full_rows(lines, layout, path):
            if size >= block_size:
                yield _block(path, layout, numbers, rows)
                numbers, rows, size, is_whole = [], [], 0, False
            numbers.append(number)
            rows.append(row)
            size += len(row)
        if rows and is_totals_row(rows[-1], above=[FIELD_BREAK.join(layout.header), *rows[:-1]] if is_whole else None):
            logger.info("%s, line %d: skipped a row of totals.", path, numbers.pop())
            rows.pop()
        yield _block(path, layout, numbers, rows)


def _block(path: Path, layout: Layout, numbers: list[int], rows: list[str]) -> Table:
    cells = pc.split_pattern(pa.array(rows, pa.large_string()), FIELD_BREAK).flatten()
    return Table(path, layout, np.array(numbers, dtype=np.int64), cells)


def _full_rows(lines: NumberedLines, layout: Layout, path: Path) -> NumberedLines:
    """Rows with exactly the header's number of fields. Comments and empty fields past the last column are dropped."""
    width = len(layout.header)
    for number, row in records(lines, layout.separator, path):
        extra = row.count(FIELD_BREAK) + 1 - width
        if extra == 0 and not row.startswith("# "):
            yield number, row
        elif not row.startswith("#"):
            kept, *surplus = row.rsplit(FIELD_BREAK, max(extra, 0))
            if extra < 0 or "".join(surplus).strip():
                cause = "The file may be cut short, or a value left out" if extra < 0 else "A value may need quotes"
                raise InputError(
                    f"{path}, line {number}: the row has {width + extra} fields, but the header on line "
                    f"{layout.header_line} has {width}. {cause}. Give every row one value per column (NA if missing)."
                )
            yield number, kept


def require_unique(names: Sequence[str], kind: str, path: Path) -> None:
    """Refuses names that are empty or repeated."""
    if "" in names:
        raise InputError(f"{path} has no name for {kind} number {names.index('') + 1}. Name or remove it.")
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise InputError(f"{path} has the same {kind} more than once: {examples(repeated)}. Keep one, or rename them.")


def write_table(frame: pd.DataFrame, path: Path) -> None:
    """Writes tab-separated text, gzipped if the name ends in .gz. The same frame always gives the same bytes."""
    with (
        path.open("wb") as raw,
        # One gzip member, since R's `gzcon` stops after the first without a word.
        gzip.GzipFile("", "wb", 1, raw, mtime=0) if path.suffix == ".gz" else nullcontext(raw) as file,
    ):
        file.write(_header_line(frame.columns))
        for first in range(0, len(frame), _ROWS_PER_WRITE):
            file.write(_lines(_format(column) for _, column in frame.iloc[first : first + _ROWS_PER_WRITE].items()))


def write_matrix(values: np.ndarray, names: np.ndarray, header: Sequence[str], path: Path, *, mapper: Callable) -> None:
    """The text of `write_table`, gzipped, for a column of names and a wide matrix.

    Each block of rows is a gzip member, as in bgzip, so that `mapper` can be a thread pool's `map`.
    """
    n_rows, width = values.shape
    labels, step = _format(pd.Series(names, dtype=object)), _VALUES_PER_WRITE // (width + 1) + 1

    def block(first: int) -> bytearray:
        rows = slice(first, first + step)
        # Counts, and values made from them, repeat often, so each distinct one is spelled once.
        coded = pa.array(values[rows].ravel(), from_pandas=True).dictionary_encode(null_encoding="encode")
        text = _format_numbers(coded.dictionary).fill_null("NA").take(coded.indices)
        return deflate.gzip_compress(_lines([labels[rows], _joined(text, width, "\t")] if width else [labels[rows]]), 1)

    with path.open("wb") as file:
        file.write(deflate.gzip_compress(_header_line(header), 1))
        file.writelines(mapper(block, range(0, n_rows, step)))


def _header_line(header: Iterable) -> bytes:
    names = safe_text(pa.array([str(name) for name in header], pa.string()))
    return "\t".join(names.to_pylist()).encode() + b"\n"


def _lines(columns: Iterable[pa.Array]) -> bytes:
    rows = pc.binary_join_element_wise(*columns, "\t", null_handling="replace", null_replacement="NA")
    return b"".join([_joined(rows, len(rows), "\n")[0].as_buffer(), b"\n"])


def _joined(text: pa.Array, n_each: int, separator: str) -> pa.Array:
    return pc.binary_join(pa.ListArray.from_arrays(np.arange(0, len(text) + 1, n_each, dtype="i4"), text), separator)


def _format(column: pd.Series) -> pa.Array:
    if column.dtype.kind in "iuf":
        return _format_numbers(_to_arrow(column))
    if column.dtype.kind == "b":
        return pc.if_else(_to_arrow(column), "True", "False")
    # Text columns repeat a few values, so each distinct one is made safe once.
    codes, distinct = pd.factorize(column)
    safe = safe_text(pa.array([str(value) for value in distinct.tolist()], pa.string()))
    return safe.take(pa.array(codes, mask=codes < 0))


def _format_numbers(values: pa.Array) -> pa.Array:
    """The shortest digits that read back as the same number."""
    text = pc.cast(values, pa.string())
    # Arrow spells 1.2e-6 as 0.0000012, and pandas counts those zeros among the 17 digits that it reads.
    small = pc.fill_null(pc.or_(pc.starts_with(text, "0.0000"), pc.starts_with(text, "-0.0000")), False)
    if not small.true_count:
        return text
    short = pc.replace_substring_regex(text.filter(small), r"^(-?)0\.00000(\d)(\d*)$", r"\1\2.\3e-6")
    short = pc.replace_substring_regex(short, r"^(-?)0\.0000(\d)(\d*)$", r"\1\2.\3e-5")
    return pc.replace_with_mask(text, small, pc.replace_substring(short, ".e", "e"))


def _to_arrow(column: pd.Series) -> pa.Array:
    values = pa.array(column, from_pandas=True)
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


def safe_text(text: pa.Array) -> pa.Array:
    """An apostrophe before what a spreadsheet would run as a formula, and quotes around what would break the row."""
    formula = pc.and_not(
        pc.match_substring_regex(text, rf"^[=@]|^[+-][\s\S]|{GUARDED}"),
        pc.match_substring_regex(text, r"^[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"),
    )
    text = pc.if_else(formula, pc.binary_join_element_wise("'", text, ""), text)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, '[\t\n\r"]'), quoted, text)
