"""The mixed model of cells against lme4, and the negative-binomial score test against MASS and statmod."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

from cellqtl.association import negative_binomial
from cellqtl.association.covariance import Design, build_bases
from cellqtl.association.negative_binomial import fit_count_models, fit_regressions, working_model
from cellqtl.association.null_model import fit_null_models
from cellqtl.association.region import RegionGenotypes
from cellqtl.association.scan import scan_genes

ORACLE = Path(__file__).parent / "oracles" / "cell_models"
CELLS, DONORS = (pd.read_csv(ORACLE / name, sep="\t") for name in ("cells.tsv.gz", "donors.tsv"))
LME4, GLM_NB = (pd.read_csv(ORACLE / name, sep="\t", index_col="gene") for name in ("lme4.tsv", "glm_nb.tsv"))
COVARIATES = np.linalg.qr(np.column_stack([np.ones(len(DONORS)), DONORS[["x1", "x2", "x3"]]]))[0]
DESIGN = Design(np.arange(len(DONORS)), COVARIATES)
COUNTS, SIZES = DONORS[GLM_NB.index].to_numpy(float).T, DONORS["size"].to_numpy()


def scanned(models):
    region = RegionGenotypes(DONORS["genotype"].to_numpy(np.float32)[None])
    scans = list(scan_genes(region, models, [range(1)] * len(models), likelihood_ratio=False))
    return (np.concatenate([getattr(scan, name) for scan in scans]) for name in ("beta", "se", "explained"))


def test_the_model_of_cells_is_lme4s():
    by_donor = CELLS.groupby("donor")[list(LME4.index)]
    n_cells = by_donor.size().to_numpy()
    scatter = by_donor.var().to_numpy().T @ (n_cells - 1)
    design = Design(DESIGN.donor_of_sample, COVARIATES, True, None, 1 / n_cells, n_cells=len(CELLS))
    models = fit_null_models(build_bases(design), by_donor.mean().to_numpy().T, restricted=True, scatter=scatter)
    unit = np.mean(1 / n_cells)
    between = np.array([model.residual_sum_of_squares for model in models])
    var_cell = (between / unit + scatter) / (len(CELLS) - 4)
    np.testing.assert_allclose(var_cell, LME4["var_cell"], rtol=1e-5)
    var_donor = var_cell * unit * [model.ratio for model in models]
    np.testing.assert_allclose(var_donor, LME4["var_donor"], rtol=1e-3, atol=1e-6)

    beta, se, explained = scanned(models)
    np.testing.assert_allclose(beta, LME4["held_beta"], atol=1e-5)
    # lme4 takes the residual variance from all cells, and we from the donors' means.
    of_means = np.sqrt((between - explained) / unit / (len(DONORS) - 5))
    np.testing.assert_allclose(se / of_means, LME4["held_se"] / LME4["held_sigma"], rtol=1e-3)
    # Against its fit with the variant in the model.
    assert (np.abs(beta - LME4["beta"]) < 0.6 * LME4["se"]).all()
    np.testing.assert_allclose(se, LME4["se"], rtol=0.2)


def test_the_dispersion_and_the_score_are_those_of_r(monkeypatch):
    # glm.nb makes no Cox-Reid adjustment, which is what leverages of 0 give.
    step = negative_binomial._dispersion_step
    monkeypatch.setattr(negative_binomial, "_dispersion_step", lambda *fit: step(*fit[:-1], np.zeros_like(fit[-1])))
    means, dispersions = fit_regressions(COUNTS, COVARIATES, SIZES)
    np.testing.assert_allclose(dispersions, 1 / GLM_NB["theta"], rtol=2e-3, atol=1e-4)
    models = [working_model(DESIGN, *gene) for gene in zip(COUNTS, means, dispersions, strict=True)]
    beta, _, explained = scanned(models)
    z = np.sign(beta) * np.sqrt(explained / ((1 / means).mean(axis=1) + dispersions))
    np.testing.assert_allclose(z, GLM_NB["z"], atol=2e-3)


def test_beta_is_near_the_log_fold_change():
    beta, se, _ = scanned(fit_count_models(DESIGN, COUNTS, SIZES))
    assert (np.abs(beta - GLM_NB["beta"]) < 0.5 * se).all()


@pytest.mark.parametrize("gene", [1, 4, 7, 10])
def test_the_dispersion_maximises_the_adjusted_likelihood(gene):
    (means,), (dispersion,) = fit_regressions(COUNTS[[gene]], COVARIATES, SIZES)

    def loss(value):
        curvatures = means * (1 + value * COUNTS[gene]) / (1 + value * means) ** 2
        likelihood = stats.nbinom.logpmf(COUNTS[gene], 1 / value, 1 / (1 + value * means)).sum()
        return np.linalg.slogdet(COVARIATES.T * curvatures @ COVARIATES)[1] / 2 - likelihood

    assert dispersion == pytest.approx(optimize.minimize_scalar(loss, bounds=(1e-4, 10)).x, rel=2e-3)
    assert dispersion > 1 / GLM_NB["theta"].iloc[gene]


def test_a_batch_without_counts_does_not_upset_the_fit():
    batch = np.arange(len(DONORS)) < 15
    covariates = np.linalg.qr(np.column_stack([COVARIATES, batch]))[0]
    means, dispersions = fit_regressions(COUNTS[4:] * ~batch, covariates, SIZES)
    rest = np.linalg.qr(COVARIATES[~batch])[0]
    expected_means, expected = fit_regressions(COUNTS[4:, ~batch], rest, SIZES[~batch])
    np.testing.assert_allclose(means[:, ~batch], expected_means, rtol=0.01)
    np.testing.assert_allclose(dispersions, expected, rtol=0.02)
