"""The settings of `check`."""

from pathlib import Path

from cellqtl.settings.base import Group, option
from cellqtl.settings.mapping import RunSettings


class CheckSettings(RunSettings):
    """Report what `run` would match, drop and need, without running it."""

    out: Path = option(Group.FILES, "the output folder, to compare with its free space", Path("results"), metavar="DIR")
