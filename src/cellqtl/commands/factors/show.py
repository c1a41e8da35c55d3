"""What `factors` prints."""

from collections.abc import Iterator

from cellqtl.commands.factors.command import LatentFactors
from cellqtl.commands.factors.tables import ALL_FACTORS, FACTORS


def summary(outcome: LatentFactors) -> Iterator[str]:
    counts = outcome.record["factors"]
    yield f"{counts['n_factors']} factors of {counts['n_samples']:,} samples, from {counts['n_genes']:,} genes."
    if counts["dropped"]:
        yield f"{len(counts['dropped'])} more were dead or duplicates, and are only in {ALL_FACTORS.file}."
    yield f"The factors are in {outcome.folder / FACTORS.file}, with diagnostics beside them."
