"""What `fdr` prints."""

from collections.abc import Iterator
from typing import Any

from cellqtl.commands.run import show as run


def summary(outcome: Any) -> Iterator[str]:
    if hasattr(outcome, "record"):
        yield from run.summary(outcome)
    else:
        yield (f"{outcome['is_egene'].sum():,} of {outcome['q'].notna().sum():,} tested genes are eGenes.")
