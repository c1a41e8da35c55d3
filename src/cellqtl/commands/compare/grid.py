"""From the settings of `compare` to the list of what is to be run."""

import tomllib
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from cellqtl.commands.compare.papers import COMMON, PAPERS, Named
from cellqtl.commands.compare.settings import CompareSettings
from cellqtl.commands.simulate.settings import SimulateSettings
from cellqtl.errors import InputError, missing_name
from cellqtl.settings.base import as_list, flag_of
from cellqtl.settings.mapping import RunSettings
from cellqtl.settings.reopening import INPUTS

_SAME_FOR_ALL = {"out", "overwrite", "threads", "cache", "cells", "cell_table", "layer", "genotypes"}
_FILES = {*INPUTS, "reference", "like", "thin"}


@dataclass(frozen=True)
class Entry:
    """One workflow on one design."""

    labels: dict[str, Any]
    """Its columns of the table: `comparison`, `design`, `workflow`, and each setting that varies."""
    design: dict[str, Any]
    """Keywords of `simulate`."""
    options: dict[str, Any]
    """Keywords of `run`."""


def build_grid(settings: CompareSettings) -> list[Entry]:
    """A workflow's own settings override the flags, and `--vary` overrides both."""
    flags = {name: getattr(settings, name) for name in settings.flags}
    if settings.paper:
        flags = COMMON | flags
        comparisons = {name: make() for name, make in PAPERS.items() if settings.paper in (name, "all")}
    else:
        comparisons = {"grid": ({"": {}}, _named_workflows(settings.workflows))}
    _require_design_settings(settings.design)
    entries = []
    for comparison, (designs, workflows) in comparisons.items():
        for (design, cohort), sizes, (workflow, own), varied in product(
            designs.items(), _combinations(settings.design), workflows.items(), _combinations(settings.vary)
        ):
            _require_workflow_settings(own | varied, settings)
            if settings.paper:
                _require_untouched(own, flags | varied)
            changing = {name: value for name, value in sizes.items() if len(settings.design[name]) > 1}
            changing, shown = _as_shown(changing, settings.design), _as_shown(varied, settings.vary)
            labels = {
                "comparison": comparison,
                "design": _name(design, changing) or ("simulated" if settings.cells is None else "given"),
                "workflow": _name(workflow, shown) or "as given",
            }
            labels |= changing | shown
            entries.append(Entry(labels, cohort | sizes, flags | own | varied))
    return entries


def _combinations(axes: dict[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def _as_shown(values: dict[str, Any], axes: dict[str, list[Any]]) -> dict[str, str]:
    """The tables get shared, so a file goes by its name, with its place in the axis if others have that name too."""
    shown = {name: str(value) for name, value in values.items()}
    for name in shown.keys() & _FILES:
        names = ["+".join(Path(path).name for path in as_list(value or [])) or "None" for value in axes[name]]
        place = axes[name].index(values[name])
        shown[name] = names[place] if names.count(names[place]) == 1 else f"{names[place]} ({place + 1})"
    return shown


def _name(stem: str, values: dict[str, Any]) -> str:
    return " ".join([stem, *(f"{name.replace('_', '-')}={value}" for name, value in values.items())]).strip()


def _named_workflows(source: Path | Named | None) -> Named:
    if source is None:
        return {"": {}}
    written: dict[str, Any]
    try:
        written = tomllib.loads(source.read_text(encoding="utf-8-sig")) if isinstance(source, Path) else source
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the workflows in {source}: {error}") from error
    loose = [name for name, table in written.items() if not isinstance(table, dict)]
    if loose or not written:
        fact = f"sets {loose[0]!r} outside any workflow" if loose else "names no workflow"
        raise InputError(f"--workflows {fact}. Begin each with a line such as [baseline], and put its settings below.")
    return {name: {key.replace("-", "_"): value for key, value in table.items()} for name, table in written.items()}


def _require_design_settings(design: dict[str, list[Any]]) -> None:
    allowed = [name for name in SimulateSettings.model_fields if name not in ("out", "overwrite", "threads", "seed")]
    for name in design:
        if name not in allowed:
            raise missing_name(name, "setting", "--design", allowed)


def _require_workflow_settings(own: dict[str, Any], settings: CompareSettings) -> None:
    for name in own:
        if name in _SAME_FOR_ALL:
            raise InputError(f"{flag_of(name)} is the same for every workflow. Give it as a flag of its own.")
        if name not in RunSettings.model_fields:
            if name in SimulateSettings.model_fields:
                raise InputError(f"{name!r} describes the simulated cohort, not a workflow. Give it in --design.")
            raise missing_name(name, "setting", "a workflow", RunSettings.model_fields)
    # These bring other settings with them, which would outlive their replacement.
    for name, brings in (
        ("preset", settings.preset),
        ("model", settings.model_traits.is_mixed and settings.model != "lmm"),
    ):
        if brings and name in own:
            raise InputError(
                f"{flag_of(name)} is given both as a flag and in a workflow. Give it in the workflows only."
            )


def _require_untouched(own: dict[str, Any], given: dict[str, Any]) -> None:
    for name in sorted(own.keys() & given.keys()):
        raise InputError(f"This --paper sets {flag_of(name)} itself. Leave it out, or write your own --workflows.")
