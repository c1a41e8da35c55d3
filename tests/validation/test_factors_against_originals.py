"""PEER, the 13 recipes and the rules for the number of factors, against the original programs' stored answers."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cellqtl.latent.how_many import buja_eyuboglu, elbow, greedy_choice, smoothed_gains
from cellqtl.latent.learn import learn_factors
from cellqtl.latent.pca import principal_components, variance_shares
from cellqtl.latent.peer import Peer
from cellqtl.latent.recipes import apply_recipe

CASES = ["plain", "covariates", "raw"]


@cache
def stored(name):
    (path,) = (Path(__file__).parent / "oracles").glob(f"{name}.tsv*")
    return pd.read_csv(path, sep="\t", index_col=0)


def genes_by_samples(name):
    return stored(name).to_numpy().T


def start_peer(case):
    values = genes_by_samples("peer/expression_raw" if case == "raw" else "peer/expression_scaled")
    return Peer(values, 10, known=None if case == "plain" else stored("peer/covariates").to_numpy())


@pytest.mark.parametrize("case", CASES)
def test_peer_after_twenty_iterations(case):
    peer = start_peer(case)
    for _ in range(20):
        peer.iterate()
    factors, genes = (stored(f"peer/{case}_sweep20_{name}").to_numpy() for name in ("factors", "genes"))
    last = stored(f"peer/{case}_sweep20_trace").iloc[-1]
    np.testing.assert_allclose(peer.X * np.sign((peer.X * factors).sum(axis=0)), factors, atol=1e-3, rtol=0)
    np.testing.assert_allclose(peer.X @ peer.W[::5].T, factors @ genes[:, :-1].T, atol=1e-3, rtol=0)
    np.testing.assert_allclose(peer.alpha, stored(f"peer/{case}_sweep20_alpha")["alpha"], rtol=1e-3)
    np.testing.assert_allclose(peer.tau[::5], genes[:, -1], rtol=1e-3)
    assert peer.trace[-1].residual_variance == pytest.approx(last["residual_variance"], rel=1e-3)
    assert peer.trace[-1].bound == pytest.approx(last["bound"], abs=5)


@pytest.mark.parametrize("case", CASES)
def test_peer_at_convergence(case):
    peer = start_peer(case).fit()
    assert peer.converged
    factors = stored(f"peer/{case}_default_factors").to_numpy()[:, -10:]
    compared = np.flatnonzero(factors.std(axis=0) > (0.01 if case == "raw" else 0))
    correlations = [abs(np.corrcoef(peer.factors[:, k], factors[:, k])[0, 1]) for k in compared]
    assert min(correlations) >= (0.98 if case == "raw" else 0.999)
    if case != "raw":
        np.testing.assert_allclose(peer.tau[::5], stored(f"peer/{case}_default_genes")["noise_precision"], rtol=2e-3)
        expected = stored(f"peer/{case}_default_trace")["residual_variance"].item()
        assert peer.trace[-1].residual_variance == pytest.approx(expected, rel=2e-3)


def test_the_factors_that_die_in_the_original_are_dropped():
    known = stored("peer/covariates").to_numpy()
    factors = learn_factors(genes_by_samples("peer/expression_raw"), method="peer", recipe=1, n_factors=10, known=known)
    dead = np.flatnonzero(stored("peer/raw_default_factors").iloc[:, 3:].std() < 1e-3) + 1
    assert factors.dropped == dict.fromkeys(dead, "dead")
    assert factors.scores.shape == (100, 3)


@pytest.mark.parametrize("recipe", range(1, 14))
def test_recipes_and_their_numbers_of_factors(recipe):
    values = genes_by_samples("factor_choice/pseudobulk")
    prepared, rows = apply_recipe(values, recipe, top_genes=200)
    assert rows.tolist() == np.flatnonzero(stored("factor_choice/genes_kept")[f"option{recipe}"]).tolist()
    ends = stored("factor_choice/transformed_rows").loc[recipe, ["first_sample", "last_sample"]]
    np.testing.assert_allclose(prepared[:, [0, -1]], ends, atol=1e-6, rtol=0)
    shares = principal_components(prepared, 1, centre=False)[1]
    np.testing.assert_allclose(shares, stored("factor_choice/pve").loc[recipe, "pve"], atol=1e-8, rtol=0)

    choices = stored("factor_choice/choices").loc[recipe]
    factors = learn_factors(values, recipe=recipe, n_factors="elbow", top_genes=200)
    assert factors.all_scores.shape[1] == choices["elbow_as_given"]
    if recipe > 1:
        assert elbow(variance_shares(apply_recipe(prepared, 6)[0])) == choices["elbow_standardised"]
        assert choices["be_min"] - 1 <= buja_eyuboglu(prepared) <= choices["be_max"] + 1


def test_principal_components_of_recipe_11():
    scores = learn_factors(genes_by_samples("factor_choice/pseudobulk"), recipe=11, n_factors=10).scores
    expected = stored("factor_choice/option11_pc_scores").to_numpy()
    np.testing.assert_allclose(scores * np.sign((scores * expected).sum(axis=0)), expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize("number", range(1, 13))
def test_greedy_rule(number):
    curve = stored("factor_choice/greedy_curves").loc[number]
    counts = curve["n_egenes"].tolist()
    np.testing.assert_allclose(smoothed_gains(counts), curve["loess_direct"].iloc[1:], atol=1e-8, rtol=0)
    np.testing.assert_allclose(smoothed_gains(counts), curve["loess"].iloc[1:], atol=1e-3, rtol=0)
    assert greedy_choice(counts) == stored("factor_choice/greedy_choices").loc[number, "chosen"]
