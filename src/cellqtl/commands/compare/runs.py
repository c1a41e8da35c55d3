"""Runs and scores several workflows on one cohort, doing once what they have in common."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any, get_args

import pandas as pd

from cellqtl.cis.mapping import map_inputs
from cellqtl.commands.fdr.command import fdr
from cellqtl.commands.fdr.settings import FdrSettings
from cellqtl.errors import InputError
from cellqtl.results.files import PAIRS_FOLDER
from cellqtl.results.result import Result, open_result
from cellqtl.running.reuse import reusing_work
from cellqtl.running.session import Launch
from cellqtl.settings.correction import CorrectionSettings
from cellqtl.settings.mapping import RunSettings
from cellqtl.settings.references import ReferenceSettings
from cellqtl.settings.samples import PseudobulkSettings
from cellqtl.simulation.scoring import score
from cellqtl.study.from_cells import open_inputs

_WITHOUT_MAPPING = get_args(FdrSettings.model_fields["method"].annotation)


def run_workflows(
    workflows: dict[int, RunSettings], truth: pd.DataFrame | None, scratch: Path
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each workflow's `rows` and `warnings`, or its `problem`; in an order that keeps like with like."""
    ordered = sorted(workflows.items(), key=lambda item: _mapping_key(item[1]))
    with reusing_work():
        for _, alike in groupby(ordered, key=lambda item: _mapping_key(item[1])):
            mapped = None
            for number, settings in alike:
                try:
                    with quietly():
                        if mapped is None:
                            result = mapped = _map(settings, scratch / f"{number}-mapped")
                        else:
                            result = _correct(mapped, settings, scratch / f"{number}-corrected")
                except InputError as problem:
                    yield number, {"problem": str(problem)}
                else:
                    rows = measures(result, truth).to_dict("records")
                    yield number, {"rows": rows, "warnings": result.record["warnings"]}
            shutil.rmtree(scratch, ignore_errors=True)


def measures(result: Result, truth: pd.DataFrame | None) -> pd.DataFrame:
    """A row per cell type."""
    genes = result.genes
    counts = pd.DataFrame({"n_tested": genes["status"] == "tested", "n_egenes": genes["is_egene"]})
    table = counts.groupby(genes["cell_type"]).sum().reset_index()
    if truth is None:
        return table
    if not {"variant_id", "effect_allele", "effect"} <= {*truth} or truth.empty:
        return table.merge(score(genes, truth), on="cell_type")
    pairs = None
    if result.record["settings"]["pairs"]:
        planted = [("variant_id", "in", truth["variant_id"].unique().tolist())]
        pairs = pd.read_parquet(result.folder / PAIRS_FOLDER, filters=planted)
    return table.merge(score(genes, truth, significant_pairs=result.significant_pairs, pairs=pairs), on="cell_type")


def _mapping_key(settings: RunSettings) -> tuple[str, ...]:
    """All that the mapping depends on; the pseudobulk's part first, and its samples before all else."""
    ignored = {"cells", "preset"}
    if settings.fdr_method in _WITHOUT_MAPPING and settings.n_factors != "greedy":  # that rule counts eGenes
        ignored |= {*CorrectionSettings.model_fields}
    names = dict.fromkeys(["by_run", "cells_per_donor", *PseudobulkSettings.model_fields, *RunSettings.model_fields])
    return tuple(repr(getattr(settings, name)) for name in names if name not in ignored)


def _map(settings: RunSettings, out: Path) -> Result:
    settings = settings.model_copy(update={"out": out})
    with Launch("run", settings, None) as launch:
        # The comparison has fingerprinted the inputs once for all.
        map_inputs(replace(open_inputs(settings), files={}), launch)
    return open_result(out)


def _correct(mapped: Result, settings: RunSettings, out: Path) -> Result:
    options = settings.model_dump(mode="json", include={"fdr", "fdr_method", *ReferenceSettings.model_fields})
    if options.items() <= mapped.record["settings"].items():
        return mapped
    result = fdr(mapped.folder, out=out, method=options.pop("fdr_method"), threads=settings.threads, **options)
    assert isinstance(result, Result)
    return result


@contextmanager
def quietly() -> Iterator[None]:
    """A run's messages go only to its record: a grid would repeat them hundreds of times."""
    logger = logging.getLogger("cellqtl")
    handlers, propagate = logger.handlers, logger.propagate
    logger.handlers, logger.propagate = [logging.NullHandler()], False
    try:
        yield
    finally:
        logger.handlers, logger.propagate = handlers, propagate
