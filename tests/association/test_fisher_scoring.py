import numpy as np
import pytest
from scipy import optimize

from cellqtl.association.fold_change import MeanFit, fit_mean


def plain_fit(abundances, depths, covariates, dosages, modifiers):
    abundances, depths, n_known = abundances / abundances.mean(), depths / depths.mean(), covariates.shape[1]
    coefficients, dispersions, prior = np.zeros(n_known + modifiers.shape[1]), np.ones(2), np.log(2) / 2
    for step in range(100):
        log2_fold = modifiers @ coefficients[n_known:]
        effect_copies = dosages * np.exp2(log2_fold.clip(-20, 20))
        copies = 2 - dosages + effect_copies
        mean = np.exp((covariates @ coefficients[:n_known]).clip(-20, 20)) * copies / 2
        slopes = np.hstack([covariates, np.log(2) * (effect_copies / copies)[:, None] * modifiers])
        residuals, terms = abundances / mean - 1, np.column_stack([1 / (mean * depths), np.ones(len(mean))])
        if 1 < step <= 6:
            expected = terms @ dispersions
            dispersions = optimize.nnls(terms / expected[:, None], residuals**2 / expected)[0] + 1e-12
        noise = terms @ dispersions
        information, score = slopes.T / noise @ slopes, slopes.T / noise @ residuals
        score[n_known:] -= prior * np.tanh(log2_fold * np.log(2) / 2) @ modifiers / len(mean)
        information[n_known:, n_known:] += prior * np.log(2) * modifiers.T @ modifiers / len(mean)
        change = np.linalg.solve(information + 1e-9 * information.diagonal().max() * np.eye(len(score)), score)
        if step > 6 and change @ information @ change < 1e-4:
            return MeanFit(coefficients[n_known:], slopes, residuals, noise, np.abs(log2_fold).max() < 10)
        moved = np.abs(np.append((slopes @ change)[mean > 1e-3], modifiers @ change[n_known:])).max(initial=1)
        coefficients += change / moved * (1 if step < 15 else 0.5)
    return MeanFit(coefficients[n_known:], slopes, residuals, noise, False)


@pytest.mark.parametrize("n_modifiers", [0, 1, 3])
@pytest.mark.parametrize("n_covariates", [1, 12])
@pytest.mark.parametrize(("reads", "spread"), [(0.3, 0.5), (5, 0), (2000, 0.5)])
def test_the_fit_is_that_of_a_plain_loop(n_modifiers, n_covariates, reads, spread):
    rng, ones = np.random.default_rng(0), np.ones((150, 1))
    for fold in (1, 0.05, 3, 40):
        covariates = np.linalg.qr(np.hstack([ones, rng.normal(size=(150, n_covariates - 1))]))[0]
        modifiers = np.hstack([ones, rng.integers(2, size=(150, 1)), rng.normal(size=(150, 1))])[:, :n_modifiers]
        depths, dosages = rng.lognormal(0, 0.7, 150), rng.binomial(2, 0.3, 150)
        counts = rng.poisson(reads * depths * rng.lognormal(0, spread, 150) * (2 - dosages + fold * dosages) / 2)
        arguments = counts / depths, depths, covariates, dosages, modifiers
        fit, expected = fit_mean(*arguments), plain_fit(*arguments)
        assert fit.converged == expected.converged
        for name in ("log2_folds", "slopes", "residuals", "noise"):
            np.testing.assert_allclose(getattr(fit, name), getattr(expected, name), rtol=1e-6, atol=1e-8)
