"""The sum of single effects (Wang, Sarkar, Carbonetto and Stephens 2020), fitted from sums of squares and products.

Columns are scaled to unit variance, so every variant's estimate has the same sampling variance. A column may stand for
several identical variants.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar

_FIRST_PRIOR_VARIANCE, _LEAST_PRIOR_VARIANCE = 0.2, 1e-9
_LOG_PRIOR_VARIANCES = (-30, 15)
"""All three are relative to the phenotype's variance."""
_LEAST_RESIDUAL_VARIANCE = 1e-4
_TOLERANCE, _MOST_ROUNDS = 1e-3, 1000
_TIE = 1e-4
_ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class Regression:
    """y = X b + independent noise of one variance."""

    n: float
    yy: float
    xy: np.ndarray
    xx: np.ndarray
    """The diagonal of X' X."""
    copies: np.ndarray
    """How many variants each column stands for."""
    times: Callable[[np.ndarray], np.ndarray]
    """X' X times a vector."""
    gram: Callable[[np.ndarray, np.ndarray], np.ndarray]
    """These rows and columns of X' X."""


@dataclass(frozen=True)
class Fit:
    """Effects x columns, for the effects whose prior variance is not 0. The strongest is first."""

    alpha: np.ndarray
    """The probability that the effect is at any one of the column's variants."""
    log_bf: np.ndarray
    coefficients: np.ndarray
    """The posterior mean of b."""
    converged: bool

    @property
    def pip(self) -> np.ndarray:
        return 1 - np.prod(1 - self.alpha, axis=0)


@dataclass(frozen=True)
class CredibleSet:
    effect: int
    columns: np.ndarray
    purity: float
    """The smallest absolute correlation between two of the columns."""


def log_bayes_factor(beta: np.ndarray, variance: np.ndarray | float, prior_variance: np.ndarray | float) -> np.ndarray:
    """For an effect drawn from N(0, prior_variance) against none, given its estimate and that estimate's variance."""
    ratio = prior_variance / variance
    return np.square(beta) * (ratio / (1 + ratio) / (2 * variance)) - np.log1p(ratio) / 2


def fit_susie(data: Regression, n_effects: int) -> Fit:
    """Refit one effect after another, with its prior variance, until the evidence lower bound stops rising."""
    length, prior = data.n - 1, data.copies / data.copies.sum()
    scale, spread = np.sqrt(length / data.xx), np.sqrt(data.yy / length)
    xy = data.xy * scale / spread
    n_effects = min(n_effects, data.copies.sum())
    means, products, log_bf, shares = np.zeros((4, n_effects, len(xy)))
    prior_variances, evidence = np.full(n_effects, _FIRST_PRIOR_VARIANCE), np.zeros(n_effects)
    left, noise, bound, converged = xy.copy(), 1.0, -np.inf, False
    for _ in range(_MOST_ROUNDS):
        variance, divergence, uncertainty, nothing_left = noise / length, 0.0, 0.0, False
        for effect in range(n_effects):
            was_absent = not means[effect].any()
            if nothing_left and was_absent:  # it would meet the residuals in which the last one found nothing
                prior_variances[effect] = 0
                continue
            left += products[effect]
            beta = left / length
            own = prior_variances[effect] = _best_prior_variance(beta, variance, prior, prior_variances[effect])
            nothing_left = own == 0
            if nothing_left:
                means[effect] = products[effect] = 0
                continue
            log_bf[effect] = log_bayes_factor(beta, variance, own)
            evidence[effect] = _log_mean(log_bf[effect], prior)
            shares[effect] = prior * np.exp(log_bf[effect] - evidence[effect])
            shrinkage = own / (own + variance)
            means[effect] = shares[effect] * beta * shrinkage
            squares = length * shrinkage * (means[effect] @ beta + variance)
            divergence += (2 * means[effect] @ left - squares) / (2 * noise) - evidence[effect]
            products[effect] = scale * data.times(scale * means[effect])
            uncertainty += squares - means[effect] @ products[effect]
            left -= products[effect]
        residual = length - means.sum(axis=0) @ (xy + left) + uncertainty
        last, bound = bound, -data.n * np.log(noise) / 2 - residual / (2 * noise) - divergence
        if converged := bool(bound - last < _TOLERANCE):
            break
        noise = max(residual / data.n, _LEAST_RESIDUAL_VARIANCE)
    kept = np.argsort(-evidence, kind="stable")
    kept = kept[prior_variances[kept] > _LEAST_PRIOR_VARIANCE]
    return Fit(shares[kept] / data.copies, log_bf[kept], means.sum(axis=0) * scale * spread, converged)


def _log_mean(logs: np.ndarray, weights: np.ndarray) -> float:
    highest = logs.max()
    return float(highest + np.log(weights @ np.exp(logs - highest)))


def _best_prior_variance(beta: np.ndarray, variance: float, prior: np.ndarray, current: float) -> float:
    # The largest estimate has the largest Bayes factor at any prior variance, so the others are taken relative to it.
    gaps = np.square(beta) / (2 * variance)
    gaps -= (highest := float(gaps.max()))

    def loss(prior_variance: float) -> float:
        shrinkage = prior_variance / (prior_variance + variance)
        relative = prior @ np.exp(shrinkage * gaps)
        return math.log1p(prior_variance / variance) / 2 - shrinkage * highest - math.log(relative)

    found = minimize_scalar(
        lambda log: loss(math.exp(log)), bounds=_LOG_PRIOR_VARIANCES, method="bounded", options={"xatol": 1e-4}
    )
    # The search may end on a lower peak than the one that the effect is on, and the bound must not fall.
    least, best = min((found.fun, np.exp(found.x)), (loss(current), current))
    return float(best) if least < -1e-12 else 0.0


def credible_sets(data: Regression, fit: Fit, *, coverage: float, min_purity: float) -> list[CredibleSet]:
    """Each effect's likeliest variants. Those that tie with the last are kept, since nothing tells them apart."""
    sets: dict[frozenset[int], CredibleSet] = {}
    for effect, alpha in enumerate(fit.alpha):
        order = np.argsort(-alpha, kind="stable")
        last = np.searchsorted(np.cumsum((alpha * data.copies)[order])[:-1], coverage)
        columns = order[alpha[order] >= alpha[order[last]] * (1 - _TIE)]
        purity = 1.0
        for correlations in _correlations(data, columns):
            if (purity := min(purity, float(np.abs(correlations).min()))) < min_purity:
                break
        else:
            sets.setdefault(frozenset(columns.tolist()), CredibleSet(effect, columns, purity))
    return list(sets.values())


def _correlations(data: Regression, columns: np.ndarray) -> Iterator[np.ndarray]:
    """All of them in pieces, after a few that show at once that a diffuse set is impure."""
    few = columns[:: len(columns) // 16 + 1]
    yield data.gram(few, few) / np.sqrt(np.outer(data.xx[few], data.xx[few]))
    for start in range(0, len(columns), _ROWS_AT_ONCE):
        rows, others = columns[start : start + _ROWS_AT_ONCE], columns[start:]
        yield data.gram(rows, others) / np.sqrt(np.outer(data.xx[rows], data.xx[others]))
