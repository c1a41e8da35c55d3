"""The settings of `merge`."""

from pathlib import Path

from cellqtl.settings.base import THREADS, Group, Settings, option


class MergeSettings(Settings):
    """Join the shards of a run or map, and correct over all of their genes."""

    folder: Path = option(Group.FILES, "the shards' output folder", metavar="DIR", positional=True)
    threads: int = THREADS
