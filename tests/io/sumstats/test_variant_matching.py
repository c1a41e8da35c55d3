import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cellqtl.io.sumstats.variants import match_variants, positions_in, variant_columns


def variants(alleles, chrom="1"):
    effect, other = zip(*(pair.split("/") for pair in alleles), strict=True)
    table = {"chrom": chrom, "pos": np.arange(len(alleles)) + 1, "effect_allele": effect, "other_allele": other}
    return variant_columns(pd.DataFrame(table))


def last_match(ours, theirs):
    same, sign = match_variants(variants(ours), variants(theirs, "chr1")).iloc[-1][["same", "sign"]]
    return same, None if np.isnan(sign) else sign


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        ("A/G", "a/g", (True, 1)),
        ("A/G", "G/A", (True, -1)),
        ("A/G", "T/C", (True, 1)),
        ("A/G", "C/T", (True, -1)),
        ("A/G", "A/C", (False, None)),
        ("A/G", "G/", (True, -1)),
        ("A/G", "C/", (False, None)),
        ("A/G", "/", (True, None)),
        ("A/T", "T/A", (True, -1)),
        ("A/AC", "AC/A", (True, -1)),
        ("A/AC", "T/TG", (False, None)),
    ],
)
def test_alleles_are_aligned(ours, theirs, expected):
    assert last_match([ours], [theirs]) == expected


def test_a_palindromic_snp_has_no_sign_where_strands_differ():
    assert last_match(["A/G", "A/T"], ["T/C", "T/A"]) == (True, None)


def test_an_insertion_is_not_a_deletion_where_both_sides_keep_their_order():
    assert last_match(["A/G"] * 20 + ["AC/A"], ["A/G"] * 20 + ["A/AC"]) == (False, None)
    assert last_match(["A/G"] * 20 + ["AC/A"], ["G/A"] * 20 + ["A/AC"]) == (True, -1)


def test_only_the_same_chromosome_matches():
    assert len(match_variants(variants(["A/G"]), variants(["A/G"], 1.0))) == 1
    assert match_variants(variants(["A/G"]), variants(["A/G"], "2")).empty


@given(st.lists(st.tuples(st.sampled_from(["chr1", "X", "22"]), st.sampled_from("_:-"), st.integers(1, 3 * 10**8))))
def test_quick_positions_equal_the_parsed_ones(parts):
    ids = ["rs12", "7_", "", *(mark.join([chrom, str(pos), "A", "GT"]) for chrom, mark, pos in parts)]
    expected = [0, 0, 0, *(pos for *_, pos in parts)]
    assert positions_in(pa.array(["cut_1", *ids])[1:]).tolist() == expected
    assert variant_columns(pd.DataFrame({"variant_id": ids}))["pos"].fillna(0).tolist() == expected
