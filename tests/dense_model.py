"""The mixed model written out with whole matrices: the slow, obvious twin of the engine."""

import numpy as np
from scipy import stats

from benchmarks.shared.relatives import simulate_relatives
from cellqtl.association.covariance import Design, scaled_kinship


def common_calls(rng, n_donors, n_variants, **population):
    calls = simulate_relatives(rng, n_donors=n_donors, n_variants=n_variants, length=10**6, **population).calls
    return calls[(calls.mean(axis=1) >= 0.1) & (calls.mean(axis=1) <= 1.9) & (calls.std(axis=1) > 0)].astype(np.float32)


def random_design(rng, n_donors, *, most_samples=3, n_covariates=3, kinship=True, sampling=True, donor_effect=True):
    donor = np.repeat(np.arange(n_donors), rng.integers(1, most_samples + 1, n_donors))
    covariates = np.column_stack([np.ones(len(donor)), rng.normal(size=(len(donor), n_covariates))])
    family = np.arange(n_donors) // 2
    return Design(
        donor,
        np.linalg.qr(covariates)[0],
        donor_effect=donor_effect,
        kinship=scaled_kinship(np.eye(n_donors) + (family[:, None] == family), donor) if kinship else None,
        sampling_variance=1 / rng.lognormal(4, 1, len(donor)) if sampling else None,
    )


def covariance(design, shares):
    """V for the variance shares of the donor effect, the sampling effect and the residual."""
    donor = design.donor_of_sample
    kinship = np.eye(design.n_donors) if design.kinship is None else design.kinship
    sampling = np.ones(len(donor)) if design.sampling_variance is None else design.sampling_variance
    return shares[0] * kinship[np.ix_(donor, donor)] + np.diag(shares[1] * sampling / sampling.mean() + shares[2])


def draw_phenotypes(rng, design, shares, n_genes):
    root = np.linalg.cholesky(covariance(design, shares))
    return (root @ rng.normal(size=(len(root), n_genes))).T + 5


def log_likelihood(design, shares, y, *, restricted):
    """SciPy's normal density at the best scale: of y, or for REML of the contrasts that the covariates leave."""
    v, x = covariance(design, shares), design.covariates
    if restricted:
        contrasts = np.linalg.svd(x)[0][:, x.shape[1] :]
        v, residual = contrasts.T @ v @ contrasts, contrasts.T @ y
    else:
        residual = y - x @ np.linalg.solve(x.T @ np.linalg.solve(v, x), x.T @ np.linalg.solve(v, y))
    scale = residual @ np.linalg.solve(v, residual) / len(residual)
    return stats.multivariate_normal.logpdf(residual, cov=scale * v)


def generalised_least_squares(design, shares, y, genotype, *, likelihood_ratio=False):
    """beta, se and p of one variant."""
    whitener = np.linalg.inv(np.linalg.cholesky(covariance(design, shares)))
    x = whitener @ np.column_stack([genotype[design.donor_of_sample], design.covariates])
    coefficients, (rss,), *_ = np.linalg.lstsq(x, whitener @ y)
    degrees_of_freedom = len(y) if likelihood_ratio else len(y) - x.shape[1]
    se = np.sqrt(rss / degrees_of_freedom * np.linalg.inv(x.T @ x)[0, 0])
    if likelihood_ratio:
        (null_rss,) = np.linalg.lstsq(x[:, 1:], whitener @ y)[1]
        return coefficients[0], se, stats.chi2.sf(len(y) * np.log(null_rss / rss), 1)
    return coefficients[0], se, 2 * stats.t.sf(abs(coefficients[0]) / se, degrees_of_freedom)


def donor_projection(design, shares, y):
    """r = Z'Py and Pd = Z'PZ."""
    inverse, x = np.linalg.inv(covariance(design, shares)), design.covariates
    projection = inverse - inverse @ x @ np.linalg.solve(x.T @ inverse @ x, x.T @ inverse)
    z = np.eye(design.n_donors)[design.donor_of_sample]
    return z.T @ projection @ y, z.T @ projection @ z
