"""`interact` along a state: its effects against a mixed model of the cells, and its null."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks.states import null
from benchmarks.states.peers import causal_pairs, small_cohort


def test_slopes_are_those_of_a_poisson_mixed_model(tmp_path):
    expected = pd.read_csv(Path(__file__).parent / "oracles" / "states" / "glmm.tsv", sep="\t")
    pairs = causal_pairs(small_cohort(tmp_path), tmp_path, 100, threads=1)
    both = pairs.merge(expected, on="gene_id", suffixes=("", "_glmm"))
    assert len(both) >= 18
    assert both["difference"].corr(both["difference_glmm"]) > 0.98
    assert np.polyfit(both["difference_glmm"], both["difference"], 1)[0] == pytest.approx(1, abs=0.07)
    assert (both["se"] / both["se_glmm"]).median() == pytest.approx(1.05, abs=0.12)


def assert_calibrated(p_values):
    """At 0.05, within 3.5 binomial SDs of the band that is aimed for."""
    margin = 3.5 * np.sqrt(0.05 * 0.95 / len(p_values))
    assert 0.04 - margin < np.mean(p_values < 0.05) < 0.05 + margin
    assert np.sum(p_values < 0.001) <= 3 + 0.002 * len(p_values)


@pytest.mark.slow
@pytest.mark.parametrize(
    "design", [name for name in null.DESIGNS if "alike" in name or "ancest" in name or "PCs" in name]
)
def test_null_genes(design):
    for p_values in null.null_p_values(design, seed=3, n_genes=600, threads=1).values():
        assert_calibrated(p_values)


@pytest.mark.slow
def test_real_cells_along_their_own_components(public_data):
    for p_values in null.real_p_values(public_data, seed=3, with_eqtls=True, threads=1).values():
        assert_calibrated(p_values)


@pytest.mark.parametrize("n_genes_in_score", [1, 10])
def test_a_state_learnt_from_an_egene_gives_it_no_hit(tmp_path, n_genes_in_score):
    cohort = small_cohort(tmp_path, dynamic_share=0, mean_effect=0.8, n_genes=120)
    run = cohort.run(tmp_path / "run", threads=1)
    strongest = pd.Index(run.genes.nsmallest(n_genes_in_score, "p_gene")["gene_id"])
    tests = null.learnt_from_the_gene(cohort, run, strongest, threads=1)
    assert len(tests) == n_genes_in_score
    assert tests["p_interaction"].min() > 0.002
