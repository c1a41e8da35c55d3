"""Finds cells that are in more than one file, as when an atlas is given together with its subsets."""

from threading import Lock

import numpy as np
import pandas as pd

from cellqtl.errors import InputError, examples
from cellqtl.io.cells.study import Cells
from cellqtl.io.counts.blocks import Block

_MIN_TOTAL_COUNT = 20
"""Cells with fewer counts than this can have the same counts by chance."""


def require_distinct_cells(cells: Cells, *, threads: int) -> None:
    """Stop if two files hold a cell with the same barcode and the same counts.

    Different cells often share a barcode, so the counts decide. They are read only if two files share a barcode.
    """
    files = cells.file_of_cell
    barcodes = pd.DataFrame({"name": cells.obs.index, "file": files})
    if files[-1] == files[0] or not barcodes.drop_duplicates()["name"].duplicated().any():
        return
    sums = cells.remembered(lambda: _totals_and_fingerprints(cells, threads), "fingerprints")
    distinct = barcodes.assign(fingerprint=sums[:, 1])[sums[:, 0] >= _MIN_TOTAL_COUNT].drop_duplicates()
    repeated = distinct[distinct.duplicated(["name", "fingerprint"], keep=False)]
    if len(repeated):
        raise InputError(
            f"The files {examples(repeated['file'].unique())} hold cells with the same barcodes and counts, such as "
            f"{examples(repeated['name'].unique(), 3)}. Give each cell once: leave out subsets of other files."
        )


def _totals_and_fingerprints(cells: Cells, threads: int) -> np.ndarray:
    """Two sums for each cell: its total, and a fingerprint with random weights, in which overflow does no harm."""
    weights = np.random.default_rng(0).integers(2**62, size=(len(cells.genes), 2))
    weights[:, 0] = 1
    sums, lock = np.zeros((len(cells.obs), 2), np.int64), Lock()

    def add(block: Block) -> None:
        if block.by_gene:
            rows, block_sums = slice(None), block.to_csr(len(sums)).T @ weights[block.lines]
        else:
            rows, block_sums = block.lines, block.to_csr(len(weights)) @ weights
        with lock:
            sums[rows] += block_sums

    cells.for_each_block(add, threads=threads)
    return sums
