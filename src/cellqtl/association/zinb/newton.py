"""Maximum likelihood for the zero-inflated negative binomial, by damped Newton steps from several starts.

A maximum on a boundary (no inflation, the Poisson limit, a genotype with only zeros) lies at infinity in these
parameters. The likelihood nears it geometrically, so the search just walks on until nothing is left to gain.
"""

import math

import numpy as np

from cellqtl.association.zinb.likelihood import LOG_SIZE, MEAN, N_PARAMETERS, ZEROS, ZEROS_SLOPE, log_likelihood
from cellqtl.jit import kernel

_MAX_TRIALS = 3000
_MAX_STEP = 2.0
# With few extra zeros the likelihood can have a peak for each homozygote holding them all, and one for neither.
# Each start is a log-odds of inflation in heterozygotes and its slope.
_ZERO_STARTS = ((-1.0, 0.0), (-5.0, 3.0), (-5.0, -3.0), (1.0, 0.0))


@kernel
def _tolerance(classes: np.ndarray) -> float:
    """The smallest gain in log-likelihood worth a step; it stays above the rounding error."""
    return 1e-10 + 1e-14 * classes.sum()


@kernel
def _solve(
    information: np.ndarray, damping: float, free: np.ndarray, right: np.ndarray, factor: np.ndarray, out: np.ndarray
) -> bool:
    """Solve (information + damping I) out = right in the free parameters; False unless that is positive definite."""
    out[:] = 0
    for i in range(len(free)):
        for j in range(i + 1):
            entry = information[free[i], free[j]]
            for k in range(j):
                entry -= factor[i, k] * factor[j, k]
            if j < i:
                factor[i, j] = entry / factor[j, j]
            elif entry + damping > 0:
                factor[i, i] = math.sqrt(entry + damping)
            else:
                return False
        entry = right[free[i]]
        for k in range(i):
            entry -= factor[i, k] * out[free[k]]
        out[free[i]] = entry / factor[i, i]
    for i in range(len(free) - 1, -1, -1):
        for k in range(i + 1, len(free)):
            out[free[i]] -= factor[k, i] * out[free[k]]
        out[free[i]] /= factor[i, i]
    return True


@kernel
def _climb(
    point: np.ndarray, free: np.ndarray, classes: np.ndarray, values: np.ndarray, cells: np.ndarray
) -> tuple[float, bool]:
    """Move the point uphill in place. Returns the log-likelihood there, and whether it is a peak."""
    gradient, new_gradient = np.empty(N_PARAMETERS), np.empty(N_PARAMETERS)
    step, new_point = np.empty(N_PARAMETERS), np.empty(N_PARAMETERS)
    square = (N_PARAMETERS, N_PARAMETERS)
    information, new_information, factor = np.empty(square), np.empty(square), np.empty(square)
    tolerance = _tolerance(classes)
    height = log_likelihood(point, classes, values, cells, gradient, information)
    damping = 1.0
    for _ in range(_MAX_TRIALS):
        if _solve(information, damping, free, gradient, factor, step):
            gain = length = 0.0
            for i in range(N_PARAMETERS):
                gain += gradient[i] * step[i]
                length = max(length, abs(step[i]))
                new_point[i] = point[i] + step[i]
            if gain < tolerance and damping < 100 * tolerance:
                return height, True
            if length <= _MAX_STEP:
                new_height = log_likelihood(new_point, classes, values, cells, new_gradient, new_information)
                if new_height >= height - tolerance:
                    for i in range(N_PARAMETERS):
                        point[i] = new_point[i]
                    height = new_height
                    gradient, new_gradient = new_gradient, gradient
                    information, new_information = new_information, information
                    damping = max(damping / 10, tolerance / 100)
                    continue
        damping *= 4
    return height, False


@kernel
def maximise(
    best: np.ndarray, free: np.ndarray, classes: np.ndarray, values: np.ndarray, cells: np.ndarray, restart: bool
) -> float:
    """Climb from `best` and, with `restart`, from fixed starts too; leave the highest peak in `best`.

    Returns its log-likelihood, or NaN if a search that found no peak got higher than any that did.
    """
    height, converged = _climb(best, free, classes, values, cells)
    margin = 1000 * _tolerance(classes)
    for log_odds, slope in _ZERO_STARTS:
        if not restart or (slope != 0 and not (free == ZEROS_SLOPE).any()):
            continue
        point = np.zeros(N_PARAMETERS)
        point[MEAN] = math.log(classes[:, 2].sum() / classes[:, :2].sum() * (1 + math.exp(log_odds)))
        point[ZEROS], point[ZEROS_SLOPE], point[LOG_SIZE] = log_odds, slope, 0.0
        new_height, new_converged = _climb(point, free, classes, values, cells)
        if new_height > height + margin or (new_converged and not converged and new_height > height - margin):
            height, converged = new_height, new_converged
            for i in range(N_PARAMETERS):
                best[i] = point[i]
    return height if converged else np.nan


@kernel
def _standard_error(
    point: np.ndarray, slope: int, free: np.ndarray, classes: np.ndarray, values: np.ndarray, cells: np.ndarray
) -> float:
    """NaN for a slope that is infinite or that the data do not determine."""
    unit, column = np.empty(N_PARAMETERS), np.empty(N_PARAMETERS)
    information = np.empty((N_PARAMETERS, N_PARAMETERS))
    log_likelihood(point, classes, values, cells, unit, information)
    unit[:] = 0
    unit[slope] = 1
    # The ridge pins parameters that sit on a boundary. A variance that it visibly bounds is really infinite.
    ridge = 1000 * _tolerance(classes)
    if _solve(information, ridge, free, unit, np.empty_like(information), column) and column[slope] * ridge < 1e-3:
        return math.sqrt(column[slope])
    return np.nan


@kernel
def fit_models(
    classes: np.ndarray,
    values: np.ndarray,
    cells: np.ndarray,
    no_genotype: np.ndarray,
    free_in_null: np.ndarray,
    slope: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """For each variant's classes: the full model's estimates, its and the null's log-likelihood, and a slope's se.

    Every variant starts from `no_genotype` and from fixed points, never from another variant's fit.
    """
    n_variants = len(classes)
    estimates = np.empty((n_variants, N_PARAMETERS))
    full, null, se = np.empty(n_variants), np.empty(n_variants), np.empty(n_variants)
    everything = np.arange(N_PARAMETERS)
    null_has_slope = len(free_in_null) == N_PARAMETERS - 1
    for variant in range(n_variants):
        sums, point = classes[variant], estimates[variant]
        for i in range(N_PARAMETERS):
            point[i] = no_genotype[i]
        null[variant] = maximise(point, free_in_null, sums, values, cells, null_has_slope)
        full[variant] = maximise(point, everything, sums, values, cells, True)
        se[variant] = _standard_error(point, slope, everything, sums, values, cells)
    return estimates, full, null, se
