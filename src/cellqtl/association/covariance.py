"""The covariances that the mixed model chooses among, diagonalised once for all genes.

For N samples of D donors, with Z mapping donors to samples,

    V = u S + (1 - u) I + ratio * Z K Z'

K is the kinship and S is diag(1 / cells) or diag(1 / reads), each scaled to a mean diagonal of 1. For a fixed
sampling share u, V splits into contrasts within donors, which the ratio does not touch, and D weighted donor means,
which one D x D eigendecomposition makes independent at every ratio. So the cost grows with donors, not samples.
A sparse K needs only one small eigendecomposition for each family.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from operator import call
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from cellqtl.association.low_rank import LowRankWeights, singular_vectors, weighted_products
from cellqtl.jit import kernel

if TYPE_CHECKING:
    from scipy import sparse

    from cellqtl.association.blocks import FamilyRotation

KinshipMatrix: TypeAlias = "np.ndarray | sparse.csr_array"
"""Donors x donors. A sparse one is zero between small families. Most runs have none, and never import its library."""

N_SAMPLING_SHARES = 11
"""How many values of u are tried. Each needs a basis."""
LOG_RATIOS = np.arange(-9.0, 9.25, 0.5)
"""The grid of log(ratio x mean eigenvalue) on which the likelihood is evaluated, and then interpolated."""
_SAMPLE_EFFECTS = np.append(0, np.geomspace(0.1, 100, N_SAMPLING_SHARES - 1))
"""The variances of a sample effect that a model of cells tries, relative to the sampling variance of a mean."""
_ROUNDING = 1e-5
"""A kinship written with six digits has negative eigenvalues of up to this size, which harm nothing."""
_IDENTITY_SHARES = (0.99, 0.9, 0.75, 0.6, 0.4, 0.2, 0.0)
"""The identity's shares in the donors' covariance that a model of cells tries, if each donor has one sample."""


@dataclass(frozen=True)
class Design:
    """The samples, covariates and random effects that all genes of one cell type share."""

    donor_of_sample: np.ndarray
    """Ascending donor numbers; every donor from 0 to D - 1 has a sample."""
    covariates: np.ndarray
    """N x C, orthonormal, spanning the intercept."""
    donor_effect: bool = False
    """Whether V has the term Z K Z'."""
    kinship: "KinshipMatrix | None" = None
    """D x D covariance of the donor effect; None for independent donors."""
    sampling_variance: np.ndarray | None = None
    """Each sample's sampling variance, up to a common factor."""
    n_cells: int | None = None
    """The number of cells, in a model of cells. Phenotypes are then cell means; `sampling_variance` is 1 / cells."""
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
    """V at one sampling share, in coordinates where it is diagonal: Z' V^-1 Z = R diag(1 / (1 + ratio * l)) R'.

    R is the rotation and l are the eigenvalues. Other packages only pass a basis on, and read its `design`.

    Parameters
    ----------
    design
        What the genes share.
    sampling_share
        u, from 0 to 1.
    ratios : (ratios,), optional
        The donor effect's variances to try, relative to the noise. The default is 0 and the grid of `LOG_RATIOS`.
    rough
        Decompose in single precision, which gives six digits in half the time.
    """

    def __init__(
        self, design: Design, sampling_share: float, *, ratios: np.ndarray | None = None, rough: bool = False
    ) -> None:
        self.design = design
        self.sampling_share = sampling_share
        noise = sampling_share * design.scaled_sampling + 1 - sampling_share
        self.precision = 1 / noise
        self.donor_precision = design.sum_by_donor(self.precision)
        self.rotation: np.ndarray | None = None
        """R, for a full kinship."""
        self.families: FamilyRotation | None = None
        """R, for a sparse kinship. Without either, R is the diagonal matrix of the roots of `donor_precision`."""
        self.eigenvalues = self.donor_precision
        root = np.sqrt(self.donor_precision)
        if isinstance(design.kinship, np.ndarray):
            weighted = root[:, None] * design.kinship * root
            eigenvalues, vectors = _float32_eigh(weighted.astype(np.float32)) if rough else np.linalg.eigh(weighted)
            self.eigenvalues = np.maximum(eigenvalues, 0, dtype=np.float64)
            self.rotation = root[:, None] * vectors
        elif design.kinship is not None:
            from cellqtl.association import blocks

            self.families = blocks.FamilyRotation(design.kinship, root)
            self.eigenvalues = self.families.eigenvalues
        self.ratios = np.zeros(1) if ratios is None else ratios
        # With one sample a donor, only a kinship or single cells can tell the donor effect from the residual.
        identifiable = design.kinship is not None or len(noise) > design.n_donors or design.n_cells is not None
        if ratios is None and design.donor_effect and identifiable:
            self.ratios = np.append(0, np.exp(LOG_RATIOS) / self.eigenvalues.mean())

        self.covariates_between, self.covariates_within = self.split(design.covariates)
        self.gram_within = self.covariates_within.T @ self.covariates_within
        self.weights = self.weights_at(self.ratios[:, None])
        between_grid = np.sqrt(self.ratios[1:] * self.ratios[:-1])
        self.vectors = singular_vectors(self.weights_at(np.append(self.ratios, between_grid)[:, None]))
        """The weights at any ratio are a combination of these few rows."""
        self.low_rank: LowRankWeights | None = None
        if self.rotation is not None:
            self.low_rank = LowRankWeights(self.rotation, self.covariates_between, self.vectors)
        self.whiteners = _whiteners(self.gram_within + self.crossed(self.covariates_between))
        self.log_det_covariance = np.log(noise).sum() - np.log(self.weights).sum(axis=1)

    def leading(self, n_covariates: int) -> "Basis":
        """The basis for the first covariates alone, without a new decomposition.

        The upper left corner of a Cholesky factor is the factor of the matrix's corner.
        """
        nested, kept = copy(self), slice(n_covariates)
        nested.design = replace(self.design, covariates=self.design.covariates[:, kept])
        nested.covariates_between = self.covariates_between[:, kept]
        nested.covariates_within = self.covariates_within[:, kept]
        nested.gram_within, nested.whiteners = self.gram_within[kept, kept], self.whiteners[:, kept, kept]
        return nested

    @property
    def log_det_gram(self) -> np.ndarray:
        """The log determinant of X' V^-1 X at each ratio."""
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
        if self.families:
            return self.families.transposed @ by_donor
        if self.rotation is None:
            return np.sqrt(self.donor_precision)[:, None] * by_donor
        return (by_donor.T @ self.rotation).T

    def to_donors(self, rotated: np.ndarray) -> np.ndarray:
        """R times a matrix."""
        if self.families:
            return self.families.matrix @ rotated
        return self.rotate(rotated) if self.rotation is None else self.rotation @ rotated

    def weights_at(self, ratio: float | np.ndarray) -> np.ndarray:
        """The inverse variances of the rotated donor means."""
        return 1 / (1 + ratio * self.eigenvalues)

    def whitener(self, weights: np.ndarray) -> np.ndarray:
        """The inverse of the Cholesky factor of X' V^-1 X."""
        return _whiteners(self.gram_within + (self.covariates_between.T * weights) @ self.covariates_between)

    def crossed(self, between: np.ndarray) -> np.ndarray:
        """The donor means' part of X' V^-1 times these columns, at each ratio."""
        by_vector = weighted_products(self.vectors, self.covariates_between, between)
        return np.tensordot(self.weights @ self.vectors.T, by_vector, 1)

    @property
    def relatives(self) -> np.ndarray:
        """2 x pairs: the donors of each pair that a sparse kinship puts in one family."""
        return self.families.pairs if self.families else np.empty((2, 0), np.intp)

    def entries(self, weights: np.ndarray) -> np.ndarray:
        """Z' V^-1 Z for each row of weights: its diagonal, and then its entries for the `relatives`.

        The other entries are 0, unless a full kinship has a part in V.
        """
        return self.families.entries(weights) if self.families else weights * self.donor_precision

    def traces(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The traces of Z' V^-1 Z and of its square, for each row of weights."""
        if self.low_rank is not None:
            return self.low_rank.traces(weights)
        diagonal, of_relatives = np.split(self.entries(weights), [self.design.n_donors], axis=-1)
        return diagonal.sum(axis=-1), np.square(diagonal).sum(axis=-1) + 2 * np.square(of_relatives).sum(axis=-1)


@kernel
def _float32_eigh(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues (D,) and eigenvectors (D, D) of a symmetric float32 matrix, as `np.linalg.eigh` gives them.

    Outside a kernel, NumPy would compute in double precision, and SciPy would keep other threads waiting.
    """
    return np.linalg.eigh(matrix)


def _whiteners(grams: np.ndarray) -> np.ndarray:
    """The inverse Cholesky factor of each matrix."""
    return np.linalg.inv(np.linalg.cholesky(grams))


def has_variance_components(bases: Sequence[Basis]) -> bool:
    """Whether a gene's fit has more than one covariance to choose from. A linear model's has not."""
    return len(bases) > 1 or len(bases[0].ratios) > 1


def genes_by_basis(bases: Iterable[Basis]) -> dict[Basis, list[int]]:
    """The numbers of the genes that chose each basis."""
    genes = defaultdict(list)
    for gene, basis in enumerate(bases):
        genes[basis].append(gene)
    return genes


def build_bases(design: Design, *, apply: Callable[..., Iterable[Basis]] = map) -> list[Basis]:
    """Diagonalise each covariance that the design's genes can choose.

    Parameters
    ----------
    design
        One cell type's.
    apply
        The built-in `map`, or a thread pool's.

    Returns
    -------
    The bases, in the order in which fits that tie are preferred. For the mixed model, the sampling share rises from 0.
    """
    return list(apply(call, basis_makers(design)))


def basis_makers(design: Design) -> list[Callable[[], Basis]]:
    """A function for each basis of `build_bases` that builds it, so that the caller can schedule the work."""
    if design.n_cells is None:
        return [partial(Basis, design, share) for share in sampling_shares(design.scaled_sampling)]
    if len(design.donor_of_sample) > design.n_donors:
        return [partial(Basis, design, share) for share in 1 / (1 + _SAMPLE_EFFECTS)]
    # A model of cells with one sample a donor has no sample effect. Its bases differ in the donors' covariance.
    if (kinship := design.kinship) is None:
        return [partial(Basis, design, 1.0)]
    mixes = [replace(design, kinship=mixed_kinship(kinship, share), identity_share=share) for share in _IDENTITY_SHARES]
    return [partial(Basis, mix, 1.0) for mix in mixes]


def mixed_kinship(kinship: KinshipMatrix, independent_share: float) -> KinshipMatrix:
    """The D x D kinship, with a share of it replaced by the identity."""
    mixed = (1 - independent_share) * kinship
    donors = np.arange(kinship.shape[0])
    mixed[donors, donors] += independent_share
    return mixed


def sampling_shares(sampling: np.ndarray) -> np.ndarray:
    """The values of u to try, from 0 to 1, in steps that change the samples' weights equally.

    Even steps would be too coarse near 1 where cell numbers are very unequal.

    Parameters
    ----------
    sampling : (N,)
        The diagonal of S.

    Returns
    -------
    (`N_SAMPLING_SHARES`,), or just 0 if all samples have the same sampling variance.
    """
    if np.ptp(sampling) < 1e-9:
        return np.zeros(1)
    fine = 1 - np.linspace(1, 0, 201) ** 3
    log_noise = np.log(fine[:, None] * sampling + 1 - fine[:, None])
    total_change = np.concatenate([[0], np.cumsum(np.diff(log_noise, axis=0).std(axis=1))])
    return np.interp(np.linspace(0, total_change[-1], N_SAMPLING_SHARES), total_change, fine)


def scaled_kinship(kinship: KinshipMatrix, donor_of_sample: np.ndarray) -> KinshipMatrix:
    """The model's K: the kinship with negative eigenvalues set to 0, and a mean diagonal of 1 over samples.

    Parameters
    ----------
    kinship : (D, D)
        Symmetric, on any scale. A sparse one needs no change.
    donor_of_sample : (N,)

    Returns
    -------
    (D, D)
    """
    if not isinstance(kinship, np.ndarray):
        return kinship
    clipped = kinship
    try:  # A Cholesky factorisation rules out negative eigenvalues ten times as quickly as a search for them.
        np.linalg.cholesky(kinship + _ROUNDING * kinship.diagonal().mean() * np.eye(len(kinship)))
    except np.linalg.LinAlgError:
        from scipy import linalg

        negative, eigenvectors = linalg.eigh(kinship, subset_by_value=(-np.inf, 0))
        clipped = kinship - (eigenvectors * negative) @ eigenvectors.T
    scaled = clipped / clipped.diagonal()[donor_of_sample].mean()
    # A centred kinship has no variance along the intercept. That direction tells nothing, as the intercept is fitted,
    # but maximum likelihood would grow without bound on it as the residual variance goes to 0.
    return scaled + max(1 / len(scaled) - scaled.mean(), 0)
