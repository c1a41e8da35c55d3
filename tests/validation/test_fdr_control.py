"""False discoveries with few genes, where Storey's estimate of the null share is noisy."""

import numpy as np
import pytest

from cellqtl.significance.fdr import LAMBDAS, q_values, spline_weights


def false_discovery_rate(adjust, n_genes, null_share, repeats=2000):
    rng = np.random.default_rng(n_genes)
    n_null = round(n_genes * null_share)
    shares = []
    for _ in range(repeats):
        called = adjust(np.concatenate([rng.random(n_null), rng.beta(0.15, 8, n_genes - n_null)])) <= 0.05
        shares.append(called[:n_null].sum() / max(called.sum(), 1))
    return np.mean(shares)


@pytest.mark.parametrize("storey_lambda", [None, 0.85])
@pytest.mark.parametrize(
    ("n_genes", "null_share"), [(20, 0.8), (100, 0.8), (200, 0.8), (200, 0.5), (200, 0.3), (400, 0.3), (1000, 0.1)]
)
def test_fdr_stays_within_a_tenth_of_its_level(n_genes, null_share, storey_lambda):
    def adjust(p):
        return q_values(p, method="storey", storey_lambda=storey_lambda).q

    assert false_discovery_rate(adjust, n_genes, null_share) < 0.055


@pytest.mark.parametrize(("n_genes", "null_share"), [(5, 1), (20, 1), (200, 1), (20, 0.5), (200, 0.5), (200, 0.2)])
def test_the_adaptive_rule_controls_the_fdr(n_genes, null_share):
    """With a null share of 1, the FDR is the chance of any eGene."""
    repeats = 8000 if null_share == 1 else 1000
    assert false_discovery_rate(lambda p: q_values(p, method="adaptive").q, n_genes, null_share, repeats) < 0.057


def test_the_unguarded_estimate_does_not():
    def adjust(p):
        pi0 = spline_weights() @ ((p[:, None] >= LAMBDAS).mean(axis=0) / (1 - LAMBDAS))
        return q_values(p, method="bh").q * (pi0 if 0 < pi0 < 1 and p.max() >= 0.95 else 1)

    assert false_discovery_rate(adjust, 100, 0.8, repeats=15000) > 0.055
