"""From a table of covariates to the model's fixed effects."""

import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from cellqtl.errors import InputError, examples, missing_name
from cellqtl.io.covariate_codes import decoded, names_batches
from cellqtl.io.covariates import read_covariates

logger = logging.getLogger(__name__)

_MOST_NUMERIC_LEVELS = 10
COLLINEAR = 1e-6
"""A column is dropped if those before it leave less than this share of its standard deviation."""


def log_covariates(covariates: pd.DataFrame, origin: str) -> None:
    """Says which are slopes, since a numbered batch would be one if its name does not say batch."""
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
    """An age stored as text would get an indicator per year. Batches numbered from 0 or 1 are taken as categories."""
    for name, column in covariates.select_dtypes(exclude="number").items():
        levels = pd.to_numeric(pd.Series(column.unique()), errors="coerce")
        numbered = levels.min() in (0, 1) and (levels % 1 == 0).all() and levels.max() < 2 * len(levels)
        if len(levels) > _MOST_NUMERIC_LEVELS and levels.notna().all() and not (numbered or names_batches(str(name))):
            raise InputError(
                f"The covariate {name!r} of {source} is stored as text, but its {len(levels)} values are numbers "
                f"({examples(column.unique())}). Store it as numbers or, for batches, start them with a letter."
            )


def encoded_width(covariate: pd.Series) -> int:
    return 1 if pd.api.types.is_numeric_dtype(covariate) else covariate.nunique() - 1


def encode(covariates: pd.DataFrame) -> tuple[np.ndarray, list[str]]:
    """Numbers as they are, and an indicator for each level of a text column but its first; and the columns' names."""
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
    """A basis for the intercept and these columns, and which of the columns added to it."""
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
    """Reads a table by sample or by donor. The result gives its row for each of any of these samples."""
    table, key = _read_for(path, samples, as_given=as_given)
    table = usable_covariates(table, path, as_given=as_given)
    log_covariates(table, f"by {key.replace('label', 'donor')}")
    return lambda some: table.reindex(some[key]).set_axis(some.index)


def read_trait(path: Path, samples: pd.DataFrame, name: str, *, as_given: bool = False) -> pd.Series:
    """One column of such a table, for each of the samples."""
    table, key = _read_for(path, samples, as_given=as_given)
    if name not in table:
        raise missing_name(name, "column", str(path), table.columns)
    trait = table[name] if as_given else decoded(table[name], name, path)
    return trait.reindex(samples[key]).set_axis(samples.index)


def _read_for(path: Path, samples: pd.DataFrame, *, as_given: bool) -> tuple[pd.DataFrame, str]:
    """The rows that the samples need, and the column of `samples` that names them."""
    names = {*samples["sample"], *samples["label"], *samples["donor"].dropna()}
    table = read_covariates(path, names=names, as_given=as_given)
    key = _covariate_key(samples, table.index, path)
    return table[table.index.isin(samples[key])], key


def usable_covariates(table: pd.DataFrame, source: object, *, as_given: bool) -> pd.DataFrame:
    """With codes read for what they mean, and without empty columns, each of which would cost every sample."""
    if not as_given:
        table = pd.DataFrame({name: decoded(column, str(name), source) for name, column in table.items()}, table.index)
    n_missing = table.isna().sum().sort_values(ascending=False, kind="stable")
    if len(empty := n_missing.index[n_missing == len(table)]):
        logger.warning("Left out the covariates %s of %s, which have no value for any sample.", examples(empty), source)
    if len(gaps := n_missing[n_missing.between(1, len(table) - 1)]):
        counts = ", ".join(f"{name!r} in {count}" for name, count in gaps.head().items())
        logger.warning("Of the study's %d rows in %s, values are missing for %s.", len(table), source, counts)
    return table.drop(columns=empty)


def _covariate_key(samples: pd.DataFrame, listed: pd.Index, path: Path) -> str:
    """Which of the samples' names a table lists: those that its header says, or else that explain most of its rows."""
    keys = [key for key in ("sample", "label", "donor") if samples[key].isin(listed).any()]
    # A label stands in the `sample` column of --samples, and in the `donor` column of the cells: it may go by either.
    stated = [key for key in keys if key == listed.name] or [key for key in keys if key == "label" and listed.name]
    # Numbered samples and donors clash: sample 7 need not be donor 7's.
    owners = pd.concat([samples.groupby(key)["donor"].first() for key in keys])
    if not stated and owners[owners.index.isin(listed)].groupby(level=0).nunique().max() > 1:
        raise InputError(
            f"The IDs in {path} ({examples(listed)}) name both samples and other samples' donors. "
            "Write `sample` or `donor` in the table's first cell, to say which they are."
        )
    return max(stated or keys, key=lambda key: (listed.isin(samples[key]).sum(), samples[key].isin(listed).sum()))
