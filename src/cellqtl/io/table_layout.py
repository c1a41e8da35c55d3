"""Splits a text table into fields, and finds its separator and header.

The first 30 rows settle the layout, however long the file is. A later row that does not fit it is an error.
"""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from cellqtl.errors import InputError

FIELD_BREAK = "\x1f"
"""ASCII's unit separator, which stands between a row's fields once its quotes are resolved."""
MISSING = ("", "na", "nan", "-nan", "n/a", "#n/a", "#na", "<na>", "na_real_", "na_integer_", "na_character_", r"\n")
"""The spellings of a missing value, in lower case. The last is the \\N of databases."""
NUMBER = r"(?i)^[+-]?(([0-9]+([.,][0-9]*)?|[.,][0-9]+)(e[+-]?[0-9]+)?|inf|infinity)$"
_BLANKS = " "  # as a separator: any run of spaces and tabs
_EMPTY_ROW = re.compile(r'(?:[\s,;]|" *")*')
_ROWS_FOR_LAYOUT = 30

NumberedRows = Iterator[tuple[int, str]]
"""Text with the number of the line on which it starts."""


@dataclass(frozen=True)
class Layout:
    """How a file is laid out. A header that is one field short, as R writes it, has gained an empty first name."""

    separator: str
    header: list[str]
    header_line: int


def column_key(name: str) -> str:
    """The spelling by which column names are compared: `#Gene ID`, `gene_id` and `geneid` are one name."""
    return re.sub(r"[\W_]", "", name).lower()


def first_column(header: Iterable[str], *names: str) -> str | None:
    """The header's spelling of the first of these names that it has, whatever the case and punctuation."""
    spelled = {column_key(name): name for name in reversed(list(header))}
    return next((spelled[key] for key in map(column_key, names) if key in spelled), None)


def is_value(cell: str) -> bool:
    """Whether a cell is a number, or stands for a missing one."""
    return cell.lower() in MISSING or bool(re.match(NUMBER, cell))


def find_layout(lines: NumberedRows, path: Path, known_columns: Collection[str]) -> tuple[Layout, NumberedRows]:
    """The layout of a file, and the rows below its header with FIELD_BREAK between their fields.

    `known_columns` are names that the header may hold. They help to tell it from a title.
    """
    first_lines = _take_first_rows(lines)
    filled = [line for _, line in first_lines if not _EMPTY_ROW.fullmatch(line)]
    if not filled:
        raise InputError(f"{path} is empty. Check the step that wrote it.")
    if "\0" in filled[0]:
        raise InputError(f"{path} is not UTF-8 text. Save it as tab-separated text or CSV, with the encoding UTF-8.")

    separator = _separator(filled)
    rows = _split_rows(chain(first_lines, lines), separator, path)
    first_rows = _take_first_rows(rows)
    fields = [[field.strip() for field in row.split(FIELD_BREAK)] for _, row in first_rows]
    at = _header_index(fields, {column_key(name) for name in known_columns})
    layout = Layout(separator, _column_names(fields[at], _without_comments(fields[at + 1 :])), first_rows[at][0])
    return layout, _checked_rows(chain(first_rows[at + 1 :], rows), layout, path)


def _take_first_rows(rows: NumberedRows) -> list[tuple[int, str]]:
    """The rows that settle the layout, with the comments and empty rows among them."""
    taken, n_filled = [], 0
    while n_filled < _ROWS_FOR_LAYOUT and (row := next(rows, None)):
        taken.append(row)
        if not (row[1].startswith("#") or _EMPTY_ROW.fullmatch(row[1])):
            n_filled += 1
    return taken


def _separator(lines: list[str]) -> str:
    """The mark that half of the lines or more have: tabs first, then the commoner of `;` and `,`. Else blanks."""
    lines = [line for line in lines if not line.startswith("##")] or lines
    if re.fullmatch(r'"[^"]*"( "[^"]*")+\s*', lines[0]):  # R's write.table, whose values may have decimal commas
        return _BLANKS
    unquoted = [re.sub(r'"[^"]*"', "text", line) for line in lines]
    body = [line for line in unquoted if not line.startswith("#")] or unquoted
    share_with = {mark: sum(mark in line for line in body) / len(body) for mark in "\t;,"}
    if share_with["\t"] >= 0.5:
        # QTLtools takes tabs and spaces alike, and one of its own examples has tabs in the header and spaces below.
        has_spaces_below = unquoted[0].count("\t") > unquoted[-1].count("\t")
        return _BLANKS if has_spaces_below and len({len(line.split()) for line in unquoted}) == 1 else "\t"
    if max(share_with.values()) >= 0.5:
        return ";" if share_with[";"] >= share_with[","] else ","
    return _BLANKS if any(len(line.split()) > 1 for line in body) else "\t"


def _split_rows(lines: NumberedRows, separator: str, path: Path) -> NumberedRows:
    """The rows that hold anything, with FIELD_BREAK between their fields. A quoted value may span several lines."""
    later_lines = (line for _, line in lines)
    for number, line in lines:
        if _EMPTY_ROW.fullmatch(line):
            continue
        if separator == _BLANKS:
            line = line.strip().replace("\t", " ")
        quoted_fields = ""
        if '"' in line and not line.startswith(("# ", "##")):
            # The csv module is slow, so it reads only up to the last quote: in a matrix, just the row's name.
            end = len(line) if line.count('"') % 2 else line.rindex('"') + 1
            text = chain([line[:end]], later_lines)
            try:
                fields = next(csv.reader(text, delimiter=separator, skipinitialspace=True, strict=True))
            except csv.Error as error:
                raise InputError(
                    f"{path}, line {number}: a quotation mark is not closed at the end of its value ({error}). "
                    'Close or remove it. Within a value, write it twice (in R, with qmethod = "double").'
                ) from error
            quoted_fields, line = FIELD_BREAK.join(fields), line[end:]
        if separator == _BLANKS and "  " in line:
            line = re.sub("  +", " ", line)
        yield number, quoted_fields + line.rstrip("\n").replace(separator, FIELD_BREAK)


def _header_index(rows: list[list[str]], known_keys: set[str]) -> int:
    """The first row that names every column, or else the first that is neither a comment nor a title."""
    width = _table_width(_without_comments(rows) or rows)
    for at, row in enumerate(rows[:-1]):
        if row[0].startswith("##"):
            continue
        if _used_width(row) == width and all(row[1:width]):
            return at
        is_comment = row[0].startswith("#") and (len(row) < width or row[0].split()[0] == "#")
        # Above two columns, a single word may also be R's header, which leaves out the column of row names.
        may_be_r_header = len(row) == 1 and width == 2 and column_key(rows[at + 1][0]) not in {"", *known_keys}
        is_title = _used_width(row) == 1 and not may_be_r_header
        full_rows_below = [later for later in rows[at + 1 :] if len(later) >= width]
        if not (is_comment or is_title or _starts_with_header(full_rows_below, known_keys)):
            return at
    return len(rows) - 1


def _starts_with_header(rows: list[list[str]], known_keys: set[str]) -> bool:
    """Whether the first row has two known column names, or has words above all the columns of numbers."""
    if rows and sum(column_key(name) in known_keys for name in rows[0]) >= 2:
        return True
    above_numbers = [
        top
        for top, *cells in zip(*rows, strict=False)
        if all(map(is_value, cells)) and any(cell.lower() not in MISSING for cell in cells)
    ]
    return bool(above_numbers) and not any(map(is_value, above_numbers))


def _column_names(header: list[str], rows: list[list[str]]) -> list[str]:
    """A name for each column: an empty one for R's row names, and none for empty columns at the right."""
    width = _table_width(rows or [header])
    if width == len(header) + 1 and any(len(row) == width for row in rows):
        return ["", *header]
    return header[: max(width, _used_width(header))]


def _checked_rows(rows: NumberedRows, layout: Layout, path: Path) -> NumberedRows:
    """Rows with exactly the header's number of fields. Comments and empty fields past the last column are dropped."""
    width = len(layout.header)
    for number, row in rows:
        n_fields = row.count(FIELD_BREAK) + 1
        if n_fields == width and not row.startswith("# "):
            yield number, row
        elif not row.startswith("#"):
            kept, *surplus = row.rsplit(FIELD_BREAK, max(n_fields - width, 0))
            if n_fields < width or "".join(surplus).strip():
                cause = "A value may need quotes" if surplus else "The file may be cut short, or a value left out"
                raise InputError(
                    f"{path}, line {number}: the row has {n_fields} fields, but the header on line "
                    f"{layout.header_line} has {width}. {cause}. Give every row one value per column (NA if missing)."
                )
            yield number, kept


def _table_width(rows: list[list[str]]) -> int:
    """The number of fields that most rows have, less the columns at the right that are empty in all of those rows."""
    # Counted from the bottom, so that a title loses a tie.
    usual_length = Counter(len(row) for row in reversed(rows)).most_common(1)[0][0]
    return max(_used_width(row) for row in rows if len(row) == usual_length)


def _used_width(row: list[str]) -> int:
    """The number of fields, less the empty ones at the end."""
    return next((width for width in range(len(row), 0, -1) if row[width - 1]), 0)


def _without_comments(rows: list[list[str]]) -> list[list[str]]:
    return [row for row in rows if not row[0].startswith("#")]
