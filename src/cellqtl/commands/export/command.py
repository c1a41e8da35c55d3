"""`export`: a finished run in another tool's layout."""

from pathlib import Path

from cellqtl.commands.export.catalogue import write_catalogue
from cellqtl.commands.export.context import ExportContext
from cellqtl.commands.export.mashr import write_mashr
from cellqtl.commands.export.settings import ExportSettings
from cellqtl.commands.export.tensorqtl import write_tensorqtl
from cellqtl.errors import InputError
from cellqtl.followup.analysis import Analysis
from cellqtl.followup.outcome import FollowUp
from cellqtl.results.files import plain_names
from cellqtl.results.first_format import SafePairs
from cellqtl.results.record import Record
from cellqtl.running.session import Progress, Session

_WRITERS = {"tensorqtl": write_tensorqtl, "eqtl-catalogue": write_catalogue, "mashr": write_mashr}


def export(folder: Path | str | None = None, *, progress: Progress | None = None, **options: object) -> Path:
    """Write a finished run's results in another tool's layout.

    `tensorqtl` gives the files of that tool's modes `cis` and `cis_nominal`. `eqtl-catalogue` gives all pairs, sorted
    by position and indexed for tabix. `mashr` gives matrices of effects and standard errors, pairs by cell types.
    Nothing is tested again, and only the run's folder is read.

    Returns
    -------
    pathlib.Path
        The new folder, `export-FORMAT`.
    """
    analysis = Export(ExportSettings.resolve(folder=folder, **options))
    return analysis.launch(progress, returning=FollowUp).folder / analysis.name


class ExportRecord(Record):
    """`export-FORMAT.json`."""

    file_names: dict[str, str]
    """For each cell type that has pairs, the start of its files' names."""


class Export(Analysis[ExportSettings, ExportRecord]):
    def __init__(self, settings: ExportSettings) -> None:
        super().__init__(settings)
        self.name = f"export-{settings.format}"  # each format has a folder and a record, so they can lie side by side
        self.cell_types = [name for name, cell_type in self.run.record["cell_types"].items() if cell_type["n_pairs"]]
        if not self.cell_types:
            raise InputError(f"No gene was tested in {self.run.folder}, so there is nothing to export.")

    @property
    def outputs(self) -> list[str]:
        return [self.name]

    def work(self, session: Session) -> None:
        folder, file_stems = session.folder.staged / self.name, plain_names(self.cell_types)
        folder.mkdir(parents=True, exist_ok=True)
        with session.stage("writing"):
            context = ExportContext(self.run, self.settings, SafePairs(self.run), file_stems, folder, session.progress)
            _WRITERS[self.settings.format](context)
        self.record["file_names"] = file_stems
