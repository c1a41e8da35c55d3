import json

import numpy as np
import pandas as pd
import pytest
from small_study import SmallStudy, pairs_of

import cellqtl
from cellqtl.results.thresholds import lead_thresholds


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return SmallStudy(tmp_path_factory.mktemp("study")).map(fdr=0.15)


def passing(result, thresholds):
    """Whether each pair at or under its gene's threshold is significant."""
    pairs = pairs_of(result).merge(result.significant_pairs, how="left")
    under = pairs["p_nominal"] <= pairs["gene_id"].map(thresholds.set_axis(result.genes["gene_id"]))
    return pairs["p_adjusted"][under].notna()


def test_an_earlier_releases_folder_gets_thresholds_that_only_significant_pairs_pass(run, tmp_path):
    older = cellqtl.fdr(run.folder, fdr=0.15, out=tmp_path / "older")
    path = next((older.folder / "candidates").glob("*.parquet"))
    candidates = pd.read_parquet(path).query("is_lead or p_adjusted < 0.25")
    path.unlink()  # it is a link to the run's
    candidates.to_parquet(path)
    (older.folder / "run.json").write_text(json.dumps(older.record | {"format_version": 1}))

    again = cellqtl.fdr(older.folder, fdr=0.15, out=tmp_path / "again")
    assert not passing(again, lead_thresholds(again)).all()
    significant = passing(again, again.genes["p_nominal_threshold"])
    assert significant.all()
    assert len(significant) > len(again.significant_pairs) / 2


def test_a_lead_passes_its_own_threshold_in_egenes_alone(run):
    np.testing.assert_array_equal(run.genes["p_nominal"] <= lead_thresholds(run), run.genes["is_egene"])
