"""Groups of donors whom close kinship connects."""

import numpy as np
from scipy import linalg, special
from scipy.sparse.csgraph import connected_components

from cellqtl.association.covariance import KinshipMatrix

_CLOSE = 2**-2.5
"""The least relationship that links two donors: between those of second (1/4) and third degree (1/8)."""
_MOST_CLOSE_RELATIVES = 20
_ANCESTRY_AXES = 5


def families_of(kinship: KinshipMatrix) -> np.ndarray:
    """Group donors into families: the connected components of the graph of close relatives.

    Two donors are linked if they are about second-degree relatives or closer. A donor's background, the relationship
    that it has with many others, is ancestry and does not count.

    Parameters
    ----------
    kinship : (donors, donors)
        On any scale. A sparse one has a diagonal of 1, and is free of ancestry and noise already.

    Returns
    -------
    (donors,) family numbers from 0. A donor without relatives is a family of one.
    """
    if not isinstance(kinship, np.ndarray):
        return connected_components(kinship > _CLOSE, directed=False)[1]
    roots = np.sqrt(kinship.diagonal()).clip(1e-9)
    related = kinship / roots / roots[:, None]
    rank = len(related) - 1 - min(_MOST_CLOSE_RELATIVES + 1, len(related) // 2)
    background = np.partition(related, rank, axis=1)[:, rank].clip(0)
    # Chance links would chain strangers together. However noisy the kinship, first-degree relatives still count.
    thresholds = background + np.clip(3 * _noise(related), _CLOSE, 2 * _CLOSE) * (1 - background)
    return connected_components((related > thresholds) & (related > thresholds[:, None]), directed=False)[1]


def _noise(related: np.ndarray) -> float:
    """The robust standard deviation of the pairs' relationships, once the leading axes of ancestry are removed."""
    values, axes = linalg.eigh(related, subset_by_index=(max(len(related) - _ANCESTRY_AXES, 0), len(related) - 1))
    pairs = (related - axes * values @ axes.T)[np.triu_indices(len(related), 1)]
    return float(np.median(np.abs(pairs - np.median(pairs))) / special.ndtri(0.75))
