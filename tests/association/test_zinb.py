import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import chi2, nbinom

from cellqtl.association.zinb.likelihood import log_likelihood
from cellqtl.association.zinb.model import count_histograms, donor_scores, fit_variants

PARTS = ["mean", "zeros", "both"]
N_DONORS = 40


def gene(mean=4.0, size=2.0, inflation=0.3, n_cells=800, seed=0):
    rng = np.random.default_rng(seed)
    counts = rng.poisson(rng.gamma(size, mean / size, n_cells)) * (rng.random(n_cells) >= inflation)
    return counts, rng.integers(N_DONORS, size=n_cells), rng.binomial(2, 0.35, (30, N_DONORS))


def test_sparse_and_dense_counts_give_the_same_table():
    counts, donors, _ = gene()
    dense = count_histograms(counts, donors, np.bincount(donors, minlength=N_DONORS))
    sparse = count_histograms(counts[counts > 0].astype("f4"), donors[counts > 0], np.bincount(donors))
    np.testing.assert_array_equal(dense.values, sparse.values)
    np.testing.assert_array_equal(dense.cells, sparse.cells)
    assert dense.cells[7, 2] == ((donors == 7) & (counts == 2)).sum()


def test_three_expressing_cells_are_too_few():
    assert count_histograms(np.array([0, 0, 5, 6, 7]), np.zeros(5, int), np.array([5])) is None


@pytest.mark.parametrize("mean", [0.5, 200])
def test_derivatives_match_finite_differences(mean):
    counts, donors, _ = gene(mean)
    histograms = count_histograms(counts, donors % 3, np.bincount(donors % 3))

    def evaluate(point):
        gradient, information = np.empty(5), np.empty((5, 5))
        data = histograms.donor_sums(), histograms.values, histograms.cells.sum(axis=0)
        return log_likelihood(point, *data, gradient, information), gradient, information

    point = np.array([np.log(mean), 0.2, -1, 0.4, 0.3])
    _, gradient, information = evaluate(point)
    for i, step in enumerate(1e-4 * np.eye(5)):
        above, below = evaluate(point + step), evaluate(point - step)
        assert (above[0] - below[0]) / 2e-4 == pytest.approx(gradient[i], abs=1e-4)
        np.testing.assert_allclose((below[1] - above[1])[i:] / 2e-4, information[i:, i], atol=1e-4)


@pytest.mark.parametrize(("part", "fixed"), [("mean", [1]), ("zeros", [3]), ("both", [1, 3])])
def test_matches_a_general_optimiser_on_cells(part, fixed):
    counts, donors, calls = gene(n_cells=300)
    genotype = calls[0, donors]

    def loss(point, free):
        b0, b1, c0, c1, log_size = point * free
        inflation, chance = expit(c0 + c1 * genotype), expit(log_size - b0 - b1 * genotype)
        return -np.log(inflation * (counts == 0) + (1 - inflation) * nbinom.pmf(counts, np.exp(log_size), chance)).sum()

    full, null = (minimize(loss, [1, 0, -1, 0, 0], args=(~np.isin(range(5), out),)) for out in ([], fixed))
    fits = fit_variants(count_histograms(counts, donors, np.bincount(donors, minlength=N_DONORS)), calls[:1], part)
    assert fits.p[0] == pytest.approx(chi2.sf(2 * (null.fun - full.fun), len(fixed)), rel=1e-4)
    assert fits.beta[0] == pytest.approx(full.x[fixed[0]], abs=1e-4)


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("shape", [(4, 2, 0.3), (0.1, 1, 0), (2, 1e9, 0), (5000, 5, 0)])
def test_results_ignore_other_variants_and_the_counted_allele(part, shape):
    counts, donors, calls = gene(*shape)
    histograms = count_histograms(counts, donors, np.bincount(donors, minlength=N_DONORS))
    together = fit_variants(histograms, calls, part)
    assert not np.isnan(together.p).any()
    np.testing.assert_array_equal(fit_variants(histograms, calls[::-3], part).p, together.p[::-3])
    np.testing.assert_allclose(fit_variants(histograms, 2.1 - calls, part).statistic, together.statistic, atol=1e-3)


def test_a_genotype_with_only_zeros_has_a_test_but_no_effect_size():
    counts, donors, _ = gene()
    calls = (np.arange(N_DONORS) < 10)[None].astype(float)
    fits = fit_variants(
        count_histograms(counts * (donors >= 10), donors, np.bincount(donors, minlength=N_DONORS)), calls, "both"
    )
    assert 0 < fits.p[0] < 1e-30
    assert np.isnan([fits.beta, fits.se]).all()


def test_a_gene_without_zeros_has_no_effect_on_them():
    counts, donors, calls = gene(mean=300, size=10, inflation=0)
    histograms = count_histograms(counts, donors, np.bincount(donors, minlength=N_DONORS))
    assert (fit_variants(histograms, calls, "zeros").statistic < 1e-4).all()
    assert np.isfinite(fit_variants(histograms, calls, "mean").se).all()
    assert np.isfinite(donor_scores(histograms, "zeros")).all()


def test_one_genotype_in_all_cells_is_marked():
    counts, donors, _ = gene()
    calls = np.append(np.ones(N_DONORS), 2)[None]
    assert np.isnan(
        fit_variants(count_histograms(counts, donors, np.append(np.bincount(donors), 0)), calls, "mean").p
    ).all()


@pytest.mark.parametrize("part", PARTS)
def test_donor_scores_give_the_score_test(part):
    counts, donors, calls = gene(n_cells=100_000)
    histograms = count_histograms(counts, donors, np.bincount(donors, minlength=N_DONORS))
    scores = donor_scores(histograms, part)
    assert abs(scores.sum()) < 1e-8
    z = calls @ scores / np.sqrt(calls[:, donors].var(axis=1) * len(counts))
    if part == "both":
        expected = np.corrcoef(counts, calls[:, donors])[0, 1:] * np.sqrt(len(counts))
    else:
        fits = fit_variants(histograms, calls, part)
        expected = np.sign(fits.beta) * np.sqrt(fits.statistic)
    np.testing.assert_allclose(z, expected, atol=0.03)
