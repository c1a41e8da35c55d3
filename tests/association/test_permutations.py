import numpy as np
import pytest
from dense_model import common_calls, donor_projection, draw_phenotypes, random_design
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from cellqtl.association.covariance import build_bases
from cellqtl.association.null_model import fit_null_models
from cellqtl.association.permutations import Permutations, arrange, gene_generator, integer_scores, permuted_scores
from cellqtl.association.region import RegionGenotypes
from cellqtl.association.scan import scan_genes
from cellqtl.association.structure import GenotypeCovariance
from cellqtl.association.tails.donor_scale import donor_scale, donor_scales
from cellqtl.significance.gene_test import evaluate_gene


@pytest.mark.parametrize("blurred_share", [0, 0.5, 1], ids=["calls", "both", "dosages"])
@pytest.mark.parametrize(
    ("n_donors", "n_axes", "n_males"), [(7, 0, 0), (30, 2, 0), (200, 0, 0), (200, 1, 0), (30, 0, 1), (200, 1, 40)]
)
def test_the_kernel_equals_plain_correlations(n_donors, n_axes, n_males, blurred_share):
    rng = np.random.default_rng(n_donors)
    dosages = common_calls(rng, n_donors, 2500)
    blurred = rng.random(len(dosages)) < blurred_share
    dosages[blurred] = 0.5 * dosages[blurred] + rng.random(dosages[blurred].shape)
    region = RegionGenotypes(dosages.copy())
    axes = np.linalg.qr(np.column_stack([np.ones(n_donors), rng.normal(size=(n_donors, n_axes))]))[0][:, 1:]
    is_male = rng.permutation(n_donors) < n_males
    covariance = GenotypeCovariance(axes, np.ones(n_axes))
    permutations = Permutations(region, covariance, n_permutations=300, groups=is_male if n_males else None)
    variants = np.delete(np.arange(600, 1400), slice(None, None, 7))
    scores, penalties = rng.standard_t(3, n_donors), rng.uniform(0, 8, len(variants))
    drawn = permutations.draw(scores, variants, penalties, gene_generator(1, "gene"))

    permuted, generator = np.empty((n_donors, 300)), gene_generator(1, "gene")
    for sex in np.unique(is_male):
        group_scores = integer_scores(scores)[is_male == sex]
        permuted[is_male == sex] = permuted_scores(arrange(group_scores, 300, generator), 1)[:, :300]
    used = np.where(permutations.in_forest[:, None], np.rint(region.dosages[:]), dosages)[variants]
    r2 = (stats.zscore(used - used @ axes @ axes.T, axis=1) @ stats.zscore(permuted.astype(float)) / n_donors) ** 2
    assert np.exp(-drawn / (n_donors - 2.5)) == pytest.approx(
        ((1 - r2) * np.exp(penalties / (n_donors - 2.5))[:, None]).min(axis=0), abs=5e-6
    )


def test_imputed_variants_whose_calls_are_constant_take_part_by_their_dosages():
    dosages = np.random.default_rng(0).uniform(0.55, 1.45, (300, 70)).astype(np.float32)
    assert not Permutations(
        RegionGenotypes(dosages), GenotypeCovariance.of_exchangeable(70), n_permutations=100
    ).in_forest.any()


def test_calls_stand_in_only_for_fairly_imputed_variants_with_little_weight():
    rng = np.random.default_rng(0)
    calls = rng.binomial(2, 0.4, (3, 200))
    dosages = np.array([1 + 0.7 * (calls[0] - 1), 1 + 0.7 * (calls[1] - 1), np.ones(200)], np.float32)
    dosages += rng.uniform(-0.3, 0.3, dosages.shape)
    dosages[2, :2] = 0, 2
    region, scores = RegionGenotypes(dosages.copy()), rng.normal(size=200)
    assert region.dosages.r2 == pytest.approx([0.87, 0.85, 0.25], abs=0.01)
    permutations = Permutations(region, GenotypeCovariance.of_exchangeable(200), n_permutations=128)
    permuted = permuted_scores(arrange(integer_scores(scores), 128, gene_generator(1, "gene")), 1)
    for variant, penalty, used in [(0, 8.0, dosages[0]), (1, 10.0, np.rint(dosages[1])), (2, 10.0, dosages[2])]:
        drawn = permutations.draw(scores, np.array([variant]), np.array([penalty]), gene_generator(1, "gene"))
        r2 = np.corrcoef(used, permuted.T)[0, 1:] ** 2
        assert drawn == pytest.approx(-197.5 * np.log1p(-r2) - penalty, abs=1e-3)


def test_arrangements_are_distinct_uniform_permutations():
    scores = np.arange(20, dtype=np.int16)
    permuted = np.hstack([permuted_scores(arrange(scores, 1024, gene_generator(0, str(gene))), 1) for gene in range(5)])
    assert (np.sort(permuted, axis=0) == scores[:, None]).all()
    assert np.unique(permuted, axis=1).shape == permuted.shape
    assert stats.chisquare(np.bincount(permuted[3].astype(int))).pvalue > 0.001


@given(st.integers(3, 20_000), st.floats(0.5, 30), st.integers(0, 2**32))
def test_integer_scores_cannot_overflow(n_donors, tail, seed):
    scores = np.random.default_rng(seed).standard_t(tail, n_donors)
    rounded = integer_scores(scores).astype(np.int64)
    assert rounded.sum() == 0
    assert min(2 * rounded.clip(0).sum(), 30 * np.linalg.norm(rounded)) <= np.iinfo(np.int16).max
    assert np.corrcoef(rounded, scores)[0, 1] > 0.9


@pytest.mark.parametrize("difference", [0, 3])
def test_integer_scores_of_20_000_donors_keep_their_digits_and_fit_in_groups(difference):
    rng, groups = np.random.default_rng(0), np.split(np.arange(20_000), 2)
    scores = rng.normal(size=20_000) + difference * (np.arange(20_000) < 10_000)
    rounded = integer_scores(scores, groups).astype(np.int64)
    assert 2 * abs(rounded[groups[0]].sum()) + 12 * np.linalg.norm(rounded) < np.iinfo(np.int16).max
    assert np.corrcoef(rounded, scores)[0, 1] > (0.9 if difference else 0.999)


@pytest.mark.parametrize("n_donors", [25, 120])
def test_the_donor_scale_gives_the_rarity_among_random_genotypes(n_donors):
    rng = np.random.default_rng(7)
    design = random_design(rng, n_donors, most_samples=1, kinship=False)
    (y,) = phenotypes = draw_phenotypes(rng, design, (0, 9, 1), 1)
    (model,) = fit_null_models(build_bases(design), phenotypes, restricted=True)
    scores, projection = donor_projection(design, model.variance_shares, y)
    genotypes = rng.normal(size=(200_000, n_donors))
    explained = (genotypes @ scores) ** 2 / np.einsum("ij,ij->i", genotypes @ projection, genotypes)
    r2 = -np.expm1(-donor_scale(model, GenotypeCovariance.of_exchangeable(n_donors))(explained) / (n_donors - 2.5))
    p_values = stats.beta.sf(r2, 0.5, (n_donors - 2) / 2)
    assert np.mean(p_values < 0.05) == pytest.approx(0.05, rel=0.07)
    assert np.mean(p_values < 0.001) == pytest.approx(0.001, rel=0.25)


def test_a_gene_has_the_same_model_and_scale_alone_as_among_others():
    rng = np.random.default_rng(8)
    design = random_design(rng, 120, most_samples=2, kinship=True)
    bases, phenotypes = build_bases(design), draw_phenotypes(rng, design, (1, 1, 1), 20)
    axes = rng.normal(size=(120, 2))
    genotypes = GenotypeCovariance(np.linalg.qr(axes - axes.mean(axis=0))[0], np.array([5.0, 3.0]), 0.7, 0.3)
    models = fit_null_models(bases, phenotypes, restricted=True)
    assert 1 < len({model.basis for model in models}) < len(models)
    for phenotype, model, scale in zip(phenotypes, models, donor_scales(models, genotypes), strict=True):
        (alone,) = fit_null_models(bases, phenotype[None], restricted=True)
        np.testing.assert_allclose(model.table, alone.table, atol=1e-6)
        expected = donor_scale(model, genotypes)
        np.testing.assert_allclose([scale.explained, scale.z2], [expected.explained, expected.z2], atol=1e-9)


def test_gene_level_p_values_follow_the_literal_procedure():
    """That is: shuffle the donors' genotypes, and recompute every variant's test."""
    rng = np.random.default_rng(8)
    design = random_design(rng, 60)
    dosages = common_calls(rng, 60, 150)
    phenotypes = draw_phenotypes(rng, design, (4, 3, 3), 60) + 0.7 * dosages[20, design.donor_of_sample]
    models = fit_null_models(build_bases(design), phenotypes, restricted=True)
    region = RegionGenotypes(dosages.copy())
    permutations = Permutations(region, GenotypeCovariance.of_exchangeable(60), n_permutations=4000)
    shuffled = np.stack([dosages[:, rng.permutation(60)] for _ in range(1500)], dtype=float)
    ratios = []
    scans = scan_genes(region, models, [range(len(dosages))] * len(models), likelihood_ratio=False)
    for y, model, scan in zip(phenotypes, models, scans, strict=True):
        options = {
            "distances": scan.variants,
            "frequencies": 0.5,
            "weigh_by_distance": False,
            "likelihood_ratio": False,
        }
        p_gene = evaluate_gene(scan, model, permutations, rng, **options).p_gene
        scores, projection = donor_projection(design, model.variance_shares, y)
        observed = ((dosages @ scores) ** 2 / (dosages @ projection * dosages).sum(axis=1)).max()
        null = ((shuffled @ scores) ** 2 / (shuffled @ projection * shuffled).sum(axis=2)).max(axis=1)
        if 0.02 < (literal := np.mean(null >= observed)) < 0.5:
            ratios.append(p_gene / literal)
    assert len(ratios) > 20
    assert np.mean(ratios) == pytest.approx(1, abs=0.07)
    assert np.abs(np.log(ratios)).max() < 0.5
