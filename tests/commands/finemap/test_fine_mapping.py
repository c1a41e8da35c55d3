import numpy as np
import pytest
from dense_model import common_calls, covariance, draw_phenotypes, random_design
from scipy import linalg, optimize, special, stats

from cellqtl.association.covariance import build_bases
from cellqtl.association.null_model import fit_null_models
from cellqtl.association.region import RegionGenotypes
from cellqtl.association.scan import scan_genes
from cellqtl.association.susie import Regression, best_prior_variance, credible_sets, fit_susie, log_bayes_factor
from cellqtl.commands.finemap.statistics import Gene, fine_map


def test_the_bayes_factor_is_a_ratio_of_normal_densities():
    beta, variance = np.array([0, -0.3, 2.0]), np.array([0.5, 0.01, 0.04])
    expected = stats.norm.logpdf(beta, scale=np.sqrt(variance + 0.2)) - stats.norm.logpdf(beta, scale=np.sqrt(variance))
    np.testing.assert_allclose(log_bayes_factor(beta, variance, 0.2), expected)


def plain_prior_variance(beta, variance, prior, current):
    def loss(log):
        return -special.logsumexp(log_bayes_factor(beta, variance, np.exp(log)), b=prior)

    search = optimize.minimize_scalar(loss, bounds=(-30, 15), method="bounded", options={"xatol": 1e-4})
    least, log = min((search.fun, search.x), (loss(np.log(current)), np.log(current)))
    return np.exp(log) if least < -1e-12 else 0


@pytest.mark.parametrize("strongest_z", [0, 3, 4.5, 5.66, 12, 300])
@pytest.mark.parametrize("n_columns", [1, 7, 500])
def test_the_prior_variance_is_that_of_scipys_search(strongest_z, n_columns):
    rng = np.random.default_rng(n_columns)
    for _ in range(20):
        z = strongest_z * 0.9 ** np.arange(n_columns) + rng.normal(size=n_columns)
        arguments = z / 20, 1 / 400, rng.dirichlet(np.ones(n_columns)), rng.choice([1e-3, 0.03, 0.2])
        assert best_prior_variance(*arguments) == pytest.approx(plain_prior_variance(*arguments), rel=1e-4)


def test_genes_are_mapped_together_as_if_alone():
    rng = np.random.default_rng(2)
    design, calls = random_design(rng, 120), common_calls(rng, 120, 200)
    genetic = np.array([[1.5], [0], [1.5]]) * calls[[20, 0, 110]][:, design.donor_of_sample]
    phenotypes = draw_phenotypes(rng, design, (0.3, 0.3, 0.4), 3) + genetic
    bases, region = build_bases(design), RegionGenotypes(calls)
    models = fit_null_models(bases, phenotypes, restricted=True)
    scans = scan_genes(region, models, [range(90), range(5, 8), range(60, len(calls))], likelihood_ratio=False)
    genes, options = list(map(Gene, phenotypes, models, scans)), {"n_effects": 5, "coverage": 0.95, "min_purity": 0.5}
    together = fine_map(region, bases, genes, **options)
    assert [len(mapped.in_set) for mapped in together] == [1, 0, 1]
    for gene, mapped in zip(genes, together, strict=True):
        np.testing.assert_allclose(mapped.pip, fine_map(region, bases, [gene], **options)[0].pip, atol=1e-5)


def whitened(design, shares, genotypes, y):
    """Every variant as a column of its own, on the contrasts that the covariates leave."""
    contrasts = linalg.null_space(design.covariates.T).T
    whitener = np.linalg.solve(np.linalg.cholesky(contrasts @ covariance(design, shares) @ contrasts.T), contrasts)
    x, y = whitener @ genotypes, whitener @ y
    gram, ones = x.T @ x, np.ones(x.shape[1], int)
    return Regression(len(y), y @ y, x.T @ y, gram.diagonal(), ones, gram.dot, lambda a, b: gram[np.ix_(a, b)])


@pytest.mark.parametrize("kinship", [True, False])
@pytest.mark.parametrize("fractional", [True, False])
def test_the_fit_is_that_of_explicitly_whitened_data_under_refitted_variances(kinship, fractional):
    rng = np.random.default_rng(1)
    design, calls = random_design(rng, 120, kinship=kinship), common_calls(rng, 120, 900)
    if fractional:
        calls = (calls + rng.normal(0, 0.1, calls.shape)).clip(0, 2).astype(np.float32)
    calls[101], calls[102], window = calls[100], 2 - calls[100], range(37, len(calls) - 20)
    genotypes = calls[window][:, design.donor_of_sample].T.astype(np.float64)
    y = draw_phenotypes(rng, design, (0.3, 0.3, 0.4), 1)[0] + stats.zscore(genotypes[:, [63, 300]]) @ [1, -0.8]
    bases, region = build_bases(design), RegionGenotypes(calls)
    (model,) = fit_null_models(bases, y[None], restricted=True)
    (scan,) = scan_genes(region, [model], [window], likelihood_ratio=False)
    (mapped,) = fine_map(region, bases, [Gene(y, model, scan)], n_effects=10, coverage=0.95, min_purity=0.5)

    first = fit_susie(whitened(design, model.variance_shares, genotypes, y), 10)
    (refitted,) = fit_null_models(bases, (y - genotypes @ first.coefficients)[None], restricted=True)
    assert refitted.variance_shares[0] < model.variance_shares[0] - 0.1
    data = whitened(design, refitted.variance_shares, genotypes, y)
    fit = fit_susie(data, 10)
    sets = credible_sets(data, fit, coverage=0.95, min_purity=0.5)
    np.testing.assert_allclose(mapped.pip, fit.pip, atol=1e-4)
    np.testing.assert_allclose(mapped.log_bf, fit.log_bf[[dense_set.effect for dense_set in sets]], atol=1e-2)
    np.testing.assert_allclose(mapped.purity, [dense_set.purity for dense_set in sets], atol=1e-5)
    assert [set(np.flatnonzero(row)) for row in mapped.in_set] == [set(dense_set.columns) for dense_set in sets]
    assert mapped.in_set[:, [63, 64, 65, 300]].any(axis=0).all()
