"""Reads large tables with Arrow's CSV reader, which is quicker than `io.tables` and gives the same values.

It gives up at the first batch of rows that `io.tables` would tidy or refuse.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from cellqtl.io.arrow_text import all_characters
from cellqtl.io.table_layout import Layout
from cellqtl.io.tables import MISSING_NUMBER, TOTALS_LABEL
from cellqtl.io.text import is_gzip, is_workbook, lacks_bgzip_end

_BLOCK_BYTES = 1 << 21
_MISSING = sorted({spelling for word in MISSING_NUMBER for spelling in (word, word.upper(), word.title(), "NaN")})


class NotPlain(Exception):
    """The next rows need `io.tables`: they have decimal commas, comments or padding, or are faulty."""


def plain_batches(path: Path, layout: Layout, types: Mapping[str, pa.DataType]) -> Iterator[pa.RecordBatch]:
    """The columns in `types`, from the first row on, until NotPlain is raised."""
    with path.open("rb") as raw:
        is_gzipped = is_gzip(raw)
        if is_workbook(path) or layout.separator == ";" or lacks_bgzip_end(raw):
            raise NotPlain
    first = layout.header[0]
    types = {first: pa.string()} | dict(types)
    n_rows = 0
    try:
        with pa.input_stream(path, "gzip" if is_gzipped else None) as stream:
            for batch in csv.open_csv(
                stream,
                csv.ReadOptions(block_size=_BLOCK_BYTES, skip_rows=layout.header_line, column_names=layout.header),
                csv.ParseOptions(delimiter=layout.separator),
                csv.ConvertOptions(column_types=types, include_columns=list(types), null_values=_MISSING),
            ):
                if not _are_all_data(batch[first]) or any(map(_needs_tidying, batch.columns)):
                    raise NotPlain
                n_rows += len(batch)
                yield batch
    except (pa.ArrowException, OSError) as error:
        raise NotPlain from error
    if not n_rows:  # as in a short file with another compression than gzip
        raise NotPlain


def _are_all_data(first_column: pa.Array) -> bool:
    """False if a row may be empty, a comment or the totals."""
    if first_column.type != pa.string() or not len(first_column):
        return not first_column.null_count
    may_be_skipped = pc.or_(pc.equal(first_column, pa.scalar("")), pc.starts_with(first_column, "#"))
    return not (may_be_skipped.true_count or TOTALS_LABEL.fullmatch(first_column[-1].as_py()))


def _needs_tidying(column: pa.Array) -> bool:
    """Whether text is padded, or guarded against a spreadsheet by an apostrophe."""
    if column.type != pa.string():
        return False
    characters = all_characters(column)
    if b" " not in characters and b"'" not in characters:  # the usual case, and far quicker to see
        return False
    return pc.match_substring_regex(column, "^[ ']| $").true_count > 0
