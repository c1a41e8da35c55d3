"""The cell types together on real cells: with unrelated genotypes, and with eQTLs planted by thinning."""

from collections import Counter

import pandas as pd
import pytest

from benchmarks.sharing import scoring
from benchmarks.sharing.mashr import true_calls
from benchmarks.sharing.real_cells import NULL_DESIGNS, count_false, score_planted


@pytest.mark.slow
def test_unrelated_genotypes_give_uniform_p_values_and_few_calls(public_data):
    counts = Counter()
    for seed, design in enumerate([*NULL_DESIGNS.values()] * 2):
        counts.update(count_false(public_data, seed=seed, **design))
    assert counts["genes"] > 5000
    assert 0.04 < counts[0.05] / counts["genes"] < 0.06
    assert counts[0.001] / counts["genes"] < 0.0025
    assert counts["with_joint_egene"] <= 2
    assert counts["with_active_call"] <= 3


@pytest.mark.slow
@pytest.mark.parametrize(("design", "least_gain"), [("mostly shared", 1.7), ("mostly specific", 1.05)])
def test_borrowing_finds_more_planted_eqtls_and_few_false_ones(public_data, design, least_gain):
    counts = Counter()
    for seed in (1, 2):
        counts.update(score_planted(public_data, design, seed=seed))
    assert scoring.gain(counts, "active") > least_gain
    assert scoring.least_gain(counts) >= 0.97
    # The bounds allow for chance among 150 calls and 100 eGenes.
    assert scoring.false_share(counts, "active") < 0.09
    assert scoring.false_share(counts, "joint") < 0.1
    assert counts["wrong signs"] < 0.02 * counts["active", "true"]
    assert scoring.called_elsewhere(counts, "active") < 0.06
    assert counts["specific", "false"] <= 2 < counts["specific", "true"]
    assert counts["covered"] > 0.88 * counts["at causal"]


def test_a_ranking_is_cut_at_the_last_place_within_the_false_share():
    acts = [True] * 10 + [False] + [True] * 10 + [False] * 5 + [True]
    rows = pd.DataFrame({"acts": acts, "lfsr": range(len(acts))})
    assert true_calls(rows[::-1]) == 20
    assert true_calls(rows[10:15]) == 0
