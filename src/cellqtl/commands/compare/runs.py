"""Runs and scores several workflows on one cohort, doing once what they have in common."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import TypedDict, cast, get_args

import pandas as pd

from cellqtl.cis.mapping import map_inputs
from cellqtl.commands.compare.settings import Options
from cellqtl.commands.fdr.command import fdr
from cellqtl.commands.fdr.settings import FdrSettings
from cellqtl.errors import InputError
from cellqtl.results.result import Result, open_result
from cellqtl.results.tables import PAIRS
from cellqtl.running.reuse import reusing_work
from cellqtl.running.session import Launch
from cellqtl.settings.correction import CorrectionSettings
from cellqtl.settings.mapping import RunSettings
from cellqtl.settings.references import ReferenceSettings
from cellqtl.settings.samples import PseudobulkSettings
from cellqtl.simulation.scoring import score
from cellqtl.study.from_cells import open_inputs

_METHODS_OF_FDR_COMMAND = get_args(FdrSettings.model_fields["method"].annotation)
"""The corrections that can be applied to a finished run, without mapping again."""


class Outcome(TypedDict, total=False):
    """One workflow on one cohort: its `rows` of measures and its `warnings`, or the `problem` that stopped it."""

    rows: list[Options]
    warnings: list[str]
    problem: str


def run_workflows(
    workflows: dict[int, RunSettings], truth: pd.DataFrame | None, scratch: Path
) -> Iterator[tuple[int, Outcome]]:
    """Each workflow's number and outcome. Workflows that differ only in their correction share one mapping."""
    keys = {number: _mapping_key(settings) for number, settings in workflows.items()}
    with reusing_work():
        for _, sharing_a_mapping in groupby(sorted(keys, key=keys.__getitem__), key=keys.__getitem__):
            mapped = None
            for number in sharing_a_mapping:
                try:
                    with quietly():
                        if mapped is None:
                            result = mapped = _map(workflows[number], scratch / f"{number}-mapped")
                        else:
                            result = _correct_again(mapped, workflows[number], scratch / f"{number}-corrected")
                except InputError as problem:
                    yield number, Outcome(problem=str(problem))
                else:
                    rows = cast(list[Options], measures(result, truth).to_dict("records"))
                    yield number, Outcome(rows=rows, warnings=result.record["warnings"])
            shutil.rmtree(scratch, ignore_errors=True)


def measures(result: Result, truth: pd.DataFrame | None) -> pd.DataFrame:
    """A row per cell type, with its counts of genes and as many scores as the truth allows."""
    genes = result.genes
    flags = pd.DataFrame({"n_tested": genes["status"] == "tested", "n_egenes": genes["is_egene"]})
    counts = flags.groupby(genes["cell_type"]).sum().reset_index()
    if truth is None:
        return counts
    significant_pairs = causal_pairs = None
    if len(truth) and {"variant_id", "effect_allele", "effect"} <= set(truth.columns):
        significant_pairs = result.significant_pairs
        if result.settings.pairs:
            is_causal = ("variant_id", "in", truth["variant_id"].unique().tolist())
            causal_pairs = pd.read_parquet(result.folder / PAIRS.file, filters=[is_causal])
    return counts.merge(score(genes, truth, significant_pairs, causal_pairs), on="cell_type")


def _mapping_key(settings: RunSettings) -> tuple[str, ...]:
    """All that the mapping depends on.

    The settings of the earliest steps come first, so that sorting puts workflows that can share those steps together.
    """
    ignored = {"cells", "preset"}
    # The greedy choice of factors counts eGenes, and so depends on the correction.
    if settings.fdr_method in _METHODS_OF_FDR_COMMAND and settings.n_factors != "greedy":
        ignored.update(CorrectionSettings.model_fields)
    names = dict.fromkeys(["by_run", "cells_per_donor", *PseudobulkSettings.model_fields, *RunSettings.model_fields])
    return tuple(repr(getattr(settings, name)) for name in names if name not in ignored)


def _map(settings: RunSettings, out: Path) -> Result:
    settings = settings.model_copy(update={"out": out}).with_each_cell_type_alone()
    with Launch("run", settings, None) as launch:
        # The comparison has taken the inputs' digests once for all its runs.
        map_inputs(replace(open_inputs(settings), files={}), launch)
    return open_result(out)


def _correct_again(mapped: Result, settings: RunSettings, out: Path) -> Result:
    options = settings.model_dump(mode="json", include={"fdr", "fdr_method", *ReferenceSettings.model_fields})
    if all(mapped.record["settings"][name] == value for name, value in options.items()):
        return mapped
    fdr(mapped.folder, out=out, method=options.pop("fdr_method"), threads=settings.threads, **options)
    return open_result(out)


@contextmanager
def quietly() -> Iterator[None]:
    """Send a run's messages only to its record, since a grid would repeat them hundreds of times."""
    logger = logging.getLogger("cellqtl")
    handlers, propagate = logger.handlers, logger.propagate
    logger.handlers, logger.propagate = [logging.NullHandler()], False
    try:
        yield
    finally:
        logger.handlers, logger.propagate = handlers, propagate
