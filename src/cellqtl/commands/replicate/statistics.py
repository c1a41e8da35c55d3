"""Whether our eQTLs hold in another study: the rule of Cuomo et al. (2021), pi1 and the correlation of effects."""

import numpy as np

from cellqtl.significance.fdr import q_values, storey_pi0

MIN_PAIRS = 10
"""With fewer matched pairs, neither pi1 nor the correlation is given."""
_RANK_GROUPS, _GROUP_SIZE = 10, 20


def replication_q(p: np.ndarray, *, selected: bool) -> np.ndarray:
    """Benjamini-Hochberg q-values of the reference's p-values (pairs,), which are NaN for a pair that it lacks.

    A `selected` reference lists only leads or significant pairs. A pair that it lacks may have been tested and found
    null, so it counts as a test with p = 1.
    """
    return q_values(np.nan_to_num(p, nan=1.0) if selected else p, method="bh").q


def pi1(p: np.ndarray) -> tuple[float, str | None]:
    """Storey's pi1: the share of true effects among the p-values that are not NaN (Storey and Tibshirani 2003).

    Returns
    -------
    pi1, or NaN if the pairs are too few; and a note for the user, unless it is the usual smoothed estimate.
    """
    ascending = np.sort(p[~np.isnan(p)])
    if len(ascending) < MIN_PAIRS:
        return np.nan, f"pi1 needs at least {MIN_PAIRS} matched pairs, and there are {len(ascending)}."
    pi0, problem = storey_pi0(ascending, None)
    if not problem:
        return float(1 - pi0), None
    # With one added, as in Storey, Taylor and Siegmund (2004), so that a few small p-values do not give 1.
    pi0 = min(2 * (np.count_nonzero(ascending > 0.5) + 1) / len(ascending), 1.0)
    return float(1 - pi0), f"pi1 is at a fixed lambda of 0.5, since smoothing is unsafe ({problem})."


def correlation(ours: np.ndarray, theirs: np.ndarray) -> float:
    """Pearson's correlation of two studies' effects (pairs,), or NaN if too few pairs have both.

    It is taken about 0, as if each pair were also entered for its other allele, so the choice of alleles cannot matter.
    """
    both = np.isfinite(ours) & np.isfinite(theirs)
    ours, theirs = ours[both], theirs[both]
    scale = np.linalg.norm(ours) * np.linalg.norm(theirs)
    return float(ours @ theirs / scale) if len(ours) >= MIN_PAIRS and scale else np.nan


def rank_groups(n_ranked: int) -> list[np.ndarray]:
    """Split ranked rows into up to ten consecutive groups of nearly equal size, each of 20 or more if possible."""
    return np.array_split(np.arange(n_ranked), np.clip(n_ranked // _GROUP_SIZE, 1, _RANK_GROUPS)) if n_ranked else []
