"""sctransform, version 1: regularised negative binomial regression on depth (Hafemeister and Satija 2019)."""

import math
from dataclasses import dataclass

import numpy as np

from cellqtl.expression.count_summary import CountSummary, summarise_counts
from cellqtl.expression.smoothing import evenly_spread, local_outliers, sheather_jones, smooth
from cellqtl.io.counts.cell_store import CellStore
from cellqtl.jit import kernel

MIN_CELLS = 5  # a gene is modelled if at least this many cells have reads of it
N_FITTED_GENES = 2000
BANDWIDTH_FACTOR = 3
OUTLIER_LIMIT = 10
# The R package's search for a size stops at these limits, which also keep the size of a Poisson gene finite.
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
    """The median of ln(library size)."""
    corrected: bool
    """Whether `normalise` gives the counts that the residuals imply at the median depth, in place of residuals."""

    def normalise(self, counts: np.ndarray, library_sizes: np.ndarray, genes: np.ndarray) -> np.ndarray:
        """Clipped Pearson residuals or corrected counts, cells x genes."""
        intercepts, slopes, sizes = self.intercepts[genes], self.slopes[genes], self.sizes[genes]
        residuals = _pearson_residuals(counts, library_sizes, intercepts, slopes, 1 / sizes)
        if not self.corrected:
            return np.clip(residuals, -math.sqrt(self.n_cells), math.sqrt(self.n_cells), out=residuals)
        means = np.exp(intercepts + slopes * self.median_depth)
        residuals *= np.sqrt(means + means**2 / sizes)
        residuals += means
        return np.rint(np.maximum(residuals, 0, out=residuals), out=residuals)


def fit_sctransform(store: CellStore, cells: np.ndarray, *, corrected: bool = False) -> Sctransform:
    """Fit the model to `cells`, which all have reads.

    Some genes are fitted one by one. Their parameters, less outliers, are smoothed along the genes' log geometric
    mean, and every gene takes its parameters from that curve.
    """
    depths = np.log(store.library_sizes[cells])
    summary = summarise_counts(store, cells, depths)
    rows = np.flatnonzero(summary.total(lambda _, count: count > 0) >= MIN_CELLS)
    genes = summary.genes[rows]
    modelled = np.zeros(len(store.gene_ids), bool)
    modelled[genes] = True
    intercepts, slopes, sizes = np.ones((3, len(modelled)))
    if len(genes):
        geometric_means = np.expm1(summary.total(lambda _, count: np.log1p(count))[rows] / len(cells))
        log_means = np.log10(geometric_means)
        chosen = evenly_spread(log_means, N_FITTED_GENES)
        parameters = fit_genes(summary.take(rows[chosen]))
        # Sizes are smoothed as the variance's ratio to Poisson's, which unlike them is well behaved for rare genes.
        parameters[:, 2] = np.log1p(geometric_means[chosen] / parameters[:, 2])
        typical = ~local_outliers(log_means[chosen], parameters, limit=OUTLIER_LIMIT)
        x = log_means[chosen][typical]
        curves = smooth(x, parameters[typical], log_means, bandwidth=BANDWIDTH_FACTOR * sheather_jones(x))
        intercepts[genes], slopes[genes], log_variance_ratios = curves.T
        sizes[genes] = geometric_means / np.expm1(log_variance_ratios)
    return Sctransform(modelled, intercepts, slopes, sizes, len(cells), float(np.median(depths)), corrected)


def fit_genes(summary: CountSummary) -> np.ndarray:
    """Each gene's own fit, as genes x (intercept, slope, size).

    A Poisson regression gives the means. The size starts from the moments, and Newton's method then maximises the
    likelihood.
    """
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
    """Each gene's intercept and slope on log depth, by Newton's method.

    At the maximum, the expected mean depth of the cells that a gene's reads come from equals the observed one.
    """
    centre = summary.nodes.mean()
    x, totals = summary.nodes - centre, summary.counts.sum(axis=1)
    observed = summary.counts @ x / totals
    slopes = np.ones(len(totals))  # where all depths are equal, they stay so
    for _ in range(50):
        shares = summary.cells * np.exp(slopes[:, None] * x)
        shares /= shares.sum(axis=1, keepdims=True)
        expected = shares @ x
        steps = np.clip((observed - expected) / np.maximum(shares @ x**2 - expected**2, 1e-6), -0.5, 0.5)
        slopes = np.clip(slopes + steps, -_MAX_SLOPE, _MAX_SLOPE)
        if np.abs(steps).max() < 1e-9:
            break
    return np.log(totals / (np.exp(slopes[:, None] * x) @ summary.cells)) - slopes * centre, slopes


@kernel
def _pearson_residuals(
    counts: np.ndarray, library_sizes: np.ndarray, intercepts: np.ndarray, slopes: np.ndarray, dispersions: np.ndarray
) -> np.ndarray:
    """(count - m) / sqrt(m + dispersion m^2), where m = exp(intercept + slope ln(library size)).

    Parameters
    ----------
    counts : (cells, genes)
    library_sizes : (cells,)
    intercepts, slopes, dispersions : (genes,)

    Returns
    -------
    (cells, genes) residuals.
    """
    residuals = np.empty(counts.shape)
    for cell in range(len(counts)):
        depth = math.log(library_sizes[cell])
        for gene in range(len(slopes)):
            mean = math.exp(intercepts[gene] + slopes[gene] * depth)
            residuals[cell, gene] = (counts[cell, gene] - mean) / math.sqrt(mean + mean * mean * dispersions[gene])
    return residuals
