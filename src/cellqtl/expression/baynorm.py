"""bayNorm (Tang et al. 2020): the posterior mean of a cell's true counts, with one prior for all the cells."""

import math
from dataclasses import dataclass

import numpy as np

from cellqtl.expression.averages import scaled_moments
from cellqtl.expression.count_summary import CountSummary, summarise_counts
from cellqtl.io.counts.cell_store import CellStore

MEAN_CAPTURE = 0.06  # the share of its molecules that an average cell is taken to show
_BISECTION_STEPS = 20


@dataclass(frozen=True)
class BayNorm:
    """A gene's true count is negative binomial, with mean m and variance m + m^2 / size.

    The observed count is a binomial draw from it. A cell's capture efficiency is in proportion to its library size.
    """

    means: np.ndarray
    sizes: np.ndarray
    capture_per_read: float
    max_capture: float

    @property
    def modelled(self) -> np.ndarray:
        return self.means > 0

    def normalise(self, counts: np.ndarray, library_sizes: np.ndarray, genes: np.ndarray) -> np.ndarray:
        """The posterior means of the true counts, cells x genes."""
        capture = np.minimum(library_sizes * self.capture_per_read, self.max_capture)[:, None]
        means, sizes = self.means[genes], self.sizes[genes]
        return counts + (counts + sizes) * (means * (1 - capture) / (sizes + means * capture))


def fit_baynorm(store: CellStore, cells: np.ndarray) -> BayNorm:
    """Fit each gene's prior to `cells`, which all have reads.

    Means and sizes come from the moments. Sizes are then corrected by the log-linear trend of the maximum likelihood
    sizes on them, among the genes whose maximum is not at a bound.
    """
    per_read = MEAN_CAPTURE / store.library_sizes[cells].mean()
    capture = store.library_sizes[cells] * per_read
    capture = np.minimum(capture, capture[capture < 1].max())
    means, variances = scaled_moments(store, cells, 1 / capture)
    overdispersed = variances > means
    sizes = np.ones(len(means))  # kept only if no gene varies at all, as with a single cell
    if overdispersed.any():
        sizes[overdispersed] = means[overdispersed] ** 2 / (variances - means)[overdispersed]
        sizes[~overdispersed] = sizes[overdispersed].min()
        summary = summarise_counts(store, cells, np.log(capture))
        summary = summary.take(np.flatnonzero(means[summary.genes] > 0))
        ml_sizes = sizes.copy()
        ml_sizes[summary.genes] = maximum_likelihood_sizes(
            summary, means[summary.genes], sizes.min(), math.ceil(sizes.max())
        )
        inside = summary.genes[((ml_sizes > ml_sizes.min()) & (ml_sizes < ml_sizes.max()))[summary.genes]]
        if len(inside) and np.ptp(np.log(sizes[inside])) > 1e-6:
            slope, intercept = np.polyfit(np.log(sizes[inside]), np.log(ml_sizes[inside]), 1)
            sizes = np.exp(intercept + slope * np.log(sizes))
    return BayNorm(means, sizes, per_read, capture.max())


def maximum_likelihood_sizes(summary: CountSummary, means: np.ndarray, lowest: float, highest: float) -> np.ndarray:
    """Each gene's maximum likelihood size between two bounds, by bisection.

    A maximum at a bound is returned as exactly that bound, since the trend must leave such genes out.
    """
    expected = means[:, None] * np.exp(summary.nodes)
    low, high = np.full(len(means), float(lowest)), np.full(len(means), float(highest))
    for _ in range(_BISECTION_STEPS):
        middle = np.sqrt(low * high)
        rising = summary.size_slope(middle, expected) > 0
        low, high = np.where(rising, middle, low), np.where(rising, high, middle)
    return np.select([high == highest, low == lowest], [high, low], np.sqrt(low * high))
