"""`Analysis`: the driver of every command that adds to a finished run.

An analysis states what it needs of the run, and its work. The driver opens the run, refuses one that does not suit,
claims the output folder, resumes or skips finished work, and publishes the tables with their record.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Generic, TypeVar, cast

import pandas as pd

from cellqtl.errors import InputError
from cellqtl.followup.borrowed import active_genes, find_sharing_table
from cellqtl.followup.outcome import RecordType
from cellqtl.registry import COMMANDS
from cellqtl.results.lineage import BORROWED_CALLS
from cellqtl.results.record import CellTypeRecord, read_record
from cellqtl.results.result import Result, open_result
from cellqtl.results.tables import GENES
from cellqtl.running.session import InputFiles, Launch, Progress, Session
from cellqtl.settings.base import EGeneSettings, FollowUpSettings
from cellqtl.settings.models import MODELS, Model
from cellqtl.settings.reopening import ReopeningSettings

if TYPE_CHECKING:
    from cellqtl.followup.reopen import Reopened

SettingsType = TypeVar("SettingsType", bound=FollowUpSettings)
ReopeningSettingsType = TypeVar("ReopeningSettingsType", bound=ReopeningSettings)
Outcome = TypeVar("Outcome")


class Analysis(ABC, Generic[SettingsType, RecordType]):
    """An analysis of what a run's folder holds. Creating it opens the run."""

    name: str
    """The command. The record is named after it, and its row of the registry leads to its tables."""
    needs_of_model: ClassVar[str] = ""
    """If `suits` refuses some models: the reason, as a sentence."""

    def __init__(self, settings: SettingsType) -> None:
        self.settings = settings
        self.run = open_result(settings.folder)
        self.record = cast(RecordType, {})
        """The analysis's own keys of its record, which `work` fills in. The driver adds those of every `Record`."""
        if not self.suits(self.run.model):
            suitable = ", ".join(name for name, model in MODELS.items() if self.suits(model))
            raise InputError(
                f"{self.run.folder} was mapped with --model {self.run.model.name}. {self.needs_of_model} "
                f"Map again with one of: {suitable}."
            )
        self.sharing_file: Path | None = None
        """Under `--borrowed`, the `sharing.tsv` whose calls the analysis starts from."""
        if isinstance(settings, EGeneSettings) and settings.borrowed:
            self.sharing_file = find_sharing_table(self.run, settings.out)

    @cached_property
    def calls(self) -> pd.DataFrame:
        """The rows of `genes.tsv` to start from: those with `is_egene` or, under `--borrowed`, the `active_genes`.

        `beta` is positive where the allele raises expression, so a model of the extra zeros has its sign turned.
        """
        calls = active_genes(self.run, self.sharing_file) if self.sharing_file else self.run.genes.query("is_egene")
        return calls.assign(beta=-calls["beta"]) if self.run.settings.zinb_part == "zeros" else calls

    def suits(self, model: Model) -> bool:
        """Whether a run with this model can be analysed."""
        return True

    def check_run(self) -> None:
        """Raise an `InputError` if the run cannot be analysed for another reason than its model."""

    def open_inputs(self) -> InputFiles:
        """Open and check what else is read, without doing anything slow, and return its files by setting.

        Their content decides whether a result that is already in the folder is this one.
        """
        return {}

    @abstractmethod
    def work(self, session: Session) -> None:
        """Write the tables to `session.folder.staged`, and put what else is to be kept in `self.record`."""

    @property
    def outputs(self) -> list[str]:
        """The files and folders that `work` writes."""
        return [table.file for table in COMMANDS[self.name].tables]

    def launch(self, progress: Progress | None, *, returning: Callable[[Path, RecordType], Outcome]) -> Outcome:
        """Do the analysis, unless the folder has its result already. `returning` is the class of its outcome."""
        with Launch(self.name, self.settings, progress) as launch:
            self.check_run()
            launch.write(self._start_work, inputs=self._all_inputs(), outputs=self.outputs)
        record = cast(RecordType, read_record(self.settings.out / f"{self.name}.json"))
        return returning(self.settings.out, record)

    def _all_inputs(self) -> InputFiles:
        # The run's record is left out, since its timings differ when the same run is made again.
        borrowed = {BORROWED_CALLS: [self.sharing_file]} if self.sharing_file else {}
        return {**self.open_inputs(), "run": [self.run.folder / GENES.file], **borrowed}

    def _start_work(self, session: Session) -> Mapping[str, object]:
        self.work(session)
        return self.record


class ReopeningAnalysis(Analysis[ReopeningSettingsType, RecordType]):
    """An analysis that needs donors' expression or genotypes, and so makes the run's models again from its inputs."""

    reopened: "Reopened"
    """Set before `open_inputs` is called."""
    takes_new_columns: ClassVar[bool] = False
    """Whether it reads columns that may have been added to the cells since the run."""

    @property
    def needs_permutations(self) -> bool:
        """Whether a run that was mapped with `--permutations 0` is refused."""
        return False

    def _all_inputs(self) -> InputFiles:
        if self.needs_permutations and not self.run.settings.permutations:
            raise InputError(
                f"`{self.name}` needs permutations, and {self.run.folder} has none. Map without --permutations 0."
            )
        # Imported here, since the models take half a second to load, and other analyses do not need them.
        from cellqtl.followup.reopen import reopen

        self.reopened = self._as_mapped = reopen(self.run, self.settings)
        return {**self.reopened.inputs.files, **super()._all_inputs()}

    def _start_work(self, session: Session) -> Mapping[str, object]:
        self._as_mapped.require_same_inputs(session, takes_new_columns=self.takes_new_columns)
        return super()._start_work(session)


def mapped_cell_types(run: Result) -> dict[str, CellTypeRecord]:
    """The records of the run's cell types, without those that could not be mapped."""
    return {name: record for name, record in run.record["cell_types"].items() if "not_mapped" not in record}


def require_donor_effect(run: Result, *, consequence: str) -> None:
    """Refuse a run whose model takes several samples of one donor to be independent."""
    for name, record in mapped_cell_types(run).items():
        if record["n_samples"] > record["n_donors"] and not run.model.is_mixed:
            raise InputError(
                f"In {run.folder}, {name!r} has repeated donors, but --model {run.model.name} takes its samples to be "
                f"independent. {consequence} Map again with --model lmm."
            )
