"""What `fdr` prints."""

from collections.abc import Iterator

import pandas as pd

from cellqtl.commands.run import show as run
from cellqtl.results.result import Result


def summary(outcome: Result | pd.DataFrame) -> Iterator[str]:
    if isinstance(outcome, Result):
        yield from run.summary(outcome)
    else:
        yield f"{outcome['is_egene'].sum():,} of {outcome['q'].count():,} tested genes are eGenes."
