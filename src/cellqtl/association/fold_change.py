"""Allelic fold changes by quasi-likelihood: mean = exp(X a) * (2 - g + g * k) / 2.

X holds the covariates, g is the dosage, and k is the expression of the effect allele over that of the other allele.
No logarithm of the data is taken, so zeros need no pseudocount. The variance is u * mean / depth + v * mean^2.
"""

from dataclasses import dataclass, replace

import numpy as np

from cellqtl.association.clustered import Clusters, Estimates, clustered_fit, identified

_LEAST_CORRELATION = 0.2
"""A response that hardly follows its counts is taken to correlate this much, so that its effects stay bounded."""
_ERROR_OF_SCALE = 0.1
"""The relative error of turning an effect on the model's response, such as normal quantiles, into one on expression."""
_VALUES_AT_ONCE = 2**14
"""So many stay in the processor's cache."""


@dataclass(frozen=True)
class MeanFit:
    """A fitted mean, linearised about the solution."""

    log2_folds: np.ndarray
    slopes: np.ndarray
    """Samples x coefficients: the derivatives of the log mean. Those of the fold changes come last."""
    residuals: np.ndarray
    """Abundance / mean - 1."""
    noise: np.ndarray
    """The variance of each residual."""
    converged: bool


def fit_mean(
    abundances: np.ndarray, depths: np.ndarray, covariates: np.ndarray, dosages: np.ndarray, modifiers: np.ndarray
) -> MeanFit:
    """Fit the model by Fisher scoring. The arguments are those of `fold_changes`, but there may be no modifier."""
    from cellqtl.association.fisher_scoring import fisher_scoring  # `plot` needs this module, and no compiled code

    abundances, depths, n_covariates = abundances / abundances.mean(), depths / depths.mean(), covariates.shape[1]
    columns = np.ascontiguousarray(np.vstack([covariates.T, modifiers.T]), np.float64)
    abundances, depths, dosages = np.array([abundances, depths, dosages], np.float64)
    coefficients, slopes, residuals, noise, converged = fisher_scoring(
        abundances, depths, dosages, columns, n_covariates
    )
    return MeanFit(coefficients[n_covariates:], slopes.T, residuals, noise, converged)


def fold_changes(
    abundances: np.ndarray,
    depths: np.ndarray,
    covariates: np.ndarray,
    dosages: np.ndarray,
    modifiers: np.ndarray,
    clusters: Clusters,
) -> Estimates | None:
    """Estimate a variant's allelic fold change k, where log2 k is linear in the modifiers.

    Parameters
    ----------
    abundances : (samples,)
        One gene's normalised counts, not logged.
    depths : (samples,)
        What the sampling variance is inversely proportional to, on any scale.
    covariates : (samples, covariates)
        They span the intercept.
    dosages : (samples,)
    modifiers : (samples, modifiers)
        A column of ones for a constant fold change, and then any traits with which it changes.
    clusters
        The samples' donors and families.

    Returns
    -------
    A coefficient of log2 k for each modifier, with clustered errors; or None if the data do not bound them.
    """
    if not identified(np.column_stack([covariates, dosages[:, None] * modifiers]), modifiers.shape[1]):
        return None
    fit = fit_mean(abundances, depths, covariates, dosages, modifiers)
    step = _next_step(fit, modifiers, clusters)
    return None if step is None else replace(step, values=fit.log2_folds)


def changes_from_constant(fit: MeanFit, modifiers: np.ndarray, clusters: Clusters) -> Estimates | None:
    """The first scoring step from a `fit` with a constant fold change. Testing that step is the score test.

    `modifiers` (samples x modifiers) start with the column of ones.
    """
    slopes = np.column_stack([fit.slopes[:, :-1], fit.slopes[:, -1:] * modifiers])
    return _next_step(replace(fit, slopes=slopes), modifiers, clusters)


def _next_step(fit: MeanFit, modifiers: np.ndarray, clusters: Clusters) -> Estimates | None:
    """The change that one more scoring step would make to the fold changes, with its clustered errors."""
    weights, n_folds = fit.noise**-0.5, modifiers.shape[1]
    design = fit.slopes * weights[:, None]
    if not fit.converged or not identified(design, n_folds):
        return None
    return clustered_fit(design, fit.residuals * weights, clusters, n_folds, modifiers)


def log2_folds_of_slopes(slopes: np.ndarray, sds: np.ndarray, frequencies: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """log2 k and its SD, from the change per allele relative to the mean expression, and that allele's frequency.

    A homozygote's expression is not taken to be nearer to 0 than its own SD, or k would have no bound.
    """
    sds = np.hypot(sds, _ERROR_OF_SCALE * slopes)
    to_two_copies, to_none = 2 * (1 - frequencies), 2 * frequencies
    with_two_copies = np.maximum(1 + slopes * to_two_copies, np.minimum(sds * to_two_copies, 1))
    with_none = np.maximum(1 - slopes * to_none, np.minimum(sds * to_none, 1))
    derivatives = (to_two_copies / with_two_copies + to_none / with_none) / np.log(2)
    return np.log2(with_two_copies / with_none), sds * derivatives


def slopes_on_log_expression(responses: np.ndarray, counts: np.ndarray, library_sizes: np.ndarray) -> np.ndarray:
    """How much each gene's response, such as its normal quantile, rises if its mean expression rises by a small share.

    For negative binomial counts, that is the weighted regression of the response on the counts over their means.

    Parameters
    ----------
    responses, counts : (genes, samples)
    library_sizes : (samples,)

    Returns
    -------
    (genes,)
    """
    n_blocks = counts.size // _VALUES_AT_ONCE + 1
    blocks = zip(np.array_split(responses, n_blocks), np.array_split(counts, n_blocks), strict=True)
    return np.concatenate([_slopes_of_block(*block, library_sizes) for block in blocks])


def _slopes_of_block(responses: np.ndarray, counts: np.ndarray, library_sizes: np.ndarray) -> np.ndarray:
    means = np.outer(np.maximum(counts.sum(axis=1), 1) / library_sizes.sum(), library_sizes)
    relative = counts / means - 1
    dispersions = (np.square(counts - means) - means).sum(axis=1) / np.square(means).sum(axis=1)
    weights = 1 / (1 / means + np.maximum(dispersions, 0)[:, None])
    weights /= weights.sum(axis=1, keepdims=True)
    x, y = (values - (weights * values).sum(axis=1, keepdims=True) for values in (relative, responses))
    x_sds, y_sds = (np.sqrt((weights * values**2).sum(axis=1)) + 1e-12 for values in (x, y))
    correlations = (weights * x * y).sum(axis=1) / x_sds / y_sds
    return np.copysign(np.maximum(np.abs(correlations), _LEAST_CORRELATION), correlations) * y_sds / x_sds
