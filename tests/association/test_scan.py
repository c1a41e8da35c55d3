import numpy as np
import pytest
from dense_model import common_calls, draw_phenotypes, generalised_least_squares, random_design
from scipy import stats

from cellqtl.association.covariance import Design, build_bases
from cellqtl.association.null_model import fit_null_models
from cellqtl.association.region import RegionGenotypes
from cellqtl.association.scan import nominal_p, scan_genes

MODELS = {
    "mixed": {},
    "donor effect": {"kinship": False},
    "linear": {"kinship": False, "sampling": False, "donor_effect": False, "n_covariates": 40},
}


def scan(design, phenotypes, dosages, windows, likelihood_ratio=False):
    models = fit_null_models(build_bases(design), phenotypes, restricted=not likelihood_ratio)
    return models, list(scan_genes(RegionGenotypes(dosages.copy()), models, windows, likelihood_ratio=likelihood_ratio))


@pytest.mark.parametrize("fractional", [0, 0.01, 0.5], ids=["calls", "imputed calls", "dosages"])
@pytest.mark.parametrize("likelihood_ratio", [False, True], ids=["t", "lrt"])
@pytest.mark.parametrize("options", MODELS.values(), ids=MODELS)
def test_each_pair_equals_generalised_least_squares(options, likelihood_ratio, fractional):
    rng = np.random.default_rng(5)
    design = random_design(rng, 70, **options)
    dosages = common_calls(rng, 70, 2000)
    blurred = rng.random(dosages.shape) < fractional
    dosages[blurred] = rng.uniform(0, 2, blurred.sum())
    phenotypes = np.vstack([draw_phenotypes(rng, design, shares, 2) for shares in [(5, 3, 2), (0, 1, 1)]])
    phenotypes[0] += 5 * dosages[700, design.donor_of_sample]
    windows = [range(700, 1300), range(len(dosages)), range(511, 513), range(1024, 1025)]

    models, scans = scan(design, phenotypes, dosages, windows, likelihood_ratio)
    for y, model, tests, window in zip(phenotypes, models, scans, windows, strict=True):
        assert tests.variants.tolist() == list(window)
        for place in {0, len(window) - 1, *rng.integers(len(window), size=8)}:
            expected = generalised_least_squares(
                design, model.variance_shares, y, dosages[window[place]], likelihood_ratio=likelihood_ratio
            )
            assert (tests.beta[place], tests.se[place]) == pytest.approx(expected[:2], rel=1e-5, abs=1e-6)
            assert np.log(tests.p_nominal[place]) == pytest.approx(np.log(expected[2]), rel=1e-5, abs=1e-5)


@pytest.mark.parametrize("n_donors", [8, 40, 3000])
def test_tabulated_p_values_are_the_t_distributions(n_donors):
    design = Design(np.arange(n_donors), np.full((n_donors, 1), n_donors**-0.5))
    (model,) = fit_null_models(
        build_bases(design), np.random.default_rng(0).normal(size=(1, n_donors)), restricted=True
    )
    t = np.append(0, np.geomspace(1e-3, 40, 500))
    explained = model.residual_sum_of_squares * t**2 / (t**2 + n_donors - 2)
    expected = 2 * stats.t.sf(t, n_donors - 2)
    assert nominal_p(model, explained, likelihood_ratio=False) == pytest.approx(expected, rel=3e-7, abs=0)


def test_each_of_many_genes_gets_its_own_product_with_dense_dosages():
    rng = np.random.default_rng(3)
    region = RegionGenotypes(rng.uniform(0, 2, (2000, 30)).astype(np.float32))
    rows = [region.rows_of(range(start, start + 400)) for start in rng.integers(1600, size=40)]
    tables = [rng.normal(size=(30, rng.integers(1, 5))) for _ in rows]
    for table, gene_rows, product in zip(tables, rows, region.products(tables, rows), strict=True):
        np.testing.assert_allclose(product, region.dosages[gene_rows] @ table, atol=1e-12)


def test_a_perfect_predictor_has_a_positive_p_and_a_covariate_is_not_tested():
    rng = np.random.default_rng(6)
    dosages = rng.binomial(2, 0.3, (3, 500)).astype(np.float32)
    design = Design(np.arange(500), np.linalg.qr(np.column_stack([np.ones(500), dosages[1]]))[0])
    _, (tests,) = scan(design, dosages[:1].astype(float), dosages, [range(3)])
    assert tests.variants.tolist() == [0, 2]
    assert tests.beta[0] == pytest.approx(1)
    assert 0 < tests.p_nominal[0] < 1e-300
