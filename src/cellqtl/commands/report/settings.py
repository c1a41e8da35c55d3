"""The settings of `report`."""

from pathlib import Path

from cellqtl.settings.base import Group, Settings, option


class ReportSettings(Settings):
    """Write a finished run's report.html again."""

    folder: Path = option(Group.FILES, "the output folder of a finished run or map", metavar="DIR", positional=True)
    out: Path | None = option(Group.FILES, "the file to write (default: report.html in the run's folder)", None)
