"""`compare`: a grid of workflows on real or simulated data."""

import logging
import shutil
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import cast

import pandas as pd
from pydantic_core import to_jsonable_python

from cellqtl.commands.compare.checks import check_grid
from cellqtl.commands.compare.grid import Entry, build_grid
from cellqtl.commands.compare.papers import BULK
from cellqtl.commands.compare.runs import Outcome, quietly, run_workflows
from cellqtl.commands.compare.settings import CompareSettings, Options
from cellqtl.commands.compare.summary import summarise
from cellqtl.commands.compare.tables import MEASURES, PLOT_FILE, SUMMARY
from cellqtl.commands.map.command import map as map_phenotypes
from cellqtl.commands.simulate.command import Simulation, simulate
from cellqtl.errors import InputError
from cellqtl.figures.compare import save_comparison
from cellqtl.io.truth import read_truth
from cellqtl.results.files import read_json, write_json
from cellqtl.running.reuse import digest_of
from cellqtl.running.session import Launch, Progress, Session
from cellqtl.settings.base import CellsInput

logger = logging.getLogger(__name__)

_Outcomes = dict[tuple[int, int], Outcome]
"""By the entry's number in the grid, and the replicate."""


@dataclass(frozen=True)
class Comparison:
    """The outcome of `compare`."""

    folder: Path
    """Where its files are."""
    table: pd.DataFrame
    """A row per design, workflow, replicate and cell type."""
    summary: pd.DataFrame
    """Means over the replicates, with standard errors."""


def compare(cells: CellsInput = None, *, progress: Progress | None = None, **options: object) -> Comparison:
    """Run a grid of workflows on these cells, or on simulated cohorts, and count what each finds.

    A workflow is a choice of `run`'s settings, and a design is a choice of `simulate`'s. Every workflow gets the same
    cohorts, and steps that several have in common are done once. Where the true eQTLs are known, power and false
    discoveries are scored. `paper` repeats a comparison of Cuomo et al. (2021) or Xue et al. (2023).

    Returns
    -------
    Comparison
        `table` and `summary` are the tables of `compare.tsv` and `summary.tsv`.
    """
    settings = CompareSettings.resolve(cells=cells, **options)
    with Launch("compare", settings, progress) as launch:
        grid = build_grid(settings)
        outputs = [MEASURES.file, SUMMARY.file, PLOT_FILE]
        launch.write(partial(_run_grid, grid, settings), inputs=check_grid(grid, settings), outputs=outputs)
    return Comparison(settings.out, MEASURES.read(settings.out), SUMMARY.read(settings.out))


def _run_grid(grid: list[Entry], settings: CompareSettings, session: Session) -> Options:
    """Run each entry on each cohort of its design, unless it has a checkpoint, and write the tables."""

    def checkpoint(number: int, replicate: int) -> Path:
        return session.folder.checkpoints / f"{digest_of(grid[number].labels)}-{replicate}.json"

    by_design: dict[str, dict[int, Entry]] = defaultdict(dict)
    for number, entry in enumerate(grid):
        by_design[repr(sorted(entry.design.items()))][number] = entry
    n_replicates = settings.replicates if settings.simulates else 1
    outcomes: _Outcomes = {}
    session.progress("Comparing workflows", 0)
    for replicate in range(1, n_replicates + 1):
        for entries in by_design.values():
            unfinished = {}
            for number, entry in entries.items():
                if saved := read_json(checkpoint(number, replicate)):
                    outcomes[number, replicate] = cast(Outcome, saved)
                else:
                    unfinished[number] = entry
            if not unfinished:
                continue
            for number, outcome in _run_on_cohort(unfinished, replicate, settings, session):
                outcomes[number, replicate] = outcome
                if "rows" in outcome:
                    write_json(outcome, checkpoint(number, replicate))
                session.progress("Comparing workflows", len(outcomes) / (len(grid) * n_replicates))
    _write_tables(grid, outcomes, settings, session.folder.staged)
    return {"grid": _grid_record(grid, outcomes)}


def _run_on_cohort(
    entries: dict[int, Entry], replicate: int, settings: CompareSettings, session: Session
) -> Iterator[tuple[int, Outcome]]:
    """Run entries of one design on the given cells, or on one simulated cohort. Nothing of the runs is kept."""
    scratch = session.folder.checkpoints / "scratch"
    shutil.rmtree(scratch, ignore_errors=True)
    if settings.simulates:
        design, seed, bulk = entries[min(entries)].design, settings.seed + replicate - 1, scratch / BULK
        with session.stage("simulating"), quietly():
            cohort = simulate(out=scratch / "inputs", seed=seed, threads=settings.threads, progress=None, **design)
        files = {"cells": cohort.cells, "genotypes": cohort.genotypes, "genes": cohort.genes}
        workflows = {number: entry.run_settings(settings, files, bulk) for number, entry in entries.items()}
        if guided_windows := [workflow.window for workflow in workflows.values() if bulk in workflow.reference]:
            with session.stage("mapping_bulk"), quietly():
                _map_bulk(cohort, bulk, max(guided_windows), settings)
    else:
        workflows = {number: entry.run_settings(settings) for number, entry in entries.items()}
    truth = cohort.truth if settings.simulates else settings.truth
    with session.stage("running"):
        yield from run_workflows(workflows, read_truth(truth) if truth else None, scratch / "runs")
    shutil.rmtree(scratch, ignore_errors=True)


def _map_bulk(cohort: Simulation, out: Path, window: int, settings: CompareSettings) -> None:
    """Map every pair that a workflow may test. Only their nominal tests are used, so permutations are few."""
    options: Options = {"window": window, "anchor": "body", "maf": 0.01, "hwe": 0, "permutations": 100}
    options |= {"genotypes": cohort.genotypes, "genes": cohort.genes, "cache": settings.cache}
    map_phenotypes(cohort.bulk, out=out, n_factors="auto", threads=settings.threads, progress=None, **options)


def _write_tables(grid: list[Entry], outcomes: _Outcomes, settings: CompareSettings, folder: Path) -> None:
    rows: list[Options] = []
    problems = []
    for (number, replicate), outcome in sorted(outcomes.items()):
        entry = grid[number]
        rows += [{**entry.labels, "replicate": replicate, **row} for row in outcome.get("rows", [])]
        if "problem" in outcome:
            problems.append(f"Replicate {replicate} of {entry.description} has no result: {outcome['problem']}")
    if not rows:
        raise InputError(problems[0])
    for problem in problems:
        logger.warning("%s", problem)
    table, labels = pd.DataFrame(rows), list(grid[0].labels)
    summary = summarise(table, labels)
    MEASURES.write(table, folder)
    SUMMARY.write(summary, folder)
    save_comparison(summary, folder / PLOT_FILE, along=[name for name in settings.design if name in labels])


def _grid_record(grid: list[Entry], outcomes: _Outcomes) -> list[Options]:
    """Each entry's labels, settings and warnings."""
    warnings: list[set[str]] = [set() for _ in grid]
    for (number, _), outcome in outcomes.items():
        warnings[number].update(outcome.get("warnings", []))
    if n_warned := sum(map(bool, warnings)):
        logger.warning("%d of the %d workflows gave warnings, which are under `grid` in run.json.", n_warned, len(grid))
    return [
        {**entry.labels, "simulate": _as_json(entry.design), "run": _as_json(entry.options), "warnings": sorted(given)}
        for entry, given in zip(grid, warnings, strict=True)
    ]


def _as_json(options: Options) -> Options:
    """Settings as JSON values. The cells are left out, since they may be data in memory."""
    return {name: to_jsonable_python(value, fallback=str) for name, value in options.items() if name != "cells"}
