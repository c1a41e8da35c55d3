from itertools import product

import numpy as np
import pytest
from scipy.stats import norm

from cellqtl.association.susie import log_bayes_factor
from cellqtl.commands.coloc.statistics import hypotheses

PRIORS = (1e-3, 2e-4, 1e-5)


@pytest.mark.parametrize("n", [1, 2, 7, 30])
@pytest.mark.parametrize("strength", [1, 3, 6])
def test_agrees_with_enumerating_every_configuration(n, strength):
    rng = np.random.default_rng(n)
    se = rng.uniform(0.02, 0.2, (2, n))
    beta = strength * se * rng.normal(size=(2, n))
    ratios = norm.pdf(beta, scale=np.hypot(se, 0.15)) / norm.pdf(beta, scale=se)
    weights = np.zeros(5)
    for i, j in product([None, *range(n)], repeat=2):
        hypothesis = 4 if i == j is not None else (i is not None) + 2 * (j is not None)
        prior = [1, PRIORS[0], PRIORS[1], PRIORS[0] * PRIORS[1], PRIORS[2]][hypothesis]
        weights[hypothesis] += prior * (1 if i is None else ratios[0, i]) * (1 if j is None else ratios[1, j])
    found = hypotheses(*log_bayes_factor(beta, se**2, 0.15**2), PRIORS)
    np.testing.assert_allclose(found, weights / weights.sum(), rtol=1e-10)


def test_huge_factors_neither_overflow_nor_cancel():
    log_bf = np.array([5000.0, 4940.0])
    found = hypotheses(log_bf, log_bf, PRIORS)
    assert found[3] == pytest.approx(2 * np.exp(-60) * PRIORS[0] * PRIORS[1] / PRIORS[2], rel=1e-9, abs=0)
    assert found[4] == pytest.approx(1)
