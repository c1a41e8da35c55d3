"""`obs` and `var` as a file stores them, in anndata's layouts and in those that R's converters write."""

from typing import Any

import h5py
import numpy as np
import pandas as pd

from cellqtl.io.counts.matrices import text_attribute

_LEVELS = "__categories"


def read_frame(group: Any) -> pd.DataFrame:
    """Before version 0.2.0 of the layout, a factor's levels lay apart from its codes.

    SeuratDisk does not link the two, so anndata would give the codes; it may also leave out the table's attributes.
    """
    if text_attribute(group, "encoding-version") not in (None, "0.1.0"):
        return _read_element(group)
    index = text_attribute(group, "_index") or "_index"
    listed = np.ravel(group.attrs.get("column-order", list(group))).tolist()
    names = [name.decode() if isinstance(name, bytes) else name for name in listed]
    columns = {name: _column(group, name) for name in names if name not in (index, _LEVELS)}
    return pd.DataFrame(columns, pd.Index(_values(group[index]), name=None if index == "_index" else index))


def _column(group: Any, name: str) -> Any:
    values = _values(group[name])
    if f"{_LEVELS}/{name}" in group:
        levels = group[f"{_LEVELS}/{name}"]
        codes = np.maximum(values, -1)  # R's NA is the lowest integer
        return pd.Categorical.from_codes(codes, _values(levels), ordered=bool(levels.attrs.get("ordered", False)))
    words = h5py.check_enum_dtype(values.dtype) if isinstance(values, np.ndarray) else None
    if words and words.keys() == {"FALSE", "TRUE", "NA"}:  # R's logical
        return pd.arrays.BooleanArray(values == words["TRUE"], values == words["NA"])
    if words:
        return pd.Categorical(pd.Series(values).map({code: word for word, code in words.items()}))
    return values


def _values(stored: Any) -> Any:
    if isinstance(stored, h5py.Dataset):
        return stored.asstr("utf-8")[:] if h5py.check_string_dtype(stored.dtype) else stored[:]
    return _read_element(stored)


def _read_element(stored: Any) -> Any:
    import anndata  # which is slow to load

    return anndata.io.read_elem(stored)
