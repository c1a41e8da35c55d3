import numpy as np
import pytest
from scipy import sparse

from cellqtl.errors import InputError
from cellqtl.simulation.thinning import thin_counts

COUNTS = np.random.default_rng(0).poisson([2, 5, 1, 3], (30_000, 4)).astype(np.float32)
COUNTS[::7] = 0
PLANTED = {
    "donor_of_cell": np.arange(30_000) % 3,
    "genes": [3, 0],
    "calls": [[0, 1, 2], [2, 0, 1]],
    "effects": [0.5, -0.3],
}


def thin(counts, **changes):
    return thin_counts(np.random.default_rng(1), counts, **PLANTED | changes)


def test_each_copy_multiplies_the_mean_and_nothing_else_changes():
    counts = sparse.csr_matrix(COUNTS)
    thinned = thin(counts)
    assert thinned.dtype == counts.dtype
    assert thinned.data.min() == 1
    assert np.array_equal(counts.toarray(), COUNTS)
    assert np.array_equal(thinned[:, 1:3].toarray(), COUNTS[:, 1:3])
    kept = thinned.toarray().reshape(-1, 3, 4).sum(axis=0) / COUNTS.reshape(-1, 3, 4).sum(axis=0)
    assert kept[:, 3] == pytest.approx(np.exp([-1, -0.5, 0]), abs=0.01)
    assert kept[:, 0] == pytest.approx(np.exp([-0.6, 0, -0.3]), abs=0.01)


def test_normalised_values_are_refused():
    with pytest.raises(InputError, match="raw counts"):
        thin(sparse.csr_matrix(np.log1p(COUNTS)))
