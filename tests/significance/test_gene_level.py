import numpy as np
import pytest
from scipy import stats

from cellqtl.significance.gene_level import BonferroniBound, NullDistribution, distance_penalties


@pytest.mark.parametrize(
    "distances", [np.zeros(1), np.zeros(200), np.linspace(0, 1e6, 200)], ids=["one", "min-p", "distance"]
)
def test_the_tail_matches_the_exact_law_of_independent_variants(distances):
    rng = np.random.default_rng(0)
    penalties = distance_penalties(distances, 0.5)
    statistics = np.linspace(0.5, 30, 60)
    exact = 1 - stats.chi2.cdf(statistics[:, None] + penalties, 1).prod(axis=1)
    fitted = [
        NullDistribution((rng.chisquare(1, (1000, len(penalties))) - penalties).max(axis=1)).p_value(statistics)
        for _ in range(60)
    ]
    ratio = np.median(fitted, axis=0) / exact
    assert ratio[exact > 0.02] == pytest.approx(1, abs=0.07)
    assert ratio[exact > 1e-4] == pytest.approx(1, abs=0.35)
    assert (np.diff(fitted, axis=1) <= 0).all()


@pytest.mark.parametrize("distances", [np.zeros(200), np.linspace(0, 1e6, 200)], ids=["min-p", "distance"])
def test_bonferronis_bound_is_just_above_the_exact_law_of_independent_variants(distances):
    penalties, statistics = distance_penalties(distances, 0.5), np.linspace(0, 40, 60)
    exact = -np.expm1(np.log1p(-stats.chi2.sf(statistics[:, None] + penalties, 1).clip(max=1 - 1e-16)).sum(axis=1))
    bound = BonferroniBound(penalties)
    ratio = bound.p_value(statistics) / exact
    assert ratio.min() > 1 - 1e-9
    assert ratio[exact < 0.01].max() < 1.2
    assert bound.p_value(np.array(bound.tail_start)) == pytest.approx(0.25)


def test_penalties_are_the_stated_weights():
    penalties = distance_penalties(np.array([0, -100_000, 990_000, 0, 0]), np.array([0.5, 0.5, 0.5, 0.9, 0.001]))
    expected = [1, (11**-1.7 + 0.05) / 1.1, 100**-1.7 / 1.1, 0.36, 0.19]
    assert np.exp(-penalties / 2) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("value", [0.001, 5, 200, 3000])
def test_a_null_without_spread_does_not_make_a_tiny_excess_significant(value):
    assert NullDistribution(np.full(1000, float(value))).p_value(np.array([value + 1e-4]))[0] > 9e-4
