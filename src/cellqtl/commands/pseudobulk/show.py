"""What `pseudobulk` prints."""

from collections.abc import Iterator

from cellqtl.commands.pseudobulk.result import Pseudobulks
from cellqtl.reporting.text import text_table


def summary(samples: Pseudobulks) -> Iterator[str]:
    rows = samples.summary[["cell_type", "n_donors", "n_samples", "n_cells", "n_genes"]].to_numpy().tolist()
    yield text_table(["cell type", "donors", "samples", "cells", "genes kept"], rows)
    yield f"The samples are in {samples.folder}, a folder per cell type."
