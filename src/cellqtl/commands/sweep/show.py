"""What `sweep` prints."""

from collections.abc import Iterator
from typing import Any

from cellqtl.reporting.text import text_table


def summary(table: Any) -> Iterator[str]:
    rows = []
    for name, curve in table.groupby("cell_type"):
        chosen = [
            curve.iloc[0],
            curve[curve["is_auto"]].iloc[0],
            curve[curve["is_greedy"]].iloc[0],
            curve.loc[curve["n_egenes"].idxmax()],
        ]
        rows.append([name, *(f"{row['n_egenes']:,} ({row['n_factors']})" for row in chosen)])
    yield ("eGenes (factors):")
    yield text_table(["cell type", "none", "auto", "greedy", "most"], rows)
    yield ("The table and the plot are in the output folder.")
