"""Products with a basis's rotation R that are made once, and not for each gene.

A gene's weights 1 / (1 + ratio * l) are, to ten digits, a mix of one or two dozen modes that serve every ratio. What
is linear in the weights is computed for each mode and then mixed, so a gene's cost does not grow with D^2 C.
"""

from collections.abc import Callable
from functools import wraps
from threading import RLock
from typing import Any

import numpy as np

from cellqtl.association.simd import tiled

_LEFT_OUT = 1e-11
_MOST_COLUMNS_PER_DONOR = 2
"""Keeps the modes' tables to about the size of R."""


def _once(make: Callable[["Modes"], np.ndarray]) -> Callable[["Modes"], np.ndarray]:
    """`functools.cached_property` makes threads wait for other objects' values, or from Python 3.12 repeat the work."""

    @wraps(make)
    def get(modes: "Modes") -> np.ndarray:
        with modes.lock:
            if make not in modes.made:
                modes.made[make] = make(modes)
        return modes.made[make]

    return get


class Modes:
    """`covariates` are rotated donor means, X. `weights` are always a row for each gene or ratio."""

    def __init__(self, rotation: np.ndarray, covariates: np.ndarray, possible_weights: np.ndarray) -> None:
        self.rotation, self.covariates = rotation, covariates
        scaled = possible_weights / np.linalg.norm(possible_weights, axis=1, keepdims=True)
        vectors, sizes, _ = np.linalg.svd(scaled.T, full_matrices=False)
        self.vectors = np.ascontiguousarray(vectors.T[sizes > _LEFT_OUT])
        self.tabulated = len(self.vectors) * covariates.shape[1] <= _MOST_COLUMNS_PER_DONOR * len(rotation)
        self.lock = RLock()
        self.made: dict[Any, np.ndarray] = {}

    def crossed(self, weights: np.ndarray, rotated: np.ndarray, n_covariates: int) -> np.ndarray:
        """X' diag(weights) times a matrix: weights x leading covariates x its columns."""
        by_mode = weighted_products(self.vectors, self.covariates[:, :n_covariates], rotated)
        return self._mix(weights, by_mode)

    def covariates_at_donors(self, weights: np.ndarray) -> np.ndarray:
        """R diag(weights) X, as weights x covariates x donors."""
        return self._mix(weights, self._at_donors()) if self.tabulated else self._to_donors(weights)

    def covariates_returned(self, weights: np.ndarray) -> np.ndarray:
        """R' R diag(weights) X, in the same shape."""
        if self.tabulated:
            return self._mix(weights, self._returned())
        return _times(self._to_donors(weights), self.rotation)

    def traces(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of R diag(weights) R' and of its square."""
        mixes, (*of_square, own) = weights @ self.vectors.T, self._traces()
        return mixes @ own, (mixes @ of_square * mixes).sum(axis=-1)

    @_once
    def genotype_rotation(self) -> np.ndarray:
        """R with centred columns, so that it rotates centred genotypes, as single-precision tiles."""
        return tiled(self.rotation - self.rotation.mean(axis=0), np.float32)

    def _mix(self, weights: np.ndarray, by_mode: np.ndarray) -> np.ndarray:
        return np.tensordot(weights @ self.vectors.T, by_mode, 1)

    def _to_donors(self, weights: np.ndarray) -> np.ndarray:
        return _times(weights[:, None, :] * self.covariates.T, self.rotation.T)

    @_once
    def _at_donors(self) -> np.ndarray:
        return self._to_donors(self.vectors)

    @_once
    def _returned(self) -> np.ndarray:
        return _times(self._at_donors(), self.rotation)

    @_once
    def _traces(self) -> np.ndarray:
        gram = self.rotation.T @ self.rotation
        own = self.vectors @ gram.diagonal()
        return np.vstack([self.vectors @ np.square(gram, out=gram) @ self.vectors.T, own])


def weighted_products(weights: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """left' diag(w) right, for each row w of the weights."""
    return _times(weights[:, None, :] * np.ascontiguousarray(left.T), right)


def _times(stack: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """In one product, so that the matrix is read once."""
    return (stack.reshape(-1, len(matrix)) @ matrix).reshape(*stack.shape[:2], -1)
