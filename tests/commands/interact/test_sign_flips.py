import numpy as np
import pytest

from cellqtl.association.permutations import gene_generator
from cellqtl.commands.interact.sign_flips import SignFlips, random_signs


@pytest.mark.parametrize("shape", [(7, 3), (100, 45)])
def test_the_signs_are_those_of_uniform_numbers(shape):
    expected = gene_generator(1, "gene").random(shape, np.float32) >= 0.5
    np.testing.assert_array_equal(random_signs(gene_generator(1, "gene"), *shape), expected)


@pytest.mark.parametrize("n_families", [1, 19, 20, 21, 333])
@pytest.mark.parametrize(("n_traits", "n_variants"), [(1, 1), (1, 64), (3, 150)])
def test_the_maxima_are_those_of_a_product_with_the_signs(n_families, n_traits, n_variants):
    rng = np.random.default_rng(0)
    contributions = rng.normal(size=(2, n_traits, n_families, n_variants)) / np.sqrt(n_families)
    penalties, is_positive = rng.uniform(0, 10, (2, n_variants)), rng.random((50, n_families)) < 0.5
    penalties[0, 0] = np.inf
    flips = SignFlips(is_positive)
    for block, block_penalties in zip(contributions, penalties, strict=True):
        flips.add(list(block), block_penalties)
    statistics = np.square(np.where(is_positive, 1, -1) @ contributions).sum(axis=1) - penalties[:, None]
    np.testing.assert_allclose(flips.maxima, statistics.max(axis=(0, 2)), atol=3e-5)
