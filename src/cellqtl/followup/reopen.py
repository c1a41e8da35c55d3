"""A finished run's models, made again from its inputs, since its folder holds no individual's data."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cellqtl.errors import InputError, examples
from cellqtl.models.cell_type import CellType, PreparedCellType
from cellqtl.models.model import with_model
from cellqtl.models.prepare import prepare_cell_type
from cellqtl.results.first_format import donors_by_cell_type
from cellqtl.results.record import Fingerprint
from cellqtl.results.result import Result, has_first_format
from cellqtl.running.locations import locate
from cellqtl.running.session import Session
from cellqtl.samples.expression import Expression
from cellqtl.settings.base import as_list, flag_of
from cellqtl.settings.mapping import class_of_settings
from cellqtl.settings.reopening import INPUTS, ReopeningSettings
from cellqtl.study.inputs import open_inputs
from cellqtl.study.join import Inputs, Study
from cellqtl.study.only_genes import NOT_SELECTED, unselected_genes

if TYPE_CHECKING:
    from cellqtl.samples.cell_labels import Regrouping

_WITHOUT_REFERENCE = {"fdr_method": "bh", "reference": [], "reference_columns": [], "reference_cell_types": []}
"""The models do not depend on the correction over genes, so the reference that guided it need not exist any more."""


@dataclass(frozen=True)
class Reopened:
    """A finished run, with its inputs open."""

    run: Result
    inputs: Inputs
    regrouping: "Regrouping | None" = None
    """If the samples are not the run's: how they differ."""

    @property
    def study(self) -> Study:
        """What all cell types share. Its settings are the run's, but for the threads and the output folder."""
        return self.inputs.study

    def regrouped(self, regrouping: "Regrouping") -> "Reopened":
        """A run of cells with other samples. Their models have the run's settings and numbers of factors."""
        from cellqtl.study import from_cells  # its readers take long to import

        return Reopened(self.run, from_cells.regrouped_inputs(self.study, regrouping), regrouping)

    def require_same_inputs(self, session: Session, *, takes_new_columns: bool = False) -> None:
        """Refuse input files whose content is not what the run read. Data in memory cannot be compared.

        With `takes_new_columns`, the cells' files may have changed as long as they still give the run's models.
        """
        for setting in self.inputs.files:
            try:
                require_same_content(self.run, setting, session.fingerprints.get(setting, []))
            except InputError:
                if not (takes_new_columns and setting == "cells" and self._gives_same_models(session)):
                    raise

    def _gives_same_models(self, session: Session) -> bool:
        mapped = {name for name, record in self.run.record["cell_types"].items() if "not_mapped" not in record}
        try:
            return {cell_type.name for cell_type, _ in self.cell_types(session)} == mapped
        except InputError:
            return False

    def cell_types(
        self, session: Session, only: Collection[str] | None = None
    ) -> Iterator[tuple[CellType, Expression]]:
        """Each mapped cell type with its model and its expression. One is in memory at a time."""
        if only is not None and not only:
            return
        self.study.load_genotypes()
        # What reading the cells adds to the record is in the run's already, so the analysis discards it.
        for expression in self.inputs.expressions(replace(session, record={})):
            name = expression.cell_type
            is_wanted = only is None or name in only
            if is_wanted and "not_mapped" not in self.run.record["cell_types"].get(name, {}):
                task = f"Modelling {name}"
                session.progress(task, 0)
                cell_type = self._regrouped_model(expression) if self.regrouping else self._model_as_mapped(expression)
                session.progress(task, 1)
                if cell_type:
                    yield cell_type, expression

    def cell_types_of(
        self, session: Session, genes: pd.DataFrame
    ) -> Iterator[tuple[CellType, Expression, pd.DataFrame]]:
        """The cell types that have any of these rows of the run's genes, each with its expression and its rows."""
        for cell_type, expression in self.cell_types(session, only=set(genes["cell_type"])):
            yield cell_type, expression, genes[genes["cell_type"] == cell_type.name]

    def _model_as_mapped(self, expression: Expression) -> CellType:
        """The cell type's model, with the choices that the run recorded. Checksums show that it is the run's."""
        record = self.run.record["cell_types"].get(expression.cell_type)
        prepared = prepare_cell_type(expression, self.study)
        if not record or not isinstance(prepared, PreparedCellType):
            raise self._different_model(expression.cell_type)
        if record["n_factors"] > prepared.fixed_effects.n_factors:
            raise self._different_model(expression.cell_type)
        if "independent_share" in record:
            prepared.record["independent_share"] = record["independent_share"]
        if has_first_format(self.run):
            # First format: allele frequencies are those of the largest cell type, as in that run's exports.
            prepared.frequency_donors = next(iter(donors_by_cell_type(self.run).values()), None)
        cell_type = with_model(prepared, self.study, record["n_factors"])
        checksums = cell_type.record["checksums"][: len(record["checksums"])]  # earlier versions recorded fewer
        if not np.allclose(checksums, record["checksums"], rtol=1e-6):
            raise self._different_model(expression.cell_type)
        cell_type.mark(unselected_genes(self.study), NOT_SELECTED)
        return cell_type

    def _regrouped_model(self, expression: Expression) -> CellType | None:
        """None if the new samples are too few to be modelled."""
        assert self.regrouping is not None
        prepared = prepare_cell_type(expression, self.study)
        if not isinstance(prepared, PreparedCellType):
            return None
        records = [self.run.record["cell_types"][name] for name in self.regrouping.pooled or [prepared.name]]
        n_factors = min(max(record.get("n_factors", 0) for record in records), prepared.fixed_effects.n_factors)
        cell_type = with_model(prepared, self.study, n_factors)
        cell_type.mark(unselected_genes(self.study), NOT_SELECTED)
        return cell_type

    def _different_model(self, cell_type: str) -> InputError:
        fact = f"The model of {cell_type!r} is not the one in {self.run.folder}"
        if not all(file["sha256"] for files in self.run.record["inputs"].values() for file in files):
            return InputError(f"{fact}: the data in memory or cellqtl have changed. Give the same data, or map again.")
        return InputError(
            f"{fact}, although the inputs are the same. That folder was made by cellqtl {self.run.record['version']}, "
            "which read or modelled them differently. Map again, and analyse the new result."
        )


def reopen(run: Result, settings: ReopeningSettings) -> Reopened:
    """Find and open a run's inputs. Nothing slow is done yet."""
    options = {**run.record["settings"], **present_inputs(run, settings), **_WITHOUT_REFERENCE}
    options |= {"out": settings.out, "threads": settings.threads, "cache": settings.cache}
    if options.get("kinship") == "auto" and run.record["kinship"] == "genotypes" and "sparse_kinship" not in run.record:
        options["kinship"] = "full"  # the checksums would not show another form of kinship
    if has_first_format(run) and "cells" in run.record:
        # First format: the search for counts had other rules, so name the matrices that it found.
        found_in = run.record["cells"].get("counts", "").split(", ")
        matrices = [name for name in found_in if re.fullmatch("X|raw/X|layers/.+", name)]
        options["layer"] = options["layer"] or ", ".join(matrices) or None
    as_mapped = class_of_settings(options).resolve(**options)
    if has_first_format(run):
        as_mapped = as_mapped.in_first_format()
    return Reopened(run, open_inputs(as_mapped))


def require_same_content(run: Result, setting: str, files: list[Fingerprint]) -> None:
    """Refuse the files of one setting if their content is not what the run read."""
    then = [file["sha256"] for file in run.record["inputs"].get(setting, [])]
    now = [file["sha256"] for file in files]
    if None not in then + now and sorted(then, key=str) != sorted(now, key=str):
        raise InputError(
            f"The content of {flag_of(setting)} has changed since {run.folder} was made. Give the files that the run "
            "read, or map again."
        )


def present_inputs(run: Result, settings: ReopeningSettings, which: Sequence[str] = INPUTS) -> dict[str, object]:
    """The run's inputs, by setting: what the user gives now, or else the run's files where they are found."""
    inputs: dict[str, object] = {}
    for setting in which:
        given, was_read = getattr(settings, setting), setting in run.record["inputs"]
        if given is None or (isinstance(given, list) and not given):
            if was_read:
                inputs[setting] = _find(setting, run)
        elif was_read and run.record["settings"].get(setting):
            inputs[setting] = given
        else:
            raise InputError(
                f"{run.folder} was made without {flag_of(setting)}. Here that flag only says where the run's file has "
                "moved. Leave it out, or map again with it."
            )
    if lost := [setting for setting, paths in inputs.items() if paths is None]:
        flags = ", ".join(f"{flag_of(setting)} ({examples(_file_names(setting, run))})" for setting in lost)
        raise InputError(
            f"Cannot find inputs of {run.folder}. They or that folder may have moved, or their directories cannot be "
            f"searched. Name them with {flags}."
        )
    return inputs


def _find(setting: str, run: Result) -> Path | list[Path] | None:
    """Where the files of one of the run's settings are now. None if any is lost."""
    files = run.record["inputs"][setting]
    if not files:
        return []
    if not all(file["path"] for file in files):
        raise InputError(f"{run.folder} was made from data in memory. Give it again, as {flag_of(setting)}.")
    paths = locate(setting, run.folder, run.record)
    takes_several = isinstance(run.record["settings"][setting], list)
    return paths if paths is None or takes_several else paths[0]


def _file_names(setting: str, run: Result) -> list[str]:
    return [Path(str(path)).name for path in as_list(run.record["settings"][setting])]
