"""Summing cells on several machines: each sums one share of the counts, and one of them adds up the shares."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy import sparse

from cellqtl.expression.sums import CountSums
from cellqtl.io.cells import Cells
from cellqtl.io.cells.streaming import Share
from cellqtl.io.counts.blocks import Block
from cellqtl.results.files import replacing
from cellqtl.samples.cell_labels import CellLabels


def write_partial_sums(cells: Cells, labels: CellLabels, share: Share, path: Path, *, threads: int) -> None:
    """Write every sample's sums over one share of the counts. They are sparse, so never larger than that share.

    Nothing is written for fractional counts, or for sums beyond 32 bits. One machine then sums all the cells.
    """
    if cells.fractional:
        return
    shape = len(labels.samples), len(cells.genes)
    sums = CountSums(labels.sample_of_cell, shape, dtype=np.int32, by_gene=cells.by_gene, threads=threads)
    cells.for_each_block(sums.add, share=share, threads=threads)
    if not sums.overflowed:
        with replacing(path) as temporary, temporary.open("wb") as file:
            sparse.save_npz(file, sparse.csr_array(sums.totals), compressed=False)


def add_partial_sums(
    paths: Sequence[Path], labels: CellLabels, row_of_cell: np.ndarray, shape: tuple[int, int]
) -> np.ndarray | None:
    """The shares' total, with each cell's counts in its row, or left out if that is -1. None if they cannot give it."""
    row_of_sample = np.full(len(labels.samples) + 1, -1)  # the last is for the cells without a sample
    row_of_sample[labels.sample_of_cell] = row_of_cell
    keeps_samples_whole = row_of_sample[-1] == -1 and (row_of_sample[labels.sample_of_cell] == row_of_cell).all()
    if not keeps_samples_whole or not all(path.exists() for path in paths):
        return None
    sums = CountSums(row_of_sample[:-1], shape, dtype=np.int32, by_gene=False, threads=1)
    for path in paths:
        share = sparse.csr_array(sparse.load_npz(path))
        sums.add(Block(0, share.indptr, share.indices, share.data))
    return None if sums.overflowed else sums.totals
