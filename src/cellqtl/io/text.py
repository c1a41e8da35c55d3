"""Opens text files, plain or compressed, and Excel workbooks as lines of text."""

import bz2
import csv
import gzip
import io
import lzma
import os
import warnings
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa

from cellqtl.errors import InputError, examples

# The empty block that ends every bgzip file (SAM specification, section 4.1.2).
_BGZIP_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """The lines of a UTF-8 file, with any byte-order mark gone and every line ending as a newline."""
    try:
        with Path(path).open("rb") as raw:
            if lacks_bgzip_end(raw):
                raise EOFError("bgzip's end-of-file block is missing")
            with io.TextIOWrapper(_decompressed(raw), encoding="utf-8-sig") as lines:
                yield lines
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} is not UTF-8 text. Save it as tab-separated text or CSV, with the encoding UTF-8."
        ) from error
    except (EOFError, zlib.error, gzip.BadGzipFile, lzma.LZMAError) as error:
        raise InputError(f"{path} is truncated or damaged ({error}). Copy or compress it again.") from error
    except OSError as error:
        if error.errno is None:  # bzip2 and zstd have no error of their own
            raise InputError(f"{path} is truncated or damaged ({error}). Copy or compress it again.") from error
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def _decompressed(raw: io.BufferedReader) -> Any:
    """By the file's first bytes. PLINK 2 writes zstd, and R's connections gzip, bzip2 and xz."""
    start = raw.peek(10)
    if start.startswith(b"\x28\xb5\x2f\xfd"):
        return pa.CompressedInputStream(raw, "zstd")
    if start.startswith(b"BZh") and start[4:10] == b"1AY&SY":
        return bz2.BZ2File(raw)
    if start.startswith(b"\xfd7zXZ"):
        return lzma.LZMAFile(raw)
    return gzip.GzipFile(fileobj=raw) if is_gzip(raw) else raw


def lacks_bgzip_end(raw: io.BufferedReader) -> bool:
    """A bgzip file that was cut between two blocks is valid gzip, so only its last block shows the loss."""
    start = raw.peek(16)
    if not (start[:4] == _BGZIP_END[:4] and start[12:14] == b"BC" and raw.seekable()):
        return False
    raw.seek(max(0, raw.seek(0, os.SEEK_END) - len(_BGZIP_END)))
    end = raw.read()
    raw.seek(0)
    return end != _BGZIP_END


def is_gzip(raw: io.BufferedReader) -> bool:
    return raw.peek(2)[:2] == _BGZIP_END[:2]


def is_workbook(path: Path) -> bool:
    return Path(path).suffix.lower() in (".xlsx", ".xlsm")


def open_workbook(path: Path) -> TextIO:
    """The one visible sheet that holds anything, as tab-separated text."""
    sheets = _filled_sheets(path)
    if len(sheets) > 1:
        raise InputError(f"{path} has several sheets with data: {examples(sheets)}. Save the table's sheet on its own.")
    rows = next(iter(sheets.values()), [])
    width = max(map(len, rows), default=0)
    margin = next((at for at in range(width) if any(any(row[at : at + 1]) for row in rows)), 0)
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(
        (row + [""] * (width - len(row)))[margin:] for row in rows
    )
    text.seek(0)
    return text


def _filled_sheets(path: Path) -> dict[str, list[list[str]]]:
    import openpyxl

    sheets = {}
    try:
        with (
            warnings.catch_warnings(action="ignore"),  # about styles and extensions, which are not read
            closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as workbook,
        ):
            for sheet in workbook.worksheets:
                if sheet.sheet_state == "visible":
                    sheet.reset_dimensions()  # some programs record a wrong size, which would cut the table
                    sheets[sheet.title] = [list(map(_cell_text, row)) for row in sheet.iter_rows()]
    except FileNotFoundError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except Exception as error:  # zip, XML and openpyxl share no base class
        raise InputError(
            f"Cannot read {path} as an Excel workbook ({error}). Save it again, without a password, or as CSV."
        ) from error
    return {title: rows for title, rows in sheets.items() if any(map(any, rows))}


def _cell_text(cell: Any) -> str:
    """Whole numbers may be IDs: they get no decimal point, and keep the leading zeros that a format like 000 shows."""
    value = cell.value
    if value is None:
        return ""
    if cell.data_type == "n" and float(value).is_integer():
        return str(int(value)).zfill(0 if cell.number_format.strip("0") else len(cell.number_format))
    return str(value).removesuffix(" 00:00:00") if cell.data_type == "d" else str(value)
