"""A table of phenotypes as people give it: with codes for missing values, with empty samples, or as raw counts."""

import logging
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from cellqtl.errors import InputError, examples
from cellqtl.expression.breadth import LEAST_GENES, NARROW_FIX, too_few_genes
from cellqtl.expression.gene_filters import gene_status
from cellqtl.expression.tmm import tmm_factors
from cellqtl.io.covariate_codes import NEGATIVE_CODES, negative_codes
from cellqtl.io.phenotypes import Phenotypes
from cellqtl.samples.covariates import refuse_numbers_as_text, usable_covariates
from cellqtl.samples.expression import Expression, counts_per_cell, summed_phenotype
from cellqtl.settings.samples import PseudobulkSettings

logger = logging.getLogger(__name__)

_LARGEST_LOG = 30
"""No table of logarithms has values as large as this."""
_LEAST_MEDIAN_COUNT = 0.5
"""If the typical non-zero value is smaller, the values are means over cells, which rounding would wipe out."""
_UNEQUAL_DEPTH = 2
"""The ratio of the ninth decile of the samples' depths to the first, above which they are not normalised."""


def cleaned(table: Phenotypes, source: str, *, as_given: bool) -> tuple[Phenotypes, list[str]]:
    """The table with its codes for missing values as NaN and without its empty samples; and those samples' names."""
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
    """Replace other tools' codes for a missing value, such as -9, by NaN."""
    low = values[values <= max(NEGATIVE_CODES) / 2]
    # Among so many values, some get halfway to -9 by chance.
    if codes := negative_codes(low, near=0.8):
        logger.warning("In %s, %s is read as missing. If it is a real value, add --as-given.", source, examples(codes))
        values[np.isin(values, codes)] = np.nan


def _empty_samples(values: np.ndarray, *, as_given: bool) -> np.ndarray:
    """A mask of the samples that lack most genes, or have only zeros.

    A gene is tested only if every sample has it, so keeping such a sample would lose most genes.
    """
    missing = np.isnan(values)
    if as_given:
        return missing.all(axis=0)
    # A gene that most samples lack counts against none of them.
    common = missing.mean(axis=1) < 0.5
    is_empty = missing.all(axis=0) | (2 * missing[common].sum(axis=0) > common.sum())
    if len(values) >= LEAST_GENES:
        is_empty |= ((values == 0) | missing).all(axis=0)
    return is_empty


def warn_of_gaps(table: Phenotypes, source: str) -> None:
    """Warn of genes with missing values, and name the samples that lack the most."""
    missing = np.isnan(table.values)
    if missing.any():
        n_missing = pd.Series(missing.sum(axis=0), table.samples).sort_values(ascending=False, kind="stable")
        worst = ", ".join(f"{name!r} ({count})" for name, count in n_missing[n_missing > 0].head().items())
        message = "%d of %d genes of %s have missing values, and are not tested. The samples that lack most: %s."
        logger.warning(message, missing.any(axis=1).sum(), len(missing), source, worst)


def are_counts(values: np.ndarray) -> bool:
    """Whether a table, genes x samples, holds raw counts.

    Whole numbers of 0 or more are counts. A quantifier's fractional counts are known by their size, and by the samples'
    unequal depths.
    """
    if (values < 0).any() or (values >= 2**53).any():
        return False
    if not (values > np.floor(values)).any():
        return True
    if len(values) < LEAST_GENES or np.nanmax(values) < _LARGEST_LOG:
        return False
    values = np.nan_to_num(values)
    if np.median(values[values > 0]) < _LEAST_MEDIAN_COUNT:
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
    """Normalise a table's summed counts (`values`) and filter its genes, as `run` does by default.

    With `check_breadth`, counts of too few genes are refused. `optional` says whether `--as-given` would skip this.
    """
    has_gaps = np.isnan(values).any(axis=1)
    counts = np.rint(np.where(has_gaps[:, None], 0, values)).astype(np.int64)
    if check_breadth and (objection := too_few_genes(counts)):
        way_out = " If they are not counts of reads, add --as-given." if optional else ""
        raise InputError(
            f"{source} holds counts, but they are too narrow to normalise: {objection}. {NARROW_FIX}{way_out}"
        )
    n_reads = counts.sum(axis=0)
    samples = expression.samples.assign(n_reads=n_reads)
    if len(empty := samples["sample"][n_reads == 0]):
        raise InputError(f"The samples {examples(empty)} of {source} have no reads. Remove them.")
    logger.info("%s holds raw counts. They are normalised by TMM, to log counts per million.", source)
    status = gene_status(counts, min_detected=PseudobulkSettings.model_fields["min_detected"].default, min_mean_count=0)
    factors = tmm_factors(counts)
    return replace(
        expression,
        samples=samples,
        gene_status=np.where(has_gaps, "missing_values", status),
        values_of=summed_phenotype(counts, n_reads * factors),
        known_tmm_factors=factors,
        abundances_of=partial(counts_per_cell, counts, samples),
        counts=counts,
    )


def expression_of(table: Phenotypes, samples: pd.DataFrame, *, cell_type: str = "", n_empty: int = 0) -> Expression:
    """The table's values, unchanged, as a cell type's expression. `samples` has a row for each of its columns."""
    return Expression(
        cell_type=cell_type,
        samples=samples,
        gene_status=np.full(len(table.gene_ids), "", object),
        values_of=table.values.__getitem__,
        abundances_of=table.values.__getitem__,
        covariates=pd.DataFrame(index=samples.index) if table.covariates is None else table.covariates,
        removed={"samples_without_values": n_empty} if n_empty else {},
    )
