"""`pseudobulk`, and its steps from cells to samples, which `run` takes too."""

import logging
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cellqtl.errors import InputError
from cellqtl.expression.breadth import NARROW_FIX, dominant_genes, too_few_genes
from cellqtl.io.cells import Cells, open_cells
from cellqtl.io.cells.overlap import require_distinct_cells
from cellqtl.io.covariates import write_covariates
from cellqtl.io.tables import write_matrix, write_table
from cellqtl.workflow.cell_labels import CellLabels, label_cells
from cellqtl.workflow.cell_qc import correlation_qc
from cellqtl.workflow.covariates import log_covariates, refuse_numbers_as_text
from cellqtl.workflow.file_names import plain_names
from cellqtl.workflow.pseudobulk import Pseudobulk, build_pseudobulk
from cellqtl.workflow.pseudobulk_result import CELL_TYPES_FILE, GENE_TABLE_FILE, Pseudobulks
from cellqtl.workflow.session import Launch, Progress, Session
from cellqtl.workflow.settings.mapping import PseudobulkSettings

logger = logging.getLogger(__name__)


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


def open_labelled(settings: PseudobulkSettings) -> tuple[Cells, CellLabels]:
    # A run in the first folder format is reopened with the places that its record lists.
    layer = tuple(settings.layer.split(", ")) if settings.first_format and settings.layer else settings.layer
    cells = open_cells(settings.cells, layer=layer, cell_table=settings.cell_table)
    labels = label_cells(
        cells,
        donor=settings.donor,
        run=settings.run,
        cell_type=settings.cell_type,
        covariates=settings.cell_covariates,
        by_run=settings.by_run,
        as_given=settings.keeps_values,
    )
    if labels.n_unlabelled:
        logger.warning("Left out %d cells that lack a donor, run or cell type.", labels.n_unlabelled)
    refuse_numbers_as_text(labels.covariates.drop(columns=[settings.run], errors="ignore"), cells.name)
    log_covariates(labels.covariates, "from the cells")
    return cells, labels


def checked_cells(cells: Cells, labels: CellLabels, settings: PseudobulkSettings, session: Session) -> CellLabels:
    require_distinct_cells(cells, threads=settings.threads)
    if not settings.cell_qc:
        return labels
    with session.stage("cell_qc"):
        return correlation_qc(
            cells,
            labels,
            min_run=settings.qc_run_correlation,
            min_cell=settings.qc_cell_correlation,
            threads=settings.threads,
            progress=partial(session.progress, "Correlating cells"),
        )


def aggregate_cells(
    cells: Cells,
    labels: CellLabels,
    settings: PseudobulkSettings,
    session: Session,
    keep_donors: Collection[str] | None = None,
    model: str | None = None,
) -> dict[str, Pseudobulk]:
    session.record["cells"] = {
        "counts": cells.matrix_name,
        "fractional": cells.fractional,
        "n_cells": len(cells.obs),
        "unlabelled": labels.n_unlabelled,
        "genes_not_in_every_file": cells.unshared_genes,
        "genome": cells.genome,
    }
    with session.stage("pseudobulk"):
        by_type = build_pseudobulk(
            cells,
            labels,
            aggregate=settings.aggregate,
            normaliser=settings.normaliser,
            log=settings.log,
            top_cv2=settings.top_cv2,
            min_cells=settings.min_cells,
            min_detected=settings.min_detected,
            min_mean_count=settings.min_mean_count,
            keep_donors=keep_donors,
            with_scatter=model == "cell-lmm",
            with_cell_counts=model == "zinb",
            threads=settings.threads,
            progress=partial(session.progress, "Aggregating cells"),
        )
    return by_type if settings.first_format else _without_narrow_counts(by_type, cells.name, settings)


def _without_narrow_counts(
    by_type: dict[str, Pseudobulk], source: str, settings: PseudobulkSettings
) -> dict[str, Pseudobulk]:
    """A cell type whose counts are too narrow to normalise loses its genes. It is an error if no other is left."""
    with_samples = {name: own for name, own in by_type.items() if len(own.samples)}
    narrow = {name: problem for name, own in with_samples.items() if (problem := _narrowness(own, settings))}
    if narrow and len(narrow) == len(with_samples):
        name = max(narrow, key=lambda name: len(by_type[name].samples))
        raise InputError(f"The counts of {source} are too narrow to normalise: in {name!r}, {narrow[name]}")
    for name, problem in narrow.items():
        logger.warning("%s has no phenotypes, as its counts are too narrow to normalise: %s", name, problem)
        own = by_type[name]
        passed = own.gene_status == ""
        by_type[name] = replace(
            own,
            gene_status=np.where(passed, "narrow_counts", own.gene_status),
            removed=own.removed | {"genes_narrow_counts": int(passed.sum())},
        )
    return by_type


def _narrowness(aggregated: Pseudobulk, settings: PseudobulkSettings) -> str | None:
    """What is wrong, and the fix."""
    if objection := too_few_genes(aggregated.counts):
        return f"{objection}. {NARROW_FIX}"
    divides_by_all_reads = settings.aggregate != "sum" and settings.normaliser != "scran"
    if divides_by_all_reads and (objection := dominant_genes(aggregated.counts, aggregated.gene_ids)):
        return f"{objection}. {NARROW_FIX} If these are all genes, use --normaliser scran or --aggregate sum."
    return None


def cell_inputs(cells: Cells, settings: PseudobulkSettings) -> dict[str, Any]:
    """The files' list has the cell tables too, but their order pairs them with the counts."""
    return {
        "cells": cells.files if isinstance(settings.cells, list) else settings.cells,
        "cell_table": settings.cell_table,
    }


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
