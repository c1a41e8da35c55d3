"""Least squares whose errors are clustered by family, with the small-sample corrections of Bell and McCaffrey (2002).

A donor without relatives is a family. A clustered error comes from the residuals of the families that carry the
estimate. Those of a few carriers may be small by chance, and that of a lone carrier is always 0. So an error is never
less than the pooled one, which takes the carriers to be as noisy as all the samples.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse, special

from cellqtl.precision import SMALLEST_P

ALIASED = 1e-5
"""A column says nothing of its own if the others leave less than this share of its length."""
_POOLED_FREEDOM = 4
"""The degrees of freedom that the pooled error adds. They are few because real residuals have the tails of such a t."""
_MOST_CORRELATED = 0.99
_LONE_RISE = 9
"""A family is a lone carrier if leaving it out adds this many times the variance. An outlier there could give t > 3."""
_LEAST_UNSEEN = 1e-3
"""Of the variance. Less is rounding."""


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
    """Families x estimates: each family's part in the error. Its cross-products are the clustered covariances."""
    pooled: np.ndarray
    """Families x estimates x estimates: the covariance of that part, if the family is as noisy as the others."""
    degrees_of_freedom: np.ndarray
    has_lone_carrier: np.ndarray
    """Whether little or nothing would be known of each estimate without one of the families."""

    @property
    def se(self) -> np.ndarray:
        clustered = np.square(self.influence).sum(axis=0)
        return np.sqrt(np.maximum(clustered, self.pooled.sum(axis=0).diagonal()))

    def p_value(self, tested: slice) -> float:
        """That these estimates are all 0.

        A lone carrier cannot be told from an outlier, and each family is as likely as any to lie furthest out. So it
        makes the p-value of the other estimates no more than that many times smaller.
        """
        numbers = np.arange(len(self.values))[tested]
        others = numbers[~self.has_lone_carrier[numbers]]
        p_of_others = self._wald_p(others) if len(others) else 1.0
        return max(self._wald_p(numbers), p_of_others / len(self.influence), SMALLEST_P)

    def _wald_p(self, numbers: np.ndarray) -> float:
        """Each direction among these estimates has the larger of its two variances."""
        influence, pooled = self.influence[:, numbers], self.pooled.sum(axis=0)[np.ix_(numbers, numbers)]
        ratios, directions = linalg.eigh(influence.T @ influence, pooled)
        mean_square = np.mean(np.square(self.values[numbers] @ directions) / np.maximum(ratios, 1))
        freedom = 1 / np.mean(1 / self.degrees_of_freedom[numbers])
        # Two or three carriers, too, are now and then the outliers.
        n_carriers = max(freedom - _POOLED_FREEDOM, 1.0)
        return max(special.fdtrc(len(numbers), freedom, mean_square), len(influence) ** -n_carriers)


def identified(design: np.ndarray, n_last: int) -> bool:
    """Whether the last columns each add something to those before them."""
    if len(design) <= design.shape[1] + 1:
        return False
    own = np.abs(np.diagonal(np.linalg.qr(design, mode="r")))
    return bool((own > ALIASED * np.linalg.norm(design, axis=0))[-n_last:].all())


def clustered_fit(
    design: np.ndarray, response: np.ndarray, clusters: Clusters, n_last: int, noise_columns: np.ndarray
) -> Estimates:
    """The coefficients of the design's last columns, for whitened data.

    The pooled variance may rise with the `noise_columns`, which span the intercept.
    """
    basis, triangle = np.linalg.qr(design)
    contrasts = np.linalg.solve(triangle[-n_last:, -n_last:], basis[:, -n_last:].T).T
    unshrinking = clusters.unshrinking(basis)
    adjusted = unshrinking @ contrasts
    residuals = response - basis @ (basis.T @ response)
    spreads = _pooled_spreads(residuals, basis, noise_columns)
    pooled = _pooled_covariances(contrasts * spreads[:, None], unshrinking @ residuals / spreads, clusters)
    own_freedom, lone = zip(
        *(_support(contrasts[:, k], adjusted[:, k], basis, clusters) for k in range(n_last)), strict=True
    )
    most_freedom = min(len(clusters.families) - 1, len(design) - design.shape[1])
    freedom = np.minimum(np.add(own_freedom, _POOLED_FREEDOM), most_freedom)
    influence = clusters.sums @ (adjusted * residuals[:, None])
    return Estimates(response @ contrasts, influence, pooled, freedom, np.array(lone))


def _pooled_spreads(residuals: np.ndarray, basis: np.ndarray, noise_columns: np.ndarray) -> np.ndarray:
    """Each sample's standard deviation: that of all samples, or that of the samples like it if this is larger."""
    unfitted_shares = 1 - np.square(basis).sum(axis=1)
    axes = np.linalg.qr(noise_columns)[0]
    trend = np.linalg.lstsq((axes.T * unfitted_shares) @ axes, axes.T @ residuals**2, rcond=ALIASED)[0]
    return np.sqrt(np.maximum(axes @ trend, residuals @ residuals / unfitted_shares.sum()))


def _pooled_covariances(contrasts: np.ndarray, residuals: np.ndarray, clusters: Clusters) -> np.ndarray:
    """Of each family's part in the contrasts, for noise of variance 1 that is correlated as the residuals are."""
    donor, family = clusters.donor_of_sample, clusters.by_family.of_sample
    # Sums over pairs of samples, and their numbers: a sample with itself, within a donor, and between relatives.
    levels = np.arange(len(donor)), donor, family
    products = np.diff([np.square(np.bincount(level, residuals)).sum() for level in levels], prepend=0)
    n_pairs = np.diff([np.square(np.bincount(level)).sum() for level in levels], prepend=0)
    covariances = products / np.maximum(n_pairs, 1)
    of_relatives = np.clip(covariances[2] / covariances[0], 0, _MOST_CORRELATED)
    of_donor = np.clip(covariances[1] / covariances[0], of_relatives, _MOST_CORRELATED)
    shared = np.zeros_like(contrasts)
    for level, share in zip(levels, (1 - of_donor, of_donor - of_relatives, of_relatives), strict=True):
        shared += share * np.column_stack([np.bincount(level, column)[level] for column in contrasts.T])
    parts = contrasts[:, :, None] * shared[:, None]
    return (clusters.sums @ parts.reshape(len(parts), -1)).reshape(-1, *parts.shape[1:])


def _support(contrast: np.ndarray, adjusted: np.ndarray, basis: np.ndarray, clusters: Clusters) -> tuple[float, bool]:
    """Satterthwaite's degrees of freedom of the clustered variance, and whether the estimate rests on one family.

    The variance that no residual shows, which is that of a family with leverage 1, counts as one more part.
    """
    own, fitted = clusters.sums @ adjusted**2, clusters.sums @ (adjusted[:, None] * basis)
    lost, variance = np.square(fitted).sum(axis=1), contrast @ contrast
    unseen = variance - (own - lost).sum()
    freedom = variance**2 / (own @ own - 2 * own @ lost + np.square(fitted.T @ fitted).sum() + unseen**2)
    # Leaving a family out adds its `own` to the variance.
    return freedom, unseen > _LEAST_UNSEEN * variance or own.max() > _LONE_RISE * variance
