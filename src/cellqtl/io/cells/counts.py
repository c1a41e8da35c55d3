"""Which of an AnnData's matrices holds the counts."""

import logging
import re
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
from scipy import sparse

from cellqtl.errors import InputError, examples, missing_name
from cellqtl.io.cells.fractional import transformation_of
from cellqtl.io.cells.matrix_market import MatrixMarket
from cellqtl.io.cells.source import AnyMatrix
from cellqtl.io.counts.matrices import as_matrix, non_count
from cellqtl.io.table_layout import column_key

logger = logging.getLogger(__name__)

Layer = str | tuple[str, ...]
"""The name of one matrix; or the places that a run's record lists, of which each file has its counts in one."""

_COUNTS_LAYER = "layers/counts"
_USUAL_PLACES = (_COUNTS_LAYER, "X", "raw/X")
_KIND = "(raw|rna|gex|umi|read|gene|total|original|soupx|decontx|cellbender)"
_SAYS_COUNTS = re.compile(f"{_KIND}*counts?{_KIND}*|(raw)?umis?")
"""`raw_counts` and `decontXcounts` do; `logcounts` and `unspliced_counts` name something else."""
_SAMPLED_BLOCKS, _SAMPLED_BLOCK_SIZE = 16, 2**16


def is_fractional(matrix: AnyMatrix) -> bool:
    """Of a matrix to which there is no objection."""
    return non_count(matrix.probe()) is not None


def objection_to(matrix: AnyMatrix) -> str | None:
    """Why this cannot be the counts, judging by a sample of its values."""
    if 0 in matrix.shape:
        return "is empty"
    values = matrix.probe()
    if found := non_count(values, whole=False):
        return f"holds {found}"
    if (found := non_count(values)) and (sign := transformation_of(_some_cells(matrix))):
        return f"holds {found} and the like, and {sign}"
    # The corners of a dense matrix may well be empty.
    return None if values.any() or _some_cells(matrix).nnz else "holds only zeros"


def _some_cells(matrix: AnyMatrix) -> sparse.csr_array:
    """Positive values from all over the matrix, a row a cell. A large matrix stored by gene gives part of each cell."""
    if isinstance(matrix, MatrixMarket):
        blocks = [matrix.parse(text) for text, _ in islice(matrix.pieces(_SAMPLED_BLOCKS * _SAMPLED_BLOCK_SIZE), 1)]
    else:
        edges = matrix.edges(_SAMPLED_BLOCK_SIZE)
        chosen = np.unique(np.linspace(0, len(edges) - 2, _SAMPLED_BLOCKS).astype(int))
        blocks = [matrix.read(edges[at], edges[at + 1]) for at in chosen]
    width = matrix.shape[not matrix.by_gene]
    lines = sparse.vstack([block.tidy(width, np.float64) for block in blocks] or [sparse.csr_array((1, width))])
    return sparse.csr_array(lines.T if matrix.by_gene else lines)


def find_counts(stored: dict[str, Any], name: str) -> str:
    """Whole numbers go before fractional ones. Among either, the layer "counts" goes first."""
    named = [place for place in stored if _SAYS_COUNTS.fullmatch(column_key(place.removeprefix("layers/")))]
    candidates = [place for place in dict.fromkeys([*_USUAL_PLACES, *named]) if place in stored]
    other_layers = [place.removeprefix("layers/") for place in stored if place not in candidates]
    objections: dict[str, str | None] = {}
    whole, fractional = [], []
    for place in candidates:
        matrix = as_matrix(stored[place])
        if objection := objection_to(matrix):
            objections[place] = objection
        elif is_fractional(matrix):
            fractional.append(place)
        elif place == _COUNTS_LAYER:
            return place
        else:
            whole.append(place)
            if place not in named:
                break

    best = whole or fractional
    if not best:
        raise not_counts(name, objections, other_layers)
    if len(best) > 1 and best[0] in named and best[0] != _COUNTS_LAYER:
        layers = examples(place.removeprefix("layers/") for place in best)
        raise InputError(f"Several layers of {name} could be the raw counts: {layers}. Name one with --layer.")
    if _COUNTS_LAYER in objections:
        logger.warning("%s in %s %s: using %s", _COUNTS_LAYER, name, objections[_COUNTS_LAYER], best[0])
    if whole and fractional:
        message = "Using %s of %s, although %s may be corrected counts. To use those, name them with --layer."
        logger.warning(message, best[0], name, examples(fractional))
    elif fractional and other_layers and best[0] != _COUNTS_LAYER:
        message = "Using the fractional counts in %s of %s. If the layers %s hold better ones, name one with --layer."
        logger.warning(message, best[0], name, examples(other_layers))
    return best[0]


def named_counts(stored: dict[str, Any], layer: Layer, name: str) -> str:
    if isinstance(layer, tuple):
        return _recorded_counts(stored, layer, name)
    place = next((place for place in (f"layers/{layer}", layer, f"{layer}/X") if place in stored), None)
    if place is None:
        raise missing_name(layer, "layer", name, [place.removeprefix("layers/") for place in stored])
    if objection := objection_to(as_matrix(stored[place])):
        raise not_counts(name, {place: objection})
    return place


def _recorded_counts(stored: dict[str, Any], places: tuple[str, ...], name: str) -> str:
    """Which of its recorded places a run in the first folder format took in this file: the first with whole numbers."""
    for place in dict.fromkeys([*_USUAL_PLACES, *places]):
        if place in places and place in stored:
            matrix = as_matrix(stored[place])
            if objection_to(matrix) is None and not is_fractional(matrix):
                return place
    return named_counts(stored, places[0], name)


def not_counts(name: str, objections: dict[str, str | None], other_layers: Sequence[str] = ()) -> InputError:
    found = "; ".join(f"{place} {objection}" for place, objection in objections.items())
    found = found or ("it has no X" if other_layers else "it has no matrix at all")
    hint = f" If one of the layers {examples(other_layers)} holds them, name it with --layer." * bool(other_layers)
    return InputError(
        f"Found no raw counts in {name}: {found}.{hint} Give the counts as they were before normalisation or, "
        "if these are counts after all, round them to whole numbers."
    )
