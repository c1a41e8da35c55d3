"""From labelled cells to a genes x samples phenotype for each cell type."""

from collections.abc import Callable, Collection
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from cellqtl.expression.gene_counts import GeneCounts
from cellqtl.expression.gene_filters import gene_status, low_cv2
from cellqtl.expression.normalisers import normalise_cells
from cellqtl.expression.sums import CountSums
from cellqtl.expression.tmm import tmm_factors
from cellqtl.io.cells import Cells
from cellqtl.io.cells.streaming import ReportFraction
from cellqtl.io.counts.blocks import Block
from cellqtl.io.counts.cell_store import CellStore
from cellqtl.io.counts.spill import ScratchFile
from cellqtl.running.reuse import reused
from cellqtl.samples.cell_labels import CellLabels
from cellqtl.samples.expression import Expression, ValuesOfGenes, counts_per_cell, summed_phenotype
from cellqtl.settings.models import Response
from cellqtl.settings.samples import PseudobulkSettings

_PARTS_OF_A_COUNT = 2**20
"""Fractional counts are multiplied by this and summed as integers, so that the order of the cells cannot matter."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Pseudobulk(Expression):
    """The expression of samples that were aggregated from cells. They are sorted by donor, run and condition."""

    gene_ids: np.ndarray
    counts: np.ndarray
    """Summed raw counts, genes x samples: 32-bit integers, unless some sum needs 64 or the cells' are fractional."""


def build_pseudobulk(
    cells: Cells,
    labels: CellLabels,
    settings: PseudobulkSettings,
    *,
    keep_donors: Collection[str] | None = None,
    response: Response = "phenotypes",
    progress: ReportFraction = lambda done: None,
) -> dict[str, Pseudobulk]:
    """Aggregate the cells of every cell type into samples, in one pass over the counts.

    `--aggregate sum` gives the log-CPM of summed counts after TMM. `mean` and `median` are over the cells' values
    under `--normaliser`. Samples with fewer than `--min-cells` cells take no part in either.

    Parameters
    ----------
    keep_donors
        If given, other donors' cells take no part.
    response
        What the model will be fitted to. Models of cells need more than each sample's expression.

    Returns
    -------
    Each cell type's samples, by its name. A cell type may be left with none.
    """
    reading_share = 0.8 if settings.aggregate == "sum" else 0.3
    summed = _SummedCells(cells, labels, settings, keep_donors, response, lambda done: progress(reading_share * done))
    n_cells = summed.samples.groupby("cell_type")["n_cells"].sum()
    by_type, n_cells_left = {}, n_cells.sum()
    # One BLAS thread, so that scran's clusters cannot depend on how many there are.
    with ThreadPoolExecutor(settings.threads) as pool, threadpool_limits(1):
        for cell_type in labels.cell_types:
            by_type[cell_type] = summed.pseudobulk(cell_type, pool)
            n_cells_left -= n_cells.get(cell_type, 0)
            progress(1 - (1 - reading_share) * n_cells_left / max(n_cells.sum(), 1))
    return by_type


class _SummedCells:
    """What the pass over the counts leaves: every sample's summed counts and, if they are needed again, the cells."""

    def __init__(
        self,
        cells: Cells,
        labels: CellLabels,
        settings: PseudobulkSettings,
        keep_donors: Collection[str] | None,
        response: Response,
        progress: ReportFraction,
    ) -> None:
        self.cells, self.labels, self.settings, self.response = cells, labels, settings, response
        self.samples = samples = labels.samples.assign(dropped="", n_empty=0)
        """`dropped` says why a sample is left out, `row` is its row of `totals`, `n_empty` its cells with no read."""
        samples.loc[samples["n_cells"] < settings.min_cells, "dropped"] = "too_few_cells"
        if keep_donors is not None:
            samples.loc[~samples["donor"].isin(list(keep_donors)), "dropped"] = "other_donors"
        is_summed = (samples["dropped"] == "").to_numpy()
        samples["row"] = np.where(is_summed, np.cumsum(is_summed) - 1, -1)
        self.row_of_cell = np.append(samples["row"], -1)[labels.sample_of_cell]

        self.gene_ids = cells.genes["gene_id"].to_numpy(object)
        uses_each_cell = settings.aggregate != "sum" or response == "cell_counts"
        self.store = CellStore(self.gene_ids, self.row_of_cell >= 0) if uses_each_cell or settings.top_cv2 < 1 else None
        self.spill = None if settings.aggregate == "sum" else ScratchFile()
        read = partial(_sum_counts, cells, self.row_of_cell, self.store, settings.threads, progress)
        self.totals = cells.remembered(read, ("sums", self.row_of_cell)) if self.store is None else read()
        samples["n_reads"] = np.append(self.totals.sum(axis=1), 0)[samples["row"]]
        samples.loc[is_summed & (samples["n_reads"] == 0), "dropped"] = "no_reads"
        if self.store is not None and uses_each_cell:
            # A cell without reads has no size factor, and so no value to average.
            is_empty = (self.row_of_cell >= 0) & (self.store.library_sizes == 0)
            samples["n_empty"] = np.bincount(labels.sample_of_cell[is_empty], minlength=len(samples))
            samples["n_cells"] -= samples["n_empty"]
            is_too_small = (samples["dropped"] == "") & (samples["n_cells"] < settings.min_cells)
            samples.loc[is_too_small, "dropped"] = "too_few_cells"

    def pseudobulk(self, cell_type: str, pool: Executor) -> Pseudobulk:
        settings, store, spill = self.settings, self.store, self.spill
        of_type = self.samples[self.samples["cell_type"] == cell_type]
        kept = of_type[of_type["dropped"] == ""]
        counts = _take_rows(self.totals, kept["row"].to_numpy()).T
        status = gene_status(counts, min_detected=settings.min_detected, min_mean_count=settings.min_mean_count)
        status = np.where(self.cells.gene_status == "", status, self.cells.gene_status)

        values_of = scatter_of = cell_counts = None
        if store is not None and not kept.empty:
            members = np.flatnonzero(np.isin(self.row_of_cell, kept["row"]) & (store.library_sizes > 0))
            members = store.in_content_order(members, self.row_of_cell[members])
            sample_of_member = self.row_of_cell[members]
            if self.response == "cell_counts":
                cell_counts = GeneCounts(store, members, sample_of_member)
            if spill is not None:
                normalise = partial(normalise_cells, normaliser=settings.normaliser, log=settings.log, mapper=pool.map)
                normalised = reused(
                    lambda: normalise(store, members, counts.sum(axis=1)),
                    (members, settings.normaliser, settings.log),
                    slot=f"normalised {cell_type}",
                )
                average = normalised.mean if settings.aggregate == "mean" else normalised.median
                values_of, is_zero = _summarise_samples(average, sample_of_member, spill, pool)
                status[is_zero & (status == "")] = "low_expression" if settings.aggregate == "mean" else "zero_median"
                if self.response == "normalised_cells":
                    scatter_of, _ = _summarise_samples(normalised.scatter, sample_of_member, spill, pool)
            if settings.top_cv2 < 1:
                status[low_cv2(store, members, top=settings.top_cv2) & (status == "")] = "low_cv2"

        removed = _removed(of_type, self.labels.unlabelled[cell_type], status, len(self.cells.unshared_genes))
        samples = kept.filter(["sample", "donor", "run", "condition", "n_cells", "n_reads"]).reset_index(drop=True)
        factors = None
        if values_of is None:
            key = "tmm", self.row_of_cell, kept["row"].tolist()
            factors = self.cells.remembered(partial(tmm_factors, counts, mapper=pool.map), key)
            values_of = summed_phenotype(counts, kept["n_reads"].to_numpy() * factors)
        return Pseudobulk(
            cell_type=cell_type,
            samples=samples,
            covariates=self.labels.covariates.loc[kept.index].reset_index(drop=True),
            gene_ids=self.gene_ids,
            counts=counts,
            known_tmm_factors=factors,
            gene_status=status,
            removed=removed | self.labels.removed.get(cell_type, {}),
            values_of=values_of,
            abundances_of=partial(counts_per_cell, counts, samples) if settings.aggregate == "sum" else values_of,
            scatter_of=scatter_of,
            cell_counts=cell_counts,
            sample_of_cell=partial(_sample_of_cell, self.labels, kept.index),
        )


def _sample_of_cell(labels: CellLabels, kept: pd.Index) -> np.ndarray:
    """Each cell's position among the `kept` rows of the labels' samples, or -1."""
    return np.append(kept.get_indexer(labels.samples.index), -1)[labels.sample_of_cell]


def _summarise_samples(
    summarise: Callable[[np.ndarray], np.ndarray], sample_of_cell: np.ndarray, spill: ScratchFile, pool: Executor
) -> tuple[ValuesOfGenes, np.ndarray]:
    """Apply `summarise`, which gives a value per gene, to each sample's cells, and keep the values on disk.

    Returns the function that reads them back, and a mask of the genes that are zero in every sample.
    """
    by_sample = np.argsort(sample_of_cell, kind="stable")
    cells_of_samples = np.split(by_sample, np.flatnonzero(np.diff(sample_of_cell[by_sample])) + 1)
    is_zero, starts = np.array(True), []
    for values in pool.map(summarise, cells_of_samples):
        is_zero = is_zero & (values == 0)
        starts.append(spill.add(values))

    def values_of(genes: np.ndarray) -> np.ndarray:
        values = np.empty((len(is_zero[genes]), len(starts)))
        for sample, start in enumerate(starts):
            values[:, sample] = spill.read(np.array([start]), np.array([8 * len(is_zero)])).view(np.float64)[genes]
        return values

    return values_of, is_zero


def read_cells(cells: Cells, wanted: np.ndarray, threads: int, progress: ReportFraction | None = None) -> CellStore:
    """Take a pass over the counts, and keep those of the cells under the mask `wanted`."""
    store = CellStore(cells.genes["gene_id"].to_numpy(object), wanted)
    cells.for_each_block(store.add, whole_cells=True, threads=threads, progress=progress)
    return store


def _sum_counts(
    cells: Cells, row_of_cell: np.ndarray, store: CellStore | None, threads: int, progress: ReportFraction
) -> np.ndarray:
    """Summed counts, samples x genes. The same pass fills `store`."""
    shape = (int(row_of_cell.max()) + 1, len(cells.genes))
    if store is None and (totals := cells.summed_elsewhere(row_of_cell, shape)) is not None:
        return totals
    if cells.fractional:
        if store is not None:
            cells.for_each_block(store.add, whole_cells=True, threads=threads)
        return _sum_fractions(cells, row_of_cell, shape, threads, progress)
    sums = CountSums(row_of_cell, shape, dtype=np.int32, by_gene=cells.by_gene and store is None, threads=threads)

    def visit(block: Block) -> None:
        sums.add(block)
        if store is not None:
            store.add(block)

    cells.for_each_block(visit, whole_cells=store is not None, threads=threads, progress=progress)
    if sums.overflowed:  # 32 bits nearly always do, and halve the memory
        sums = CountSums(row_of_cell, shape, dtype=np.int64, by_gene=cells.by_gene, threads=threads)
        cells.for_each_block(sums.add, threads=threads)
    return sums.totals


def _sum_fractions(
    cells: Cells, row_of_cell: np.ndarray, shape: tuple[int, int], threads: int, progress: ReportFraction
) -> np.ndarray:
    """Only the sums are rounded, which adds less noise than rounding each cell."""
    sums = CountSums(row_of_cell, shape, dtype=np.int64, by_gene=cells.by_gene, threads=threads)
    cells.for_each_block(sums.add, parts=_PARTS_OF_A_COUNT, threads=threads, progress=progress)
    sums.totals += _PARTS_OF_A_COUNT // 2
    sums.totals //= _PARTS_OF_A_COUNT
    return sums.totals


def _take_rows(totals: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`totals[rows]` without a second copy: the rows, which ascend, are closed up in place."""
    first = rows[0] if len(rows) else 0
    for place, row in enumerate(rows, first):
        if place != row:
            totals[place] = totals[row]
    return totals[first : first + len(rows)]


def _removed(samples: pd.DataFrame, n_unlabelled: int, status: np.ndarray, n_unshared: int) -> dict[str, int]:
    """What each filter took from one cell type, as `Expression.removed` has it."""
    removed = {"cells_unlabelled": n_unlabelled, "cells_no_reads": int(samples["n_empty"].sum())}
    for reason in ("other_donors", "too_few_cells", "no_reads"):
        n_cells = samples.loc[samples["dropped"] == reason, "n_cells"]
        removed[f"samples_{reason}"] = len(n_cells)
        removed[f"cells_{reason}"] = removed.get(f"cells_{reason}", 0) + int(n_cells.sum())
    if n_unshared:
        removed["genes_not_in_every_file"] = n_unshared
    return removed | {f"genes_{reason}": int((status == reason).sum()) for reason in sorted(set(status) - {""})}
