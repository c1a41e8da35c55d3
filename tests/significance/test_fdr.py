import numpy as np
import pytest
from scipy.interpolate import make_smoothing_spline
from scipy.optimize import brentq
from scipy.stats import false_discovery_control

from cellqtl.errors import InputError
from cellqtl.significance.fdr import LAMBDAS, q_values, spline_weights

METHODS = ["adaptive", "storey", "bh", "bonferroni"]


def mixture(n_null, n_true):
    return np.concatenate([(np.arange(n_null) + 0.5) / n_null, np.geomspace(1e-12, 0.01, n_true)])


def test_spline_matches_scipy():
    def smoother(log_penalty):
        units = np.eye(len(LAMBDAS))
        return np.array([make_smoothing_spline(LAMBDAS, y, lam=np.exp(log_penalty))(LAMBDAS) for y in units]).T

    log_penalty = brentq(lambda value: np.trace(smoother(value)) - 3, -8, 2)
    np.testing.assert_allclose(spline_weights(), smoother(log_penalty)[-1], atol=1e-9)


def test_the_adaptive_rule_by_hand():
    p = np.array([*[1e-9] * 15, 0.01, 0.06, 0.07, 0.2, 0.9])
    result = q_values(p, method="adaptive")
    assert result.pi0 == 2 * (1 + 5) / 20
    np.testing.assert_allclose(result.q[-5:], [0.01, 0.06, 0.07, 0.2, 0.9])
    p = mixture(600, 400)
    np.testing.assert_allclose(
        q_values(p, method="adaptive").q, np.maximum(0.61 * false_discovery_control(p), p), rtol=1e-3
    )


@pytest.mark.parametrize(("n_null", "n_true"), [(100, 99), (58, 400), (3, 20)])
def test_one_more_null_gene_hardly_moves_the_adaptive_count(n_null, n_true):
    """The first two are where Storey's method starts to use its estimate."""
    counts = [(q_values(mixture(n_null + more, n_true), method="adaptive").q <= 0.05).sum() for more in (0, 1)]
    assert abs(counts[1] - counts[0]) <= 1


def test_storey_recovers_the_null_share():
    assert q_values(mixture(600, 400), method="storey").pi0 == pytest.approx(0.6)


@pytest.mark.parametrize(
    ("p", "storey_lambda", "reason"),
    [
        (mixture(100, 99), None, "there are 199"),
        (mixture(40, 400), None, "only 20 of 440"),
        (mixture(500, 100) * 0.9, None, "no p-value reaches 0.95"),
        (np.append(mixture(500, 100) * 0.85, 0.99), None, "p-values near 1"),
        (mixture(40, 400), 0.85, "only 6 of 440"),
        (np.array([0.01]), None, "there are 1"),
    ],
)
def test_an_unsound_estimate_gives_way_to_bh(p, storey_lambda, reason):
    result = q_values(p, method="storey", storey_lambda=storey_lambda)
    assert reason in result.note
    assert result.pi0 == 1
    np.testing.assert_allclose(result.q, false_discovery_control(p))


@pytest.mark.parametrize("method", METHODS)
def test_order_and_untested_genes_change_nothing(method):
    p = np.round(mixture(300, 100), 2)
    order = np.random.default_rng(0).permutation(len(p))
    shuffled = q_values(np.append(np.nan, p[order]), method=method).q
    np.testing.assert_array_equal(shuffled, np.append(np.nan, q_values(p, method=method).q[order]))


@pytest.mark.parametrize("method", METHODS)
def test_no_genes(method):
    result = q_values(np.array([]), method=method)
    assert (result.q.shape, result.pi0, result.note) == ((0,), 1, None)


def test_p_values_out_of_range_are_refused():
    with pytest.raises(InputError, match="to 3"):
        q_values(np.array([0.1, 3]), method="bh")
