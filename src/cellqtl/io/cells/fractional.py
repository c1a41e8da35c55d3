"""Counts that are not whole, as correction for ambient RNA and sharing out by EM leave them.

They must be told from normalised and logged values, which are fractional too, and be rounded without bias.
"""

import numpy as np
from scipy import sparse

from cellqtl.io.counts.blocks import Block
from cellqtl.io.counts.cell_store import scramble
from cellqtl.jit import kernel

_UNDO_LOG = (np.expm1, lambda values: np.exp2(values) - 1)
_LARGEST_LOG = 30
_SECOND_COUNT = 1.5
_CLEARLY_MORE = 1.25
"""Corrections that take up to a third of the counts stay below this ratio, and their logarithms above it."""
_FEWEST_VALUES = 10
"""That a cell needs in order to be judged."""


def transformation_of(cells: sparse.csr_array) -> str | None:
    """What shows that the values of these cells, which are not all whole, are not on the scale of counts."""
    values = cells.data
    if values.max() < _LARGEST_LOG and any(_is_whole(undo(values)).all() for undo in _UNDO_LOG):
        return "they are logarithms of whole numbers"
    if _is_whole(values**2).all():
        return "they are square roots of whole numbers"
    if values.max() < _SECOND_COUNT:
        return "none of them comes near 2"
    each = [own for own in np.split(values, cells.indptr[1:-1]) if len(own) >= _FEWEST_VALUES]
    if _have_one_total(each):
        return "the cells are scaled to one total"
    if sum(map(_is_rescaled, each)) > 0.1 * len(each):
        return "each cell's counts are scaled or logged"
    # Sharing out leaves most counts whole. A correction takes a little from each, so they pile up just under 1.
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
    """log2(x + 1) and the square root leave a count of 1 where it was, but take 2 to 1.58 and 1.41.

    So values from 1 to 2 are compressed if clearly more of them lie just under whole numbers once that is undone.
    """
    twos = values[(values > 1.05) & (values <= 2)]
    as_they_are = _n_just_under_whole(twos)
    undone = max(_n_just_under_whole(undo(twos)) for undo in (*_UNDO_LOG, np.square))
    is_beyond_chance = undone - as_they_are > 3 * np.sqrt(undone + as_they_are)
    return bool(is_beyond_chance and undone > _CLEARLY_MORE * as_they_are)


def _n_just_under_whole(values: np.ndarray) -> int:
    """A value that was stored with few digits may be slightly over."""
    shortfall = np.rint(values) - values
    return int(np.count_nonzero((shortfall > -0.05) & (shortfall < 0.2)))


def _have_one_total(cells: list[np.ndarray]) -> bool:
    """Whether half of the cells do, before or after a logarithm is undone."""
    if len(cells) < 10:
        return False
    scales = [cells]
    if max(map(np.max, cells)) < _LARGEST_LOG:
        scales += [list(map(undo, cells)) for undo in _UNDO_LOG]
    totals = np.array([list(map(np.sum, scale)) for scale in scales])
    near_the_median = np.isclose(totals, np.median(totals, axis=1, keepdims=True), rtol=1e-3, atol=0)
    return bool((near_the_median.mean(axis=1) > 0.5).any())


def _is_rescaled(cell: np.ndarray) -> bool:
    """Normalising turns a cell's many counts of 1 into one and the same fraction. A correction treats genes apart."""
    levels, repeats = np.unique(cell, return_counts=True)
    commonest = levels[repeats.argmax()]
    if repeats.max() < 0.3 * len(cell) or commonest.is_integer():
        return False
    least = levels[0]
    only_reduced = least < 1 and (_is_whole(cell / least).all() or _is_whole(cell - least + 1).all())
    return not only_reduced


def rounded(block: Block, cell_keys: np.ndarray, gene_keys: np.ndarray, parts: int) -> Block:
    """In whole `parts` of a count: 0.3 becomes 1 three times in ten, so that a correction survives in sums.

    The keys are hashes of the names. They alone decide each draw, so that order and storage cannot matter.
    """
    line_keys, index_keys = (gene_keys, cell_keys) if block.by_gene else (cell_keys, gene_keys)
    return block._replace(
        data=_round(block.indptr, block.indices, block.data, line_keys[block.lines], index_keys, parts)
    )


@kernel
def _round(
    indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, line_keys: np.ndarray, index_keys: np.ndarray, parts: int
) -> np.ndarray:
    whole = np.empty(len(data), np.int64)
    for line in range(len(line_keys)):
        for i in range(indptr[line], indptr[line + 1]):
            uniform = (scramble(line_keys[line] + index_keys[indices[i]]) >> np.uint64(11)) / 2.0**53
            value = np.float64(data[i]) * parts
            whole[i] = np.floor(value) + (uniform < value - np.floor(value))
    return whole
