from dataclasses import replace

import numpy as np
import pytest
from dense_model import draw_phenotypes, log_likelihood, random_design
from scipy import optimize, special

from cellqtl.association.covariance import Basis, build_bases, sampling_shares, scaled_kinship
from cellqtl.association.null_model import fit_null_models, independent_share

DESIGNS = {
    "two effects": {},
    "one sample a donor": {"most_samples": 1},
    "no kinship": {"kinship": False},
    "no sampling effect": {"sampling": False},
}


@pytest.mark.parametrize("restricted", [True, False])
@pytest.mark.parametrize("options", DESIGNS.values(), ids=DESIGNS)
def test_the_fit_is_the_peak_of_the_dense_likelihood(options, restricted):
    rng = np.random.default_rng(1)
    design = random_design(rng, 40, **options)
    phenotypes = np.vstack([draw_phenotypes(rng, design, shares, 1) for shares in [(5, 3, 2), (0, 8, 2), (9, 0, 1)]])
    for y, model in zip(
        phenotypes, fit_null_models(build_bases(design), phenotypes, restricted=restricted), strict=True
    ):

        def loss(donor, sampling, y=y):
            shares = donor, (1 - donor) * sampling, (1 - donor) * (1 - sampling)
            return -log_likelihood(design, shares, y, restricted=restricted)

        fitted = -log_likelihood(design, model.variance_shares, y, restricted=restricted)
        share = model.basis.sampling_share
        along = optimize.minimize_scalar(
            lambda t, u=share: loss(special.expit(t), u), bounds=(-15, 7), method="bounded"
        )
        anywhere = optimize.minimize(lambda point: loss(*point), [0.5, 0.5], bounds=[(0, 0.999), (0, 1)])
        assert fitted < along.fun + 1e-5
        assert fitted < anywhere.fun + 0.1  # what the grid of sampling shares may cost


def test_variance_shares_are_recovered():
    rng = np.random.default_rng(2)
    design = random_design(rng, 300)
    models = fit_null_models(build_bases(design), draw_phenotypes(rng, design, (0.5, 0.3, 0.2), 60), restricted=True)
    assert np.mean([model.variance_shares for model in models], axis=0) == pytest.approx([0.5, 0.3, 0.2], abs=0.02)


def test_effects_that_cannot_be_told_from_the_residual_get_no_share():
    rng = np.random.default_rng(3)
    design = random_design(rng, 30, most_samples=1, kinship=False, sampling=False)
    (model,) = fit_null_models(build_bases(design), rng.normal(size=(1, 30)), restricted=True)
    assert model.variance_shares == (0, 0, 1)
    assert sampling_shares(np.ones(30)).tolist() == [0]


def test_the_identity_is_mixed_in_only_where_the_kinship_cannot_carry_the_donor_effect():
    rng = np.random.default_rng(4)
    design = random_design(rng, 60)
    twins = np.append(np.arange(58), [0, 1])
    design = replace(design, kinship=design.kinship[np.ix_(twins, twins)])
    genetic = draw_phenotypes(rng, design, (8, 1, 1), 50)
    environmental = draw_phenotypes(rng, replace(design, kinship=None), (8, 1, 1), 50)
    assert independent_share(design, genetic) == 0
    assert independent_share(design, environmental) == 0.9


def test_a_centred_kinship_does_not_draw_maximum_likelihood_to_a_residual_of_zero():
    rng = np.random.default_rng(5)
    design = random_design(rng, 100, most_samples=1)
    design = replace(design, kinship=scaled_kinship(np.cov(centred(rng, 100, 3000)), design.donor_of_sample))
    models = fit_null_models(build_bases(design), draw_phenotypes(rng, design, (0, 1, 1), 100), restricted=False)
    assert np.mean([model.variance_shares[0] > 0.999 for model in models]) < 0.1
    assert np.mean([model.variance_shares[1] for model in models]) > 0.4


@pytest.mark.parametrize("least", [-0.5, -1e-3, 0.1])
def test_a_kinship_loses_its_negative_eigenvalues_and_keeps_the_others(least):
    axes = np.linalg.qr(np.column_stack([np.ones(30), np.random.default_rng(0).normal(size=(30, 29))]))[0]
    eigenvalues = np.linspace(3, least, 30)
    expected = eigenvalues.clip(0) / eigenvalues.clip(0).mean()
    scaled = scaled_kinship((axes * eigenvalues) @ axes.T, np.arange(30))
    np.testing.assert_allclose(scaled, (axes * expected) @ axes.T, atol=1e-12)


def test_a_rough_basis_is_the_exact_one_to_five_digits():
    design = random_design(np.random.default_rng(0), 100)
    exact, rough = Basis(design, 0.5), Basis(design, 0.5, rough=True)
    assert rough.log_det_covariance == pytest.approx(exact.log_det_covariance, rel=1e-5, abs=1e-3)
    assert rough.log_det_gram == pytest.approx(exact.log_det_gram, rel=1e-5, abs=1e-3)


def centred(rng, n_donors, n_variants):
    genotypes = rng.normal(size=(n_donors, n_variants))
    return genotypes - genotypes.mean(axis=0)
