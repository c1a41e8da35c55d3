"""`obs` and `var` as a file stores them, in anndata's layouts and in those that R's converters write."""

import h5py
import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from cellqtl.io.counts.matrices import Stored, text_attribute

_LEVELS = "__categories"


def read_frame(group: Stored) -> pd.DataFrame:
    """Read a stored table. The current layout is left to anndata, and the one before version 0.2.0 is read here.

    In that one, a factor's levels lie apart from its codes. SeuratDisk does not link the two, so anndata would give the
    codes. It may also leave out the table's attributes.
    """
    if text_attribute(group, "encoding-version") not in (None, "0.1.0"):
        return _read_element(group)
    index = text_attribute(group, "_index") or "_index"
    column_order = np.ravel(group.attrs.get("column-order", list(group))).tolist()
    names = [name.decode() if isinstance(name, bytes) else name for name in column_order]
    columns = {name: _column(group, name) for name in names if name not in (index, _LEVELS)}
    return pd.DataFrame(columns, pd.Index(_read_element(group[index]), name=None if index == "_index" else index))


def _column(group: Stored, name: str) -> np.ndarray | ExtensionArray:
    values = _read_element(group[name])
    if f"{_LEVELS}/{name}" in group:
        levels = group[f"{_LEVELS}/{name}"]
        codes = np.maximum(values, -1)  # R's NA is the lowest integer.
        return pd.Categorical.from_codes(codes, _read_element(levels), ordered=bool(levels.attrs.get("ordered", False)))
    code_of_label = h5py.check_enum_dtype(values.dtype) if isinstance(values, np.ndarray) else None
    if not code_of_label:
        return values
    if code_of_label.keys() == {"FALSE", "TRUE", "NA"}:  # R's logical
        return pd.arrays.BooleanArray(values == code_of_label["TRUE"], values == code_of_label["NA"])
    return pd.Categorical(pd.Series(values).map({code: label for label, code in code_of_label.items()}))


def _read_element(stored: Stored) -> Stored:
    if isinstance(stored, h5py.Dataset):
        return stored.asstr("utf-8")[:] if h5py.check_string_dtype(stored.dtype) else stored[:]
    import anndata  # It is slow to load.

    return anndata.io.read_elem(stored)
