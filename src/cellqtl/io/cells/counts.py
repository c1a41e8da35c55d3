"""Which of an AnnData's matrices holds the raw counts. A matrix goes by its place: "X", "raw/X" or "layers/NAME"."""

import logging
import re
from collections.abc import Sequence
from itertools import islice

import numpy as np
from scipy import sparse

from cellqtl.errors import InputError, examples, missing_name
from cellqtl.io.cells.fractional import transformation_of
from cellqtl.io.cells.matrix_market import MatrixMarket
from cellqtl.io.cells.source import AnyMatrix
from cellqtl.io.counts.matrices import Stored, as_matrix, non_count
from cellqtl.io.table_layout import column_key

logger = logging.getLogger(__name__)

Layer = str | tuple[str, ...]
"""The matrix that the user named. A run in the first folder format gives instead the places that its record lists."""

_COUNTS_LAYER = "layers/counts"
_USUAL_PLACES = (_COUNTS_LAYER, "X", "raw/X")
_QUALIFIER = "(raw|rna|gex|umi|read|gene|total|original|soupx|decontx|cellbender)"
_SAYS_COUNTS = re.compile(f"{_QUALIFIER}*counts?{_QUALIFIER}*|(raw)?umis?")
"""Layer names that mean raw counts: `raw_counts` and `decontXcounts`, but not `logcounts` or `unspliced_counts`."""
_SAMPLED_BLOCKS, _SAMPLED_BLOCK_SIZE = 16, 2**16


def is_fractional(matrix: AnyMatrix) -> bool:
    """Whether a sample of the counts has values that are not whole. The matrix must have passed `objection_to`."""
    return non_count(matrix.probe()) is not None


def objection_to(matrix: AnyMatrix) -> str | None:
    """Why this cannot be raw counts, judging by a sample of its values, or None if it can."""
    if 0 in matrix.shape:
        return "is empty"
    values = matrix.probe()
    if wrong_value := non_count(values, whole=False):
        return f"holds {wrong_value}"
    if (fraction := non_count(values)) and (evidence := transformation_of(_sample_of_cells(matrix))):
        return f"holds {fraction} and other fractions, and {evidence}"
    # The corners of a dense matrix may well be empty.
    return None if values.any() or _sample_of_cells(matrix).nnz else "holds only zeros"


def _sample_of_cells(matrix: AnyMatrix) -> sparse.csr_array:
    """Positive values from all over the matrix, a row a cell. A large matrix stored by gene gives part of each cell."""
    if isinstance(matrix, MatrixMarket):
        blocks = [matrix.parse(text) for text, _ in islice(matrix.pieces(_SAMPLED_BLOCKS * _SAMPLED_BLOCK_SIZE), 1)]
    else:
        edges = matrix.edges(_SAMPLED_BLOCK_SIZE)
        chosen = np.unique(np.linspace(0, len(edges) - 2, _SAMPLED_BLOCKS).astype(int))
        blocks = [matrix.read(edges[block], edges[block + 1]) for block in chosen]
    width = matrix.shape[0] if matrix.by_gene else matrix.shape[1]
    lines = sparse.vstack([block.to_csr(width, np.float64) for block in blocks] or [sparse.csr_array((1, width))])
    return sparse.csr_array(lines.T if matrix.by_gene else lines)


def choose_counts(stored: dict[str, Stored], layer: Layer | None, name: str) -> str:
    """The place of the counts among the `stored` matrices of the file `name`: that of `layer`, or else the best."""
    if layer is None:
        return _find_counts(stored, name)
    if isinstance(layer, tuple):
        return _recorded_counts(stored, layer, name)
    return _named_counts(stored, layer, name)


def _find_counts(stored: dict[str, Stored], name: str) -> str:
    """Look in the layer "counts", X, raw and layers named as counts, in that order. Whole numbers beat fractions."""
    named_as_counts = [place for place in stored if _SAYS_COUNTS.fullmatch(column_key(_layer_name(place)))]
    candidates = [place for place in dict.fromkeys([*_USUAL_PLACES, *named_as_counts]) if place in stored]
    other_layers = [_layer_name(place) for place in stored if place not in candidates]
    objections: dict[str, str] = {}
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
            if place not in named_as_counts:
                break

    best = whole or fractional
    if not best:
        raise not_counts(name, objections, other_layers)
    if len(best) > 1 and best[0] in named_as_counts and best[0] != _COUNTS_LAYER:
        layers = examples(map(_layer_name, best))
        raise InputError(f"Several layers of {name} could be the raw counts: {layers}. Name one with --layer.")
    if _COUNTS_LAYER in objections:
        logger.warning("%s in %s %s. Using %s instead.", _COUNTS_LAYER, name, objections[_COUNTS_LAYER], best[0])
    if whole and fractional:
        message = "Using %s of %s, although %s may be corrected counts. To use those, name them with --layer."
        logger.warning(message, best[0], name, examples(fractional))
    elif fractional and other_layers and best[0] != _COUNTS_LAYER:
        message = "Using the fractional counts in %s of %s. If the layers %s hold better ones, name one with --layer."
        logger.warning(message, best[0], name, examples(other_layers))
    return best[0]


def _named_counts(stored: dict[str, Stored], layer: str, name: str) -> str:
    place = next((place for place in (f"layers/{layer}", layer, f"{layer}/X") if place in stored), None)
    if place is None:
        raise missing_name(layer, "layer", name, map(_layer_name, stored))
    if objection := objection_to(as_matrix(stored[place])):
        raise not_counts(name, {place: objection})
    return place


def _recorded_counts(stored: dict[str, Stored], places: tuple[str, ...], name: str) -> str:
    """The matrix that a run in the first folder format used: the first of its recorded `places` with whole numbers."""
    for place in dict.fromkeys([*_USUAL_PLACES, *places]):
        if place in places and place in stored:
            matrix = as_matrix(stored[place])
            if objection_to(matrix) is None and not is_fractional(matrix):
                return place
    return _named_counts(stored, places[0], name)


def not_counts(name: str, objections: dict[str, str], other_layers: Sequence[str] = ()) -> InputError:
    """The error for a file without raw counts. `objections` says what is wrong with each matrix that was tried."""
    reasons = "; ".join(f"{place} {objection}" for place, objection in objections.items())
    reasons = reasons or ("it has no X" if other_layers else "it has no matrix at all")
    hint = f" If one of the layers {examples(other_layers)} holds them, name it with --layer." if other_layers else ""
    return InputError(
        f"Found no raw counts in {name}: {reasons}.{hint} Give the counts as they were before normalisation or, "
        "if these are counts after all, round them to whole numbers."
    )


def _layer_name(place: str) -> str:
    return place.removeprefix("layers/")
