import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from small_study import SmallStudy, pairs_of

from cellqtl.precision import SMALLEST_P
from cellqtl.results.pair_files import SCHEMA, six_digits

KEY, NUMBERS = ["gene_id", "variant_id"], ["beta", "se", "p_nominal"]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return SmallStudy(tmp_path_factory.mktemp("study"))


def test_six_digits_hold_over_the_whole_range_of_p_values():
    p = np.append(10 ** np.random.default_rng(0).uniform(-307, 0, 10_000), [SMALLEST_P, np.nextafter(1, 0), 1])
    np.testing.assert_allclose(six_digits(p), p, rtol=5e-7)
    np.testing.assert_array_equal(six_digits(-p), -six_digits(p))
    up = six_digits(p, up=True)
    assert ((p <= up) & (up <= np.minimum(p * (1 + 1e-6), 1))).all()


@pytest.mark.parametrize("up", [False, True])
def test_rounding_leaves_special_values(up):
    special = np.array([0, np.nan, -np.nan, np.inf, -np.inf])
    np.testing.assert_array_equal(six_digits(special, up=up), special)


@pytest.mark.parametrize("fdr_method", ["bh", "local"])
def test_a_pair_has_the_same_numbers_in_every_table(study, fdr_method):
    run = study.map(fdr_method=fdr_method)
    pairs = pairs_of(run).set_index(KEY)[NUMBERS]
    for table in run.genes, run.significant_pairs, pd.read_parquet(run.folder / "candidates"):
        listed = table.set_index(KEY)[NUMBERS]
        assert len(listed)
        np.testing.assert_array_equal(pairs.loc[listed.index], listed)
    thresholds = run.genes.set_index("gene_id")["p_nominal_threshold"]
    under = pairs.index[pairs["p_nominal"] <= thresholds[pairs.index.get_level_values("gene_id")].to_numpy()]
    significant = run.significant_pairs.set_index(KEY).index
    assert under.isin(significant).all()
    if fdr_method == "local":
        assert significant.isin(under).all()


def test_other_pairs_are_rounded_and_keep_their_types(study):
    run = study.map()
    assert pq.read_table(run.folder / "pairs").schema.types == SCHEMA.types
    candidates = pd.read_parquet(run.folder / "candidates").set_index(KEY).index
    others = pairs_of(run).set_index(KEY).drop(candidates)[NUMBERS].to_numpy()
    assert len(others)
    np.testing.assert_array_equal(six_digits(others), others)
