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
def _tolerance(class_sums: np.ndarray) -> float:
    """The smallest gain in log-likelihood worth a step; it stays above the rounding error."""
    return 1e-10 + 1e-14 * class_sums.sum()


@kernel
def _solve(
    information: np.ndarray, damping: float, free: np.ndarray, right: np.ndarray, factor: np.ndarray, out: np.ndarray
) -> bool:
    """Solve (information + damping I) out = right in the free parameters, by a Cholesky factorisation.

    Parameters
    ----------
    information : (5, 5)
        Only its lower triangle is read.
    free : (free parameters,)
        Their numbers, ascending.
    right, out : (5,)
        `out` is filled in, with 0 for the other parameters.
    factor : (5, 5)
        Working space.

    Returns
    -------
    Whether the matrix is positive definite. If not, `out` means nothing.
    """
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
    point: np.ndarray, free: np.ndarray, class_sums: np.ndarray, values: np.ndarray, cells: np.ndarray
) -> tuple[float, bool]:
    """Move a point uphill in place, by Newton steps whose damping grows until a step is short and gains.

    The arguments are as in `maximise`. Returns the log-likelihood at the end, and whether that is a peak.
    """
    gradient, new_gradient = np.empty(N_PARAMETERS), np.empty(N_PARAMETERS)
    step, new_point = np.empty(N_PARAMETERS), np.empty(N_PARAMETERS)
    square = (N_PARAMETERS, N_PARAMETERS)
    information, new_information, factor = np.empty(square), np.empty(square), np.empty(square)
    tolerance = _tolerance(class_sums)
    log_lik = log_likelihood(point, class_sums, values, cells, gradient, information)
    damping = 1.0
    for _ in range(_MAX_TRIALS):
        if _solve(information, damping, free, gradient, factor, step):
            gain = length = 0.0
            for i in range(N_PARAMETERS):
                gain += gradient[i] * step[i]
                length = max(length, abs(step[i]))
                new_point[i] = point[i] + step[i]
            if gain < tolerance and damping < 100 * tolerance:
                return log_lik, True
            if length <= _MAX_STEP:
                new_log_lik = log_likelihood(new_point, class_sums, values, cells, new_gradient, new_information)
                if new_log_lik >= log_lik - tolerance:
                    for i in range(N_PARAMETERS):
                        point[i] = new_point[i]
                    log_lik = new_log_lik
                    gradient, new_gradient = new_gradient, gradient
                    information, new_information = new_information, information
                    damping = max(damping / 10, tolerance / 100)
                    continue
        damping *= 4
    return log_lik, False


@kernel
def maximise(
    best: np.ndarray, free: np.ndarray, class_sums: np.ndarray, values: np.ndarray, cells: np.ndarray, restart: bool
) -> float:
    """Find the highest peak of the likelihood.

    Parameters
    ----------
    best : (5,)
        The first start. It is overwritten with the highest peak.
    free : (free parameters,)
        The numbers of the parameters to fit, ascending.
    class_sums, values, cells
        The data, as in `log_likelihood`.
    restart
        Whether to climb from the fixed starts too.

    Returns
    -------
    The peak's log-likelihood, or NaN if a search that found no peak got higher than any that did.
    """
    log_lik, converged = _climb(best, free, class_sums, values, cells)
    margin = 1000 * _tolerance(class_sums)
    for log_odds, slope in _ZERO_STARTS:
        if not restart or (slope != 0 and not (free == ZEROS_SLOPE).any()):
            continue
        point = np.zeros(N_PARAMETERS)
        point[MEAN] = math.log(class_sums[:, 2].sum() / class_sums[:, :2].sum() * (1 + math.exp(log_odds)))
        point[ZEROS], point[ZEROS_SLOPE], point[LOG_SIZE] = log_odds, slope, 0.0
        new_log_lik, new_converged = _climb(point, free, class_sums, values, cells)
        if new_log_lik > log_lik + margin or (new_converged and not converged and new_log_lik > log_lik - margin):
            log_lik, converged = new_log_lik, new_converged
            for i in range(N_PARAMETERS):
                best[i] = point[i]
    return log_lik if converged else np.nan


@kernel
def _standard_error(
    point: np.ndarray, slope: int, free: np.ndarray, class_sums: np.ndarray, values: np.ndarray, cells: np.ndarray
) -> float:
    """The standard error of the parameter numbered `slope` at a peak, from the observed information.

    It is NaN for a slope that is infinite or that the data do not determine. The other arguments are as in `maximise`.
    """
    unit_vector, column = np.empty(N_PARAMETERS), np.empty(N_PARAMETERS)
    information = np.empty((N_PARAMETERS, N_PARAMETERS))
    log_likelihood(point, class_sums, values, cells, unit_vector, information)  # the gradient is not needed
    unit_vector[:] = 0
    unit_vector[slope] = 1
    # The ridge pins parameters that sit on a boundary. A variance that it visibly bounds is really infinite.
    ridge = 1000 * _tolerance(class_sums)
    solved = _solve(information, ridge, free, unit_vector, np.empty_like(information), column)
    return math.sqrt(column[slope]) if solved and column[slope] * ridge < 1e-3 else np.nan


@kernel
def fit_models(
    class_sums: np.ndarray,
    values: np.ndarray,
    cells: np.ndarray,
    no_genotype: np.ndarray,
    free_in_null: np.ndarray,
    slope: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Fit the null model and the full model of each variant. No variant starts from another's fit.

    Parameters
    ----------
    class_sums : (variants, 3, 3)
    values, cells : (distinct counts,)
        The data, as in `log_likelihood`.
    no_genotype : (5,)
        The fit without slopes, which is the first start.
    free_in_null : (free parameters,)
        The numbers of the null model's parameters.
    slope
        The number of the parameter whose standard error is wanted.

    Returns
    -------
    estimates : (variants, 5)
        The full model's parameters. A large number stands for one on its boundary.
    full, null : (variants,)
        The two log-likelihoods; NaN where a fit failed.
    se : (variants,)
    """
    n_variants = len(class_sums)
    estimates = np.empty((n_variants, N_PARAMETERS))
    full, null, se = np.empty(n_variants), np.empty(n_variants), np.empty(n_variants)
    all_free = np.arange(N_PARAMETERS)
    null_has_slope = len(free_in_null) == N_PARAMETERS - 1
    for variant in range(n_variants):
        sums, point = class_sums[variant], estimates[variant]
        for i in range(N_PARAMETERS):
            point[i] = no_genotype[i]
        null[variant] = maximise(point, free_in_null, sums, values, cells, null_has_slope)
        full[variant] = maximise(point, all_free, sums, values, cells, True)
        se[variant] = _standard_error(point, slope, all_free, sums, values, cells)
    return estimates, full, null, se
