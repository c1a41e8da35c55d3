import numpy as np
import pytest
from scipy import special

from cellqtl.association.permutations import Permutations
from cellqtl.association.region import RegionGenotypes
from cellqtl.association.structure import GenotypeCovariance
from cellqtl.commands.joint.statistics import Window, best_of_tests, evaluate_jointly, plain_basis, shared_scores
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
    region, basis = RegionGenotypes(calls.copy()), plain_basis(N_DONORS)
    permutations = Permutations(region, GenotypeCovariance.of_exchangeable(N_DONORS), n_permutations=1000)
    centred = calls - calls.mean(axis=1, keepdims=True)
    centred /= np.linalg.norm(centred, axis=1, keepdims=True)
    orders = np.vstack([np.arange(N_DONORS), [rng.permutation(N_DONORS) for _ in range(6000)]])
    p_joint, literal, bonferroni = [], [], []
    for seed in range(60):
        scores = correlated_scores(rng, 0.9) + 1.3 * centred[seed] * [[1], [0], [0]]
        best = np.array([np.abs(row[orders] @ centred.T).max(axis=1) for row in [shared_scores(scores), *scores]])
        p = 1 - np.argsort(np.argsort(best, axis=1), axis=1) / len(orders)
        least = (p * [[2], [6], [6], [6]]).min(axis=0)
        if 0.005 < (chance := np.mean(least <= least[0])) < 0.5:
            window = Window(region, permutations, range(len(calls)), *np.zeros((2, len(calls))), False, seed)
            p_joint.append(evaluate_jointly(scores, p[1:, 0], window, basis).p)
            literal.append(chance)
            bonferroni.append(least[0])
    errors = np.log(np.divide(p_joint, literal))
    assert len(errors) > 15
    assert abs(errors.mean()) < 0.05
    assert np.abs(errors).max() < 0.25
    assert np.log(np.divide(bonferroni, literal)).mean() > 0.2


@pytest.mark.parametrize("correlation", [0, 0.8, 1])
@pytest.mark.parametrize("level", [0.05, 0.001])
def test_the_best_of_many_normal_tests_gets_its_exact_chance(correlation, level):
    rng = np.random.default_rng(1)
    weights = np.append(0.5, np.full(14, 0.5 / 14))
    nodes, masses = np.polynomial.hermite_e.hermegauss(200)
    bounds = (-special.ndtri(level * weights)[:, None] - np.sqrt(correlation) * nodes) / np.sqrt(1 - correlation + 1e-9)
    exact = level / 2 if correlation == 1 else 1 - special.ndtr(bounds).prod(axis=0) @ masses / masses.sum()
    p_joint = []
    for _ in range(40):
        z = np.sqrt(correlation) * rng.normal(size=1000) + np.sqrt(1 - correlation) * rng.normal(size=(15, 1000))
        p_joint.append(best_of_tests(level * weights, weights, z, rng))
    # In the tail, identical tests are taken to overlap less than they do, which is safe.
    assert 0.95 < np.mean(p_joint) / exact < (1.5 if correlation == 1 else 1.1)


def test_independent_types_add_up_and_a_copy_counts_for_little():
    scores = np.diag([3.0, 2.0, 0.5])
    shared = shared_scores(scores)
    np.testing.assert_allclose(shared / shared[0], [1, 2 / 3, 1 / 6])
    with_copy = shared_scores(scores[[0, 1, 1]])
    assert 2 / 3 < with_copy[1] / with_copy[0] < 0.8
