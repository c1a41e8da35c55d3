"""Transforms of each gene's values across samples. Rows are genes."""

import numpy as np
from scipy import special

_ROWS_AT_ONCE = 256


def transform(values: np.ndarray, method: str) -> np.ndarray:
    """Transform each gene across samples.

    Parameters
    ----------
    values : (genes, samples)
        Finite values. No gene is constant.
    method
        `rint`: the rank-based inverse normal transform, with Blom's offset of 3/8. Ties share their mean rank.
        `limix`: normal quantiles at even steps from 0.001 to 0.999 over the distinct values, so ties count once.
        `log1p-z`: z-scores of ln(1 + value). `none`: the values as they are.

    Returns
    -------
    (genes, samples) a transformed copy.
    """
    transformed = np.empty(values.shape)
    for start in range(0, len(values), _ROWS_AT_ONCE):
        transformed[start : start + _ROWS_AT_ONCE] = _transform_rows(values[start : start + _ROWS_AT_ONCE], method)
    return transformed


def average_ranks(values: np.ndarray) -> np.ndarray:
    """Ranks from 1 within each row; equal values share the mean of their ranks."""
    order, starts_run = _sorted_runs(values)
    position = np.arange(values.shape[1])
    first = np.maximum.accumulate(np.where(starts_run, position, 0), axis=1)
    ends_run = np.roll(starts_run, -1, axis=1)
    last = np.minimum.accumulate(np.where(ends_run, position, position[-1])[:, ::-1], axis=1)[:, ::-1]
    return _unsorted((first + last) / 2 + 1, order)


def rescaled_ranks(values: np.ndarray) -> np.ndarray:
    """Each row's ranks, rescaled to the row's mean and standard deviation, so that slopes keep the row's units."""
    spread = values.std(axis=1, ddof=1, keepdims=True)
    return standardised(average_ranks(values)) * spread + values.mean(axis=1, keepdims=True)


def standardised(values: np.ndarray) -> np.ndarray:
    """Each row's z-scores, with the divisor n - 1 in the variance."""
    return (values - values.mean(axis=1, keepdims=True)) / values.std(axis=1, ddof=1, keepdims=True)


def _transform_rows(values: np.ndarray, method: str) -> np.ndarray:
    if method == "rint":
        return special.ndtri((average_ranks(values) - 0.375) / (values.shape[1] + 0.25))
    if method == "limix":
        order, starts_run = _sorted_runs(values)
        dense_ranks = np.cumsum(starts_run, axis=1) - 1
        return _unsorted(special.ndtri(0.001 + 0.998 * dense_ranks / dense_ranks[:, -1:]), order)
    if method == "log1p-z":
        return standardised(np.log1p(values))
    assert method == "none", method
    return values


def _sorted_runs(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's sorting order, and where a run of equal values starts in that order."""
    order = np.argsort(values, axis=1)
    return order, np.diff(np.take_along_axis(values, order, axis=1), axis=1, prepend=-np.inf) > 0


def _unsorted(in_order: np.ndarray, order: np.ndarray) -> np.ndarray:
    values = np.empty(in_order.shape)
    np.put_along_axis(values, order, in_order, axis=1)
    return values
