"""The settings of `compare`."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, computed_field

from cellqtl.errors import InputError
from cellqtl.settings.base import Group, Paths, PathsOrData, as_list, flag_of, option
from cellqtl.settings.mapping import RunSettings

Options = dict[str, object]
"""Keywords of `run` or of `simulate`."""
NamedOptions = dict[str, Options]
"""Workflows or designs, by name."""
Axes = dict[str, list[object]]
"""The values to try, by setting."""
Paper = Literal[
    "aggregation", "models", "cell-models", "covariates", "sampling", "corrections", "stepwise", "pca-peer", "all"
]
_ABOUT_RUNNING = ("out", "overwrite", "threads", "cache")
_NEEDING_CELLS = ("genotypes", "genes", "samples", "covariates", "cell_table", "truth")


def _parse_axis(text: object) -> tuple[str, list[str]]:
    name, _, values = str(text).partition("=")
    return name, [value.strip() for value in values.split(",")]


def _as_axes(given: object) -> Axes:
    """Read `["n-factors=5,15"]` from the command line, or `{"n_factors": [5, 15]}` from Python or a settings file."""
    axes: Axes = {}
    for name, values in given.items() if isinstance(given, dict) else map(_parse_axis, as_list(given)):
        name = str(name).strip().lstrip("-").replace("-", "_")
        values = values if isinstance(values, list | tuple | range) else [values]
        has_repeats = len(set(map(str, values))) < len(values)
        if name in axes or not values or "" in values or has_repeats:
            raise ValueError(f"each setting once, as NAME=A,B with distinct values, which {name!r} is not")
        axes[name] = list(values)
    return axes


class CompareSettings(RunSettings):
    """Run a grid of workflows on real or simulated data."""

    cells: PathsOrData = option(Group.FILES, "raw counts, as for run (default: simulate cohorts)", None, several=True)
    genotypes: Paths = option(Group.FILES, "with --cells: as for run", [])
    donor: str = option(Group.CELLS, "the cells' column that names the donor", "donor", metavar="COLUMN")
    truth: Path | None = option(Group.FILES, "with --cells: the true eQTLs, as `cellqtl simulate` writes them", None)
    vary: Annotated[Axes, BeforeValidator(_as_axes)] = option(
        Group.FILES,
        "settings of run, to try in every combination: aggregate=sum,mean n-factors=5,15",
        default_factory=dict,
        metavar="NAME=A,B",
        several=True,
    )
    workflows: Path | NamedOptions | None = option(
        Group.FILES, "a TOML file with a [table] of run's settings for each named workflow", None
    )
    design: Annotated[Axes, BeforeValidator(_as_axes)] = option(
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
        return sorted(self.model_fields_set.intersection(RunSettings.model_fields) - set(_ABOUT_RUNNING))

    @property
    def simulates(self) -> bool:
        return self.cells is None

    def refuse_conflicts(self) -> None:
        """Conflicts among run's settings are looked for in each workflow."""
        given = self.model_fields_set
        if self.simulates and (names := given.intersection(_NEEDING_CELLS)):
            raise InputError(f"{flag_of(min(names))} goes with --cells. Give both, or neither to simulate cohorts.")
        if not self.simulates and (names := given & {"design", "replicates", "paper"}):
            raise InputError(f"{flag_of(min(names))} is for simulated cohorts. Leave out either it or --cells.")
        if self.paper and (names := given & {"workflows", "preset"}):
            raise InputError(f"--paper has its own workflows. Leave out {flag_of(min(names))}.")
