"""The zero-inflated fits against pscl::zeroinfl, on the genes of oracles/pscl/make.py."""

from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import nbinom, poisson

from cellqtl.association.zinb.model import count_histograms, fit_variants
from cellqtl.association.zinb.newton import fit_models

ORACLE = Path(__file__).parent / "oracles" / "pscl"


def scipy_log_likelihood(cells, b0, b1, c0, c1, log_size):
    count, genotype = cells["count"].to_numpy(), cells["genotype"].to_numpy() - 1
    mean, size, log_odds = np.exp(b0 + b1 * genotype), np.exp(log_size), c0 + c1 * genotype
    # SciPy's negative binomial loses digits in the Poisson limit.
    sampled = poisson.pmf(count, mean) if size > 1e7 else nbinom.pmf(count, size, size / (size + mean))
    return np.log(expit(log_odds) * (count == 0) + expit(-log_odds) * sampled).sum()


def fit_with_estimates(histograms, part):
    """The test of one variant, and its full model's parameters for genotypes of -1, 0 and 1."""
    results = []

    def recorded(*arguments):
        results.extend(fit_models(*arguments))
        return results

    with mock.patch("cellqtl.association.zinb.model.fit_models", recorded):
        return fit_variants(histograms, np.array([[0, 1, 2]]), part), results[0][0]


@pytest.fixture(scope="module", params=["mean", "zeros", "both"])
def fits(request):
    part = request.param
    slope = "c1" if part == "zeros" else "b1"
    answers = pd.read_csv(ORACLE / "answers.tsv", sep="\t", index_col=["gene", "model"])
    rows = []
    for gene, cells in pd.read_csv(ORACLE / "cells.tsv.gz", sep="\t").groupby("gene"):
        genotype = cells["genotype"].to_numpy()
        histograms = count_histograms(cells["count"].to_numpy(), genotype, np.bincount(genotype, minlength=3))
        (ours, estimates), full = fit_with_estimates(histograms, part), answers.loc[gene, "full"]
        rows.append(
            {
                "kind": gene.split("-")[0],
                "statistic": ours.statistic[0],
                "beta": ours.beta[0],
                "se": ours.se[0],
                "full": ours.log_likelihood[0],
                "null": ours.log_likelihood[0] - ours.statistic[0] / 2,
                "scipy_full": scipy_log_likelihood(cells, *estimates),
                "pscl_full": full["log_likelihood"],
                "pscl_null": answers.loc[(gene, part), "log_likelihood"],
                "pscl_beta": full[slope],
                "pscl_se": full[f"{slope}_se"],
            }
        )
    return pd.DataFrame(rows).eval("pscl_statistic = 2 * (pscl_full - pscl_null)")


def test_well_determined_genes_match(fits):
    clear = fits[fits["kind"].isin(["reads", "inflated"])]
    assert len(clear) == 32
    np.testing.assert_allclose(clear["statistic"], clear["pscl_statistic"], rtol=0, atol=1e-4)
    assert (abs(clear["beta"] - clear["pscl_beta"]) < 0.01 * clear["se"]).all()
    np.testing.assert_allclose(clear["se"], clear["pscl_se"], rtol=1e-3)


def test_most_statistics_match_on_sparse_genes_too(fits):
    sparse = fits[fits["kind"].isin(["umi", "uninflated", "sparse", "very_sparse"])]
    assert (abs(sparse["statistic"] - sparse["pscl_statistic"]) < 0.01).mean() > 0.7


def test_no_fit_fails_or_ends_below_pscl(fits):
    assert (fits["full"] > fits["pscl_full"] - 1e-6).all()
    assert (fits["null"] > fits["pscl_null"] - 1e-6).all()


def test_scipy_confirms_the_likelihoods_even_where_they_beat_pscl(fits):
    assert (fits["scipy_full"] > fits["pscl_full"] + 0.1).any()
    np.testing.assert_allclose(fits["full"], fits["scipy_full"], rtol=0, atol=1e-5, equal_nan=False)
