"""From labelled cells to a genes x samples phenotype for each cell type."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from cellqtl.errors import InputError
from cellqtl.expression.gene_counts import GeneCounts
from cellqtl.expression.gene_filters import gene_status, low_cv2
from cellqtl.expression.normalisers import Normaliser, normalise_cells
from cellqtl.expression.sums import CountSums
from cellqtl.io.cells import Cells
from cellqtl.io.cells.streaming import ShareDone
from cellqtl.io.counts.blocks import Block
from cellqtl.io.counts.cell_store import CellStore
from cellqtl.io.counts.spill import Spill
from cellqtl.running.reuse import reused
from cellqtl.samples.cell_labels import CellLabels
from cellqtl.samples.phenotypes import Genes, Phenotype, averaged_phenotype, summed_phenotype

Aggregate = Literal["sum", "mean", "median"]

_PARTS_OF_A_COUNT = 2**20


@dataclass(frozen=True, eq=False)
class Pseudobulk:
    """One cell type's samples."""

    samples: pd.DataFrame
    """`sample`, `donor`, `run` (if there is one), `n_cells` and `n_reads`, sorted by donor and run."""
    covariates: pd.DataFrame
    """Indexed by sample."""
    gene_ids: np.ndarray
    counts: np.ndarray
    """Summed raw counts, genes x samples: 32-bit integers, unless some sum needs 64 or the cells' are fractional."""
    gene_status: np.ndarray
    """Empty for a gene that passes the filters, or else the reason why not."""
    removed: dict[str, int]
    """What each filter took. Keys start with `cells_`, `samples_` or `genes_`, and nothing is counted twice."""
    _phenotype: Phenotype = field(repr=False)
    scatter_of: Phenotype | None = field(default=None, repr=False)
    """If asked for: the cells' sums of squares about their samples' means, genes x samples."""
    cell_counts: GeneCounts | None = None
    """If asked for."""

    def values_of(self, genes: Genes = slice(None)) -> np.ndarray:
        """The phenotype, genes x samples, which is finite for filtered genes too.

        Made afresh each time, so that only the cell type in use takes memory.
        """
        return self._phenotype(genes)


def build_pseudobulk(
    cells: Cells,
    labels: CellLabels,
    *,
    aggregate: Aggregate = "sum",
    normaliser: Normaliser = "scran",
    log: bool = True,
    top_cv2: float = 1.0,
    min_cells: int = 5,
    min_detected: float = 0.1,
    min_mean_count: float = 0.0,
    keep_donors: Collection[str] | None = None,
    with_scatter: bool = False,
    with_cell_counts: bool = False,
    threads: int = 1,
    progress: ShareDone | None = None,
) -> dict[str, Pseudobulk]:
    """Aggregate every cell type in one pass over the counts. A type that is left with no samples comes back empty.

    `sum` is the log-CPM of summed counts after TMM. `mean` and `median` are over the cells' values under `normaliser`,
    as log2(value + 1) if `log`. Cells of other donors than `keep_donors`, or of samples under `min_cells`, take no part
    in either. `top_cv2` is the share of the genes with reads that the CV^2 filter keeps.
    """
    _check_options(aggregate, normaliser, top_cv2)
    report = progress or (lambda done: None)
    reading_share = 0.8 if aggregate == "sum" else 0.3

    table = labels.samples.copy()
    table["dropped"] = np.where(table["n_cells"] < min_cells, "too_few_cells", "").astype(object)
    if keep_donors is not None:
        table.loc[~table["donor"].isin(list(keep_donors)), "dropped"] = "other_donors"
    summed = (table["dropped"] == "").to_numpy()
    table["row"] = np.where(summed, np.cumsum(summed) - 1, -1)
    row_of_cell = np.append(table["row"], -1)[labels.sample_of_cell]

    gene_ids = cells.genes["gene_id"].to_numpy(object)
    by_cell = aggregate != "sum" or with_cell_counts
    store = None if not by_cell and top_cv2 == 1 else CellStore(gene_ids, row_of_cell >= 0)
    totals = _sum_counts(cells, row_of_cell, store, threads, lambda done: report(reading_share * done))
    table["n_reads"] = np.append(totals.sum(axis=1), 0)[table["row"]]
    table.loc[summed & (table["n_reads"] == 0), "dropped"] = "no_reads"
    table["n_empty"] = 0
    if store is not None and by_cell:  # a cell without reads has no size factor, and so no value to average
        empty = (row_of_cell >= 0) & (store.library_sizes == 0)
        row_of_cell[empty] = -1
        table["n_empty"] = np.bincount(labels.sample_of_cell[empty], minlength=len(table))
        table["n_cells"] -= table["n_empty"]
        table.loc[(table["dropped"] == "") & (table["n_cells"] < min_cells), "dropped"] = "too_few_cells"

    results = {}
    spill = None if aggregate == "sum" else Spill()
    cells_done = 0
    # One BLAS thread, so that the clusters cannot depend on how many there are.
    with ThreadPoolExecutor(threads) as pool, threadpool_limits(1):
        for cell_type in labels.cell_types:
            of_type = table[table["cell_type"] == cell_type]
            kept = of_type[of_type["dropped"] == ""]
            rows = kept["row"].to_numpy()
            counts = _take_rows(totals, rows).T
            status = gene_status(counts, min_detected=min_detected, min_mean_count=min_mean_count)
            status = np.where(cells.gene_status == "", status, cells.gene_status)
            members = np.empty(0, int) if store is None else _cells_with_reads(store, row_of_cell, rows)
            scatter_of = cell_counts = None
            if store is not None and with_cell_counts and not kept.empty:
                cell_counts = GeneCounts(store, members, row_of_cell[members])
            if store is None or spill is None or kept.empty:
                phenotype = summed_phenotype(counts, kept["n_reads"].to_numpy(), mapper=pool.map)
            else:
                how: dict[str, Any] = {"normaliser": normaliser, "log": log}
                normalise = partial(normalise_cells, store, members, counts.sum(axis=1), mapper=pool.map, **how)
                normalised = reused(normalise, (members, how), slot=f"normalised {cell_type}")
                average = normalised.mean if aggregate == "mean" else normalised.median
                phenotype, all_zero = averaged_phenotype(average, row_of_cell[members], spill, mapper=pool.map)
                status[all_zero & (status == "")] = "low_expression" if aggregate == "mean" else "zero_median"
                if with_scatter:
                    scatter_of, _ = averaged_phenotype(normalised.scatter, row_of_cell[members], spill, mapper=pool.map)
            if store is not None and top_cv2 < 1 and not kept.empty:
                status[low_cv2(store, members, top=top_cv2) & (status == "")] = "low_cv2"
            results[cell_type] = Pseudobulk(
                samples=kept.filter(["sample", "donor", "run", "n_cells", "n_reads"]).reset_index(drop=True),
                covariates=labels.covariates.loc[kept.index].set_axis(pd.Index(kept["sample"])),
                gene_ids=gene_ids,
                counts=counts,
                gene_status=status,
                removed=_removed(of_type, labels.unlabelled[cell_type], status, len(cells.unshared_genes))
                | labels.failed_qc.get(cell_type, {}),
                _phenotype=phenotype,
                scatter_of=scatter_of,
                cell_counts=cell_counts,
            )
            cells_done += of_type["n_cells"].sum()
            report(1 - (1 - reading_share) * (1 - cells_done / max(table["n_cells"].sum(), 1)))
    return results


def _check_options(aggregate: str, normaliser: str, top_cv2: float) -> None:
    if aggregate not in get_args(Aggregate):
        raise InputError(f"Cannot aggregate by {aggregate!r}. Choose 'sum', 'mean' or 'median'.")
    if normaliser not in get_args(Normaliser):
        raise InputError(f"There is no normaliser {normaliser!r}. Choose from {', '.join(get_args(Normaliser))}.")
    if not 0 < top_cv2 <= 1:
        raise InputError(f"The share of genes to keep by CV^2 is {top_cv2}. Give a number above 0 and at most 1.")


def _sum_counts(
    cells: Cells, row_of_cell: np.ndarray, store: CellStore | None, threads: int, progress: ShareDone
) -> np.ndarray:
    """Summed counts, samples x genes. The same pass fills `store`."""
    shape = (int(row_of_cell.max()) + 1, len(cells.genes))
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
    if sums.overflowed:
        sums = CountSums(row_of_cell, shape, dtype=np.int64, by_gene=cells.by_gene, threads=threads)
        cells.for_each_block(sums.add, threads=threads)
    return sums.totals


def _sum_fractions(
    cells: Cells, row_of_cell: np.ndarray, shape: tuple[int, int], threads: int, progress: ShareDone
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


def _cells_with_reads(store: CellStore, row_of_cell: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Those of the samples in `rows`, in content order."""
    cells = np.flatnonzero(np.isin(row_of_cell, rows) & (store.library_sizes > 0))
    return store.in_content_order(cells, row_of_cell[cells])


def _removed(samples: pd.DataFrame, n_unlabelled: int, status: np.ndarray, n_unshared: int) -> dict[str, int]:
    removed = {"cells_unlabelled": n_unlabelled, "cells_no_reads": int(samples["n_empty"].sum())}
    for reason in ("other_donors", "too_few_cells", "no_reads"):
        n_cells = samples.loc[samples["dropped"] == reason, "n_cells"]
        removed[f"samples_{reason}"] = len(n_cells)
        removed[f"cells_{reason}"] = removed.get(f"cells_{reason}", 0) + int(n_cells.sum())
    if n_unshared:
        removed["genes_not_in_every_file"] = n_unshared
    return removed | {f"genes_{reason}": int((status == reason).sum()) for reason in sorted(set(status) - {""})}
