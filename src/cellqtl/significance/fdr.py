"""The correction over genes: Benjamini-Hochberg, plain or adaptive, Storey's q-values and Bonferroni."""

from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np

from cellqtl.errors import InputError

Correction = Literal["adaptive", "storey", "bh", "bonferroni"]

LAMBDAS = np.minimum(0.05 + 0.05 * np.arange(19), 0.95)  # rounded as R's seq rounds, for p-values on the grid
_SPLINE_DF = 3

# pi0 is read off the large p-values, and q is proportional to it, so an estimate that is low by chance inflates FDR.
# tests/validation/test_fdr_control.py holds the simulation behind these limits.
_MIN_GENES = 200
_MIN_ABOVE_HALF = 30
_MIN_SHARE_OF_STEADY_ESTIMATE = 0.5
_MIN_ABOVE_LAMBDA = 10


@dataclass(frozen=True)
class QValues:
    """`pi0` is the share of genes taken to be null. `note` says so when another method had to stand in."""

    q: np.ndarray
    pi0: float
    note: str | None = None


def q_values(
    p: np.ndarray, *, method: Correction, storey_lambda: float | None = None, n_tests: int | None = None
) -> QValues:
    """Correct one p-value per gene for the number of genes.

    Parameters
    ----------
    p : (genes,)
        A NaN stays NaN and does not count as a test.
    method
        `adaptive` is Benjamini-Hochberg times `steady_pi0`, with no q below its p-value. `storey` is Benjamini-Hochberg
        times `storey_pi0`. `bh` and `bonferroni` are as usual.
    storey_lambda : optional
        A fixed lambda for `storey`, at least 0 and below 1.
    n_tests : optional
        For `bh` and `bonferroni`: the number of all tests, if `p` holds only the smallest p-values.

    Returns
    -------
    The q-values in the order of `p`, and the share of null genes that they assume.

    References
    ----------
    Storey and Tibshirani (2003); Storey, Taylor and Siegmund (2004).
    """
    p = np.asarray(p, dtype=np.float64)
    order = np.argsort(p)[: np.count_nonzero(~np.isnan(p))]
    ascending = p[order]
    n = len(ascending)
    check_p_values(ascending)

    pi0, doubt = 1.0, None
    if method == "storey" and n:
        pi0, doubt = storey_pi0(ascending, storey_lambda)
    elif method == "adaptive" and n:
        pi0 = steady_pi0(ascending)
    ranks = 1 if method == "bonferroni" else np.arange(1, n + 1)
    rates = np.minimum(pi0 * ascending * (n_tests or n) / ranks, 1)
    if method == "adaptive":
        # Where most genes have an eQTL, the FDR alone would let in genes that show no sign of one.
        rates = np.maximum(rates, ascending)
    q = np.full(len(p), np.nan)
    q[order] = np.minimum.accumulate(rates[::-1])[::-1]
    note = f"The share of null genes cannot be estimated ({doubt}), so q is Benjamini-Hochberg's (pi0 = 1)."
    return QValues(q, pi0, note if doubt else None)


def check_p_values(p: np.ndarray) -> None:
    """Refuse values outside 0 to 1. There must be no NaN among them."""
    if len(p) and not 0 <= p.min() <= p.max() <= 1:
        raise InputError(f"The p-values run from {p.min():g} to {p.max():g}. They must lie between 0 and 1.")


def steady_pi0(p: np.ndarray) -> float:
    """The share of null genes, from the p-values above 0.5. One p-value more or less moves it by 2 / n at most.

    Storey, Taylor and Siegmund (2004) add one to the count, which controls the FDR of independent tests. A few
    neighbouring genes can all have small p-values together, so five are added. Among hundreds that costs little.
    """
    return min(2 * (int(np.count_nonzero(p > 0.5)) + 5) / len(p), 1.0)


def storey_pi0(ascending: np.ndarray, fixed_lambda: float | None) -> tuple[float, str | None]:
    """Storey's estimate of the share of null tests: the share of p-values at or above lambda, over 1 - lambda.

    Parameters
    ----------
    ascending : (tests,)
        Sorted p-values, without NaN.
    fixed_lambda
        With None, the estimate is smoothed over a grid of lambdas and read at its end (Storey and Tibshirani 2003).

    Returns
    -------
    The estimate and None; or, where too few p-values support it, 1 and the reason in words.
    """
    n = len(ascending)
    if fixed_lambda is not None:
        above = n - int(np.searchsorted(ascending, fixed_lambda))
        if above < _MIN_ABOVE_LAMBDA:
            return 1.0, f"only {above} of {n} p-values reach lambda, {fixed_lambda:g}"
        return min(above / n / (1 - fixed_lambda), 1.0), None

    above_half = n - int(np.searchsorted(ascending, 0.5))
    if n < _MIN_GENES:
        return 1.0, f"it needs {_MIN_GENES} tests, and there are {n}"
    if above_half < _MIN_ABOVE_HALF:
        return 1.0, f"only {above_half} of {n} p-values reach 0.5"
    if ascending[-1] < LAMBDAS[-1]:
        return 1.0, f"no p-value reaches {LAMBDAS[-1]}"
    smoothed = float(spline_weights() @ ((n - np.searchsorted(ascending, LAMBDAS)) / n / (1 - LAMBDAS)))
    steady = 2 * above_half / n
    if smoothed < _MIN_SHARE_OF_STEADY_ESTIMATE * min(steady, 1.0):
        return 1.0, f"p-values near 1 put it at {smoothed:.2f}, and those above 0.5 at {steady:.2f}"
    return min(smoothed, 1.0), None


@cache
def spline_weights() -> np.ndarray:
    """Weights that turn values at LAMBDAS into the last fitted value of their cubic smoothing spline with 3 df.

    The spline minimises |y - f|^2 + a f'Kf. On evenly spaced knots the roughness K is D' R^-1 D up to a factor, where
    D takes second differences and R is tridiagonal (1, 4, 1). The penalty a is set so that the smoother (I + aK)^-1
    has trace 3. SciPy can do this too, but importing its splines costs more than the whole correction.
    """
    size = len(LAMBDAS)
    differences = np.diff(np.eye(size), n=2, axis=0)
    band = 4 * np.eye(size - 2) + np.eye(size - 2, k=1) + np.eye(size - 2, k=-1)
    roughness, basis = np.linalg.eigh(differences.T @ np.linalg.solve(band, differences))
    low, high = 1e-3, 1e9
    for _ in range(60):  # bisection for the penalty
        penalty = np.sqrt(low * high)
        kept = 1 / (1 + penalty * roughness)
        low, high = (penalty, high) if kept.sum() > _SPLINE_DF else (low, penalty)
    return (basis[-1] * kept) @ basis.T
