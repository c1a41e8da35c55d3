from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cellqtl
from benchmarks.power import guided_fdr
from cellqtl.significance.conditional_fdr import NullGuide, fit_null_guide, v_values
from cellqtl.significance.guides import guided_by_genes

ORACLE = Path(__file__).parent / "oracles" / "cfdr"
GENES, EXPECTED, FIT = (
    pd.read_csv(ORACLE / name, sep="\t") for name in ("input.tsv.gz", "expected.tsv.gz", "null_fit.tsv")
)
P, Q, NULL = GENES["p"].to_numpy(), GENES["q"].to_numpy(), NullGuide(FIT["pi0"][0], FIT["sigma"][0])


def test_the_null_law_is_rs():
    fitted = fit_null_guide(Q[P > 0.5])
    assert (fitted.share, fitted.sigma) == pytest.approx((NULL.share, NULL.sigma), abs=1e-4)


def test_v_values_are_rs():
    np.testing.assert_allclose(
        v_values(P, Q, GENES["chrom"].to_numpy(), NULL), EXPECTED["v_fold"].clip(upper=1), rtol=1e-6
    )


def test_a_fold_of_one_gene_is_rs_leave_one_out():
    for gene, expected in EXPECTED["v_leave_one_out"].dropna().head(10).items():
        assert v_values(P, Q, np.arange(len(P)) == gene, NULL)[gene] == pytest.approx(min(expected, 1), rel=1e-2)


def test_the_command_calls_rs_genes(tmp_path):
    table = GENES.drop(columns="is_egene").rename(columns={"gene": "gene_id", "p": "p_gene", "q": "p_reference"})
    table.to_csv(tmp_path / "genes.csv", index=False)
    cellqtl.fdr(tmp_path / "genes.csv", method="cfdr", out=tmp_path / "out.tsv")
    written = pd.read_csv(tmp_path / "out.tsv", sep="\t")
    np.testing.assert_allclose(written["q"], EXPECTED["bh_of_v_fold"].clip(upper=1), rtol=5e-3)
    assert written["is_egene"].tolist() == EXPECTED["rejected_5pct"].astype(bool).tolist()


def test_an_independent_reference_adds_discoveries():
    true = guided_fdr.evaluate(0, replicates=4)["true"]
    assert true["all pairs"] > 1.25 * true["no reference"]
    assert true["leads only"] > 1.05 * true["no reference"]
    assert true["significant only"] > true["no reference"]


@pytest.mark.parametrize("overlap", [0.6, 0.95])
def test_shared_donors_break_the_published_method_but_not_ours(overlap):
    false_shares = guided_fdr.evaluate(overlap, replicates=8)["fdr"]
    assert false_shares["as published"] > 0.07
    assert false_shares.drop("as published").max() <= 0.06


@pytest.mark.parametrize("n_listed_nulls", range(8))
def test_unlisted_genes_gain_nothing(n_listed_nulls):
    best_p = np.where(P < 0.001, P, np.nan)
    best_p[np.flatnonzero(P > 0.5)[:n_listed_nulls]] = 1e-9
    v = guided_by_genes(P, best_p, GENES["chrom"].to_numpy()).v
    borderline = np.isnan(best_p) & (P < 0.05)
    assert np.median(v[borderline] / P[borderline]) > 0.95
