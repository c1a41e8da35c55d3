"""What `--with` names: a trait of samples, a condition that divides them, or a state of single cells."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cellqtl.commands.interact.settings import CELL_TYPE, InteractSettings
from cellqtl.errors import InputError, missing_name
from cellqtl.followup.analysis import mapped_cell_types
from cellqtl.followup.reopen import Reopened
from cellqtl.io.cells import Cells
from cellqtl.models.cell_type import CellType
from cellqtl.samples.cell_columns import as_spelt, by_sample, covariate_column, find_column, label_column
from cellqtl.samples.cell_labels import CellLabels, Regrouping
from cellqtl.samples.conditions import describe_condition, stated_order
from cellqtl.samples.covariates import read_trait
from cellqtl.samples.expression import Expression
from cellqtl.settings.limits import MOST_LEVELS

logger = logging.getLogger(__name__)

_USUAL_AXES = 5


@dataclass(frozen=True)
class Trait:
    """A number or a level for each sample."""

    values_of: Callable[[CellType, Expression], pd.Series]
    levels: list[str] | None = None
    """Their order, unless it is the sorted one."""
    baseline: str | None = None
    """None for each cell type's first level."""


@dataclass(frozen=True)
class State:
    """A position on one axis or more, for each of the study's cells."""

    name: str
    cells: Cells
    values: np.ndarray
    """Cells x axes. A cell with any value that is not finite is left out."""
    axis_names: list[str]
    kinds: np.ndarray
    """A number for each cell's combination of labelled cell type and condition."""


def find_context(reopened: Reopened, settings: InteractSettings) -> tuple[Reopened, Trait | State]:
    """What to test, and the run with the samples that this needs. No counts are read."""
    in_run = reopened.inputs.labelled_cells
    if settings.pool:
        reopened = reopened.regrouped(Regrouping(pooled=_pooled_types(reopened, settings)))
    context: Trait | State
    if in_run is None or settings.traits or _is_only_in_covariate_table(reopened, settings.with_):
        context = _from_tables(reopened, settings)
    else:
        reopened, context = _from_cells(reopened, settings, in_run[1])
    is_embedding = isinstance(context, State) and as_spelt(context.cells, settings.with_) not in context.cells.obs
    if settings.axes and not is_embedding:
        raise InputError(f"--axes is for an embedding in obsm, and {settings.with_!r} is a column. Leave it out.")
    return reopened, context


def _pooled_types(reopened: Reopened, settings: InteractSettings) -> tuple[str, ...]:
    run = reopened.run
    if reopened.inputs.labelled_cells is None:
        raise InputError(f"--pool needs the cells, and {run.folder} was mapped from a table. Leave it out.")
    for name in settings.pool:
        if name not in run.record["cell_types"]:
            raise missing_name(name, "cell type", str(run.folder), run.record["cell_types"])
    if mapped_cell_types(run).keys().isdisjoint(settings.pool):
        raise InputError(f"{run.folder} mapped none of the types of --pool. Give them one label, and map again.")
    return tuple(sorted(set(settings.pool)))


def _is_only_in_covariate_table(reopened: Reopened, name: str) -> bool:
    """Whether the run took a covariate of this name from `--covariates`, and none from the cells."""
    assert reopened.inputs.labelled_cells is not None
    no_samples = pd.DataFrame(columns=["sample", "label", "donor"])
    return name in reopened.study.covariates_of(no_samples) and name not in reopened.inputs.labelled_cells[1].covariates


def _from_tables(reopened: Reopened, settings: InteractSettings) -> Trait:
    study, name = reopened.study, settings.with_

    def values_of(cell_type: CellType, expression: Expression) -> pd.Series:
        samples = cell_type.samples
        if settings.traits is not None:
            return read_trait(settings.traits, samples, name, as_given=study.settings.as_given)
        covariates = pd.concat([expression.covariates.loc[samples.index], study.covariates_of(samples)], axis=1)
        if name not in covariates:
            place = "the run's covariates (any other trait goes in a --traits table)"
            raise missing_name(name, "column", place, covariates.columns)
        # If the expression and the covariate table both have the name, the expression's column is taken.
        return covariates[[name]].iloc[:, 0]

    return Trait(values_of, baseline=settings.baseline)


def _from_cells(reopened: Reopened, settings: InteractSettings, in_run: CellLabels) -> tuple[Reopened, Trait | State]:
    assert reopened.inputs.labelled_cells is not None
    cells, labels = reopened.inputs.labelled_cells
    name, as_given = as_spelt(cells, settings.with_), reopened.study.settings.keeps_values
    if name not in cells.obs:
        return reopened, _embedding(reopened, settings, in_run)
    name = find_column(cells, name)
    if name == getattr(reopened.study.settings, "cell_type", None) and not settings.pool:
        raise InputError(
            f"{name!r} holds the run's cell types, so it does not vary within one. To compare the cell types, use "
            f"--with {CELL_TYPE}."
        )
    if (condition := labels.condition) and name == condition["column"]:
        baseline = condition["baseline"] if settings.baseline is None else settings.baseline
        condition = describe_condition(name, cells.obs[name], condition["levels"], baseline)
        return reopened, Trait(_lookup(labels, labels.covariates[name], name), condition["levels"], baseline)

    column = covariate_column(cells, name, as_given=as_given)
    if name in labels.covariates and not pd.api.types.is_numeric_dtype(labels.covariates[name]):
        column = pd.Series(label_column(cells, name, as_given=as_given))  # the run's numbered runs are categories
    if (n_values := column.nunique()) < 2:
        fault = "does not vary" if n_values else "has no values"
        raise InputError(f"The column {name!r} of {cells.name} {fault}. Name another.")
    is_number = pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column)
    if is_number and settings.baseline is not None and n_values > MOST_LEVELS:
        raise InputError(f"{name!r} is a number with too many values to be taken as levels. Leave --baseline out.")
    found = by_sample(column, labels.sample_of_cell, len(labels.samples))
    # A number that varies in only a few samples, as an age may, still belongs to the samples.
    varies_in_most = 2 * found["varies"].sum() > found["value"].notna().sum()
    if is_number and settings.baseline is None and varies_in_most:
        if n_values <= MOST_LEVELS:
            message = "%r is taken as a cell state, though it has only %d values. For levels, name a --baseline."
            logger.warning(message, name, n_values)
        values = column.to_numpy(np.float64, na_value=np.nan)[:, None]
        return reopened, State(name, cells, values, [name], _kinds(in_run))
    is_numeric_covariate = name in labels.covariates and not found["varies"].any()
    if pd.api.types.is_numeric_dtype(column) and settings.baseline is None and (is_number or is_numeric_covariate):
        return reopened, Trait(_lookup(labels, found["value"], name))
    return _levels(reopened, name, settings.baseline)


def _levels(reopened: Reopened, name: str, baseline: str | None) -> tuple[Reopened, Trait]:
    """A column of levels. If a sample's cells differ in it, the samples are divided as `--condition` would."""
    assert reopened.inputs.labelled_cells is not None
    cells, labels = reopened.inputs.labelled_cells
    column = label_column(cells, name, as_given=reopened.study.settings.keeps_values)
    levels = column.categories.tolist()
    if len(levels) < 2:
        raise InputError(f"The column {name!r} of {cells.name} does not vary. Name another.")
    if baseline is None and name in labels.covariates and not stated_order(cells.obs[name], levels):
        return reopened, Trait(_lookup(labels, labels.covariates[name], name))
    condition = describe_condition(name, cells.obs[name], levels, baseline)
    found = by_sample(pd.Series(column), labels.sample_of_cell, len(labels.samples))
    values = found["value"]
    if (found["varies"] | (found["has_gaps"] & values.notna())).any():
        if n_lacking := np.count_nonzero(column.isna() & (labels.sample_of_cell >= 0)):
            logger.warning("Left out %d cells that lack a value of %r.", n_lacking, name)
        reopened = reopened.regrouped(replace(reopened.regrouping or Regrouping(), split_by=name))
        assert reopened.inputs.labelled_cells is not None
        labels = reopened.inputs.labelled_cells[1]
        values = labels.covariates[name]
    return reopened, Trait(_lookup(labels, values, name), condition["levels"], condition["baseline"])


def _lookup(labels: CellLabels, values: pd.Series, name: str) -> Callable[[CellType, Expression], pd.Series]:
    """Gives a cell type's samples their `values`, which has one for each of the labels' samples."""
    by_name = values.set_axis(pd.MultiIndex.from_frame(labels.samples[["cell_type", "sample"]])).rename(name)

    def values_of(cell_type: CellType, _: Expression) -> pd.Series:
        return by_name.loc[cell_type.name].loc[cell_type.samples["sample"]].set_axis(cell_type.samples.index)

    return values_of


def _embedding(reopened: Reopened, settings: InteractSettings, in_run: CellLabels) -> State:
    assert reopened.inputs.labelled_cells is not None
    cells, name = reopened.inputs.labelled_cells[0], settings.with_
    if name not in cells.embedding_names:
        of_table = reopened.study.covariates_of(pd.DataFrame(columns=["sample", "label", "donor"])).columns
        place = "the cells' obs and obsm, or the run's covariates (any other trait goes in a --traits table)"
        raise missing_name(name, "column", place, [*cells.embedding_names, *of_table, *cells.obs.columns])
    if settings.baseline is not None:
        raise InputError(f"--baseline names a level, and the embedding {name!r} has none. Leave it out.")
    values = cells.embedding(name, settings.axes or _USUAL_AXES)
    if values.shape[1] < (settings.axes or 1):
        raise InputError(f"--axes is {settings.axes}, and {name!r} has only {values.shape[1]}. Ask for fewer.")
    axis_names = [f"{name}_{number}" for number in range(1, values.shape[1] + 1)]
    return State(name, cells, values, axis_names, _kinds(in_run))


def _kinds(labels: CellLabels) -> np.ndarray:
    kind_of_sample = labels.samples.groupby(list(labels.samples.filter(["cell_type", "condition"]))).ngroup()
    return np.append(kind_of_sample, -1)[labels.sample_of_cell]
