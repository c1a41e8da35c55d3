"""bayNorm (Tang et al. 2020): the posterior mean of a cell's true counts, with one prior for all the cells."""

import math
from dataclasses import dataclass

import numpy as np

from cellqtl.expression.averages import scaled_moments
from cellqtl.expression.count_summary import CountSummary, summarise_counts
from cellqtl.io.counts.cell_store import CellStore

MEAN_CAPTURE = 0.06
_HALVINGS = 20


@dataclass(frozen=True)
class BayNorm:
    """A gene's true count is negative binomial with `means` and `sizes`; a cell captures a share of its molecules."""

    means: np.ndarray
    sizes: np.ndarray
    capture_per_read: float
    max_capture: float

    @property
    def modelled(self) -> np.ndarray:
        return self.means > 0

    def normalise(self, counts: np.ndarray, library_sizes: np.ndarray, genes: np.ndarray) -> np.ndarray:
        capture = np.minimum(library_sizes * self.capture_per_read, self.max_capture)[:, None]
        means, sizes = self.means[genes], self.sizes[genes]
        return counts + (counts + sizes) * (means * (1 - capture) / (sizes + means * capture))


def fit_baynorm(store: CellStore, cells: np.ndarray) -> BayNorm:
    """Every cell has reads. Sizes come from the moments, corrected by their trend against the likeliest sizes."""
    per_read = MEAN_CAPTURE / store.library_sizes[cells].mean()
    capture = store.library_sizes[cells] * per_read
    capture = np.minimum(capture, capture[capture < 1].max())
    means, variances = scaled_moments(store, cells, 1 / capture)
    valid = variances > means
    sizes = np.ones(len(means))  # kept only if no gene varies at all, as with a single cell
    if valid.any():
        sizes[valid] = means[valid] ** 2 / (variances - means)[valid]
        sizes[~valid] = sizes[valid].min()
        summary = summarise_counts(store, cells, np.log(capture))
        summary = summary.take(np.flatnonzero(means[summary.genes] > 0))
        likeliest = sizes.copy()
        likeliest[summary.genes] = likeliest_sizes(summary, means[summary.genes], sizes.min(), math.ceil(sizes.max()))
        inside = summary.genes[((likeliest > likeliest.min()) & (likeliest < likeliest.max()))[summary.genes]]
        if len(inside) and np.ptp(np.log(sizes[inside])) > 1e-6:
            slope, intercept = np.polyfit(np.log(sizes[inside]), np.log(likeliest[inside]), 1)
            sizes = np.exp(intercept + slope * np.log(sizes))
    return BayNorm(means, sizes, per_read, capture.max())


def likeliest_sizes(summary: CountSummary, means: np.ndarray, lowest: float, highest: float) -> np.ndarray:
    """By bisection. A bound that wins is returned exactly, since the trend must leave such genes out."""
    expected = means[:, None] * np.exp(summary.nodes)
    low, high = np.full(len(means), float(lowest)), np.full(len(means), float(highest))
    for _ in range(_HALVINGS):
        middle = np.sqrt(low * high)
        rising = summary.size_slope(middle, expected) > 0
        low, high = np.where(rising, middle, low), np.where(rising, high, middle)
    return np.select([high == highest, low == lowest], [high, low], np.sqrt(low * high))
