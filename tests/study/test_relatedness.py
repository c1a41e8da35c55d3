import numpy as np
import pytest
from genotype_files import random_calls, write_bed, write_calls_as_vcf
from numpy.testing import assert_allclose

from cellqtl.errors import InputError
from cellqtl.io.genotypes.dataset import open_genotypes
from cellqtl.study import relatedness
from cellqtl.study.relatedness import estimate_kinship

DONORS = np.arange(100)


def test_twins_are_found_and_x_and_copies_are_ignored(tmp_path):
    calls = np.repeat(random_calls(3000, 100), 2, axis=0)
    calls[:4000, 1] = calls[:4000, 0]
    prefix = write_bed(tmp_path / "s", calls, chroms=["1"] * 2000 + ["2"] * 2000 + ["X"] * 2000)
    kinship = estimate_kinship(open_genotypes([prefix]), DONORS)
    assert 1950 < kinship.n_variants <= 2000
    assert kinship.matrix[0, 1] == pytest.approx(kinship.matrix[0, 0])
    assert abs(kinship.matrix[1:, 1:] - np.eye(99)).max() < 0.15


def test_format_counted_allele_and_donor_order_do_not_matter(tmp_path):
    calls = random_calls(1500, 40, missing=0.02)
    rng = np.random.default_rng(0)
    flipped = np.where(rng.random((1500, 1)) < 0.5, 2 - calls, calls)
    order = rng.permutation(40)[:30]
    first = estimate_kinship(open_genotypes([write_bed(tmp_path / "s", calls)]), np.sort(order))
    second = estimate_kinship(open_genotypes([write_calls_as_vcf(tmp_path / "s.vcf", flipped)]), order)
    back = np.argsort(order)
    assert first.n_variants == second.n_variants
    assert_allclose(second.matrix[np.ix_(back, back)], first.matrix, atol=1e-12)


@pytest.mark.parametrize(
    ("common_share", "read_limit", "expected"), [(1, 5000, 200), (0.2, 5000, 200), (0.2, 500, 100)]
)
def test_thinning_bounds_the_work_and_allows_for_rare_variants(
    tmp_path, monkeypatch, common_share, read_limit, expected
):
    monkeypatch.setattr(relatedness, "_TARGET_COMMON", 200)
    monkeypatch.setattr(relatedness, "_READ_LIMIT", read_limit)
    calls = random_calls(5000, 100)
    calls[np.random.default_rng(1).random(5000) > common_share] = 0
    kinship = estimate_kinship(open_genotypes([write_bed(tmp_path / "s", calls)]), DONORS)
    assert kinship.n_variants == pytest.approx(expected, rel=0.25)


def test_nothing_to_estimate_from_is_explained(tmp_path):
    calls = random_calls(50, 100)
    with pytest.raises(InputError, match=r"no variant on a numbered chromosome .*'X'"):
        estimate_kinship(open_genotypes([write_bed(tmp_path / "x", calls, chroms=["X"] * 50)]), DONORS)
    calls[:, 7] = np.nan
    with pytest.raises(InputError, match=r"missing for 'D7'\."):
        estimate_kinship(open_genotypes([write_bed(tmp_path / "s", calls)]), DONORS)
