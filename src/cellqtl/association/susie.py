"""SuSiE, the sum of single effects (Wang, Sarkar, Carbonetto and Stephens 2020), from sufficient statistics.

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
"""The bounds of the search for an effect's log prior variance. Prior variances are relative to the phenotype's."""
_LEAST_RESIDUAL_VARIANCE = 1e-4
_TOLERANCE, _MOST_ROUNDS = 1e-3, 1000
_TIE = 1e-4
_ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class Regression:
    """The sufficient statistics of y = X b + independent noise of one variance, with y and X centred.

    `n` is the sample size, `yy` is y' y and `xy` is X' y.
    """

    n: float
    yy: float
    xy: np.ndarray
    xx: np.ndarray
    """The diagonal of X' X."""
    copies: np.ndarray
    """How many variants each column stands for."""
    times: Callable[[np.ndarray], np.ndarray]
    """`times(b)` is X' X b."""
    gram: Callable[[np.ndarray, np.ndarray], np.ndarray]
    """`gram(rows, columns)` is that block of X' X."""


@dataclass(frozen=True)
class Fit:
    """The posterior. `alpha` and `log_bf` are effects x columns, strongest effect first, without the null effects."""

    alpha: np.ndarray
    """The probability that the effect is at one given variant of the column."""
    log_bf: np.ndarray
    coefficients: np.ndarray
    """The posterior mean of b."""
    converged: bool

    @property
    def pip(self) -> np.ndarray:
        """The posterior inclusion probability of each variant of a column."""
        return 1 - np.prod(1 - self.alpha, axis=0)


@dataclass(frozen=True)
class CredibleSet:
    """The columns that together probably hold one effect, which is a row of `Fit.alpha`."""

    effect: int
    columns: np.ndarray
    purity: float
    """The smallest absolute correlation between two of the columns."""


def log_bayes_factor(beta: np.ndarray, variance: np.ndarray | float, prior_variance: np.ndarray | float) -> np.ndarray:
    """The natural log of the Bayes factor for an effect drawn from N(0, prior_variance), against no effect.

    `beta` are the estimates, and `variance` their sampling variances. All three arguments broadcast.
    """
    ratio = prior_variance / variance
    return np.square(beta) * (ratio / (1 + ratio) / (2 * variance)) - np.log1p(ratio) / 2


def fit_susie(data: Regression, n_effects: int) -> Fit:
    """Fit b as a sum of single effects, each at one variant, by iterative Bayesian stepwise selection.

    Each effect and its prior variance are refitted in turn to the residuals of the others, until the evidence lower
    bound stops rising (Wang et al. 2020).

    Parameters
    ----------
    data
        The regression. Every variant has the same prior probability.
    n_effects
        The most effects. One whose prior variance falls to 0 is null, and is left out of the result.
    """
    xx, prior = data.n - 1, data.copies / data.copies.sum()  # xx is every scaled column's sum of squares
    scale, sd_y = np.sqrt(xx / data.xx), np.sqrt(data.yy / xx)
    xy = data.xy * scale / sd_y
    n_effects = min(n_effects, data.copies.sum())
    # By effect: the posterior mean of b, X' X times it, and each column's log Bayes factor and probability.
    means, xx_means, log_bf, alpha = np.zeros((4, n_effects, len(xy)))
    prior_variances, evidence = np.full(n_effects, _FIRST_PRIOR_VARIANCE), np.zeros(n_effects)
    x_residuals, noise, bound = xy.copy(), 1.0, -np.inf
    for _ in range(_MOST_ROUNDS):
        variance = noise / xx
        divergence = uncertainty = 0.0
        last_was_null = False
        for effect in range(n_effects):
            if last_was_null and not means[effect].any():  # the residuals are the same, so this one stays null
                prior_variances[effect] = 0
                continue
            x_residuals += xx_means[effect]
            beta = x_residuals / xx
            prior_variances[effect] = _best_prior_variance(beta, variance, prior, prior_variances[effect])
            last_was_null = prior_variances[effect] == 0
            if last_was_null:
                means[effect] = xx_means[effect] = 0
                continue
            log_bf[effect] = log_bayes_factor(beta, variance, prior_variances[effect])
            evidence[effect] = _log_mean(log_bf[effect], prior)
            alpha[effect] = prior * np.exp(log_bf[effect] - evidence[effect])
            shrinkage = prior_variances[effect] / (prior_variances[effect] + variance)
            means[effect] = alpha[effect] * beta * shrinkage
            squares = xx * shrinkage * (means[effect] @ beta + variance)
            divergence += (2 * means[effect] @ x_residuals - squares) / (2 * noise) - evidence[effect]
            xx_means[effect] = scale * data.times(scale * means[effect])
            uncertainty += squares - means[effect] @ xx_means[effect]
            x_residuals -= xx_means[effect]
        expected_rss = xx - means.sum(axis=0) @ (xy + x_residuals) + uncertainty
        last_bound, bound = bound, -data.n * np.log(noise) / 2 - expected_rss / (2 * noise) - divergence
        if converged := bool(bound - last_bound < _TOLERANCE):
            break
        noise = max(expected_rss / data.n, _LEAST_RESIDUAL_VARIANCE)
    kept = np.argsort(-evidence, kind="stable")
    kept = kept[prior_variances[kept] > _LEAST_PRIOR_VARIANCE]
    return Fit(alpha[kept] / data.copies, log_bf[kept], means.sum(axis=0) * scale * sd_y, converged)


def _log_mean(logs: np.ndarray, weights: np.ndarray) -> float:
    """The log of the weighted mean of exp(logs), without overflow."""
    highest = logs.max()
    return float(highest + np.log(weights @ np.exp(logs - highest)))


def _best_prior_variance(beta: np.ndarray, variance: float, prior: np.ndarray, current: float) -> float:
    """The prior variance that maximises one effect's marginal likelihood, or 0 if no effect is as likely."""
    # The largest estimate has the largest Bayes factor at any prior variance, so the others are taken relative to it.
    half_z_squared = np.square(beta) / (2 * variance)
    highest = float(half_z_squared.max())
    gaps = half_z_squared - highest

    def loss(prior_variance: float) -> float:
        shrinkage = prior_variance / (prior_variance + variance)
        relative = prior @ np.exp(shrinkage * gaps)
        return math.log1p(prior_variance / variance) / 2 - shrinkage * highest - math.log(relative)

    search = minimize_scalar(
        lambda log: loss(math.exp(log)), bounds=_LOG_PRIOR_VARIANCES, method="bounded", options={"xatol": 1e-4}
    )
    # The search may end on a lower peak than the one that the effect is on, and the bound must not fall.
    least, best = min((search.fun, np.exp(search.x)), (loss(current), current))
    return float(best) if least < -1e-12 else 0.0


def credible_sets(data: Regression, fit: Fit, *, coverage: float, min_purity: float) -> list[CredibleSet]:
    """Each effect's credible set: its likeliest columns, until their probabilities reach `coverage`.

    Columns that tie with the last are kept, since nothing tells them apart.

    Parameters
    ----------
    data, fit
        A regression, and its posterior from `fit_susie`.
    min_purity
        A set is dropped if two of its columns have an absolute correlation below this.

    Returns
    -------
    The distinct sets, strongest effect first.
    """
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
    """The columns' correlations, in blocks. A small sample comes first, which soon shows a diffuse set to be impure."""
    few = columns[:: len(columns) // 16 + 1]
    yield data.gram(few, few) / np.sqrt(np.outer(data.xx[few], data.xx[few]))
    for start in range(0, len(columns), _ROWS_AT_ONCE):
        rows, others = columns[start : start + _ROWS_AT_ONCE], columns[start:]
        yield data.gram(rows, others) / np.sqrt(np.outer(data.xx[rows], data.xx[others]))
