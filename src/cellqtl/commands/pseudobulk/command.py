"""`pseudobulk`: from cells to samples."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd

from cellqtl.commands.pseudobulk.result import CELL_TYPES_FILE, GENE_TABLE_FILE, Pseudobulks
from cellqtl.io.covariates import write_covariates
from cellqtl.io.tables import write_matrix, write_table
from cellqtl.results.file_names import plain_names
from cellqtl.running.session import Launch, Progress, Session
from cellqtl.samples.aggregation import aggregate_cells, cell_inputs, checked_cells, open_labelled
from cellqtl.samples.pseudobulk import Pseudobulk
from cellqtl.settings.samples import PseudobulkSettings


def pseudobulk(cells: Any = None, *, progress: Progress | None = None, **options: Any) -> Pseudobulks:
    """Aggregate cells, from files or an AnnData, into an AnnData of samples for each cell type, as `map` takes it.

    The keywords are the flags of `cellqtl pseudobulk`.
    """
    settings = PseudobulkSettings.resolve(cells=cells, **options)
    with Launch("pseudobulk", settings, progress) as launch:
        source, labels = open_labelled(settings)
        folders = plain_names(labels.cell_types)

        def work(session: Session) -> None:
            records = {}
            passed = checked_cells(source, labels, settings, session)
            by_type = aggregate_cells(source, passed, settings, session)
            with session.stage("writing"), ThreadPoolExecutor(settings.threads) as pool:
                for name, samples in by_type.items():
                    records[name] = _write_pseudobulk(samples, session.folder.staged / folders[name], pool.map)
            session.record["cell_types"] = records
            write_table(source.genes, session.folder.staged / GENE_TABLE_FILE)
            index = pd.DataFrame(records.values()).drop(columns="removed")
            write_table(
                pd.DataFrame({"cell_type": list(folders), "folder": list(folders.values())}).join(index),
                session.folder.staged / CELL_TYPES_FILE,
            )

        launch.write(
            work, inputs=cell_inputs(source, settings), outputs=[CELL_TYPES_FILE, GENE_TABLE_FILE, *folders.values()]
        )
    return Pseudobulks(settings.out)


def _write_pseudobulk(aggregated: Pseudobulk, folder: Path, mapper: Callable) -> dict[str, Any]:
    folder.mkdir(parents=True, exist_ok=True)
    samples, passed = aggregated.samples, aggregated.gene_status == ""
    header, gene_ids = ["gene_id", *samples["sample"]], aggregated.gene_ids
    write_table(samples, folder / "samples.tsv")
    write_matrix(aggregated.counts, gene_ids, header, folder / "counts.tsv.gz", mapper=mapper)
    write_matrix(aggregated.values_of(passed), gene_ids[passed], header, folder / "phenotypes.tsv.gz", mapper=mapper)
    if len(aggregated.covariates.columns):
        write_covariates(aggregated.covariates, folder / "covariates.tsv")
    return {
        "n_donors": samples["donor"].nunique(),
        "n_samples": len(samples),
        "n_cells": int(samples["n_cells"].sum()),
        "n_genes": int(passed.sum()),
        "removed": aggregated.removed,
    }
