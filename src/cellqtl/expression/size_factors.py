"""Size factors of single cells by pooling and deconvolution (Lun, Bach and Marioni 2016), with scran's defaults."""

import logging
import math
from functools import partial

import numpy as np

from cellqtl.expression.averages import ScaledCells
from cellqtl.expression.mapper import Mapper
from cellqtl.io.counts.cell_store import BATCH, CellStore
from cellqtl.jit import kernel

logger = logging.getLogger(__name__)

POOL_SIZES = np.arange(21, 102, 5)
MAX_GROUP_SIZE = 3000
# The weight of the equations that pull each factor to its library size, so that a solution exists.
LIBRARY_SIZE_WEIGHT = 1e-6
_ONE = 2.0**40  # 1 in fixed point, in which pools are summed so that a sliding window gathers no rounding error


def pooled_size_factors(
    store: CellStore, cells: np.ndarray, clusters: np.ndarray, *, mapper: Mapper = map
) -> np.ndarray:
    """Estimate each cell's size factor.

    Within a group of similar cells, overlapping pools of cells are summed, which leaves few zeros. A pool's factor is
    its median ratio to the group's average cell, and is the sum of its cells' factors; least squares gives those.
    The groups are then scaled to one another.

    Parameters
    ----------
    cells : (cells,)
        Cells that all have reads. As in scran, their order settles ties in library size, and how a large cluster is
        split into groups.
    clusters : (cells,)
        Each cell's cluster.

    Returns
    -------
    (cells,) positive factors with a mean of 1.
    """
    min_mean = 1.0 if np.median(store.library_sizes[cells]) >= 100_000 else 0.1  # scran's limits for reads and UMIs
    groups = []
    for cluster in np.unique(clusters):
        members = np.flatnonzero(clusters == cluster)
        n_groups = math.ceil(len(members) / MAX_GROUP_SIZE)
        groups += [members[first::n_groups] for first in range(n_groups)]
    results = list(mapper(partial(_within_group, store, min_mean=min_mean), [cells[group] for group in groups]))

    reference = max((profile for _, profile in results), key=np.count_nonzero)
    factors = np.empty(len(cells))
    for group, (within, profile) in zip(groups, results, strict=True):
        factors[group] = within * _between_groups(profile, reference, min_mean)
    return factors / factors.mean()


def _within_group(store: CellStore, cells: np.ndarray, *, min_mean: float) -> tuple[np.ndarray, np.ndarray]:
    """The cells' factors relative to the group's average cell, and that cell's counts."""
    library_sizes = store.library_sizes[cells]
    mean_shares = ScaledCells(store, cells, 1 / library_sizes, log=False).mean(np.arange(len(cells)))
    profile = mean_shares * library_sizes.mean()

    genes = np.flatnonzero(profile >= min_mean)
    pool_sizes = POOL_SIZES[: POOL_SIZES.searchsorted(len(cells), "right")]
    biases = np.ones(len(cells))  # a cell's size factor over its relative library size
    if len(genes) and len(pool_sizes):
        # The ring goes up through every other library size and down through the rest, so all neighbours are alike.
        ascending = np.argsort(library_sizes, kind="stable")
        ring = np.concatenate([ascending[::2], ascending[1::2][::-1]])
        pools = _pool_factors(store, cells[ring], genes, mean_shares[genes], pool_sizes)
        biases[ring] = _made_positive(_deconvolve(pools, pool_sizes))
    return biases * library_sizes / library_sizes.mean(), profile


def _pool_factors(
    store: CellStore, ring: np.ndarray, genes: np.ndarray, mean_shares: np.ndarray, pool_sizes: np.ndarray
) -> np.ndarray:
    """For each pool size and first cell on the ring, the median over genes of pooled share / mean share."""
    factors = []
    for start in range(0, len(ring), BATCH):
        stop = min(start + BATCH, len(ring))
        cells = ring[np.arange(start, stop + pool_sizes[-1] - 1) % len(ring)]
        running = _running_sums(store.dense(cells, genes), store.library_sizes[cells], _ONE / mean_shares)
        factors.append(_window_medians(running, pool_sizes, stop - start))
    return np.concatenate(factors, axis=1) / _ONE


def _deconvolve(pools: np.ndarray, pool_sizes: np.ndarray) -> np.ndarray:
    """Least squares for "a pool's factor is the sum of its cells' factors".

    Windows on a ring make the system circulant, so the Fourier transform solves it frequency by frequency. Solving for
    the departure from 1 (the library size) turns the weak extra equations into a ridge penalty.
    """
    n_cells = pools.shape[1]
    windows = np.fft.rfft(np.arange(n_cells) < pool_sizes[:, None])
    departures = np.fft.rfft(pools - pool_sizes[:, None])
    spectrum = (windows * departures).sum(axis=0) / ((np.abs(windows) ** 2).sum(axis=0) + LIBRARY_SIZE_WEIGHT)
    return 1 + np.fft.irfft(spectrum, n_cells)


def _made_positive(biases: np.ndarray) -> np.ndarray:
    """Replace each bias that is not positive by the group's median, so that the factor follows the library size."""
    # Where every pool's median is zero, all that is left of an estimate is the pull of the extra equations.
    usable = biases > LIBRARY_SIZE_WEIGHT
    if not usable.all():
        logger.info("Pooling gave %d of %d cells no size factor; library sizes stand in.", sum(~usable), len(biases))
    return np.where(usable, biases, np.median(biases[usable]) if usable.any() else 1.0)


def _between_groups(profile: np.ndarray, reference: np.ndarray, min_mean: float) -> float:
    """The median ratio of two average cells or, failing that, the ratio of their sizes."""
    size, reference_size = np.sort(profile).sum(), np.sort(reference).sum()  # sorted, so gene order cannot matter
    genes = (profile / size + reference / reference_size) * (size + reference_size) / 4 >= min_mean
    with np.errstate(divide="ignore"):
        ratio = np.median(profile[genes] / reference[genes]) if genes.any() else 0.0
    return float(ratio if 0 < ratio < np.inf else size / reference_size)


@kernel
def _running_sums(counts: np.ndarray, library_sizes: np.ndarray, gene_scales: np.ndarray) -> np.ndarray:
    """Cumulative sums over cells of count / library size x the gene's scale, each term rounded to a whole number.

    Parameters
    ----------
    counts : (cells, genes)
    library_sizes : (cells,)
    gene_scales : (genes,)

    Returns
    -------
    (cells + 1, genes) sums. Row i is the sum over the first i cells.
    """
    running = np.empty((len(counts) + 1, len(gene_scales)), np.int64)
    running[0] = 0
    for cell in range(len(counts)):
        share = 1 / library_sizes[cell]
        for gene in range(len(gene_scales)):
            rounded = np.int64(counts[cell, gene] * share * gene_scales[gene] + 0.5)
            running[cell + 1, gene] = running[cell, gene] + rounded
    return running


@kernel
def _window_medians(running: np.ndarray, widths: np.ndarray, n_windows: int) -> np.ndarray:
    """The median over genes of each pool's sum, where a pool is a window of consecutive cells.

    Parameters
    ----------
    running : (cells + 1, genes)
        From `_running_sums`.
    widths : (pool sizes,)
    n_windows
        The windows start at cells 0 to `n_windows` - 1.

    Returns
    -------
    (pool sizes, windows) medians, in fixed point.
    """
    n_genes = running.shape[1]
    medians = np.empty((len(widths), n_windows))
    pooled = np.empty(n_genes, np.int64)
    for first in range(n_windows):
        for w in range(len(widths)):
            before, after = running[first], running[first + widths[w]]
            for gene in range(n_genes):
                pooled[gene] = after[gene] - before[gene]
            guess = medians[w, first - 1] if first else widths[w] * _ONE
            medians[w, first] = _median_near(pooled, np.int64(guess), np.int64(_ONE / 8))
    return medians


@kernel
def _median_near(values: np.ndarray, guess: np.int64, step: np.int64) -> float:
    """The exact median of non-negative integers, quickest when it is within about `step` of `guess`.

    It looks for a threshold with half of the values at or under it. Counting them has no branches and is vectorised,
    so ten counts cost far less than one partial sort.

    Parameters
    ----------
    values : (genes,)
    guess, step
        The first threshold, and the first move from it. Moves double until the median is bracketed.
    """
    half = (len(values) + 1) // 2
    too_low, too_high, threshold = np.int64(-1), np.int64(-1), guess  # -1 until a bound is known
    while True:
        count = 0
        for i in range(len(values)):
            count += values[i] <= threshold
        if count == half:
            break
        if count < half:
            too_low = threshold
        else:
            too_high = threshold
        if too_high < 0:
            threshold += step
        elif too_high - too_low == 1:  # the middle values are tied
            return float(too_high)
        else:
            threshold = max((too_low + too_high) // 2, too_high - step)
        step = min(2 * step, np.int64(2**56))
    below, above = np.int64(0), np.int64(2**62)
    for i in range(len(values)):
        below = max(below, values[i] if values[i] <= threshold else np.int64(0))
        above = min(above, values[i] if values[i] > threshold else np.int64(2**62))
    return float(below) if len(values) % 2 else (below + above) / 2
