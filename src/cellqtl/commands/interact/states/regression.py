"""Weighted regressions of donors' values, such as their slopes along a state, on each of many variants."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cellqtl.association.clustered import Clusters
from cellqtl.association.region import RegionGenotypes
from cellqtl.association.simd import tiled

_RATIOS = np.array([0, 0.1, 0.3, 1, 3, 10, 30])
"""The variances of donors' own slopes that are tried, relative to the sampling variance of an average donor."""
_ALIASED = 1e-4
"""A variant is not tested if the covariates leave less than this share of its sum of squares."""
_MOST_LEVERAGE = 0.99
_FREEDOM_FOR_FIXED_VARIANCES = 100
"""With fewer spare donors, the covariates mix their residuals so much that each draw needs its own variances."""


class Region:
    """A gene batch's distinct genotypes, by the minor allele, in the forms that the regressions multiply."""

    def __init__(self, genotypes: RegionGenotypes, clusters: Clusters) -> None:
        self.genotypes, self.family_of_donor = genotypes, clusters.by_family.of_sample
        self.n_families, sizes = len(clusters.families), np.bincount(self.family_of_donor)
        self.relatives = np.flatnonzero(sizes[self.family_of_donor] > 1)
        self.sum_by_family = clusters.sums[sizes > 1][:, self.relatives].astype(np.float32)
        dosages = genotypes.dosages[genotypes.variant_of_row]
        self.of_relatives = np.ascontiguousarray(dosages[:, self.relatives].T)
        self.squares = np.square(dosages, out=dosages)

    def product(self, table: np.ndarray, rows: range) -> np.ndarray:
        """These rows' dosages times a table of donors x columns."""
        return self.genotypes.product(tiled(table, np.float32), rows)[:, : table.shape[1]]

    def dosages(self, rows: Sequence[int]) -> np.ndarray:
        return self.genotypes.dosages[self.genotypes.variant_of_row[rows]].astype(np.float64)


def donor_weights(scores: np.ndarray, information: np.ndarray) -> np.ndarray:
    """The inverse variances of the values `scores / information`, which is 0 without information.

    A variance is proportional to 1 / information + the variance of donors' own values, whose ratio is fitted.
    """
    is_informative = information > 1e-6 * information.max()
    known, values = information[is_informative], scores[is_informative] / information[is_informative]
    candidates = known / (1 + np.outer(_RATIOS / known.mean(), known))
    means = candidates @ values / candidates.sum(axis=1)
    squares = (candidates * np.square(values - means[:, None])).sum(axis=1)
    deviances = len(known) * np.log(squares + 1e-300) - np.log(candidates).sum(axis=1)
    weights = np.zeros(len(scores))
    weights[is_informative] = candidates[deviances.argmin()]
    return weights / weights.mean()


@dataclass(frozen=True)
class VariantScores:
    """The score tests of a range of rows of a `Region`."""

    scores: np.ndarray
    clustered: np.ndarray
    pooled: np.ndarray
    """The scores' two variances. This one is infinite where the covariates explain the variant."""

    @property
    def variances(self) -> np.ndarray:
        return np.maximum(self.clustered, self.pooled)

    @property
    def z(self) -> np.ndarray:
        return self.scores / np.sqrt(self.variances)


class Regression:
    """Donors' values, with their weights and covariates. Arrays have the donors first, and are weighted.

    A variant's variance is the larger of two: one clustered by family, which holds whatever the donors' own variances,
    and a pooled one, since the first may be small by chance with few carriers.
    """

    def __init__(self, scores: np.ndarray, information: np.ndarray, covariates: np.ndarray) -> None:
        self.roots = np.sqrt(donor_weights(scores, information))
        weighted = self.roots[:, None] * covariates
        sizes, directions = np.linalg.eigh(weighted.T @ weighted)
        is_spanned = sizes > 1e-9 * sizes[-1]
        self.basis = weighted @ (directions[:, is_spanned] / np.sqrt(sizes[is_spanned]))
        self.freedom = np.count_nonzero(self.roots) - self.basis.shape[1]
        self.residuals = self.residuals_of(np.divide(scores, information, np.zeros(len(scores)), where=self.roots > 0))

    def residuals_of(self, values: np.ndarray) -> np.ndarray:
        """What the covariates leave of these values, once they are weighted."""
        return self.without_covariates(self.roots * values)

    def without_covariates(self, weighted: np.ndarray) -> np.ndarray:
        return weighted - self.basis @ (self.basis.T @ weighted)

    @cached_property
    def _leverage_adjustment(self) -> np.ndarray:
        """Gives the residuals back the variance that the covariates took from them."""
        return (1 - np.square(self.basis).sum(axis=1).clip(max=_MOST_LEVERAGE)) ** -0.5

    def scan(self, region: Region, rows: range) -> VariantScores:
        """Test each row. The genotypes' residuals are never formed, except those of relatives."""
        adjusted, basis, roots = self.residuals * self._leverage_adjustment, self.basis, self.roots[:, None]
        by_variance = adjusted[:, None] ** 2 * basis
        products = region.product(roots * np.column_stack([self.residuals, basis, by_variance]), rows)
        scores, (loadings, variance_loadings) = products[:, 0], np.split(products[:, 1:], 2, axis=1)
        weights = np.column_stack([self.roots**2, (self.roots * adjusted) ** 2]).astype(np.float32)
        total_squares, clustered = (region.squares[rows.start : rows.stop] @ weights).T

        squares = total_squares - _row_dots(loadings, loadings)
        clustered += _row_dots(loadings, loadings @ (basis.T @ by_variance).astype(np.float32) - 2 * variance_loadings)
        if len(relatives := region.relatives):
            by_donor = region.of_relatives[:, rows.start : rows.stop] * roots[relatives].astype(np.float32)
            by_donor -= basis[relatives].astype(np.float32) @ loadings.T
            by_donor *= adjusted[relatives, None].astype(np.float32)
            by_family = region.sum_by_family @ by_donor
            clustered += _row_dots(by_family.T, by_family.T) - _row_dots(by_donor.T, by_donor.T)
        pooled = squares * (self.residuals @ self.residuals / self.freedom)
        is_testable = (squares > _ALIASED * total_squares) & (pooled > 0)
        return VariantScores(scores.astype(np.float64), clustered, np.where(is_testable, pooled, np.inf))

    def flipped_z2(self, region: Region, rows: range, scan: VariantScores, signs: np.ndarray) -> np.ndarray:
        """Rows x draws: z^2 if each donor's residual had the sign in `signs`, which is donors x draws."""
        adjustment, basis = self._leverage_adjustment.astype(np.float32), self.basis.astype(np.float32)
        flipped = signs * (self.residuals.astype(np.float32) * adjustment)[:, None]
        flipped -= basis @ (basis.T @ flipped)
        flipped *= np.float32(np.linalg.norm(self.residuals)) / np.linalg.norm(flipped, axis=0).clip(min=1e-30)
        z2 = region.product(flipped * self.roots.astype(np.float32)[:, None], rows)
        np.square(z2, out=z2)
        if self.freedom >= _FREEDOM_FOR_FIXED_VARIANCES:
            z2 *= (1 / scan.variances).astype(np.float32)[:, None]
            return z2
        genotypes = self.without_covariates(self.roots[:, None] * region.dosages(rows).T)
        shares = np.square(genotypes.T * adjustment)
        shares *= (scan.clustered / (shares @ self.residuals**2).clip(min=1e-30))[:, None]
        z2 /= np.maximum(shares.astype(np.float32) @ np.square(flipped), scan.pooled.astype(np.float32)[:, None])
        return z2

    def estimate(self, dosages: np.ndarray, family_of_donor: np.ndarray) -> tuple[float, float]:
        """The change of the values for each copy of one variant's allele, and its standard error."""
        genotypes = self.residuals_of(dosages)
        squares = genotypes @ genotypes
        if not squares > _ALIASED * np.square(self.roots * dosages).sum():
            return np.nan, np.nan
        effect = genotypes @ self.residuals / squares
        left = self.residuals - effect * genotypes
        clustered = np.square(np.bincount(family_of_donor, genotypes * left * self._leverage_adjustment)).sum()
        return effect, np.sqrt(max(clustered, squares * (left @ left) / (self.freedom - 1))) / squares


def _row_dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", left, right)
