"""The table of planted eQTLs."""

from pathlib import Path

import pandas as pd

from cellqtl.io.tables import read_table

_TEXT = ("cell_type", "gene_id", "variant_id", "effect_allele")


def read_truth(path: Path) -> pd.DataFrame:
    """Read `cell_type` and `gene_id`, and any of `variant_id`, `effect_allele` and `effect` that the table has."""
    table = read_table(path, known_columns=_TEXT)
    columns = table.find_all({name: [name] for name in (*_TEXT, "effect")}, required=("cell_type", "gene_id"))
    truth = pd.DataFrame({name: table.labels(columns[name], name) for name in _TEXT if name in columns}, dtype=str)
    if "effect" in columns:
        truth["effect"] = table.numbers([columns["effect"]])[:, 0]
    return truth
