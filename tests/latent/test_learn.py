import numpy as np
import pytest
from scipy import stats

from cellqtl.errors import InputError
from cellqtl.latent import peer
from cellqtl.latent.diagnostics import correlations, mean_abs_correlation, skewness
from cellqtl.latent.how_many import buja_eyuboglu, greedy_choice
from cellqtl.latent.learn import drop_redundant, learn_factors, most_factors
from cellqtl.latent.pca import principal_components, sample_precisions


@pytest.fixture
def values():
    rng = np.random.default_rng(0)
    return np.exp(0.4 * rng.normal(size=(150, 3)) @ rng.normal(size=(3, 40)) + 0.4 * rng.normal(size=(150, 40)))


@pytest.mark.parametrize("method", ["pca", "peer"])
@pytest.mark.parametrize("recipe", [None, 1, 11, 13])
def test_the_order_of_genes_and_samples_does_not_matter(values, method, recipe):
    rng = np.random.default_rng(1)
    genes, samples, known = rng.permutation(150), rng.permutation(40), rng.normal(size=(40, 2))
    options = {"method": method, "recipe": recipe, "n_factors": 3, "top_genes": 100}
    shuffled = learn_factors(values[genes][:, samples], known=known[samples], **options)
    assert shuffled.scores == pytest.approx(learn_factors(values, known=known, **options).scores[samples], abs=1e-6)


def test_permutations_do_not_depend_on_the_order():
    noise = np.random.default_rng(2).normal(size=(60, 30))
    choices = [
        [buja_eyuboglu(matrix, n_permutations=3, alpha=0.75, seed=seed) for seed in range(20)]
        for matrix in (noise, noise[::-1, ::-1])
    ]
    assert choices[0] == choices[1]
    assert len(set(choices[0])) > 1


@pytest.mark.parametrize("method", ["pca", "peer"])
@pytest.mark.parametrize("recipe", [None, 6, 9, 12])
def test_constant_genes_change_nothing(values, method, recipe):
    padded = np.vstack([values, np.zeros(40), np.full(40, 0.1)])
    with_them, without = (learn_factors(v, method=method, recipe=recipe, n_factors="be") for v in (padded, values))
    assert with_them.n_genes == 150
    assert with_them.scores.size
    assert with_them.scores == pytest.approx(without.scores)


def test_only_pca_without_a_recipe_weighs_samples(values):
    variance = values.var(axis=0)
    weighted = principal_components(values, 3, weights=sample_precisions(values, variance))[0]
    assert learn_factors(values, n_factors=3, sampling_variance=variance).scores == pytest.approx(weighted)
    plain = learn_factors(values, recipe=11, n_factors=3).scores
    assert learn_factors(values, recipe=11, n_factors=3, sampling_variance=variance).scores == pytest.approx(plain)


def test_pca_of_fewer_genes_than_samples(values):
    repeats = np.random.default_rng(3).integers(1, 4, 40)
    repeated = np.repeat(values[:10], repeats, axis=1)
    left, singular, _ = np.linalg.svd(repeated.T - repeated.mean(axis=1), full_matrices=False)
    expected = np.abs(left * singular)[np.cumsum(repeats) - 1, :4]
    assert np.abs(principal_components(values[:10], 4, weights=repeats.astype(float))[0]) == pytest.approx(expected)


def test_small_units_do_not_make_components_dead(values):
    assert learn_factors(values * 1e-8, n_factors=5).scores.shape == (40, 5)


def test_dead_and_duplicate_factors_are_dropped(caplog):
    a, b, c = np.random.default_rng(4).normal(size=(3, 50))
    kept, dropped = drop_redundant(np.column_stack([a, 1e-5 * c, b, 3 - a, a + b + 0.01 * c, c]))
    assert dropped == {2: "dead", 4: "duplicate", 5: "duplicate"}
    assert (kept == np.column_stack([a, b, c])).all()
    assert "factor 2 (dead), factor 4 (duplicate), factor 5 (duplicate)" in caplog.text


def test_peer_beyond_the_rank_and_with_collinear_covariates(values):
    known = np.column_stack([np.ones(40), np.ones(40), np.zeros(40)])
    factors = learn_factors(np.tile(values[:2], (50, 1)), method="peer", n_factors=5, known=known, keep_redundant=True)
    assert np.isfinite(factors.scores).all()
    assert (factors.scores.shape, factors.dropped) == ((40, 5), {})
    assert factors.redundant == {3: "dead", 4: "dead", 5: "dead"}


def test_a_fit_that_does_not_converge_warns(values, monkeypatch, caplog):
    monkeypatch.setattr(peer, "MOST_ITERATIONS", 3)
    factors = learn_factors(values, method="peer", recipe=11, n_factors=3)
    assert (factors.converged, factors.n_iterations) == (False, 3)
    assert "did not converge in 3 iterations" in caplog.text


def test_bad_input_is_explained(values):
    assert most_factors(40, 150, 2) == 37
    with pytest.raises(InputError, match="at most 37 factors beside 2 known covariates, not 38"):
        learn_factors(values, method="peer", n_factors=38, known=values[:2].T)
    with pytest.raises(InputError, match="0 usable genes"):
        learn_factors(0 * values, recipe=12, n_factors=1)
    with pytest.raises(InputError, match=r"log1p.*negative"):
        learn_factors(values - 0.5, recipe=11, n_factors=2)
    values[3, 4] = np.nan
    with pytest.raises(InputError, match="1 of the 150 genes have missing"):
        learn_factors(values, n_factors=2)


@pytest.mark.parametrize(
    ("n_egenes", "expected"),
    [
        ([7], 0),
        ([0] * 51, 0),
        ([5] * 51, 0),
        ([10, 50], 1),
        ([10, 20, 25, 24, 30], 2),
        ([0, 0, 0, 10, 20, 15], 4),
        ([3, 0, 0, 4], 0),
        ([1000 - (k - 8) ** 2 for k in range(16)], 8),
    ],
)
def test_greedy_rule_on_short_flat_and_empty_curves(n_egenes, expected):
    assert greedy_choice(n_egenes) == expected


def test_diagnostics_agree_with_scipy_and_survive_dead_factors(values):
    assert skewness(values) == pytest.approx(stats.skew(values, axis=1))
    scores, expected = values[:3].T, np.corrcoef(values[:3])
    assert correlations(scores * 1e-200, scores) == pytest.approx(expected)
    assert mean_abs_correlation(scores) == pytest.approx((np.abs(expected).sum() - 3) / 6)
    assert (correlations(np.full((40, 1), 0.1), scores) == 0).all()
