import numpy as np
import pytest

from benchmarks.shared.imputation import impute_poorly
from benchmarks.shared.relatives import simulate_relatives
from cellqtl.simulation.genotypes import simulate_genotypes


def simulate(seed=0, *, n_donors=358, n_variants=6000, length=3_000_000, **options):
    rng = np.random.default_rng(seed)
    draw = simulate_relatives if options else simulate_genotypes
    return draw(rng, n_donors=n_donors, n_variants=n_variants, length=length, **options)


def minor_allele_frequency(calls):
    return 0.5 - np.abs(calls.mean(axis=1) / 2 - 0.5)


def row_correlations(a, b):
    a, b = (x - x.mean(axis=1, keepdims=True) for x in (a, b))
    return (a * b).sum(axis=1) / np.sqrt((a * a).sum(axis=1) * (b * b).sum(axis=1))


@pytest.fixture(scope="module")
def common():
    calls = simulate().calls
    return calls[minor_allele_frequency(calls) >= 0.05]


@pytest.mark.parametrize(("n_donors", "n_variants", "length"), [(1, 1, 1), (7, 50, 50), (30, 2000, 10**9)])
def test_shapes_and_positions(n_donors, n_variants, length):
    genotypes = simulate(n_donors=n_donors, n_variants=n_variants, length=length)
    assert genotypes.calls.shape == (n_variants, n_donors)
    assert genotypes.calls.dtype == np.int8
    assert set(np.unique(genotypes.calls)) <= {0, 1, 2}
    assert np.all(np.diff(genotypes.positions, prepend=0, append=length + 1) > 0)


def test_the_seed_decides():
    assert np.array_equal(simulate(1, n_variants=300).calls, simulate(1, n_variants=300).calls)
    assert not np.array_equal(simulate(1, n_variants=300).calls, simulate(2, n_variants=300).calls)


def test_neighbours_are_as_alike_as_in_1000_genomes(common):
    """In 358 Europeans, the nearest of the last 128 variants is about 18 differences away, and 42% are copies."""
    minor = np.where(common.mean(axis=1, keepdims=True) > 1, 2 - common, common)
    nearest = minor.sum(axis=1)
    for lag in range(1, 129):
        nearest[lag:] = np.minimum(nearest[lag:], np.abs(minor[lag:] - minor[:-lag]).sum(axis=1))
    assert 15 <= nearest.mean() <= 25
    assert 0.35 <= np.mean(nearest == 0) <= 0.6


def test_ld_decays_to_the_level_of_chance(common):
    r2 = [np.mean(row_correlations(common[lag:], common[:-lag]) ** 2) for lag in (1, 30, 100, 2000)]
    assert r2 == sorted(r2, reverse=True)
    assert r2[0] > 0.25
    assert r2[-1] == pytest.approx(1 / 357, rel=0.3)


def test_frequencies_follow_the_neutral_spectrum():
    frequency = simulate(n_donors=200, n_variants=40_000).calls.mean(axis=1) / 2
    # A density of 1 / x gives each doubling of frequency the same number of variants.
    doublings, _ = np.histogram(frequency, [0.1, 0.2, 0.4, 0.8])
    assert doublings == pytest.approx(doublings.mean(), rel=0.2)


def test_hardy_weinberg_proportions(common):
    frequency = common.mean(axis=1) / 2
    assert np.mean(common == 1) == pytest.approx(np.mean(2 * frequency * (1 - frequency)), rel=0.02)


def test_siblings_share_half_and_others_nothing():
    calls = np.concatenate(
        [simulate(seed, n_donors=200, n_variants=2000, sibling_pairs=50).calls for seed in range(10)]
    )
    centred = calls - calls.mean(axis=1, keepdims=True)
    with_next = row_correlations(centred.T[:-1], centred.T[1:])
    assert with_next[0:100:2].mean() == pytest.approx(0.5, abs=0.04)
    assert with_next[0:100:2].min() > 0.2
    assert np.abs(np.delete(with_next, slice(0, 100, 2))).max() < 0.25


@pytest.mark.parametrize("fst", [0, 0.02, 0.15])
def test_the_halves_differ_by_hudsons_fst(fst):
    calls = simulate(n_donors=200, n_variants=30_000, fst=fst).calls
    p, q = calls[:, :100].mean(axis=1) / 2, calls[:, 100:].mean(axis=1) / 2
    between = (p - q) ** 2 - (p * (1 - p) + q * (1 - q)) / 199
    assert between.sum() / (p * (1 - q) + q * (1 - p)).sum() == pytest.approx(fst, rel=0.15, abs=0.002)


def test_the_middle_does_not_part_siblings():
    calls = simulate(n_donors=10, n_variants=30_000, sibling_pairs=5, fst=0.5).calls
    distance = np.abs(calls[:, [4]] - calls).mean(axis=0)
    assert distance[5:].max() < distance[:4].min()


@pytest.mark.parametrize("quality", [0.2, 0.5, 0.8, 0.97])
def test_dosages_are_posterior_means_of_the_quality_asked(common, quality):
    dosages = impute_poorly(np.random.default_rng(0), common, quality=quality)
    assert dosages.dtype == np.float32
    assert dosages.min() >= 0
    assert dosages.max() <= 2
    assert np.mean(row_correlations(dosages, common) ** 2) == pytest.approx(quality, abs=0.02)
    # Among genotypes with a given posterior mean, the truth averages that mean.
    for low in (0, 0.5, 1, 1.5):
        band = (dosages >= low) & (dosages < low + 0.5)
        assert common[band].mean() == pytest.approx(dosages[band].mean(), abs=0.03)


def test_quality_can_differ_by_variant_and_errors_run_along_the_chromosome(common):
    quality = np.resize([0.4, 1], len(common))
    dosages = impute_poorly(np.random.default_rng(0), common, quality=quality)
    np.testing.assert_allclose(dosages[1::2], common[1::2], atol=1e-6)
    assert np.mean(row_correlations(dosages[::2], common[::2]) ** 2) == pytest.approx(0.4, abs=0.02)

    copies = np.tile(common[:1], (2000, 1))
    errors = impute_poorly(np.random.default_rng(0), copies, quality=0.7) - copies
    errors -= errors.mean(axis=0)
    assert row_correlations(errors[1:], errors[:-1]).mean() > 0.9
    assert abs(row_correlations(errors[400:], errors[:-400]).mean()) < 0.1


def test_constant_variants_get_finite_dosages():
    calls = np.repeat(np.array([[0], [1], [2]], np.int8), 50, axis=1)
    assert np.isfinite(impute_poorly(np.random.default_rng(0), calls, quality=0.5)).all()


def test_a_population_without_structure_is_that_of_the_simulator():
    assert np.array_equal(simulate(sibling_pairs=0).calls, simulate().calls)
