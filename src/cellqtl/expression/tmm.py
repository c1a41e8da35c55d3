"""Normalisation of summed counts: the trimmed mean of M-values (Robinson and Oshlack 2010), and log-CPM."""

import math
from functools import partial

import numpy as np

from cellqtl.expression.mapper import Mapper
from cellqtl.jit import kernel

RATIO_TRIM = 0.3
ABUNDANCE_TRIM = 0.05
PRIOR_COUNT = 2


def tmm_factors(counts: np.ndarray, *, mapper: Mapper = map) -> np.ndarray:
    """TMM normalisation factors, as edgeR computes them (Robinson and Oshlack 2010).

    Each sample is compared with a reference sample. Its log2 factor is the precision-weighted mean of the genes' log
    ratios (M), after trimming the genes with extreme M or extreme mean log abundance (A).

    Parameters
    ----------
    counts : (genes, samples)
        Whole numbers. Every sample has reads.

    Returns
    -------
    (samples,) factors with a geometric mean of 1. A sample's effective library size is its reads times its factor.
    """
    if counts.shape[1] < 2:
        return np.ones(counts.shape[1])
    reference = counts[:, _reference_sample(counts, mapper)]
    genes = np.flatnonzero(reference)
    levels, level_of_gene = np.unique(reference[genes], return_inverse=True)
    compare = partial(_log_factor, genes=genes, levels=levels, level_of_gene=level_of_gene, size=reference.sum())
    log_factors = np.fromiter(mapper(compare, counts.T), float)
    return np.exp2(log_factors - math.fsum(log_factors) / len(log_factors))


def log_cpm(counts: np.ndarray, effective_sizes: np.ndarray) -> np.ndarray:
    """edgeR's log2 counts per million, whose prior count is in proportion to a sample's effective size E.

    Written as log2(1e6 (x/E + 2/mean E) / (1 + 4/mean E)), in which E drops out of a zero count exactly: ranks taken
    afterwards then see zeros as ties, and not as a faint copy of the library sizes.

    Parameters
    ----------
    counts : (genes, samples)
    effective_sizes : (samples,)
        Each sample's reads times its TMM factor.

    Returns
    -------
    (genes, samples) log2 counts per million.
    """
    values = np.divide(counts, effective_sizes, order="C")
    if values.size:
        prior = PRIOR_COUNT * len(effective_sizes) / math.fsum(effective_sizes)
        values += prior
        values *= 1e6 / (1 + 2 * prior)
    return np.log2(values, out=values)


def _reference_sample(counts: np.ndarray, mapper: Mapper) -> int:
    """The sample with the most typical upper quartile or, if most quartiles are zero, the best covered one."""
    expressed = np.flatnonzero(counts.any(axis=1))
    below, fraction = divmod(0.75 * (len(expressed) - 1), 1)

    def upper_quartile(sample: np.ndarray) -> float:
        ordered = np.sort(sample[expressed])
        low, high = ordered[int(below)], ordered[math.ceil(below + fraction)]
        return (low + fraction * (high - low)) / ordered.sum()

    quartiles = np.fromiter(mapper(upper_quartile, counts.T), float)
    if np.median(quartiles) == 0:
        coverage = mapper(lambda sample: np.sqrt(np.sort(sample[expressed])).sum(), counts.T)  # sorted, so order-free
        return int(np.argmax(list(coverage)))
    return int(np.argmin(np.abs(quartiles - math.fsum(quartiles) / len(quartiles))))


def _log_factor(
    sample: np.ndarray, *, genes: np.ndarray, levels: np.ndarray, level_of_gene: np.ndarray, size: int
) -> float:
    """log2 of a sample's factor against a reference sample of `size` reads.

    `genes` are those with reads in the reference. `levels` are its distinct counts, and `level_of_gene` indexes them.
    Genes with the same two counts are handled as one. That is quicker, and leaves no trace of the genes' order.
    """
    pairs, repeats = np.unique(sample[genes] * np.int64(len(levels)) + level_of_gene, return_counts=True)
    in_both = pairs >= len(levels)
    counts, level = np.divmod(pairs[in_both], len(levels))
    repeats = repeats[in_both]
    reference = levels[level].astype(float)
    ratios, abundances, variances = _m_and_a(counts.astype(float), float(sample.sum()), reference, float(size))
    if not len(ratios) or np.abs(ratios).max() < 1e-6:
        return 0.0
    kept = _untrimmed(ratios, repeats, RATIO_TRIM) & _untrimmed(abundances, repeats, ABUNDANCE_TRIM)
    return float(np.average(ratios[kept], weights=repeats[kept] / variances[kept])) if kept.any() else 0.0


def _untrimmed(values: np.ndarray, repeats: np.ndarray, trim: float) -> np.ndarray:
    """Which values are left after trimming each tail. Tied values stay or go together, by their mean rank."""
    _, group = np.unique(values, return_inverse=True)
    sizes = np.bincount(group, repeats)
    ranks = np.cumsum(sizes) - (sizes - 1) / 2
    n_values = repeats.sum()
    n_trimmed = math.floor(n_values * trim)
    return ((ranks >= n_trimmed + 1) & (ranks <= n_values - n_trimmed))[group]


@kernel
def _m_and_a(
    sample: np.ndarray, size: float, reference: np.ndarray, reference_size: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each gene's log ratio M, mean log abundance A, and the binomial variance of M.

    Small counts tie often, and rounding decides which ties hold. So M and A are computed from the two proportions,
    with the C library's log2 as in R. NumPy's log2 rounds differently on some processors.

    Parameters
    ----------
    sample, reference : (genes,)
        Positive counts.
    size, reference_size
        The two library sizes.

    Returns
    -------
    M, A and the variance of M, each (genes,).
    """
    ratios, abundances, variances = np.empty(len(sample)), np.empty(len(sample)), np.empty(len(sample))
    for i in range(len(sample)):
        x, r = sample[i], reference[i]
        ratios[i] = math.log2((x / size) / (r / reference_size))
        abundances[i] = (math.log2(x / size) + math.log2(r / reference_size)) / 2
        variances[i] = (size - x) / (size * x) + (reference_size - r) / (reference_size * r)
    return ratios, abundances, variances
