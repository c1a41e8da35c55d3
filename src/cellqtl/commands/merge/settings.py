"""The settings of `merge`."""

from pathlib import Path

from cellqtl.settings.base import Group, Settings, option
from cellqtl.settings.limits import available_cores


class MergeSettings(Settings):
    """Join the shards of a run or map, and correct over all of their genes."""

    folder: Path = option(Group.FILES, "the shards' output folder", metavar="DIR", positional=True)
    threads: int = option(
        Group.RUNNING, "threads (default: the cores that this process may use)", default_factory=available_cores, ge=1
    )
