"""The mean, median and scatter of normalised expression over one sample's cells.

`ScaledCells` and `ModelledCells` hold one cell type and have the same three methods. Each takes `members`, the
positions in `cells` of one sample's cells, and returns a value for every gene of the store.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from cellqtl.io.counts.cell_store import CellStore
from cellqtl.jit import kernel

MAX_DENSE_VALUES = 2**23  # the most values in memory at once while medians are taken
_CELLS_AT_ONCE = 32  # fixed, because it sets the order of adding
_TABLE_SIZE = 16


class CellModel(Protocol):
    """A fitted normaliser under which a zero count need not stay zero."""

    @property
    def modelled(self) -> np.ndarray:
        """Whether the model has values for each gene. The other genes are 0 in every cell."""

    def normalise(self, counts: np.ndarray, library_sizes: np.ndarray, genes: np.ndarray) -> np.ndarray:
        """The normalised values of `counts` (cells x genes), whose columns are the modelled `genes`."""


@dataclass(frozen=True)
class ScaledCells:
    """Cells whose normalised value is count x the cell's scale, or log2(count x scale + 1) if `log`."""

    store: CellStore
    cells: np.ndarray
    scales: np.ndarray
    log: bool = True

    def mean(self, members: np.ndarray) -> np.ndarray:
        """Each gene's mean. Cells are added in the order given."""
        sums, scales = np.zeros(len(self.store.gene_ids)), self.scales[members]
        for block in self.store.batches(self.cells[members]):
            _add_scaled(block.indptr, block.indices, block.data, scales[block.lines], self.log, sums)
        return sums / len(members)

    def scatter(self, members: np.ndarray) -> np.ndarray:
        """Each gene's sum of squares about its mean."""
        return _about_the_mean(self.power_sums(members), len(members))

    def power_sums(self, members: np.ndarray) -> np.ndarray:
        """The sums of the values and of their squares, as 2 x genes."""
        sums, scales = np.zeros((2, len(self.store.gene_ids))), self.scales[members]
        for block in self.store.batches(self.cells[members]):
            values = _logged(block.data * np.repeat(scales[block.lines], np.diff(block.indptr)), self.log)
            sums += [np.bincount(block.indices, terms, minlength=sums.shape[1]) for terms in (values, values**2)]
        return sums

    def median(self, members: np.ndarray) -> np.ndarray:
        """Each gene's median. It is 0 unless at least half of the cells have reads of the gene."""
        cells, scales, n_genes = self.cells[members], self.scales[members, None], len(self.store.gene_ids)
        n_detected = sum(np.bincount(block.indices, minlength=n_genes) for block in self.store.batches(cells))
        wanted = np.asarray(2 * n_detected >= len(cells))
        return _medians(lambda genes: self.store.dense(cells, genes) * scales, len(cells), wanted, self.log)


@dataclass(frozen=True)
class ModelledCells:
    """Cells whose normalised value comes from a fitted `model`, as log2(value + 1) if `log`."""

    store: CellStore
    cells: np.ndarray
    model: CellModel
    log: bool

    def mean(self, members: np.ndarray) -> np.ndarray:
        """Each gene's mean. Cells are added in the order given."""
        genes, means = np.flatnonzero(self.model.modelled), np.zeros(len(self.store.gene_ids))
        means[genes] = sum(cell for batch in self._batches(members, genes) for cell in batch) / len(members)
        return means

    def scatter(self, members: np.ndarray) -> np.ndarray:
        """Each gene's sum of squares about its mean."""
        genes, sums = np.flatnonzero(self.model.modelled), np.zeros((2, len(self.store.gene_ids)))
        for batch in self._batches(members, genes):
            sums[:, genes] += [batch.sum(axis=0), np.square(batch).sum(axis=0)]
        return _about_the_mean(sums, len(members))

    def median(self, members: np.ndarray) -> np.ndarray:
        """Each gene's median."""
        return _medians(lambda genes: self._values(members, genes), len(members), self.model.modelled, self.log)

    def _batches(self, members: np.ndarray, genes: np.ndarray) -> Iterator[np.ndarray]:
        for start in range(0, len(members), _CELLS_AT_ONCE):
            yield _logged(self._values(members[start : start + _CELLS_AT_ONCE], genes), self.log)

    def _values(self, members: np.ndarray, genes: np.ndarray) -> np.ndarray:
        cells = self.cells[members]
        return self.model.normalise(self.store.dense(cells, genes), self.store.library_sizes[cells], genes)


def scaled_moments(store: CellStore, cells: np.ndarray, scales: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each gene's mean and variance (divisor n) of count x the cell's scale."""
    means, squares = ScaledCells(store, cells, scales, log=False).power_sums(np.arange(len(cells))) / len(cells)
    return means, squares - means**2


def cpm_per_count(size_factors: np.ndarray, library_sizes: np.ndarray) -> np.ndarray:
    """The counts per million that one count stands for in each cell, given size factors with a mean of 1."""
    return 1e6 / (size_factors * library_sizes.mean())


def _about_the_mean(power_sums: np.ndarray, n_cells: int) -> np.ndarray:
    return np.maximum(power_sums[1] - power_sums[0] ** 2 / n_cells, 0)


def _logged(values: np.ndarray, log: bool) -> np.ndarray:
    return np.log2(values + 1) if log else values


def _medians(values_of: Callable[[np.ndarray], np.ndarray], n_cells: int, wanted: np.ndarray, log: bool) -> np.ndarray:
    """The medians of the `wanted` genes, and 0 for the others. `values_of(genes)` gives cells x genes."""
    medians, genes = np.zeros(len(wanted)), np.flatnonzero(wanted)
    genes_at_once = max(MAX_DENSE_VALUES // n_cells, 1)
    for start in range(0, len(genes), genes_at_once):
        batch = genes[start : start + genes_at_once]
        values = np.ascontiguousarray(values_of(batch).T)
        values.sort(axis=1)
        medians[batch] = (_logged(values[:, (n_cells - 1) // 2], log) + _logged(values[:, n_cells // 2], log)) / 2
    return medians


@kernel
def _add_scaled(
    indptr: np.ndarray, genes: np.ndarray, counts: np.ndarray, scales: np.ndarray, log: bool, sums: np.ndarray
) -> None:
    """Add each cell's count x scale, or log2(count x scale + 1) if `log`, to the genes' sums.

    Parameters
    ----------
    indptr, genes, counts
        The cells' counts, as compressed sparse rows.
    scales : (cells,)
    sums : (genes,)
        Updated in place.
    """
    logs = np.empty(_TABLE_SIZE)  # nearly all of a cell's counts are the same few small numbers
    for cell in range(len(scales)):
        scale = scales[cell]
        if log:
            for count in range(_TABLE_SIZE):
                logs[count] = math.log2(count * scale + 1)
        for i in range(indptr[cell], indptr[cell + 1]):
            count = counts[i]
            if log:
                sums[genes[i]] += logs[count] if count < _TABLE_SIZE else math.log2(count * scale + 1)
            else:
                sums[genes[i]] += count * scale
