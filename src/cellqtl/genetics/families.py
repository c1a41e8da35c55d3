"""Groups of donors whom close kinship connects."""

import numpy as np
from scipy import linalg, stats
from scipy.sparse.csgraph import connected_components

_CLOSE = 2**-2.5
"""Between the relationships of second-degree (1/4) and third-degree (1/8) relatives."""
_MOST_CLOSE_RELATIVES = 20
_ANCESTRY_AXES = 5


def families_of(kinship: np.ndarray) -> np.ndarray:
    """A number for each donor. What a donor shares with many others is ancestry, and does not count."""
    roots = np.sqrt(kinship.diagonal()).clip(1e-9)
    related = kinship / roots / roots[:, None]
    place = len(related) - 1 - min(_MOST_CLOSE_RELATIVES + 1, len(related) // 2)
    usual = np.partition(related, place, axis=1)[:, place].clip(0)
    # Chance links would chain strangers together. However noisy the kinship, first-degree relatives still count.
    least = usual + np.clip(3 * _noise(related), _CLOSE, 2 * _CLOSE) * (1 - usual)
    return connected_components((related > least) & (related > least[:, None]), directed=False)[1]


def _noise(related: np.ndarray) -> float:
    """The robust standard deviation of pairs, beyond the leading axes."""
    values, axes = linalg.eigh(related, subset_by_index=[max(len(related) - _ANCESTRY_AXES, 0), len(related) - 1])
    pairs = (related - axes * values @ axes.T)[np.triu_indices(len(related), 1)]
    return float(stats.median_abs_deviation(pairs, scale="normal"))
