"""`report`: a finished run's report.html."""

from pathlib import Path

from cellqtl.commands.report.settings import ReportSettings
from cellqtl.reporting.report_file import write_report
from cellqtl.results.files import REPORT
from cellqtl.results.locks import locked
from cellqtl.results.result import open_result
from cellqtl.running.session import Progress


def report(folder: Path | str | None = None, *, progress: Progress | None = None, **options: object) -> Path:
    """Write a finished run's report again, with a section for each analysis that has been added to its folder.

    Only the folder is read, and none of the run's inputs. The report is one HTML file that needs no network.

    Returns
    -------
    pathlib.Path
        The file that was written: `out`, or else `report.html` in the run's folder.
    """
    settings = ReportSettings.resolve(folder=folder, **options)
    open_result(settings.folder)  # refuses any other folder, before a lock is put in it
    if settings.out is not None:
        return write_report(settings.folder, settings.out)
    with locked(settings.folder):
        return write_report(settings.folder, settings.folder / REPORT)
