"""`run`: from cells to eGenes."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from cellqtl.errors import InputError, examples
from cellqtl.io.cells import Cells
from cellqtl.io.genes.annotation import annotation_from_var, read_annotation
from cellqtl.running.reuse import reused
from cellqtl.running.session import Session
from cellqtl.samples.aggregation import aggregate_cells, cell_inputs, checked_cells, open_labelled
from cellqtl.samples.cell_labels import CellLabels
from cellqtl.samples.ldvae import ldvae_factors
from cellqtl.samples.pseudobulk import Pseudobulk
from cellqtl.samples.subsample import subsample_cells
from cellqtl.settings.mapping import RunSettings
from cellqtl.settings.samples import PseudobulkSettings
from cellqtl.study.join import Expression, Inputs, Study


def open_inputs(settings: RunSettings) -> Inputs:
    cells, labels, study = open_study(settings)

    def aggregate(session: Session) -> tuple[CellLabels, dict[str, Pseudobulk]]:
        passed, limits = checked_cells(cells, labels, settings, session), settings
        if settings.cells_per_donor is not None:
            with session.stage("pseudobulk"):
                draw = {"n_cells": settings.cells_per_donor, "seed": settings.seed, "threads": settings.threads}
                passed = subsample_cells(cells, passed, min_cells=settings.min_cells, **draw)
            # A donor's few cells may be spread over runs.
            limits = settings.model_copy(update={"min_cells": 1})
        return passed, aggregate_cells(cells, passed, limits, session, study.labels, settings.model)

    def expressions(session: Session) -> Iterator[Expression]:
        key = (
            settings.model_dump(include={*PseudobulkSettings.model_fields} - {"cells", "out", "preset"}),
            settings.cells_per_donor and (settings.cells_per_donor, settings.seed),
            settings.model in ("cell-lmm", "zinb") and settings.model,
            sorted(study.labels),
        )
        passed, by_type = reused(partial(aggregate, session), key, slot="pseudobulk")
        for name, samples in by_type.items():
            yield _expression(name, samples, cells, passed, settings)

    return Inputs(study, expressions, cell_inputs(cells, settings) | study.files, has_counts=True)


def open_study(settings: RunSettings) -> tuple[Cells, CellLabels, Study]:
    """Join the inputs and check all that can be checked without reading counts or genotypes."""
    cells, labels = open_labelled(settings)
    study = Study(
        settings,
        samples=_labelled(labels.samples),
        gene_ids=cells.genes["gene_id"].tolist(),
        annotation=read_annotation(settings.genes) if settings.genes else annotation_from_var(cells.genes, cells.name),
        alternative_ids=cells.alternative_ids,
        cell_covariates=labels.covariates,
    )
    most = max(usable_samples(labels, study, settings).groupby("cell_type")["donor"].nunique(), default=0)
    if most < settings.min_donors:
        raise InputError(
            f"No cell type ({examples(labels.cell_types)}) has more than {most} donors with {settings.min_cells} cells "
            f"in a sample, and --min-donors is {settings.min_donors}. Check --cell-type and --run, or lower the limits."
        )
    return cells, labels, study


def usable_samples(labels: CellLabels, study: Study, settings: RunSettings) -> pd.DataFrame:
    """Those that have enough cells and are in every input."""
    return study.join(_labelled(labels.samples[labels.samples["n_cells"] >= settings.min_cells]))[0]


def _labelled(samples: pd.DataFrame) -> pd.DataFrame:
    return samples.rename(columns={"donor": "label"})


def _expression(
    cell_type: str, aggregated: Pseudobulk, cells: Cells, labels: CellLabels, settings: RunSettings
) -> Expression:
    samples = aggregated.samples

    def counts_per_cell(genes: np.ndarray) -> np.ndarray:
        return (
            aggregated.counts[genes]
            / samples["n_reads"].to_numpy()
            * (samples["n_reads"].sum() / samples["n_cells"].sum())
        )

    def cell_factors(names: list[str], n_factors: int) -> np.ndarray:
        training = {"epochs": settings.ldvae_epochs, "seed": settings.seed, "threads": settings.threads}
        return ldvae_factors(cells, labels, cell_type=cell_type, samples=names, n_factors=n_factors, **training)

    return Expression(
        cell_type=cell_type,
        samples=_labelled(samples),
        gene_status=aggregated.gene_status,
        values_of=aggregated.values_of,
        abundances_of=counts_per_cell if settings.aggregate == "sum" else aggregated.values_of,
        covariates=aggregated.covariates.reset_index(drop=True),
        removed=aggregated.removed,
        cell_factors=cell_factors,
        counts=aggregated.counts,
        scatter_of=aggregated.scatter_of,
        cell_counts=aggregated.cell_counts,
    )
