"""A table of phenotypes as people give it: with codes for missing values, with empty samples, or as raw counts."""

import logging
from dataclasses import replace

import numpy as np
import pandas as pd

from cellqtl.errors import InputError, examples
from cellqtl.expression.breadth import LEAST_GENES, NARROW_FIX, too_few_genes
from cellqtl.expression.gene_filters import gene_status
from cellqtl.io.covariate_codes import NEGATIVE_CODES, negative_codes
from cellqtl.io.phenotypes import Phenotypes
from cellqtl.samples.covariates import refuse_numbers_as_text, usable_covariates
from cellqtl.samples.phenotypes import summed_phenotype
from cellqtl.settings.samples import PseudobulkSettings
from cellqtl.study.join import Expression

logger = logging.getLogger(__name__)

_ABOVE_ANY_LOG = 30
_BELOW_A_CORRECTED_COUNT = 0.5
_UNEQUAL_DEPTH = 2
"""Between the first and the ninth decile of samples. Normalised samples differ by less."""


def cleaned(table: Phenotypes, source: str, *, as_given: bool) -> tuple[Phenotypes, list[str]]:
    """The table with its codes read and without its empty samples; and their names."""
    if table.covariates is not None:
        covariates = usable_covariates(table.covariates, source, as_given=as_given)
        refuse_numbers_as_text(covariates, source)
        table = replace(table, covariates=covariates)
    if not as_given:
        _blank_codes(table.values, source)
    is_empty = _empty_samples(table.values, as_given=as_given)
    empty = np.array(table.samples)[is_empty].tolist()
    if is_empty.all():
        raise InputError(f"Every sample of {source} lacks values, or has only zeros. Check the step that wrote it.")
    if empty:
        message = "Left out %d samples of %s that lack most values, or have only zeros: %s."
        logger.warning(message, len(empty), source, examples(empty))
        table = table.of_samples(~is_empty)
    if table.covariates is not None and len(gaps := table.covariates.columns[table.covariates.isna().any()]):
        raise InputError(f"The covariates {examples(gaps)} of {source} lack values. Remove them or those samples.")
    return table, empty


def _blank_codes(values: np.ndarray, source: str) -> None:
    low = values[values <= max(NEGATIVE_CODES) / 2]
    # Among so many values, some get halfway to -9 by chance.
    if codes := negative_codes(low, near=0.8):
        logger.warning("In %s, %s is read as missing. If it is a real value, add --as-given.", source, examples(codes))
        values[np.isin(values, codes)] = np.nan


def _empty_samples(values: np.ndarray, *, as_given: bool) -> np.ndarray:
    """A gene is tested only if no sample lacks it, so a sample that lacks most genes would cost them all."""
    missing = np.isnan(values)
    if as_given:
        return missing.all(axis=0)
    # A gene that most samples lack is the gene's fault.
    common = missing.mean(axis=1) < 0.5
    is_empty = missing.all(axis=0) | (2 * missing[common].sum(axis=0) > common.sum())
    if len(values) >= LEAST_GENES:
        is_empty |= ((values == 0) | missing).all(axis=0)
    return is_empty


def warn_of_gaps(table: Phenotypes, source: str) -> None:
    missing = np.isnan(table.values)
    if missing.any():
        n_missing = pd.Series(missing.sum(axis=0), table.samples).sort_values(ascending=False, kind="stable")
        worst = ", ".join(f"{name!r} ({count})" for name, count in n_missing[n_missing > 0].head().items())
        message = "%d of %d genes of %s have missing values, and are not tested. The samples that lack most: %s."
        logger.warning(message, missing.any(axis=1).sum(), len(missing), source, worst)


def are_counts(values: np.ndarray) -> bool:
    """Whole numbers of 0 or more; or a quantifier's fractional counts, known by their size and their unequal depth."""
    if (values < 0).any() or (values >= 2**53).any():
        return False
    if not (values > np.floor(values)).any():
        return True
    if len(values) < LEAST_GENES or np.nanmax(values) < _ABOVE_ANY_LOG:
        return False
    values = np.nan_to_num(values)
    if np.median(values[values > 0]) < _BELOW_A_CORRECTED_COUNT:  # means over cells, which rounding would wipe out
        return False
    # Most genes of a sparse table are 0 in a shallow sample, whether it is normalised or not.
    means = values.mean(axis=1)
    well_expressed = np.argsort(-means, kind="stable")[: max(LEAST_GENES, len(means) // 10)]
    well_expressed = well_expressed[means[well_expressed] > 0]
    levels = (values[well_expressed] / means[well_expressed, None]).mean(axis=0)
    # Size factors make the levels equal, and CPM the totals. A few abundant genes can keep the other one unequal.
    return _is_unequal(levels) and _is_unequal(values.sum(axis=0))


def _is_unequal(depths: np.ndarray) -> bool:
    shallow, deep = np.quantile(depths, [0.1, 0.9])
    return bool(deep > _UNEQUAL_DEPTH * shallow)


def normalised(
    expression: Expression, values: np.ndarray, source: str, *, check_breadth: bool = True, optional: bool = True
) -> Expression:
    """What `run` makes of summed counts, with its default filter of genes. `optional` if --as-given would skip this."""
    has_gaps, samples = np.isnan(values).any(axis=1), expression.samples
    counts = np.rint(np.where(has_gaps[:, None], 0, values)).astype(np.int64)
    if check_breadth and (objection := too_few_genes(counts)):
        way_out = " If they are not counts of reads, add --as-given." if optional else ""
        raise InputError(
            f"{source} holds counts, but they are too narrow to normalise: {objection}. {NARROW_FIX}{way_out}"
        )
    n_reads = counts.sum(axis=0)
    if not n_reads.all():
        raise InputError(
            f"The samples {examples(samples['sample'][n_reads == 0])} of {source} have no reads. Remove them."
        )
    logger.info("%s holds raw counts. They are normalised by TMM, to log counts per million.", source)
    least = PseudobulkSettings.model_fields["min_detected"].default
    depth = n_reads.sum() / (samples["n_cells"].sum() if "n_cells" in samples else len(samples))
    return replace(
        expression,
        samples=samples.assign(n_reads=n_reads),
        gene_status=np.where(has_gaps, "missing_values", gene_status(counts, min_detected=least, min_mean_count=0)),
        values_of=summed_phenotype(counts, n_reads, mapper=map),
        abundances_of=lambda genes: counts[genes] / n_reads * depth,
        counts=counts,
    )


def expression_of(table: Phenotypes, samples: pd.DataFrame, *, cell_type: str = "", n_empty: int = 0) -> Expression:
    """The table's values as they are. `samples` has a row for each of its columns."""
    return Expression(
        cell_type=cell_type,
        samples=samples,
        gene_status=np.full(len(table.gene_ids), "", object),
        values_of=table.values.__getitem__,
        abundances_of=table.values.__getitem__,
        covariates=pd.DataFrame(index=samples.index) if table.covariates is None else table.covariates,
        removed={"samples_without_values": n_empty} if n_empty else {},
    )
