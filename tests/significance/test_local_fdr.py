import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

from cellqtl.errors import InputError
from cellqtl.significance.local_fdr import local_fdr


def mixture(n):
    rng = np.random.default_rng(0)
    return norm.cdf(rng.normal(size=n) - 3 * (rng.random(n) < 0.1))


def test_the_true_rate_of_a_known_mixture_is_recovered():
    p = mixture(200_000)
    z = norm.ppf(p)
    assert_allclose(local_fdr(p), 1 / (1 + norm.pdf(z + 3) / norm.pdf(z) / 9), atol=0.04)


def test_order_and_untested_pairs_do_not_matter():
    p = mixture(5000).round(3)
    rates = local_fdr(p)
    order = np.argsort(p)
    assert_array_equal(local_fdr(np.append(p[order], np.nan)), np.append(rates[order], np.nan))
    assert (np.diff(rates[order]) >= 0).all()


def test_a_pile_of_tiny_p_values_does_not_hide_weaker_signals():
    p = np.concatenate([mixture(10_000_000), np.zeros(1_000_000)])
    assert local_fdr(p)[p < 1e-5].max() < 0.05


@pytest.mark.parametrize("p", [[0.3], [0.3, 0.3001], [0.3] * 500, np.linspace(0.3, 0.301, 500), [1.0, 1.0]])
def test_a_few_close_p_values_are_no_discovery(p, caplog):
    rates = local_fdr(np.array(p))
    assert ((rates >= 0.3) & (rates <= 1)).all()
    assert "cannot be estimated" in caplog.text


def test_a_strong_signal_among_few_is_found():
    assert_array_equal(local_fdr(np.array([0, 0.2, 0.5, 0.9])) < 0.05, [True, False, False, False])


def test_nothing_to_test_and_values_out_of_range():
    assert local_fdr(np.array([])).shape == (0,)
    assert np.isnan(local_fdr(np.array([np.nan]))).all()
    with pytest.raises(InputError, match="must lie between 0 and 1"):
        local_fdr(np.array([0.1, 1.2]))
