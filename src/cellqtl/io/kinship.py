"""Reads a kinship matrix: a labelled square table, PLINK's .rel or GCTA's .grm.bin, with the .id beside it."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from cellqtl.errors import InputError, examples
from cellqtl.io.table_layout import is_value
from cellqtl.io.tables import read_blocks, require_unique
from cellqtl.io.text import open_text

_ASYMMETRY = 1e-5  # as a share of the largest entry; it leaves room for single precision and six printed digits


def read_kinship(path: Path) -> pd.DataFrame:
    """A symmetric float64 matrix with the same donors, in the same order, on both sides."""
    path = Path(path)
    id_path = id_file_of(path)
    if id_path is None:
        donors, matrix = _read_labelled(path)
    elif path.suffix == ".bin":
        donors, matrix = _read_binary(path, id_path)
    else:
        donors, matrix = _read_plink(path, id_path)
    if not np.isfinite(matrix).all():
        row, column = np.argwhere(~np.isfinite(matrix))[0]
        raise InputError(
            f"{path} has no finite value for donors {donors[row]!r} and {donors[column]!r}. "
            "Compute the kinship again, without donors that lack genotypes."
        )
    if (is_asymmetric := np.abs(matrix - matrix.T) > _ASYMMETRY * np.abs(matrix).max()).any():
        row, column = np.argwhere(is_asymmetric)[0]
        raise InputError(
            f"{path} is not symmetric: donors {donors[row]!r} and {donors[column]!r} have {matrix[row, column]:g} one "
            f"way and {matrix[column, row]:g} the other. Give the whole matrix, with the right label on each row."
        )
    if matrix.diagonal().min() <= 0:
        row = matrix.diagonal().argmin()
        raise InputError(
            f"{path} gives donor {donors[row]!r} a kinship of {matrix[row, row]:g} with itself. "
            "Give a relationship matrix with its diagonal, such as PLINK's --make-rel writes, and not distances."
        )
    return pd.DataFrame((matrix + matrix.T) / 2, index=donors, columns=donors)


def id_file_of(path: Path) -> Path | None:
    """The file that names the donors, for the formats that have one."""
    match = re.fullmatch(r"(.*\.rel)(?:\.gz|\.zst|\.bin)?|(.*\.grm)\.bin", path.name)
    return path.with_name(f"{match[1] or match[2]}.id") if match else None


def _read_labelled(path: Path) -> tuple[list[str], np.ndarray]:
    """A square table with the donors in its header and, usually, in its first column."""
    rows, parts = [], []
    for block in read_blocks(path):
        block.require_rows()
        rows += block.labels(0, "donor")
        parts.append(block.numbers(range(1, block.width)))
    donors = block.header[1:]
    lacks_row_names = len(rows) == block.width and all(map(is_value, rows)) and set(rows).isdisjoint(donors)
    if lacks_row_names:
        require_unique(block.header, "donor", path)
        return block.header, np.concatenate([block.numbers(range(block.width)) for block in read_blocks(path)])
    if donors == list(map(_as_r_column_name, rows)):
        donors = rows
    if set(rows) != set(donors):
        raise InputError(
            f"{path} must name the same donors in its header and its first column. Only in the header: "
            f"{examples(sorted(set(donors) - set(rows)))}. Only in the first column: "
            f"{examples(sorted(set(rows) - set(donors)))}. Give a whole, labelled square matrix, or PLINK's .rel."
        )
    require_unique(donors, "donor", path)
    require_unique(rows, "donor", path)
    return donors, np.concatenate(parts)[pd.Index(rows).get_indexer(pd.Index(donors))]


def _as_r_column_name(name: str) -> str:
    """A name as R's data frames spell a column: `001` and `a-b` become `X001` and `a.b`. Row names stay as given."""
    return re.sub(r"[^\w.]", ".", name if name[0].isalpha() else f"X{name}")


def _read_binary(path: Path, id_path: Path) -> tuple[list[str], np.ndarray]:
    """A square or its lower triangle, in single or double precision. The file's size tells which."""
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    donors = _plink_donors(id_path)
    n_donors, size = len(donors), path.stat().st_size
    matrix = np.zeros((n_donors, n_donors))
    for places in (np.tril_indices(n_donors), np.indices(matrix.shape).reshape(2, -1)):
        for precision in (np.dtype("<f4"), np.dtype("<f8")):
            if size and size == len(places[0]) * precision.itemsize:
                matrix[*places] = np.fromfile(path, precision)
                return donors, _mirrored(matrix)
    raise InputError(f"{path} has {size} bytes, which do not fit the {n_donors} donors of {id_path}. Are both whole?")


def _mirrored(matrix: np.ndarray) -> np.ndarray:
    """The whole matrix, if only its lower triangle is filled."""
    return matrix if np.triu(matrix, 1).any() else matrix + np.tril(matrix, -1).T


def _read_plink(path: Path, id_path: Path) -> tuple[list[str], np.ndarray]:
    """The output of PLINK's `--make-rel`: `triangle` (the lower one), `square`, or `square0` (zeros above)."""
    with open_text(path) as lines:
        rows = [_plink_row(line, number, path) for number, line in enumerate(lines, start=1) if not line.isspace()]
    donors = _plink_donors(id_path)
    if len(rows) != len(donors) or not rows:
        raise InputError(
            f"{path} has {len(rows)} rows, but {id_path} names {len(donors)} donors. "
            "Check that both are whole and come from the same PLINK run."
        )
    matrix = np.zeros((len(rows), len(rows)))
    is_triangle = len(rows[0]) == 1
    for at, row in enumerate(rows):
        expected = at + 1 if is_triangle else len(rows)
        if len(row) != expected:
            raise InputError(f"{path}, line {at + 1}: there are {len(row)} values, not {expected}. Is it cut short?")
        matrix[at, :expected] = row
    return donors, _mirrored(matrix)


def _plink_row(line: str, number: int, path: Path) -> np.ndarray:
    try:
        return np.array(line.split(), dtype=np.float64)
    except ValueError as error:
        raise InputError(f"{path}, line {number}: {error}. A .rel file holds only numbers.") from error


def _plink_donors(path: Path) -> list[str]:
    """The IIDs of an .id file. PLINK 1.9 writes FID and IID without a header; PLINK 2 may leave FID out."""
    if not path.exists():
        raise InputError(f"{path} is missing. PLINK writes it beside the .rel file, to name the donors.")
    with open_text(path) as lines:
        rows = [(number, line.split()) for number, line in enumerate(lines, start=1) if not line.isspace()]
    first = rows[0][1] if rows else [""]
    column = 0 if first[0] == "#IID" or len(first) == 1 else 1
    has_header = first[0] in ("#FID", "#IID")
    donors = []
    for number, fields in rows[1:] if has_header else rows:
        if len(fields) != len(first):
            raise InputError(f"{path}, line {number}: there are {len(fields)} fields, not {len(first)}. Is it whole?")
        donors.append(fields[column])
    require_unique(donors, "donor", path)
    return donors
