"""Real counts with unrelated genotypes and random traits. The benchmark of the same name takes larger samples."""

import numpy as np
import pytest
from scipy import stats

from benchmarks.analyses.follow_up_null import TRAITS, ase_p_values, covered, follow_ups, pair_p_values

pytestmark = pytest.mark.slow


def assert_no_excess(p):
    """At no level are there more small p-values than a right test gives once in a thousand seeds."""
    for level in (0.05, 1e-2, 1e-3, 1e-4, 1e-5, 1e-7):
        assert (p <= level).sum() <= stats.binom.ppf(0.999, len(p), level), level


@pytest.mark.parametrize(("n_donors", "n_carriers"), [(15, 1), (15, None), (100, 1), (100, 2)])
def test_intervals_of_fold_changes_cover(public_data, n_donors, n_carriers):
    holds = covered(public_data, n_donors=n_donors, n_carriers=n_carriers, n_pairs=400, seed=7)
    assert len(holds) > 280
    assert holds.mean() > 0.92


@pytest.mark.parametrize("kind", TRAITS)
def test_a_constant_fold_change_is_no_interaction(public_data, kind):
    p = np.concatenate([pair_p_values(public_data, n_donors=n, kind=kind, n_pairs=500, seed=7) for n in (25, 100)])
    assert len(p) > 600
    assert_no_excess(p)


@pytest.mark.parametrize("n_donors", [25, 60])
def test_whole_analyses_hold_their_error_rates(public_data, tmp_path, n_donors):
    tables = follow_ups(public_data, tmp_path, n_donors=n_donors, n_genes=800, seed=7)
    effects = tables.pop("effects")
    errors = (effects["log2_afc"] - effects["truth"]) / effects["se"]
    assert (errors.abs() < stats.t.ppf(0.975, effects["df"])).mean() > 0.85
    for name, tests in tables.items():
        assert len(tests) > 10, name
        assert_no_excess(tests["p_interaction"])
    # Seven analyses of two cell types, each at an FDR of 5%.
    assert sum(tests["is_interaction"].sum() for tests in tables.values()) <= 2


@pytest.mark.parametrize("n_donors", [6, 15])
def test_few_heterozygous_donors_show_no_imbalance(public_data, n_donors):
    p = ase_p_values(public_data, n_donors=n_donors, n_genes=10_000, seed=7)
    assert_no_excess(p)
    assert np.mean(p <= 0.25) > 0.15
