"""Splits a text table into fields, and finds its separator and header from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from cellqtl.errors import InputError

FIELD_BREAK = "\x1f"  # ASCII's unit separator, which stands between fields once quotes are resolved
BLANKS = " "  # as a separator: any run of spaces and tabs
MISSING = ("", "na", "nan", "-nan", "n/a", "#n/a", "#na", "<na>", "na_real_", "na_integer_", "na_character_", r"\n")
"""In lower case; the last is the \\N of databases."""
NUMBER = r"(?i)^[+-]?(([0-9]+([.,][0-9]*)?|[.,][0-9]+)(e[+-]?[0-9]+)?|inf|infinity)$"
_EMPTY_ROW = re.compile(r'(?:[\s,;]|"")*')
_TOTALS = re.compile(r"(?i)[\s\x1f]*(grand total|totals?|sum):? *(\x1f|$)")
# R's write.table puts a backslash before a quotation mark within a value. Before the closing one, it ends a path.
_ESCAPED_QUOTE = re.compile(r'\\"[^"]*\\"(?![\t,;]|$)|\\"\w')
_SAMPLE_ROWS = 30

NumberedLines = Iterator[tuple[int, str]]


@dataclass(frozen=True)
class Layout:
    """How a file is laid out. A header that is one field short, as R writes it, has gained an empty first name."""

    separator: str
    header: list[str]
    header_line: int


def column_key(name: str) -> str:
    """The spelling by which column names are compared: `#Gene ID`, `gene_id` and `geneid` are one name."""
    return re.sub(r"[\W_]", "", name).lower()


def records(lines: NumberedLines, separator: str, path: Path) -> NumberedLines:
    """The rows that hold anything, each with its line number and with FIELD_BREAK between its fields."""
    for number, line in lines:
        if _EMPTY_ROW.fullmatch(line):
            continue
        try:
            record = _separate(line, separator, (later for _, later in lines))
        except csv.Error as error:
            raise InputError(
                f"{path}, line {number}: a quotation mark is not closed at the end of its value ({error}). "
                "Close or remove it."
            ) from error
        yield number, record


def _separate(line: str, separator: str, later_lines: Iterator[str]) -> str:
    if separator == BLANKS:
        line = line.strip().replace("\t", " ")
    quoted = ""
    if '"' in line and not line.startswith(("# ", "##")):
        if _ESCAPED_QUOTE.search(line):
            line = line.replace('\\"', '""')
        # Only the stretch that holds quotes goes through the csv module: in a matrix, that is just the label.
        cut = len(line) if line.count('"') % 2 else line.rindex('"') + 1
        reader = csv.reader(chain([line[:cut]], later_lines), delimiter=separator, skipinitialspace=True, strict=True)
        quoted, line = FIELD_BREAK.join(next(reader)), line[cut:]
    if separator == BLANKS and "  " in line:
        line = re.sub("  +", " ", line)
    return quoted + line.rstrip("\n").replace(separator, FIELD_BREAK)


def find_layout(lines: NumberedLines, path: Path, known_columns: Collection[str]) -> tuple[Layout, NumberedLines]:
    """The layout of a file, and its lines below the header."""
    sample: list[tuple[int, str]] = []
    n_rows = n_quotes = 0
    for number, line in lines:
        sample.append((number, line))
        n_rows += not (_EMPTY_ROW.fullmatch(line) or line.startswith("#"))
        n_quotes += line.count('"')
        if n_rows >= _SAMPLE_ROWS and (n_quotes % 2 == 0 or n_rows >= 10 * _SAMPLE_ROWS):
            break
    filled = [line for _, line in sample if not _EMPTY_ROW.fullmatch(line)]
    if not filled:
        raise InputError(f"{path} is empty. Check the step that wrote it.")
    if "\0" in filled[0]:
        raise InputError(f"{path} is not UTF-8 text. Save it as tab-separated text or CSV, with the encoding UTF-8.")

    separator = _separator(filled)
    numbered = list(records(iter(sample), separator, path))
    rows = [[field.strip() for field in record.split(FIELD_BREAK)] for _, record in numbered]
    at = _header_index(rows, {column_key(name) for name in known_columns})
    below = numbered[at + 1][0] - 1 if at + 1 < len(rows) else len(sample)
    layout = Layout(separator, _column_names(rows[at], _without_comments(rows[at + 1 :])), numbered[at][0])
    return layout, chain(sample[below:], lines)


def _separator(lines: list[str]) -> str:
    """The mark that gives the most lines one width; tabs before semicolons before commas, which may be decimal."""
    lines = [line for line in lines if not line.startswith("##")] or lines
    bare = [re.sub(r'"[^"]*"', "q", line) for line in lines]
    body = [line for line in bare if not line.startswith("#")] or bare

    if re.fullmatch(r"q( q)+\s*", bare[0]) and '"' in lines[0]:  # R's write.table, whose values may have decimal commas
        return BLANKS

    def agreement(mark: str) -> int:
        counts = [line.count(mark) for line in body if mark in line]
        usual = _most_common(counts)
        return sum(count >= usual - 1 for count in counts) if 2 * len(counts) >= len(body) else 0

    if not any(map(agreement, "\t;,")):
        return BLANKS if any(len(line.split()) > 1 for line in body) else "\t"
    separator = "\t" if agreement("\t") else max(";,", key=agreement)
    # QTLtools takes tabs and spaces alike, and one of its own examples has tabs in the header and spaces below.
    mixed = separator == "\t" and bare[0].count("\t") > bare[-1].count("\t")
    return BLANKS if mixed and len({len(line.split()) for line in bare}) == 1 else separator


def _header_index(rows: list[list[str]], known_keys: set[str]) -> int:
    """The first row that is neither a comment nor a title."""
    body = _without_comments(rows) or rows
    length = _most_common([len(row) for row in body])
    width = max(_used_width(row) for row in body if len(row) == length)
    for at, row in enumerate(rows[:-1]):
        if row[0].startswith("##"):
            continue
        if _used_width(row) == width and all(row[1:width]):
            return at
        lone = _used_width(row) == 1 and (width > 2 or len(row) > 1 or not all(rows[at + 1][:1]))
        comment = row[0].startswith("#") and (len(row) < width or row[0].startswith("# ") or row[0] == "#")
        if not (lone or comment or _header_follows(rows[at + 1 :], width, known_keys)):
            return at
    return len(rows) - 1


def _header_follows(rows: list[list[str]], width: int, known_keys: set[str]) -> bool:
    """Whether the next row of full width has known names, or has words above every column of numbers."""
    full = [row for row in rows if len(row) >= width]
    if not full:
        return False
    if sum(column_key(name) in known_keys for name in full[0]) >= 2:
        return True
    tops = [
        top
        for top, *below in zip(*full[:6], strict=False)
        if all(map(is_value, below)) and any(cell.lower() not in MISSING for cell in below)
    ]
    return bool(tops) and not any(map(is_value, tops))


def _column_names(header: list[str], rows: list[list[str]]) -> list[str]:
    # A separator at the end of every row also makes the header look short, but leaves the last column empty.
    longer = [row for row in rows if len(row) == len(header) + 1]
    if 2 * len(longer) > len(rows) and any(row[-1] for row in longer):
        return ["", *header]
    length = _most_common([len(row) for row in rows]) if rows else len(header)
    used = max(_used_width(row) for row in [header, *rows] if row is header or len(row) == length)
    return header[:used]


def is_totals_row(row: str, *, above: list[str] | None) -> bool:
    """Whether a row is labelled as totals and, if the rows above it are at hand, sums or counts them.

    The label alone would not do for a small table, where `total` may name a covariate.
    """
    label = _TOTALS.match(row)
    if not label or not all(is_value(cell.strip()) for cell in row[label.end() :].split(FIELD_BREAK)):
        return False
    if above is None:
        return True
    for total, *cells in zip(*(line.split(FIELD_BREAK) for line in [row, *above]), strict=True):
        for stated in _numbers([total]):
            values = _numbers(cells)
            rounding = 0.005 + 1e-4 * sum(map(abs, values))
            # The first row may be a header, which can hold numbers too.
            sums = (sum(values), sum(_numbers(cells[1:])))
            if min(abs(stated - known) for known in sums) > rounding and stated not in (len(above) - 1, len(above)):
                return False
    return True


def _numbers(cells: list[str]) -> list[float]:
    return [float(cell.replace(",", ".")) for cell in map(str.strip, cells) if re.match(NUMBER, cell)]


def is_value(cell: str) -> bool:
    """Whether a cell is a number, or stands for a missing one."""
    return cell.lower() in MISSING or bool(re.match(NUMBER, cell))


def _without_comments(rows: list[list[str]]) -> list[list[str]]:
    return [row for row in rows if not row[0].startswith("#")]


def _used_width(row: Sequence[str]) -> int:
    """The number of fields, less the empty ones at the end."""
    return next((at for at in range(len(row), 0, -1) if row[at - 1]), 0)


def _most_common(counts: list[int]) -> int:
    """Ties go to the later value, since titles come first."""
    return Counter(reversed(counts)).most_common(1)[0][0] if counts else 0
