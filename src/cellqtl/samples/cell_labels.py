"""From columns of the cell table to the sample that each cell belongs to."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from cellqtl.errors import InputError, examples
from cellqtl.io.cells import Cells
from cellqtl.results.record import ConditionRecord
from cellqtl.samples.cell_columns import by_sample, covariate_column, find_column, label_column
from cellqtl.samples.conditions import describe_condition

logger = logging.getLogger(__name__)

ONLY_CELL_TYPE = "all"


@dataclass(frozen=True)
class Regrouping:
    """How an analysis makes other samples than its run had."""

    split_by: str | None = None
    """A column that divides each sample further, as a condition does."""
    pooled: tuple[str, ...] = ()
    """Cell types that become one."""

    @property
    def pooled_name(self) -> str:
        return " + ".join(self.pooled)


AS_IN_THE_RUN = Regrouping()


@dataclass(frozen=True, eq=False)
class CellLabels:
    """Every sample of every cell type, before any filter."""

    samples: pd.DataFrame
    """`cell_type`, `sample`, `donor`, `run` (if by run), `condition` (if any) and `n_cells`, sorted by those labels."""
    covariates: pd.DataFrame
    """A row for each row of `samples`."""
    sample_of_cell: np.ndarray
    """Each cell's row in `samples`, or -1 if it lacks a label or has been removed."""
    cell_types: list[str]
    unlabelled: dict[str, int]
    """For each cell type, its cells that lack another label, or that the cell table lacks."""
    n_unlabelled: int
    """The cells that lack any label, a cell type included."""
    run_of_cell: pd.Categorical
    """Each cell's run, whether or not samples are by run. All are missing if there is no such column."""
    condition: ConditionRecord | None = None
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
    condition: str | None = None,
    baseline: str | None = None,
    covariates: Sequence[str] = (),
    by_run: bool = True,
    as_given: bool = False,
    regrouping: Regrouping = AS_IN_THE_RUN,
) -> CellLabels:
    """Group the cells into samples: by cell type, donor, run (if `by_run`) and condition. No counts are read.

    `donor`, `run`, `cell_type`, `condition` and `covariates` name columns of the cell table. The condition is a
    covariate too. Unless `as_given`, other tools' codes for a missing value count as missing, and numbered batches as
    categories.
    """
    roles = {"cell_type": cell_type, "donor": donor, "run": run, "condition": condition, "part": regrouping.split_by}
    columns = {role: find_column(cells, name) for role, name in roles.items() if name is not None}
    covariates = [find_column(cells, name) for name in covariates]
    if columns["donor"] in (*covariates, columns.get("condition")):
        raise InputError(f"The donor column {donor!r} cannot be a covariate: it would absorb every genetic effect.")

    n_cells = len(cells.obs)
    labels = {"cell_type": pd.Categorical.from_codes(np.zeros(n_cells, int), pd.Index([ONLY_CELL_TYPE], dtype=object))}
    labels |= {role: label_column(cells, name, as_given=as_given) for role, name in columns.items()}
    for role in columns.keys() & {"cell_type", "donor", "run"}:
        _warn_of_doubtful_names(labels[role], columns[role])
    if regrouping.pooled:
        labels["cell_type"] = _pooled(labels["cell_type"], regrouping)
    described = _condition(cells, columns["condition"], labels["condition"], baseline) if condition else None
    runs = labels.get("run", pd.Categorical.from_codes(np.full(n_cells, -1), pd.Index([], dtype=object)))
    if not by_run:
        labels.pop("run", None)
    labelled = np.logical_and.reduce([cells.in_cell_table, *(label.codes >= 0 for label in labels.values())])
    if not labelled.any():
        named = examples(name for role, name in columns.items() if role in labels)
        raise InputError(f"No cell in {cells.name} has a value in each of the columns {named}. Choose other columns.")

    sample_of_cell, samples = _samples(labels, labelled)
    values = {columns[role]: samples[role] for role in ("condition", "part") if role in columns}
    for name in covariates:
        # Runs are categories, even when numbered.
        column = pd.Series(runs) if name == columns.get("run") else covariate_column(cells, name, as_given=as_given)
        if name not in values:
            values[name] = _covariate(column, f"{name!r} in {cells.name}", sample_of_cell, samples["sample"])
    unlabelled = labels["cell_type"][~labelled].value_counts()
    return CellLabels(
        samples=samples,
        covariates=pd.DataFrame(values, index=samples.index),
        sample_of_cell=sample_of_cell,
        cell_types=labels["cell_type"].categories.tolist(),
        unlabelled={name: int(count) for name, count in unlabelled.items()},
        n_unlabelled=int(np.count_nonzero(~labelled)),
        run_of_cell=runs,
        condition=described,
    )


def _warn_of_doubtful_names(labels: pd.Categorical, column: str) -> None:
    if doubtful := [level for level in labels.categories if level.lower() in ("none", "null")]:
        message = "%s in the column %r is taken as a name. If it means unknown, leave those values empty."
        logger.warning(message, examples(doubtful), column)


def _pooled(cell_types: pd.Categorical, regrouping: Regrouping) -> pd.Categorical:
    """One label for the cells of the pooled types, and none for the others."""
    codes = np.where(cell_types.isin(regrouping.pooled), 0, -1)
    return pd.Categorical.from_codes(codes, pd.Index([regrouping.pooled_name], dtype=object))


def _condition(cells: Cells, name: str, labels: pd.Categorical, baseline: str | None) -> ConditionRecord:
    levels = labels.categories.tolist()
    if len(levels) < 2:
        raise InputError(
            f"A condition needs two levels, and the column {name!r} of {cells.name} has: {examples(levels)}. "
            "Give the control cells a label too, or leave --condition out."
        )
    return describe_condition(name, cells.obs[name], levels, baseline)


def _samples(labels: dict[str, pd.Categorical], labelled: np.ndarray) -> tuple[np.ndarray, pd.DataFrame]:
    """The `sample_of_cell` and the `samples`: one for each combination of labels among the `labelled` cells."""
    rows = np.zeros(np.count_nonzero(labelled), np.int64)
    for label in labels.values():  # renumbered at each step, so the numbers stay small however many levels there are
        rows = pd.factorize(rows * len(label.categories) + label.codes[labelled], sort=True)[0]
    sample_of_cell = np.full(len(labelled), -1, np.int64)
    sample_of_cell[labelled] = rows
    cell_of_sample = np.empty(rows.max() + 1, np.int64)  # any one cell of each sample
    cell_of_sample[rows] = np.flatnonzero(labelled)

    samples = pd.DataFrame({role: label[cell_of_sample].tolist() for role, label in labels.items()})
    names = samples["donor"]
    for role in samples.columns.drop(["cell_type", "donor"]):
        # Colons after the donor are escaped, so that no two samples get one name.
        names = names + ":" + samples[role].str.replace("%", "%25").str.replace(":", "%3A")
    samples.insert(1, "sample", names)
    return sample_of_cell, samples.assign(n_cells=np.bincount(rows))


def whole_samples(parts: pd.Series) -> list[str]:
    """The names that samples had before `Regrouping.split_by` divided them."""
    return [name.rpartition(":")[0] for name in parts]


def _covariate(column: pd.Series, name: str, sample_of_cell: np.ndarray, samples: pd.Series) -> pd.Series:
    """A covariate's value in each sample. A number is averaged over the sample's cells."""
    found = by_sample(column, sample_of_cell, len(samples))
    is_number = pd.api.types.is_numeric_dtype(column)
    is_missing = found["value"].isna() if is_number else found["has_gaps"]
    for affected, fault, fix in (
        (is_missing, "is missing or infinite for cells of", "Fill it in, remove those cells"),
        (found["varies"] & (not is_number), "is a category that varies within", "Give it as --condition"),
    ):
        if names := sorted(set(samples[affected])):
            raise InputError(
                f"The covariate {name} {fault} {len(names):,} sample(s): {examples(names)}. {fix}, or leave it out."
            )
    if n_averaged := found["varies"].sum():
        logger.warning("The covariate %s varies within %d samples, whose cells are averaged.", name, n_averaged)
    return found["value"]
