"""The mean and the median of normalised values over one sample's cells."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from cellqtl.io.counts.cell_store import CellStore
from cellqtl.jit import kernel

MAX_DENSE_VALUES = 2**23  # held at once for a median
_MEAN_BATCH = 32  # cells; fixed, because it sets the order of adding
_TABLE_SIZE = 16


class CellModel(Protocol):
    """A fitted normaliser under which a zero count need not stay zero."""

    @property
    def modelled(self) -> np.ndarray:
        """Which genes it has values for. The others are 0 throughout."""

    def normalise(self, counts: np.ndarray, library_sizes: np.ndarray, genes: np.ndarray) -> np.ndarray:
        """The values for the counts of modelled `genes`, cells x genes. May overwrite `counts`."""


@dataclass(frozen=True)
class ScaledCells:
    """Counts times a number for each cell. A value per gene comes back; `members` are positions in `cells`."""

    store: CellStore
    cells: np.ndarray
    scales: np.ndarray
    log: bool = True

    def mean(self, members: np.ndarray) -> np.ndarray:
        """Cells are added in the order given."""
        sums, scales = np.zeros(len(self.store.gene_ids)), self.scales[members]
        for block in self.store.batches(self.cells[members]):
            _add_scaled(block.indptr, block.indices, block.data, scales[block.lines], self.log, sums)
        return sums / len(members)

    def scatter(self, members: np.ndarray) -> np.ndarray:
        """The sum of squares about the mean."""
        return _about_the_mean(self.power_sums(members), len(members))

    def power_sums(self, members: np.ndarray) -> np.ndarray:
        """Two rows: the sums of the values and of their squares."""
        sums, scales = np.zeros((2, len(self.store.gene_ids))), self.scales[members]
        for block in self.store.batches(self.cells[members]):
            values = _logged(block.data * np.repeat(scales[block.lines], np.diff(block.indptr)), self.log)
            sums += [np.bincount(block.indices, terms, minlength=sums.shape[1]) for terms in (values, values**2)]
        return sums

    def median(self, members: np.ndarray) -> np.ndarray:
        """Only genes seen in at least half of the cells need work."""
        cells, scales, n_genes = self.cells[members], self.scales[members, None], len(self.store.gene_ids)
        detected = sum(np.bincount(block.indices, minlength=n_genes) for block in self.store.batches(cells))
        wanted = np.asarray(2 * detected >= len(cells))
        return _medians(lambda genes: self.store.dense(cells, genes) * scales, len(cells), wanted, self.log)


@dataclass(frozen=True)
class ModelledCells:
    """As `ScaledCells`, for the values of a model."""

    store: CellStore
    cells: np.ndarray
    model: CellModel
    log: bool

    def mean(self, members: np.ndarray) -> np.ndarray:
        genes = np.flatnonzero(self.model.modelled)
        sums = np.zeros(len(genes))
        for start in range(0, len(members), _MEAN_BATCH):
            for values in _logged(self._values(members[start : start + _MEAN_BATCH], genes), self.log):
                sums += values
        means = np.zeros(len(self.store.gene_ids))
        means[genes] = sums / len(members)
        return means

    def scatter(self, members: np.ndarray) -> np.ndarray:
        genes, sums = np.flatnonzero(self.model.modelled), np.zeros((2, len(self.store.gene_ids)))
        for start in range(0, len(members), _MEAN_BATCH):
            values = _logged(self._values(members[start : start + _MEAN_BATCH], genes), self.log)
            sums[:, genes] += [values.sum(axis=0), np.square(values).sum(axis=0)]
        return _about_the_mean(sums, len(members))

    def median(self, members: np.ndarray) -> np.ndarray:
        return _medians(lambda genes: self._values(members, genes), len(members), self.model.modelled, self.log)

    def _values(self, members: np.ndarray, genes: np.ndarray) -> np.ndarray:
        cells = self.cells[members]
        return self.model.normalise(self.store.dense(cells, genes), self.store.library_sizes[cells], genes)


def scaled_moments(store: CellStore, cells: np.ndarray, scales: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each gene's mean and variance (divisor n) of count x the cell's scale."""
    means, squares = ScaledCells(store, cells, scales, log=False).power_sums(np.arange(len(cells))) / len(cells)
    return means, squares - means**2


def cpm_per_count(size_factors: np.ndarray, library_sizes: np.ndarray) -> np.ndarray:
    """What one count is worth in each cell: the factors (of mean 1) are put on the scale of the library sizes."""
    return 1e6 / (size_factors * library_sizes.mean())


def _about_the_mean(sums: np.ndarray, n_cells: int) -> np.ndarray:
    return np.maximum(sums[1] - sums[0] ** 2 / n_cells, 0)


def _logged(values: np.ndarray, log: bool) -> np.ndarray:
    return np.log2(values + 1) if log else values


def _medians(values_of: Callable, n_cells: int, wanted: np.ndarray, log: bool) -> np.ndarray:
    """The medians of the `wanted` genes, a slab at a time, and 0 for the others."""
    medians, genes = np.zeros(len(wanted)), np.flatnonzero(wanted)
    width = max(MAX_DENSE_VALUES // n_cells, 1)
    for start in range(0, len(genes), width):
        slab = genes[start : start + width]
        values = np.ascontiguousarray(values_of(slab).T)
        values.sort(axis=1)
        medians[slab] = (_logged(values[:, (n_cells - 1) // 2], log) + _logged(values[:, n_cells // 2], log)) / 2
    return medians


@kernel
def _add_scaled(
    indptr: np.ndarray, genes: np.ndarray, counts: np.ndarray, scales: np.ndarray, log: bool, sums: np.ndarray
) -> None:
    small = np.empty(_TABLE_SIZE)  # nearly all of a cell's counts are the same few numbers
    for cell in range(len(scales)):
        for count in range(_TABLE_SIZE):
            small[count] = math.log2(count * scales[cell] + 1)
        for i in range(indptr[cell], indptr[cell + 1]):
            count = counts[i]
            if log:
                sums[genes[i]] += small[count] if count < _TABLE_SIZE else math.log2(count * scales[cell] + 1)
            else:
                sums[genes[i]] += count * scales[cell]
