"""Products with a basis's rotation R that are computed once, and not for each gene.

At any ratio, the weights 1 / (1 + ratio * l) are to ten digits a linear combination of the same one or two dozen
singular vectors. Whatever is linear in the weights is computed for each of those vectors and then combined. So a gene's
cost does not grow with D^2 C, for D donors and C covariates.
"""

from collections.abc import Callable
from functools import wraps
from threading import RLock

import numpy as np

from cellqtl.association.simd import tiled

_LEFT_OUT = 1e-11
"""Singular vectors with a smaller singular value are left out."""
_MOST_COLUMNS_PER_DONOR = 2
"""Products with the covariates are stored for each vector only if that takes about as little memory as R does."""


def _once(compute: Callable[["LowRankWeights"], np.ndarray]) -> Callable[["LowRankWeights"], np.ndarray]:
    """Cache a method's result, under the lock of its object.

    `functools.cached_property` makes threads wait for other objects' values, or from Python 3.12 repeat the work.
    """

    @wraps(compute)
    def get(low_rank: "LowRankWeights") -> np.ndarray:
        with low_rank.lock:
            if compute not in low_rank.computed:
                low_rank.computed[compute] = compute(low_rank)
        return low_rank.computed[compute]

    return get


class LowRankWeights:
    """The products of one basis's singular vectors with its full R. Methods take `weights` as genes or ratios x D.

    Parameters
    ----------
    rotation : (D, D)
        The basis's R.
    covariates : (D, C)
        X, as rotated donor means.
    vectors : (vectors, D)
        From `singular_vectors`.
    """

    def __init__(self, rotation: np.ndarray, covariates: np.ndarray, vectors: np.ndarray) -> None:
        self.rotation, self.covariates, self.vectors = rotation, covariates, vectors
        self.tabulated = len(self.vectors) * covariates.shape[1] <= _MOST_COLUMNS_PER_DONOR * len(rotation)
        self.lock = RLock()
        self.computed: dict[object, np.ndarray] = {}

    def covariates_at_donors(self, weights: np.ndarray) -> np.ndarray:
        """R diag(weights) X, as weights x covariates x donors."""
        return self._combine(weights, self._at_donors()) if self.tabulated else self._to_donors(weights)

    def covariates_rotated_back(self, weights: np.ndarray) -> np.ndarray:
        """R' R diag(weights) X, as weights x covariates x donors."""
        if self.tabulated:
            return self._combine(weights, self._rotated_back())
        return _times(self._to_donors(weights), self.rotation)

    def traces(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The traces of R diag(weights) R' and of its square."""
        coefficients, traces = weights @ self.vectors.T, self._traces()
        return coefficients @ traces[-1], (coefficients @ traces[:-1] * coefficients).sum(axis=-1)

    @_once
    def genotype_rotation(self) -> np.ndarray:
        """R with centred columns, so that it rotates centred genotypes, as single-precision tiles."""
        return tiled(self.rotation - self.rotation.mean(axis=0), np.float32)

    def _combine(self, weights: np.ndarray, by_vector: np.ndarray) -> np.ndarray:
        """For each row of weights, the combination of what was computed for each singular vector."""
        return np.tensordot(weights @ self.vectors.T, by_vector, 1)

    def _to_donors(self, weights: np.ndarray) -> np.ndarray:
        return _times(weights[:, None, :] * self.covariates.T, self.rotation.T)

    @_once
    def _at_donors(self) -> np.ndarray:
        return self._to_donors(self.vectors)

    @_once
    def _rotated_back(self) -> np.ndarray:
        return _times(self._at_donors(), self.rotation)

    @_once
    def _traces(self) -> np.ndarray:
        """With M_i = R diag(vector i) R': the matrix of tr(M_i M_j), and under it a row of tr(M_i)."""
        gram = self.rotation.T @ self.rotation
        single_traces = self.vectors @ gram.diagonal()
        return np.vstack([self.vectors @ np.square(gram, out=gram) @ self.vectors.T, single_traces])


def singular_vectors(possible_weights: np.ndarray) -> np.ndarray:
    """Orthonormal rows that span the weights (ratios x D) of a grid that covers every ratio that a gene can have."""
    scaled = possible_weights / np.linalg.norm(possible_weights, axis=1, keepdims=True)
    if len(scaled) == 1:
        return scaled
    vectors, singular_values, _ = np.linalg.svd(scaled.T, full_matrices=False)
    return np.ascontiguousarray(vectors.T[singular_values > _LEFT_OUT])


def weighted_products(weights: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """left' diag(w) right, for each row w of the weights."""
    return _times(weights[:, None, :] * np.ascontiguousarray(left.T), right)


def _times(stack: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Each matrix of a stack times another matrix. It is one product, so that the other matrix is read once."""
    return (stack.reshape(-1, len(matrix)) @ matrix).reshape(*stack.shape[:2], -1)
