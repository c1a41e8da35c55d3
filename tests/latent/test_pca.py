import numpy as np
import pytest

from cellqtl.latent.pca import principal_components, sample_precisions


def test_plain_scores_are_the_singular_vectors_of_centred_values():
    values = np.random.default_rng(0).normal(size=(200, 30)) + 10
    left, singular, _ = np.linalg.svd(values.T - values.mean(axis=1), full_matrices=False)
    assert np.abs(principal_components(values, 5)[0]) == pytest.approx(np.abs(left * singular)[:, :5])


def test_a_whole_weight_counts_as_repeating_the_sample():
    rng = np.random.default_rng(1)
    values, repeats = rng.normal(size=(100, 20)), rng.integers(1, 4, 20)
    repeated = principal_components(np.repeat(values, repeats, axis=1), 4)[0][np.cumsum(repeats) - 1]
    assert principal_components(values, 4, weights=repeats.astype(float))[0] == pytest.approx(repeated)


def test_components_without_variance_are_left_out():
    assert principal_components(np.random.default_rng(2).normal(size=(3, 20)), 10)[0].shape == (20, 3)


def test_weights_find_a_factor_that_noisy_samples_hide():
    rng = np.random.default_rng(3)
    n_cells, factor = np.append(np.full(95, 200), np.full(5, 2)), rng.normal(size=100)
    noise = 0.5 + 150 / n_cells
    values = 0.3 * rng.normal(size=(2000, 1)) * factor + rng.normal(size=(2000, 100)) * np.sqrt(noise)
    precisions = sample_precisions(values, 1 / n_cells)
    assert 1 / precisions == pytest.approx(noise, rel=0.15)
    assert abs(np.corrcoef(principal_components(values, 1)[0][:, 0], factor)[0, 1]) < 0.5
    assert abs(np.corrcoef(principal_components(values, 1, weights=precisions)[0][:, 0], factor)[0, 1]) > 0.95
