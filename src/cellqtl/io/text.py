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
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TextIO, cast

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
            with io.TextIOWrapper(decompressed(raw), encoding="utf-8-sig") as lines:
                yield lines
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} is not UTF-8 text. Save it as tab-separated text or CSV, with the encoding UTF-8."
        ) from error
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        # gzip, bzip2 and zstd report damage as an OSError too, but without the system's error number.
        if isinstance(error, OSError) and error.errno is not None:
            raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
        raise InputError(f"{path} is truncated or damaged ({error}). Copy or compress it again.") from error


def open_text_or_workbook(path: Path) -> AbstractContextManager[TextIO]:
    """The lines of a text file, or the rows of a workbook as tab-separated lines."""
    return _open_workbook(path) if is_workbook(path) else open_text(path)


def decompressed(raw: io.BufferedReader) -> BinaryIO:
    """The content, in the compression that the first bytes show. PLINK 2 writes zstd, and R gzip, bzip2 and xz."""
    start = raw.peek(10)
    if start.startswith(b"\x28\xb5\x2f\xfd"):
        return cast(BinaryIO, pa.CompressedInputStream(raw, "zstd"))
    if start.startswith(b"BZh") and start[4:10] == b"1AY&SY":
        return cast(BinaryIO, bz2.BZ2File(raw))
    if start.startswith(b"\xfd7zXZ"):
        return cast(BinaryIO, lzma.LZMAFile(raw))
    return cast(BinaryIO, gzip.GzipFile(fileobj=raw)) if is_gzip(raw) else raw


def lacks_bgzip_end(raw: io.BufferedReader) -> bool:
    """Whether a bgzip file lacks its last block. Cut between two blocks, it would still be valid gzip."""
    start = raw.peek(16)
    if not (start[:4] == _BGZIP_END[:4] and start[12:14] == b"BC" and raw.seekable()):
        return False
    raw.seek(max(0, raw.seek(0, os.SEEK_END) - len(_BGZIP_END)))
    end = raw.read()
    raw.seek(0)
    return end != _BGZIP_END


def is_gzip(raw: io.BufferedReader) -> bool:
    """Whether the file starts as gzip and bgzip files do."""
    return raw.peek(2)[:2] == _BGZIP_END[:2]


def is_workbook(path: Path) -> bool:
    """Whether the name is that of an Excel workbook."""
    return Path(path).suffix.lower() in (".xlsx", ".xlsm")


def _open_workbook(path: Path) -> TextIO:
    """The one visible sheet that holds anything, as tab-separated text."""
    sheets = _filled_sheets(path)
    if len(sheets) > 1:
        raise InputError(f"{path} has several sheets with data: {examples(sheets)}. Save the table's sheet on its own.")
    rows = next(iter(sheets.values()), [])
    width = max(map(len, rows), default=0)
    rows = [row + [""] * (width - len(row)) for row in rows]
    first_column = next((at for at in range(width) if any(row[at] for row in rows)), 0)
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(row[first_column:] for row in rows)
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
    """An openpyxl cell as text. Whole numbers may be IDs, so they are written as the sheet shows them."""
    value = cell.value
    if value is None:
        return ""
    if cell.data_type == "n" and float(value).is_integer():
        has_leading_zeros = set(cell.number_format) == {"0"}  # a format such as 000
        return str(int(value)).zfill(len(cell.number_format) if has_leading_zeros else 0)
    return str(value).removesuffix(" 00:00:00") if cell.data_type == "d" else str(value)
