"""How much evidence a gene's donor scores can carry, if its phenotype is not normal.

In a sparse gene, or one with an outlying donor, a few donors have large scores. Now and then they are the carriers of
an uncommon allele, far more often than the t test allows. Permuting the genotypes shows how often.
"""

from functools import lru_cache

import numpy as np
from scipy import special

from cellqtl.association.packed import PackedDosages
from cellqtl.association.permutations import wallace_factor
from cellqtl.association.tails.saddlepoint import log_tails

_NORMAL_MISFIT = 2.5
"""N (1 - W') is about 1 in a normal sample of any size N, and exceeds this in about one of twenty."""
_SPARSE_MISFIT = 0.1
"""Scores that a few donors dominate have a larger 1 - W' than this. Unequal weights alone give less."""
_DECISIVE_Z2 = 60, 90
"""Over this range of z^2 (p from 1e-14 to 2e-21) the t test takes over again. No threshold in use is so strict."""
_LEAST_Z2 = special.ndtri(0.01 / 2) ** 2
"""The z^2 of a p-value of 0.01. For weaker tests, the shape of the scores hardly matters."""
_N_LEVELS = 40
"""Scores are gathered into this many levels, so that a tail costs the same for any number of donors."""


def is_normal(phenotypes: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Whether each gene's `phenotypes` (genes x samples) and `scores` (genes x donors) both look normal.

    Zeros that vary with depth are not tied, so their ranks look normal. The scores show them once depth is taken out.
    """
    normal_phenotype = _misfit(phenotypes) <= _NORMAL_MISFIT / phenotypes.shape[1]
    normal_scores = _misfit(scores) <= max(_SPARSE_MISFIT, _NORMAL_MISFIT / scores.shape[1])
    return normal_phenotype & normal_scores


def _misfit(rows: np.ndarray) -> np.ndarray:
    """1 - W', where Shapiro and Francia's W' is the squared correlation of sorted values with normal quantiles."""
    ascending = np.sort(rows, axis=1)
    ascending -= ascending.mean(axis=1, keepdims=True)
    fitted, total = np.square(ascending @ _normal_quantiles(rows.shape[1])), np.square(ascending).sum(axis=1)
    return 1 - np.divide(fitted, total, out=np.ones(len(rows)), where=total > 0)


@lru_cache(maxsize=4)
def _normal_quantiles(n_samples: int) -> np.ndarray:
    """The sorted values expected of a normal sample, scaled to a sum of squares of 1."""
    quantiles = special.ndtri((np.arange(n_samples) + 0.625) / (n_samples + 0.25))
    return quantiles / np.linalg.norm(quantiles)


def permutation_z2(
    scores: np.ndarray, dosages: PackedDosages, variants: np.ndarray, z2: np.ndarray, groups: np.ndarray | None = None
) -> np.ndarray:
    """How rare each variant's test is among permutations of its genotypes, by the saddlepoint approximation.

    Parameters
    ----------
    scores : (donors,)
        The gene's donor scores.
    dosages
        The region's genotypes.
    variants : (variants,)
        The tested variants' numbers in `dosages`.
    z2 : (variants,)
        The tests' z^2 under normal theory.
    groups : (donors,), optional
        A label for each donor. Genotypes are exchangeable within a label, such as one ancestry.

    Returns
    -------
    (variants,): the z^2 whose two-sided normal tail is that chance. Callers take the smaller of this and `z2`. It is
    infinite for weak tests and for decisive ones, which need no correction.
    """
    permuted = np.full(len(z2), np.inf)
    strong = np.flatnonzero(z2 > _LEAST_Z2)
    if len(strong) == 0:
        return permuted
    # Variants in perfect LD have one test.
    _, distinct, copies = np.unique(z2[strong], return_index=True, return_inverse=True)
    variants, z2 = variants[strong[distinct]], z2[strong[distinct]]
    # The permutation tail is that of a plain correlation, but the t test also allows for what covariates and weights
    # leave of the variant. Where they leave little, the t test's z^2 gives too many small p-values and the plain
    # correlation's too few.
    halfway = (z2 + plain_z2(scores, dosages, variants)) / 2
    r2 = -np.expm1(-halfway / wallace_factor(len(scores)))
    if groups is not None:
        r2 /= _inflation_by_groups(scores, dosages[variants], groups)
    log_p = log_tails(*score_levels(scores), _genotype_counts(dosages, variants), np.sqrt(r2))
    tail_z2 = np.square(special.ndtri_exp(log_p - np.log(2)))
    # A very strong eQTL makes its own gene look far from normal. It keeps its t test and its standard error.
    t_test_share = np.interp(tail_z2, _DECISIVE_Z2, (0, 1))
    blended = tail_z2 + t_test_share * np.maximum(z2 - tail_z2, 0)
    permuted[strong] = np.where(t_test_share < 1, blended, np.inf)[copies]
    return permuted


def _inflation_by_groups(scores: np.ndarray, genotypes: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """How much more each variant's g' r varies because it is most variable in the groups that have the large scores."""
    by_group = sum(
        genotypes[:, groups == group].var(axis=1) * np.square(scores[groups == group]).sum()
        for group in np.unique(groups)
    )
    return np.maximum(by_group / (genotypes.var(axis=1) * np.square(scores).sum()), 1)


def plain_z2(scores: np.ndarray, dosages: PackedDosages, variants: np.ndarray) -> np.ndarray:
    """The z^2 of each variant's plain correlation with the scores, which is the statistic of the permutations."""
    genotypes, centred = dosages[variants].astype(np.float64), scores - scores.mean()
    genotypes -= genotypes.mean(axis=1, keepdims=True)
    r2 = np.square(genotypes @ centred) / (np.einsum("ij,ij->i", genotypes, genotypes) * (centred @ centred))
    return -wallace_factor(len(scores)) * np.log1p(-np.minimum(r2, 1 - 1e-7))


def score_levels(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Bin the scores in even steps of their range. Returns each level's mean score and its number of donors.

    Over donors, the means sum to 0 and their squares to 1.
    """
    centred = scores - scores.mean()
    level = ((centred - centred.min()) * ((_N_LEVELS - 0.5) / np.ptp(centred))).astype(np.intp)
    n_donors = np.bincount(level).astype(np.float64)
    means = np.bincount(level, centred)[n_donors > 0] / n_donors[n_donors > 0]
    n_donors = n_donors[n_donors > 0]
    return means / np.sqrt(n_donors @ means**2), n_donors


def _genotype_counts(dosages: PackedDosages, variants: np.ndarray) -> np.ndarray:
    """Variants x (heterozygotes, homozygotes), by their calls. Each variant gets a carrier and a non-carrier."""
    n_carriers, n_homozygotes = np.bitwise_count(dosages.bits[variants]).sum(axis=2, dtype=np.float64).T
    # Poorly imputed dosages may round to calls that lack either. A single carrier is the most cautious stand-in.
    all_carry = n_carriers == dosages.n_donors
    n_carriers[all_carry], n_homozygotes[all_carry] = n_homozygotes[all_carry], 0
    return np.column_stack([np.maximum(n_carriers, 1) - n_homozygotes, n_homozygotes])
