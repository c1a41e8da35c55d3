"""Opens a study's inputs, whether its expression comes from cells or from a table."""

from cellqtl.settings.mapping import MappingSettings, MapSettings, RunSettings
from cellqtl.study import from_table
from cellqtl.study.join import Inputs


def open_inputs(settings: MappingSettings) -> Inputs:
    """Open and check the inputs that the settings name. Nothing slow is done yet."""
    if isinstance(settings, RunSettings) and settings.cells is not None:
        from cellqtl.study import from_cells  # its readers take long to import, and a table does not need them

        return from_cells.open_inputs(settings)
    assert isinstance(settings, MapSettings)
    return from_table.open_inputs(settings)
