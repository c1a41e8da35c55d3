from dataclasses import replace
from itertools import product

import numpy as np
import plain_ase
import pytest
from scipy import stats

from benchmarks.analyses.allelic_reads import simulate_sites
from cellqtl.commands.ase.statistics import (
    Sites,
    allelic_imbalance,
    fit_dispersions,
    heterozygous_probability,
    swap_p_values,
)


@pytest.mark.parametrize("depth", [3, 200])
def test_share_and_likelihood_ratio_match_scipy(depth):
    rng = np.random.default_rng(0)
    sites = simulate_sites(rng, rng.normal(0, 0.6, 30), n_donors=8, depth=depth, donor_sd=0.2)
    fit = allelic_imbalance(sites, 30)
    share, p = np.transpose([plain_ase.fit_gene(sites, gene) for gene in range(30)])
    np.testing.assert_allclose(fit.share, share, atol=2e-5)
    np.testing.assert_allclose(fit.p_lrt, p, rtol=1e-3)


def test_dispersions_match_scipy_and_the_truth():
    rng = np.random.default_rng(1)
    truth = np.array([0.05, 0.2, 0.6])
    donor = np.tile(np.arange(3), 1500)
    half = (1 / truth[donor] ** 2 - 1) / 2
    first = rng.binomial(60, rng.beta(half, half))
    found = fit_dispersions(donor, first, 60 - first, np.full(len(donor), 0.999))
    np.testing.assert_allclose(found, truth, atol=0.02)
    for at in range(3):
        own = first[donor == at]
        best = plain_ase.maximise(lambda x, r=own: plain_ase.log_likelihood(r, 60 - r, 0.999, 0.5, x), (0.01, 0.99))
        assert found[at] == pytest.approx(best, abs=1e-4)


def test_heterozygous_probability_is_bayes_rule():
    first, n = np.array([0, 1, 5, 0, 12]), np.array([1, 10, 10, 12, 12])
    both = 0.99 * stats.betabinom.pmf(first, n, 1, 1)
    one = 0.01 * (stats.binom.pmf(first, n, 0.01) + stats.binom.pmf(first, n, 0.99))
    np.testing.assert_allclose(heterozygous_probability(first, n - first, 1.0), both / (both + one))


def test_swap_p_values_match_listing_every_swap_and_the_sign_test():
    scores = np.random.default_rng(2).normal(0.5, 1, (20, 12))
    sums = np.abs(scores @ np.array(list(product([-1, 1], repeat=12))).T)
    listed = (sums >= np.abs(scores.sum(axis=1, keepdims=True)) - 1e-12).mean(axis=1)
    np.testing.assert_allclose(swap_p_values(scores.ravel(), np.arange(21) * 12), listed, rtol=0.02, atol=0.001)
    (p,) = swap_p_values(np.repeat([1.0, -1.0], [250, 50]), np.array([0, 300]))
    assert p == pytest.approx(stats.binomtest(250, 300).pvalue, rel=1e-9, abs=0)


def test_swapping_the_alleles_mirrors_the_result():
    sites = simulate_sites(np.random.default_rng(3), np.full(20, 0.4), n_donors=12, depth=10, donor_sd=0.3)
    fit, mirrored = (allelic_imbalance(s, 21) for s in (sites, replace(sites, effect=sites.other, other=sites.effect)))
    np.testing.assert_allclose(fit.share, 1 - mirrored.share, atol=1e-4)
    np.testing.assert_allclose(fit.score, -mirrored.score)
    np.testing.assert_allclose(fit.p_swap, mirrored.p_swap)
    assert np.isnan(fit.p_swap[20]) and np.nanmean(fit.share) == pytest.approx(0.6, abs=0.02)


@pytest.mark.parametrize(("n_donors", "depth"), [(8, 3), (8, 30), (30, 30)])
def test_swapping_stays_calibrated_where_the_likelihood_ratio_does_not(n_donors, depth):
    rng = np.random.default_rng(4)
    sites = simulate_sites(rng, np.zeros(2000), n_donors=n_donors, depth=depth, donor_sd=0.4, shared_reads=0.3)
    fit = allelic_imbalance(sites, 2000)
    assert 0.03 < (fit.p_swap <= 0.05).mean() < 0.065 < 0.1 < (fit.p_lrt <= 0.05).mean()


def test_p_values_are_never_zero():
    same = np.ones(1200, int)
    fit = allelic_imbalance(Sites(0 * same, np.arange(1200), 70 * same, 30 * same, 0.99 * same, 0.01 * same), 1)
    assert 0 < fit.p_swap[0] < 1e-300 and 0 < fit.p_lrt[0] < 1e-300
