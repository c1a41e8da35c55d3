"""What `plot` prints."""

from collections.abc import Iterator

from cellqtl.commands.plot.command import Plotted


def summary(plotted: Plotted) -> Iterator[str]:
    yield f"Drew {plotted.gene_id} at {plotted.variant_id} in {plotted.file}."
    yield from plotted.notes
    if plotted.source_files:
        yield f"Source data: {', '.join(path.name for path in plotted.source_files)}."
    if plotted.has_donors:
        yield "Each point of expression is a donor, so share it only as your consent and data access terms allow."
