from fractions import Fraction
from math import factorial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from cellqtl.genetics.filters import (
    FILTER_REASONS,
    FilterOutcomes,
    filter_in_subset,
    filter_variants,
    least_maf_in_subset,
)
from cellqtl.genetics.hwe import hwe_p_values
from cellqtl.genetics.inheritance import hwe_applies, is_autosome


def exact_hwe(none, one, two):
    def ways(step):
        return Fraction(
            2 ** (one + 2 * step), factorial(none - step) * factorial(one + 2 * step) * factorial(two - step)
        )

    outcomes = [ways(step) for step in range(-(one // 2), min(none, two) + 1)]
    return float(sum(outcome for outcome in outcomes if outcome <= ways(0)) / sum(outcomes))


def slow_reason(row, maf, hwe, call_rate):
    called = row[~np.isnan(row)].astype(np.float64)
    if len(called) == 0 or len(called) / len(row) < call_rate:
        return "call_rate"
    if min(called.sum(), (2 - called).sum()) / (2 * len(called)) < maf:
        return "maf"
    if np.ptp(called) == 0:
        return "constant"
    return "hwe" if exact_hwe(*(int((abs(called - k) <= 0.1).sum()) for k in range(3))) < hwe else "kept"


def reasons(rows, *, maf=0.0, hwe=0.0, call_rate=0.0):
    filtered = filter_variants(np.array(rows, dtype=np.float32), maf=maf, hwe=hwe, call_rate=call_rate)
    return [FILTER_REASONS[reason] for reason in filtered.reason]


def test_hwe_matches_exact_arithmetic_ties_included():
    counts = [(a, b, c) for a in range(13) for b in range(13) for c in range(13)] + [(300, 2, 250), (0, 500, 1)]
    assert_allclose(hwe_p_values(np.array(counts)), [exact_hwe(*row) for row in counts], rtol=1e-10)


@pytest.mark.parametrize("noise", [0, 0.15])
def test_filters_match_a_loop_over_variants(noise):
    rng = np.random.default_rng(0)
    dosages = np.array([rng.choice(3, 61, p=rng.dirichlet([0.5] * 3)) for _ in range(500)], dtype=np.float32)
    dosages = (dosages + rng.uniform(-noise, noise, dosages.shape)).clip(0, 2).astype(np.float32)
    dosages[:3] = [[1], [0.7], [np.nan]]
    dosages[3:][rng.random((497, 61)) < 0.05] = np.nan
    expected = [slow_reason(row, 0.05, 1e-3, 0.9) for row in dosages]
    assert set(expected) == set(FILTER_REASONS)

    filtered = filter_variants(dosages.copy(), maf=0.05, hwe=1e-3, call_rate=0.9)
    assert [FILTER_REASONS[reason] for reason in filtered.reason] == expected
    assert_array_equal(filtered.kept, np.flatnonzero(np.array(expected) == "kept"))
    kept = dosages[filtered.kept].astype(np.float64)
    means = np.nanmean(kept, axis=1)
    assert_allclose(filtered.frequency, means / 2, atol=1e-7)
    assert_array_equal(filtered.n_imputed, np.isnan(kept).sum(axis=1))
    assert_allclose(filtered.dosages, np.where(np.isnan(kept), means[:, None], kept), atol=2e-7)


@pytest.mark.parametrize(("maf", "copies", "n_donors"), [(0.05, 9, 90), (0.07, 7, 50), (0.1, 3, 15), (0.01, 7, 350)])
def test_maf_at_the_threshold_passes_on_either_allele(maf, copies, n_donors):
    rows = np.array([np.arange(n_donors) < copies, np.arange(n_donors) < copies - 1])
    assert reasons([*rows, *(2 - rows)], maf=maf) == ["kept", "maf"] * 2


def in_subset(dosages, tested, *, maf=0, hwe=0, call_rate=0):
    outcomes, rows = FilterOutcomes(len(dosages)), np.arange(len(dosages))
    outcomes.add(rows, filter_variants(dosages.copy(), maf=maf, hwe=hwe, call_rate=call_rate))
    sizes = {"n_tested": len(tested), "n_donors": dosages.shape[1]}
    return filter_in_subset(outcomes.reason, outcomes.frequency, lambda passed: dosages[passed][:, tested], **sizes)


def test_a_subset_has_the_filters_and_frequencies_of_all_donors_and_its_own_means():
    rng = np.random.default_rng(0)
    dosages = rng.binomial(2, rng.uniform(0.02, 0.5, (500, 1)), (500, 60)).astype(np.float32)
    dosages[rng.random(dosages.shape) < 0.05] = np.nan
    thresholds, tested = {"maf": 0.1, "hwe": 0.05, "call_rate": 0.95}, np.delete(np.arange(60), [7, 30])
    everyone, some = filter_variants(dosages.copy(), **thresholds), in_subset(dosages, tested, **thresholds)
    assert_array_equal(some.reason, everyone.reason)
    assert_array_equal(some.frequency, everyone.frequency)
    own = dosages[some.kept][:, tested]
    assert_allclose(some.dosages, np.where(np.isnan(own), np.nanmean(own, axis=1, keepdims=True), own), atol=2e-7)
    assert_array_equal(some.n_imputed, np.isnan(own).sum(axis=1))


def test_a_variant_that_does_not_vary_in_the_subset_is_not_kept():
    rows = np.array([[0] * 20 + [1] * 20, [np.nan] * 20 + [0, 2] * 10, [0, 1] * 20], np.float32)
    filtered = in_subset(rows, np.arange(20))
    assert [FILTER_REASONS[reason] for reason in filtered.reason] == ["constant", "constant", "kept"]


@pytest.mark.parametrize(("n_tested", "n_donors"), [(59, 60), (25, 200), (15, 1000)])
def test_a_subset_tests_only_variants_that_it_almost_surely_has(n_tested, n_donors):
    copies = round(2 * n_donors * least_maf_in_subset(n_tested, n_donors))
    enough, one_fewer = stats.hypergeom.pmf(0, 2 * n_donors, [copies, copies - 1], 2 * n_tested)
    assert enough < 0.01 < one_fewer
    rows = np.array([np.arange(n_donors) < copies, np.arange(n_donors) < copies - 1], np.float32)
    tested = np.linspace(0, n_donors - 1, n_tested).astype(int)
    assert in_subset(rows, tested).kept.tolist() == [0]


def test_no_subset_tests_an_allele_that_only_one_donor_has():
    singletons = np.eye(300, dtype=np.float32)
    assert len(in_subset(singletons, np.arange(299)).kept) == 0


def test_edges():
    assert reasons([[np.nan, 0, 1] + [2] * 17, [np.nan, np.nan, 1] + [2] * 17], call_rate=0.95) == ["kept", "call_rate"]
    assert reasons([[0, 0], [np.nan, np.nan], [np.nan, 1], [0, 2]]) == ["constant", "call_rate", "constant", "kept"]
    assert reasons([[0, 2] * 50]) == ["kept"]
    assert reasons([[0.1, 1.9] * 50, [0.101, 1.899] * 50], hwe=1e-6) == ["hwe", "kept"]
    assert reasons(np.empty((0, 5)), hwe=1e-6) == []


def test_chromosome_kinds():
    keys = ["1", "22", "0", "X", "XY", "Y", "MT", "GL000192.1"]
    assert [key for key in keys if is_autosome(key)] == ["1", "22"]
    assert [key for key in keys if not hwe_applies(key)] == ["X", "Y", "MT"]
