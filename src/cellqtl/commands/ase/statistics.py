"""The allele-specific test: do donors heterozygous at a variant express one of its haplotypes more?

At a heterozygous site, one haplotype's reads are beta-binomial, with mean `share` and concentration
1 / dispersion^2 - 1. A site may instead be a mistyped homozygote, whose other allele comes from read errors. This is
the allele-specific part of the combined haplotype test (van de Geijn et al. 2015). It takes a donor's sites for
independent, which they are not, so the p-value to trust comes from swapping whole donors' haplotypes.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import betaln, digamma, expit

from cellqtl.jit import kernel
from cellqtl.precision import SMALLEST_P

READ_ERROR = 0.005
MOST_HETEROZYGOUS = 0.99
LEAST_HETEROZYGOUS = 0.9
"""A site's probability of being heterozygous is capped at `MOST_HETEROZYGOUS`, and must exceed this to be used."""
_DISPERSION_RANGE = (0.01, 0.99)
_GENOTYPING_READ_ERROR = 0.01  # the read error assumed in judging whether a site is heterozygous
_LOGIT_LIMIT = 7.0
_GRID, _GOLDEN_STEPS = 9, 24
_SCORE_UNITS, _UNITS_PER_DONOR = 4096, 16


@dataclass(frozen=True)
class Sites:
    """A row per gene, donor and heterozygous site. Genes and donors are numbered from 0."""

    gene: np.ndarray
    donor: np.ndarray
    effect: np.ndarray
    """Reads from the haplotype that carries the tested variant's effect allele."""
    other: np.ndarray
    """Reads from the other haplotype."""
    heterozygous: np.ndarray
    """The probability that the site is truly heterozygous."""
    dispersion: np.ndarray
    """The donor's dispersion, from `fit_dispersions`."""


@dataclass(frozen=True)
class Imbalance:
    """A value per gene; NaN for a gene without sites."""

    share: np.ndarray
    """The effect haplotype's share of expression, by maximum likelihood."""
    p_lrt: np.ndarray
    """The likelihood ratio test of an even share."""
    p_swap: np.ndarray
    """The exact test over all swaps of donors' haplotypes."""
    score: np.ndarray
    """What `p_swap` tests: above 0 if the effect haplotype has more reads."""


def heterozygous_probability(first: np.ndarray, second: np.ndarray, prior: np.ndarray | float) -> np.ndarray:
    """The posterior probability that each site is heterozygous. Reads of one allele alone suggest a wrong genotype.

    A heterozygous site may have any share. Holding it to a half, as WASP does, would drop the strongest eQTLs' sites.

    Parameters
    ----------
    first, second : (sites,)
        The reads of the two alleles.
    prior : (sites,) or a number
        The probability from the genotypes alone.
    """
    prior = np.clip(prior, SMALLEST_P, MOST_HETEROZYGOUS)
    log_bf = betaln(first + 1, second + 1) - _log_homozygous(first, second, _GENOTYPING_READ_ERROR)
    return expit(np.log(prior / (1 - prior)) + log_bf)


def fit_dispersions(donor: np.ndarray, first: np.ndarray, second: np.ndarray, heterozygous: np.ndarray) -> np.ndarray:
    """Each donor's maximum likelihood dispersion, from all its sites at an even share.

    Parameters
    ----------
    donor : (sites,)
        Numbered from 0.
    first, second, heterozygous : (sites,)
        The reads of the two alleles, and the probability that the site is heterozygous.

    Returns
    -------
    (donors,) dispersions.
    """
    order, starts = _grouped(donor, int(donor.max(initial=-1)) + 1)
    rows = _rows(first, second, heterozygous, np.ones(len(donor)))[order]
    low, high = map(math.log, _DISPERSION_RANGE)
    return np.exp(_maximise(rows, starts, low, high, of_dispersion=True)[:, 0])


def allelic_imbalance(sites: Sites, n_genes: int) -> Imbalance:
    """Estimate the effect haplotype's share of each gene's expression, and test whether it is a half.

    Parameters
    ----------
    sites
        Those of the donors who are heterozygous at the gene's tested variant, in any order.
    n_genes
        The length of the result's arrays.
    """
    rows = _rows(sites.effect, sites.other, np.minimum(sites.heterozygous, MOST_HETEROZYGOUS), sites.dispersion)
    order, starts = _grouped(sites.gene, n_genes)
    logit, best, even = _maximise(rows[order], starts, -_LOGIT_LIMIT, _LOGIT_LIMIT, of_dispersion=False).T
    p_lrt = np.array([math.erfc(math.sqrt(max(gain, 0))) for gain in best - even])
    gene, scores = _donor_scores(sites, rows, n_genes)
    p_swap = swap_p_values(scores, np.searchsorted(gene, np.arange(n_genes + 1)))
    p_lrt, p_swap = np.maximum([p_lrt, p_swap], SMALLEST_P)
    values = expit(logit), p_lrt, p_swap, np.bincount(gene, scores, n_genes)
    return Imbalance(*(np.where(np.diff(starts) > 0, value, np.nan) for value in values))


def _log_homozygous(first: np.ndarray, second: np.ndarray, error: float) -> np.ndarray:
    """The log of the reads' probabilities under the two homozygous genotypes, summed."""
    wrong, right = math.log(error), math.log1p(-error)
    return np.logaddexp(first * wrong + second * right, second * wrong + first * right)


def _rows(first: np.ndarray, second: np.ndarray, heterozygous: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
    """Sites x 5: both counts, the concentration, ln P(heterozygous), and the log of the mistyped term."""
    with np.errstate(divide="ignore"):
        mistyped = np.log1p(-heterozygous) + _log_homozygous(first, second, READ_ERROR)
        return np.column_stack([first, second, 1 / dispersion**2 - 1, np.log(heterozygous), mistyped])


def _grouped(group: np.ndarray, n_groups: int) -> tuple[np.ndarray, np.ndarray]:
    """The order that sorts the rows by group, and where each group starts in it (groups + 1)."""
    order = np.argsort(group, kind="stable")
    return order, np.searchsorted(group[order], np.arange(n_groups + 1))


def _donor_scores(sites: Sites, rows: np.ndarray, n_genes: int) -> tuple[np.ndarray, np.ndarray]:
    """The gene and score of each (gene, donor) pair. A score is the log likelihood's slope in logit(share), at a half.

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
def _site_log_likelihood(row: np.ndarray, share: float, concentration: float) -> float:
    """One site's log likelihood, a mixture of the beta-binomial and a mistyped homozygote. `row` is from `_rows`.

    The binomial coefficient is left out, since no parameter changes it.
    """
    a, b = share * concentration, (1 - share) * concentration
    beta_binomial = math.lgamma(row[0] + a) - math.lgamma(a) + (math.lgamma(row[1] + b) - math.lgamma(b))
    beta_binomial += math.lgamma(concentration) - math.lgamma(row[0] + row[1] + concentration)
    return np.logaddexp(row[3] + beta_binomial, row[4])


@kernel
def _at_even_share(rows: np.ndarray) -> np.ndarray:
    """The log likelihood of each of `rows` (sites x 5) at a share of a half."""
    return np.array([_site_log_likelihood(rows[i], 0.5, rows[i, 2]) for i in range(len(rows))])


@kernel
def _log_likelihood(rows: np.ndarray, x: float, of_dispersion: bool) -> float:
    """The summed log likelihood of `rows` (sites x 5).

    If `of_dispersion`, x is the log dispersion and the share is a half. Otherwise x is the logit of the share, and
    each row has its own dispersion.
    """
    share = 0.5 if of_dispersion else 1 / (1 + math.exp(-x))
    concentration = math.exp(-2 * x) - 1
    total = 0.0
    for i in range(len(rows)):
        total += _site_log_likelihood(rows[i], share, concentration if of_dispersion else rows[i, 2])
    return total


@kernel
def _maximise(rows: np.ndarray, starts: np.ndarray, low: float, high: float, of_dispersion: bool) -> np.ndarray:
    """Maximise `_log_likelihood` in x for each group of sites.

    The mixture can have several peaks, so a grid comes before the golden-section search.

    Parameters
    ----------
    rows : (sites, 5)
        From `_rows`, sorted by group.
    starts : (groups + 1,)
        Where each group starts, and the last one ends.
    low, high
        The range of x.

    Returns
    -------
    (groups, 3): the best x, its log likelihood, and the log likelihood in the middle of the range.
    """
    fits = np.empty((len(starts) - 1, 3))
    grid = np.linspace(low, high, _GRID)
    ratio = (math.sqrt(5) - 1) / 2
    for group in range(len(fits)):
        sites = rows[starts[group] : starts[group + 1]]
        heights = np.array([_log_likelihood(sites, x, of_dispersion) for x in grid])
        top = int(heights.argmax())
        a, b = grid[max(top - 1, 0)], grid[min(top + 1, _GRID - 1)]
        left, right = b - ratio * (b - a), a + ratio * (b - a)
        at_left, at_right = _log_likelihood(sites, left, of_dispersion), _log_likelihood(sites, right, of_dispersion)
        for _ in range(_GOLDEN_STEPS):
            if at_left > at_right:
                b, right, at_right = right, left, at_left
                left = b - ratio * (b - a)
                at_left = _log_likelihood(sites, left, of_dispersion)
            else:
                a, left, at_left = left, right, at_right
                right = a + ratio * (b - a)
                at_right = _log_likelihood(sites, right, of_dispersion)
        x, height = (left, at_left) if at_left > at_right else (right, at_right)
        if heights[top] >= height:
            x, height = grid[top], heights[top]
        fits[group] = x, height, heights[_GRID // 2]
    return fits


@kernel
def swap_p_values(scores: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """The exact sign-flip test: the share of all choices of signs whose sum is as far from 0 as the observed one.

    Scores are rounded to whole units, so that the choices can be counted by their sum instead of listed. Rounding
    ignores the signs, so the test stays exact.

    Parameters
    ----------
    scores
        The donors' scores, gene after gene.
    starts : (genes + 1,)
        Where each gene's scores start, and the last one's end.

    Returns
    -------
    (genes,) two-sided p-values.
    """
    p = np.ones(len(starts) - 1)
    for gene in range(len(p)):
        donors = scores[starts[gene] : starts[gene + 1]]
        size = np.abs(donors).sum()
        if size < 1e-9:
            continue
        rounded = np.rint(np.abs(donors) / size * max(_SCORE_UNITS, _UNITS_PER_DONOR * len(donors))).astype(np.int64)
        minority = min(rounded[donors > 0].sum(), rounded[donors < 0].sum())
        chance = np.zeros(minority + 1)  # of each sum that the positive scores may have, up to the one seen
        chance[0] = 1
        for step in rounded:
            for total in range(minority, -1, -1):
                chance[total] = (chance[total] + (chance[total - step] if total >= step else 0)) / 2
        p[gene] = min(2 * chance.sum(), 1)
    return p
