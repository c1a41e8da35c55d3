"""The settings of `cache`."""

from pathlib import Path

from cellqtl.settings.base import Group, Settings, option
from cellqtl.settings.mapping import CACHE_HELP


class CacheSettings(Settings):
    """Show the cache of converted genotypes, summed cells and data for plots, or empty it."""

    cache: Path | None = option(Group.RUNNING, CACHE_HELP, None, metavar="DIR")
    clear: bool = option(Group.RUNNING, "remove all that the cache holds", False)
