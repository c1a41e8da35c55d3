"""Every command, in the order of `--help`.

The command line, `cellqtl.<name>`, the type stub, the manual's reference pages and the report's sections are all made
from these rows. A command's code is in the folder `commands/<name>`, and is imported only when it is used:

    settings.py   its options, as the class that its row names. It imports nothing numerical.
    command.py    its function.
    tables.py     `TABLES`: the tables that it writes, unless its row says that it has none of its own.
    show.py       `summary(outcome)`: the lines that it prints. An analysis also has `section(folder, record)`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from pathlib import Path

    from cellqtl.reporting.markup import Section
    from cellqtl.results.record import Record
    from cellqtl.results.table import Table
    from cellqtl.settings.base import Settings

START = "start here"
STEPS = "one step at a time"
ANALYSES = "analyse a finished run"
SHARING = "share results"
PLANNING = "plan a study"
HOUSEKEEPING = "housekeeping"


class Command(NamedTuple):
    """One command, and the way to its parts."""

    name: str
    """As it is typed. Its folder and its Python function have the same name."""
    group: str
    """Its heading in `--help`. Each of the `ANALYSES` adds a section to the report."""
    settings_class: str
    has_tables: bool = True

    @property
    def settings(self) -> type[Settings]:
        return getattr(self._module("settings"), self.settings_class)

    @property
    def function(self) -> Callable[..., object]:
        return getattr(self._module("command"), self.name)

    @property
    def tables(self) -> Sequence[Table]:
        return self._module("tables").TABLES if self.has_tables else ()

    def summary(self, outcome: object) -> Iterable[str]:
        """The lines to print, given what the command's function returned."""
        return self._module("show").summary(outcome)

    def section(self, folder: Path, record: Record) -> Section:
        """What an analysis adds to the report of the run in `folder`."""
        return self._module("show").section(folder, record)

    def _module(self, name: str) -> ModuleType:
        return import_module(f"cellqtl.commands.{self.name}.{name}")


_ROWS = [
    Command("demo", START, "DemoSettings", has_tables=False),
    Command("check", START, "CheckSettings", has_tables=False),
    Command("run", START, "SpreadRunSettings"),
    Command("pseudobulk", STEPS, "PseudobulkSettings"),
    Command("factors", STEPS, "FactorsSettings"),
    Command("sweep", STEPS, "SweepSettings"),
    Command("map", STEPS, "SpreadMapSettings", has_tables=False),
    Command("merge", STEPS, "MergeSettings", has_tables=False),
    Command("fdr", STEPS, "FdrSettings", has_tables=False),
    Command("joint", ANALYSES, "JointSettings"),
    Command("conditional", ANALYSES, "ConditionalSettings"),
    Command("finemap", ANALYSES, "FinemapSettings"),
    Command("coloc", ANALYSES, "ColocSettings"),
    Command("interact", ANALYSES, "InteractSettings"),
    Command("effects", ANALYSES, "EffectsSettings"),
    Command("trans", ANALYSES, "TransSettings"),
    Command("replicate", ANALYSES, "ReplicateSettings"),
    Command("ase", ANALYSES, "AseSettings"),
    Command("report", SHARING, "ReportSettings", has_tables=False),
    Command("plot", SHARING, "PlotSettings"),
    Command("export", SHARING, "ExportSettings", has_tables=False),
    Command("simulate", PLANNING, "SimulateSettings"),
    Command("compare", PLANNING, "CompareSettings"),
    Command("cache", HOUSEKEEPING, "CacheSettings", has_tables=False),
]
COMMANDS = {command.name: command for command in _ROWS}
