"""sctransform and bayNorm against the R packages."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cell_data import make_store
from validation.oracles.sctransform.sctransform_cases import sctransform_cases

from cellqtl.expression.baynorm import fit_baynorm, maximum_likelihood_sizes
from cellqtl.expression.count_summary import summarise_counts
from cellqtl.expression.sctransform import fit_genes, fit_sctransform

ORACLES = Path(__file__).parent / "oracles"
SPOTS = slice(None, None, 397)


@pytest.fixture(scope="module")
def answers():
    with np.load(ORACLES / "sctransform" / "answers.npz") as stored:
        return dict(stored)


@pytest.fixture(scope="module")
def cases(public_data):
    return sctransform_cases(public_data)


def transformed(counts, *, corrected):
    """The modelled genes, and their values as cells x genes."""
    model = fit_sctransform(make_store(counts), np.arange(len(counts)), corrected=corrected)
    genes = np.flatnonzero(model.modelled)
    return genes, model.normalise(counts[:, genes].astype(float), counts.sum(axis=1), genes)


@pytest.mark.parametrize("case", ["onek1k", "kang"])
def test_each_genes_own_fit_matches_sctransform(case, cases, answers):
    counts = cases[case]
    summary = summarise_counts(make_store(counts), np.arange(len(counts)), np.log(counts.sum(axis=1)))
    own = fit_genes(summary.take(np.argsort(summary.genes)[answers[f"{case}.genes"].astype(int) - 1]))
    expected = answers[f"{case}.own"].reshape(-1, 3) / [1, np.log(10), 1]
    np.testing.assert_allclose(own[:, :2], expected[:, :2], rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(own[:, 2], expected[:, 2], rtol=1e-4)


@pytest.mark.parametrize("case", ["onek1k", "kang"])
def test_residuals_and_corrected_counts_match_sctransform(case, cases, answers):
    genes, residuals = transformed(cases[case], corrected=False)
    np.testing.assert_array_equal(genes + 1, answers[f"{case}.genes"])
    # R solves for the bandwidth only to about 0.5%, which moves the genes at the ends of the curve by this much.
    np.testing.assert_allclose(residuals.T.ravel()[SPOTS], answers[f"{case}.residuals"], rtol=1e-2, atol=1e-2)
    _, corrected = transformed(cases[case], corrected=True)
    assert np.mean(corrected.T.ravel()[SPOTS] == answers[f"{case}.corrected"]) > 0.999
    np.testing.assert_allclose(corrected.mean(axis=0), answers[f"{case}.mean_corrected"], rtol=5e-3, atol=2e-3)


def test_with_many_genes_we_are_as_near_to_sctransform_as_it_is_to_itself_under_another_seed(cases, answers):
    ours = transformed(cases["many_genes"], corrected=False)[1].T.ravel()[SPOTS]
    theirs, other_seed = answers["many_genes.residuals"], answers["many_genes.other_seed"]
    assert np.std(ours - theirs) < 1.5 * np.std(other_seed - theirs)


def test_baynorm_matches_the_package():
    def table(name):
        return pd.read_csv(ORACLES / "baynorm" / name, sep="\t", index_col=0)

    counts, priors, capture = table("counts.tsv.gz").to_numpy().T, table("priors.tsv"), table("cells.tsv")["beta"]
    store, cells = make_store(counts), np.arange(len(counts))
    model = fit_baynorm(store, cells)
    np.testing.assert_allclose(store.library_sizes * model.capture_per_read, capture, atol=1e-9)
    np.testing.assert_allclose(model.means, priors["mu"], rtol=1e-8)
    np.testing.assert_allclose(model.sizes, priors["size_final"], rtol=2e-3)
    means = model.normalise(counts.astype(float), store.library_sizes, np.arange(counts.shape[1]))
    np.testing.assert_allclose(means.T, table("posterior_mean.tsv.gz"), rtol=1e-3)

    summary = summarise_counts(store, cells, np.log(capture.to_numpy()))
    summary = summary.take(np.flatnonzero(model.modelled[summary.genes]))
    bounds = priors["size_moment"].min(), np.ceil(priors["size_moment"].max())
    sizes = maximum_likelihood_sizes(summary, model.means[summary.genes], *bounds)
    np.testing.assert_allclose(sizes, priors["size_ml"].iloc[summary.genes], rtol=1e-2)
