"""Finds what can be found wrong with any entry of a grid, before the first is run."""

from collections import defaultdict
from pathlib import Path

from cellqtl.cis.references import open_references
from cellqtl.commands.compare.grid import Entry
from cellqtl.commands.compare.papers import BULK
from cellqtl.commands.compare.runs import quietly
from cellqtl.commands.compare.settings import CompareSettings
from cellqtl.commands.simulate.settings import SimulateSettings
from cellqtl.errors import InputError, require_shared
from cellqtl.io.truth import read_truth
from cellqtl.results.record import build_of_run
from cellqtl.running.session import InputFiles
from cellqtl.settings.mapping import RunSettings
from cellqtl.study.from_cells import open_inputs
from cellqtl.study.join import require_factor_library


def check_grid(grid: list[Entry], settings: CompareSettings) -> InputFiles:
    """Check every entry, and return the files that they will read, each once."""
    check_entry = _check_simulated if settings.simulates else _check_given
    files: dict[str, dict[Path | int, object]] = defaultdict(dict)
    for entry in grid:
        try:
            with quietly():
                entry_files = check_entry(entry, settings)
        except InputError as error:
            raise InputError(f"In {entry.description}: {error}") from error
        for name, sources in entry_files.items():
            for source in sources if isinstance(sources, list) else [sources]:
                files[name][source if isinstance(source, Path) else id(source)] = source  # data in memory has no hash
    inputs: dict[str, object] = {name: list(sources.values()) for name, sources in files.items()}
    return inputs | {name: path for name in ("truth", "workflows") if isinstance(path := getattr(settings, name), Path)}


def _check_given(entry: Entry, settings: CompareSettings) -> InputFiles:
    workflow = entry.run_settings(settings)
    inputs = open_inputs(workflow)
    if settings.truth and len(truth := read_truth(settings.truth)):
        true_genes, true_cell_types = truth["gene_id"].tolist(), truth["cell_type"].tolist()
        genes, cell_types = inputs.study.genes["gene_id"].tolist(), inputs.study.cell_types
        require_shared("genes", settings.truth, true_genes, "the cells", genes, "Give the truth of these cells.")
        require_shared("cell types", settings.truth, true_cell_types, "the cells", cell_types, "Check --cell-type.")
    return inputs.files | _reference_files(workflow, build_of_run({"builds": inputs.study.builds}))


def _check_simulated(entry: Entry, settings: CompareSettings) -> InputFiles:
    if "genes" in entry.options:
        raise InputError("A simulated cohort has its own genes. Leave `genes` out, or give it in --design.")
    design = SimulateSettings.resolve(out=settings.out, **entry.design)
    workflow = entry.run_settings(settings, {"cells": "not yet simulated", "genotypes": "not yet simulated"})
    if Path(BULK) in workflow.reference and design.bulk == "none":
        raise InputError(f"The reference {BULK!r} needs --design bulk=matched or bulk=independent.")
    require_factor_library(workflow.factor_method)
    real_references = [path for path in workflow.reference if path != Path(BULK)]
    real_files = {name: getattr(design, name) for name in ("like", "thin", "genotypes", "genes")}
    files = {f"design_{name}": paths for name, paths in real_files.items() if paths}
    return files | _reference_files(workflow.model_copy(update={"reference": real_references}), build=None)


def _reference_files(workflow: RunSettings, build: str | None) -> dict[str, list[Path]]:
    return {"reference_files": open_references(workflow, build=build).files} if workflow.reference else {}
