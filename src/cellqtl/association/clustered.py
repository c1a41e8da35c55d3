"""Least squares with standard errors clustered by family, and the CR2 correction of Bell and McCaffrey (2002).

A donor without relatives is a family. A clustered variance comes from the residuals of the families that carry the
allele. With few carriers those may be small by chance, and with one they are always 0. So each estimate also gets a
pooled variance, which takes the carriers to be as noisy as all the samples, and the larger of the two is used.

A lone carrier is a family without which little or nothing would be known of an estimate.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse, special

from cellqtl.precision import SMALLEST_P

ALIASED = 1e-5
"""A column is aliased if its residual on the other columns is less than this share of its length."""
_POOLED_FREEDOM = 4
"""The degrees of freedom that the pooled error adds. They are few because real residuals have the tails of such a t."""
_MOST_CORRELATION = 0.99
_LONE_VARIANCE_RISE = 9
"""A family is a lone carrier if leaving it out adds this many times the variance. An outlier there could give t > 3."""
_LEAST_HIDDEN_SHARE = 1e-3
"""A family is also a lone carrier if this share of the variance shows in no residual. Less is rounding."""


class Blocks:
    """The layout of a block-diagonal matrix over samples, with a block for the samples of each label."""

    def __init__(self, labels: np.ndarray) -> None:
        self.labels, self.of_sample, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        order, starts = np.argsort(labels, kind="stable"), sizes.cumsum() - sizes
        self._groups = [order[starts[sizes == size, None] + np.arange(size)] for size in np.unique(sizes)]
        """For each size of block, the samples as blocks x size."""
        entries = [np.broadcast_arrays(samples[:, :, None], samples[:, None]) for samples in self._groups]
        rows, columns = (np.concatenate(side, axis=None) for side in zip(*entries, strict=True))
        self._layout = sparse.csr_array((np.arange(len(rows)), (rows, columns)))
        """Each entry's position among the flattened blocks of all groups."""

    def inverse_root(self, blocks_of: Callable[[np.ndarray], np.ndarray]) -> sparse.csr_array:
        """The symmetric inverse square root of such a matrix, with 0 in the directions where it is singular.

        `blocks_of` takes the samples of equally large blocks (blocks x size), and returns blocks x size x size.
        """
        roots = []
        for samples in self._groups:
            blocks = blocks_of(samples)
            values, vectors = np.linalg.eigh(blocks) if samples.shape[1] > 1 else (blocks[:, 0], np.ones_like(blocks))
            scales = np.where(values > 1e-8, np.maximum(values, 1e-8) ** -0.5, 0)
            roots.append((vectors * scales[:, None]) @ vectors.mT)
        layout = self._layout
        return sparse.csr_array((np.concatenate(roots, axis=None)[layout.data], layout.indices, layout.indptr))


class Clusters:
    """Which samples share a donor, and which a family.

    Parameters
    ----------
    donor_of_sample, family_of_sample : (samples,)
        Any labels. Without families, each donor is one.

    Attributes
    ----------
    donors, families
        The distinct labels, sorted.
    donor_of_sample : (samples,)
        Each sample's position in `donors`.
    sums : (families, samples)
        Multiplying by it sums over each family's samples.
    """

    def __init__(self, donor_of_sample: np.ndarray, family_of_sample: np.ndarray | None = None) -> None:
        self.by_donor = Blocks(donor_of_sample)
        self.by_family = self.by_donor if family_of_sample is None else Blocks(family_of_sample)
        self.donors, self.donor_of_sample = self.by_donor.labels, self.by_donor.of_sample
        self.families, n_samples = self.by_family.labels, len(donor_of_sample)
        self.sums = sparse.csr_array((np.ones(n_samples), (self.by_family.of_sample, np.arange(n_samples))))

    def leverage_adjustment(self, basis: np.ndarray) -> sparse.csr_array:
        """CR2's (I - H)^(-1/2) within each family, where H projects on the orthonormal columns of `basis`.

        It gives the residuals back the variance that fitting those columns took from them.
        """
        return self.by_family.inverse_root(lambda rows: np.eye(rows.shape[1]) - basis[rows] @ basis[rows].mT)


@dataclass(frozen=True)
class Estimates:
    """Some coefficients of a regression, with what their standard errors and tests need."""

    values: np.ndarray
    influence: np.ndarray
    """Families x estimates: each family's contribution to the error. Cross-products give the clustered covariance."""
    pooled: np.ndarray
    """Families x estimates x estimates: the covariance of a family's contribution, were it as noisy as the others."""
    degrees_of_freedom: np.ndarray
    has_lone_carrier: np.ndarray
    """Whether little or nothing would be known of each estimate without one of the families."""

    @property
    def se(self) -> np.ndarray:
        """The larger of each estimate's clustered and pooled standard errors."""
        return self.sums(np.eye(len(self.values)))[1]

    def sums(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Weighted sums of the estimates, one for each row of `weights`, each with the larger standard error."""
        clustered = np.square(self.influence @ weights.T).sum(axis=0)
        pooled = np.einsum("ij,jk,ik->i", weights, self.pooled.sum(axis=0), weights)
        return weights @ self.values, np.sqrt(np.maximum(clustered, pooled))

    def p_value(self, tested: slice) -> float:
        """The p-value of the Wald test that the `tested` estimates are all 0.

        A lone carrier cannot be told from an outlier, and any of F families is as likely as another to be the most
        extreme. So estimates with a lone carrier make the p-value of the rest at most F times smaller.
        """
        numbers = np.arange(len(self.values))[tested]
        others = numbers[~self.has_lone_carrier[numbers]]
        p_of_others = self._wald_p(others) if len(others) else 1.0
        return max(self._wald_p(numbers), p_of_others / len(self.influence), SMALLEST_P)

    def _wald_p(self, numbers: np.ndarray) -> float:
        """An F test of these estimates. Each direction among them has the larger of its two variances."""
        influence, pooled = self.influence[:, numbers], self.pooled.sum(axis=0)[np.ix_(numbers, numbers)]
        ratios, directions = linalg.eigh(influence.T @ influence, pooled)
        mean_square = np.mean(np.square(self.values[numbers] @ directions) / np.maximum(ratios, 1))
        freedom = 1 / np.mean(1 / self.degrees_of_freedom[numbers])
        # By chance, a few carriers may be the most extreme of F families, so the p-value is at least F^-carriers.
        n_carriers = max(freedom - _POOLED_FREEDOM, 1.0)
        return max(special.fdtrc(len(numbers), freedom, mean_square), len(influence) ** -n_carriers)


def identified(design: np.ndarray, n_last: int) -> bool:
    """Whether the last `n_last` coefficients can be estimated: no column is aliased, and residuals are left."""
    if len(design) <= design.shape[1] + 1:
        return False
    residual_norms = np.abs(np.diagonal(np.linalg.qr(design, mode="r")))
    return bool((residual_norms > ALIASED * np.linalg.norm(design, axis=0))[-n_last:].all())


def clustered_fit(
    design: np.ndarray, response: np.ndarray, clusters: Clusters, n_last: int, noise_columns: np.ndarray
) -> Estimates:
    """Least squares for response = design x coefficients + noise, which may be correlated within families.

    Parameters
    ----------
    design : (samples, columns)
    response : (samples,)
        Both already whitened by a working covariance.
    clusters
        The samples' donors and families.
    n_last
        How many of the design's last columns to report. They must be `identified`.
    noise_columns : (samples, any number)
        The pooled variance may rise linearly with these. They span the intercept.

    Returns
    -------
    The last `n_last` coefficients, with CR2 variances and Satterthwaite's degrees of freedom (Bell and McCaffrey 2002).
    """
    basis, triangle = np.linalg.qr(design)
    contrasts = np.linalg.solve(triangle[-n_last:, -n_last:], basis[:, -n_last:].T).T
    adjustment = clusters.leverage_adjustment(basis)
    adjusted = adjustment @ contrasts
    residuals = response - basis @ (basis.T @ response)
    sd = _pooled_sd(residuals, basis, noise_columns)
    pooled = _pooled_covariances(contrasts * sd[:, None], adjustment @ residuals / sd, clusters)
    support = [_support(contrasts[:, k], adjusted[:, k], basis, clusters) for k in range(n_last)]
    clustered_freedom, has_lone_carrier = map(np.array, zip(*support, strict=True))
    most_freedom = min(len(clusters.families) - 1, len(design) - design.shape[1])
    freedom = np.minimum(clustered_freedom + _POOLED_FREEDOM, most_freedom)
    influence = clusters.sums @ (adjusted * residuals[:, None])
    return Estimates(response @ contrasts, influence, pooled, freedom, has_lone_carrier)


def _pooled_sd(residuals: np.ndarray, basis: np.ndarray, noise_columns: np.ndarray) -> np.ndarray:
    """Each sample's standard deviation: that of all samples, or its trend in the noise columns if this is larger."""
    freedom = 1 - np.square(basis).sum(axis=1)  # 1 - leverage
    axes = np.linalg.qr(noise_columns)[0]
    trend = np.linalg.lstsq((axes.T * freedom) @ axes, axes.T @ residuals**2, rcond=ALIASED)[0]
    return np.sqrt(np.maximum(axes @ trend, residuals @ residuals / freedom.sum()))


def _pooled_covariances(contrasts: np.ndarray, residuals: np.ndarray, clusters: Clusters) -> np.ndarray:
    """The covariance of each family's contribution to the contrasts, for unit noise correlated as the residuals are."""
    donor, family = clusters.donor_of_sample, clusters.by_family.of_sample
    # Sums over pairs of samples, and their numbers: a sample with itself, within a donor, and between relatives.
    levels = np.arange(len(donor)), donor, family
    products = np.diff([np.square(np.bincount(level, residuals)).sum() for level in levels], prepend=0)
    n_pairs = np.diff([np.square(np.bincount(level)).sum() for level in levels], prepend=0)
    covariances = products / np.maximum(n_pairs, 1)
    r_relatives = np.clip(covariances[2] / covariances[0], 0, _MOST_CORRELATION)
    r_donor = np.clip(covariances[1] / covariances[0], r_relatives, _MOST_CORRELATION)
    correlated = np.zeros_like(contrasts)
    for level, share in zip(levels, (1 - r_donor, r_donor - r_relatives, r_relatives), strict=True):
        correlated += share * np.column_stack([np.bincount(level, column)[level] for column in contrasts.T])
    by_sample = contrasts[:, :, None] * correlated[:, None]
    return (clusters.sums @ by_sample.reshape(len(by_sample), -1)).reshape(-1, *by_sample.shape[1:])


def _support(contrast: np.ndarray, adjusted: np.ndarray, basis: np.ndarray, clusters: Clusters) -> tuple[float, bool]:
    """Satterthwaite's degrees of freedom of the clustered variance, and whether the estimate has a lone carrier.

    A family with leverage 1 has no residual. The variance so hidden counts as one more term.
    """
    rises = clusters.sums @ adjusted**2  # what leaving each family out would add to the variance
    fitted = clusters.sums @ (adjusted[:, None] * basis)
    lost, variance = np.square(fitted).sum(axis=1), contrast @ contrast
    hidden = variance - (rises - lost).sum()
    freedom = variance**2 / (rises @ rises - 2 * rises @ lost + np.square(fitted.T @ fitted).sum() + hidden**2)
    return freedom, hidden > _LEAST_HIDDEN_SHARE * variance or rises.max() > _LONE_VARIANCE_RISE * variance
