"""The one reader of tables, and the one writer.

Cells stay in Arrow memory as text until a caller asks for a column as text or as numbers. So IDs are never taken for
numbers, and a matrix costs no Python object per value.
"""

import gzip
import logging
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

import deflate
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cellqtl.errors import InputError, examples, missing_name
from cellqtl.io.arrow_text import all_characters, as_lines, joined, joined_in_groups, where
from cellqtl.io.table_layout import FIELD_BREAK, MISSING, NUMBER, Layout, column_key, find_layout, is_value
from cellqtl.io.text import open_text_or_workbook
from cellqtl.io.threads import map_ahead

logger = logging.getLogger(__name__)

MISSING_NUMBER = (*MISSING, ".", "none", "null")  # the last three can be real levels of a text column
ESCAPED_FORMULA = r"^'('*[=@+-])"  # text behind the apostrophe that keeps a spreadsheet from running it
TOTALS_LABEL = re.compile(r"(?i)\s*(grand total|totals?|sum):?\s*")
_DECIMAL_OR_THOUSANDS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_CHARACTERS_PER_BLOCK = 4_000_000
_ROWS_PER_WRITE = 10_000
_VALUES_PER_WRITE = 2**16
_Mapper = Callable[[Callable[[int], bytearray], Iterable[int]], Iterable[bytearray]]


@dataclass
class _DecimalMarks:
    """What a file has shown so far of the points and commas in some of its columns."""

    seen: set[str] = field(default_factory=set)
    is_surely_decimal: bool = False
    first_doubt: InputError | None = None


@dataclass(frozen=True)
class Table:
    """Rows of a file under its header. Columns are addressed by position; `find` turns names into positions."""

    path: Path
    layout: Layout
    lines: np.ndarray  # each row's line number in the file; once transposed, each column's
    cells: pa.Array  # text, row after row
    is_transposed: bool = False
    is_last_block: bool = True
    decimal_marks: dict[tuple[int, ...], _DecimalMarks] = field(default_factory=dict)
    """The marks seen in each set of columns read together. A file's blocks share it, to be judged as one table."""

    @classmethod
    def from_text_frame(cls, path: Path, header: list[str], text: pd.DataFrame) -> "Table":
        """A table that did not come from a text file. Its messages count rows from 1."""
        cells = pa.array(text.to_numpy(dtype=object).ravel(), pa.large_string())
        return cls(path, Layout("\t", header, 0), np.arange(1, len(text) + 1), cells)

    def __len__(self) -> int:
        return len(self.cells) // self.width

    @property
    def header(self) -> list[str]:
        """The column names, without the apostrophes that `write_table` adds for spreadsheets."""
        return [name[1:] if re.match(ESCAPED_FORMULA, name) else name for name in self.layout.header]

    @property
    def width(self) -> int:
        """The number of columns."""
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

    def find_all(self, names_by_role: Mapping[str, Iterable[str]], required: Iterable[str] = ()) -> dict[str, int]:
        """The column that `find` gives for each role. A role without one is left out, or refused if `required`."""
        columns = {role: column for role, names in names_by_role.items() if (column := self.find(names)) is not None}
        if missing := [role for role in required if role not in columns]:
            raise missing_name(missing[0], "column", str(self.path), self.header)
        return columns

    def text(self, column: int) -> list[str]:
        """A column as it is spelled, without surrounding blanks."""
        cells = pc.utf8_trim_whitespace(self._take([column]))
        return pc.replace_substring_regex(cells, ESCAPED_FORMULA, r"\1").to_pylist()

    def labels(self, column: int, content: str) -> list[str]:
        """A column of names, none of which may be empty. `content` says what they name, such as "donor"."""
        names = self.text(column)
        if "" in names:
            raise self.error(names.index(""), column, f"the {content} is empty. Fill it in or remove the row.")
        return names

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        """Rows by columns, as float64, with NaN for missing values. Decimal commas are read unless in doubt."""
        cells = self._take(columns)
        values = _as_floats(cells)
        if values is None:
            cells = pc.utf8_trim_whitespace(cells)
            cells = where(pc.is_in(pc.ascii_lower(cells), pa.array(MISSING_NUMBER)), "nan", cells)
            values = _as_floats(cells)
        if values is None:
            cells = pc.replace_substring(cells, "\N{MINUS SIGN}", "-")
            values = _as_floats(pc.replace_substring(cells, ",", "."))
        if values is None:
            is_word = pc.invert(pc.match_substring_regex(cells, f"{NUMBER}|^nan$"))
            problem = "is not a number. Write it without units or thousands separators, or as NA if missing."
            raise self._first_error(cells, is_word, columns, problem)
        self._check_decimal_marks(cells, columns)
        return values.reshape(len(self), len(columns))

    def require(self, column: int, is_valid: np.ndarray, problem: str) -> None:
        """Refuse the first row that is not valid. In the message, `problem` follows the quoted cell."""
        if not is_valid.all():
            row = int(is_valid.argmin())
            raise self.error(row, column, f"{self.text(column)[row]!r} {problem}")

    def error(self, row: int, column: int, problem: str) -> InputError:
        """An error that points at one cell."""
        if self.is_transposed:
            line, name, position = self.lines[column], self.text(0)[row], row + 2
        else:
            line, name, position = self.lines[row], self.header[column], column + 1
        return InputError(f"{self.path}, line {line}, column {repr(name) if name else position}: {problem}")

    def require_rows(self) -> None:
        """Refuse a table that has only a header."""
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

    def _check_decimal_marks(self, cells: pa.Array, columns: Sequence[int]) -> None:
        """Refuse a mixture of points and commas, and a mark that could separate thousands wherever it stands."""
        marks = self.decimal_marks.setdefault(tuple(columns), _DecimalMarks())
        characters = all_characters(cells)
        present = [mark for mark in ",." if mark.encode() in characters]
        marks.seen.update(present)
        if len(marks.seen) > 1:
            rarer = min(present, key=lambda mark: characters.count(mark.encode()))
            problem = "has another decimal mark than other values. Use one mark and no thousands separators."
            raise self._first_error(cells, pc.match_substring(cells, rarer), columns, problem)
        # Spreadsheets that separate fields by semicolons put points between thousands.
        thousands_mark = "." if self.layout.separator == ";" else ","
        if thousands_mark in present and not marks.is_surely_decimal:
            has_mark = pc.match_substring(cells, thousands_mark)
            n_doubtful = pc.match_substring_regex(cells, _DECIMAL_OR_THOUSANDS).true_count
            marks.is_surely_decimal = n_doubtful < has_mark.true_count
            problem = "may be a decimal or thousands. Save with tabs, decimal points and no grouping."
            marks.first_doubt = marks.first_doubt or self._first_error(cells, has_mark, columns, problem)
        if self.is_last_block and marks.first_doubt and not marks.is_surely_decimal:
            raise marks.first_doubt

    def _first_error(self, cells: pa.Array, is_wrong: pa.Array, columns: Sequence[int], problem: str) -> InputError:
        at = pc.index(is_wrong, True).as_py()
        row, column = divmod(at, len(columns))
        return self.error(row, columns[column], f"{cells[at].as_py()!r} {problem}")


def is_count(values: np.ndarray) -> np.ndarray:
    """Whether each value is a whole number from 0 up, and small enough for a float to hold it exactly."""
    return (values >= 0) & (values < 2**53) & (values == np.floor(values))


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
) -> Generator[Table]:
    """A table in blocks of about `block_size` characters, so that a large matrix is never in memory as text.

    The size of the blocks changes nothing in what is read or refused. A last row of totals is left out.
    """
    for block in _blocks(path, known_columns, block_size):
        if block.is_last_block and _is_labelled_as_totals(block):
            if _last_row_adds_up(block, _blocks(path, known_columns, _CHARACTERS_PER_BLOCK)):
                logger.info("%s, line %d: skipped a row of totals.", path, block.lines[-1])
                block = replace(block, lines=block.lines[:-1], cells=block.cells[: -block.width])
            else:
                logger.warning(
                    "%s, line %d: the last row is labelled as totals, but it is not the sum of the rows above, so it "
                    "is read as data. If it does hold totals, remove it.",
                    *(path, block.lines[-1]),
                )
        yield block


def _blocks(path: Path, known_columns: Collection[str], block_size: float) -> Iterator[Table]:
    decimal_marks: dict[tuple[int, ...], _DecimalMarks] = {}

    def block(line_numbers: list[int], rows: list[str], *, is_last: bool) -> Table:
        cells = pc.split_pattern(pa.array(rows, pa.large_string()), FIELD_BREAK).flatten()
        lines = np.array(line_numbers, dtype=np.int64)
        return Table(path, layout, lines, cells, is_last_block=is_last, decimal_marks=decimal_marks)

    with open_text_or_workbook(path) as file:
        layout, numbered_rows = find_layout(enumerate(file, start=1), path, known_columns)
        line_numbers: list[int] = []
        rows: list[str] = []
        size = 0
        for number, row in numbered_rows:
            if size >= block_size and len(rows) > 1:
                # One row is held back, so that the last block still has a row if its totals are left out.
                yield block(line_numbers[:-1], rows[:-1], is_last=False)
                line_numbers, rows, size = line_numbers[-1:], rows[-1:], 0
            line_numbers.append(number)
            rows.append(row)
            size += len(row)
        yield block(line_numbers, rows, is_last=True)


def _is_labelled_as_totals(block: Table) -> bool:
    """Whether the last row has a label such as `Total`, and after it only numbers."""
    filled = [cell.strip() for cell in block.cells[-block.width :].to_pylist() if cell and cell.strip()]
    return bool(filled and TOTALS_LABEL.fullmatch(filled[0]) and all(map(is_value, filled[1:])))


def _last_row_adds_up(last_block: Table, all_blocks: Iterable[Table]) -> bool:
    """Whether each number in the last row is the sum or the count of the rows above. `total` may also name a trait."""
    width = last_block.width
    totals = _finite_numbers(last_block.cells[-width:])
    sums, magnitudes, n_rows = -totals, -np.abs(totals), -1  # the blocks include the last row
    for block in all_blocks:
        values = _finite_numbers(block.cells).reshape(-1, width)
        sums += np.nansum(values, axis=0)
        magnitudes += np.nansum(np.abs(values), axis=0)
        n_rows += len(block)
    # In a file without a header, the row that was taken for one is part of the sums.
    header = _finite_numbers(pa.array(last_block.layout.header))
    gap = np.fmin(np.abs(sums - totals), np.abs(sums + header - totals))
    rounding = 0.005 + 1e-4 * (magnitudes + np.abs(np.nan_to_num(header)))
    return bool((np.isnan(totals) | (gap <= rounding) | np.isin(totals, [n_rows, n_rows + 1])).all())


def _finite_numbers(cells: pa.Array) -> np.ndarray:
    """The cells as numbers, with NaN for every cell that is not a finite one."""
    cells = pc.replace_substring(pc.utf8_trim_whitespace(cells), ",", ".")
    values = where(pc.match_substring_regex(cells, NUMBER), cells, "nan").cast(pa.float64()).to_numpy()
    return np.where(np.isfinite(values), values, np.nan)


def require_unique(names: Sequence[str], content: str, path: Path) -> None:
    """Refuse names that are empty or repeated. `content` says what they name, such as "donor"."""
    if "" in names:
        raise InputError(f"{path} has no name for {content} number {names.index('') + 1}. Name or remove it.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"{path} has the same {content} more than once: {examples(repeated)}. Keep one, or rename them."
        )


def write_table(frame: pd.DataFrame, path: Path) -> None:
    """Write tab-separated text, gzipped if the name ends in .gz. The same frame always gives the same bytes."""
    with (
        path.open("wb") as raw,
        # One gzip member, since R's `gzcon` stops after the first without a word.
        gzip.GzipFile("", "wb", 1, raw, mtime=0) if path.suffix == ".gz" else nullcontext(raw) as file,
    ):
        file.write(_header_line(frame.columns))
        blocks = (frame.iloc[first : first + _ROWS_PER_WRITE] for first in range(0, len(frame), _ROWS_PER_WRITE))
        for lines in map_ahead(_lines_of, blocks):
            file.write(lines)


def _lines_of(rows: pd.DataFrame) -> bytes:
    return as_lines(joined(*(_format(column) for _, column in rows.items()), separator="\t"))


def write_matrix(values: np.ndarray, names: np.ndarray, header: Sequence[str], path: Path, *, mapper: _Mapper) -> None:
    """Write a column of names and a wide matrix as `write_table` would, gzipped.

    Each block of rows is a gzip member, as in bgzip, so that `mapper` can be a thread pool's `map`.
    """
    n_rows, width = values.shape
    labels = _format(pd.Series(names, dtype=object))
    rows_per_block = _VALUES_PER_WRITE // (width + 1) + 1

    def compressed_block(first: int) -> bytearray:
        rows = slice(first, first + rows_per_block)
        columns = [labels[rows]]
        if width:
            # Counts, and values made from them, repeat often, so each distinct one is formatted once.
            encoded = pa.array(values[rows].ravel(), from_pandas=True).dictionary_encode(null_encoding="encode")
            text = _format_numbers(encoded.dictionary).fill_null("NA").take(encoded.indices)
            columns.append(joined_in_groups(text, width, "\t"))
        return deflate.gzip_compress(as_lines(joined(*columns, separator="\t")), 1)

    with path.open("wb") as file:
        file.write(deflate.gzip_compress(_header_line(header), 1))
        file.writelines(mapper(compressed_block, range(0, n_rows, rows_per_block)))


def _header_line(header: Iterable[object]) -> bytes:
    names = safe_text(pa.array([str(name) for name in header], pa.string()))
    return "\t".join(names.to_pylist()).encode() + b"\n"


def _format(column: pd.Series) -> pa.Array:
    if column.dtype.kind in "iuf":
        return _format_numbers(_to_arrow(column))
    if column.dtype.kind == "b":
        return where(_to_arrow(column), "True", "False")
    # Text columns repeat a few values, so each distinct one is made safe once.
    codes, distinct = pd.factorize(column)
    safe = safe_text(pa.array([str(value) for value in distinct.tolist()], pa.string()))
    return safe.take(pa.array(codes, pa.int64(), mask=codes < 0))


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
    """Put an apostrophe before what a spreadsheet would run as a formula, and quote what would break the row."""
    starts_like_formula = pc.match_substring_regex(text, rf"^[=@]|^[+-][\s\S]|{ESCAPED_FORMULA}")
    is_number = pc.match_substring_regex(text, r"^[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$")
    text = where(pc.and_not(starts_like_formula, is_number), joined("'", text), text)
    quoted = joined('"', pc.replace_substring(text, '"', '""'), '"')
    return where(pc.match_substring_regex(text, '[\t\n\r"]'), quoted, text)
