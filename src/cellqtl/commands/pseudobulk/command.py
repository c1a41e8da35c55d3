"""`pseudobulk`: from cells to samples."""

from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path

import pandas as pd

from cellqtl.commands.pseudobulk.result import Pseudobulks
from cellqtl.commands.pseudobulk.tables import CELL_COVARIATES, CELL_TYPES, PHENOTYPES, SAMPLES, SUMMED_COUNTS, VAR
from cellqtl.io.covariates import write_covariates
from cellqtl.io.tables import write_matrix
from cellqtl.results.files import plain_names
from cellqtl.running.session import Launch, Progress, Session
from cellqtl.samples.aggregation import aggregate_cells, cell_inputs, checked_cells, open_labelled
from cellqtl.samples.pseudobulk import Pseudobulk
from cellqtl.settings.base import CellsInput
from cellqtl.settings.samples import PseudobulkSettings


def pseudobulk(cells: CellsInput = None, *, progress: Progress | None = None, **options: object) -> Pseudobulks:
    """Aggregate cells, from files or an AnnData, into samples for each cell type.

    A sample is one donor's cells of one type or, with `run`, those of one run. By default their counts are summed, and
    normalised by TMM to log counts per million. The mean or median of normalised cells can be taken instead, as
    compared by Cuomo et al. 2021. This is the first stage of `run`.

    Returns
    -------
    Pseudobulks
        For each cell type, an AnnData of samples x genes that `map` and `factors` take. The files are written to `out`.
    """
    settings = PseudobulkSettings.resolve(cells=cells, **options)
    with Launch("pseudobulk", settings, progress) as launch:
        source, labels = open_labelled(settings)
        folders = plain_names(labels.cell_types)

        def work(session: Session) -> dict[str, object]:
            staged = session.folder.staged
            passed = checked_cells(source, labels, settings, session)
            by_type = aggregate_cells(source, passed, settings, session)
            with session.stage("writing"), ThreadPoolExecutor(settings.threads) as pool:
                records = {name: _write_cell_type(by_type[name], staged / folders[name], pool) for name in by_type}
            VAR.write(source.genes, staged)
            rows = [{"cell_type": name, "folder": folders[name], **record} for name, record in records.items()]
            CELL_TYPES.write(pd.DataFrame(rows), staged)
            return {"cell_types": records}

        launch.write(work, inputs=cell_inputs(source, settings), outputs=[CELL_TYPES.file, VAR.file, *folders.values()])
    return Pseudobulks(settings.out)


def _write_cell_type(aggregated: Pseudobulk, folder: Path, pool: Executor) -> dict[str, object]:
    """Write a cell type's folder, and return its entry in the record."""
    samples, passed = aggregated.samples, aggregated.gene_status == ""
    header, gene_ids = ["gene_id", *samples["sample"]], aggregated.gene_ids
    SAMPLES.write(samples, folder)
    write_matrix(aggregated.counts, gene_ids, header, folder / SUMMED_COUNTS.file, mapper=pool.map)
    write_matrix(aggregated.values_of(passed), gene_ids[passed], header, folder / PHENOTYPES.file, mapper=pool.map)
    if len(aggregated.covariates.columns):
        write_covariates(aggregated.covariates.set_axis(samples["sample"]), folder / CELL_COVARIATES.file)
    return {
        "n_donors": samples["donor"].nunique(),
        "n_samples": len(samples),
        "n_cells": int(samples["n_cells"].sum()),
        "n_genes": int(passed.sum()),
        "removed": aggregated.removed,
    }
