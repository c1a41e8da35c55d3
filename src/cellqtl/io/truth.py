"""The table of planted eQTLs."""

from pathlib import Path

import pandas as pd

from cellqtl.errors import missing_name
from cellqtl.io.tables import read_table

_REQUIRED = ("cell_type", "gene_id")
_TEXT = (*_REQUIRED, "variant_id", "effect_allele")


def read_truth(path: Path) -> pd.DataFrame:
    """Read `cell_type` and `gene_id`, and any of `variant_id`, `effect_allele` and `effect` that the table has."""
    table = read_table(path, known_columns=_TEXT)
    truth = pd.DataFrame(index=range(len(table)))
    for name in _TEXT:
        if (column := table.find([name])) is not None:
            truth[name] = pd.Series(table.labels(column, name), dtype=str)
        elif name in _REQUIRED:
            raise missing_name(name, "column", str(path), table.header)
    if (column := table.find(["effect"])) is not None:
        truth["effect"] = table.numbers([column])[:, 0]
    return truth
