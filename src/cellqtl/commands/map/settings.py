"""The settings of `map`."""

from cellqtl.settings.cluster import SpreadSettings
from cellqtl.settings.mapping import MapSettings


class SpreadMapSettings(MapSettings, SpreadSettings):
    __doc__ = MapSettings.__doc__
