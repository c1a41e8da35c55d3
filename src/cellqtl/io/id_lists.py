"""Lists of variants or of genes."""

import re
from pathlib import Path
from typing import Literal

from cellqtl.errors import InputError
from cellqtl.io.text import is_workbook, open_text, open_workbook

_HEADERS = {
    "variant": {"variant_id", "variant", "id", "snp", "rsid"},
    "gene": {"gene_id", "gene", "genes", "id", "gene_name", "symbol", "phenotype_id", "x"},
}


def read_id_list(path: Path, kind: Literal["variant", "gene"]) -> list[str]:
    """One ID a line, perhaps quoted or under a header. Blank lines, comments and repeats are dropped."""
    ids = []
    with open_workbook(path) if is_workbook(path) else open_text(path) as lines:
        for number, line in enumerate(lines, start=1):
            fields = [field.strip("\"'") for field in re.split(r"\s+", line.strip().rstrip(",;")) if field]
            if not fields or fields[0].startswith("#"):
                continue
            if len(fields) > 1:
                raise InputError(f"Line {number} of {path} has {len(fields)} fields. Give one {kind} ID a line.")
            ids += fields
    if ids and ids[0].lower() in _HEADERS[kind]:
        del ids[0]
    if not ids:
        raise InputError(f"{path} has no {kind} IDs. Give one a line.")
    return list(dict.fromkeys(ids))
