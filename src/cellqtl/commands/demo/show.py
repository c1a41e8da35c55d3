"""What `demo` prints."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from cellqtl.commands.run.show import summary as run_summary
from cellqtl.reporting.text import text_table

if TYPE_CHECKING:
    from cellqtl.commands.demo.command import Demo


def summary(outcome: "Demo") -> Iterator[str]:
    yield from run_summary(outcome.result)
    yield "\nAgainst the planted eQTLs:"
    yield text_table(
        ["cell type", "planted", "found", "power", "false discoveries", "false share"],
        [
            [row.cell_type, row.planted, row.found, f"{row.power:.0%}", row.false_discoveries, f"{row.false_share:.1%}"]
            for row in outcome.scores.itertuples()
        ],
    )
