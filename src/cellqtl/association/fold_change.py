"""Allelic fold changes by quasi-likelihood: mean = exp(X a) * (2 - g + g * k) / 2.

No logarithm of the data is taken, so zeros need no pseudocount. The variance is a * mean / depth + b * mean^2.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from cellqtl.association.clustered import Clusters, Estimates, clustered_fit, identified

LARGEST_LOG2 = 10.0
_STEPS, _STEPS_WITH_NEW_VARIANCE = 100, 6
_SETTLED = 1e-4
_PRIOR = np.log(2) / 2
"""Half a read of each allele, as in Haldane's log odds. Without it, sparse genes' strongest eQTLs give k = 0."""


@dataclass(frozen=True)
class MeanFit:
    log2_folds: np.ndarray
    slopes: np.ndarray
    """Of the log mean in each coefficient; those of the fold changes come last."""
    residuals: np.ndarray
    """Relative to the mean, as is `noise`."""
    noise: np.ndarray
    settled: bool


def fit_mean(
    abundances: np.ndarray, depths: np.ndarray, covariates: np.ndarray, dosages: np.ndarray, modifiers: np.ndarray
) -> MeanFit:
    """log2 k is linear in the columns of `modifiers`, of which there may be none. `covariates` span the intercept."""
    abundances, depths, n_covariates = abundances / abundances.mean(), depths / depths.mean(), covariates.shape[1]
    coefficients, parts = np.zeros(n_covariates + modifiers.shape[1]), np.ones(2)
    slopes, terms, settled = np.vstack([covariates.T, modifiers.T]).T, np.ones((2, len(depths))).T, False
    curvature = _PRIOR * np.log(2) * modifiers.T @ modifiers / len(depths)
    for step in range(_STEPS):
        log2_fold = modifiers @ coefficients[n_covariates:]
        effect_copies = dosages * np.exp2(log2_fold.clip(-2 * LARGEST_LOG2, 2 * LARGEST_LOG2))
        copies = 2 - dosages + effect_copies
        mean = np.exp((covariates @ coefficients[:n_covariates]).clip(-20, 20)) * copies / 2
        slopes[:, n_covariates:] = np.log(2) * (effect_copies / copies)[:, None] * modifiers
        residuals, terms[:, 0] = abundances / mean - 1, 1 / (mean * depths)
        if 1 < step <= _STEPS_WITH_NEW_VARIANCE:
            expected = terms @ parts
            parts = optimize.nnls(terms / expected[:, None], residuals**2 / expected)[0] + 1e-12
        noise = terms @ parts
        weighted = slopes.T * (1 / noise)
        information, score = weighted @ slopes, weighted @ residuals
        score[n_covariates:] -= _PRIOR * np.tanh(log2_fold * np.log(2) / 2) @ modifiers / len(mean)
        information[n_covariates:, n_covariates:] += curvature
        # The damping steadies covariates that separate zeros from the rest. It does not move the solution.
        damping = 1e-9 * information.diagonal().max() * np.eye(len(information))
        change = np.linalg.solve(information + damping, score)
        if step > _STEPS_WITH_NEW_VARIANCE and change @ information @ change < _SETTLED:
            settled = np.abs(log2_fold).max() < LARGEST_LOG2
            break
        moved = np.abs(np.append((slopes @ change)[mean > 1e-3], modifiers @ change[n_covariates:])).max(initial=1)
        coefficients += change / moved * (1 if step < 15 else 0.5)
    return MeanFit(coefficients[n_covariates:], slopes, residuals, noise, settled)


def fold_changes(
    abundances: np.ndarray,
    depths: np.ndarray,
    covariates: np.ndarray,
    dosages: np.ndarray,
    modifiers: np.ndarray,
    clusters: Clusters,
) -> Estimates | None:
    """An estimate in log2 for each modifier. None if the data do not bound them."""
    n_folds = modifiers.shape[1]
    if not identified(np.column_stack([covariates, dosages[:, None] * modifiers]), n_folds):
        return None
    fit = fit_mean(abundances, depths, covariates, dosages, modifiers)
    step = _next_step(fit, modifiers, clusters)
    return None if step is None else replace(step, values=fit.log2_folds)


def changes_from_constant(
    abundances: np.ndarray,
    depths: np.ndarray,
    covariates: np.ndarray,
    dosages: np.ndarray,
    modifiers: np.ndarray,
    clusters: Clusters,
) -> Estimates | None:
    """As `fold_changes`, but only the first step away from a constant fold change. Its test is the score test.

    The first of the `modifiers` is the constant.
    """
    fit = fit_mean(abundances, depths, covariates, dosages, modifiers[:, :1])
    slopes = np.column_stack([fit.slopes[:, :-1], fit.slopes[:, -1:] * modifiers])
    return _next_step(replace(fit, slopes=slopes), modifiers, clusters)


def _next_step(fit: MeanFit, modifiers: np.ndarray, clusters: Clusters) -> Estimates | None:
    """The change that the residuals ask of the fold changes, and its errors."""
    weights, n_folds = fit.noise**-0.5, modifiers.shape[1]
    design = fit.slopes * weights[:, None]
    if not fit.settled or not identified(design, n_folds):
        return None
    return clustered_fit(design, fit.residuals * weights, clusters, n_folds, modifiers)
