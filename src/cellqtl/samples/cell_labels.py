"""From columns of the cell table to the sample that each cell belongs to."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from cellqtl.errors import InputError, examples, missing_name
from cellqtl.io.cells import Cells
from cellqtl.io.cells.cell_table import is_quantity
from cellqtl.io.covariate_codes import MISSING_LEVELS, decoded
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
    """Each cell's row in `samples`, or -1 if it lacks a label or has failed QC."""
    donors: list[str]
    cell_types: list[str]
    unlabelled: dict[str, int]
    """For each cell type, its cells that lack a donor or a run, or that the cell table lacks."""
    run_of_cell: pd.Categorical
    """Each cell's run, whether or not samples are by run. All are missing if there is no such column."""
    failed_qc: dict[str, dict[str, int]] = field(default_factory=dict)
    """For each cell type, the cells and samples that QC took, keyed as in `Pseudobulk.removed`."""

    @property
    def n_unlabelled(self) -> int:
        """The cells that lack any label, a cell type included."""
        failed = sum(n for lost in self.failed_qc.values() for key, n in lost.items() if key.startswith("cells_"))
        return int(np.count_nonzero(self.sample_of_cell < 0)) - failed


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
    """Group the cells by cell type, donor and, if `by_run`, run. Reads no counts.

    Unless `as_given`, other tools' codes for a missing value are missing, and numbered batches are categories.
    """
    roles = {"cell_type": cell_type, "donor": donor, "run": run}
    columns = {role: name and _column_name(cells, name) for role, name in roles.items()}
    covariates = [_column_name(cells, name) for name in covariates]
    for name in (*columns.values(), *covariates):
        for source, present in cells.columns_of.items():
            if name is not None and name not in present:
                raise missing_name(name, "column", f"the cell table (obs) of {source}", present)
        if name in cells.doubtful_columns and name not in cells.from_table:
            raise InputError(
                f"The column {name!r} may have lost its values: {cells.doubtful_columns[name]}. Copy it again or, if "
                "it is whole, remove the unused categories and write it again."
            )
    if columns["donor"] in covariates:
        raise InputError(f"The donor column {donor!r} cannot be a covariate: it would absorb every genetic effect.")

    one_type = pd.Index([ONLY_CELL_TYPE], dtype=object)
    labels = {"cell_type": pd.Categorical.from_codes(np.zeros(len(cells.obs), int), one_type)}
    labels |= {role: _labels(cells, name, as_given=as_given) for role, name in columns.items() if name is not None}
    runs = labels.get("run", pd.Categorical.from_codes(np.full(len(cells.obs), -1), pd.Index([], dtype=object)))
    if not by_run:
        labels.pop("run", None)
    labelled = np.logical_and.reduce([cells.listed, *(label.codes >= 0 for label in labels.values())])
    if not labelled.any():
        named = examples(name for role, name in columns.items() if name is not None and role in labels)
        raise InputError(f"No cell in {cells.name} has a value in each of the columns {named}. Choose other columns.")

    rows = np.zeros(np.count_nonzero(labelled), np.int64)
    for label in labels.values():  # renumbered at each step, so the numbers stay small however many levels there are
        rows = pd.factorize(rows * len(label.categories) + label.codes[labelled], sort=True)[0]
    sample_of_cell = np.full(len(labelled), -1, np.int64)
    sample_of_cell[labelled] = rows
    one_cell = np.empty(rows.max() + 1, np.int64)
    one_cell[rows] = np.flatnonzero(labelled)

    samples = pd.DataFrame({role: label[one_cell].tolist() for role, label in labels.items()})
    samples.insert(1, "sample", _joined(samples["donor"], samples["run"]) if "run" in labels else samples["donor"])
    samples["n_cells"] = np.bincount(rows)
    values = {}
    for name in covariates:
        # Runs are categories, even when numbered.
        column = pd.Series(runs) if name == columns["run"] else _covariate_column(cells, name, as_given=as_given)
        values[name] = _by_sample(column, f"{name!r} in {cells.name}", sample_of_cell, one_cell, samples["sample"])
    unlabelled = labels["cell_type"][~labelled].value_counts()
    return CellLabels(
        samples=samples,
        covariates=pd.DataFrame(values, index=samples.index),
        sample_of_cell=sample_of_cell,
        donors=sorted(set(samples["donor"])),
        cell_types=labels["cell_type"].categories.tolist(),
        unlabelled={name: int(count) for name, count in unlabelled.items()},
        run_of_cell=runs,
    )


def _column_name(cells: Cells, name: str) -> str:
    """A cell table's columns, like any table's, are found whatever their case and punctuation."""
    alike = [column for column in cells.from_table if column_key(column) == column_key(name)]
    return alike[0] if len(alike) == 1 and name not in cells.obs.columns else name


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
    labels = _as_text(cells.obs[name])
    if not as_given and (codes := [level for level in labels.categories if level.lower() in MISSING_LEVELS]):
        message = "In the column %r of %s, %s is read as missing. If it is a real name, add --as-given."
        logger.warning(message, name, cells.name, examples(codes))
        labels = labels.remove_categories(codes)
    if doubtful := [level for level in labels.categories if level.lower() in ("none", "null")]:
        message = "%s in the column %r is taken as a name. If it means unknown, leave those values empty."
        logger.warning(message, examples(doubtful), name)
    return labels


def _joined(donors: pd.Series, runs: pd.Series) -> list[str]:
    """`donor:run`. Colons in the run are escaped, so the last colon always divides the two and no names collide."""
    return [f"{donor}:{run.replace('%', '%25').replace(':', '%3A')}" for donor, run in zip(donors, runs, strict=True)]


def _table_column(cells: Cells, name: str) -> pd.Series:
    """A cell table's column as numbers if it is all numbers, or else as categories."""
    if (numbers := cells.from_table[name]) is not None:
        return pd.Series(numbers)
    text = _as_text(cells.obs[name])
    text = text.remove_categories([level for level in text.categories if level.lower() in MISSING])
    others = [level for level in text.categories if not is_quantity(level)]
    # One stray word must not turn ages into a factor with a level for every age.
    if 2 * len(others) < len(text.categories) and not any(level.isdecimal() for level in others):
        fault = examples(others) if others else "unclear decimal marks, or words in rows that match no cell"
        raise InputError(
            f"The covariate {name!r} of the cells is mostly numbers, but has {fault}. "
            "Write plain numbers with one decimal mark or, if it is categorical, start all its levels with a letter."
        )
    return pd.Series(text)


def _covariate_column(cells: Cells, name: str, *, as_given: bool) -> pd.Series:
    column = _table_column(cells, name) if name in cells.from_table else cells.obs[name].infer_objects()
    if not pd.api.types.is_numeric_dtype(column):
        column = pd.Series(_as_text(column))
    return column if as_given else decoded(column, name, cells.name)


def _by_sample(
    column: pd.Series, name: str, sample_of_cell: np.ndarray, one_cell: np.ndarray, samples: pd.Series
) -> np.ndarray:
    """The column's value in each sample: a float or, for text and categories (even numbered ones), a string."""
    if pd.api.types.is_numeric_dtype(column):
        values = comparable = column.to_numpy(float, na_value=np.nan)
        missing = ~np.isfinite(values)
    else:
        text = _as_text(column)
        values, comparable, missing = np.asarray(text), text.codes, text.isna()

    faults = {
        "is missing or infinite for cells of": (missing, "Fill it in, remove those cells"),
        "varies within": (comparable != comparable[one_cell][sample_of_cell], "Give one value per sample in a table"),
    }
    for fault, (affected, fix) in faults.items():
        names = sorted(set(samples.iloc[np.unique(sample_of_cell[affected & (sample_of_cell >= 0)])]))
        if names:
            raise InputError(
                f"The covariate {name} {fault} {len(names):,} sample(s): {examples(names)}. {fix}, or leave it out."
            )
    return values[one_cell]
