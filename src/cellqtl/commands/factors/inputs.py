"""The expression and covariates that `factors` learns from."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from cellqtl.commands.factors.settings import FactorsSettings
from cellqtl.errors import InputError, examples
from cellqtl.io.phenotypes import Phenotypes, name_of, read_phenotypes
from cellqtl.io.samples import DONOR, SAMPLE, sample_table_for
from cellqtl.io.table_layout import column_key
from cellqtl.samples.covariates import encoded_width, open_covariates
from cellqtl.settings.limits import MOST_COVARIATES, require_at_most
from cellqtl.study.given_phenotypes import are_counts, cleaned, expression_of, normalised
from cellqtl.study.join import warn_of_left_out


@dataclass(frozen=True)
class FactorInput:
    """Genes and samples are in order of name, so that the order of the inputs cannot matter."""

    gene_ids: np.ndarray
    samples: pd.DataFrame
    """The samples that every input has, indexed by their position in the phenotypes."""
    values: np.ndarray
    """Genes x samples."""
    covariates: pd.DataFrame
    left_out: dict[str, list[str]]
    """The names of the other samples, by reason."""

    def of_samples(self, positions: np.ndarray) -> Self:
        samples, covariates = self.samples.iloc[positions], self.covariates.iloc[positions]
        return replace(self, samples=samples, values=self.values[:, positions], covariates=covariates)


def read_input(settings: FactorsSettings) -> FactorInput:
    """Read the phenotypes, normalise them if they are counts, and join them with the samples and covariates."""
    table, source = read_phenotypes(settings.phenotypes), name_of(settings.phenotypes)
    # No annotation or genotypes are at hand to show that a table is the wrong way round.
    if column_key(table.first_cell) in map(column_key, (*SAMPLE, *DONOR)) and len(table.samples) > len(table.gene_ids):
        raise InputError(
            f"{source} seems to have samples in its rows: its first column is {table.first_cell!r} "
            f"({examples(table.gene_ids)}). Transpose it or, if those are genes, name that column gene_id."
        )
    table, empty = cleaned(table, source, as_given=settings.as_given)
    expression = expression_of(table, _samples(table, settings))
    # As in `map`, counts are normalised before any sample is left out. Missing values are refused below.
    if not settings.as_given and are_counts(table.values) and not np.isnan(table.values).any():
        expression = normalised(expression, table.values, source)
    samples = expression.samples.sort_values("sample")
    covariates = pd.DataFrame(index=samples.index)
    if settings.covariates is not None:
        covariates = open_covariates(settings.covariates, samples, as_given=settings.as_given)(samples)
    distinct_names = {name: f"{name}_of_the_samples" for name in covariates}
    covariates = covariates.join(expression.covariates.rename(columns=distinct_names))

    is_unlisted, is_incomplete = samples["donor"].isna(), covariates.isna().any(axis=1)
    lacking = {"not_in_sample_table": is_unlisted, "no_covariates": is_incomplete & ~is_unlisted}
    left_out = {reason: samples["sample"][lacks].tolist() for reason, lacks in lacking.items() if lacks.any()}
    warn_of_left_out(left_out)
    if empty:
        left_out["no_values"] = empty
    is_kept = ~(is_unlisted | is_incomplete)
    samples, covariates = samples[is_kept], covariates[is_kept]
    if len(samples) < 3:
        raise InputError(f"Only {len(samples)} samples of {source} are in all inputs; factors need 3.")
    width = sum(encoded_width(column) for _, column in covariates.items())
    require_at_most(MOST_COVARIATES, width, "covariates", f"Remove some from {settings.covariates}.")

    genes = np.argsort(table.gene_ids)
    if settings.recipe_number is not None:  # the recipes filter and transform genes themselves
        values = expression.abundances_of(genes)
    else:
        genes = genes[expression.gene_status[genes] == ""]
        values = expression.values_of(genes)
    gene_ids, values = np.array(table.gene_ids)[genes], values[:, samples.index]
    if (is_missing := np.isnan(values)).any():
        lacked, names = gene_ids[is_missing.any(axis=1)], samples["sample"].to_numpy()[is_missing.any(axis=0)]
        raise InputError(
            f"{source} has missing values for {len(lacked)} genes ({examples(lacked)}) in {len(names)} "
            f"samples ({examples(names)}), which factors cannot take. Remove either those genes or those samples."
        )
    return FactorInput(gene_ids, samples, values, covariates, left_out)


def _samples(table: Phenotypes, settings: FactorsSettings) -> pd.DataFrame:
    """Each sample's donor, and any numbers of cells and reads: from `--samples`, or else from the AnnData."""
    samples = pd.DataFrame({"sample": table.samples, "label": table.samples})
    if settings.samples is None:
        samples["donor"] = samples["label"] = samples["sample"] if table.obs is None else table.obs["donor"]
    else:
        samples = samples.join(sample_table_for(settings.samples, table.samples), on="sample")
    return samples if table.obs is None else samples.join(table.obs.drop(columns=list(samples), errors="ignore"))
