"""SCeQTL's test: a zero-inflated negative binomial for one gene's counts, without offset or covariates.

    P(y) = pi [y = 0] + (1 - pi) NB(y; mu, theta)        ln mu = b0 + b1 g        logit pi = c0 + c1 g

Part "mean" tests b1 (SCeQTL's type 1), "zeros" c1 (type 0) and "both" the two at once (type 2). The p-values treat
cells as independent, so they overstate the evidence where donors differ; permuting `donor_scores` does not.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import chdtrc, expit, gammaln

from cellqtl.association.zinb.likelihood import LOG_SIZE, MEAN, MEAN_SLOPE, N_PARAMETERS, ZEROS, ZEROS_SLOPE
from cellqtl.association.zinb.newton import fit_models, maximise
from cellqtl.errors import InputError, examples

Part = Literal["mean", "zeros", "both"]

MIN_NONZERO_CELLS = 4
_FREE_IN_NULL = {
    "mean": np.array([MEAN, ZEROS, ZEROS_SLOPE, LOG_SIZE]),
    "zeros": np.array([MEAN, MEAN_SLOPE, ZEROS, LOG_SIZE]),
    "both": np.array([MEAN, ZEROS, LOG_SIZE]),
}


@dataclass(frozen=True)
class Histograms:
    """`cells[donor, k]` cells have the count `values[k]`. The values rise from 0."""

    values: np.ndarray
    cells: np.ndarray

    def donor_sums(self) -> np.ndarray:
        """A row per donor: cells with a zero, cells with a count, and the sum of counts."""
        sums = [self.cells[:, 0], self.cells[:, 1:].sum(axis=1), self.cells @ self.values]
        return np.column_stack(sums).astype(np.float64)


@dataclass(frozen=True)
class VariantFits:
    """An entry per variant, all NaN where the fit failed or every cell has the same genotype.

    `beta` is b1, or for part "zeros" c1, which is positive where the allele adds zeros. If it is infinite or
    undetermined, it and `se` are NaN while the test stands. `estimates` (b0, b1, c0, c1, ln theta) and
    `log_likelihood` are the full model's; a large number stands for a parameter on its boundary.
    """

    statistic: np.ndarray
    p: np.ndarray
    beta: np.ndarray
    se: np.ndarray
    estimates: np.ndarray
    log_likelihood: np.ndarray

    @property
    def failed(self) -> np.ndarray:
        return np.isnan(self.p)


def count_histograms(
    counts: np.ndarray,
    donor_of_cell: np.ndarray,
    n_donors: int,
    cells_per_donor: np.ndarray | None = None,
) -> Histograms | None:
    """One gene's counts by donor, or None if too few cells express it.

    With `cells_per_donor`, cells that are not listed count as zeros. SCeQTL's rule against outlying cells is not
    applied, as it removes the carriers of the strongest eQTLs.
    """
    invalid = ~np.isfinite(counts) | (counts < 0) | (counts != np.round(counts))
    if invalid.any():
        raise InputError(
            f"The zero-inflated model needs whole, non-negative counts, but found {examples(counts[invalid])}. "
            "Give it the raw counts."
        )
    listed = np.bincount(donor_of_cell, minlength=n_donors)
    if cells_per_donor is None:
        cells_per_donor = listed
    if len(listed) != n_donors or (listed > cells_per_donor).any():
        raise ValueError("There are more donors, or more cells of a donor, than stated.")
    expressed = counts > 0
    positive, donors = counts[expressed].astype(np.int64), donor_of_cell[expressed].astype(np.int64)
    if len(positive) < MIN_NONZERO_CELLS:
        return None
    zeros = cells_per_donor - np.bincount(donors, minlength=n_donors)
    values, column = np.unique(positive, return_inverse=True)
    cells = np.bincount(donors * len(values) + column, minlength=n_donors * len(values)).reshape(n_donors, -1)
    return Histograms(np.append(0, values), np.column_stack([zeros, cells]).astype(np.int64))


def fit_variants(histograms: Histograms, calls: np.ndarray, part: Part) -> VariantFits:
    """Likelihood-ratio tests for variants x donors genotypes, which are rounded to 0, 1 or 2 and none missing."""
    genotypes = np.rint(calls)
    if not ((genotypes >= 0) & (genotypes <= 2)).all():
        raise ValueError("Genotypes must lie between 0 and 2, with missing ones filled in.")
    sums, pooled = histograms.donor_sums(), histograms.cells.sum(axis=0)
    classes = np.stack([(genotypes == genotype) @ sums for genotype in range(3)], axis=1)
    # Variants in perfect LD have the same sums, and are fitted once.
    distinct, of_variant = np.unique(classes.reshape(-1, 9), axis=0, return_inverse=True)
    classes, of_variant = distinct.reshape(-1, 3, 3), of_variant.ravel()
    free, slope = _FREE_IN_NULL[part], ZEROS_SLOPE if part == "zeros" else MEAN_SLOPE
    start = _fit_without_genotype(histograms)
    estimates, full, null, se = fit_models(classes, histograms.values, pooled, start, free, slope)
    failed = np.isnan(full - null) | (classes.any(axis=2).sum(axis=1) < 2)
    estimates[failed] = full[failed] = se[failed] = np.nan
    statistic = np.maximum(2 * (full - null), 0)
    p = np.maximum(chdtrc(N_PARAMETERS - len(free), statistic), np.finfo(np.float64).tiny)
    beta = np.where(np.isnan(se), np.nan, estimates[:, slope])
    # The kernels centre the genotype, so that the two alleles are treated alike.
    estimates[:, [MEAN, ZEROS]] -= estimates[:, [MEAN_SLOPE, ZEROS_SLOPE]]
    full -= pooled @ gammaln(histograms.values + 1)
    return VariantFits(*(column[of_variant] for column in (statistic, p, beta, se, estimates, full)))


def donor_scores(histograms: Histograms, part: Part) -> np.ndarray:
    """Each donor's efficient score r under the model without a genotype; they sum to 0. NaN if that fit failed.

    A cell's score has variance 1, so that (g'r)^2 over the cells' sum of squares of centred g is the score test.
    As in `fit_variants`, the slope that is not tested is a nuisance parameter: for "mean" that leaves the non-zero
    counts' departures from their mean. No one vector carries a test of two slopes, so "both" scores the overall mean
    (1 - pi) mu. It responds to either slope, but not to two that cancel.
    """
    point = _fit_without_genotype(histograms)
    mean, size, sampled = np.exp(point[MEAN]), np.exp(point[LOG_SIZE]), expit(-point[ZEROS])
    zeros, positives, counts = histograms.donor_sums().T
    cells = zeros + positives
    overdispersion = 1 + mean / size
    first_moment, second_moment = sampled * mean, sampled * mean * (overdispersion + mean)
    if part == "both":
        return (counts - cells * counts.sum() / cells.sum()) / np.sqrt(second_moment - first_moment**2)
    log_zero = -size * np.log1p(mean / size)
    detected = -sampled * np.expm1(log_zero)
    # Two independent pieces: how high the non-zero counts are, and how many cells have one.
    level = counts - positives * counts.sum() / positives.sum()
    level_variance = second_moment - first_moment**2 / detected
    if part == "mean":
        return level / np.sqrt(level_variance)
    detection = positives - cells * positives.sum() / cells.sum()
    detection_variance = detected * (expit(point[ZEROS]) + sampled * np.exp(log_zero))
    # A change in mu moves both pieces; this weight cancels it.
    weight = sampled * np.exp(log_zero) * mean / level_variance
    scale = np.sqrt(weight**2 * level_variance + detection_variance)
    return (weight * level - detection) / max(scale, np.finfo(np.float64).tiny)


def _fit_without_genotype(histograms: Histograms) -> np.ndarray:
    classes = np.zeros((3, 3))
    classes[1] = histograms.donor_sums().sum(axis=0)
    point = np.zeros(N_PARAMETERS)
    point[MEAN] = np.log(classes[1, 2] / classes[1, 1])
    height = maximise(point, _FREE_IN_NULL["both"], classes, histograms.values, histograms.cells.sum(axis=0), True)
    return np.full(N_PARAMETERS, np.nan) if np.isnan(height) else point
