"""The negative-binomial null model of summed counts, as a mixed model of its working residuals.

A count has mean m = library size * exp(X a) and variance m + dispersion * m^2. Its working residual (y - m) / m has the
variance 1 / m + dispersion, and a variant's weighted regression on it is the score test.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from cellqtl.association.covariance import Basis, Design
from cellqtl.association.null_model import NullModel, likeliest_model

_DISPERSIONS = 1e-5, 100.0
"""The smallest and the largest dispersion that a fit may have."""
_DONOR_SHARES = (0.0, 0.2, 0.4, 0.6, 0.75, 0.9, 0.98)
"""The values tried for the share of the dispersion that a donor's samples have in common."""
_EFFECT_SD = 10
"""A very wide prior on a standardised covariate's effect, for batches in which a gene is never seen."""
_LEAST_RELATIVE_MEAN = 1e-6
_MOST_STEPS, _LONGEST_STEP, _TOLERANCE = 60, 2.0, 1e-4


def fit_count_models(design: Design, counts: np.ndarray, library_sizes: np.ndarray) -> list[NullModel]:
    """Fit each gene's negative-binomial regression, and return the null model of its working residuals.

    Parameters
    ----------
    design
        The samples' donors and covariates. Its kinship takes no part.
    counts : (genes, samples)
        No gene is all zero.
    library_sizes : (samples,)

    Returns
    -------
    A model for each gene. Scanning it gives score tests, whose slopes need `log_fold_factors`.
    """
    means, dispersions = fit_regressions(counts, design.covariates, library_sizes)
    return [working_model(design, *gene) for gene in zip(counts, means, dispersions, strict=True)]


def working_model(design: Design, counts: np.ndarray, means: np.ndarray, dispersion: float) -> NullModel:
    """The null model of one gene's working residuals, given its fitted means (samples,) and its dispersion.

    With repeated donors, REML chooses the share of the dispersion that is the donor's.
    """
    gene_design = replace(design, kinship=None, sampling_variance=1 / means)
    sampling = np.mean(1 / means)
    bases = []
    for share in _DONOR_SHARES if len(counts) > design.n_donors else _DONOR_SHARES[:1]:
        noise = sampling + (1 - share) * dispersion
        bases.append(Basis(gene_design, sampling / noise, ratios=np.array([share * dispersion / noise])))
    return likeliest_model(bases, counts / means - 1)


def fit_regressions(
    counts: np.ndarray, covariates: np.ndarray, library_sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fit each gene's effects and dispersion by maximum likelihood, with a step in each by turns.

    The dispersion allows for the fitted covariates by Cox and Reid's adjustment; without it, it would be too small.

    Parameters
    ----------
    counts : (genes, samples)
        No gene is all zero.
    covariates : (samples, covariates)
        Orthonormal, with the intercept first.
    library_sizes : (samples,)

    Returns
    -------
    means : (genes, samples)
    dispersions : (genes,)
    """
    n_samples, n_covariates = covariates.shape
    penalty = np.append(0, np.full(n_covariates - 1, 1 / (_EFFECT_SD**2 * n_samples)))
    baseline = np.outer(counts.sum(axis=1) / library_sizes.sum(), library_sizes)
    effects, dispersions = np.zeros((len(counts), n_covariates)), np.full(len(counts), 0.1)
    step_scale, last_change = np.ones(len(counts)), np.zeros(len(counts))
    active = np.arange(len(counts))
    for _ in range(_MOST_STEPS):
        # A Newton step in the effects, for each gene that has not converged.
        y, dispersion = counts[active], dispersions[active, None]
        means = baseline[active] * np.exp(effects[active] @ covariates.T)
        curvatures = means * (1 + dispersion * y) / (1 + dispersion * means) ** 2
        inverses = np.linalg.inv([(covariates.T * row) @ covariates + np.diag(penalty) for row in curvatures])
        gradients = ((y - means) / (1 + dispersion * means)) @ covariates - penalty * effects[active]
        steps = np.einsum("gij,gj->gi", inverses, gradients)
        lengths = np.abs(steps @ covariates.T).max(axis=1)
        effects[active] += steps / np.maximum(lengths / _LONGEST_STEP, 1)[:, None]

        leverages = curvatures * [np.einsum("ij,ij->i", covariates @ inverse, covariates) for inverse in inverses]
        change = _dispersion_step(y, means, dispersion, leverages)
        # The step's curvature is approximate, so one that overshoots shortens those that follow.
        overshot = change * last_change[active] < 0
        step_scale[active] = np.where(overshot, step_scale[active] / 2, np.minimum(step_scale[active] * 1.5, 1))
        last_change[active], previous = change, dispersion[:, 0]
        proposed = previous + step_scale[active] * change
        dispersions[active] = proposed.clip(previous / 10, previous * 4 + 0.1).clip(*_DISPERSIONS)
        active = active[(lengths > _TOLERANCE) | (np.abs(dispersions[active] / previous - 1) > _TOLERANCE)]
        if len(active) == 0:
            break
    return baseline * np.maximum(np.exp(effects @ covariates.T), _LEAST_RELATIVE_MEAN), dispersions


def _dispersion_step(y: np.ndarray, means: np.ndarray, dispersion: np.ndarray, leverages: np.ndarray) -> np.ndarray:
    """The likelihood's slope in the dispersion, over roughly its information. `leverages` give the adjustment."""
    size, weights = 1 / dispersion, means / (1 + dispersion * means)
    digammas = special.digamma(y + size) - special.digamma(size)
    slope_in_size = digammas - np.log1p(means / size) + (means - y) / (means + size)
    slope = leverages * (weights - y / (1 + dispersion * y) / 2) - size**2 * slope_in_size
    return 2 * slope.sum(axis=1) / (weights**2 * (1 - leverages)).sum(axis=1)


def log_fold_factors(slopes: np.ndarray, dosages: np.ndarray) -> np.ndarray:
    """The factors that turn the score test's slopes, which are of the relative mean, into log fold changes.

    A slope tells the allele's frequency among reads. In Hardy-Weinberg proportions, the log fold change is the log odds
    of that against its frequency among donors.

    Parameters
    ----------
    slopes : (variants,)
        For the allele that `dosages` count.
    dosages : (variants, donors)

    Returns
    -------
    (variants,)
    """
    among_donors = dosages.mean(axis=1, dtype=np.float64) / 2
    among_reads = among_donors + slopes * dosages.var(axis=1) / 2
    among_reads = among_reads.clip(among_donors / 100, 1 - (1 - among_donors) / 100)
    log_folds = special.logit(among_reads) - special.logit(among_donors)
    return np.divide(log_folds, slopes, out=np.ones(len(slopes)), where=np.abs(slopes) > 1e-8)
