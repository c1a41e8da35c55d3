"""Packs rows into the page as compressed JSON, in blocks that `browser/data.js` unpacks when they are needed."""

import json
from base64 import b64encode
from collections.abc import Iterator
from typing import cast

import deflate
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cellqtl.reporting.markup import Html, tag

_DIGITS = 3


def packed(name: str, json_text: str) -> Html:
    """An element that holds this JSON, gzipped. Being Base64, no text in it can end the element."""
    compressed = deflate.gzip_compress(json_text.encode(errors="replace"), 7)
    return tag("script", Html(b64encode(compressed).decode()), type="application/gzip", id=f"data-{name}")


def json_blocks(rows: pd.DataFrame, sizes: np.ndarray | list[int]) -> Iterator[str]:
    """For each run of rows of these sizes, a JSON object with a list for each column."""
    offsets = pa.array(np.append(0, np.cumsum(sizes)), pa.int32())
    lists = {}
    for name in rows:
        values = pa.ListArray.from_arrays(offsets, _as_json(rows[name]))
        lists[name] = cast(pa.Array, pc.binary_join(values, ",")).to_pylist()
    for block in range(len(sizes)):
        yield "{" + ",".join(f'"{name}":[{texts[block]}]' for name, texts in lists.items()) + "}"


def as_shown(numbers: pd.Series) -> pd.Series:
    """The numbers with the digits that the page keeps."""
    text = _as_json(numbers).to_pandas()
    return pd.Series(text.replace("null", "nan").to_numpy(float), numbers.index)


def _as_json(column: pd.Series) -> pa.Array:
    if column.dtype.kind == "f":
        return _rounded(column.to_numpy(np.float64, na_value=np.nan))
    if column.dtype.kind in "iu":
        return pc.fill_null(pa.array(column).cast(pa.string()), pa.scalar("null"))
    codes, distinct = pd.factorize(column)
    texts = [json.dumps(value, ensure_ascii=False) for value in distinct.tolist()]
    return pa.array([*texts, "null"], pa.string()).take(codes % (len(texts) + 1))  # a missing value has the code -1


def _rounded(numbers: np.ndarray) -> pa.Array:
    """Like `123e-5`. Formatting each number in Python would take most of a large report's time."""
    is_finite = np.isfinite(numbers)
    numbers = np.where(is_finite, numbers, 0)
    exponents = np.floor(np.log10(np.where(numbers == 0, 1, np.abs(numbers)))).astype(int) - (_DIGITS - 1)
    digits = np.rint(numbers / 10.0**exponents).astype(int)
    parts = [pa.array(part).cast(pa.string()) for part in (digits, exponents)]
    text = pc.binary_join_element_wise(*parts, pa.repeat("e", len(numbers)))  # the last is put between the others
    return pc.if_else(pa.array(is_finite), text, "null")
