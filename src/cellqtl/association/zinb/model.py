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
    """Each variant's likelihood-ratio test. It is all NaN if the fit failed or the cells share one genotype.

    `beta` is b1, or for part "zeros" c1, which is positive where the allele adds zeros. If it is infinite or
    undetermined, it and `se` are NaN while the test stands. `statistic` is twice the log of the likelihood ratio, and
    `log_likelihood` is the full model's.
    """

    statistic: np.ndarray
    p: np.ndarray
    beta: np.ndarray
    se: np.ndarray
    log_likelihood: np.ndarray


def count_histograms(counts: np.ndarray, donor_of_cell: np.ndarray, cells_per_donor: np.ndarray) -> Histograms | None:
    """Tabulate one gene's counts by donor.

    SCeQTL's rule against outlying cells is not applied, as it removes the carriers of the strongest eQTLs.

    Parameters
    ----------
    counts, donor_of_cell : (listed cells,)
        Each cell's count, a whole number, and its donor's number.
    cells_per_donor : (donors,)
        The cells that are not listed count as zeros.

    Returns
    -------
    The histograms, or None if fewer than `MIN_NONZERO_CELLS` cells express the gene.
    """
    n_donors, expressed = len(cells_per_donor), counts > 0
    positive, donors = counts[expressed].astype(np.int64), donor_of_cell[expressed].astype(np.int64)
    if len(positive) < MIN_NONZERO_CELLS:
        return None
    zeros = cells_per_donor - np.bincount(donors, minlength=n_donors)
    values, column = np.unique(positive, return_inverse=True)
    cells = np.bincount(donors * len(values) + column, minlength=n_donors * len(values)).reshape(n_donors, -1)
    return Histograms(np.append(0, values), np.column_stack([zeros, cells]).astype(np.int64))


def fit_variants(histograms: Histograms, calls: np.ndarray, part: Part) -> VariantFits:
    """Test each variant by the likelihood ratio of the model in this module's header.

    Parameters
    ----------
    histograms
        The gene's counts.
    calls : (variants, donors)
        Dosages without missing values. They are rounded to 0, 1 or 2.
    part
        Which slopes to test.

    Returns
    -------
    Each variant's test and effect.
    """
    genotypes = np.rint(calls)
    sums, pooled = histograms.donor_sums(), histograms.cells.sum(axis=0)
    class_sums = np.stack([(genotypes == genotype) @ sums for genotype in range(3)], axis=1)
    # Variants in perfect LD have the same sums, and are fitted once.
    distinct, of_variant = np.unique(class_sums.reshape(-1, 9), axis=0, return_inverse=True)
    class_sums, of_variant = distinct.reshape(-1, 3, 3), of_variant.ravel()
    free, slope = _FREE_IN_NULL[part], ZEROS_SLOPE if part == "zeros" else MEAN_SLOPE
    start = _fit_without_genotype(histograms)
    estimates, full, null, se = fit_models(class_sums, histograms.values, pooled, start, free, slope)
    failed = np.isnan(full - null) | (class_sums.any(axis=2).sum(axis=1) < 2)
    full[failed] = se[failed] = np.nan
    statistic = np.maximum(2 * (full - null), 0)
    p = np.maximum(chdtrc(N_PARAMETERS - len(free), statistic), np.finfo(np.float64).tiny)
    beta = np.where(np.isnan(se), np.nan, estimates[:, slope])
    full -= pooled @ gammaln(histograms.values + 1)
    return VariantFits(*(column[of_variant] for column in (statistic, p, beta, se, full)))


def donor_scores(histograms: Histograms, part: Part) -> np.ndarray:
    """Each donor's efficient score r under the model without a genotype; they sum to 0. NaN if that fit failed.

    A cell's score has variance 1, so that (g'r)^2 over the cells' sum of squares of centred g is the score test.
    As in `fit_variants`, the slope that is not tested is a nuisance parameter: for "mean" that leaves the non-zero
    counts' departures from their mean. No one vector carries a test of two slopes, so "both" scores the overall mean
    (1 - pi) mu. It responds to either slope, but not to two that cancel.
    """
    point = _fit_without_genotype(histograms)
    mean, size, p_sampled = np.exp(point[MEAN]), np.exp(point[LOG_SIZE]), expit(-point[ZEROS])
    zeros, positives, counts = histograms.donor_sums().T
    cells = zeros + positives
    overdispersion = 1 + mean / size
    first_moment, second_moment = p_sampled * mean, p_sampled * mean * (overdispersion + mean)
    if part == "both":
        return (counts - cells * counts.sum() / cells.sum()) / np.sqrt(second_moment - first_moment**2)
    log_zero = -size * np.log1p(mean / size)
    detected = -p_sampled * np.expm1(log_zero)
    # Two independent pieces: how high the non-zero counts are, and how many cells have one.
    level = counts - positives * counts.sum() / positives.sum()
    level_variance = second_moment - first_moment**2 / detected
    if part == "mean":
        return level / np.sqrt(level_variance)
    detection = positives - cells * positives.sum() / cells.sum()
    detection_variance = detected * (expit(point[ZEROS]) + p_sampled * np.exp(log_zero))
    # A change in mu moves both pieces; this weight cancels it.
    level_weight = p_sampled * np.exp(log_zero) * mean / level_variance
    scale = np.sqrt(level_weight**2 * level_variance + detection_variance)
    return (level_weight * level - detection) / max(scale, np.finfo(np.float64).tiny)


def _fit_without_genotype(histograms: Histograms) -> np.ndarray:
    """The five parameters at their maximum with both slopes at 0; NaN if the fit failed."""
    class_sums = np.zeros((3, 3))
    class_sums[1] = histograms.donor_sums().sum(axis=0)
    point = np.zeros(N_PARAMETERS)
    point[MEAN] = np.log(class_sums[1, 2] / class_sums[1, 1])
    log_lik = maximise(point, _FREE_IN_NULL["both"], class_sums, histograms.values, histograms.cells.sum(axis=0), True)
    return np.full(N_PARAMETERS, np.nan) if np.isnan(log_lik) else point
