"""What `check` prints."""

from collections.abc import Iterator
from typing import Any

from cellqtl.reporting.text import size, text_table


def summary(found: Any) -> Iterator[str]:
    yield (f"Counts: {found.counts}; {found.n_unlabelled_cells:,} cells lack a label.")
    yield ("Donors: " + ", ".join(f"{number:,} {place}" for place, number in found.donors.items()) + ".")
    yield ("Genes: " + ", ".join(f"{number:,} {status}" for status, number in found.genes.items()) + ".")
    yield (f"Variants: {'about ' * found.needs_conversion}{found.n_variants:,}.")
    yield ("Genome build: " + ", ".join(f"{side} {build or 'not shown'}" for side, build in found.builds.items()) + ".")
    yield ""
    yield text_table([name.replace("_", " ") for name in found.cell_types], found.cell_types.to_numpy(object).tolist())
    yield (f"\nExpected memory: about {size(found.memory_bytes)} with {found.threads} threads.")
    yield (f"Expected disk: up to about {size(found.output_bytes)} of output; {size(found.free_bytes)} is free.")
    if found.needs_conversion:
        yield (f"The genotypes are converted once, which takes up to {size(found.cache_bytes)} in the cache.")
    if found.temporary_bytes:
        yield (f"Normalising cells takes about {size(found.temporary_bytes)} of temporary disk.")
