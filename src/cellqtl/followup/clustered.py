"""Least squares whose errors are clustered by family, with the small-sample corrections of Bell and McCaffrey (2002).

Nothing is assumed of the noise but that families are independent. A donor without relatives is a family.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from cellqtl.precision import SMALLEST_P

ALIASED = 1e-5
"""A column says nothing of its own if the others leave less than this share of its length."""


class Blocks:
    """The samples that share a label."""

    def __init__(self, labels: np.ndarray) -> None:
        self.labels, self.of_sample, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        order, starts = np.argsort(labels, kind="stable"), sizes.cumsum() - sizes
        self._groups = [order[starts[sizes == size, None] + np.arange(size)] for size in np.unique(sizes)]
        places = [np.broadcast_arrays(samples[:, :, None], samples[:, None]) for samples in self._groups]
        rows, columns = (np.concatenate(side, axis=None) for side in zip(*places, strict=True))
        self._layout = sparse.csr_array((np.arange(len(rows)), (rows, columns)))
        """Where each entry is among those of the groups' blocks."""

    def inverse_root(self, blocks_of: Callable[[np.ndarray], np.ndarray]) -> sparse.csr_array:
        """Of a block-diagonal matrix. `blocks_of` gets the samples of equally large blocks, a row for each."""
        parts = []
        for samples in self._groups:
            values, vectors = np.linalg.eigh(blocks_of(samples))
            scales = np.where(values > 1e-8, np.maximum(values, 1e-8) ** -0.5, 0)
            parts.append((vectors * scales[:, None]) @ vectors.swapaxes(1, 2))
        layout = self._layout
        return sparse.csr_array((np.concatenate(parts, axis=None)[layout.data], layout.indices, layout.indptr))


class Clusters:
    def __init__(self, donor_of_sample: np.ndarray, family_of_sample: np.ndarray | None = None) -> None:
        self.by_donor = Blocks(donor_of_sample)
        self.by_family = self.by_donor if family_of_sample is None else Blocks(family_of_sample)
        self.donors, self.donor_of_sample = self.by_donor.labels, self.by_donor.of_sample
        self.families, n_samples = self.by_family.labels, len(donor_of_sample)
        self.sums = sparse.csr_array((np.ones(n_samples), (self.by_family.of_sample, np.arange(n_samples))))
        """Families x samples."""

    def unshrinking(self, basis: np.ndarray) -> sparse.csr_array:
        """What gives each family's residuals back the variance that fitting these orthonormal columns took."""
        return self.by_family.inverse_root(
            lambda rows: np.eye(rows.shape[1]) - basis[rows] @ basis[rows].swapaxes(1, 2)
        )


@dataclass(frozen=True)
class Estimates:
    values: np.ndarray
    influence: np.ndarray
    """Families x estimates: each family's part in the error. Its cross-products are the covariances."""
    degrees_of_freedom: np.ndarray

    @property
    def se(self) -> np.ndarray:
        return np.linalg.norm(self.influence, axis=0)

    def p_value(self, tested: slice) -> float:
        """Hotelling's test that these estimates are all 0; NaN if too few donors carry them."""
        values, influence, freedom = self.values[tested], self.influence[:, tested], self.degrees_of_freedom[tested]
        spare = len(freedom) / (1 / freedom).sum() - len(values) + 1
        if not spare > 0 or np.linalg.matrix_rank(influence) < len(values):
            return np.nan
        wald = values @ np.linalg.solve(influence.T @ influence, values)
        return max(
            special.fdtrc(len(values), spare, wald * spare / (spare + len(values) - 1) / len(values)), SMALLEST_P
        )


def identified(design: np.ndarray, n_last: int) -> bool:
    """Whether the last columns each add something to those before them."""
    if len(design) <= design.shape[1] + 1:
        return False
    own = np.abs(np.diagonal(np.linalg.qr(design, mode="r")))
    return bool((own > ALIASED * np.linalg.norm(design, axis=0))[-n_last:].all())


def clustered_fit(design: np.ndarray, response: np.ndarray, clusters: Clusters, n_last: int) -> Estimates:
    """The coefficients of the design's last columns, for whitened data."""
    basis, triangle = np.linalg.qr(design)
    contrasts = np.linalg.solve(triangle[-n_last:, -n_last:], basis[:, -n_last:].T).T
    adjusted = clusters.unshrinking(basis) @ contrasts
    residuals = response - basis @ (basis.T @ response)
    freedom = []
    for column in adjusted.T:
        own, fitted = clusters.sums @ column**2, clusters.sums @ (column[:, None] * basis)
        lost = np.square(fitted).sum(axis=1)
        freedom.append((own - lost).sum() ** 2 / (own @ own - 2 * own @ lost + np.square(fitted.T @ fitted).sum()))
    return Estimates(response @ contrasts, clusters.sums @ (adjusted * residuals[:, None]), np.array(freedom))
