"""The steps from files of cells to samples, which `pseudobulk` and `run` share."""

import logging
from collections.abc import Collection
from dataclasses import replace
from functools import partial

import numpy as np

from cellqtl.errors import InputError
from cellqtl.expression.breadth import NARROW_FIX, dominant_genes, too_few_genes
from cellqtl.io.cells import Cells, open_cells
from cellqtl.io.cells.overlap import require_distinct_cells
from cellqtl.running.session import Session
from cellqtl.samples.cell_labels import AS_IN_THE_RUN, CellLabels, Regrouping, label_cells
from cellqtl.samples.cell_qc import correlation_qc
from cellqtl.samples.covariates import log_covariates, refuse_numbers_as_text
from cellqtl.samples.pseudobulk import Pseudobulk, build_pseudobulk
from cellqtl.settings.models import Response
from cellqtl.settings.samples import PseudobulkSettings

logger = logging.getLogger(__name__)


def open_labelled(settings: PseudobulkSettings, regrouping: Regrouping = AS_IN_THE_RUN) -> tuple[Cells, CellLabels]:
    """Open the cells and find each one's sample. No counts are read."""
    # A run in the first folder format is reopened with the matrices that its record lists, one for each file.
    layer = tuple(settings.layer.split(", ")) if settings.first_format and settings.layer else settings.layer
    cells = open_cells(settings.cells, layer=layer, cell_table=settings.cell_table)
    labels = label_cells(
        cells,
        donor=settings.donor,
        run=settings.run,
        cell_type=settings.cell_type,
        condition=settings.condition,
        baseline=settings.baseline,
        covariates=settings.cell_covariates,
        by_run=settings.by_run,
        as_given=settings.keeps_values,
        regrouping=regrouping,
    )
    if labels.n_unlabelled and regrouping == AS_IN_THE_RUN:
        lacking = "donor, run, cell type or condition" if labels.condition else "donor, run or cell type"
        logger.warning("Left out %d cells that lack a %s.", labels.n_unlabelled, lacking)
    categories = [settings.run, labels.condition and labels.condition["column"], regrouping.split_by]
    refuse_numbers_as_text(labels.covariates.drop(columns=categories, errors="ignore"), cells.name)
    log_covariates(labels.covariates, "from the cells")
    return cells, labels


def checked_cells(cells: Cells, labels: CellLabels, settings: PseudobulkSettings, session: Session) -> CellLabels:
    """Refuse cells that are given twice, and return the labels of those that pass `--cell-qc`."""
    require_distinct_cells(cells, threads=settings.threads)
    if not settings.cell_qc:
        return labels
    with session.stage("cell_qc"):
        return correlation_qc(cells, labels, settings, partial(session.progress, "Correlating cells"))


def aggregate_cells(
    cells: Cells,
    labels: CellLabels,
    settings: PseudobulkSettings,
    session: Session,
    keep_donors: Collection[str] | None = None,
    response: Response = "phenotypes",
) -> dict[str, Pseudobulk]:
    """`build_pseudobulk`, with the record of what was read, and the check that the counts can be normalised."""
    session.record["cells"] = {
        "counts": cells.matrix_name,
        "fractional": cells.fractional,
        "n_cells": len(cells.obs),
        "unlabelled": labels.n_unlabelled,
        "genes_not_in_every_file": cells.unshared_genes,
        "genome": cells.genome,
    }
    if labels.condition:
        session.record["cells"]["condition"] = labels.condition
    progress = partial(session.progress, "Aggregating cells")
    with session.stage("pseudobulk"):
        by_type = build_pseudobulk(
            cells, labels, settings, keep_donors=keep_donors, response=response, progress=progress
        )
    return by_type if settings.first_format else _without_narrow_counts(by_type, cells.name, settings)


def _without_narrow_counts(
    by_type: dict[str, Pseudobulk], source: str, settings: PseudobulkSettings
) -> dict[str, Pseudobulk]:
    """A cell type whose reads fall in too few genes to normalise loses its genes. If all do, that is an error."""
    with_samples = [name for name in by_type if len(by_type[name].samples)]
    problems = {name: problem for name in with_samples if (problem := _why_too_narrow(by_type[name], settings))}
    if problems and len(problems) == len(with_samples):
        largest = max(problems, key=lambda name: len(by_type[name].samples))
        raise InputError(f"The counts of {source} are too narrow to normalise: in {largest!r}, {problems[largest]}")
    for name, problem in problems.items():
        logger.warning("%s has no phenotypes, as its counts are too narrow to normalise: %s", name, problem)
        pseudobulk = by_type[name]
        passed = pseudobulk.gene_status == ""
        status = np.where(passed, "narrow_counts", pseudobulk.gene_status)
        removed = pseudobulk.removed | {"genes_narrow_counts": int(passed.sum())}
        by_type[name] = replace(pseudobulk, gene_status=status, removed=removed)
    return by_type


def _why_too_narrow(pseudobulk: Pseudobulk, settings: PseudobulkSettings) -> str | None:
    """What is wrong with the counts and how to mend it, or None if they can be normalised."""
    if objection := too_few_genes(pseudobulk.counts):
        return f"{objection}. {NARROW_FIX}"
    divides_by_all_reads = settings.aggregate != "sum" and settings.normaliser != "scran"
    if divides_by_all_reads and (objection := dominant_genes(pseudobulk.counts, pseudobulk.gene_ids)):
        return f"{objection}. {NARROW_FIX} If these are all genes, use --normaliser scran or --aggregate sum."
    return None


def cell_inputs(cells: Cells, settings: PseudobulkSettings) -> dict[str, object]:
    """The files that the cells come from, by setting.

    The cell tables are among `cells.files`, but are listed again because their order pairs them with the counts.
    """
    files = cells.files if isinstance(settings.cells, list) else settings.cells
    return {"cells": files, "cell_table": settings.cell_table}
