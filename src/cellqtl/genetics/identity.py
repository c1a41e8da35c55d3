"""Sample identity: whose genotypes does a sample's expression fit best?

Each eQTL gives each sample a likelihood for 0, 1 and 2 copies. A candidate donor's score is the sum of the log
likelihoods of its genotypes, relative to a random person's. Throughout, `donor_of_sample` numbers the labelled donors
from 0, in ascending order and with none skipped.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

_LINKED_R2 = 0.2
_T_DEGREES = 10  # the degrees of freedom of the residuals' t distribution
# Takes 1.5 standard errors from a slope of 3, and little from a strong one: the leads were picked for being large.
_WINNERS_CURSE = 4.5
# One wrong genotype call must not outweigh the other eQTLs.
_MOST_PER_EQTL = 6.0
# Linked eQTLs share that wrong call, so together they count 4 times at most, however independent their noise.
_LEAST_CORRELATION = 0.25
_PRIOR_GENES = 20  # the weight of a sample's expected precision, in genes
_MOST_EXCESS_NOISE = 1.5
_FALSE_FLAG_BOUND = 0.01
# Two tests that name each other's donors add their log ratios, if each is above this.
_LEAST_RECIPROCAL = 3.0


@dataclass(frozen=True)
class Evidence:
    """What each eQTL says of each sample. Arrays are eQTLs x samples, and 0 if the sample lacks the cell type."""

    residuals: np.ndarray
    """The residuals under the labelled donor's genotype, in standard deviations of the sample's noise."""
    log_likelihoods: np.ndarray
    """3 x eQTLs x samples: the log likelihoods of 0, 1 and 2 copies, relative to a random person's."""
    information: np.ndarray
    """Roughly the log likelihood ratio to expect if the sample is an unrelated donor's."""


def in_ld(dosages: np.ndarray) -> np.ndarray:
    """Whether each pair of variants is in LD. `dosages` (variants x donors) are neither constant nor missing."""
    centred = dosages - dosages.mean(axis=1, keepdims=True, dtype=np.float64)
    centred /= np.linalg.norm(centred, axis=1, keepdims=True)
    return np.square(centred @ centred.T) > _LINKED_R2


def clump(links: np.ndarray) -> np.ndarray:
    """Clump variants: the rows of `links` (from `in_ld`) that are not in LD with an earlier row that was kept."""
    kept = np.ones(len(links), bool)
    for row in range(len(links)):
        if kept[row]:
            kept[row + 1 :] &= ~links[row, row + 1 :]
    return np.flatnonzero(kept)


def sample_noise(
    phenotypes: np.ndarray, covariates: np.ndarray, donor_of_sample: np.ndarray, *, expected: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Measure each sample's noise, and how much of it a donor's samples share.

    Parameters
    ----------
    phenotypes : (genes, samples)
        Any genes.
    covariates : (samples, covariates)
    donor_of_sample : (samples,)
    expected : (samples,)
        The precisions towards which the estimates are shrunk, which matters when genes are few.

    Returns
    -------
    precisions : (samples,)
    redundancy : (donors,)
        The design effect: the variance of a sum over the donor's samples, over that if they were independent.
    """
    prior_variances = 1 / expected
    precisions = expected
    for _ in range(2):
        (residuals,), freedom = _adjusted([phenotypes], covariates, precisions)
        residuals /= np.sqrt(np.square(residuals).mean(axis=1, keepdims=True) * freedom / freedom.mean())
        squares = np.square(residuals).sum(axis=0) / precisions
        precisions = (len(phenotypes) + _PRIOR_GENES) / (squares + _PRIOR_GENES * prior_variances)
    squared_sums = np.square(_by_donor(residuals, donor_of_sample)).sum(axis=0)
    summed_squares = _by_donor(np.square(residuals), donor_of_sample).sum(axis=0)
    return precisions, np.maximum(1, squared_sums / np.maximum(summed_squares, 1e-12))


def genotype_likelihoods(
    phenotypes: np.ndarray,
    dosages: np.ndarray,
    covariates: np.ndarray,
    donor_of_sample: np.ndarray,
    *,
    precisions: np.ndarray,
) -> Evidence:
    """Each sample's likelihood of 0, 1 and 2 copies at each eQTL of one cell type.

    The model is phenotype = covariates + slope x dosage + noise with a t distribution. The slope and variance that
    judge a donor are fitted without that donor, and the slope is shrunk against the winner's curse.

    Parameters
    ----------
    phenotypes : (eQTLs, samples)
    dosages : (eQTLs, donors)
        The lead variants' dosages, none missing.
    covariates : (samples, covariates)
    donor_of_sample, precisions : (samples,)

    Returns
    -------
    The residuals, log likelihoods and expected information, in single precision.
    """
    labelled = dosages[:, donor_of_sample].astype(np.float64)
    (y, g), freedom = _adjusted([phenotypes, labelled], covariates, precisions)

    def sum_over_others(values: np.ndarray) -> np.ndarray:
        by_donor = _by_donor(values, donor_of_sample)
        return (by_donor.sum(axis=-1, keepdims=True) - by_donor)[..., donor_of_sample]

    gg = np.maximum(sum_over_others(g * g), 1e-12)
    gy, yy = sum_over_others(g * y), sum_over_others(y * y)
    variance = np.maximum(yy - gy**2 / gg, 1e-6 * yy.mean(axis=1, keepdims=True))
    variance /= np.maximum(sum_over_others(freedom) - 1, 1)
    t_squared = gy**2 / (gg * variance)
    slope = gy / gg * (1 - _WINNERS_CURSE / np.maximum(t_squared, _WINNERS_CURSE))

    noise = np.sqrt(variance * freedom)
    residuals = (y - slope * g) / noise
    # A sample may be noisier at these genes than at others. Some excess is left, since a swap causes it too.
    excess = np.sqrt(np.maximum(1, np.square(residuals).mean(axis=0) / _MOST_EXCESS_NOISE))
    residuals /= excess
    per_copy = slope * np.sqrt(precisions) * freedom / (noise * excess)

    copies = np.arange(3)[:, None, None]
    squares = np.square(residuals - per_copy * (copies - labelled))
    log_likelihoods = -(_T_DEGREES + 1) / 2 * np.log1p(squares / _T_DEGREES)
    log_likelihoods = np.maximum(log_likelihoods - log_likelihoods.max(axis=0), -_MOST_PER_EQTL)
    frequencies = (np.rint(dosages) == copies).mean(axis=2, keepdims=True)
    log_likelihoods -= np.log((frequencies * np.exp(log_likelihoods)).sum(axis=0))
    information = (frequencies * (np.exp(log_likelihoods) - 1) * log_likelihoods).sum(axis=0)
    return Evidence(*(values.astype(np.float32) for values in (residuals, log_likelihoods, information)))


def eqtl_weights(residuals: np.ndarray, links: np.ndarray) -> np.ndarray:
    """Weigh eQTLs so that correlated ones do not count twice.

    An eQTL's weight is 1 over the sum of its residuals' correlations with those of the eQTLs linked to it.

    Parameters
    ----------
    residuals : (eQTLs, samples)
        0 where a sample lacks the eQTL's cell type.
    links : (eQTLs, eQTLs)
        Whether two eQTLs are in LD or of one gene.

    Returns
    -------
    (eQTLs, samples) weights from 0 to 1.
    """
    present = (residuals != 0).astype(np.float32)
    squares = np.square(residuals) @ present.T
    correlations = np.abs(residuals @ residuals.T) / np.maximum(np.sqrt(squares * squares.T), 1e-12)
    return present / np.maximum(np.where(links, np.maximum(correlations, _LEAST_CORRELATION), 0) @ present, 1)


def score_candidates(log_likelihoods: np.ndarray, dosages: np.ndarray) -> np.ndarray:
    """The log likelihood of each candidate donor for each sample, relative to a random person.

    Parameters
    ----------
    log_likelihoods : (3, eQTLs, samples)
    dosages : (eQTLs, candidates)
        A fractional dosage is read off the parabola through 0, 1 and 2 copies. A missing one scores 0.

    Returns
    -------
    (samples, candidates) scores.
    """
    g = dosages.astype(np.float64)
    weights = (g - 1) * (g - 2) / 2, g * (2 - g), g * (g - 1) / 2
    return np.sum([layer.T @ np.nan_to_num(w) for layer, w in zip(log_likelihoods, weights, strict=True)], axis=0)


@dataclass(frozen=True)
class Swap:
    """A sample whose expression fits `best_donor`, a candidate's number, better than its labelled donor."""

    sample: int
    best_donor: int
    log_ratio: float
    """The log likelihood ratio of the best donor over the labelled one."""
    log_ratio_random: float
    """The log likelihood ratio of the best donor over a random person."""
    pooled: bool
    """Whether the ratios are those of all the donor's samples together."""
    reciprocal: bool
    """Whether a sample of the best donor fits the labelled donor best in turn."""


def flag_threshold(donor_of_sample: np.ndarray, n_candidates: int) -> float:
    """The log likelihood ratio above which a label is flagged.

    With a right label, each ratio has a mean of at most 1. So by Markov's inequality the chance of any false flag,
    over all tests and candidates, is at most 1%.
    """
    n_tests = len(donor_of_sample) + np.count_nonzero(np.bincount(donor_of_sample) > 1)
    return float(np.log(n_tests * n_candidates / _FALSE_FLAG_BOUND))


def find_swaps(
    scores: Iterable[np.ndarray], donor_of_sample: np.ndarray, *, redundancy: np.ndarray, threshold: float
) -> list[Swap]:
    """Find the samples that fit another donor better than their label.

    There is a test for each sample, and then a pooled test for each donor with several samples.

    Parameters
    ----------
    scores : each (samples, some candidates)
        From `score_candidates`, a block of candidates at a time. The first candidates are the labelled donors in order.
    donor_of_sample : (samples,)
    redundancy : (donors,)
        From `sample_noise`. A pooled test divides the sum of the donor's scores by it.
    threshold
        From `flag_threshold`.

    Returns
    -------
    The flagged samples, in order.
    """
    n_samples = len(donor_of_sample)
    repeated = np.flatnonzero(np.bincount(donor_of_sample) > 1)
    label = np.append(donor_of_sample, repeated)
    tests = np.arange(len(label))
    test_of_donor = {donor: test for test, donor in enumerate(label)}  # the last, which is the pooled one if any
    donor_test = np.array([test_of_donor[donor] for donor in donor_of_sample])
    label_score, best_score = np.zeros(len(label)), np.full(len(label), -np.inf)
    best = np.zeros(len(label), int)
    score_at_donors_best = np.zeros(n_samples)
    first = 0
    for block in scores:
        pooled = _by_donor(block.T, donor_of_sample)[:, repeated] / redundancy[repeated]
        # Rounding makes identical twins tie exactly, so that the first is named.
        block = np.concatenate([block, pooled.T]).round(6)
        in_block = (label >= first) & (label < first + block.shape[1])
        label_score[in_block] = block[in_block, label[in_block] - first]
        column = block.argmax(axis=1)
        better = block[tests, column] > best_score
        best_score[better], best[better] = block[tests, column][better], first + column[better]
        moved = np.flatnonzero(better[donor_test])
        score_at_donors_best[moved] = block[moved, column[donor_test[moved]]]
        first += block.shape[1]

    ratio = best_score - label_score
    suspects = np.flatnonzero(ratio > _LEAST_RECIPROCAL)
    strongest = {(label[test], best[test]): ratio[test] for test in suspects[np.argsort(ratio[suspects])]}
    reciprocal_ratio = np.zeros(len(label))
    reciprocal_ratio[suspects] = [strongest.get((best[test], label[test]), 0) for test in suspects]
    flagged = ratio + reciprocal_ratio > threshold

    swaps = []
    for sample in range(n_samples):
        test = sample if flagged[sample] else int(donor_test[sample])
        # One mislabelled sample can carry its donor's test, and must not take the donor's right ones along.
        if flagged[sample] or (flagged[test] and score_at_donors_best[sample] > label_score[sample]):
            ratios = float(ratio[test]), float(best_score[test])
            swaps.append(Swap(sample, int(best[test]), *ratios, test >= n_samples, bool(reciprocal_ratio[test] > 0)))
    return swaps


def _adjusted(
    matrices: list[np.ndarray], covariates: np.ndarray, precisions: np.ndarray
) -> tuple[list[np.ndarray], np.ndarray]:
    """Weighted residuals of each matrix's rows, and each sample's residual degree of freedom, 1 - leverage."""
    root = np.sqrt(precisions)
    basis = np.linalg.qr(covariates * root[:, None])[0]
    weighted = [matrix * root for matrix in matrices]
    freedom = np.maximum(1 - np.square(basis).sum(axis=1), 1e-6)
    return [rows - (rows @ basis) @ basis.T for rows in weighted], freedom


def _by_donor(values: np.ndarray, donor_of_sample: np.ndarray) -> np.ndarray:
    """Sum the last axis, of samples, by donor."""
    return np.add.reduceat(values, np.flatnonzero(np.diff(donor_of_sample, prepend=-1)), axis=-1)
