"""Reads the table that says which donor each sample came from."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from cellqtl.errors import InputError, examples, require_shared
from cellqtl.io.tables import Table, read_table

SAMPLE = ("sample", "sample_id", "sample_name", "phenotype_id")
DONOR = ("donor", "donor_id", "individual", "individual_id", "genotype_id", "iid")
_SIZES = {"n_cells": ("n_cells", "num_cells", "cell_count"), "n_reads": ("n_reads", "num_reads", "read_count")}


def read_samples(path: Path, *, names: Collection[str]) -> pd.DataFrame:
    """A row per sample, with `sample`, `donor` and, where the file has them, `n_cells` and `n_reads`.

    `names` are the samples of the expression matrix. In a file without a header, they show which column is which.
    """
    table = read_table(path, known_columns=(*SAMPLE, *DONOR))
    sample, donor = table.find(SAMPLE), table.find(DONOR)
    if sample is None and donor is not None and not table.header[0]:
        sample = 0  # row names, as R and pandas write them
    if sample is None or donor is None:
        table, sample, donor = _two_columns(table, set(names))
    table.require_rows()

    frame = pd.DataFrame({"sample": table.labels(sample, "sample"), "donor": table.labels(donor, "donor")})
    for name, column in table.find_all(_SIZES).items():
        frame[name] = _sizes(table, column)
    frame = frame.drop_duplicates()
    if (is_repeated := frame["sample"].duplicated()).any():
        row = frame.index[is_repeated][0]
        rows = frame[frame["sample"] == frame["sample"][row]]
        differing = next(name for name in rows.columns if rows[name].nunique() > 1)
        raise table.error(
            row,
            sample,
            f"sample {frame['sample'][row]!r} is listed with more than one {differing}: "
            f"{examples(rows[differing].unique())}. Keep one row per sample.",
        )
    return frame.reset_index(drop=True)


def sample_table_for(path: Path, names: Sequence[str]) -> pd.DataFrame:
    """The table of `read_samples`, indexed by sample. It must list some of the expression's sample `names`."""
    table = read_samples(path, names=names).set_index("sample")
    fix = "Put the expression's names in that column."
    require_shared("names", "the expression", names, f"the column `sample` of {path}", table.index, fix)
    return table


def _two_columns(table: Table, names: set[str]) -> tuple[Table, int, int]:
    """The table and its columns of samples and donors, for limix_qtl's file, which has the donor first.

    The other order is taken if the first column holds more of the sample `names`.
    """
    if table.width != 2:
        raise InputError(
            f"{table.path} needs columns named 'sample' and 'donor', but its header is {examples(table.header, 12)}. "
            "Rename them, or give just two columns without a header: donor, then sample."
        )
    sample, donor = table.find(SAMPLE), table.find(DONOR)
    if sample is not None or donor is not None:
        return (table, 0, 1) if sample == 0 or donor == 1 else (table, 1, 0)
    if all(table.header):
        table = table.without_header()
    first, second = (len(names.intersection(table.text(column))) for column in (0, 1))
    if not first and not second:
        raise InputError(
            f"Neither column of {table.path} holds the expression samples ({examples(sorted(names))}): they have "
            f"{examples(table.text(0))} and {examples(table.text(1))}. Spell the samples alike in both files."
        )
    return (table, 0, 1) if first > second else (table, 1, 0)


def _sizes(table: Table, column: int) -> np.ndarray:
    """A column of cell or read counts."""
    values = table.numbers([column])[:, 0]
    is_positive = np.isfinite(values) & (values > 0)
    table.require(column, is_positive, "is not a positive number. Correct it or remove the sample.")
    is_whole = values % 1 == 0
    fractions = np.array(table.text(column))[~is_whole]
    if values.max() < 1000 and all(re.fullmatch(r"[1-9]\d*[.,]\d{3}", cell) for cell in fractions):
        table.require(column, is_whole, "may be a decimal or thousands. Write whole numbers.")
    return values
