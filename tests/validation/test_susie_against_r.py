from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cellqtl.association.susie import Regression, credible_sets, fit_susie

ORACLE = Path(__file__).parent / "oracles" / "susie"


@pytest.mark.parametrize("name", [f"y{number}" for number in range(18)])
def test_pips_and_sets_are_those_of_susier(name):
    calls, phenotypes, pips, sets = (
        pd.read_csv(ORACLE / file, sep="\t")
        for file in ("genotypes.tsv.gz", "phenotypes.tsv.gz", "pips.tsv.gz", "sets.tsv")
    )
    x, column, copies = np.unique(calls.to_numpy(), axis=1, return_inverse=True, return_counts=True)
    x, y, column = x - x.mean(axis=0), (phenotypes[name] - phenotypes[name].mean()).to_numpy(), column.ravel()
    gram = x.T @ x
    data = Regression(len(y), y @ y, x.T @ y, gram.diagonal(), copies, gram.dot, lambda a, b: gram[np.ix_(a, b)])
    fit = fit_susie(data, 10)
    np.testing.assert_allclose(fit.pip[column], pips[name], atol=0.001, rtol=0)

    ours = credible_sets(data, fit, coverage=0.95, min_purity=0.5)
    # susieR may cut between identical variants, so sets are compared as distinct genotypes.
    theirs = {
        frozenset(column[list(map(int, row.variants.split(",")))]): row.purity
        for row in sets[sets["phenotype"] == name].itertuples()
    }
    assert {frozenset(found.columns): found.purity for found in ours} == pytest.approx(theirs)
