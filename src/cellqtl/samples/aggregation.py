"""`pseudobulk`, and its steps from cells to samples, which `run` takes too."""

import logging
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from cellqtl.errors import InputError
from cellqtl.expression.breadth import NARROW_FIX, dominant_genes, too_few_genes
from cellqtl.io.cells import Cells, open_cells
from cellqtl.io.cells.overlap import require_distinct_cells
from cellqtl.running.session import Session
from cellqtl.samples.cell_labels import CellLabels, label_cells
from cellqtl.samples.cell_qc import correlation_qc
from cellqtl.samples.covariates import log_covariates, refuse_numbers_as_text
from cellqtl.samples.pseudobulk import Pseudobulk, build_pseudobulk
from cellqtl.settings.samples import PseudobulkSettings

logger = logging.getLogger(__name__)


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
