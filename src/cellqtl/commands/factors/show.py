"""What `factors` prints."""

from collections.abc import Iterator

from cellqtl.commands.factors.command import LatentFactors


def summary(factors: LatentFactors) -> Iterator[str]:
    folder, summary = factors.folder, factors.record["factors"]
    yield (f"{summary['n_factors']} factors of {summary['n_samples']:,} samples, from {summary['n_genes']:,} genes.")
    if summary["dropped"]:
        yield (f"{len(summary['dropped'])} more were dead or duplicates, and are only in all_factors.tsv.")
    yield (f"They are in {folder / 'factors.tsv'}, with diagnostics beside them.")
