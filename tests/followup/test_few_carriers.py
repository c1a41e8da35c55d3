"""Errors where few donors, or one family, carry an estimate. Their own residuals then say little or nothing."""

import numpy as np
import pytest
from scipy import stats

from cellqtl.association.clustered import Clusters, clustered_fit
from cellqtl.association.fold_change import fold_changes
from cellqtl.commands.interact.differences import compare_effects
from cellqtl.commands.interact.statistics import TraitModel

N_DONORS = 100
DONOR = np.arange(N_DONORS)
ONES, CLUSTERS = np.ones((N_DONORS, 1)), Clusters(DONOR)


def trait_p(values, dosages, trait, *, multiplicative):
    traits = trait[:, None].astype(float)
    model = TraitModel(values, ONES[:, 0], multiplicative, np.hstack([ONES, traits]), traits, CLUSTERS)
    return model.p_of_pair(dosages, model.fit_pair(dosages))


def share_covered(fits, truth):
    errors = np.array([(fit.values[0] - truth) / fit.se[0] for fit in fits])
    return np.mean(np.abs(errors) < stats.t.ppf(0.975, [fit.degrees_of_freedom[0] for fit in fits]))


def test_a_lone_carrier_has_the_error_of_the_two_sample_t_test():
    values = np.random.default_rng(0).normal(size=N_DONORS)
    fit = clustered_fit(np.column_stack([ONES, DONOR == 0]), values, CLUSTERS, 1, ONES)
    assert fit.values[0] / fit.se[0] == pytest.approx(stats.ttest_ind(values[:1], values[1:]).statistic)
    assert fit.degrees_of_freedom[0] == pytest.approx(5, abs=0.05)


@pytest.mark.parametrize(("n_carriers", "imputation_error"), [(1, 0), (2, 0), (1, 0.02)])
def test_intervals_cover_with_few_carriers(n_carriers, imputation_error):
    rng, fits = np.random.default_rng(1), []
    for _ in range(300):
        dosages = (n_carriers > DONOR) + rng.uniform(0, imputation_error, N_DONORS)
        counts = rng.poisson(50 * (1 + dosages / 2) * rng.lognormal(0, 0.2, N_DONORS))
        fits.append(fold_changes(counts, ONES[:, 0], ONES, dosages, ONES, CLUSTERS))
    assert share_covered(fits, truth=1) > 0.95
    assert np.std([(fit.values[0] - 1) / fit.se[0] for fit in fits]) == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("unit", ["family", "donor"])
def test_one_family_or_one_donors_samples_count_as_alike(unit):
    rng, group = np.random.default_rng(2), DONOR // 4
    clusters, z = Clusters(DONOR, group) if unit == "family" else Clusters(group), []
    for _ in range(300):
        values = np.exp(0.1 * (rng.normal(size=25)[group] + rng.normal(size=N_DONORS)))
        fit = fold_changes(values, ONES[:, 0], ONES, 1.0 * (group == 0), ONES, clusters)
        z.append(fit.values[0] / fit.se[0])
    assert np.std(z) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("multiplicative", [True, False])
@pytest.mark.parametrize("n_carriers", [1, 2])
def test_few_carriers_in_a_noisier_level_are_no_interaction(n_carriers, multiplicative):
    rng, in_level, p = np.random.default_rng(3), DONOR < 15, []
    for _ in range(200):
        dosages = np.where(in_level, n_carriers > DONOR, rng.binomial(2, 0.3, N_DONORS))
        values = 10 + 3 * dosages + rng.normal(size=N_DONORS) * (1 + in_level)
        p.append(trait_p(values, dosages, in_level, multiplicative=multiplicative))
    assert np.mean(np.array(p) < 0.05) < 0.06
    assert np.mean(np.array(p) < 0.5) > 0.25


@pytest.mark.parametrize(
    "trait", [DONOR < 15, np.append([30, 20], np.linspace(0, 1, N_DONORS - 2))], ids=["level", "skewed"]
)
def test_one_outlying_carrier_is_no_rarer_than_one_donor_in_all(trait):
    rng = np.random.default_rng(4)
    dosages = np.where(DONOR < 15, DONOR == 0, rng.binomial(2, 0.3, N_DONORS))
    values = rng.normal(size=N_DONORS) + 1000 * (DONOR == 0)
    assert trait_p(values, dosages, trait, multiplicative=False) >= 1 / N_DONORS


def test_a_lone_carrier_in_one_level_neither_makes_nor_hides_an_interaction_among_three():
    rng, level = np.random.default_rng(7), np.digitize(DONOR, [15, 55])
    dosages, traits = np.where(level == 0, DONOR == 0, rng.binomial(2, 0.4, N_DONORS)), np.eye(3)[level, :2]
    p, noise = [], rng.normal(size=N_DONORS)
    for effect in (1000 * (DONOR == 0), 3 * dosages * (level == 1)):
        model = TraitModel(noise + effect, ONES[:, 0], False, np.hstack([ONES, traits]), traits, CLUSTERS)
        p.append(model.p_of_pair(dosages, model.fit_pair(dosages)))
    assert p[0] > 1e-3
    assert p[1] < 1e-4


def test_three_carriers_can_show_a_strong_interaction():
    rng, in_level = np.random.default_rng(5), DONOR < 15
    dosages = np.where(in_level, DONOR < 3, rng.binomial(2, 0.3, N_DONORS))
    counts = rng.poisson(200 * (1 + 3 * dosages * in_level) * rng.lognormal(0, 0.1, N_DONORS))
    assert trait_p(counts, dosages, in_level, multiplicative=True) < 1e-3


def test_cell_types_with_a_lone_carrier_differ_by_the_noise_that_they_do_not_share():
    rng, dosages, z = np.random.default_rng(6), 1.0 * (DONOR == 0), []
    for _ in range(200):
        both = np.exp(0.1 * (rng.normal(size=N_DONORS) + rng.normal(size=(2, N_DONORS))))
        fits = [fold_changes(values, ONES[:, 0], ONES, dosages, ONES, CLUSTERS) for values in both]
        effects = np.array([fit.values[0] for fit in fits])
        influences = np.array([fit.influence[:, 0] for fit in fits])
        spreads = np.sqrt([fit.pooled[:, 0, 0] for fit in fits])
        se, _ = compare_effects(effects, influences, spreads, np.full(2, 5), 1, 100)
        z.append((effects[0] - effects[1]) / se)
    assert np.std(z) == pytest.approx(1, abs=0.15)
