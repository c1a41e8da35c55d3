"""The loop that fits the mean of `fold_change`. Each step is too small for NumPy's calls to pay."""

import math

import numpy as np

from cellqtl.jit import kernel

_LARGEST_LOG2 = 10.0
_STEPS, _STEPS_WITH_NEW_VARIANCE = 100, 6
_TOLERANCE = 1e-4
_LN2 = math.log(2)
_PRIOR = _LN2 / 2
"""Half a read of each allele, as in Haldane's log odds. Without it, sparse genes' strongest eQTLs give k = 0."""


@kernel
def fisher_scoring(
    abundances: np.ndarray, depths: np.ndarray, dosages: np.ndarray, columns: np.ndarray, n_covariates: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, bool]:
    """Fit the coefficients. The variance's u and v are refitted during the first steps, and then held.

    Parameters
    ----------
    abundances, depths : (samples,)
        Each with a mean of 1.
    dosages : (samples,)
    columns : (coefficients, samples)
        The first `n_covariates` are the covariates, and the others the modifiers.

    Returns
    -------
    The coefficients; the slopes (coefficients, samples), residuals and noise of a `MeanFit`; and whether it converged.
    """
    n_columns, n_samples = columns.shape
    coefficients, slopes, weighted = np.zeros(n_columns), columns.copy(), np.empty_like(columns)
    log_mean, log2_fold = np.zeros(n_samples), np.zeros(n_samples)
    mean, share, sampling = np.empty(n_samples), np.empty(n_samples), np.empty(n_samples)
    residuals, noise, pull = np.empty(n_samples), np.empty(n_samples), np.empty(n_samples)
    u = v = 1.0
    for step in range(_STEPS):
        fold = 1.0
        for i in range(n_samples):
            if i == 0 or log2_fold[i] != log2_fold[i - 1]:
                fold = math.exp(_LN2 * min(max(log2_fold[i], -2 * _LARGEST_LOG2), 2 * _LARGEST_LOG2))
            copies = 2 - dosages[i] + dosages[i] * fold
            mean[i] = math.exp(min(max(log_mean[i], -20), 20)) * copies / 2
            share[i], pull[i] = dosages[i] * fold / copies, (fold - 1) / (fold + 1)
            residuals[i], sampling[i] = abundances[i] / mean[i] - 1, 1 / (mean[i] * depths[i])
        if 1 < step <= _STEPS_WITH_NEW_VARIANCE:
            u, v = _dispersions(sampling, residuals, u, v)
        for i in range(n_samples):
            noise[i] = u * sampling[i] + v
        for column in range(n_columns):
            if column >= n_covariates:
                for i in range(n_samples):
                    slopes[column, i] = _LN2 * share[i] * columns[column, i]
            for i in range(n_samples):
                weighted[column, i] = slopes[column, i] / noise[i]
        information, score = np.dot(weighted, slopes.T), np.dot(weighted, residuals)
        for column in range(n_covariates, n_columns):
            score[column] -= _PRIOR * np.dot(pull, columns[column]) / n_samples
            for other in range(n_covariates, n_columns):
                information[column, other] += _PRIOR * _LN2 * np.dot(columns[column], columns[other]) / n_samples
        change = _damped_solution(information, score)
        if step > _STEPS_WITH_NEW_VARIANCE and np.dot(change, np.dot(information, change)) < _TOLERANCE:
            return coefficients, slopes, residuals, noise, np.abs(log2_fold).max() < _LARGEST_LOG2
        # No step moves a log mean or a log2 fold change by more than 1. Late steps are halved, to end any cycling.
        of_log_mean, of_log2_fold, moved = np.zeros(n_samples), np.zeros(n_samples), 1.0
        for column in range(n_columns):
            total = of_log_mean if column < n_covariates else of_log2_fold
            for i in range(n_samples):
                total[i] += change[column] * columns[column, i]
        for i in range(n_samples):
            in_all = of_log_mean[i] + _LN2 * share[i] * of_log2_fold[i]
            moved = max(moved, abs(in_all) if mean[i] > 1e-3 else 0, abs(of_log2_fold[i]))
        length = (1 if step < 15 else 0.5) / moved
        for column in range(n_columns):
            coefficients[column] += length * change[column]
        for i in range(n_samples):
            log_mean[i] += length * of_log_mean[i]
            log2_fold[i] += length * of_log2_fold[i]
    return coefficients, slopes, residuals, noise, False


@kernel
def _dispersions(sampling: np.ndarray, residuals: np.ndarray, u: float, v: float) -> tuple[float, float]:
    """New u and v above 0, by least squares of residuals^2 on u sampling + v, weighted by the variance so far."""
    total = total_x = total_y = 0.0
    for i in range(len(sampling)):
        weight = 1 / (u * sampling[i] + v) ** 2
        total, total_x, total_y = total + weight, total_x + weight * sampling[i], total_y + weight * residuals[i] ** 2
    mean_x, mean_y, xx, xy = total_x / total, total_y / total, 0.0, 0.0
    for i in range(len(sampling)):
        weight, x = 1 / (u * sampling[i] + v) ** 2 / total, sampling[i] - mean_x
        xx, xy = xx + weight * x * x, xy + weight * x * (residuals[i] ** 2 - mean_y)
    slope = max(xy / xx, 0.0) if xx > 1e-24 * mean_x**2 else 0.0
    if slope * mean_x > mean_y:  # the intercept would be negative
        return (xy + mean_x * mean_y) / (xx + mean_x**2) + 1e-12, 1e-12
    return slope + 1e-12, mean_y - slope * mean_x + 1e-12


@kernel
def _damped_solution(information: np.ndarray, score: np.ndarray) -> np.ndarray:
    """The step. The damping steadies covariates that separate zeros from the rest, and does not move the solution."""
    matrix, solution, size = information.copy(), score.copy(), len(score)
    damping = 0.0
    for row in range(size):
        damping = max(damping, 1e-9 * matrix[row, row])
    # Gauss's elimination, which needs no pivoting for a positive definite matrix.
    for row in range(size):
        matrix[row, row] += damping
        for below in range(row + 1, size):
            factor = matrix[row, below] / matrix[row, row]
            solution[below] -= factor * solution[row]
            for column in range(below, size):
                matrix[below, column] -= factor * matrix[row, column]
    for row in range(size - 1, -1, -1):
        for column in range(row + 1, size):
            solution[row] -= matrix[row, column] * solution[column]
        solution[row] /= matrix[row, row]
    return solution
