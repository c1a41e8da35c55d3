import numpy as np
import pytest
from scipy import special

from cellqtl.borrowing.joint_test import best_of_tests, joint_p, weights_of_sum
from cellqtl.simulation.genotypes import simulate_genotypes

N_DONORS = 90


def correlated_scores(rng, correlation):
    scores = np.sqrt(correlation) * rng.normal(size=N_DONORS) + np.sqrt(1 - correlation) * rng.normal(
        size=(3, N_DONORS)
    )
    for row, n_missing in zip(scores, (0, 5, 45), strict=True):
        row[:n_missing] = 0
        row[n_missing:] -= row[n_missing:].mean()
    return scores


def test_p_agrees_with_literally_shuffling_the_donors_of_all_types():
    rng = np.random.default_rng(0)
    calls = simulate_genotypes(rng, n_donors=N_DONORS, n_variants=120, length=10**5).calls
    calls = calls[np.abs(calls.mean(axis=1) - 1) < 0.8].astype(np.float32)
    centred = calls - calls.mean(axis=1, keepdims=True)
    centred /= np.linalg.norm(centred, axis=1, keepdims=True)
    orders = np.vstack([np.arange(N_DONORS), [rng.permutation(N_DONORS) for _ in range(6000)]])
    p_joint, literal, bonferroni = [], [], []
    for seed in range(60):
        scores = correlated_scores(rng, 0.9) + 1.3 * centred[seed] * [[1], [0], [0]]
        covariance = scores @ scores.T
        summed = weights_of_sum(covariance) @ scores
        best = np.array([np.abs(row[orders] @ centred.T).max(axis=1) for row in [summed, *scores]])
        p = 1 - np.argsort(np.argsort(best, axis=1), axis=1) / len(orders)
        least = (p * [[2], [6], [6], [6]]).min(axis=0)
        if 0.005 < (chance := np.mean(least <= least[0])) < 0.5:
            z = np.quantile(best[0], 0.75) * np.sqrt(N_DONORS) / np.linalg.norm(summed)
            p_joint.append(joint_p(p[0, 0], p[1:, 0], covariance, 0.25 / (2 * special.ndtr(-z)))[0])
            literal.append(chance)
            bonferroni.append(least[0])
    errors = np.log(np.divide(p_joint, literal))
    assert len(errors) > 15
    assert abs(errors.mean()) < 0.05
    assert np.abs(errors).max() < 0.25
    assert np.log(np.divide(bonferroni, literal)).mean() > 0.2


@pytest.mark.parametrize("correlation", [0, 0.8, 1])
@pytest.mark.parametrize("level", [0.5, 0.05, 1e-3, 1e-6])
@pytest.mark.parametrize("n_variants", [1, 100])
def test_the_best_of_many_normal_tests_gets_its_exact_chance(correlation, level, n_variants):
    weights = np.append(0.5, np.full(14, 0.5 / 14))
    common = np.linspace(-10, 10, 20_001)
    thresholds = -special.ndtri(-np.expm1(np.log1p(-level * weights) / n_variants) / 2)[:, None]
    shifts, sd = np.sqrt(correlation) * common, np.sqrt(1 - correlation + 1e-12)
    passes = special.ndtr((shifts - thresholds) / sd) + special.ndtr((-shifts - thresholds) / sd)
    one_variant = np.average(1 - (1 - passes).prod(axis=0), weights=np.exp(-(common**2) / 2))
    exact = -np.expm1(n_variants * np.log1p(-one_variant))
    covariance = correlation + (1 - correlation) * np.eye(15)
    assert best_of_tests(level * weights, weights, covariance, n_variants) == pytest.approx(exact, rel=0.07)


def test_extreme_p_values_stay_in_range():
    covariance = np.array([[1, 0.5], [0.5, 1]])
    assert joint_p(1.0, np.ones(2), covariance, 50)[0] == 1
    assert 0 < joint_p(1e-307, np.array([1e-307, 0.5]), covariance, 50)[0] < 1e-290


def test_independent_types_add_up_and_a_copy_counts_for_little():
    scores = np.diag([3.0, 2.0, 0.5])
    summed = weights_of_sum(scores @ scores.T) @ scores
    np.testing.assert_allclose(summed / summed[0], [1, 2 / 3, 1 / 6])
    copied = scores[[0, 1, 1]]
    with_copy = weights_of_sum(copied @ copied.T) @ copied
    assert 2 / 3 < with_copy[1] / with_copy[0] < 0.8
