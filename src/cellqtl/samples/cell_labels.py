"""From columns of the cell table to the sample that each cell belongs to."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from cellqtl.errors import InputError, examples, missing_name
from cellqtl.io.cells import Cells
from cellqtl.io.cells.cell_table import is_quantity
from cellqtl.io.covariate_codes import MISSING_LEVELS, without_codes
from cellqtl.io.table_layout import MISSING, column_key

logger = logging.getLogger(__name__)

ONLY_CELL_TYPE = "all"


@dataclass(frozen=True, eq=False)
class CellLabels:
    """Every sample of every cell type, before any filter."""

    samples: pd.DataFrame
    """`cell_type`, `sample`, `donor`, `run` (if by run) and `n_cells`, sorted by cell type, donor and run."""
    covariates: pd.DataFrame
    """A row for each row of `samples`."""
    sample_of_cell: np.ndarray
    """Each cell's row in `samples`, or -1 if it lacks a label or has been removed."""
    cell_types: list[str]
    unlabelled: dict[str, int]
    """For each cell type, its cells that lack a donor or a run, or that the cell table lacks."""
    n_unlabelled: int
    """The cells that lack any label, a cell type included."""
    run_of_cell: pd.Categorical
    """Each cell's run, whether or not samples are by run. All are missing if there is no such column."""
    removed: dict[str, dict[str, int]] = field(default_factory=dict)
    """For each cell type, the cells and samples that QC and subsampling took, keyed as in `Expression.removed`."""

    @property
    def donors(self) -> list[str]:
        return sorted(set(self.samples["donor"]))


def label_cells(
    cells: Cells,
    *,
    donor: str,
    run: str | None,
    cell_type: str | None,
    covariates: Sequence[str] = (),
    by_run: bool = True,
    as_given: bool = False,
) -> CellLabels:
    """Group the cells into samples: by cell type, donor and, if `by_run`, run. No counts are read.

    `donor`, `run`, `cell_type` and `covariates` name columns of the cell table. Unless `as_given`, other tools' codes
    for a missing value count as missing, and numbered batches as categories.
    """
    roles = {"cell_type": cell_type, "donor": donor, "run": run}
    columns = {role: _find_column(cells, name) for role, name in roles.items() if name is not None}
    covariates = [_find_column(cells, name) for name in covariates]
    if columns["donor"] in covariates:
        raise InputError(f"The donor column {donor!r} cannot be a covariate: it would absorb every genetic effect.")

    n_cells = len(cells.obs)
    labels = {"cell_type": pd.Categorical.from_codes(np.zeros(n_cells, int), pd.Index([ONLY_CELL_TYPE], dtype=object))}
    labels |= {role: _labels(cells, name, as_given=as_given) for role, name in columns.items()}
    runs = labels.get("run", pd.Categorical.from_codes(np.full(n_cells, -1), pd.Index([], dtype=object)))
    if not by_run:
        labels.pop("run", None)
    labelled = np.logical_and.reduce([cells.in_cell_table, *(label.codes >= 0 for label in labels.values())])
    if not labelled.any():
        named = examples(name for role, name in columns.items() if role in labels)
        raise InputError(f"No cell in {cells.name} has a value in each of the columns {named}. Choose other columns.")

    rows = np.zeros(np.count_nonzero(labelled), np.int64)
    for label in labels.values():  # renumbered at each step, so the numbers stay small however many levels there are
        rows = pd.factorize(rows * len(label.categories) + label.codes[labelled], sort=True)[0]
    sample_of_cell = np.full(len(labelled), -1, np.int64)
    sample_of_cell[labelled] = rows
    cell_of_sample = np.empty(rows.max() + 1, np.int64)  # any one cell of each sample
    cell_of_sample[rows] = np.flatnonzero(labelled)

    samples = pd.DataFrame({role: label[cell_of_sample].tolist() for role, label in labels.items()})
    names = _sample_names(samples["donor"], samples["run"]) if "run" in labels else samples["donor"]
    samples.insert(1, "sample", names)
    samples["n_cells"] = np.bincount(rows)
    values = {}
    for name in covariates:
        # Runs are categories, even when numbered.
        column = pd.Series(runs) if name == columns.get("run") else _covariate_column(cells, name, as_given=as_given)
        place = f"{name!r} in {cells.name}"
        values[name] = _by_sample(column, place, sample_of_cell, cell_of_sample, samples["sample"])
    unlabelled = labels["cell_type"][~labelled].value_counts()
    return CellLabels(
        samples=samples,
        covariates=pd.DataFrame(values, index=samples.index),
        sample_of_cell=sample_of_cell,
        cell_types=labels["cell_type"].categories.tolist(),
        unlabelled={name: int(count) for name, count in unlabelled.items()},
        n_unlabelled=int(np.count_nonzero(~labelled)),
        run_of_cell=runs,
    )


def _find_column(cells: Cells, name: str) -> str:
    """The column's name as the cells spell it. In a `--cell-table`, case and punctuation may differ."""
    alike = [column for column in cells.from_table if column_key(column) == column_key(name)]
    if len(alike) == 1 and name not in cells.obs.columns:
        name = alike[0]
    for source, present in cells.columns_of.items():
        if name not in present:
            raise missing_name(name, "column", f"the cell table (obs) of {source}", present)
    if name in cells.doubtful_columns and name not in cells.from_table:
        raise InputError(
            f"The column {name!r} may have lost its values: {cells.doubtful_columns[name]}. Copy it again or, if "
            "it is whole, remove the unused categories and write it again."
        )
    return name


def _spelling(value: object) -> str:
    if isinstance(value, bytes):
        value = value.decode()
    # One missing value is enough to turn a column of whole numbers into floats.
    if isinstance(value, float | np.floating) and float(value).is_integer():
        value = int(value)
    return str(value).strip()


def _as_text(column: pd.Series) -> pd.Categorical:
    """The column as text with sorted categories. Blanks become missing."""
    codes, distinct = pd.factorize(column)
    spellings = pd.Index([_spelling(value) for value in np.asarray(distinct)], dtype=object)
    names = pd.Index(sorted(set(spellings) - {""}), dtype=object)
    return pd.Categorical.from_codes(np.append(names.get_indexer(spellings), -1)[codes], names)


def _labels(cells: Cells, name: str, *, as_given: bool) -> pd.Categorical:
    """A column of donors, runs or cell types, as text."""
    labels = _as_text(cells.obs[name])
    if not as_given and (codes := [level for level in labels.categories if level.lower() in MISSING_LEVELS]):
        message = "In the column %r of %s, %s is read as missing. If it is a real name, add --as-given."
        logger.warning(message, name, cells.name, examples(codes))
        labels = labels.remove_categories(codes)
    if doubtful := [level for level in labels.categories if level.lower() in ("none", "null")]:
        message = "%s in the column %r is taken as a name. If it means unknown, leave those values empty."
        logger.warning(message, examples(doubtful), name)
    return labels


def _sample_names(donors: pd.Series, runs: pd.Series) -> list[str]:
    """`donor:run`. Colons in the run are escaped, so the last colon always divides the two and no names collide."""
    return [f"{donor}:{run.replace('%', '%25').replace(':', '%3A')}" for donor, run in zip(donors, runs, strict=True)]


def _table_column(cells: Cells, name: str) -> pd.Series:
    """A cell table's column as numbers if it is all numbers, or else as categories."""
    if (numbers := cells.from_table[name]) is not None:
        return pd.Series(numbers)
    text = _as_text(cells.obs[name])
    text = text.remove_categories([level for level in text.categories if level.lower() in MISSING])
    words = [level for level in text.categories if not is_quantity(level)]
    # One stray word must not turn ages into a factor with a level for every age.
    if 2 * len(words) < len(text.categories) and not any(level.isdecimal() for level in words):
        fault = examples(words) if words else "unclear decimal marks, or words in rows that match no cell"
        raise InputError(
            f"The covariate {name!r} of the cells is mostly numbers, but has {fault}. "
            "Write plain numbers with one decimal mark or, if it is categorical, start all its levels with a letter."
        )
    return pd.Series(text)


def _covariate_column(cells: Cells, name: str, *, as_given: bool) -> pd.Series:
    """A covariate's value in each cell, as numbers or as categories."""
    column = _table_column(cells, name) if name in cells.from_table else cells.obs[name].infer_objects()
    if not pd.api.types.is_numeric_dtype(column):
        column = pd.Series(_as_text(column))
    return column if as_given else without_codes(column, name, cells.name)


def _by_sample(
    column: pd.Series, name: str, sample_of_cell: np.ndarray, cell_of_sample: np.ndarray, samples: pd.Series
) -> np.ndarray:
    """The column's value in each sample: a float or, for text and categories (even numbered ones), a string."""
    if pd.api.types.is_numeric_dtype(column):
        values = comparable = column.to_numpy(float, na_value=np.nan)
        missing = ~np.isfinite(values)
    else:
        text = _as_text(column)
        values, comparable, missing = np.asarray(text), text.codes, text.isna()

    varies = comparable != comparable[cell_of_sample][sample_of_cell]
    for affected, fault, fix in (
        (missing, "is missing or infinite for cells of", "Fill it in, remove those cells"),
        (varies, "varies within", "Give one value per sample in a table"),
    ):
        names = sorted(set(samples.iloc[np.unique(sample_of_cell[affected & (sample_of_cell >= 0)])]))
        if names:
            raise InputError(
                f"The covariate {name} {fault} {len(names):,} sample(s): {examples(names)}. {fix}, or leave it out."
            )
    return values[cell_of_sample]
