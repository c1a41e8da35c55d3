import numpy as np
import pytest
from scipy import linalg, stats

from cellqtl.association.clustered import Clusters, clustered_fit
from cellqtl.association.fold_change import fold_changes
from cellqtl.commands.interact.differences import compare_effects, lead_margin
from cellqtl.commands.interact.sign_flips import SignFlips
from cellqtl.commands.interact.statistics import TraitModel, _Scorer

DONOR = np.repeat(np.arange(80), 2)
ONES, CLUSTERS = np.ones((len(DONOR), 1)), Clusters(DONOR)


def test_clustered_errors_are_those_of_the_dense_formulas():
    rng = np.random.default_rng(0)
    donor = np.sort(rng.integers(25, size=60))
    design, response, own = rng.normal(size=(60, 4)), rng.normal(size=60), donor[:, None] == np.unique(donor)
    contrast, left = np.linalg.pinv(design)[-1], np.eye(60) - design @ np.linalg.pinv(design)
    parts = left @ (own * (linalg.inv(linalg.sqrtm(left * (donor[:, None] == donor))) @ contrast)[:, None])
    fit, gram = clustered_fit(design, response, Clusters(donor), 2, np.ones((60, 1))), parts.T @ parts
    assert fit.values[1] == pytest.approx(contrast @ response)
    assert fit.influence[:, 1] == pytest.approx(response @ parts)
    assert fit.degrees_of_freedom[1] == pytest.approx(np.trace(gram) ** 2 / np.square(gram).sum() + 4)
    t = abs(fit.values[1] / fit.se[1])
    assert fit.p_value(slice(1, None)) == pytest.approx(2 * stats.t.sf(t, fit.degrees_of_freedom[1]))


@pytest.mark.parametrize("depth", [0.4, 100])
def test_fold_changes_are_unbiased_at_any_depth(depth):
    rng, fits = np.random.default_rng(1), []
    for _ in range(200):
        dosages, depths = rng.binomial(2, 0.4, 80)[DONOR], depth * rng.uniform(0.3, 1.7, len(DONOR))
        counts = rng.poisson(depths * (2 - dosages + 3 * dosages) / 2 * rng.gamma(6, 1 / 6, 80)[DONOR])
        fit = fold_changes(counts / depths, depths, ONES, dosages, ONES, CLUSTERS)
        fits.append([fit.values[0] - np.log2(3), fit.se[0]])
    errors, se = np.transpose(fits)
    assert abs(errors.mean()) < 0.08
    assert 0.91 < np.mean(np.abs(errors) < 2 * se) < 0.99


def test_an_allele_that_silences_the_gene_has_no_finite_fold_change():
    dosages = (np.arange(80) % 3)[DONOR]
    assert fold_changes(2.0 - dosages, ONES[:, 0], ONES, dosages, ONES, CLUSTERS) is None


@pytest.mark.parametrize("n_levels", [2, 3])
def test_the_gene_level_test_holds_when_the_condition_changes_mean_and_variance(n_levels):
    rng, p = np.random.default_rng(2), []
    signs = rng.choice([False, True], (300, 80))
    for _ in range(200):
        level = rng.integers(n_levels, size=len(DONOR))
        traits, dosages = np.eye(n_levels)[level, 1:], rng.binomial(2, 0.3, (25, 80))
        values = 3 * level + dosages[0, DONOR] + rng.normal(size=80)[DONOR] + (1 + 2 * level) * rng.normal(size=160)
        model = TraitModel(values, ONES[:, 0], False, np.hstack([ONES, traits]), traits, CLUSTERS)
        p.append(model.scan(dosages, np.zeros(25), signs)[1])
    assert np.mean(np.array(p) < 0.05) < 0.09
    assert stats.kstest(p, "uniform").pvalue > 0.005


@pytest.mark.parametrize("n_traits", [1, 2])
def test_scores_and_their_flips_are_those_of_a_dense_fit_of_each_variant(n_traits):
    rng = np.random.default_rng(4)
    donor = np.sort(np.append(np.arange(60), rng.integers(60, size=40)))
    clusters, traits = Clusters(donor, donor % 45), rng.normal(size=(100, n_traits))
    covariates = np.column_stack([np.ones(100), traits, donor < 30, rng.normal(size=100)])
    values, noise = rng.normal(size=100) + rng.normal(size=60)[donor], rng.uniform(1, 3, 100)
    model = TraitModel(values, 1 / noise, False, covariates, traits, clusters)
    genotypes = np.column_stack([rng.binomial(2, 0.3, (60, 6)), np.arange(60) < 30, np.zeros(60)])
    whitener, signs = model._whitener(values, covariates, noise), rng.choice([-1.0, 1.0], (20, 45))
    scores, parts, usable = _Scorer(model, whitener, values).scores(genotypes)
    assert usable.tolist() == [True] * 6 + [False] * 2

    adjustment, flipped = clusters.leverage_adjustment(np.linalg.qr(whitener @ covariates)[0]), []
    for variant, genotype in enumerate(genotypes.T[:6, donor]):
        design = whitener @ np.column_stack([covariates, genotype])
        beyond = (np.eye(100) - design @ np.linalg.pinv(design)) @ whitener
        products, residuals = beyond @ (genotype[:, None] * traits), beyond @ values
        own = clusters.sums @ (products * (adjustment @ residuals)[:, None])
        root = np.linalg.inv(np.linalg.cholesky(own.T @ own))
        np.testing.assert_allclose(np.array(scores)[:, variant], root @ products.T @ residuals, rtol=1e-9)
        flipped.append(np.square(signs @ own @ root.T).sum(axis=1) - variant)
    null = SignFlips(signs > 0)
    null.add(parts, np.where(usable, np.arange(8), np.inf))
    np.testing.assert_allclose(null.maxima, np.max(flipped, axis=0), atol=1e-5)


def test_the_choice_of_a_lead_is_no_difference():
    """Equal effects with correlated errors, chosen among variants in LD by the first, noisier type."""
    rng, allowed, naive = np.random.default_rng(3), [], []
    linkage = 0.8 ** np.abs(np.arange(12) - np.arange(12)[:, None])
    influences, root = np.array([[1, 0], [0.2, 0.4]]), np.linalg.cholesky(linkage)
    for _ in range(4000):
        effects = 2.5 * linkage[5] + influences @ rng.normal(size=(2, 12)) @ root.T
        order = np.argsort(-np.abs(effects[0]))
        if abs(z := effects[0, order[0]]) > 3:
            margin = lead_margin(effects[0, order], linkage[order[0], order], np.zeros(12), 3)
            for found, spare in ((allowed, margin), (naive, 100)):
                errors = influences, np.abs(influences) / 10, np.full(2, 1e6)
                found.append(compare_effects(effects[:, order[0]], *errors, np.sign(z), spare)[1])
    assert np.mean(np.array(naive) < 0.05) > 0.09
    assert 0.015 < np.mean(np.array(allowed) < 0.05) < 0.06
