"""The removal of runs and cells that correlate poorly with the other cells of their type (Cuomo et al. 2021)."""

import logging
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd

from cellqtl.errors import InputError
from cellqtl.expression.correlations import median_correlations
from cellqtl.io.cells import Cells
from cellqtl.io.cells.streaming import ReportFraction
from cellqtl.io.counts.cell_store import CellStore
from cellqtl.samples.cell_labels import CellLabels
from cellqtl.samples.pseudobulk import read_cells
from cellqtl.settings.samples import PseudobulkSettings

logger = logging.getLogger(__name__)

_READING_SHARE = 0.2
_ADVICE = "The usual limits were set on deep Smart-seq2 cells, and shallow cells correlate less. Lower them."


def correlation_qc(
    cells: Cells, labels: CellLabels, settings: PseudobulkSettings, progress: ReportFraction = lambda done: None
) -> CellLabels:
    """Remove the runs, and then the cells, that correlate poorly with the rest. Takes one pass over the counts.

    A cell's score is its median correlation with the others of its type, and a run's is the median of its cells'.
    The cells are scored again once the failed runs are out. Returns the labels of the cells that are left.
    """
    min_run, min_cell = settings.qc_run_correlation, settings.qc_cell_correlation
    runs, is_labelled = labels.run_of_cell, labels.sample_of_cell >= 0
    store = read_cells(cells, is_labelled, settings.threads, lambda done: progress(_READING_SHARE * done))
    judged = np.flatnonzero(is_labelled & (store.library_sizes > 0))
    sample_and_run = labels.sample_of_cell[judged] * (len(runs.categories) + 1) + runs.codes[judged]
    judged = store.in_content_order(judged, sample_and_run)
    type_of_cell = pd.Categorical(labels.samples["cell_type"], labels.cell_types)[labels.sample_of_cell]

    in_failed_run, has_failed = np.zeros((2, len(runs)), bool)
    has_failed[is_labelled & (store.library_sizes == 0)] = min_cell > 0  # a cell without reads correlates with none
    emptied, n_done = [], 0
    with ThreadPoolExecutor(settings.threads) as pool:
        for cell_type in labels.cell_types:
            members = remaining = judged[type_of_cell[judged] == cell_type]
            scores = _scores(store, members, pool)
            run_scores = pd.Series(scores).groupby(pd.Series(runs[members]), observed=True).median()
            best = f"best cell {scores.max(initial=-1):.2f}"
            if len(run_scores):
                best += f", best run {run_scores.max():.2f}"
            if len(poor_runs := run_scores[run_scores < min_run]):
                listed = ", ".join(f"{run!r} ({score:.2f})" for run, score in poor_runs.items())
                message = "%s: left out %d of %d runs, whose median cell-cell correlation is under %g: %s."
                logger.warning(message, cell_type, len(poor_runs), len(run_scores), min_run, listed)
                in_failed_run |= is_labelled & (type_of_cell == cell_type) & runs.isin(list(poor_runs.index))
                remaining = members[~in_failed_run[members]]
                scores = _scores(store, remaining, pool)
            has_failed[remaining] = scores < min_cell
            if n_failed := has_failed[remaining].sum():
                message = "%s: left out %d of %d cells, whose median correlation with the others is under %g."
                logger.warning(message, cell_type, n_failed, len(remaining), min_cell)
            if len(members) and n_failed == len(remaining):
                emptied.append(f"{cell_type!r} ({best})")
            n_done += len(members)
            progress(1 - (1 - _READING_SHARE) * (1 - n_done / max(len(judged), 1)))

    passed = _without(labels, type_of_cell, in_failed_run, has_failed & ~in_failed_run)
    fact = f"With limits of {min_run:g} for runs and {min_cell:g} for cells, the correlation QC removes every cell"
    if passed.samples.empty:
        raise InputError(f"{fact} in {cells.name}: {', '.join(emptied) or 'none has a read'}. {_ADVICE}")
    if emptied:
        logger.warning("%s of %s. %s", fact, ", ".join(emptied), _ADVICE)
    return passed


def _scores(store: CellStore, members: np.ndarray, pool: Executor) -> np.ndarray:
    """Each cell's median correlation with the other `members`. A lone cell has none to disagree with, and passes."""
    return median_correlations(store, members, mapper=pool.map) if len(members) > 1 else np.ones(len(members))


def _without(
    labels: CellLabels, type_of_cell: pd.Categorical, in_failed_run: np.ndarray, correlates_poorly: np.ndarray
) -> CellLabels:
    """Take out the cells under either mask, and any sample that has no other cells."""
    sample_of_cell = np.where(in_failed_run | correlates_poorly, -1, labels.sample_of_cell)
    n_cells = np.bincount(sample_of_cell[sample_of_cell >= 0], minlength=len(labels.samples))
    kept = n_cells > 0
    types_lost = {
        "cells_failed_run": type_of_cell[in_failed_run],
        "cells_low_correlation": type_of_cell[correlates_poorly],
        "samples_failed_qc": pd.Categorical(labels.samples["cell_type"][~kept]),
    }
    removed = {name: {key: int((lost == name).sum()) for key, lost in types_lost.items()} for name in labels.cell_types}
    return replace(
        labels,
        samples=labels.samples.assign(n_cells=n_cells)[kept].reset_index(drop=True),
        covariates=labels.covariates[kept].reset_index(drop=True),
        sample_of_cell=np.append(np.cumsum(kept) - 1, -1)[sample_of_cell],
        removed=removed,
    )
