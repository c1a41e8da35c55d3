"""Operations on Arrow arrays of text. They also take plain strings, as Arrow does but its type stubs deny."""

from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def joined(*parts: pa.Array | pa.ChunkedArray | str, separator: str = "") -> pa.Array:
    """The parts joined element by element, with NA for missing values."""
    return pc.binary_join_element_wise(*parts, separator, null_handling="replace", null_replacement="NA")  # type: ignore[call-overload]


def joined_in_groups(text: pa.Array, group_size: int, separator: str) -> pa.Array:
    """One string for each `group_size` consecutive elements."""
    offsets = pa.array(np.arange(0, len(text) + 1, group_size), pa.int32())
    return cast(pa.Array, pc.binary_join(pa.ListArray.from_arrays(offsets, text), separator))


def as_lines(rows: pa.Array) -> bytes:
    """The rows as the bytes of a text file."""
    return b"".join([joined_in_groups(rows, len(rows), "\n")[0].as_buffer(), b"\n"])


def where(condition: pa.Array, if_true: pa.Array | str, if_false: pa.Array | str) -> pa.Array:
    """NumPy's `where` for Arrow's text."""
    return cast(pa.Array, pc.if_else(condition, if_true, if_false))


def lengths(text: pa.Array) -> np.ndarray:
    """Each element's number of bytes."""
    return pc.binary_length(cast(pa.StringArray, text)).to_numpy()


def all_characters(text: pa.Array) -> bytes:
    """The bytes of all elements, end to end. Searching them is far quicker than searching each element."""
    characters = text.buffers()[2]
    return characters.to_pybytes() if characters else b""
