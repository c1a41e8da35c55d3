"""`map`: from a table of phenotypes to eGenes."""

from typing import TypeVar

import numpy as np
import pandas as pd

from cellqtl.errors import InputError, examples, missing_name
from cellqtl.io.genes.annotation import annotation_from_var, read_annotation
from cellqtl.io.phenotypes import name_of, read_phenotypes
from cellqtl.samples.covariates import log_covariates
from cellqtl.settings.mapping import MapSettings
from cellqtl.study.given_phenotypes import are_counts, cleaned, expression_of, normalised, warn_of_gaps
from cellqtl.study.join import Inputs, Study

_Settings = TypeVar("_Settings", bound=MapSettings)


def with_own_label(settings: _Settings) -> _Settings:
    """An AnnData names its cell type, unless the caller does."""
    cell_types = getattr(settings.phenotypes, "obs", {}).get("cell_type", [])
    if "label" in settings.model_fields_set or not len(cell_types):
        return settings
    return settings.model_copy(update={"label": str(next(iter(cell_types)))})


def open_inputs(settings: MapSettings) -> Inputs:
    table, name = read_phenotypes(settings.phenotypes, counts=settings.model == "nb"), name_of(settings.phenotypes)
    table, empty = cleaned(table, name, as_given=settings.keeps_values)
    warn_of_gaps(table, name)
    annotation = table.annotation if settings.genes is None else read_annotation(settings.genes)
    if annotation is None and table.var is not None:
        annotation = annotation_from_var(table.var, name)
    if annotation is None:
        raise InputError(f"{name} is a plain matrix without positions. Give them with --genes.")
    samples = pd.DataFrame({"cell_type": settings.label, "sample": table.samples, "label": table.samples})
    if table.obs is not None and settings.samples is None:
        samples["label"] = table.obs["donor"]
    if table.covariates is not None:
        log_covariates(table.covariates, f"from {name}")
    study = Study(
        settings, samples=samples, gene_ids=table.gene_ids, annotation=annotation, cell_covariates=table.covariates
    )
    samples = samples.join(study.sample_table.drop(columns="donor"), on="label")
    if table.obs is not None:
        samples = samples.join(table.obs.drop(columns=["donor", *samples], errors="ignore"))
    expression = expression_of(table, samples, cell_type=settings.label, n_empty=len(empty))
    needs_counts = settings.model == "nb"
    if needs_counts:
        _require_whole_counts(table.values, np.array(table.gene_ids), name)
    if needs_counts or (not settings.keeps_values and are_counts(table.values)):
        expression = normalised(
            expression, table.values, name, check_breadth=not settings.first_format, optional=not needs_counts
        )
    if settings.sampling in ("cells", "reads") and f"n_{settings.sampling}" not in expression.samples:
        place = f"the --samples table, as --sampling {settings.sampling} needs"
        raise missing_name(f"n_{settings.sampling}", "column", place, study.sample_table.columns)
    files = {"phenotypes": settings.phenotypes} | study.files
    return Inputs(study, lambda session: [expression], files, has_counts=expression.counts is not None)


def _require_whole_counts(values: np.ndarray, gene_ids: np.ndarray, source: str) -> None:
    wrong = ~((values >= 0) & (values < 2**53) & (values == np.rint(values)))
    if wrong.any():
        raise InputError(
            f"--model nb needs summed raw counts, but {source} has values such as {values[wrong][0]:g}, in the genes "
            f"{examples(gene_ids[wrong.any(axis=1)].tolist())}. Give whole numbers of 0 or more, as in the "
            "counts.tsv.gz of `cellqtl pseudobulk`, or use --model lmm."
        )
