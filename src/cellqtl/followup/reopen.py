"""A finished run's models, made again from its inputs, since its folder holds no individual's data."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from cellqtl.errors import InputError, examples
from cellqtl.models.cell_type import CellType, PreparedCellType
from cellqtl.models.model import with_model
from cellqtl.models.prepare import prepare_cell_type
from cellqtl.results.first_format import donors_by_cell_type
from cellqtl.results.result import Result, has_first_format
from cellqtl.running.locations import locate
from cellqtl.running.session import Session
from cellqtl.settings.base import as_list, flag_of
from cellqtl.settings.mapping import MapSettings, RunSettings
from cellqtl.settings.reopening import INPUTS, ReopeningSettings
from cellqtl.study import from_cells, from_table
from cellqtl.study.join import Expression, Inputs, Study
from cellqtl.study.only_genes import NOT_SELECTED, unselected_genes

_FROM_CELLS: tuple[Any, Any] = RunSettings, from_cells.open_inputs
_FROM_TABLE: tuple[Any, Any] = MapSettings, from_table.open_inputs


@dataclass(frozen=True)
class Reopened:
    run: Result
    inputs: Inputs

    @property
    def study(self) -> Study:
        """With the run's own settings."""
        return self.inputs.study

    def cell_types(
        self, session: Session, only: Collection[str] | None = None
    ) -> Iterator[tuple[CellType, Expression]]:
        """Those that were mapped, one at a time and with their models. Stops if an input is not the run's."""
        for name in self.inputs.files:
            then, now = (
                [file["sha256"] for file in side.get(name, [])]
                for side in (self.run.record["inputs"], session.fingerprints)
            )
            if None not in then + now and sorted(then) != sorted(now):
                raise InputError(
                    f"{flag_of(name)} has changed since {self.run.folder} was made. Give its files, or map again."
                )
        if only is not None and not only:
            return
        self.study.load_genotypes()
        for expression in self.inputs.expressions(replace(session, record={})):
            record = self.run.record["cell_types"].get(expression.cell_type, {})
            if "not_mapped" in record or (only is not None and expression.cell_type not in only):
                continue
            prepared = prepare_cell_type(expression, self.study)
            if (
                record
                and isinstance(prepared, PreparedCellType)
                and record["n_factors"] <= prepared.fixed_effects.n_factors
            ):
                prepared.record |= {name: record[name] for name in record.keys() & {"independent_share"}}
                if has_first_format(self.run):
                    prepared.record["frequency_donors"] = next(iter(donors_by_cell_type(self.run).values()), [])
                cell_type = with_model(prepared, self.study, record["n_factors"])
                if np.allclose(cell_type.record["checksums"], record["checksums"], rtol=1e-6):
                    cell_type.mark(unselected_genes(self.study), NOT_SELECTED)
                    yield cell_type, expression
                    continue
            raise self._other_model(expression.cell_type)

    def _other_model(self, cell_type: str) -> InputError:
        fact = f"The model of {cell_type!r} is not the one in {self.run.folder}"
        if not all(file["sha256"] for files in self.run.record["inputs"].values() for file in files):
            return InputError(f"{fact}: the data in memory or cellqtl have changed. Give the same data, or map again.")
        return InputError(
            f"{fact}, although the inputs are the same: cellqtl now reads or models them otherwise than version "
            f"{self.run.record['version']} did when it made that folder. Map again, and analyse the new result."
        )


def reopen(run: Result, settings: ReopeningSettings) -> Reopened:
    """Find and open a run's inputs. Nothing slow is done yet."""
    options = dict(run.record["settings"])
    lost = []
    for name in INPUTS:
        if (given := getattr(settings, name)) is not None and not (isinstance(given, list) and not given):
            if name not in run.record["inputs"] or not options.get(name):
                raise InputError(f"{run.folder} was made without {flag_of(name)}. These flags only name moved files.")
            options[name] = given
        elif name in run.record["inputs"]:
            if (paths := _where_it_is(name, run)) is None:
                lost.append(name)
            options[name] = paths
    if lost:
        raise _not_found(lost, run)
    options |= {"out": settings.out, "threads": settings.threads, "cache": settings.cache, "fdr_method": "bh"}
    options |= {"reference": [], "reference_columns": [], "reference_cell_types": []}
    recorded = run.record.get("cells", {}).get("counts", "").split(", ")
    if has_first_format(run) and (places := [place for place in recorded if re.fullmatch("X|raw/X|layers/.+", place)]):
        options["layer"] = options["layer"] or ", ".join(places)  # today's search may settle on other matrices
    kind, open_inputs = _FROM_CELLS if "cells" in options else _FROM_TABLE
    as_mapped = kind.resolve(**options)
    return Reopened(run, open_inputs(as_mapped.in_first_format() if has_first_format(run) else as_mapped))


def _where_it_is(name: str, run: Result) -> Path | list[Path] | None:
    files = run.record["inputs"][name]
    if not all(file["path"] for file in files):
        raise InputError(f"{run.folder} was made from data in memory. Give it again, as {flag_of(name)}.")
    typed = run.record["settings"][name]
    if not files:
        return []
    paths = locate(name, run.folder, run.record)
    return paths if paths is None or isinstance(typed, list) else paths[0]


def _not_found(settings: list[str], run: Result) -> InputError:
    files = {flag_of(name): [Path(path).name for path in as_list(run.record["settings"][name])] for name in settings}
    listed = ", ".join(f"{flag} ({examples(names)})" for flag, names in files.items())
    return InputError(
        f"Cannot find inputs of {run.folder}. They or that folder may have moved, or their directories cannot be "
        f"searched. Name them with {listed}."
    )
