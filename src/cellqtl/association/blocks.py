"""The rotation of a kinship that is zero between families. It is sparse too, so all costs are linear in donors."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components


class FamilyRotation:
    """A basis's R and eigenvalues, from one small eigendecomposition for each family.

    Parameters
    ----------
    kinship : (D, D)
        Its connected components are the families.
    root : (D,)
        The roots of the donors' precisions.
    """

    def __init__(self, kinship: sparse.csr_array, root: np.ndarray) -> None:
        self.eigenvalues = np.empty(len(root))
        blocks, pairs = [], []
        for members in families_by_size(kinship):
            rows, columns = np.broadcast_arrays(members[:, :, None], members[:, None, :])
            weighted = root[rows] * kinship[rows.ravel(), columns.ravel()].reshape(rows.shape) * root[columns]
            eigenvalues, vectors = np.linalg.eigh(weighted)
            self.eigenvalues[members] = np.maximum(eigenvalues, 0)
            blocks.append(((root[rows] * vectors).ravel(), rows.ravel(), columns.ravel()))
            pairs.append(np.stack([rows[rows < columns], columns[rows < columns]]))
        values, rows, columns = map(np.concatenate, zip(*blocks, strict=True))
        self.matrix = rotation = sparse.csr_array((values, (rows, columns)))
        self.transposed = rotation.T.tocsr()
        self.pairs = np.hstack(pairs)
        """2 x pairs: the donors of each pair within a family."""
        first, second = self.pairs
        self._to_entries = sparse.vstack([rotation * rotation, rotation[first] * rotation[second]], format="csr")

    def entries(self, weights: np.ndarray) -> np.ndarray:
        """R diag(weights) R' for each row of weights: its diagonal, and then its entries for the `pairs`."""
        return (self._to_entries @ weights.T).T


def families_by_size(kinship: sparse.csr_array) -> Iterator[np.ndarray]:
    """For each size of family, the donors of all such families, as families x members."""
    family = connected_components(kinship, directed=False)[1]
    in_order = np.argsort(family, kind="stable")
    sizes = np.bincount(family)[family[in_order]]
    return (in_order[sizes == size].reshape(-1, size) for size in np.unique(sizes))
