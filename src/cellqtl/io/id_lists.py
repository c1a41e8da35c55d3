"""Lists of variants or of genes."""

import re
from pathlib import Path
from typing import Literal

from cellqtl.errors import InputError
from cellqtl.io.text import open_text_or_workbook

_HEADERS = {
    "variant": {"variant_id", "variant", "id", "snp", "rsid"},
    "gene": {"gene_id", "gene", "genes", "id", "gene_name", "symbol", "phenotype_id", "x"},
}


def read_id_list(path: Path, content: Literal["variant", "gene"]) -> list[str]:
    """One ID a line, perhaps quoted or under a header. Blank lines, comments and repeats are dropped."""
    ids = []
    with open_text_or_workbook(path) as lines:
        for number, line in enumerate(lines, start=1):
            fields = [field.strip("\"'") for field in re.split(r"\s+", line.strip().rstrip(",;")) if field]
            if not fields or fields[0].startswith("#"):
                continue
            if len(fields) > 1:
                raise InputError(f"Line {number} of {path} has {len(fields)} fields. Give one {content} ID a line.")
            ids += fields
    if ids and ids[0].lower() in _HEADERS[content]:
        del ids[0]
    if not ids:
        raise InputError(f"{path} has no {content} IDs. Give one a line.")
    return list(dict.fromkeys(ids))
