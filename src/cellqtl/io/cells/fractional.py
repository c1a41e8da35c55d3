"""Counts that are not whole, as left by correction for ambient RNA, or by EM assignment of multi-mapped reads.

They must be told from normalised and logged values, which are fractional too, and be rounded without bias.
"""

import numpy as np
from scipy import sparse

from cellqtl.io.counts.blocks import Block
from cellqtl.io.counts.cell_store import scramble
from cellqtl.jit import kernel

_UNDO_LOG = (np.expm1, lambda values: np.exp2(values) - 1)
_LARGEST_LOG = 30
"""No logarithm of a count is as large as this."""
_NEARLY_TWO = 1.5
_CLEARLY_MORE = 1.25
"""Corrections that take up to a third of the counts stay below this ratio, and their logarithms above it."""
_MIN_VALUES_IN_A_CELL = 10


def transformation_of(cells: sparse.csr_array) -> str | None:
    """The evidence that these fractional values (cells x genes) are transformed, or None if they look like counts."""
    values = cells.data
    if values.max() < _LARGEST_LOG and any(_is_whole(undo(values)).all() for undo in _UNDO_LOG):
        return "they are logarithms of whole numbers"
    if _is_whole(values**2).all():
        return "they are square roots of whole numbers"
    if values.max() < _NEARLY_TWO:
        return "none of them comes near 2"
    by_cell = [cell for cell in np.split(values, cells.indptr[1:-1]) if len(cell) >= _MIN_VALUES_IN_A_CELL]
    if _have_one_total(by_cell):
        return "the cells are scaled to one total"
    if sum(map(_is_rescaled, by_cell)) > 0.1 * len(by_cell):
        return "each cell's counts are scaled or logged"
    # EM leaves most counts whole. A correction for ambient RNA takes a little from each, so they pile up just under 1.
    mostly_whole = np.mean(values == np.rint(values)) > 0.5
    just_under, just_over = (np.count_nonzero((low < values) & (values <= low + 0.15)) for low in (0.85, 1))
    if not (mostly_whole or just_under > 3 * just_over):
        return "they lie neither at nor just under whole numbers"
    if _twos_are_compressed(values):
        return "they lie where the logarithms or square roots of counts do"
    return None


def _is_whole(values: np.ndarray) -> np.ndarray:
    return np.isclose(values, np.rint(values), rtol=1e-4, atol=0)


def _twos_are_compressed(values: np.ndarray) -> bool:
    """Whether the values from 1 to 2 lie just under whole numbers clearly more often once a log or root is undone.

    log2(x + 1) and the square root leave a count of 1 where it was, but take 2 to 1.58 and 1.41.
    """
    twos = values[(values > 1.05) & (values <= 2)]
    as_they_are = _n_just_under_whole(twos)
    undone = max(_n_just_under_whole(undo(twos)) for undo in (*_UNDO_LOG, np.square))
    is_beyond_chance = undone - as_they_are > 3 * np.sqrt(undone + as_they_are)
    return bool(is_beyond_chance and undone > _CLEARLY_MORE * as_they_are)


def _n_just_under_whole(values: np.ndarray) -> int:
    """How many values lie just under a whole number, or so slightly over it that rounding may be why."""
    shortfall = np.rint(values) - values
    return int(np.count_nonzero((shortfall > -0.05) & (shortfall < 0.2)))


def _have_one_total(cells: list[np.ndarray]) -> bool:
    """Whether most cells have the same total, before or after a logarithm is undone."""
    if len(cells) < 10:
        return False
    scales = [cells]
    if max(map(np.max, cells)) < _LARGEST_LOG:
        scales += [list(map(undo, cells)) for undo in _UNDO_LOG]
    totals = np.array([list(map(np.sum, scale)) for scale in scales])
    near_the_median = np.isclose(totals, np.median(totals, axis=1, keepdims=True), rtol=1e-3, atol=0)
    return bool((near_the_median.mean(axis=1) > 0.5).any())


def _is_rescaled(cell: np.ndarray) -> bool:
    """Whether a cell's values look normalised, which turns its many counts of 1 into one and the same fraction.

    A correction for ambient RNA treats each gene differently, or else only scales or shifts the counts down.
    """
    levels, repeats = np.unique(cell, return_counts=True)
    commonest = levels[repeats.argmax()]
    if repeats.max() < 0.3 * len(cell) or commonest.is_integer():
        return False
    smallest = levels[0]
    only_reduced = smallest < 1 and (_is_whole(cell / smallest).all() or _is_whole(cell - smallest + 1).all())
    return not only_reduced


def rounded(block: Block, cell_hashes: np.ndarray, gene_hashes: np.ndarray, parts: int) -> Block:
    """The block in whole units of 1 / `parts` of a count, rounded at random so that a correction survives in sums.

    Each draw depends only on the hashes of the cell's and the gene's names, and so not on their order or storage.
    """
    line_hashes, index_hashes = (gene_hashes, cell_hashes) if block.by_gene else (cell_hashes, gene_hashes)
    data = _round(block.indptr, block.indices, block.data, line_hashes[block.lines], index_hashes, parts)
    return block._replace(data=data)


@kernel
def _round(
    indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, by_line: np.ndarray, by_index: np.ndarray, parts: int
) -> np.ndarray:
    """Multiply by `parts` and round without bias: 0.3 becomes 1 three times in ten, and otherwise 0.

    Parameters
    ----------
    indptr, indices, data
        A `Block`'s arrays.
    by_line, by_index : (lines,) and (width,) uint64
        Hashes for the block's two axes. Their sum seeds each value's draw.

    Returns
    -------
    (values,) int64
    """
    whole = np.empty(len(data), np.int64)
    for line in range(len(by_line)):
        for i in range(indptr[line], indptr[line + 1]):
            uniform = (scramble(by_line[line] + by_index[indices[i]]) >> np.uint64(11)) / 2.0**53
            value = np.float64(data[i]) * parts
            whole[i] = np.ceil(value) if uniform < value - np.floor(value) else np.floor(value)
    return whole
