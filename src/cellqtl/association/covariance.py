"""The covariances that the mixed model chooses among, diagonalised once for all genes.

For N samples of D donors, with Z mapping donors to samples,

    V = u S + (1 - u) I + ratio * Z K Z'

K is the kinship and S is diag(1 / cells) or diag(1 / reads), each scaled to a mean diagonal of 1. For a fixed
sampling share u, V splits into contrasts within donors, which the ratio does not touch, and D weighted donor means,
which one D x D eigendecomposition makes independent at every ratio. So the cost grows with donors, not samples.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from operator import call

import numpy as np
from scipy import linalg

from cellqtl.association.modes import Modes, weighted_products
from cellqtl.jit import kernel

N_SAMPLING_SHARES = 11
LOG_RATIOS = np.arange(-9.0, 9.25, 0.5)
"""Where the likelihood is evaluated, as the log of the ratio times the mean eigenvalue. It is interpolated between."""
_SAMPLE_EFFECTS = np.append(0, np.geomspace(0.1, 100, N_SAMPLING_SHARES - 1))
"""For a model of cells: the variance of a sample's own effect, over that which its cells give an average mean."""
_ROUNDING = 1e-5
"""A kinship written with six digits has negative eigenvalues of up to this size, which harm nothing."""
_IDENTITY_SHARES = (0.99, 0.9, 0.75, 0.6, 0.4, 0.2, 0.0)


@dataclass(frozen=True)
class Design:
    """What all genes of one cell type share."""

    donor_of_sample: np.ndarray
    """Ascending donor numbers; every donor from 0 to D - 1 has a sample."""
    covariates: np.ndarray
    """N x C, orthonormal, spanning the intercept."""
    donor_effect: bool = False
    kinship: np.ndarray | None = None
    """D x D covariance of the donor effect; None for independent donors."""
    sampling_variance: np.ndarray | None = None
    """Per sample, in any unit."""
    n_cells: int | None = None
    """In a model of cells, their number. The phenotypes are then their means, and `sampling_variance` is 1 / cells."""
    identity_share: float = 0.0
    """How much of `kinship` is the identity, beyond what all of the cell type's bases have."""

    @property
    def n_donors(self) -> int:
        return int(self.donor_of_sample[-1]) + 1

    @property
    def scaled_sampling(self) -> np.ndarray:
        """The diagonal of S."""
        if self.sampling_variance is None:
            return np.ones(len(self.donor_of_sample))
        return self.sampling_variance / self.sampling_variance.mean()

    def sum_by_donor(self, by_sample: np.ndarray) -> np.ndarray:
        """Z' times a vector or matrix."""
        return np.add.reduceat(by_sample, np.searchsorted(self.donor_of_sample, np.arange(self.n_donors)))


class Basis:
    """V at one sampling share, in coordinates where it is diagonal: Z' V^-1 Z = R diag(1 / (1 + ratio * l)) R'."""

    def __init__(
        self, design: Design, sampling_share: float, *, ratios: np.ndarray | None = None, rough: bool = False
    ) -> None:
        """`ratios` replace the grid. A `rough` basis has six digits and takes half the time."""
        self.design = design
        self.sampling_share = sampling_share
        noise = sampling_share * design.scaled_sampling + 1 - sampling_share
        self.precision = 1 / noise
        self.donor_precision = design.sum_by_donor(self.precision)
        self.rotation: np.ndarray | None = None
        """R, or None where it is the diagonal matrix of the roots of `donor_precision`."""
        self.eigenvalues = self.donor_precision
        if design.kinship is not None:
            root = np.sqrt(self.donor_precision)[:, None]
            weighted = root * design.kinship * root.T
            eigenvalues, eigenvectors = _single_eigh(weighted.astype(np.float32)) if rough else np.linalg.eigh(weighted)
            self.eigenvalues = np.maximum(eigenvalues, 0, dtype=np.float64)
            self.rotation = root * eigenvectors
        self.ratios = np.zeros(1) if ratios is None else ratios
        # With one sample a donor, an effect of independent donors is the residual itself, unless that is the cells'.
        distinct = design.kinship is not None or len(noise) > design.n_donors or design.n_cells is not None
        if ratios is None and design.donor_effect and distinct:
            self.ratios = np.append(0, np.exp(LOG_RATIOS) / self.eigenvalues.mean())

        self.covariates_between, self.covariates_within = self.split(design.covariates)
        self.gram_within = self.covariates_within.T @ self.covariates_within
        self.weights = self.weights_at(self.ratios[:, None])
        self.modes: Modes | None = None
        if self.rotation is not None:
            between_grid = np.sqrt(self.ratios[1:] * self.ratios[:-1])
            possible = self.weights_at(np.append(self.ratios, between_grid)[:, None])
            self.modes = Modes(self.rotation, self.covariates_between, possible)
        self.whiteners = _whiteners(self.gram_within + self.crossed(self.covariates_between))
        self.log_det_covariance = np.log(noise).sum() - np.log(self.weights).sum(axis=1)

    def leading(self, n_covariates: int) -> "Basis":
        """The basis for the first covariates alone. A Cholesky factor's corner is that of the matrix's corner."""
        nested, kept = copy(self), slice(n_covariates)
        nested.design = replace(self.design, covariates=self.design.covariates[:, kept])
        nested.covariates_between = self.covariates_between[:, kept]
        nested.covariates_within = self.covariates_within[:, kept]
        nested.gram_within, nested.whiteners = self.gram_within[kept, kept], self.whiteners[:, kept, kept]
        return nested

    @property
    def log_det_gram(self) -> np.ndarray:
        """Of X' V^-1 X, at each ratio."""
        return -2 * np.log(np.diagonal(self.whiteners, axis1=1, axis2=2)).sum(axis=1)

    def split(self, by_sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The columns as rotated donor means (D rows) and as whitened contrasts within donors (N rows, or none)."""
        precision = self.precision[:, None]
        means = self.design.sum_by_donor(precision * by_sample) / self.donor_precision[:, None]
        if len(by_sample) == len(means):
            return self.rotate(means), by_sample[:0]
        return self.rotate(means), np.sqrt(precision) * (by_sample - means[self.design.donor_of_sample])

    def rotate(self, by_donor: np.ndarray) -> np.ndarray:
        """R' times a matrix."""
        if self.rotation is None:
            return np.sqrt(self.donor_precision)[:, None] * by_donor
        return (by_donor.T @ self.rotation).T

    def to_donors(self, rotated: np.ndarray) -> np.ndarray:
        """R times a matrix."""
        return self.rotate(rotated) if self.rotation is None else self.rotation @ rotated

    def weights_at(self, ratio: float | np.ndarray) -> np.ndarray:
        """The inverse variances of the rotated donor means."""
        return 1 / (1 + ratio * self.eigenvalues)

    def whitener(self, weights: np.ndarray) -> np.ndarray:
        """The inverse of the Cholesky factor of X' V^-1 X."""
        return _whiteners(self.gram_within + (self.covariates_between.T * weights) @ self.covariates_between)

    def crossed(self, between: np.ndarray) -> np.ndarray:
        """The donor means' part of X' V^-1 times these columns, at each ratio."""
        if self.modes is None:
            return weighted_products(self.weights, self.covariates_between, between)
        return self.modes.crossed(self.weights, between, self.covariates_between.shape[1])

    def traces(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The traces of Z' V^-1 Z and of its square, for each row of weights."""
        if self.modes is not None:
            return self.modes.traces(weights)
        diagonal = weights * self.donor_precision
        return diagonal.sum(axis=-1), np.square(diagonal).sum(axis=-1)


@kernel
def _single_eigh(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """NumPy would compute in double precision, and SciPy would keep other threads waiting."""
    return np.linalg.eigh(matrix)


def _whiteners(grams: np.ndarray) -> np.ndarray:
    return np.linalg.inv(np.linalg.cholesky(grams))


def genes_by_basis(bases: Iterable[Basis]) -> dict[Basis, list[int]]:
    """The numbers of the genes that chose each basis."""
    genes = defaultdict(list)
    for gene, basis in enumerate(bases):
        genes[basis].append(gene)
    return genes


def build_bases(design: Design, *, apply: Callable[..., Iterable[Basis]] = map) -> list[Basis]:
    """A basis for each sampling share, from 0 up. `apply` may be a thread pool's `map`."""
    return list(apply(call, basis_makers(design)))


def basis_makers(design: Design) -> list[Callable[[], Basis]]:
    if design.n_cells is None:
        return [partial(Basis, design, share) for share in sampling_shares(design.scaled_sampling)]
    if len(design.donor_of_sample) > design.n_donors:
        return [partial(Basis, design, share) for share in 1 / (1 + _SAMPLE_EFFECTS)]
    # A model of cells with one sample a donor has no sample effect. Its bases differ in the donors' covariance.
    if (kinship := design.kinship) is None:
        return [partial(Basis, design, 1.0)]
    mixes = [replace(design, kinship=mixed_kinship(kinship, share), identity_share=share) for share in _IDENTITY_SHARES]
    return [partial(Basis, mix, 1.0) for mix in mixes]


def mixed_kinship(kinship: np.ndarray, independent_share: float) -> np.ndarray:
    return (1 - independent_share) * kinship + independent_share * np.eye(len(kinship))


def sampling_shares(sampling: np.ndarray) -> np.ndarray:
    """Shares from 0 to 1 whose steps change the samples' weights equally.

    Even steps would be too coarse near 1 where cell numbers are very unequal.
    """
    if np.ptp(sampling) < 1e-9:
        return np.zeros(1)
    fine = 1 - np.linspace(1, 0, 201) ** 3
    log_noise = np.log(fine[:, None] * sampling + 1 - fine[:, None])
    travelled = np.concatenate([[0], np.cumsum(np.diff(log_noise, axis=0).std(axis=1))])
    return np.interp(np.linspace(0, travelled[-1], N_SAMPLING_SHARES), travelled, fine)


def scaled_kinship(kinship: np.ndarray, donor_of_sample: np.ndarray) -> np.ndarray:
    """The kinship with negative eigenvalues set to 0 and a mean diagonal of 1 over samples."""
    clipped = kinship
    try:  # which is ten times as quick as the search
        np.linalg.cholesky(kinship + _ROUNDING * kinship.diagonal().mean() * np.eye(len(kinship)))
    except np.linalg.LinAlgError:
        negative, eigenvectors = linalg.eigh(kinship, subset_by_value=(-np.inf, 0))
        clipped = kinship - (eigenvectors * negative) @ eigenvectors.T
    scaled = clipped / clipped.diagonal()[donor_of_sample].mean()
    # A centred kinship has no variance along the intercept. That direction tells nothing, as the intercept is fitted,
    # but maximum likelihood would grow without bound on it as the residual variance goes to 0.
    return scaled + max(1 / len(scaled) - scaled.mean(), 0)
