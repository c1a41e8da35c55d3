"""A shortcut past the reader of all tables, for as long as a file's rows are plain. It gives that reader's values."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from cellqtl.io.table_layout import Layout, is_totals_row
from cellqtl.io.tables import MISSING_NUMBER
from cellqtl.io.text import is_gzip, is_workbook, lacks_bgzip_end

_BLOCK_BYTES = 1 << 21
_MISSING = sorted({spelling for word in MISSING_NUMBER for spelling in (word, word.upper(), word.title(), "NaN")})


class NotPlain(Exception):
    """The next rows need the reader of all tables: they have decimal commas, comments or padding, or are faulty."""


def plain_batches(path: Path, layout: Layout, types: Mapping[str, pa.DataType]) -> Iterator[pa.RecordBatch]:
    """The columns in `types`, from the first row on."""
    with path.open("rb") as raw:
        compression = "gzip" if is_gzip(raw) else None
        if is_workbook(path) or layout.separator == ";" or lacks_bgzip_end(raw):
            raise NotPlain
    first = layout.header[0]
    types = {first: pa.string()} | dict(types)
    n_rows = 0
    try:
        with pa.input_stream(path, compression) as stream:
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
    """Not if a row may be empty, a comment or the totals."""
    if first_column.type != pa.string() or not len(first_column):
        return not first_column.null_count
    skipped = pc.or_(pc.equal(first_column, ""), pc.starts_with(first_column, "#"))
    return not (skipped.true_count or is_totals_row(first_column[-1].as_py(), above=None))


def _needs_tidying(column: pa.Array) -> bool:
    """Whether text is padded, or guarded against a spreadsheet by an apostrophe."""
    if column.type != pa.string():
        return False
    characters = bytes(column.buffers()[2] or b"")
    if b" " not in characters and b"'" not in characters:  # the usual case, and far quicker to see
        return False
    marked = pc.or_(pc.starts_with(column, " "), pc.or_(pc.ends_with(column, " "), pc.starts_with(column, "'")))
    return bool(marked.true_count)
