"""The inputs of `run`, whose expression comes from cells."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from cellqtl.errors import InputError, examples
from cellqtl.io.cells import Cells
from cellqtl.io.genes.annotation import annotation_from_var, read_annotation
from cellqtl.running.digests import code_digest
from cellqtl.running.file_cache import FileCache
from cellqtl.running.reuse import reused
from cellqtl.running.session import Session
from cellqtl.samples.aggregation import aggregate_cells, cell_inputs, checked_cells, open_labelled
from cellqtl.samples.cell_labels import CellLabels, Regrouping, whole_samples
from cellqtl.samples.expression import Expression
from cellqtl.samples.ldvae import ldvae_factors
from cellqtl.samples.partial_sums import add_partial_sums
from cellqtl.samples.pseudobulk import Pseudobulk
from cellqtl.samples.subsample import subsample_cells
from cellqtl.settings.mapping import RunSettings
from cellqtl.settings.samples import PseudobulkSettings
from cellqtl.study.join import Inputs, Study


def open_inputs(settings: RunSettings) -> Inputs:
    """Open and check the inputs of `run`. The cells are aggregated only when their expression is asked for."""
    return _inputs(settings, *open_study(settings))


def regrouped_inputs(study: Study, regrouping: Regrouping) -> Inputs:
    """Other samples of the same study. It keeps its donors, and so its variants, frequencies and kinship."""
    assert isinstance(study.settings, RunSettings)
    regrouped = copy(study)
    if regrouping.split_by:
        # Each part has its whole sample's row of `--covariates`.
        regrouped.covariates_of = lambda parts: study.covariates_of(parts.assign(sample=whole_samples(parts["sample"])))
    return _inputs(study.settings, *open_labelled(study.settings, regrouping), regrouped)


def with_partial_sums(inputs: Inputs, paths: Sequence[Path]) -> Inputs:
    """The same inputs, whose sums come from the files that `write_partial_sums` wrote for all shares."""
    assert isinstance(inputs.study.settings, RunSettings) and inputs.labelled_cells is not None
    cells, labels = inputs.labelled_cells
    cells = replace(cells, summed_elsewhere=partial(add_partial_sums, paths, labels))
    return _inputs(inputs.study.settings, cells, labels, inputs.study)


def _inputs(settings: RunSettings, cells: Cells, labels: CellLabels, study: Study) -> Inputs:
    model, cells = settings.model_traits, _with_cache(cells, settings)

    def aggregate(session: Session) -> tuple[CellLabels, dict[str, Pseudobulk]]:
        passed = checked_cells(cells, labels, settings, session)
        aggregation = settings
        if settings.cells_per_donor is not None:
            with session.stage("pseudobulk"):
                passed = subsample_cells(cells, passed, settings)
            # The few cells drawn from a donor may be spread over runs.
            aggregation = settings.model_copy(update={"min_cells": 1})
        return passed, aggregate_cells(cells, passed, aggregation, session, study.labels, model.response)

    def expressions(session: Session) -> Iterator[Expression]:
        depends_on = (
            settings.model_dump(include={*PseudobulkSettings.model_fields} - {"cells", "out", "preset"}),
            None if settings.cells_per_donor is None else (settings.cells_per_donor, settings.seed),
            model.response if model.fits_cells else None,
            sorted(study.labels),
        )
        passed, by_type = reused(partial(aggregate, session), depends_on, slot="pseudobulk")
        for name, pseudobulk in by_type.items():
            cell_factors = partial(ldvae_factors, cells, passed, settings, name)
            yield replace(pseudobulk, samples=_donors_as_labels(pseudobulk.samples), cell_factors=cell_factors)

    files = cell_inputs(cells, settings) | study.files
    return Inputs(study, expressions, files, has_counts=True, labelled_cells=(cells, labels))


def _with_cache(cells: Cells, settings: RunSettings) -> Cells:
    """The same cells, with their sums kept in the private cache, unless their counts could change unseen."""
    if not cells.is_self_contained:
        return cells
    file_cache = FileCache(settings.cache, settings.out)
    reading = code_digest(), np.__version__, settings.layer, cells.matrix_name, cells.genes["gene_id"].tolist()
    return replace(cells, remembered=lambda make, key: file_cache.array(cells.files, make, (reading, key)))


def open_study(settings: RunSettings) -> tuple[Cells, CellLabels, Study]:
    """Join the inputs and check all that can be checked without reading counts or genotypes."""
    cells, labels = open_labelled(settings)
    samples, gene_ids = _donors_as_labels(labels.samples), cells.genes["gene_id"].tolist()
    annotation = read_annotation(settings.genes) if settings.genes else annotation_from_var(cells.genes, cells.name)
    study = Study(
        settings,
        samples,
        gene_ids,
        annotation,
        alternative_ids=cells.alternative_ids,
        cell_covariates=labels.covariates,
    )
    most_donors = max(usable_samples(labels, study, settings).groupby("cell_type")["donor"].nunique(), default=0)
    if most_donors < settings.min_donors:
        raise InputError(
            f"No cell type ({examples(labels.cell_types)}) has more than {most_donors} donors with "
            f"{settings.min_cells} cells in a sample, and --min-donors is {settings.min_donors}. "
            "Check --cell-type and --run, or lower the limits."
        )
    return cells, labels, study


def usable_samples(labels: CellLabels, study: Study, settings: RunSettings) -> pd.DataFrame:
    """The samples that have enough cells and are in every input."""
    return study.join(_donors_as_labels(labels.samples[labels.samples["n_cells"] >= settings.min_cells]))[0]


def _donors_as_labels(samples: pd.DataFrame) -> pd.DataFrame:
    """Rename the cells' `donor` to `label`, since in a study `donor` is the name in the genotypes."""
    return samples.rename(columns={"donor": "label"})
