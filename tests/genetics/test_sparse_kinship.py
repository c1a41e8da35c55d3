import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components

from cellqtl.genetics.families import families_of
from cellqtl.genetics.kinship import standardised
from cellqtl.genetics.sparse_kinship import sparse_kinship

N_MARKERS = 6000


def founders(rng, frequencies, n_donors):
    return rng.binomial(2, frequencies[:, None], (len(frequencies), n_donors))


def children(rng, mothers, fathers):
    return rng.binomial(1, mothers / 2) + rng.binomial(1, fathers / 2)


def drifted(rng, frequencies, fst):
    return rng.beta(frequencies * (1 - fst) / fst, (1 - frequencies) * (1 - fst) / fst)


def kinship_of(*calls):
    return sparse_kinship(standardised(np.hstack(calls).astype(np.float32))[0].astype(np.float32))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def frequencies(rng):
    return rng.uniform(0.1, 0.9, N_MARKERS)


def test_strangers_have_no_families_and_no_axes(rng, frequencies):
    kinship = kinship_of(founders(rng, frequencies, 600))
    assert (kinship.families.toarray() == np.eye(600)).all()
    assert kinship.axes.shape == (600, 0)


@pytest.mark.parametrize("fst", [0.1, 0.003])
def test_relatives_and_ancestry_are_told_apart(rng, frequencies, fst):
    first, second = (founders(rng, drifted(rng, frequencies, fst), 300) for _ in range(2))
    siblings = [children(rng, first[:, :20], first[:, 20:40]) for _ in range(2)]
    kinship = kinship_of(first, second, *siblings, first[:, 299:])
    families = kinship.families.toarray()

    (axis,) = kinship.axes.T
    assert abs(np.corrcoef(axis, np.arange(641) // 300 == 1)[0, 1]) > 0.9
    expected = np.concatenate([np.arange(600), np.arange(20), np.arange(20), [299]])
    expected[20:40] -= 20
    for found in (connected_components(kinship.families)[1], families_of(kinship.families)):
        assert ((found[:, None] == found) == (expected[:, None] == expected)).all()
    assert families[np.arange(600, 620), np.arange(620, 640)] == pytest.approx(0.5, abs=0.05)
    assert families[299, 640] == pytest.approx(1)
    assert np.linalg.eigvalsh(families).min() > -1e-9


def test_the_axes_do_not_depend_on_the_order_in_which_a_processor_adds(rng, frequencies):
    """An analysis on another machine must find the run's covariates again, to well under a millionth."""
    far, near = drifted(rng, frequencies, 0.1), drifted(rng, frequencies, 0.005)
    calls = np.hstack([founders(rng, of_population, 200) for of_population in (frequencies, far, near)])
    within_halves = np.concatenate([rng.permutation(half) for half in np.split(np.arange(N_MARKERS), 2)])
    axes, reordered = kinship_of(calls).axes, kinship_of(calls[within_halves]).axes
    assert axes.shape == (600, 2)
    assert np.linalg.norm(np.abs(axes) - np.abs(reordered), axis=0).max() < 1e-9


def test_a_large_pedigree_needs_the_full_matrix(rng, frequencies):
    parents = founders(rng, frequencies, 301)
    assert kinship_of(parents, children(rng, parents[:, :-1], parents[:, 1:])) is None


def test_many_distant_relatives_need_the_full_matrix(rng, frequencies):
    """Each donor has a little of a few of 100 ancestors, so that no pair is close."""
    ancestors, calls = founders(rng, frequencies, 100), founders(rng, frequencies, 600)
    for donor in range(600):
        inherited = np.flatnonzero(rng.random(N_MARKERS) < 0.9)
        calls[inherited, donor] = ancestors[inherited, rng.choice(rng.permutation(100)[:5], len(inherited))]
    assert kinship_of(calls) is None
