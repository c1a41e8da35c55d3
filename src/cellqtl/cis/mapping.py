"""Maps every cell type of a joined study: plan, run the checkpoints, merge."""

import logging
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import pandas as pd
import pyarrow as pa

from cellqtl.cis.batch_mapping import Checkpoint, map_batch
from cellqtl.cis.factor_count import choose_n_factors
from cellqtl.cis.merge import merge_checkpoints
from cellqtl.cis.plan import plan_batches
from cellqtl.cis.recorrection import correct_run
from cellqtl.cis.references import build_of_run, open_references
from cellqtl.cis.report_data import Jobs, summarise
from cellqtl.cis.swaps import SwapCheck
from cellqtl.errors import InputError
from cellqtl.io.tables import write_table
from cellqtl.models.cell_type import CellType, JoinedCellType, PreparedCellType
from cellqtl.models.model import with_model
from cellqtl.models.prepare import prepare_cell_type, require_one_mapped
from cellqtl.results.files import (
    CANDIDATES_FOLDER,
    DATA_FILE,
    GENES_FILE,
    PAIRS_FOLDER,
    SAMPLES_FILE,
    SIGNIFICANT_PAIRS_FILE,
    SWAPS_FILE,
)
from cellqtl.results.folder import OutputFolder, write_json
from cellqtl.results.legacy_columns import PAIRS
from cellqtl.results.pair_files import write_pairs
from cellqtl.results.result import open_result
from cellqtl.running.pool import run_batches
from cellqtl.running.session import Launch, Progress, Session
from cellqtl.settings.mapping import MappingSettings
from cellqtl.study.join import Inputs, Study
from cellqtl.study.only_genes import NOT_SELECTED, unselected_genes

logger = logging.getLogger(__name__)

OUTPUTS = GENES_FILE, SIGNIFICANT_PAIRS_FILE, PAIRS_FOLDER, CANDIDATES_FOLDER, SAMPLES_FILE, SWAPS_FILE, DATA_FILE


def files_read(inputs: Inputs) -> dict[str, Any]:
    study = inputs.study
    if not study.settings.reference:
        return inputs.files
    references = open_references(study.settings, build=build_of_run({"builds": study.builds}))
    return inputs.files | {"reference": references.files}


def map_inputs(
    inputs: Inputs,
    launch: Launch,
    cell_types: Callable[[Session], Iterable[JoinedCellType]] | None = None,
    *,
    merging: bool = False,
) -> None:
    """`cell_types` gives those that were prepared elsewhere."""
    settings, prepare = inputs.study.settings, cell_types or partial(prepare_study, inputs)
    launch.write(
        lambda session: _map_study(inputs.study, prepare(session), session),
        inputs=files_read(inputs),
        outputs=OUTPUTS,
        keep_unfinished=merging,
    )
    if problem := open_result(settings.out).record.get("reference_error"):
        raise InputError(
            f"{problem} The mapping is not lost: {settings.out} has it, corrected by Benjamini-Hochberg alone. "
            "`cellqtl fdr` adds a reference to it."
        )


def prepare_study(inputs: Inputs, session: Session) -> Iterator[JoinedCellType]:
    """Each cell type with its model, one at a time, so that memory does not grow with their number."""
    study = inputs.study
    unselected = unselected_genes(study)
    with session.stage("genotypes"):
        study.load_genotypes()
        session.record |= {
            "genotypes": study.genotypes.notes,
            "donors": {"given": study.n_donors_given, "in_all_inputs": len(study.donors)},
            "builds": study.builds,
            "kinship": study.relatedness.source,
        }
        if (is_male := study.relatedness.is_male(study.donors)) is not None:
            session.record["sex"] = {"n_males": int(is_male.sum()), "n_females": int((~is_male).sum())}

    for expression in inputs.expressions(session):
        with session.stage("covariates"):
            cell_type = prepare_cell_type(expression, study)
        if isinstance(cell_type, PreparedCellType):
            with session.stage("choosing_factors"):
                n_factors = choose_n_factors(cell_type, study, session)
            with session.stage("covariates"):
                cell_type = with_model(cell_type, study, n_factors)
        cell_type.mark(unselected, NOT_SELECTED)  # only now, so that the model is that of a run on all genes
        yield cell_type


def _map_study(study: Study, cell_types: Iterable[JoinedCellType], session: Session) -> None:
    folder = session.folder
    records, summaries, tables, swap_check = {}, {}, [], SwapCheck(study)
    for number, cell_type in enumerate(cell_types):
        with session.stage("mapping"):
            jobs = plan_jobs(cell_type, number, study, folder)
            map_jobs(jobs, cell_type, study, session.progress)
        with session.stage("merging"):
            genes, significant = merge_checkpoints(
                cell_type,
                [checkpoint for _, checkpoint in jobs],
                study,
                folder.staged / CANDIDATES_FOLDER / f"{number:04d}.parquet",
            )
        with session.stage("sample_swaps"):
            swap_check.add(cell_type, genes)
        with session.stage("summarising"):
            summaries[cell_type.name] = summarise(cell_type, genes, study, jobs)
        samples = cell_type.samples.assign(cell_type=cell_type.name)
        tables.append(
            (genes, significant, samples.filter(["cell_type", "sample", "donor", "run", "n_cells", "n_reads"]))
        )
        records[cell_type.name] = cell_type.record

    require_one_mapped(records)
    session.record |= {"samples_left_out": study.left_out, "cell_types": records}
    write_json({"cell_types": summaries}, folder.staged / DATA_FILE)
    with session.stage("sample_swaps"):
        swaps, session.record["sample_swaps"] = swap_check.finish()
        write_table(swaps, folder.staged / SWAPS_FILE)
    with session.stage("merging"):
        for name, frames in zip(
            (GENES_FILE, SIGNIFICANT_PAIRS_FILE, SAMPLES_FILE), zip(*tables, strict=True), strict=True
        ):
            write_table(pd.concat(frames, ignore_index=True), folder.staged / name)
        if study.settings.pairs and not any(record["n_pairs"] for record in records.values()):
            write_pairs([pa.schema(PAIRS.items()).empty_table()], folder.staged / PAIRS_FOLDER / "empty.parquet")
    if study.settings.reference:
        with session.stage("reference"):
            _guide(study.settings, session)


def _guide(settings: MappingSettings, session: Session) -> None:
    """A fault deep in the reference shows only now, and must not cost the mapping."""
    try:
        references = open_references(settings, build=build_of_run(session.record))
        correct_run(session.folder.staged, session.folder.staged, session.record, "cfdr", settings.fdr, references)
    except InputError as error:
        session.record["reference_error"] = str(error)
        logger.warning("The reference is not used, so q is Benjamini-Hochberg's: %s", error)


def plan_jobs(cell_type: JoinedCellType, number: int, study: Study, folder: OutputFolder) -> Jobs:
    """The gene batches of the study's `number`-th cell type, each with its files."""
    settings = study.settings
    pairs_folder = folder.staged / PAIRS_FOLDER if settings.pairs else folder.checkpoints / PAIRS_FOLDER
    jobs = []
    for batch_number, batch in enumerate(plan_batches(cell_type, study.genotypes, settings)):
        name = f"{number:04d}-{batch_number:06d}"
        keep = settings.pairs or settings.fdr_method == "local"
        pairs = pairs_folder / f"{name}.parquet" if keep else None
        jobs.append(
            (
                batch,
                Checkpoint(
                    batch.chromosome, folder.checkpoints / f"{name}.json", folder.checkpoints / f"{name}.parquet", pairs
                ),
            )
        )
    return jobs


def map_jobs(jobs: Jobs, cell_type: JoinedCellType, study: Study, progress: Progress) -> None:
    if isinstance(cell_type, CellType):
        run_batches(
            lambda job, bases: map_batch(*job, cell_type, bases, study),
            [(batch, checkpoint) for batch, checkpoint in jobs if not checkpoint.done],
            cell_type.design,
            threads=study.settings.threads,
            progress=partial(progress, f"Mapping {cell_type.name}"),
        )
