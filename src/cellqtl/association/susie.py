"""SuSiE, the sum of single effects (Wang, Sarkar, Carbonetto and Stephens 2020), from sufficient statistics.

Columns are scaled to unit variance, so every variant's estimate has the same sampling variance. A column may stand for
several identical variants.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from cellqtl.jit import kernel

_FIRST_PRIOR_VARIANCE, _LEAST_PRIOR_VARIANCE = 0.2, 1e-9
"""Prior variances are relative to the phenotype's."""
_LEAST_RESIDUAL_VARIANCE = 1e-4
_TOLERANCE, _MOST_ROUNDS = 1e-3, 1000
_TIE = 1e-4
_ROWS_AT_ONCE = 256
_LOG_PRIOR_VARIANCES = (-30.0, 15.0)
"""The bounds of the search for an effect's log prior variance."""
_LOG_TOLERANCE, _MOST_STEPS = 1e-4, 500
_BIN_WIDTH, _N_BINS, _N_TERMS = 0.25, 64, 12
"""In bins of this width in z^2 / 2, the series is exact to rounding. A column beyond them has a bin to itself."""
_GOLDEN = (3 - math.sqrt(5)) / 2
_ROOT_OF_ROUNDING = math.sqrt(2.2e-16)

_Bins = tuple[np.ndarray, np.ndarray, float]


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
            prior_variances[effect] = best_prior_variance(beta, variance, prior, prior_variances[effect])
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


@kernel
def best_prior_variance(beta: np.ndarray, variance: float, prior: np.ndarray, current: float) -> float:
    """The prior variance that maximises one effect's marginal likelihood, or 0 if no effect is as likely.

    The search is susieR's. It takes a mean of exp(shrinkage z^2 / 2) over the columns some 25 times. So columns of
    about the same z are first gathered in bins, within which that mean is a short power series in the shrinkage.

    Parameters
    ----------
    beta, prior : (columns,)
        The estimates, which all have this sampling `variance`; and the columns' probabilities.
    current
        The effect's prior variance so far.
    """
    bins = _binned(beta, variance, prior)
    least, best = _search(bins, variance)
    # The search may end on a lower peak than the one that the effect is on, and the bound must not fall.
    at_current = _loss(bins, current / variance)
    if at_current < least:
        least, best = at_current, current
    return best if least < -1e-12 else 0.0


@kernel
def _binned(beta: np.ndarray, variance: float, prior: np.ndarray) -> _Bins:
    """Where the bins with columns start in z^2 / 2 (bins,), their series (bins, terms), and the highest start."""
    values = beta * beta / (2 * variance)
    n_bins = _N_BINS + len(values) - np.count_nonzero(values < _N_BINS * _BIN_WIDTH)
    starts, series = np.arange(n_bins) * _BIN_WIDTH, np.zeros((n_bins, _N_TERMS))
    next_bin = _N_BINS
    for column, value in enumerate(values):
        if value < _N_BINS * _BIN_WIDTH:
            number = int(value / _BIN_WIDTH)
        else:
            number, next_bin = next_bin, next_bin + 1
            starts[number] = value
        term, offset = prior[column], value - starts[number]
        for power in range(_N_TERMS):
            series[number, power] += term
            term *= offset * (1 / (power + 1))
    used = np.flatnonzero(series[:, 0])
    return starts[used], series[used], starts[used].max()


@kernel
def _loss(bins: _Bins, ratio: float) -> float:
    """Minus the log of the mean Bayes factor, at this `ratio` of the prior variance to the sampling variance."""
    starts, series, highest = bins
    shrinkage, relative = ratio / (1 + ratio), 0.0
    for number in range(len(starts)):
        in_bin = 0.0
        for power in range(_N_TERMS - 1, -1, -1):
            in_bin = in_bin * shrinkage + series[number, power]
        relative += in_bin * math.exp(shrinkage * (starts[number] - highest))  # so that nothing overflows
    return math.log1p(ratio) / 2 - shrinkage * highest - math.log(relative)


@kernel
def _search(bins: _Bins, variance: float) -> tuple[float, float]:
    """The least `_loss` that Brent's (1973) method finds, and its prior variance.

    x is the best point so far, w the second best and v the one before w, as in Brent's text.
    """
    low, high = _LOG_PRIOR_VARIANCES
    x = w = v = low + _GOLDEN * (high - low)
    at_x = at_w = at_v = _loss(bins, math.exp(x) / variance)
    step = earlier_step = 0.0
    for _ in range(_MOST_STEPS):
        middle, least_step = (low + high) / 2, _ROOT_OF_ROUNDING * abs(x) + _LOG_TOLERANCE / 3
        if abs(x - middle) <= 2 * least_step - (high - low) / 2:
            break
        # The parabola through the three points has its vertex at x + p / q.
        r, q = (x - w) * (at_x - at_v), (x - v) * (at_x - at_w)
        p, q = ((x - v) * q - (x - w) * r) * (-1 if q > r else 1), 2 * abs(q - r)
        if abs(earlier_step) > least_step and abs(p) < abs(q * earlier_step) / 2 and q * (low - x) < p < q * (high - x):
            earlier_step, step = step, p / q
            if min(x + step - low, high - x - step) < 2 * least_step:
                step = least_step if middle >= x else -least_step
        else:
            earlier_step = (low if x >= middle else high) - x
            step = _GOLDEN * earlier_step
        u = x + max(abs(step), least_step) * (1 if step >= 0 else -1)
        at_u = _loss(bins, math.exp(u) / variance)
        if at_u <= at_x:
            low, high = (x, high) if u >= x else (low, x)
            v, at_v, w, at_w, x, at_x = w, at_w, x, at_x, u, at_u
        else:
            low, high = (u, high) if u < x else (low, u)
            if at_u <= at_w or w == x:
                v, at_v, w, at_w = w, at_w, u, at_u
            elif at_u <= at_v or v in (x, w):
                v, at_v = u, at_u
    return at_x, math.exp(x)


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
