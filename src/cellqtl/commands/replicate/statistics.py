"""Whether our eQTLs hold in another study: the rule of Cuomo et al. (2021), pi1 and the correlation of effects."""

import numpy as np

from cellqtl.significance.fdr import q_values, storey_pi0

MIN_PAIRS = 10
"""Fewer give no pi1 and no correlation."""
_RANK_GROUPS, _GROUP_SIZE = 10, 20


def replication_q(p: np.ndarray, *, selected: bool) -> np.ndarray:
    """Benjamini-Hochberg over the pairs looked up.

    A pair that a `selected` reference lacks may have been tested and found null, so it counts as a test with p = 1.
    """
    return q_values(np.nan_to_num(p, nan=1.0) if selected else p, method="bh").q


def pi1(p: np.ndarray) -> tuple[float, str | None]:
    """The share of true effects among the p-values, and a note if Storey's smoother could not give it."""
    ascending = np.sort(p[~np.isnan(p)])
    if len(ascending) < MIN_PAIRS:
        return np.nan, f"pi1 takes {MIN_PAIRS} matched pairs, and there are {len(ascending)}."
    pi0, doubt = storey_pi0(ascending, None)
    if doubt:
        # With one added, as in Storey, Taylor and Siegmund (2004), so that a few small p-values do not give 1.
        pi0 = min(2 * (np.count_nonzero(ascending > 0.5) + 1) / len(ascending), 1.0)
    return float(1 - pi0), doubt and f"pi1 is at a fixed lambda of 0.5, since smoothing is unsafe ({doubt})."


def correlation(ours: np.ndarray, theirs: np.ndarray) -> float:
    """Pearson's, with each pair also entered for its other allele, so that the choice of alleles does not matter."""
    both = np.isfinite(ours) & np.isfinite(theirs)
    ours, theirs = ours[both], theirs[both]
    scale = np.linalg.norm(ours) * np.linalg.norm(theirs)
    return float(ours @ theirs / scale) if len(ours) >= MIN_PAIRS and scale else np.nan


def rank_groups(n_ranked: int) -> list[np.ndarray]:
    """The row numbers of up to ten equal groups, of 20 or more if there are as many."""
    return np.array_split(np.arange(n_ranked), np.clip(n_ranked // _GROUP_SIZE, 1, _RANK_GROUPS)) if n_ranked else []
