"""What `demo` prints."""

from collections.abc import Iterator
from typing import Any

from cellqtl.commands.run import show as run
from cellqtl.reporting.text import text_table


def summary(demo: Any) -> Iterator[str]:
    yield from run.summary(demo.result)
    yield ("\nAgainst the planted eQTLs:")
    yield text_table(
        ["cell type", "planted", "found", "power", "false discoveries", "false share"],
        [
            [row.cell_type, row.planted, row.found, f"{row.power:.0%}", row.false_discoveries, f"{row.false_share:.1%}"]
            for row in demo.scores.itertuples()
        ],
    )
