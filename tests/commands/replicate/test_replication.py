import numpy as np
import pytest
from scipy.stats import combine_pvalues, norm

from cellqtl.commands.replicate.statistics import correlation, pi1, replication_q
from cellqtl.significance.pooling import pool_effects


def pooled(z, se):
    return pool_effects(2 * norm.sf(np.abs(z)), z, z * se, se)


def test_pooling_is_weighted_least_squares_or_stouffers_method():
    z, se = np.array([[1.0, 1.0], [2.5, 2.5], [np.nan, 0.5]]), np.array([[0.1, 0.1], [0.3, np.nan], [np.nan, 0.2]])
    result = pooled(z, se)
    (beta,), ((variance,),) = np.polyfit([0, 1], [0.1, 0.75], 0, w=1 / se[:2, 0], cov="unscaled")
    assert [result.beta[0], result.se[0], result.z[0]] == pytest.approx([beta, variance**0.5, beta / variance**0.5])
    assert result.z[1] == pytest.approx(combine_pvalues(norm.sf(z[:, 1]), method="stouffer").statistic)
    assert np.isnan(result.beta[1])


@pytest.mark.parametrize("shared", [0, 0.5, 1])
def test_only_p_shared_holds_when_studies_share_donors(shared):
    rng = np.random.default_rng(0)
    z = shared**0.5 * rng.normal(size=40_000) + (1 - shared) ** 0.5 * rng.normal(size=(10, 40_000))
    result = pooled(z, np.ones_like(z))
    assert np.mean(result.p_shared < 0.05) < 0.053
    assert np.mean(result.p < 0.05) > 0.3 if shared else np.mean(result.p < 0.05) == pytest.approx(0.05, abs=0.004)


@pytest.mark.parametrize("n", [100, 5000])
@pytest.mark.parametrize("truth", [0, 0.6, 1])
def test_pi1_finds_the_true_share(n, truth):
    rng = np.random.default_rng(1)
    p = 2 * norm.sf(np.abs(rng.normal(size=(50, n)) + 5 * (np.arange(n) < truth * n)))
    assert np.mean([pi1(row)[0] for row in p]) == pytest.approx(truth, abs=0.05)


def test_pi1_says_when_it_cannot_smooth():
    share, note = pi1(np.full(40, 1e-9))
    assert share == 0.95 and "fixed lambda" in note
    assert np.isnan(pi1(np.full(9, 1e-9))[0])


def test_pairs_that_a_selected_reference_lacks_count_as_tests():
    p = np.array([0.02, *[np.nan] * 9])
    assert [replication_q(p, selected=selected)[0] for selected in (False, True)] == pytest.approx([0.02, 0.2])


def test_correlation_is_that_of_both_alleles():
    ours, theirs = np.random.default_rng(0).normal(1, 1, (2, 30))
    assert correlation(ours, theirs) == pytest.approx(np.corrcoef([*ours, *-ours], [*theirs, *-theirs])[0, 1])
