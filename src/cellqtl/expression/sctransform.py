"""Regularised negative binomial regression on depth (Hafemeister and Satija 2019): sctransform's first flavour."""

import math
from dataclasses import dataclass

import numpy as np

from cellqtl.expression.count_summary import CountSummary, summarise_counts
from cellqtl.expression.smoothing import evenly_spread, local_outliers, sheather_jones, smooth
from cellqtl.io.counts.cell_store import CellStore
from cellqtl.jit import kernel

MIN_CELLS = 5  # in which a gene must be seen
N_FITTED_GENES = 2000
BANDWIDTH_FACTOR = 3
OUTLIER_LIMIT = 10
# R's search for a size stops at these limits, which also keep that of a Poisson gene finite.
_SIZE_STEPS = 9
_SIZE_TOLERANCE = 2.0**-13
_MIN_SIZE = 1e-7
_MAX_SLOPE = 20


@dataclass(frozen=True)
class Sctransform:
    """A count has mean m = exp(intercept + slope ln(library size)) and variance m + m^2 / size."""

    modelled: np.ndarray
    intercepts: np.ndarray
    slopes: np.ndarray
    sizes: np.ndarray
    n_cells: int
    median_depth: float
    corrected: bool
    """Whether the values are the counts that the residuals imply at the median depth, or the residuals themselves."""

    def normalise(self, counts: np.ndarray, library_sizes: np.ndarray, genes: np.ndarray) -> np.ndarray:
        intercepts, slopes, sizes = self.intercepts[genes], self.slopes[genes], self.sizes[genes]
        residuals = _pearson_residuals(counts, library_sizes, intercepts, slopes, 1 / sizes)
        if not self.corrected:
            return np.clip(residuals, -math.sqrt(self.n_cells), math.sqrt(self.n_cells), out=residuals)
        means = np.exp(intercepts + slopes * self.median_depth)
        residuals *= np.sqrt(means + means**2 / sizes)
        residuals += means
        return np.rint(np.maximum(residuals, 0, out=residuals), out=residuals)


def fit_sctransform(store: CellStore, cells: np.ndarray, *, corrected: bool = False) -> Sctransform:
    """Fit genes one by one, then give each the parameters that are usual for its geometric mean. Cells have reads."""
    depths = np.log(store.library_sizes[cells])
    summary = summarise_counts(store, cells, depths)
    rows = np.flatnonzero(summary.total(lambda _, count: count > 0) >= MIN_CELLS)
    genes = summary.genes[rows]
    modelled = np.zeros(len(store.gene_ids), bool)
    modelled[genes] = True
    intercepts, slopes, sizes = np.ones((3, len(modelled)))
    if len(genes):
        geometric_means = np.expm1(summary.total(lambda _, count: np.log1p(count))[rows] / len(cells))
        levels = np.log10(geometric_means)
        chosen = evenly_spread(levels, N_FITTED_GENES)
        own = fit_genes(summary.take(rows[chosen]))
        # Sizes are smoothed as the variance's ratio to Poisson's, which unlike them is well behaved for rare genes.
        own[:, 2] = np.log1p(geometric_means[chosen] / own[:, 2])
        usual = ~local_outliers(levels[chosen], own, limit=OUTLIER_LIMIT)
        x, y = levels[chosen][usual], own[usual]
        intercepts[genes], slopes[genes], excess = smooth(
            x, y, levels, bandwidth=BANDWIDTH_FACTOR * sheather_jones(x)
        ).T
        sizes[genes] = geometric_means / np.expm1(excess)
    return Sctransform(modelled, intercepts, slopes, sizes, len(cells), float(np.median(depths)), corrected)


def fit_genes(summary: CountSummary) -> np.ndarray:
    """Genes x (intercept, slope, size): a Poisson regression, then the likeliest size given its means."""
    intercepts, slopes = _poisson_regression(summary)
    means = np.exp(intercepts[:, None] + slopes[:, None] * summary.nodes)
    scatter = (summary.squares / means**2 - 2 * summary.counts / means + summary.cells).sum(axis=1)
    sizes = summary.cells.sum() / np.maximum(scatter, 1e-6)
    moving = np.ones(len(sizes), bool)
    for _ in range(_SIZE_STEPS):
        start = np.maximum(np.abs(sizes), _MIN_SIZE)
        curvature = summary.size_curvature(start, means)
        steps = summary.size_slope(start, means) / np.where(curvature == 0, np.inf, curvature)
        sizes = np.where(moving, start - steps, sizes)
        moving &= np.abs(steps) > _SIZE_TOLERANCE
    return np.stack([intercepts, slopes, np.maximum(sizes, _MIN_SIZE)], axis=1)


def _poisson_regression(summary: CountSummary) -> tuple[np.ndarray, np.ndarray]:
    """The likeliest slope is the one under which a gene's reads have the mean depth that they are seen to have."""
    centre = summary.nodes.mean()
    x, totals = summary.nodes - centre, summary.counts.sum(axis=1)
    seen = summary.counts @ x / totals
    slopes = np.ones(len(totals))  # where all depths are equal, they stay so
    for _ in range(50):
        shares = summary.cells * np.exp(slopes[:, None] * x)
        shares /= shares.sum(axis=1, keepdims=True)
        expected = shares @ x
        steps = np.clip((seen - expected) / np.maximum(shares @ x**2 - expected**2, 1e-6), -0.5, 0.5)
        slopes = np.clip(slopes + steps, -_MAX_SLOPE, _MAX_SLOPE)
        if np.abs(steps).max() < 1e-9:
            break
    return np.log(totals / (np.exp(slopes[:, None] * x) @ summary.cells)) - slopes * centre, slopes


@kernel
def _pearson_residuals(
    counts: np.ndarray, library_sizes: np.ndarray, intercepts: np.ndarray, slopes: np.ndarray, dispersions: np.ndarray
) -> np.ndarray:
    residuals = np.empty(counts.shape)
    for cell in range(len(counts)):
        depth = math.log(library_sizes[cell])
        for gene in range(len(slopes)):
            mean = math.exp(intercepts[gene] + slopes[gene] * depth)
            residuals[cell, gene] = (counts[cell, gene] - mean) / math.sqrt(mean + mean * mean * dispersions[gene])
    return residuals
