import numpy as np
import pytest

from benchmarks.shared.relatives import simulate_relatives
from cellqtl.association.structure import fit_genotype_covariance, sample_covariance

FAMILY = np.arange(100) // 2
PEDIGREE = (np.eye(100) + (FAMILY[:, None] == FAMILY)) / 2


def markers(**population):
    rng = np.random.default_rng(4)
    calls = [
        simulate_relatives(rng, n_donors=100, n_variants=4000, length=10**6, **population).calls for _ in range(10)
    ]
    dosages = np.vstack(calls)[::20].astype(np.float32)
    return dosages[dosages.std(axis=1) > 0]


def test_a_right_kinship_is_told_from_a_wrong_one():
    dosages, shuffled = markers(sibling_pairs=50), np.random.default_rng(0).permutation(100)
    assert fit_genotype_covariance(sample_covariance(dosages), PEDIGREE).kinship == pytest.approx(1, abs=0.1)
    assert fit_genotype_covariance(sample_covariance(dosages), PEDIGREE[np.ix_(shuffled, shuffled)]).kinship < 0.1


def test_two_ancestries_give_one_axis():
    (axis,) = fit_genotype_covariance(sample_covariance(markers(fst=0.1)), None).axes.T
    assert abs(np.corrcoef(axis, np.arange(100) < 50)[0, 1]) > 0.98


def test_a_block_of_ld_is_not_ancestry():
    dosages = markers()
    dosages[:300] = dosages[0]
    assert fit_genotype_covariance(sample_covariance(dosages), None).axes.size == 0


def test_few_blocks_of_ld_are_not_ancestry():
    rng = np.random.default_rng(0)
    calls = np.vstack([simulate_relatives(rng, n_donors=120, n_variants=300, length=10**7).calls for _ in range(10)])
    assert (
        fit_genotype_covariance(sample_covariance(calls[calls.std(axis=1) > 0].astype(np.float32)), None).axes.size == 0
    )
