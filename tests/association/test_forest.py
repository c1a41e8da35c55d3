import numpy as np
import pytest
from dense_model import common_calls
from hypothesis import given
from hypothesis import strategies as st

from cellqtl.association.forest import BLOCK
from cellqtl.association.forest_growth import grow_forest
from cellqtl.association.packed import concatenate_dosages, pack
from cellqtl.association.region import RegionGenotypes
from cellqtl.association.simd import tiled


def recombined(rng, n_variants, n_donors):
    """Sums of a few haplotypes' carriers, so that differences between variants recur."""
    carriers = rng.random((20, n_donors)) < 0.15
    return ((rng.random((n_variants, 20)) < 0.15).astype(int) @ carriers).clip(max=2).astype(np.float32)


@given(
    st.integers(1, 1200),
    st.integers(2, 200),
    st.integers(1, 70),
    st.sampled_from([0, 0, 0.001, 0.2, 0.9]),
    st.integers(0, 2**32),
)
def test_products_equal_the_dense_ones(n_variants, n_donors, n_columns, fractional, seed):
    rng = np.random.default_rng(seed)
    dosages = recombined(rng, n_variants, n_donors)
    changed = rng.random(dosages.shape) < fractional
    dosages[changed] = rng.integers(0, 9, changed.sum()) / 4
    table = rng.normal(size=(n_donors, n_columns))
    region = RegionGenotypes(dosages.copy())
    variants = range(rng.integers(n_variants), n_variants)
    rows = region.rows_of(variants)
    products = region.product(tiled(table, np.float64), rows)[region.row_of_variant[variants] - rows.start]
    by_minor_allele = np.where(region.sign[:, None] < 0, 2 - dosages, dosages)
    np.testing.assert_allclose(products[:, :n_columns], by_minor_allele[variants] @ table, atol=1e-10)


def test_products_hold_at_the_most_donors_where_differences_are_too_long_to_reuse():
    rng = np.random.default_rng(0)
    first = 2 * (rng.random(16_000) < 0.49)
    dosages = np.vstack([first, 2 * recombined(rng, 200, 16_000).clip(max=1), 2 * (rng.random((9, 16_000)) < 0.6)])
    dosages, table = dosages.astype(np.float32), rng.normal(size=(16_000, 2))
    forest = grow_forest(pack(dosages).bits)
    products = forest.product(tiled(table, np.float64), range(len(forest.parent)))[forest.node_of_variant]
    np.testing.assert_allclose(products[:, :2], dosages @ table, atol=1e-8)


@pytest.mark.parametrize("fractional", [0, 0.05, 1])
def test_calls_are_the_rounded_dosages(fractional):
    rng = np.random.default_rng(1)
    given_dosages = common_calls(rng, 130, 60)
    changed = rng.random(given_dosages.shape) < fractional
    given_dosages[changed] = rng.integers(0, 9, changed.sum()) / 4
    given_dosages[::2] = 2 - given_dosages[::2]
    calls = concatenate_dosages([pack(block.copy()) for block in np.split(given_dosages, [0, 25])])

    dosages = np.where(given_dosages.mean(axis=1, keepdims=True) > 1, 2 - given_dosages, given_dosages)
    np.testing.assert_array_equal(calls[[7, 3, 49]], dosages[[7, 3, 49]])
    np.testing.assert_array_equal(calls.as_given(), given_dosages)
    unpacked = np.unpackbits(calls.bits.view(np.uint8), axis=2, bitorder="little").sum(axis=1)
    np.testing.assert_array_equal(unpacked, np.pad(np.rint(dosages), ((0, 0), (0, 62))))
    assert calls.sum_of_squares == pytest.approx(130 * unpacked[:, :130].var(axis=1))
    assert calls.r2 == pytest.approx([np.corrcoef(row, np.rint(row))[0, 1] ** 2 for row in dosages.astype(float)])


def test_equal_variants_share_a_row_beside_imputed_ones():
    calls = np.tile(np.float32([0, 1, 2, 0, 0, 1, 0, 0]), (4, 1))
    calls[0, 0], calls[2, 3] = 0.25, 0.125
    region = RegionGenotypes(calls)
    assert (region.row_of_variant.tolist(), region.variant_of_row.tolist()) == ([0, 1, 2, 1], [0, 1, 2])


def test_ld_makes_the_forest_small():
    calls = common_calls(np.random.default_rng(0), 300, 4 * BLOCK)
    forest = RegionGenotypes(calls).forest
    assert len(forest.parent) < 0.8 * len(calls)
    assert len(forest.step) < 0.25 * np.count_nonzero(calls)


def test_reuse_shortens_differences_that_recur():
    region = RegionGenotypes(recombined(np.random.default_rng(0), BLOCK, 1000))
    forest, calls = region.forest, region.dosages[region.variant_of_row]
    from_parents = calls - np.where(forest.parent[:, None] >= 0, calls[forest.parent], 0)
    assert len(forest.step) < 0.8 * np.count_nonzero(from_parents)
