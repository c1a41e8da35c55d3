"""`compare`: a grid of workflows on real or simulated data."""

import logging
import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic_core import to_jsonable_python

from cellqtl.cis.references import build_of_run, open_references
from cellqtl.commands.compare.grid import Entry, build_grid
from cellqtl.commands.compare.papers import BULK
from cellqtl.commands.compare.runs import quietly, run_workflows
from cellqtl.commands.compare.settings import CompareSettings
from cellqtl.commands.compare.summary import read_measures, summarise
from cellqtl.commands.map.command import map as map_phenotypes
from cellqtl.commands.simulate.command import Simulation, simulate
from cellqtl.commands.simulate.settings import SimulateSettings
from cellqtl.errors import InputError, require_shared
from cellqtl.figures.compare import save_comparison
from cellqtl.io.tables import write_table
from cellqtl.io.truth import read_truth
from cellqtl.latent.ldvae import require_ldvae
from cellqtl.latent.mofa import require_mofa
from cellqtl.results.folder import write_json
from cellqtl.results.record import read_json
from cellqtl.running.reuse import digest_of
from cellqtl.running.session import Launch, Progress, Session
from cellqtl.settings.base import as_list
from cellqtl.settings.mapping import RunSettings
from cellqtl.study.from_cells import open_inputs

logger = logging.getLogger(__name__)

TABLE_FILE, SUMMARY_FILE, PLOT_FILE = OUTPUTS = ("compare.tsv", "summary.tsv", "compare.png")
_SIMULATED_COLUMNS = {"donor": "donor", "run": "run", "cell_type": "cell_type"}


@dataclass(frozen=True)
class Comparison:
    folder: Path
    table: pd.DataFrame
    """A row per design, workflow, replicate and cell type."""
    summary: pd.DataFrame
    """Means over the replicates, with standard errors."""


def compare(cells: Any = None, *, progress: Progress | None = None, **options: Any) -> Comparison:
    """Run a grid of workflows on these cells, or on simulated cohorts. The keywords are the flags of the command."""
    settings = CompareSettings.resolve(cells=cells, **options)
    with Launch("compare", settings, progress) as launch:
        grid = build_grid(settings)
        inputs = _check(grid, settings)
        launch.write(lambda session: _compare(grid, settings, session), inputs=inputs, outputs=OUTPUTS)
    labels = list(grid[0].labels)
    return Comparison(settings.out, *(read_measures(settings.out / name, labels) for name in OUTPUTS[:2]))


def _check(grid: list[Entry], settings: CompareSettings) -> dict[str, Any]:
    """Finds what can be found wrong with any entry before the first is run. Returns the files that will be read."""
    files: dict[str, list[Any]] = defaultdict(list)
    for entry in grid:
        with _naming(entry), quietly():
            read = _check_simulated(entry, settings) if settings.cells is None else _check_given(entry, settings)
        for name, paths in read.items():
            for path in paths if isinstance(paths, list) else [paths]:
                if not any(path is known or (isinstance(path, Path) and path == known) for known in files[name]):
                    files[name].append(path)
    own = {"truth": settings.truth, "workflows": settings.workflows}
    return dict(files) | {name: path for name, path in own.items() if isinstance(path, Path)}


def _check_given(entry: Entry, settings: CompareSettings) -> dict[str, Any]:
    run = _run_settings(entry, settings, {}, None)
    opened = open_inputs(run)
    if settings.truth and len(truth := read_truth(settings.truth)):
        planted, types = truth["gene_id"].tolist(), truth["cell_type"].tolist()
        genes, fix = opened.study.genes["gene_id"].tolist(), "Give the truth of these cells."
        require_shared("genes", settings.truth, planted, "the cells", genes, fix)
        require_shared("cell types", settings.truth, types, "the cells", opened.study.cell_types, "Check --cell-type.")
    return opened.files | _reference_files(run, build_of_run({"builds": opened.study.builds}))


def _check_simulated(entry: Entry, settings: CompareSettings) -> dict[str, Any]:
    if "genes" in entry.options:
        raise InputError("A simulated cohort has its own genes. Leave `genes` out, or give it in --design.")
    design = SimulateSettings.resolve(out=settings.out, **entry.design)
    run = _run_settings(entry, settings, {"cells": "to come", "genotypes": "to come"}, None)
    if Path(BULK) in run.reference and design.bulk == "none":
        raise InputError(f"The reference {BULK!r} needs --design bulk=matched or bulk=independent.")
    if run.factor_method == "ldvae":
        require_ldvae()
    elif run.factor_method.startswith("mofa"):
        require_mofa()
    real = {
        f"design_{name}": paths for name in ("like", "thin", "genotypes", "genes") if (paths := getattr(design, name))
    }
    others = [path for path in run.reference if path != Path(BULK)]
    return real | _reference_files(run.model_copy(update={"reference": others}), None)


def _reference_files(run: RunSettings, build: str | None) -> dict[str, Any]:
    return {"reference_files": open_references(run, build=build).files} if run.reference else {}


@contextmanager
def _naming(entry: Entry) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"In {_describe(entry)}: {error}") from error


def _describe(entry: Entry) -> str:
    return f"the workflow {entry.labels['workflow']!r} on the design {entry.labels['design']!r}"


def _run_settings(entry: Entry, settings: CompareSettings, simulated: dict[str, Any], bulk: Path | None) -> RunSettings:
    options: dict[str, Any] = settings.model_dump(include={"out", "threads", "cache", "donor"})
    options |= (_SIMULATED_COLUMNS if simulated else {}) | entry.options | simulated
    for name, value in options.items():
        # Neither a flag nor TOML has another way to leave a setting empty.
        if isinstance(value, str) and value == "none" and RunSettings.model_fields[name].default in (None, []):
            options[name] = None
    if bulk and options.get("reference"):
        options["reference"] = [bulk if str(path) == BULK else path for path in as_list(options["reference"])]
    return RunSettings.resolve(**options)


def _compare(grid: list[Entry], settings: CompareSettings, session: Session) -> None:
    checkpoints = session.folder.checkpoints
    by_design: dict[str, list[int]] = defaultdict(list)
    for number, entry in enumerate(grid):
        by_design[repr(sorted(entry.design.items()))].append(number)
    replicates = range(1, 1 + (settings.replicates if settings.cells is None else 1))
    outcomes: dict[tuple[int, int], dict[str, Any]] = {}
    for replicate in replicates:
        for numbers in by_design.values():
            saved = {number: checkpoints / f"{digest_of(grid[number].labels)}-{replicate}.json" for number in numbers}
            outcomes |= {(number, replicate): done for number, path in saved.items() if (done := read_json(path))}
            left = {number: grid[number] for number in numbers if (number, replicate) not in outcomes}
            for number, outcome in _run_cohort(left, replicate, settings, session) if left else ():
                outcomes[number, replicate] = outcome
                if "rows" in outcome:
                    write_json(outcome, saved[number])
                session.progress("Comparing", len(outcomes) / (len(grid) * len(replicates)))
    _write(grid, outcomes, settings, session)


def _run_cohort(
    entries: dict[int, Entry], replicate: int, settings: CompareSettings, session: Session
) -> Iterator[tuple[int, dict[str, Any]]]:
    scratch = session.folder.checkpoints / "scratch"
    shutil.rmtree(scratch, ignore_errors=True)
    files, bulk, truth = {}, scratch / BULK, settings.truth
    if settings.cells is None:
        design, seed = entries[min(entries)].design, settings.seed + replicate - 1
        with session.stage("simulating"), quietly():
            cohort = simulate(out=scratch / "inputs", seed=seed, threads=settings.threads, **design)
        files, truth = {"cells": cohort.cells, "genotypes": cohort.genotypes, "genes": cohort.genes}, cohort.truth
    workflows = {
        number: _run_settings(entry, settings, files, bulk if files else None) for number, entry in entries.items()
    }
    if windows := [run.window for run in workflows.values() if bulk in run.reference]:
        with session.stage("mapping_bulk"), quietly():
            _map_bulk(cohort, bulk, max(windows), settings)
    with session.stage("running"):
        yield from run_workflows(workflows, read_truth(truth) if truth else None, scratch / "runs")
    shutil.rmtree(scratch, ignore_errors=True)


def _map_bulk(cohort: Simulation, out: Path, window: int, settings: CompareSettings) -> None:
    """Every pair that a workflow may test. Only their nominal tests are used, so permutations are few."""
    every_pair: dict[str, Any] = {"window": window, "anchor": "body", "maf": 0.01, "hwe": 0, "permutations": 100}
    files: dict[str, Any] = {"genotypes": cohort.genotypes, "genes": cohort.genes, "cache": settings.cache}
    map_phenotypes(cohort.bulk, out=out, n_factors="auto", threads=settings.threads, **files, **every_pair)


def _write(
    grid: list[Entry], outcomes: dict[tuple[int, int], dict[str, Any]], settings: CompareSettings, session: Session
) -> None:
    rows, problems, warnings = [], [], defaultdict(set)
    for (number, replicate), outcome in sorted(outcomes.items()):
        entry = grid[number]
        rows += [entry.labels | {"replicate": replicate} | row for row in outcome.get("rows", [])]
        warnings[number].update(outcome.get("warnings", []))
        if "problem" in outcome:
            problems.append(f"Replicate {replicate} of {_describe(entry)} has no result: {outcome['problem']}")
    if not rows:
        raise InputError(problems[0])
    for problem in problems:
        logger.warning("%s", problem)
    if n_warned := sum(map(bool, warnings.values())):
        logger.warning("%d of the %d workflows gave warnings, which are under `grid` in run.json.", n_warned, len(grid))
    session.record["grid"] = [
        entry.labels
        | {"simulate": _plain(entry.design), "run": _plain(entry.options), "warnings": sorted(warnings[at])}
        for at, entry in enumerate(grid)
    ]
    folder, table = session.folder.staged, pd.DataFrame(rows)
    summary = summarise(table, list(grid[0].labels))
    folder.mkdir(exist_ok=True)
    write_table(table, folder / TABLE_FILE)
    write_table(summary, folder / SUMMARY_FILE)
    save_comparison(summary, folder / PLOT_FILE, along=[name for name in settings.design if name in summary])


def _plain(options: dict[str, Any]) -> dict[str, Any]:
    return {name: to_jsonable_python(value, fallback=str) for name, value in options.items() if name != "cells"}
