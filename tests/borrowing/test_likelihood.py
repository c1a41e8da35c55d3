"""The likelihood and the posterior, against a sum over every combination of states with SciPy's normal density."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy import stats

from cellqtl.borrowing.candidates import draw_by_share
from cellqtl.borrowing.evidence import Evidence
from cellqtl.borrowing.likelihood import SIZES, Likelihood, Prior
from cellqtl.borrowing.posterior import posterior

SPREAD, STRENGTH = 0.3, np.array([20.0, 12, 6, 3])
IN_DOUBT = np.array([[0.1, 0.3, 0.6, 0.2], [0.85, 0.6, 0.35, 0.7], [0.05, 0.1, 0.05, 0.1]])
EVERYWHERE = np.outer([0, 1, 0], np.ones(4))


def evidence_of(z, correlation):
    evidence = Evidence.blank(1, len(z))
    evidence.z[0, :, 0], evidence.log_weights[0, 0], evidence.strength[0] = z, 0, STRENGTH
    evidence.correlation[0] = correlation + (1 - correlation) * np.eye(len(z))
    evidence.ld_with_lead[0, 0], evidence.p_gene[0] = 1, 1
    return evidence


def enumerated(evidence, pattern, size):
    """For each combination of states: its chance times its likelihood ratio, and the effects' mean and variance."""
    z, noise = evidence.z[0, :, 0], evidence.correlation[0]
    for states in product(range(3), repeat=len(z)):
        if chance := pattern[states, range(len(z))].prod():
            mean = size * np.array([0, 1, -1])[list(states)]
            prior = np.diag((SPREAD * mean) ** 2)
            total = noise + STRENGTH[:, None] * prior * STRENGTH
            log_ratio = stats.multivariate_normal.logpdf(z, STRENGTH * mean, total)
            log_ratio -= stats.multivariate_normal.logpdf(z, cov=noise)
            gain = prior * STRENGTH @ np.linalg.inv(total)
            variance = (prior - gain * STRENGTH @ prior).diagonal()
            yield chance * np.exp(log_ratio), mean + gain @ (z - STRENGTH * mean), variance


@pytest.mark.parametrize(
    ("pattern", "correlation", "tolerance"),
    [(IN_DOUBT, 0, 1e-3), (EVERYWHERE, 0.8, 1e-3), (IN_DOUBT, 0.3, 0.15), (IN_DOUBT, 0.6, 0.6)],
)
def test_a_patterns_likelihood_is_the_sum_over_its_states(pattern, correlation, tolerance):
    rng = np.random.default_rng(0)
    for size in (2, 4, 6):
        noise = np.sqrt(correlation) * rng.normal() + np.sqrt(1 - correlation) * rng.normal(size=4)
        evidence = evidence_of(STRENGTH * SIZES[size] * [1, 1, 0, 1] + noise, correlation)
        fitted = Likelihood(evidence, SPREAD).of_pattern(pattern).log_likelihoods[0, size, 0]
        exact = sum(weight for weight, _, _ in enumerated(evidence, pattern, SIZES[size]))
        assert fitted == pytest.approx(np.log(exact), abs=tolerance)


@pytest.mark.parametrize("z", [[4.0, 2, -0.5, 0.5], [-5.0, 0.3, 0, 1], [2.0, 1, 1, 0], [7.0, -4, 2, 1]])
def test_the_posterior_is_that_of_the_enumerated_model(z):
    evidence, size_shares = evidence_of(np.array(z), 0), np.full(len(SIZES), 1e-9)
    size_shares[[3, 5]] = 0.6, 0.4
    prior = Prior(IN_DOUBT[None], np.array([0.2, 0.04, 0.03, 0.02, 0.01]), size_shares, SPREAD)
    kinds = [IN_DOUBT, *(np.array([1 - alone, alone, 0 * alone]) for alone in np.eye(4))]
    terms = [
        (share * size_shares[size] / 2 * weight, mean, variance)
        for share, pattern in zip(prior.shares, kinds, strict=True)
        for size, sign in product([3, 5], [1, -1])
        for weight, mean, variance in enumerated(evidence, pattern, sign * SIZES[size])
    ]
    weights, means, variances = map(np.array, zip(*terms, strict=True))
    weights /= weights.sum() + prior.null_share
    mean = weights @ means
    has_sign = (variances > 0) * stats.norm.cdf(means * np.sign(mean) / np.sqrt(variances + 1e-30))

    found = posterior(evidence, np.array([1e-30]), prior)
    # The chance of another eQTL adds up to 0.01.
    np.testing.assert_allclose(found.p_active[0], weights @ (variances > 0), atol=0.012)
    np.testing.assert_allclose(found.effect[0], mean, atol=0.002)
    np.testing.assert_allclose(found.sd[0], np.sqrt(weights @ (means**2 + variances) - mean**2), atol=0.002)
    np.testing.assert_allclose(found.lfsr[0], 1 - weights @ has_sign, atol=0.012)


def test_a_large_p_value_caps_the_evidence_and_the_other_allele_turns_the_effect():
    evidence = evidence_of(np.array([8.0, 5, 2, 1]), 0.3)
    prior = Prior(IN_DOUBT[None], np.full(5, 0.002), np.full(len(SIZES), 1 / len(SIZES)), SPREAD)
    supported, unsupported = (posterior(evidence, np.array([p]), prior) for p in (1e-12, 0.1))
    assert supported.p_active[0, 0] > 0.999
    assert unsupported.p_active[0, 0] == pytest.approx(0.3 / (0.3 + 0.99), abs=0.01)
    turned = posterior(replace(evidence, ld_with_lead=-evidence.ld_with_lead), np.array([1e-12]), prior)
    np.testing.assert_allclose(turned.effect, -supported.effect)


@pytest.mark.parametrize("seed", range(5))
def test_a_few_drawn_items_stand_for_all(seed):
    rng = np.random.default_rng(seed)
    shares = rng.lognormal(0, 1 + seed, 3000)
    drawn, chances = draw_by_share(shares, 24)
    assert len(set(drawn)) == 24
    assert np.sum(shares[drawn] / chances) == pytest.approx(shares.sum())
    assert set(np.flatnonzero(shares > shares.sum() / 24)) <= set(drawn[chances == 1])
