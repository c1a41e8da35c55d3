"""Signs that factors, or the matrix that they come from, are unfit for use."""

from collections.abc import Iterator, Sequence

import numpy as np

from cellqtl.latent.recipes import varies


def correlations(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Pearson's r of each column of `left` (samples x a) with each of `right` (samples x b), as a x b.

    It is 0 where either column is constant.
    """
    return np.clip(_unit_columns(left).T @ _unit_columns(right), -1, 1)


def mean_abs_correlation(scores: np.ndarray) -> float:
    """The mean absolute correlation between two columns of `scores` (samples x factors); 0 if there is no pair."""
    pairs = np.abs(correlations(scores, scores))[np.triu_indices(scores.shape[1], 1)]
    return float(pairs.mean()) if len(pairs) else 0.0


def skewness(values: np.ndarray) -> np.ndarray:
    """Pearson's moment coefficient of skewness of each row of `values` (genes x samples); NaN for a constant row."""
    return np.where(varies(values), (_unit_columns(values.T) ** 3).sum(axis=0) * values.shape[1] ** 0.5, np.nan)


def subsamples(n_samples: int, sizes: Sequence[int], *, seed: int, n_repeats: int = 30) -> Iterator[np.ndarray]:
    """Random subsets of the samples, `n_repeats` of each size. Those of one size do not depend on the other sizes."""
    for size in sizes:
        rng = np.random.default_rng([seed, size])
        for _ in range(n_repeats):
            yield np.sort(rng.choice(n_samples, size, replace=False))


def _unit_columns(columns: np.ndarray) -> np.ndarray:
    """The columns centred and scaled to length 1; constant ones become 0."""
    # A dead factor can be so small that its squares vanish, so it is scaled up first.
    spread = np.ptp(columns, axis=0)
    centred = (columns - columns.mean(axis=0)) / np.where(spread > 0, spread, np.inf)
    return centred / np.where(spread > 0, np.linalg.norm(centred, axis=0), 1)
