"""`report`: a finished run's report.html."""

from pathlib import Path
from typing import Any

from cellqtl.commands.report.settings import ReportSettings
from cellqtl.reporting.report_file import write_report
from cellqtl.results.folder import REPORT, locked
from cellqtl.results.result import open_result
from cellqtl.running.session import Progress


def report(folder: Path | str | None = None, *, progress: Progress | None = None, **options: Any) -> Path:
    """Write a run's report again, from its folder alone, and return its path. The keywords are the command's flags."""
    settings = ReportSettings.resolve(folder=folder, **options)
    open_result(settings.folder)
    if settings.out is not None:
        return write_report(settings.folder, settings.out)
    with locked(settings.folder):
        return write_report(settings.folder, settings.folder / REPORT)
