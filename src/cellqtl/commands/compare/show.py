"""What `compare` prints."""

import math
from collections.abc import Iterator
from typing import Any

from cellqtl.reporting.text import text_table

_SHOWN = {
    "n_egenes": ("eGenes", 1),
    "found": ("true", 1),
    "gain": ("gain", 1),
    "power": ("power", 3),
    "false_share": ("false share", 3),
}


def summary(comparison: Any) -> Iterator[str]:
    summary = comparison.summary
    measures = [name for name in _SHOWN if name in summary]
    for names, rows in summary.groupby(["comparison", "design", "cell_type"], sort=False):
        yield ("\n" + ", ".join(names[names[0] == "grid" :]))
        yield text_table(
            ["workflow", "replicates", *(_SHOWN[name][0] for name in measures)],
            [
                [row["workflow"], row["n_replicates"], *(_estimate(row, name) for name in measures)]
                for row in rows.to_dict("records")
            ],
        )
    yield ("\nStandard errors are in brackets. The gain is over the first workflow, on the same cohorts.")
    if "found" not in summary:
        yield ("Without a truth, more eGenes may be more false ones: --shuffle-donors is a negative control.")
    yield (f"The tables and the plot are in {comparison.folder}.")


def _estimate(row: dict[str, Any], name: str) -> str:
    digits, error = _SHOWN[name][1], row[f"{name}_se"]
    if math.isnan(error):
        return f"{row[name]:,.{digits if digits > 1 else 0}f}"
    return f"{row[name]:,.{digits}f} ({error:.{digits}f})"
