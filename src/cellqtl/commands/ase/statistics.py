"""The allele-specific test: do donors heterozygous at a variant express one of its haplotypes more?

The likelihood is the allele-specific part of the combined haplotype test (van de Geijn et al. 2015). It takes a
donor's sites for independent, which they are not, so the p-value to trust comes from swapping whole donors' haplotypes.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import betaln, digamma, expit

from cellqtl.jit import kernel

READ_ERROR = 0.005
MOST_HETEROZYGOUS = 0.99
LEAST_HETEROZYGOUS = 0.9
DISPERSIONS = (0.01, 0.99)
_UPDATE_ERROR = 0.01
_LOGIT_LIMIT = 7.0
_GRID, _GOLDEN_STEPS = 9, 24
_SCORE_UNITS, _UNITS_PER_DONOR = 4096, 16
_TINY = float(np.finfo(np.float64).tiny)


@dataclass(frozen=True)
class Sites:
    """A row per gene, donor and heterozygous site. Genes and donors are numbered from 0."""

    gene: np.ndarray
    donor: np.ndarray
    effect: np.ndarray
    """Reads from the haplotype that carries the tested variant's effect allele."""
    other: np.ndarray
    heterozygous: np.ndarray
    """The probability that the site is."""
    dispersion: np.ndarray
    """The donor's."""


@dataclass(frozen=True)
class Imbalance:
    """A value per gene; NaN for a gene without sites."""

    share: np.ndarray
    """The effect haplotype's share of expression, by maximum likelihood."""
    p_lrt: np.ndarray
    p_swap: np.ndarray
    score: np.ndarray
    """What `p_swap` tests: above 0 if the effect haplotype has more reads."""


def heterozygous_probability(first: np.ndarray, second: np.ndarray, prior: np.ndarray | float) -> np.ndarray:
    """After seeing the reads of the two alleles. Reads of one allele alone suggest a wrong genotype.

    A heterozygous site may have any share. Holding it to a half, as WASP does, would drop the strongest eQTLs' sites.
    """
    prior = np.clip(prior, _TINY, MOST_HETEROZYGOUS)
    evidence = betaln(first + 1, second + 1) - _log_homozygous(first, second, _UPDATE_ERROR)
    return expit(np.log(prior / (1 - prior)) + evidence)


def fit_dispersions(donor: np.ndarray, first: np.ndarray, second: np.ndarray, heterozygous: np.ndarray) -> np.ndarray:
    """Each donor's dispersion, from all its sites at an even share."""
    order, starts = _grouped(donor, int(donor.max(initial=-1)) + 1)
    rows = _rows(first, second, heterozygous, np.ones(len(donor)))[order]
    return np.exp(_maximise(rows, starts, math.log(DISPERSIONS[0]), math.log(DISPERSIONS[1]), True)[:, 0])


def allelic_imbalance(sites: Sites, n_genes: int) -> Imbalance:
    """Fits and tests every gene."""
    rows = _rows(sites.effect, sites.other, np.minimum(sites.heterozygous, MOST_HETEROZYGOUS), sites.dispersion)
    order, starts = _grouped(sites.gene, n_genes)
    logit, best, even = _maximise(rows[order], starts, -_LOGIT_LIMIT, _LOGIT_LIMIT, False).T
    p_lrt = np.array([math.erfc(math.sqrt(max(gain, 0))) for gain in best - even])
    gene, scores = _donor_scores(sites, rows, n_genes)
    p_swap = swap_p_values(scores, np.searchsorted(gene, np.arange(n_genes + 1)))
    values = expit(logit), np.maximum(p_lrt, _TINY), np.maximum(p_swap, _TINY), np.bincount(gene, scores, n_genes)
    return Imbalance(*(np.where(np.diff(starts) > 0, value, np.nan) for value in values))


def _log_homozygous(first: np.ndarray, second: np.ndarray, error: float) -> np.ndarray:
    wrong, right = math.log(error), math.log1p(-error)
    return np.logaddexp(first * wrong + second * right, second * wrong + first * right)


def _rows(first: np.ndarray, second: np.ndarray, heterozygous: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
    """What `_site` takes: both counts, the concentration, and the logs of the mixture's fixed parts."""
    with np.errstate(divide="ignore"):
        mistyped = np.log1p(-heterozygous) + _log_homozygous(first, second, READ_ERROR)
        return np.column_stack([first, second, 1 / dispersion**2 - 1, np.log(heterozygous), mistyped])


def _grouped(group: np.ndarray, n_groups: int) -> tuple[np.ndarray, np.ndarray]:
    order = np.argsort(group, kind="stable")
    return order, np.searchsorted(group[order], np.arange(n_groups + 1))


def _donor_scores(sites: Sites, rows: np.ndarray, n_genes: int) -> tuple[np.ndarray, np.ndarray]:
    """Each gene's donors in turn, with the slope of their log likelihood in the logit of the share, at an even share.

    A donor's own imbalance does not average out over its reads, so deep donors are weighed down by as much as the
    gene's donors vary. Swapping a donor's haplotypes changes the sign of its score, and no weight.
    """
    effect, other, concentration, _, mistyped = rows.T
    truly_heterozygous = -np.expm1(mistyped - _at_even_share(rows))
    slope = concentration / 4 * (digamma(effect + concentration / 2) - digamma(other + concentration / 2))
    reads = effect + other
    site_information = reads / 4 / (1 + (reads - 1) * sites.dispersion**2)
    n_donors = int(sites.donor.max(initial=0)) + 1
    pairs, pair = np.unique(sites.gene.astype(np.int64) * n_donors + sites.donor, return_inverse=True)
    gene = pairs // n_donors
    score = np.bincount(pair, truly_heterozygous * slope)
    information = np.bincount(pair, truly_heterozygous * site_information)
    excess = np.bincount(gene, score**2 - information, n_genes).clip(0)
    variance = excess / np.maximum(np.bincount(gene, information**2, n_genes), 1e-12)
    return gene, score / (1 + variance[gene] * information)


@kernel
def _site(row: np.ndarray, share: float, concentration: float) -> float:
    a, b = share * concentration, (1 - share) * concentration
    beta_binomial = math.lgamma(row[0] + a) - math.lgamma(a) + (math.lgamma(row[1] + b) - math.lgamma(b))
    beta_binomial += math.lgamma(concentration) - math.lgamma(row[0] + row[1] + concentration)
    return np.logaddexp(row[3] + beta_binomial, row[4])


@kernel
def _at_even_share(rows: np.ndarray) -> np.ndarray:
    return np.array([_site(rows[i], 0.5, rows[i, 2]) for i in range(len(rows))])


@kernel
def _log_likelihood(rows: np.ndarray, x: float, of_dispersion: bool) -> float:
    """At the log of a dispersion and an even share, or at the logit of a share and the rows' own dispersions."""
    share = 0.5 if of_dispersion else 1 / (1 + math.exp(-x))
    concentration = math.exp(-2 * x) - 1
    total = 0.0
    for i in range(len(rows)):
        total += _site(rows[i], share, concentration if of_dispersion else rows[i, 2])
    return total


@kernel
def _maximise(rows: np.ndarray, starts: np.ndarray, low: float, high: float, of_dispersion: bool) -> np.ndarray:
    """For each group: the best value, its log likelihood, and that in the middle of the range.

    The mixture can have several peaks, so a grid comes before the golden-section search.
    """
    fits = np.empty((len(starts) - 1, 3))
    grid = np.linspace(low, high, _GRID)
    ratio = (math.sqrt(5) - 1) / 2
    for group in range(len(fits)):
        own = rows[starts[group] : starts[group + 1]]
        heights = np.array([_log_likelihood(own, x, of_dispersion) for x in grid])
        top = int(heights.argmax())
        a, b = grid[max(top - 1, 0)], grid[min(top + 1, _GRID - 1)]
        left, right = b - ratio * (b - a), a + ratio * (b - a)
        at_left, at_right = _log_likelihood(own, left, of_dispersion), _log_likelihood(own, right, of_dispersion)
        for _ in range(_GOLDEN_STEPS):
            if at_left > at_right:
                b, right, at_right = right, left, at_left
                left = b - ratio * (b - a)
                at_left = _log_likelihood(own, left, of_dispersion)
            else:
                a, left, at_left = left, right, at_right
                right = a + ratio * (b - a)
                at_right = _log_likelihood(own, right, of_dispersion)
        x, height = (left, at_left) if at_left > at_right else (right, at_right)
        if heights[top] >= height:
            x, height = grid[top], heights[top]
        fits[group] = x, height, heights[_GRID // 2]
    return fits


@kernel
def swap_p_values(scores: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """For each stretch of scores, the share of all choices of their signs whose sum is as far from 0 as theirs.

    Scores are rounded to whole units, so that the choices can be counted by their sum instead of listed. Rounding
    ignores the signs, so the test stays exact.
    """
    p = np.ones(len(starts) - 1)
    for gene in range(len(p)):
        own = scores[starts[gene] : starts[gene + 1]]
        size = np.abs(own).sum()
        if size < 1e-9:
            continue
        units = np.rint(np.abs(own) / size * max(_SCORE_UNITS, _UNITS_PER_DONOR * len(own))).astype(np.int64)
        minority = min(units[own > 0].sum(), units[own < 0].sum())
        chance = np.zeros(minority + 1)  # of each sum that the positive scores may have, up to the one seen
        chance[0] = 1
        for step in units:
            for total in range(minority, -1, -1):
                chance[total] = (chance[total] + (chance[total - step] if total >= step else 0)) / 2
        p[gene] = min(2 * chance.sum(), 1)
    return p
