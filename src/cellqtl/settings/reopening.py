"""The settings of analyses that need a finished run's inputs again."""

from pathlib import Path

from cellqtl.settings.base import FollowUpSettings, Group, PathOrData, Paths, PathsOrData, option

_MOVED = "where this input of the run is now, if it has moved"
INPUTS = ("cells", "cell_table", "phenotypes", "genotypes", "genes", "samples", "covariates", "kinship")
"""The settings that name a run's inputs."""


class ReopeningSettings(FollowUpSettings):
    cells: PathsOrData = option(Group.MOVED, _MOVED, None, several=True)
    cell_table: Paths = option(Group.MOVED, _MOVED, [])
    phenotypes: PathOrData = option(Group.MOVED, _MOVED, None)
    genotypes: Paths = option(Group.MOVED, _MOVED, [])
    genes: Path | None = option(Group.MOVED, _MOVED, None)
    samples: Path | None = option(Group.MOVED, _MOVED, None)
    covariates: Path | None = option(Group.MOVED, _MOVED, None)
    kinship: Path | None = option(Group.MOVED, _MOVED, None)
    cache: Path | None = option(
        Group.RUNNING, "where converted genotypes and summed cells are kept", None, metavar="DIR"
    )
