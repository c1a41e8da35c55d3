"""How donors' genotypes covary. Permutations take donors as exchangeable, which relatives and ancestries are not."""

from dataclasses import dataclass

import numpy as np

_MOST_AXES = 8
_LEAST_AXIS_SHARE = 0.02
"""An axis of ancestry has this share of the genotypes' variance, over and above an average direction's."""
_SPLITTING_AXES = 3
_SMALLEST_GROUP = 5


@dataclass(frozen=True)
class GenotypeCovariance:
    """identity * I + kinship * K + axes diag(along_axes) axes', for the model's K."""

    axes: np.ndarray
    """Donors x axes of ancestry, orthonormal and centred. Most studies of one population have none."""
    along_axes: np.ndarray
    identity: float = 1.0
    kinship: float = 0.0
    matrix: np.ndarray | None = None
    """K itself, for a model whose bases are made without it."""

    @classmethod
    def of_exchangeable(cls, n_donors: int) -> "GenotypeCovariance":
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


def _best_split(places: np.ndarray) -> tuple[float, float]:
    """The best cut of donors' `places` along an axis: the sum of squares between its two sides, and where it lies."""
    ascending, n = np.sort(places), len(places)
    n_lower = np.arange(_SMALLEST_GROUP, n - _SMALLEST_GROUP + 1)
    if len(n_lower) == 0:
        return 0.0, np.inf
    between = np.cumsum(ascending - ascending.mean())[n_lower - 1] ** 2 * n / (n_lower * (n - n_lower))
    return between.max(), ascending[n_lower[between.argmax()] - 1]


@dataclass(frozen=True)
class SeenCovariance:
    """Of standardised variants from all over the genome."""

    products: np.ndarray | None
    """Donors x donors, with a mean eigenvalue of 1. None if the variants are too few to tell anything."""
    axes: np.ndarray
    variances: np.ndarray


def seen_covariance(dosages: np.ndarray, *, one_locus: bool = False) -> SeenCovariance:
    """In `one_locus`, ancestry cannot be told from LD, and no axes are sought."""
    n_variants, n_donors = dosages.shape
    no_axes = np.empty((n_donors, 0)), np.empty(0)
    if n_variants < n_donors // 4:
        return SeenCovariance(None, *no_axes)
    centred = dosages - dosages.mean(axis=1, keepdims=True, dtype=np.float64)
    centred *= np.sqrt((n_donors - 1) / n_variants / np.einsum("ij,ij->i", centred, centred))[:, None]
    return SeenCovariance(centred.T @ centred, *(no_axes if one_locus else _axes_of_ancestry(centred)))


def fit_genotype_covariance(
    seen: SeenCovariance, kinship: np.ndarray | None, *, least_eigenvalue: float = 0.0
) -> GenotypeCovariance:
    """A noisy or wrong kinship gets little weight.

    `least_eigenvalue` is a lower bound on the kinship's: that much of the identity may be taken out of it again.
    """
    axes, variances, n_donors = seen.axes, seen.variances, len(seen.axes)
    if seen.products is None:
        return GenotypeCovariance.of_exchangeable(n_donors)
    if kinship is None:
        identity = (n_donors - 1 - variances.sum()) / (n_donors - 1 - len(variances))
        return GenotypeCovariance(axes, variances - identity, identity)

    removed = np.column_stack([np.full(n_donors, n_donors**-0.5), axes])
    related_part = kinship - removed @ (removed.T @ kinship)
    related_part -= (related_part @ removed) @ removed.T
    predictors = np.stack([related_part, np.eye(n_donors) - removed @ removed.T]).reshape(2, -1)
    related, identity = np.linalg.lstsq(predictors @ predictors.T, predictors @ seen.products.ravel())[0]
    related = max(related, 0)
    identity = max(identity, -related * least_eigenvalue)
    explained = identity + related * np.einsum("ik,ik->k", axes, kinship @ axes)
    return GenotypeCovariance(axes, np.maximum(variances - explained, 0), identity, related)


def _axes_of_ancestry(centred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Outlying eigenvectors of centred' centred, whose mean eigenvalue is 1, and their eigenvalues.

    Ancestry that is found in one half of the genome shows in the other. Blocks of LD, which may hold eQTLs, do not.
    """
    least = 1 + max(1, _LEAST_AXIS_SHARE * centred.shape[1])
    vectors, variances = _leading_axes(centred)
    halves = np.array_split(centred, 2)
    outlying = np.minimum(*(2 * np.square(half @ vectors).sum(axis=0) for half in halves)) > least
    if outlying.any():
        # Each half judges the part of an axis that the other half's own axes span.
        for seen, unseen in (halves, halves[::-1]):
            own = _leading_axes(seen)[0]
            outlying &= 2 * np.square(unseen @ own @ (own.T @ vectors)).sum(axis=0) > least
    return vectors[:, outlying], variances[outlying]


def _leading_axes(centred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A few power steps find those that stand out."""
    n_donors = centred.shape[1]
    vectors = np.random.default_rng(0).normal(size=(n_donors, min(_MOST_AXES, n_donors // 4)))
    for _ in range(6):
        vectors = np.linalg.qr(centred.T @ (centred @ vectors))[0]
    projected = centred @ vectors
    variances, rotation = np.linalg.eigh(projected.T @ projected)
    return vectors @ rotation, variances
