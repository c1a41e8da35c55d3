"""The removal of runs and cells that correlate poorly with the other cells of their type (Cuomo et al. 2021)."""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd

from cellqtl.errors import InputError
from cellqtl.expression.correlations import median_correlations
from cellqtl.io.cells import Cells
from cellqtl.io.cells.streaming import ShareDone
from cellqtl.io.counts.cell_store import CellStore
from cellqtl.samples.cell_labels import CellLabels

logger = logging.getLogger(__name__)

_READING_SHARE = 0.2
_ADVICE = "The usual limits were set on deep Smart-seq2 cells, and shallow cells correlate less. Lower them."


def correlation_qc(
    cells: Cells,
    labels: CellLabels,
    *,
    min_run: float = 0.7,
    min_cell: float = 0.5,
    threads: int = 1,
    progress: ShareDone | None = None,
) -> CellLabels:
    """The labels without the runs, and then the cells, that fail. Takes one pass over the counts.

    A cell's score is its median correlation with the others of its type, and a run's is the median of its cells'.
    """
    if not (-1 <= min_run <= 1 and -1 <= min_cell <= 1):
        raise InputError(f"Limits on a correlation lie between -1 and 1, but are {min_run} and {min_cell}.")
    report = progress or (lambda done: None)
    store = CellStore(cells.genes["gene_id"].to_numpy(object), labels.sample_of_cell >= 0)
    cells.for_each_block(
        store.add, whole_cells=True, threads=threads, progress=lambda done: report(_READING_SHARE * done)
    )

    runs, samples = labels.run_of_cell, labels.samples
    judged = np.flatnonzero((labels.sample_of_cell >= 0) & (store.library_sizes > 0))
    judged = store.in_content_order(
        judged, labels.sample_of_cell[judged] * (len(runs.categories) + 1) + runs.codes[judged]
    )
    types = pd.Categorical(samples["cell_type"], labels.cell_types)[labels.sample_of_cell]
    in_failed_run, failed = np.zeros(len(runs), bool), np.zeros(len(runs), bool)
    failed[(labels.sample_of_cell >= 0) & (store.library_sizes == 0)] = min_cell > 0
    emptied, n_done = [], 0
    with ThreadPoolExecutor(threads) as pool:
        for cell_type in labels.cell_types:
            members = judged[types[judged] == cell_type]
            scores = _scores(store, members, pool.map)
            of_runs = pd.Series(scores).groupby(runs[members], observed=True).median()
            best = f"best cell {scores.max(initial=-1):.2f}" + (
                f", best run {of_runs.max():.2f}" if len(of_runs) else ""
            )
            left = members
            if len(poor := of_runs[of_runs < min_run]):
                named = ", ".join(f"{run!r} ({score:.2f})" for run, score in poor.items())
                logger.warning(
                    "%s: left out %d of %d runs, whose median cell-cell correlation is under %g: %s.",
                    *(cell_type, len(poor), len(of_runs), min_run, named),
                )
                in_failed_run |= (labels.sample_of_cell >= 0) & (types == cell_type) & runs.isin(list(poor.index))
                left = members[~in_failed_run[members]]
                scores = _scores(store, left, pool.map)
            failed[left] = scores < min_cell
            if failed[left].any():
                logger.warning(
                    "%s: left out %d of %d cells, whose median correlation with the others is under %g.",
                    *(cell_type, failed[left].sum(), len(left), min_cell),
                )
            if len(members) and failed[left].all():
                emptied.append(f"{cell_type!r} ({best})")
            n_done += len(members)
            report(1 - (1 - _READING_SHARE) * (1 - n_done / max(len(judged), 1)))

    result = _without(labels, types, {"failed_run": in_failed_run, "low_correlation": failed & ~in_failed_run})
    fact = f"With limits of {min_run:g} for runs and {min_cell:g} for cells, the correlation QC removes every cell"
    if result.samples.empty:
        raise InputError(f"{fact} in {cells.name}: {', '.join(emptied) or 'none has a read'}. {_ADVICE}")
    if emptied:
        logger.warning("%s of %s. %s", fact, ", ".join(emptied), _ADVICE)
    return result


def _scores(store: CellStore, members: np.ndarray, mapper: Callable) -> np.ndarray:
    """A lone cell has none to disagree with, and passes."""
    return median_correlations(store, members, mapper=mapper) if len(members) > 1 else np.ones(len(members))


def _without(labels: CellLabels, types: pd.Categorical, failures: dict[str, np.ndarray]) -> CellLabels:
    """Take the marked cells out, and with them any sample that has no other."""
    sample_of_cell = np.where(np.logical_or.reduce(list(failures.values())), -1, labels.sample_of_cell)
    n_cells = np.bincount(sample_of_cell[sample_of_cell >= 0], minlength=len(labels.samples))
    kept = n_cells > 0
    lost = {f"cells_{reason}": types[marked] for reason, marked in failures.items()}
    lost["samples_failed_qc"] = labels.samples.loc[~kept, "cell_type"]
    samples = labels.samples.assign(n_cells=n_cells)[kept].reset_index(drop=True)
    return replace(
        labels,
        samples=samples,
        covariates=labels.covariates[kept].reset_index(drop=True),
        sample_of_cell=np.append(np.cumsum(kept) - 1, -1)[sample_of_cell],
        donors=sorted(set(samples["donor"])),
        failed_qc={
            name: {
                key: int((of == name).sum()) + labels.failed_qc.get(name, {}).get(key, 0) for key, of in lost.items()
            }
            for name in labels.cell_types
        },
    )
