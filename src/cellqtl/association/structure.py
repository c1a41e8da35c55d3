"""How donors' genotypes covary. Permutations take donors as exchangeable, which relatives and ancestries are not."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.typing import DTypeLike

from cellqtl.association.covariance import KinshipMatrix

_MOST_AXES = 8
_LEAST_AXIS_SHARE = 0.02
"""An axis of ancestry has this share of the genotypes' variance, over and above an average direction's."""
_SPLITTING_AXES = 3
"""How many leading axes of ancestry are used to group the donors. Each cuts one group in two."""
_SMALLEST_GROUP = 5
_ENOUGH_VARIANTS = 1000
_VARIANTS_AT_A_TIME = 128


@dataclass(frozen=True)
class GenotypeCovariance:
    """The covariance of a variant's genotypes among donors, for the mixed model's kinship K:

    identity * I + kinship * K + axes diag(along_axes) axes'
    """

    axes: np.ndarray
    """Donors x axes of ancestry, orthonormal and centred. Most studies of one population have none."""
    along_axes: np.ndarray
    """The variance along each axis that the other two terms leave."""
    identity: float = 1.0
    kinship: float = 0.0
    matrix: "KinshipMatrix | None" = None
    """K itself, for a model whose bases are made without it."""

    @classmethod
    def of_exchangeable(cls, n_donors: int) -> "GenotypeCovariance":
        """The covariance of unrelated donors of one ancestry."""
        return cls(np.empty((n_donors, 0)), np.empty(0))

    def ancestry_groups(self) -> np.ndarray:
        """Each donor's group of similar ancestry, as a number.

        All donors start in one group. Each leading axis then cuts in two the group that it separates best.
        """
        groups = np.zeros(len(self.axes), np.intp)
        for axis in self.axes.T[::-1][:_SPLITTING_AXES]:
            splits = [_best_split(axis[groups == group]) for group in range(groups.max() + 1)]
            group = int(np.argmax([between for between, _ in splits]))
            groups[(groups == group) & (axis > splits[group][1])] = groups.max() + 1
        return groups


def _best_split(coordinates: np.ndarray) -> tuple[float, float]:
    """The best cut of donors along an axis: the sum of squares between its two sides, and where it lies."""
    ascending, n = np.sort(coordinates), len(coordinates)
    n_lower = np.arange(_SMALLEST_GROUP, n - _SMALLEST_GROUP + 1)
    if len(n_lower) == 0:
        return 0.0, np.inf
    between = np.cumsum(ascending - ascending.mean())[n_lower - 1] ** 2 * n / (n_lower * (n - n_lower))
    return between.max(), ascending[n_lower[between.argmax()] - 1]


@dataclass(frozen=True)
class SampleCovariance:
    """The sample covariance among donors of standardised variants from all over the genome."""

    centred: np.ndarray | None
    """Variants x donors. centred' centred has a mean eigenvalue of 1. None if the variants are too few to tell."""
    axes: np.ndarray
    """Donors x axes of ancestry: the outlying eigenvectors of that product, with the leading one last."""
    variances: np.ndarray
    """The axes' eigenvalues."""


def sample_covariance(dosages: np.ndarray, *, one_locus: bool = False) -> SampleCovariance:
    """The donors' sample covariance, and the axes of ancestry in it.

    Parameters
    ----------
    dosages : (variants, donors)
        In the genome's order, without missing values. Every variant varies.
    one_locus
        Whether all variants lie close together. Ancestry then cannot be told from LD, and no axes are sought.
    """
    n_variants, n_donors = dosages.shape
    no_axes = np.empty((n_donors, 0)), np.empty(0)
    if n_variants < min(n_donors // 4, _ENOUGH_VARIANTS):
        return SampleCovariance(None, *no_axes)
    centred = dosages - dosages.mean(axis=1, keepdims=True, dtype=np.float64)
    centred *= np.sqrt((n_donors - 1) / n_variants / np.einsum("ij,ij->i", centred, centred))[:, None]
    if one_locus:
        return SampleCovariance(centred, *no_axes)
    least_variance = 1 + max(1, _LEAST_AXIS_SHARE * n_donors)
    return SampleCovariance(centred, *axes_of_ancestry(centred, least_variance=least_variance, most=_MOST_AXES))


def fit_genotype_covariance(
    seen: SampleCovariance, kinship: "KinshipMatrix | None", *, least_eigenvalue: float = 0.0
) -> GenotypeCovariance:
    """Fit the donors' sample covariance as a sum of the identity, the kinship and axes of ancestry, by least squares.

    A noisy or wrong kinship gets little weight.

    Parameters
    ----------
    seen
        From `sample_covariance`.
    kinship : (donors, donors) or None
        The mixed model's K.
    least_eigenvalue
        A lower bound on K's eigenvalues. The identity's weight may be negative as far as that allows.

    Returns
    -------
    The fitted covariance; that of exchangeable donors if too few variants were seen.
    """
    axes, variances, n_donors = seen.axes, seen.variances, len(seen.axes)
    if seen.centred is None:
        return GenotypeCovariance.of_exchangeable(n_donors)
    if kinship is None:
        identity = (n_donors - 1 - variances.sum()) / (n_donors - 1 - len(variances))
        return GenotypeCovariance(axes, variances - identity, identity)

    # Regress the sample covariance on the kinship and the identity, with the mean and the axes projected out of both.
    removed = np.column_stack([np.full(n_donors, n_donors**-0.5), axes])
    kinship_removed, seen_removed = kinship @ removed, seen.centred @ removed
    among_removed, n_left = removed.T @ kinship_removed, n_donors - removed.shape[1]
    kinship_trace = kinship.trace() - among_removed.trace()
    kinship_squares = (kinship * kinship).sum() - 2 * np.square(kinship_removed).sum() + np.square(among_removed).sum()
    seen_trace = np.vdot(seen.centred, seen.centred) - np.square(seen_removed).sum()
    crossed = sum(np.vdot(block @ kinship, block) for block in np.array_split(seen.centred, 16))
    crossed += np.vdot(seen_removed @ among_removed - 2 * seen.centred @ kinship_removed, seen_removed)
    gram = [[kinship_squares, kinship_trace], [kinship_trace, n_left]]
    related, identity = np.linalg.lstsq(gram, [crossed, seen_trace], rcond=1e-12)[0]
    related = max(related, 0)
    identity = max(identity, -related * least_eigenvalue)
    explained = identity + related * np.einsum("ik,ik->k", axes, kinship @ axes)
    return GenotypeCovariance(axes, np.maximum(variances - explained, 0), identity, related)


def axes_of_ancestry(centred: np.ndarray, *, least_variance: float, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Outlying eigenvectors of centred' centred, whose mean eigenvalue is 1, and their eigenvalues, ascending.

    Ancestry that is found in one half of the genome shows in the other. Blocks of LD, which may hold eQTLs, do not.
    The search is in the precision of `centred`. What it finds is computed in double precision, since an analysis on
    another kind of processor must make the run's model again.
    """
    vectors, variances = _leading_axes(centred, most, centred.dtype)
    halves = np.array_split(centred, 2)
    outlying = np.minimum(*(2 * np.square(half @ vectors).sum(axis=0) for half in halves)) > least_variance
    if outlying.any():
        # An axis must also stand out in each half when it is estimated from the other half alone.
        for training, held_out in (halves, halves[::-1]):
            half_axes = _leading_axes(training, most, centred.dtype)[0]
            outlying &= 2 * np.square(held_out @ half_axes @ (half_axes.T @ vectors)).sum(axis=0) > least_variance
    if outlying.any() and centred.dtype != np.float64:
        vectors, variances = _leading_axes(centred, most, np.float64)
    return vectors[:, outlying], variances[outlying]


def _leading_axes(centred: np.ndarray, most: int, precision: DTypeLike) -> tuple[np.ndarray, np.ndarray]:
    """The leading eigenvectors and eigenvalues of centred' centred, ascending, by a few steps of subspace iteration."""
    n_donors = centred.shape[1]
    blocks = [centred] if centred.dtype == precision else in_small_blocks(centred)

    def times(vectors: np.ndarray) -> np.ndarray:
        converted = (block.astype(precision, copy=False) for block in blocks)
        return reduce(np.add, (block.T @ (block @ vectors) for block in converted))

    vectors = np.random.default_rng(0).normal(size=(n_donors, min(most, n_donors // 4))).astype(precision)
    for _ in range(6):
        vectors = np.linalg.qr(times(vectors))[0]
    projected = np.vstack([block @ vectors for block in blocks])
    variances, rotation = np.linalg.eigh(projected.T @ projected)
    return vectors @ rotation, variances


def in_small_blocks(by_variant: np.ndarray) -> list[np.ndarray]:
    """Views of a few rows each, whose copies in double precision take little memory."""
    return np.array_split(by_variant, 1 + len(by_variant) // _VARIANTS_AT_A_TIME)
