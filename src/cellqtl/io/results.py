"""The files of cellqtl's own output folders, and the readers of their tables."""

import re
from pathlib import Path

import pandas as pd

from cellqtl.io.tables import GUARDED

GENES_FILE, SIGNIFICANT_PAIRS_FILE, SAMPLES_FILE = "genes.tsv", "significant_pairs.tsv.gz", "samples_used.tsv"
PAIRS_FOLDER, CANDIDATES_FOLDER = "pairs", "candidates"
SWAPS_FILE, DATA_FILE = "sample_swaps.tsv", "report_data.json"
REPORT_START = '<!DOCTYPE html><html lang="en"><head><meta name="generator" content="cellqtl">'
"""The report is in no record, since every analysis changes it. This start tells it from a user's file."""
_LABELS = {"sample", "donor", "run", "folder", "factor", "covariate", "reference"}
_LABELS |= {"cell_type", "gene_name", "chrom", "strand", "status"}


def read_any_table(path: Path) -> pd.DataFrame:
    """A table that cellqtl wrote. Columns of labels are text, and the others are what they look like."""
    table = pd.read_csv(path, sep="\t", dtype=str, keep_default_na=False)
    for name, column in table.items():
        if name in _LABELS or re.fullmatch(r"(?!var_|n_).*_(donor|cell_type|id|allele)", name):
            table[name] = column.str.replace(GUARDED, r"\1", regex=True)
        elif len(column) and column.isin(["True", "False"]).all():
            table[name] = column == "True"
        elif len(column) and column.str.fullmatch(r"-?\d{1,18}").all():
            table[name] = column.astype("int64")
        else:
            known = column.mask(column == "NA")
            try:
                table[name] = known.astype("float64")
            except ValueError:
                table[name] = known.str.replace(GUARDED, r"\1", regex=True)
    return table


def read_result_table(path: Path, columns: dict[str, str]) -> pd.DataFrame:
    """IDs such as `001` and `NA` stay text, and lose the apostrophe that guards them in a spreadsheet."""
    missing = {name: ["NA"] for name in columns if name not in ("cell_type", "gene_id", "gene_name")}
    table = pd.read_csv(path, sep="\t", dtype=str, keep_default_na=False, na_values=missing)
    for name, kind in columns.items():
        if name not in table:
            continue
        if kind == "string":
            table[name] = table[name].str.replace(GUARDED, r"\1", regex=True)
        elif kind == "bool":
            table[name] = table[name] == "True"
        else:  # from text, since the parser of pandas 2 can be off in the last digit
            table[name] = table[name].astype("float64").astype(kind.replace("int", "Int"))
    return table
