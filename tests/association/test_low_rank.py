import numpy as np
import pytest
from dense_model import random_design

from cellqtl.association.covariance import Basis
from cellqtl.association.low_rank import weighted_products


@pytest.mark.parametrize(("n_covariates", "tabulated"), [(3, True), (40, False)])
def test_low_rank_products_equal_the_plain_ones_at_any_ratio(n_covariates, tabulated):
    rng = np.random.default_rng(0)
    basis = Basis(random_design(rng, 150, n_covariates=n_covariates), 0.6)
    low_rank, rotation, covariates = basis.low_rank, basis.rotation, basis.covariates_between
    assert low_rank.tabulated == tabulated
    ratios = np.append(0, np.exp(rng.uniform(*np.log(basis.ratios[[1, -1]]), 30)))
    weights, columns = basis.weights_at(ratios[:, None]), rng.normal(size=(150, 4))

    quick_products = zip(
        low_rank.covariates_at_donors(weights),
        low_rank.covariates_rotated_back(weights),
        np.tensordot(weights @ basis.vectors.T, weighted_products(basis.vectors, covariates[:, :2], columns), 1),
        np.column_stack(low_rank.traces(weights)),
        strict=True,
    )
    for ratio_weights, products in zip(weights, quick_products, strict=True):
        weighted, precision = ratio_weights[:, None] * covariates, (rotation * ratio_weights) @ rotation.T
        expected = (
            (rotation @ weighted).T,
            (rotation.T @ rotation @ weighted).T,
            weighted[:, :2].T @ columns,
            np.array([np.trace(precision), np.trace(precision @ precision)]),
        )
        for quick, plain in zip(products, expected, strict=True):
            np.testing.assert_allclose(quick, plain, rtol=0, atol=1e-8 * np.abs(plain).max())
