"""Reduces the cells to a few sums for each donor and gene. A genotype belongs to a donor, so the tests need no more.

A donor's cells of one run form a group, which has its own intercept. That takes out any constant eQTL exactly, and
leaves how the gene's counts are spread over the group's cells.
"""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from itertools import pairwise
from math import ceil

import numpy as np
from scipy import sparse

from cellqtl.commands.interact.states.axes import N_BINS, Axes
from cellqtl.commands.interact.states.courses import CourseFitter, relative_means
from cellqtl.io.counts.blocks import Block
from cellqtl.io.counts.cell_store import CellStore
from cellqtl.io.counts.spill import ScratchFile

_CELLS_FOR_COURSES = 40_000
"""About this many cells give the genes' mean courses. What error is left is shared by the donors, and fitted later."""
_GENES_AT_A_TIME = 64
_EXPLAINED_IN_A_MARKER, _NOTICEABLE_SHARE = 0.05, 3e-4
_FITTING_SHARE = 0.3
"""For the progress."""


@dataclass(frozen=True)
class StateCells:
    """The cells that are tested, sorted by donor and group. Arrays have a value for each."""

    store: CellStore
    rows: np.ndarray
    """Their numbers in the store."""
    donor: np.ndarray
    group: np.ndarray
    kind: np.ndarray
    """A number for each combination of condition and labelled cell type. These may differ in mean expression."""
    depths: np.ndarray
    """The library sizes, times their samples' TMM factors."""
    axes: Axes


@dataclass(frozen=True)
class GeneSums:
    """One gene's sums. Each array has the donors last."""

    scores: np.ndarray
    """By term: the sum over cells of the term times the count less its mean."""
    information: np.ndarray
    """By term: the score's variance for Poisson counts. Their ratio is how far the donor's slope is from the mean's."""
    bin_counts: np.ndarray
    """Axes x bins."""
    course_sds: np.ndarray
    """By axis, and not by donor: the SD over cells of the gene's log mean."""
    may_make_state: np.ndarray
    """By axis: whether the gene's own reads may be a noticeable part of it."""


class DonorSums:
    """Every gene's `GeneSums`, in a temporary file. `genes` are the store's, in the order in which they are read."""

    def __init__(
        self, cells: StateCells, genes: np.ndarray, n_donors: int, pool: Executor, progress: Callable[[float], None]
    ) -> None:
        self._cells, self._genes, self._spill = cells, genes, ScratchFile()
        self._mean_log_depth, self._n_kinds = np.log(cells.depths).mean(), cells.kind.max() + 1
        self._coefficients, self._course_sds, self._may_make_state = self._fit_courses(pool)
        progress(_FITTING_SHARE)

        axes = cells.axes
        self.bin_depths = np.zeros((axes.n_axes, N_BINS, n_donors))
        self.positions = np.zeros((len(axes.terms), n_donors))
        """Where each donor's cells lie: their mean of each term."""
        self._starts = np.empty(n_donors, np.int64)
        edges = np.searchsorted(cells.donor, np.arange(n_donors + 1)).tolist()
        for n_done, _ in enumerate(pool.map(self._add_donor, range(n_donors), edges[:-1], edges[1:]), 1):
            progress(_FITTING_SHARE + (1 - _FITTING_SHARE) * n_done / n_donors)

    def of(self, positions: np.ndarray) -> list[GeneSums]:
        """The sums of the genes at these positions of `genes`. Neighbours are read fastest."""
        axes, n_donors = self._cells.axes, len(self._starts)
        n_terms, first, n_read = len(axes.terms), positions.min(), np.ptp(positions) + 1
        gene_bytes = 4 * (2 * n_terms + axes.n_axes * N_BINS)
        stored = self._spill.read(self._starts + first * gene_bytes, np.full(n_donors, n_read * gene_bytes))
        by_donor, sums = stored.view(np.float32).reshape(n_donors, n_read, -1), []
        for position in positions:
            values = np.ascontiguousarray(by_donor[:, position - first].T, np.float64)
            scores, information, bin_counts = np.split(values, [n_terms, 2 * n_terms])
            by_axis = self._course_sds[position], self._may_make_state[position]
            sums.append(GeneSums(scores, information, bin_counts.reshape(-1, N_BINS, n_donors), *by_axis))
        return sums

    def _basis(self, members: np.ndarray) -> np.ndarray:
        """All that a gene's mean may follow within a group. It need not rise in proportion to the depth."""
        cells = self._cells
        kinds = cells.kind[members, None] == np.arange(1, self._n_kinds)
        log_depths = np.log(cells.depths[members, None]) - self._mean_log_depth
        return np.hstack([cells.axes.flexible_basis(members), kinds, log_depths], dtype=np.float32)

    def _counts(self, block: Block) -> sparse.csr_array:
        shape = len(block.indptr) - 1, len(self._cells.store.gene_ids)
        return sparse.csr_array((block.data.astype(np.float32), block.indices, block.indptr.astype(np.int32)), shape)

    def _fit_courses(self, pool: Executor) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each gene's coefficients of the `_basis`, its `course_sds` and its `may_make_state`."""
        cells = self._cells
        members = np.arange(0, len(cells.rows), ceil(len(cells.rows) / _CELLS_FOR_COURSES))
        _, group, sizes = np.unique(cells.group[members], return_inverse=True, return_counts=True)
        fitter = CourseFitter(self._basis(members), cells.depths[members], sizes)
        totals = np.zeros((len(sizes), len(self._genes)), np.float32)
        basis_sums = np.zeros((len(self._genes), fitter.basis.shape[1]))
        squares = np.zeros(len(self._genes))
        for block in cells.store.batches(cells.rows[members]):
            counts, (groups, place) = self._counts(block), np.unique(group[block.lines], return_inverse=True)
            summing = sparse.csr_array((np.ones(len(place), np.float32), (place, np.arange(len(place)))))
            totals[groups] += (summing @ counts).toarray()[:, self._genes]
            basis_sums += (counts.T @ fitter.basis[block.lines])[self._genes]
            squares += counts.power(2).sum(axis=0)[self._genes]

        chunks = [slice(first, first + _GENES_AT_A_TIME) for first in range(0, len(self._genes), _GENES_AT_A_TIME)]
        coefficients = np.vstack(
            list(pool.map(lambda genes: fitter.fit(totals[:, genes].T, basis_sums[genes]), chunks))
        )
        covariance, sds = np.cov(fitter.basis.T), []
        for axis in range(cells.axes.n_axes):
            columns = np.flatnonzero(cells.axes.axis_of_column == axis)
            along_axis = coefficients[:, columns]
            variances = (along_axis @ covariance[np.ix_(columns, columns)] * along_axis).sum(axis=1)
            sds.append(np.sqrt(variances.clip(min=0)))
        means, course_sds = totals.sum(axis=0) / len(members), np.column_stack(sds)
        variances = (squares / len(members) - means**2).clip(min=1e-12)
        by_chance = np.bincount(cells.axes.axis_of_column) / len(members)
        explained = course_sds**2 * (means**2 / variances)[:, None] - by_chance
        return coefficients.astype(np.float32), course_sds, _may_make_state(explained)

    def _add_donor(self, donor: int, first: int, stop: int) -> None:
        cells, axes = self._cells, self._cells.axes
        sums = np.zeros((len(self._genes), 2 * len(axes.terms) + axes.n_axes * N_BINS), np.float32)
        if stop > first:
            members, depths = np.arange(first, stop), cells.depths[first:stop]
            self.positions[:, donor] = np.average(axes.term_values(members), axis=0, weights=depths)
            self.bin_depths[..., donor] = (depths @ self._in_bins(members)).reshape(-1, N_BINS)
            group_starts = first + np.flatnonzero(np.diff(cells.group[first:stop], prepend=-1))
            for start, end in pairwise([*group_starts, stop]):
                sums += self._group_sums(np.arange(start, end))
        self._starts[donor] = self._spill.add(sums.ravel())

    def _in_bins(self, members: np.ndarray) -> np.ndarray:
        """Cells x (axes x bins): whether each cell is in each bin."""
        return (self._cells.axes.bins(members)[..., None] == np.arange(N_BINS)).reshape(len(members), -1)

    def _group_sums(self, members: np.ndarray) -> np.ndarray:
        """Genes x (scores, information, bin counts), given the group's total of each gene."""
        cells, n_terms = self._cells, len(self._cells.axes.terms)
        terms, ones = cells.axes.term_values(members), np.ones((len(members), 1), np.float32)
        # Without the first cell's values, a term that is the same in all the cells is exactly 0.
        terms -= terms[0].copy()
        counted = np.hstack([ones, terms, self._in_bins(members)])
        powers = np.hstack([ones, terms, terms**2]) * cells.depths[members, None].astype(np.float32)
        observed, expected = (
            np.zeros((len(self._genes), counted.shape[1])),
            np.zeros((len(self._genes), 2 * n_terms + 1)),
        )
        for block in cells.store.batches(cells.rows[members]):
            observed += (self._counts(block).T @ counted[block.lines])[self._genes]
            expected += relative_means(self._coefficients @ self._basis(members[block.lines]).T) @ powers[block.lines]
        totals, term_sums, bin_counts = np.split(observed, [1, 1 + n_terms], axis=1)
        means, mean_squares = np.split(expected[:, 1:] / expected[:, :1], 2, axis=1)
        return np.hstack([term_sums - totals * means, totals * (mean_squares - means**2).clip(min=0), bin_counts])


def _may_make_state(explained: np.ndarray) -> np.ndarray:
    """Genes x axes, given the share of each gene's variance between cells that each axis explains.

    A marker may make a short score. If an axis weighs all genes by their correlations with it, as a PC does, a gene's
    own share of the axis is `explained` over the square of its sum.
    """
    own_shares = explained / explained.sum(axis=0).clip(min=1) ** 2
    return (explained > _EXPLAINED_IN_A_MARKER) | (own_shares > _NOTICEABLE_SHARE)
