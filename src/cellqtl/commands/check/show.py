"""What `check` prints."""

from collections.abc import Iterator

from cellqtl.commands.check.command import Check
from cellqtl.reporting.text import size, text_table


def summary(check: Check) -> Iterator[str]:
    yield f"Counts: {check.counts}; {check.n_unlabelled_cells:,} cells lack a label."
    yield "Donors: " + ", ".join(f"{number:,} {place}" for place, number in check.donors.items()) + "."
    yield "Genes: " + ", ".join(f"{number:,} {status}" for status, number in check.genes.items()) + "."
    yield f"Variants: about {check.n_variants:,}." if check.needs_conversion else f"Variants: {check.n_variants:,}."
    yield "Genome build: " + ", ".join(f"{side} {build or 'not shown'}" for side, build in check.builds.items()) + ".\n"
    headings = [name.replace("_", " ") for name in check.cell_types.columns]
    yield text_table(headings, check.cell_types.to_numpy(object).tolist())
    yield f"\nExpected memory: about {size(check.memory_bytes)} with {check.threads} threads."
    yield f"Expected disk: up to about {size(check.output_bytes)} of output; {size(check.free_bytes)} is free."
    if check.needs_conversion:
        yield f"The genotypes are converted once, which takes up to {size(check.cache_bytes)} in the cache."
    if check.temporary_bytes:
        yield f"Normalising cells takes about {size(check.temporary_bytes)} of temporary disk."
