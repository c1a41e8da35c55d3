"""The settings of `compare`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, computed_field

from cellqtl.errors import InputError
from cellqtl.settings.base import Group, as_list, as_paths, flag_of, option
from cellqtl.settings.mapping import RunSettings

Paper = Literal[
    "aggregation", "models", "cell-models", "covariates", "sampling", "corrections", "stepwise", "pca-peer", "all"
]
_OF_RUNNING = ("out", "overwrite", "threads", "cache")
_OF_REAL_DATA = ("genotypes", "genes", "samples", "covariates", "cell_table", "truth")


def _as_axes(value: Any) -> Any:
    """`["n-factors=5,15"]` from the command line, or `{"n_factors": [5, 15]}` from Python or a settings file."""
    if isinstance(value, dict):
        given = [
            (name, list(some) if isinstance(some, list | tuple | range) else [some]) for name, some in value.items()
        ]
    else:
        parts = [str(axis).partition("=") for axis in as_list(value)]
        given = [(name, [text.strip() for text in values.split(",")]) for name, _, values in parts]
    axes: dict[str, list[Any]] = {}
    for name, values in given:
        name = str(name).strip().lstrip("-").replace("-", "_")
        if name in axes or not values or "" in values or len(set(map(str, values))) < len(values):
            raise ValueError(f"each setting once, as NAME=A,B with distinct values, which {name!r} is not")
        axes[name] = values
    return axes


_Axes = Annotated[dict[str, list[Any]], BeforeValidator(_as_axes)]


class CompareSettings(RunSettings):
    """Run a grid of workflows on real or simulated data."""

    cells: Annotated[Any, BeforeValidator(as_paths)] = option(
        Group.FILES, "raw counts, as for run (default: simulate cohorts)", None, several=True
    )
    genotypes: Annotated[list[Path], BeforeValidator(as_list)] = option(Group.FILES, "with --cells: as for run", [])
    donor: str = option(Group.CELLS, "the cells' column that names the donor", "donor", metavar="COLUMN")
    truth: Path | None = option(Group.FILES, "with --cells: the true eQTLs, as `cellqtl simulate` writes them", None)
    vary: _Axes = option(
        Group.FILES,
        "settings of run, to try in every combination: aggregate=sum,mean n-factors=5,15",
        default_factory=dict,
        metavar="NAME=A,B",
        several=True,
    )
    workflows: Path | dict[str, dict[str, Any]] | None = option(
        Group.FILES, "a TOML file with a [table] of run's settings for each named workflow", None
    )
    design: _Axes = option(
        Group.FILES,
        "settings of simulate, to try in every combination: technology=10x n-donors=50,200",
        default_factory=dict,
        metavar="NAME=A,B",
        several=True,
    )
    replicates: int = option(Group.FILES, "simulated cohorts of each design", 10, ge=1, metavar="N")
    paper: Paper | None = option(
        Group.FILES, "a comparison from Cuomo et al. 2021 or Xue et al. 2023, on simulated cohorts", None
    )

    @computed_field  # type: ignore[prop-decorator]
    @property
    def flags(self) -> list[str]:
        """Run's settings that were given. Even at its default value, a flag overrides the workflows' presets."""
        return sorted(self.model_fields_set.intersection(RunSettings.model_fields) - set(_OF_RUNNING))

    def refuse_conflicts(self) -> None:
        """Conflicts among run's settings are looked for in each workflow."""
        given = self.model_fields_set
        if self.cells is None:
            for name in sorted(given.intersection(_OF_REAL_DATA)):
                raise InputError(f"{flag_of(name)} goes with --cells. Give both, or neither to simulate cohorts.")
        else:
            for name in sorted(given & {"design", "replicates", "paper"}):
                raise InputError(f"{flag_of(name)} is for simulated cohorts. Leave out either it or --cells.")
        if self.paper:
            for name in sorted(given & {"workflows", "preset"}):
                raise InputError(f"--paper has its own workflows. Leave out {flag_of(name)}.")
