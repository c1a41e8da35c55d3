"""The inputs of `map`, whose expression comes from a table of phenotypes."""

from typing import TypeVar

import numpy as np
import pandas as pd

from cellqtl.errors import InputError, examples
from cellqtl.io.genes.annotation import annotation_from_var, read_annotation
from cellqtl.io.phenotypes import Phenotypes, name_of, read_phenotypes
from cellqtl.samples.covariates import log_covariates
from cellqtl.settings.mapping import MapSettings
from cellqtl.study.given_phenotypes import are_counts, cleaned, expression_of, normalised, warn_of_gaps
from cellqtl.study.join import Inputs, Study

_Settings = TypeVar("_Settings", bound=MapSettings)


def with_label_of_anndata(settings: _Settings) -> _Settings:
    """The settings with `--label` taken from `obs["cell_type"]` of an AnnData, unless the caller gave one."""
    cell_types = getattr(settings.phenotypes, "obs", {}).get("cell_type", [])
    if "label" in settings.model_fields_set or not len(cell_types):
        return settings
    return settings.model_copy(update={"label": str(next(iter(cell_types)))})


def open_inputs(settings: MapSettings) -> Inputs:
    """Open and check the inputs of `map`. Raw counts are normalised."""
    needs_counts = settings.model_traits.response == "summed_counts"
    source = name_of(settings.phenotypes)
    table = read_phenotypes(settings.phenotypes, counts=needs_counts)
    table, empty = cleaned(table, source, as_given=settings.keeps_values)
    warn_of_gaps(table, source)
    annotation = _annotation(table, source, settings)
    samples = pd.DataFrame({"cell_type": settings.label, "sample": table.samples, "label": table.samples})
    if table.obs is not None and settings.samples is None:
        samples["label"] = table.obs["donor"]
    if table.covariates is not None:
        log_covariates(table.covariates, f"from {source}")
    study = Study(settings, samples, table.gene_ids, annotation, cell_covariates=table.covariates)

    # The numbers of cells and reads come from --samples, or else from the AnnData.
    samples = samples.join(study.sample_table.drop(columns="donor"), on="label")
    if table.obs is not None:
        samples = samples.join(table.obs.drop(columns=["donor", *samples], errors="ignore"))
    expression = expression_of(table, samples, cell_type=settings.label, n_empty=len(empty))
    if needs_counts:
        _require_whole_counts(table, source, settings.model)
    if needs_counts or (not settings.keeps_values and are_counts(table.values)):
        expression = normalised(
            expression, table.values, source, check_breadth=not settings.first_format, optional=not needs_counts
        )
    if settings.sampling in ("cells", "reads") and f"n_{settings.sampling}" not in expression.samples:
        raise InputError(
            f"--sampling {settings.sampling}, which a --preset may have set, needs each sample's number of "
            f"{settings.sampling}. Give --samples the column 'n_{settings.sampling}', or use --sampling none."
        )
    files = {"phenotypes": settings.phenotypes, **study.files}
    return Inputs(study, lambda session: [expression], files, has_counts=expression.counts is not None)


def _annotation(table: Phenotypes, source: str, settings: MapSettings) -> pd.DataFrame:
    """The genes' positions: from `--genes`, or else from a BED file's columns or an AnnData's `var`."""
    if settings.genes is not None:
        return read_annotation(settings.genes)
    if table.annotation is not None:
        return table.annotation
    if table.var is not None:
        return annotation_from_var(table.var, source)
    raise InputError(f"{source} is a plain matrix without positions. Give them with --genes.")


def _require_whole_counts(table: Phenotypes, source: str, model: str) -> None:
    values = table.values
    is_wrong = ~((values >= 0) & (values < 2**53) & (values == np.rint(values)))
    if is_wrong.any():
        genes = examples(np.array(table.gene_ids)[is_wrong.any(axis=1)])
        raise InputError(
            f"--model {model} needs summed raw counts, but {source} has values such as {values[is_wrong][0]:g}, in the "
            f"genes {genes}. Give whole numbers of 0 or more, as in the counts.tsv.gz of `cellqtl pseudobulk`, or use "
            "--model lmm."
        )
