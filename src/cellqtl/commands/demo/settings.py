"""The settings of `demo`."""

from pathlib import Path

from cellqtl.settings.base import Group, WorkSettings, option


class DemoSettings(WorkSettings):
    """Simulate a small cohort with planted eQTLs, map it, and count what was found."""

    out: Path = option(Group.FILES, "the output folder", Path("cellqtl-demo"), metavar="DIR")
