"""Searches what a user would share."""

import gzip

import pyarrow.parquet as pq


def files_that_show(place, texts):
    """The files at or below this place that have one of these texts, also in a compressed table."""
    files = [file for file in [place, *place.rglob("*")] if file.is_file()]
    return {file: shown for file in files if (shown := [text for text in texts if text.encode() in _content(file)])}


def _content(file):
    content = file.read_bytes()
    if file.suffix == ".parquet":
        table = pq.read_table(file)
        return repr([table.to_pydict(), table.schema.metadata]).encode()
    return content + gzip.decompress(content) if file.suffix == ".gz" else content
