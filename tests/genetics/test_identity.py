import numpy as np
import pytest
from scipy import stats

from cellqtl.genetics import identity

N_DONORS, N_EQTLS = 50, 120


def cohort(seed, *, repeats=1, donor_sd=0.0, effect=1.0, n_donors=N_DONORS):
    rng = np.random.default_rng(seed)
    dosages = rng.binomial(2, rng.uniform(0.2, 0.8, (N_EQTLS, 1)), (N_EQTLS, n_donors)).astype(np.float32)
    donor = np.repeat(np.arange(n_donors), repeats)
    values = (effect * dosages + donor_sd * rng.normal(size=dosages.shape))[:, donor]
    return values + rng.normal(size=values.shape), dosages, donor


def weigh(values, dosages, donor):
    intercept = np.full((len(donor), 1), len(donor) ** -0.5)
    precisions, redundancy = identity.sample_noise(values, intercept, donor, expected=np.ones(len(donor)))
    return (
        identity.genotype_likelihoods(values, dosages, intercept, donor, precisions=precisions),
        precisions,
        redundancy,
    )


def swaps(values, dosages, donor, *, n_blocks=1):
    evidence, _, redundancy = weigh(values, dosages, donor)
    blocks = np.array_split(identity.score_candidates(evidence.log_likelihoods, dosages), n_blocks, axis=1)
    threshold = identity.flag_threshold(donor, dosages.shape[1])
    return identity.find_swaps(blocks, donor, redundancy=redundancy, threshold=threshold)


def test_ratios_are_those_of_the_true_model_in_a_large_cohort():
    values, dosages, donor = cohort(0, n_donors=3000)
    evidence = identity.genotype_likelihoods(values, dosages, np.ones((3000, 1)), donor, precisions=np.ones(3000))
    scores = identity.score_candidates(evidence.log_likelihoods, dosages[:, :30])[:30]
    exact = stats.t.logpdf(values[:, :30, None] - dosages[:, None, :30], 10).sum(axis=0)
    ours, theirs = (matrix - np.diag(matrix)[:, None] for matrix in (scores, exact))
    assert np.corrcoef(ours.ravel(), theirs.ravel())[0, 1] > 0.95
    assert ours.mean() == pytest.approx(theirs.mean(), rel=0.1)


def test_scores_look_up_calls_and_ignore_missing_ones():
    layers = np.random.default_rng(0).normal(size=(3, 4, 2))
    scores = identity.score_candidates(layers, np.array([[0], [2], [np.nan], [1]]))
    assert scores[:, 0] == pytest.approx(layers[0, 0] + layers[2, 1] + layers[1, 3])


@pytest.mark.parametrize("effect", [0.0, 0.5, 1.0])
@pytest.mark.parametrize("seed", range(5))
def test_nobody_is_flagged_with_twins_noisy_samples_and_repeated_noise(seed, effect):
    values, dosages, donor = cohort(seed, repeats=4, donor_sd=2, effect=effect)
    values[:, 4:8] += effect * (dosages[:, :1] - dosages[:, 1:2])
    dosages[:, 1] = dosages[:, 0]
    values[:, ::7] += 6 * np.random.default_rng(seed).normal(size=values[:, ::7].shape)
    assert swaps(values, dosages, donor) == []


def test_noise_is_measured_by_sample_and_by_donor():
    values, dosages, donor = cohort(0, repeats=4, donor_sd=1, effect=0)
    values[:, 0] *= 3
    _, precisions, redundancy = weigh(values, dosages, donor)
    assert np.median(precisions) / precisions[0] == pytest.approx(9, rel=0.35)
    assert np.median(redundancy) == pytest.approx(1 + 3 * 0.5, rel=0.1)


@pytest.mark.parametrize("n_blocks", [1, 7])
def test_a_pair_and_a_single_sample_are_found(n_blocks):
    values, dosages, donor = cohort(1, repeats=2, effect=1.5)
    values[:, [0, 1, 80, 81]] = values[:, [80, 81, 0, 1]]
    values[:, 21] = values[:, 61]
    found = [
        (swap.sample, swap.best_donor, swap.reciprocal) for swap in swaps(values, dosages, donor, n_blocks=n_blocks)
    ]
    assert found == [(0, 40, True), (1, 40, True), (21, 30, False), (80, 0, True), (81, 0, True)]


def test_weak_samples_of_a_donor_add_up_unless_their_noise_is_shared():
    donor = np.array([0, 0, 0, 0, 1])
    scores = np.array([[0, 5], [0, 5], [0, 5], [1, 0], [0, 9]], float)
    found = identity.find_swaps([scores], donor, redundancy=np.ones(2), threshold=10)
    assert [(swap.sample, swap.log_ratio, swap.pooled) for swap in found] == [(n, 14, True) for n in range(3)]
    assert identity.find_swaps([scores], donor, redundancy=np.full(2, 2), threshold=10) == []


def test_copies_of_an_eqtl_count_once_and_independent_noise_four_times_at_most():
    noise = np.random.default_rng(0).normal(size=(20, 2000))
    links = np.ones((20, 20), bool)
    assert identity.eqtl_weights(noise[[0] * 20], links).sum(axis=0) == pytest.approx(1)
    assert identity.eqtl_weights(noise, links).sum(axis=0) == pytest.approx(20 / (1 + 19 / 4))
    assert identity.eqtl_weights(noise, np.eye(20, dtype=bool)) == pytest.approx(1)


def test_one_variant_is_kept_for_each_locus():
    first, second = cohort(0, n_donors=500)[1][:2]
    assert identity.clump(identity.in_ld(np.array([first, 2 - first, second, first]))).tolist() == [0, 2]
