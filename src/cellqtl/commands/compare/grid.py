"""From the settings of `compare` to the list of what is to be run."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from cellqtl.commands.compare.papers import BULK, COMMON, PAPERS
from cellqtl.commands.compare.settings import Axes, CompareSettings, NamedOptions, Options
from cellqtl.commands.simulate.settings import SimulateSettings
from cellqtl.errors import InputError, missing_name
from cellqtl.settings.base import as_list, flag_of
from cellqtl.settings.mapping import RunSettings
from cellqtl.settings.reopening import INPUTS

_SAME_FOR_ALL = {"out", "overwrite", "threads", "cache", "cells", "cell_table", "layer", "genotypes"}
_NAMING_FILES = {*INPUTS, "reference", "like", "thin"}
_SIMULATED_COLUMNS = {"donor": "donor", "run": "run", "cell_type": "cell_type"}


@dataclass(frozen=True)
class Entry:
    """One workflow on one design."""

    labels: dict[str, str]
    """Its columns of the table: `comparison`, `design`, `workflow`, and each setting that varies."""
    design: Options
    """Keywords of `simulate`."""
    options: Options
    """Keywords of `run`."""

    @property
    def description(self) -> str:
        return f"the workflow {self.labels['workflow']!r} on the design {self.labels['design']!r}"

    def run_settings(
        self, settings: CompareSettings, simulated_files: Mapping[str, object] | None = None, bulk: Path | None = None
    ) -> RunSettings:
        """The workflow's settings. `bulk` is the folder in which a simulated cohort's bulk study is mapped."""
        options = settings.model_dump(include={"out", "threads", "cache", "donor"})
        options |= {**_SIMULATED_COLUMNS, **self.options, **simulated_files} if simulated_files else self.options
        for name, value in options.items():
            # Neither a flag nor TOML has another way to leave a setting empty.
            if isinstance(value, str) and value == "none" and RunSettings.model_fields[name].default in (None, []):
                options[name] = None
        if bulk and options.get("reference"):
            options["reference"] = [bulk if str(path) == BULK else path for path in as_list(options["reference"])]
        return RunSettings.resolve(**options)


def build_grid(settings: CompareSettings) -> list[Entry]:
    """Every workflow on every design. A named workflow's settings override the flags, and `--vary` overrides both."""
    flags = {name: getattr(settings, name) for name in settings.flags}
    if settings.paper:
        flags = COMMON | flags
        comparisons = {name: make() for name, make in PAPERS.items() if settings.paper in (name, "all")}
    else:
        comparisons = {"grid": ({"": {}}, _named_workflows(settings.workflows))}
    _require_design_settings(settings.design)
    varying_design = {name: values for name, values in settings.design.items() if len(values) > 1}
    entries = []
    for comparison, (designs, workflows) in comparisons.items():
        for design_name, design_values, workflow_name, varied in product(
            designs, _combinations(settings.design), workflows, _combinations(settings.vary)
        ):
            workflow = workflows[workflow_name]
            _require_workflow_settings(workflow | varied, settings)
            if settings.paper and (overridden := workflow.keys() & (flags | varied).keys()):
                flag = flag_of(min(overridden))
                raise InputError(f"This --paper sets {flag} itself. Leave it out, or write your own --workflows.")
            design_labels, workflow_labels = _labels(design_values, varying_design), _labels(varied, settings.vary)
            labels = {
                "comparison": comparison,
                "design": _full_name(design_name, design_labels) or ("simulated" if settings.simulates else "given"),
                "workflow": _full_name(workflow_name, workflow_labels) or "as given",
            }
            for name, label in (design_labels | workflow_labels).items():
                # The table's `cell_type` is the cell type, while the setting of that name is a column of the cells.
                labels["cell_type_column" if name == "cell_type" else name] = label
            entries.append(Entry(labels, designs[design_name] | design_values, flags | workflow | varied))
    return entries


def _combinations(axes: Axes) -> list[Options]:
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def _labels(values: Options, axes: Axes) -> dict[str, str]:
    """The value on each axis, as text.

    The tables get shared, so a file is shown without its directory. If that is ambiguous, its number is added.
    """
    labels = {name: str(values[name]) for name in axes}
    for name in axes.keys() & _NAMING_FILES:
        file_names = ["+".join(Path(path).name for path in as_list(value or [])) or "None" for value in axes[name]]
        index = axes[name].index(values[name])
        labels[name] = file_names[index]
        if file_names.count(labels[name]) > 1:
            labels[name] += f" ({index + 1})"
    return labels


def _full_name(name: str, labels: dict[str, str]) -> str:
    return " ".join([name, *(f"{setting.replace('_', '-')}={label}" for setting, label in labels.items())]).strip()


def _named_workflows(source: Path | NamedOptions | None) -> NamedOptions:
    """Without `--workflows` there is one, which has no name and no settings."""
    if source is None:
        return {"": {}}
    try:
        tables = tomllib.loads(source.read_text(encoding="utf-8-sig")) if isinstance(source, Path) else source
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the workflows in {source}: {error}") from error
    loose = [name for name, table in tables.items() if not isinstance(table, dict)]
    if loose or not tables:
        fact = f"sets {loose[0]!r} outside any workflow" if loose else "names no workflow"
        raise InputError(f"--workflows {fact}. Begin each with a line such as [baseline], and put its settings below.")
    return {name: {key.replace("-", "_"): value for key, value in table.items()} for name, table in tables.items()}


def _require_design_settings(design: Axes) -> None:
    allowed = [name for name in SimulateSettings.model_fields if name not in ("out", "overwrite", "threads", "seed")]
    for name in design:
        if name not in allowed:
            raise missing_name(name, "setting", "--design", allowed)


def _require_workflow_settings(workflow: Options, settings: CompareSettings) -> None:
    for name in workflow:
        if name in _SAME_FOR_ALL:
            raise InputError(f"{flag_of(name)} is the same for every workflow. Give it as a flag of its own.")
        if name not in RunSettings.model_fields:
            if name in SimulateSettings.model_fields:
                raise InputError(f"{name!r} describes the simulated cohort, not a workflow. Give it in --design.")
            raise missing_name(name, "setting", "a workflow", RunSettings.model_fields)
        # The settings that such a flag implies would stay, although the workflow replaces it.
        if (name == "preset" and settings.preset) or (name == "model" and settings.model_traits.implied_settings):
            raise InputError(f"{flag_of(name)} is given both as a flag and in a workflow. Leave the flag out.")
