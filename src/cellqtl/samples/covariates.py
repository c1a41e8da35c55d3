"""From a table of covariates to the model's fixed effects."""

import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from cellqtl.errors import InputError, examples, missing_name
from cellqtl.io.covariate_codes import names_batches, without_codes
from cellqtl.io.covariates import read_covariates

logger = logging.getLogger(__name__)

_MOST_NUMERIC_LEVELS = 10
COLLINEAR = 1e-6
"""A column is dropped if those before it leave less than this share of its standard deviation."""


def log_covariates(covariates: pd.DataFrame, origin: str) -> None:
    """Say which covariates are numeric, and warn of any that look like numbered groups but are fitted as slopes."""
    if len(covariates.columns):
        numeric = covariates.select_dtypes("number").columns
        text = covariates.columns.drop(numeric)
        logger.info("Covariates %s: numeric %s; categorical %s.", origin, examples(numeric), examples(text))
        if numbered := [name for name in numeric if _is_numbered(covariates[name])]:
            logger.warning(
                "The covariates %s have the values 1, 2, 3 and so on, and are fitted as slopes. If they are groups, "
                "start their values with a letter.",
                examples(numbered),
            )


def _is_numbered(covariate: pd.Series) -> bool:
    levels = set(covariate.dropna())
    return 2 < len(levels) <= len(covariate) / 2 and levels == set(range(1, len(levels) + 1))


def refuse_numbers_as_text(covariates: pd.DataFrame, source: str) -> None:
    """Refuse a quantity that is stored as text: an age would get an indicator for each year.

    Batches that are numbered from 0 or 1, or whose name says that they are batches, may be text.
    """
    for name, column in covariates.select_dtypes(exclude="number").items():
        levels = pd.to_numeric(pd.Series(column.unique()), errors="coerce")
        numbered = levels.min() in (0, 1) and (levels % 1 == 0).all() and levels.max() < 2 * len(levels)
        if len(levels) > _MOST_NUMERIC_LEVELS and levels.notna().all() and not (numbered or names_batches(str(name))):
            raise InputError(
                f"The covariate {name!r} of {source} is stored as text, but its {len(levels)} values are numbers "
                f"({examples(column.unique())}). Store it as numbers or, for batches, start them with a letter."
            )


def encoded_width(covariate: pd.Series) -> int:
    """The number of columns that `encode` makes of a covariate."""
    return 1 if pd.api.types.is_numeric_dtype(covariate) else covariate.nunique() - 1


def encode(covariates: pd.DataFrame) -> tuple[np.ndarray, list[str]]:
    """The covariates as a matrix, samples x columns, and the columns' names.

    Numbers stay as they are. Text gets an indicator for each of its levels but the first.
    """
    columns, names = [np.empty((len(covariates), 0))], []
    for name, values in covariates.items():
        if pd.api.types.is_numeric_dtype(values):
            columns.append(values.to_numpy(np.float64))
            names.append(str(name))
        else:
            for level in sorted(set(values))[1:]:
                columns.append((values == level).to_numpy(np.float64))
                names.append(f"{name}={level}")
    return np.column_stack(columns), names


def orthonormal_basis(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An orthonormal basis of the intercept and the columns (samples x columns), by Gram-Schmidt in their order.

    Also returns a mask of the columns that are in the basis: those neither constant nor collinear with earlier ones.
    """
    n_samples, n_columns = columns.shape
    basis = np.empty((n_columns + 1, n_samples))
    basis[0] = n_samples**-0.5
    used = np.zeros(n_columns, bool)
    for number, column in enumerate(columns.T):
        centred = remainder = column - column.mean()
        earlier = basis[: 1 + used.sum()]
        for _ in range(2):  # once leaves rounding errors that matter for nearly collinear columns
            remainder = remainder - (earlier @ remainder) @ earlier
        if np.ptp(column) > 0 and np.linalg.norm(remainder) > COLLINEAR * np.linalg.norm(centred):
            basis[len(earlier)] = remainder / np.linalg.norm(remainder)
            used[number] = True
    return basis[: 1 + used.sum()].T, used


def open_covariates(
    path: Path, samples: pd.DataFrame, *, as_given: bool = False
) -> Callable[[pd.DataFrame], pd.DataFrame]:
    """Read a table of covariates that has a row per sample or per donor.

    Returns a function that takes any rows of `samples`, and gives each one's covariates.
    """
    table, key = _read_rows_of_samples(path, samples, as_given=as_given)
    table = usable_covariates(table, path, as_given=as_given)
    log_covariates(table, f"by {key.replace('label', 'donor')}")
    return lambda wanted: table.reindex(wanted[key]).set_axis(wanted.index)


def read_trait(path: Path, samples: pd.DataFrame, name: str, *, as_given: bool = False) -> pd.Series:
    """Each sample's value in one column of a table that has a row per sample or per donor."""
    table, key = _read_rows_of_samples(path, samples, as_given=as_given)
    if name not in table:
        raise missing_name(name, "column", str(path), table.columns)
    trait = table[name] if as_given else without_codes(table[name], name, path)
    return trait.reindex(samples[key]).set_axis(samples.index)


def _read_rows_of_samples(path: Path, samples: pd.DataFrame, *, as_given: bool) -> tuple[pd.DataFrame, str]:
    """The rows that the samples need, and the column of `samples` that names them."""
    names = {*samples["sample"], *samples["label"], *samples["donor"].dropna()}
    table = read_covariates(path, names=names, as_given=as_given)
    key = _covariate_key(samples, table.index, path)
    return table[table.index.isin(samples[key])], key


def usable_covariates(table: pd.DataFrame, source: object, *, as_given: bool) -> pd.DataFrame:
    """The covariates with their codes for missing values and batches decoded, unless `as_given`.

    A column without any value is dropped, since every sample would otherwise be left out for lacking it.
    """
    if not as_given:
        columns = {name: without_codes(column, str(name), source) for name, column in table.items()}
        table = pd.DataFrame(columns, table.index)
    n_missing = table.isna().sum().sort_values(ascending=False, kind="stable")
    if len(empty := n_missing.index[n_missing == len(table)]):
        logger.warning("Left out the covariates %s of %s, which have no value for any sample.", examples(empty), source)
    if len(gaps := n_missing[n_missing.between(1, len(table) - 1)]):
        counts = ", ".join(f"{name!r} in {count}" for name, count in gaps.head().items())
        logger.warning("Of the study's %d rows in %s, values are missing for %s.", len(table), source, counts)
    return table.drop(columns=empty)


def _covariate_key(samples: pd.DataFrame, listed: pd.Index, path: Path) -> str:
    """The column of `samples` whose names a table lists: as its header says, or else that matching most rows."""
    keys = [key for key in ("sample", "label", "donor") if samples[key].isin(listed).any()]
    # A label stands in the `sample` column of --samples, and in the `donor` column of the cells: it may go by either.
    stated = [key for key in keys if key == listed.name] or [key for key in keys if key == "label" and listed.name]
    # Numbered samples and donors clash: sample 7 need not be donor 7's.
    donor_of_name = pd.concat([samples.groupby(key)["donor"].first() for key in keys])
    n_donors_of_name = donor_of_name[donor_of_name.index.isin(listed)].groupby(level=0).nunique()
    if not stated and n_donors_of_name.max() > 1:
        raise InputError(
            f"The IDs in {path} ({examples(listed)}) name both samples and other samples' donors. "
            "Write `sample` or `donor` in the table's first cell, to say which they are."
        )
    return max(stated or keys, key=lambda key: (listed.isin(samples[key]).sum(), samples[key].isin(listed).sum()))
