"""The files of cellqtl's own output folders, and the readers of their tables."""

import re
import zlib
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from cellqtl.errors import InputError
from cellqtl.io.tables import ESCAPED_FORMULA

GENES_FILE, SIGNIFICANT_PAIRS_FILE, SAMPLES_FILE = "genes.tsv", "significant_pairs.tsv.gz", "samples_used.tsv"
PAIRS_FOLDER, CANDIDATES_FOLDER = "pairs", "candidates"
SWAPS_FILE, DATA_FILE = "sample_swaps.tsv", "report_data.json"
REPORT_START = '<!DOCTYPE html><html lang="en"><head><meta name="generator" content="cellqtl">'
"""The report is in no record, since every analysis changes it. This start tells it from a user's file."""
_LABELS = {"sample", "donor", "run", "folder", "factor", "covariate", "reference"}
_LABELS |= {"cell_type", "gene_name", "chrom", "strand", "status"}
_NEVER_MISSING = ("cell_type", "gene_id", "gene_name")


def read_any_table(path: Path) -> pd.DataFrame:
    """A table that cellqtl wrote. Columns of labels are text, and the others are what they look like."""
    return pd.DataFrame({name: _as_it_looks(name, text) for name, text in _read_text(path).items()})


def read_result_table(path: Path, columns: dict[str, str], *, only: Sequence[str] = ()) -> pd.DataFrame:
    """IDs such as `001` and `NA` stay text, and lose the apostrophe that guards them in a spreadsheet."""
    table = {}
    for name, text in _read_text(path, only).items():
        if name not in columns:
            table[name] = text.to_pandas()
            continue
        try:
            table[name] = _typed(text if name in _NEVER_MISSING else _with_nulls(text), columns[name])
        except (ValueError, TypeError) as error:
            raise _altered(path, f"column {name!r}: {error}") from error
    return pd.DataFrame(table)


def _read_text(path: Path, only: Sequence[str] = ()) -> dict[str, pa.ChunkedArray]:
    parsing = csv.ParseOptions(delimiter="\t", newlines_in_values=True)
    try:
        header = pd.read_csv(path, sep="\t", header=None, nrows=1, dtype=str, na_filter=False).iloc[0]
        types = dict.fromkeys(header, pa.string())
        converting = csv.ConvertOptions(column_types=types, include_columns=[name for name in only if name in types])
        table = csv.read_csv(path, csv.ReadOptions(block_size=2**24), parsing, converting)
    except (ValueError, OSError, EOFError, zlib.error) as error:
        raise _altered(path, error) from error
    if len(types) < len(header):
        raise _altered(path, f"several columns are named {header[header.duplicated()].iloc[0]!r}")
    return dict(zip(table.column_names, table.columns, strict=True))


def _altered(path: Path, problem: object) -> InputError:
    return InputError(f"{path} is not as cellqtl wrote it ({problem}). Copy it again, or make it again.")


def _with_nulls(text: pa.ChunkedArray, missing: str = "NA") -> pa.ChunkedArray:
    return pc.if_else(pc.equal(text, missing), None, text)


def _typed(text: pa.ChunkedArray, kind: str) -> pd.Series:
    if kind == "bool":
        # The cast takes TRUE, as R and spreadsheets save it, and refuses words that are neither true nor false.
        return _with_nulls(text, "").cast("bool").fill_null(False).to_pandas()
    if kind != "string":
        return _with_nulls(text, "").cast("float64").to_pandas().astype(kind.replace("int", "Int"))
    if pc.any(pc.starts_with(text, "'")).as_py():
        text = pc.replace_substring_regex(text, ESCAPED_FORMULA, r"\1")
    # Missing text is NaN, as pandas has it, and not None.
    return text.to_pandas().mask(text.is_null().to_numpy())


def _as_it_looks(name: str, text: pa.ChunkedArray) -> pd.Series:
    if name in _LABELS or re.fullmatch(r"(?!var_|n_).*_(donor|cell_type|id|allele)", name):
        return _typed(text, "string")
    if pc.all(pc.is_in(text, pa.array(["True", "False"]))).as_py():
        return _typed(text, "bool")
    if pc.all(pc.match_substring_regex(text, r"^-?\d{1,18}$")).as_py():
        return text.cast("int64").to_pandas()
    try:
        return _typed(_with_nulls(text), "float64")
    except ValueError:
        return _typed(_with_nulls(text), "string")
