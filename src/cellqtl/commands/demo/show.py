"""What `demo` prints."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pandas as pd

from cellqtl.commands.run.show import summary as run_summary
from cellqtl.commands.simulate.tables import TRUTH
from cellqtl.reporting.text import text_table
from cellqtl.simulation.scoring import score

if TYPE_CHECKING:
    from cellqtl.commands.demo.command import Demo


def summary(outcome: "Demo") -> Iterator[str]:
    yield from run_summary(outcome.result)
    yield "\nOwn calls against the planted eQTLs:"
    yield _score_table(outcome.scores)
    yield "\nBorrowed calls against the planted eQTLs:"
    borrowed_calls = outcome.result.table("sharing").rename(columns={"is_active": "is_egene"})
    yield _score_table(score(borrowed_calls, TRUTH.read(outcome.result.folder / "demo-inputs")))


def _score_table(scores: pd.DataFrame) -> str:
    return text_table(
        ["cell type", "planted", "found", "power", "false discoveries", "false share"],
        [
            [row.cell_type, row.planted, row.found, f"{row.power:.0%}", row.false_discoveries, f"{row.false_share:.1%}"]
            for row in scores.itertuples()
        ],
    )
