"""splatPop's cell level: gamma-Poisson counts, drawn in a time proportional to the number of non-zero ones."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from cellqtl.io.threads import map_ahead
from cellqtl.jit import kernel
from cellqtl.simulation.contexts import Contexts, thinned
from cellqtl.simulation.population import Population
from cellqtl.simulation.streams import stream

ENTRIES_AT_A_TIME = 2**22
LARGE_MEAN = 25.0  # a gene with such a mean is jumped over with a chance of 1e-11


def draw_blocks(
    population: Population, contexts: Contexts | None = None, *, threads: int = 1
) -> Iterator[sparse.csr_matrix]:
    """The counts in blocks of cells x genes, in the order of the cell table. They do not depend on `threads`."""
    study = population.study
    block_cells = max(1, ENTRIES_AT_A_TIME // len(population.bcv_scale))
    common, trend = study.bcv_common * population.bcv_scale, study.bcv_trend * population.bcv_scale
    first_cells = population.pools.n_cells.cumsum().reshape(population.pools.n_cells.shape) - population.pools.n_cells

    def draw(sample: int, cell_type: int, first: int, n_cells: int) -> sparse.csr_matrix:
        rng = stream(study.seed, "cells", sample, cell_type, first)
        sizes = rng.lognormal(-(study.library_sd**2) / 2, study.library_sd, n_cells)
        means = population.sample_means(sample, cell_type)
        if contexts is None:
            return draw_counts(rng, means, sizes, common, trend)
        # Each gene is drawn at its highest mean among these cells, and then thinned to each cell's own.
        cells = slice(start := first_cells[sample, cell_type] + first, start + n_cells)
        log_factors = contexts.log_factors(cells, population.pools.donor[sample])
        highest = log_factors.max(axis=0)
        counts = draw_counts(rng, means * np.exp(highest), sizes * contexts.depth_factors(cells), common, trend)
        return thinned(rng, counts, log_factors - highest)

    blocks = (
        (sample, cell_type, first, min(block_cells, n_cells - first))
        for (sample, cell_type), n_cells in np.ndenumerate(population.pools.n_cells)
        for first in range(0, n_cells, block_cells)
    )
    return map_ahead(lambda block: draw(*block), blocks, threads)


def draw_counts(
    rng: np.random.Generator, means: np.ndarray, sizes: np.ndarray, common: np.ndarray, trend: np.ndarray
) -> sparse.csr_matrix:
    """Draw negative binomial counts, as a matrix of cells x genes.

    A count has the mean m = the cell's size x the gene's mean, and the biological coefficient of variation
    common + trend / √m. `sizes` has a value per cell, and `means`, `common` and `trend` a value per gene.
    """
    shape = (len(sizes), len(means))
    counts, genes = np.empty(shape[0] * shape[1], np.float32), np.empty(shape[0] * shape[1], np.int32)
    ends = _draw_nonzero_counts(rng, means, np.cumsum(means), sizes, common, trend, counts, genes)
    return sparse.csr_matrix((counts[: ends[-1]].copy(), genes[: ends[-1]].copy(), ends), shape=shape)


@kernel
def _draw_nonzero_counts(
    rng: np.random.Generator,
    means: np.ndarray,
    cumulative: np.ndarray,
    sizes: np.ndarray,
    common: np.ndarray,
    trend: np.ndarray,
    counts: np.ndarray,
    genes: np.ndarray,
) -> np.ndarray:
    """Draw the counts of `draw_counts` without visiting most of the zeros.

    The genes' means are laid end to end, and each cell jumps along them by exponential steps. A gene is jumped over
    with the Poisson chance of a zero, which is below the negative binomial one. Where a jump ends t into a gene,
    exp(-t) is the uniform number from which the gene's count is drawn by inversion.

    Parameters
    ----------
    means, cumulative, common, trend : (genes,)
        As in `draw_counts`. `cumulative` is the running sum of `means`.
    sizes : (cells,)
        Each cell's size factor.
    counts, genes : (cells * genes,)
        Output: the non-zero counts and their genes, as the `data` and `indices` of a CSR matrix.

    Returns
    -------
    (cells + 1,)
        Where each cell's counts start and end, as the matrix's `indptr`.
    """
    ends = np.zeros(len(sizes) + 1, np.int32)
    stored, n_genes = 0, len(means)
    for cell, size in enumerate(sizes):
        gene, place = 0, 0.0
        while True:
            place += rng.standard_exponential() / size
            if place >= cumulative[n_genes - 1]:
                break
            while cumulative[gene] <= place:
                gene += 1
            mean = size * means[gene]
            scale = max((common[gene] * np.sqrt(mean) + trend[gene]) ** 2, 1e-9)  # the gamma's: mean x bcv²
            shape = mean / scale
            if mean > LARGE_MEAN:
                count = rng.poisson(scale * rng.standard_gamma(shape))
            else:
                chance = np.exp(-shape * np.log1p(scale))
                remainder = np.exp(size * (cumulative[gene] - place) - mean) - chance
                count, ratio = 0, scale / (1 + scale)
                while remainder > 0 and chance > 1e-18:
                    chance *= ratio * (shape + count) / (count + 1)
                    remainder -= chance
                    count += 1
            if count:
                counts[stored], genes[stored] = count, gene
                stored += 1
            place = cumulative[gene]
        ends[cell + 1] = stored
    return ends
