"""The settings of `run`."""

from cellqtl.settings.cluster import SpreadSettings
from cellqtl.settings.mapping import RunSettings


class SpreadRunSettings(RunSettings, SpreadSettings):
    __doc__ = RunSettings.__doc__
