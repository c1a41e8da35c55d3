"""The settings of analyses that need a finished run's inputs again."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from cellqtl.settings.base import FollowUpSettings, Group, PathOrData, as_list, as_paths, option

_MOVED = "if the run's have moved"
INPUTS = ("cells", "cell_table", "phenotypes", "genotypes", "genes", "samples", "covariates", "kinship")


class ReopeningSettings(FollowUpSettings):
    cells: Annotated[Any, BeforeValidator(as_paths)] = option(Group.MOVED, _MOVED, None, several=True)
    cell_table: Annotated[list[Path], BeforeValidator(as_list)] = option(Group.MOVED, _MOVED, [])
    phenotypes: PathOrData = option(Group.MOVED, _MOVED, None)
    genotypes: Annotated[list[Path], BeforeValidator(as_list)] = option(Group.MOVED, _MOVED, [])
    genes: Path | None = option(Group.MOVED, _MOVED, None)
    samples: Path | None = option(Group.MOVED, _MOVED, None)
    covariates: Path | None = option(Group.MOVED, _MOVED, None)
    kinship: Path | None = option(Group.MOVED, _MOVED, None)
    cache: Path | None = option(Group.RUNNING, "where converted genotypes are kept", None, metavar="DIR")
