from itertools import combinations

import numpy as np
import pytest
from dense_model import common_calls, draw_phenotypes, random_design
from scipy import stats

from cellqtl.association.covariance import Basis, Design, build_bases
from cellqtl.association.null_model import fit_null_models
from cellqtl.association.region import RegionGenotypes
from cellqtl.association.scan import scan_genes
from cellqtl.association.tails.saddlepoint import log_tails
from cellqtl.association.tails.score_shape import is_normal, score_levels
from cellqtl.association.tails.supported import supported_scan
from cellqtl.expression.transforms import transform


def saddlepoint_p(scores, calls, correlation):
    counts = np.bincount(calls.astype(int), minlength=3)[None, 1:].astype(float)
    return np.exp(log_tails(*score_levels(scores), counts, np.array([correlation]))[0])


def shuffled_correlations(rng, scores, calls, n_shuffles):
    shuffled = rng.permuted(np.tile(stats.zscore(calls).astype(np.float32), (n_shuffles, 1)), axis=1)
    return np.abs(shuffled @ stats.zscore(scores)) / len(calls)


@pytest.mark.parametrize("genotypes", [(68, 11, 1), (74, 6, 0), (25, 40, 15), (70, 0, 10)])
@pytest.mark.parametrize("shape", ["skewed", "sparse"])
def test_the_tail_is_that_of_shuffled_genotypes(shape, genotypes):
    rng = np.random.default_rng(2)
    scores = rng.exponential(size=80) ** 1.5
    if shape == "sparse":
        scores = (np.arange(80) < 12) * rng.uniform(1, 3, 80) + 0.2 * rng.normal(size=80)
    calls = np.repeat([0.0, 1, 2], genotypes)
    correlation = np.quantile(shuffled_correlations(rng, scores, calls, 150_000), 1 - 1e-3)
    assert saddlepoint_p(scores, calls, correlation) == pytest.approx(1e-3, rel=0.3)


@pytest.mark.parametrize(("n_donors", "n_carriers"), [(25, 1), (25, 3), (15, 5), (60, 2)])
def test_a_perfect_match_is_as_rare_as_counting_says(n_donors, n_carriers):
    calls = (np.arange(n_donors) < n_carriers).astype(float)
    scores = calls * np.linspace(2, 3, n_donors) + 0.02 * np.random.default_rng(0).normal(size=n_donors)
    counted = 1 / len(list(combinations(range(n_donors), n_carriers)))
    assert 0.5 < saddlepoint_p(scores, calls, 1 - 1e-9) / counted < 2


def test_many_donors_with_normal_scores_have_the_normal_tail():
    scores = stats.norm.ppf((np.arange(5000) + 0.5) / 5000)
    calls = np.repeat([0.0, 1, 2], [2450, 2100, 450])
    correlation = stats.beta.isf(1e-12, 0.5, 2499) ** 0.5
    assert saddlepoint_p(scores, calls, correlation) == pytest.approx(1e-12, rel=0.2)


def test_ranks_are_normal_unless_many_are_tied():
    counts = np.random.default_rng(1).poisson(np.array([[500], [20], [0.5], [0.1]]), (4, 100))
    ranks = transform(counts, "rint")
    assert is_normal(ranks, ranks).tolist() == [True, True, False, False]


def test_a_decisive_eqtl_keeps_its_t_test():
    rng = np.random.default_rng(4)
    calls = rng.binomial(2, 0.3, (1, 150)).astype(np.float32)
    basis = Basis(Design(np.arange(150), np.full((150, 1), 150**-0.5)), 0.0)
    (model,) = fit_null_models([basis], 8 * calls + rng.normal(size=150), restricted=True)
    region = RegionGenotypes(calls)
    (scan,) = scan_genes(region, [model], [range(1)], likelihood_ratio=False)
    assert not model.normal
    assert supported_scan(scan, model, region.dosages).se == scan.se


def test_only_genes_that_are_not_normal_change_and_their_errors_match_their_p_values():
    rng = np.random.default_rng(3)
    design = random_design(rng, 60)
    calls = common_calls(rng, 60, 3000)
    dense = draw_phenotypes(rng, design, (1, 1, 1), 1)[0]
    phenotypes = transform(np.stack([dense, np.maximum(dense, np.quantile(dense, 0.92))]), "rint")
    models, region = fit_null_models(build_bases(design), phenotypes, restricted=True), RegionGenotypes(calls)
    scans = list(scan_genes(region, models, [range(len(calls))] * 2, likelihood_ratio=False))
    assert supported_scan(scans[0], models[0], region.dosages) is scans[0]

    sparse = supported_scan(scans[1], models[1], region.dosages)
    assert (sparse.p_nominal >= scans[1].p_nominal).all()
    assert (sparse.p_nominal > 2 * scans[1].p_nominal).any()
    degrees_of_freedom = np.subtract(*design.covariates.shape) - 1
    from_errors = 2 * stats.t.sf(np.abs(sparse.beta / sparse.se), degrees_of_freedom)
    np.testing.assert_allclose(sparse.p_nominal, from_errors, rtol=1e-5)
