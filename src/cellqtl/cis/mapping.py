"""Maps a study, a cell type at a time: make its model, test its gene batches, and merge their checkpoints."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
import pandas as pd

from cellqtl.cis.batch_mapping import Checkpoint, map_batch, run_batches
from cellqtl.cis.correction import FdrRule
from cellqtl.cis.factor_count import choose_n_factors
from cellqtl.cis.gene_plots import PlotInputs, keep_plot_inputs, write_gene_plots
from cellqtl.cis.joint.analysis import analyse_together, has_several_cell_types
from cellqtl.cis.joint.scores import DonorScores
from cellqtl.cis.keeping import donor_expression, kept_study
from cellqtl.cis.merge import merge_checkpoints
from cellqtl.cis.plan import plan_batches
from cellqtl.cis.recorrection import correct_run
from cellqtl.cis.references import open_references
from cellqtl.cis.report_data import summarise_factors
from cellqtl.cis.swaps import SwapCheck
from cellqtl.errors import InputError
from cellqtl.io.genotypes.saved_index import FileStates, file_states
from cellqtl.models.cell_type import CellType, JoinedCellType, PreparedCellType
from cellqtl.models.model import with_model
from cellqtl.models.prepare import prepare_cell_type, require_one_mapped
from cellqtl.results.files import write_json
from cellqtl.results.folder import OutputFolder
from cellqtl.results.joint_tables import JOINT_TABLES, SHARING
from cellqtl.results.pair_files import write_pairs
from cellqtl.results.record import build_of_run
from cellqtl.results.report_data import DATA_FILE
from cellqtl.results.result import open_result
from cellqtl.results.tables import CANDIDATES, GENES, PAIRS, RUN_TABLES, SAMPLES, SIGNIFICANT_PAIRS, SWAPS
from cellqtl.running.plot_cache import PlotCache, if_writable
from cellqtl.running.session import InputFiles, Launch, Progress, Session
from cellqtl.settings.mapping import MappingSettings
from cellqtl.study.join import Inputs, Study
from cellqtl.study.only_genes import NOT_SELECTED, unselected_genes

logger = logging.getLogger(__name__)


def outputs_of(settings: MappingSettings) -> list[str]:
    """The files and folders that a run with these settings may write."""
    tables = [table for table in RUN_TABLES if settings.joins_cell_types or table not in JOINT_TABLES]
    return [*(table.file for table in tables), DATA_FILE]


def files_read(inputs: Inputs) -> InputFiles:
    """The study's files and any reference's, by setting."""
    study = inputs.study
    if not study.settings.reference:
        return inputs.files
    references = open_references(study.settings, build=build_of_run({"builds": study.builds}))
    return {**inputs.files, "reference": references.files}


def map_inputs(
    inputs: Inputs, launch: Launch, prepared: Callable[[Session], Iterable[JoinedCellType]] | None = None
) -> None:
    """Map the study, and publish its result.

    After shards or Dask workers have done the work, `prepared` gives their cell types, and only the merge is left.
    """
    settings, cell_types = inputs.study.settings, prepared or partial(prepare_study, inputs)
    # Taken before the files are hashed, so that the cache notices any change after that.
    genotype_states = file_states(inputs.study.genotypes.files)
    launch.write(
        lambda session: _map_study(inputs.study, cell_types(session), session, genotype_states),
        inputs=files_read(inputs),
        outputs=outputs_of(settings),
        keep_unfinished=prepared is not None,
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
        session.record["genotypes"] = study.genotypes.notes
        session.record["donors"] = {"given": study.n_donors_given, "in_all_inputs": len(study.donors)}
        session.record |= {"builds": study.builds, "kinship": study.relatedness.source}
        if kinship := study.relatedness.sparse:
            n_related, n_axes = int((np.diff(kinship.families.indptr) > 1).sum()), kinship.axes.shape[1]
            session.record["sparse_kinship"] = {"n_donors_with_relatives": n_related, "n_axes": n_axes}
        if (is_male := study.relatedness.is_male(study.donors)) is not None:
            session.record["sex"] = {"n_males": int(is_male.sum()), "n_females": int((~is_male).sum())}

    for expression in inputs.expressions(session):
        session.progress(task := f"Modelling {expression.cell_type}", 0)
        with session.stage("covariates"):
            cell_type = prepare_cell_type(expression, study)
        if isinstance(cell_type, PreparedCellType):
            with session.stage("choosing_factors"):
                n_factors = choose_n_factors(cell_type, study, session)
            with session.stage("covariates"):
                cell_type = with_model(cell_type, study, n_factors)
        cell_type.mark(unselected, NOT_SELECTED)  # only now, so that the model is that of a run on all genes
        session.progress(task, 1)
        yield cell_type


def plan_checkpoints(cell_type: JoinedCellType, number: int, study: Study, folder: OutputFolder) -> list[Checkpoint]:
    """The gene batches of the study's `number`-th cell type, each with its files."""
    pairs_folder = (folder.staged if study.settings.pairs else folder.checkpoints) / PAIRS.file
    checkpoints = []
    for batch_number, batch in enumerate(plan_batches(cell_type, study.genotypes, study.settings)):
        name = f"{number:04d}-{batch_number:06d}"
        checkpoints.append(Checkpoint(batch, folder.checkpoints / f"{name}.json", pairs_folder / f"{name}.parquet"))
    return checkpoints


def map_batches(checkpoints: Sequence[Checkpoint], cell_type: JoinedCellType, study: Study, progress: Progress) -> None:
    """Map those of a cell type's batches whose checkpoints are not yet whole."""
    if isinstance(cell_type, CellType):
        work = partial(map_batch, cell_type=cell_type, study=study)
        unfinished = [checkpoint for checkpoint in checkpoints if not checkpoint.is_done()]
        task = f"Mapping {cell_type.name}"
        run_batches(work, unfinished, cell_type.design, study.settings.threads, partial(progress, task))


def _map_study(
    study: Study, cell_types: Iterable[JoinedCellType], session: Session, genotype_states: FileStates
) -> None:
    staged, swap_check = session.folder.staged, SwapCheck(study)
    records, summaries, scores, plot_inputs, expressions = {}, {}, {}, {}, {}
    genes_by_type, significant_by_type, samples_by_type = [], [], []
    for number, cell_type in enumerate(cell_types):
        with session.stage("mapping"):
            checkpoints = plan_checkpoints(cell_type, number, study, session.folder)
            map_batches(checkpoints, cell_type, study, session.progress)
        with session.stage("merging"):
            candidates_file = staged / CANDIDATES.file / f"{number:04d}.parquet"
            genes, significant = merge_checkpoints(cell_type, checkpoints, study, candidates_file)
        with session.stage("sample_swaps"):
            swap_check.add(cell_type, genes)
        with_genes = [checkpoint for checkpoint in checkpoints if checkpoint.loci.exists()]
        if with_genes and isinstance(cell_type, CellType):
            with session.stage("summarising"), _dispensable(f"{cell_type.name}: its plots"):
                summaries[cell_type.name] = summarise_factors(cell_type, study)
                plot_inputs[cell_type.name] = kept = keep_plot_inputs(cell_type, with_genes)
                values = np.load(kept.expression_file, mmap_mode="r")
                expressions[cell_type.name] = donor_expression(cell_type, kept.gene_ids, values, study)
        if score_files := [checkpoint.scores for checkpoint in checkpoints if checkpoint.scores.exists()]:
            scores[cell_type.name] = DonorScores(cell_type.donors, score_files)
        records[cell_type.name] = cell_type.record
        genes_by_type.append(genes)
        significant_by_type.append(significant)
        samples_by_type.append(SAMPLES.select(cell_type.samples.assign(cell_type=cell_type.name)))

    require_one_mapped(records)
    session.record |= {"samples_left_out": study.left_out, "cell_types": records}
    write_json({"cell_types": summaries}, staged / DATA_FILE)
    with session.stage("sample_swaps"):
        swaps, session.record["sample_swaps"] = swap_check.finish()
        SWAPS.write(swaps, staged)
    with session.stage("merging"):
        genes = pd.concat(genes_by_type, ignore_index=True)
        GENES.write(genes, staged)
        SIGNIFICANT_PAIRS.write(pd.concat(significant_by_type), staged)
        SAMPLES.write(pd.concat(samples_by_type), staged)
        if study.settings.pairs and not any(record["n_pairs"] for record in records.values()):
            write_pairs([PAIRS.schema.empty_table()], staged / PAIRS.file / "empty.parquet")
    if study.settings.reference:
        with session.stage("reference"):
            _correct_with_reference(study.settings, session)
            genes["is_egene"] = GENES.read(staged, only=["is_egene"])["is_egene"]
    if study.settings.joins_cell_types and has_several_cell_types(genes):
        rule = study.settings.correction_over_genes, study.settings.fdr
        session.record["joint"] = analyse_together(session, study, genes, scores, rule)
    with session.stage("summarising", task="Drawing the genes"), _dispensable("The genes' plots"):
        _write_plots(plot_inputs, genes, study, session)
        if "genotypes" in session.fingerprints:  # the runs inside `compare` name no inputs, and are thrown away
            settings = study.settings
            cache = PlotCache(settings, session.fingerprints, records, cache=settings.cache, out=settings.out)
            with if_writable():
                cache.keep_study(kept_study(study, expressions))
                cache.keep_index(study.genotypes, genotype_states)


@contextmanager
def _dispensable(plots: str) -> Iterator[None]:
    """A picture is not worth a run, so a fault in this block is only a warning."""
    try:
        yield
    except Exception as error:
        logger.warning("%s are missing from the report (%s).", plots, error)


def _write_plots(inputs: dict[str, PlotInputs], genes: pd.DataFrame, study: Study, session: Session) -> None:
    """Draw each gene at its variant of `sharing.tsv`, which most cell types have in common, or else at its lead."""
    staged, key = session.folder.staged, ["cell_type", "gene_id"]
    candidates = [genes[[*key, "variant_id"]]]
    if "joint" in session.record:
        candidates.insert(0, SHARING.read(staged, only=[*key, "variant_id"]))
    write_gene_plots(inputs, pd.concat(candidates).dropna().drop_duplicates(key), study, staged)


def _correct_with_reference(settings: MappingSettings, session: Session) -> None:
    """Correct the staged run with the reference. A bad reference is recorded, and raised after publishing."""
    try:
        references = open_references(settings, build=build_of_run(session.record))
        correct_run(session, FdrRule("cfdr", settings.fdr), references)
    except InputError as error:
        session.record["reference_error"] = str(error)
        logger.warning("The reference is not used, so q is Benjamini-Hochberg's: %s", error)
