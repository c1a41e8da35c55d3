"""The axes of a cell state among one cell type's cells, and the functions of them that are fitted and tested."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

N_BINS = 5
"""Effects are reported in this many stretches of an axis, with about equal numbers of cells."""
_OUTLYING_SHARE = 0.005
"""This share of the cells at each end is moved in, so that a few stray cells cannot set a donor's slope."""
_PEAK_WIDTH = 0.17
"""The SD of a peak, as a share of the cells."""
_MOST_WAVES, _MOST_WAVES_OF_ALL_AXES = 6, 16


@dataclass(frozen=True)
class Shape:
    """One way in which an effect may change along an axis."""

    name: str
    peak_at: float | None
    """The share of the cells that lie before the peak. None for a straight line."""
    prior: float


_SHAPES_OF_ONE_AXIS = (
    Shape("trend", None, 0.55),
    Shape("middle", 0.5, 0.25),
    Shape("early", 0.3, 0.1),
    Shape("late", 0.7, 0.1),
)
_SHAPES_OF_MANY_AXES = Shape("trend", None, 0.75), Shape("middle", 0.5, 0.25)


@dataclass(frozen=True)
class Term:
    """A shape along one axis: what is tested for an interaction with genotype."""

    axis: int
    shape: Shape


class Axes:
    """The states of some cells. Methods take `cells`, which are rows of the values given here.

    Parameters
    ----------
    values : (cells, axes)
        All finite. Every axis varies.
    """

    def __init__(self, values: np.ndarray) -> None:
        self.n_axes = values.shape[1]
        inner = np.quantile(values, [_OUTLYING_SHARE, 1 - _OUTLYING_SHARE], axis=0)
        low, high = np.where(inner[0] < inner[1], inner, [values.min(axis=0), values.max(axis=0)])
        values = values.clip(low, high)
        self.means, self.sds = values.mean(axis=0), values.std(axis=0)
        self._standardised = ((values - self.means) / self.sds).astype(np.float32)
        self._quantiles = ((pd.DataFrame(values).rank().to_numpy() - 0.5) / len(values)).astype(np.float32)

        shapes = _SHAPES_OF_ONE_AXIS if self.n_axes == 1 else _SHAPES_OF_MANY_AXES
        has_middle = ((values > low) & (values < high)).any(axis=0)
        self.terms = [
            Term(axis, shape)
            for shape in shapes
            for axis in range(self.n_axes)
            if shape.peak_at is None or has_middle[axis]
        ]
        """The axes' trends come first, in the axes' order."""
        self._n_waves = min(_MOST_WAVES, _MOST_WAVES_OF_ALL_AXES // self.n_axes)
        self.axis_of_column = np.array([term.axis for term in self.terms] + [*range(self.n_axes)] * self._n_waves)
        """The axis of each column of `flexible_basis`."""
        self.bin_positions = np.full((self.n_axes, N_BINS), np.nan)
        """The mean state of each bin's cells. Ties can leave a bin empty."""
        for axis, bins in enumerate(self.bins(slice(None)).T):
            means = pd.Series(values[:, axis]).groupby(bins).mean()
            self.bin_positions[axis, means.index] = means

    def term_values(self, cells: np.ndarray | slice) -> np.ndarray:
        """Cells x terms, each with a mean near 0 and an SD near 1."""
        standardised, quantiles = self._standardised[cells], self._quantiles[cells]
        columns = []
        for term in self.terms:
            if term.shape.peak_at is None:
                columns.append(standardised[:, term.axis])
            else:
                peak = np.exp(-0.5 * np.square((quantiles[:, term.axis] - term.shape.peak_at) / _PEAK_WIDTH))
                columns.append(3 * (peak - 0.4))
        return np.column_stack(columns)

    def flexible_basis(self, cells: np.ndarray | slice) -> np.ndarray:
        """Cells x columns whose sums follow a gene's own course along the axes: the terms, then cosine waves."""
        waves = [2**0.5 * np.cos(np.pi * (wave + 1) * self._quantiles[cells]) for wave in range(self._n_waves)]
        return np.hstack([self.term_values(cells), *waves])

    def bins(self, cells: np.ndarray | slice) -> np.ndarray:
        """Cells x axes: each cell's bin."""
        return (N_BINS * self._quantiles[cells]).astype(np.int8).clip(max=N_BINS - 1)
