"""The settings of `sweep`."""

from typing import Literal

from cellqtl.errors import InputError
from cellqtl.settings.base import Group, PathOrData, PathsOrData, option
from cellqtl.settings.mapping import MapSettings, RunSettings


class SweepSettings(MapSettings, RunSettings):
    """Count eGenes against the number of factors, from the inputs of `run` or of `map`."""

    cells: PathsOrData = option(Group.FILES, "raw counts, as for run", None, several=True)
    donor: str = option(Group.CELLS, "with --cells: the column that names the donor", "donor", metavar="COLUMN")
    phenotypes: PathOrData = option(Group.FILES, "genes by samples, as for map", None)
    n_factors: Literal["greedy"] = option(Group.FACTORS, "a sweep tries every number", "greedy")

    def refuse_conflicts(self) -> None:
        super().refuse_conflicts()
        if self.only_genes is not None:
            raise InputError("A sweep chooses the number of factors for all genes. Leave --only-genes out.")
