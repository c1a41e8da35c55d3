"""`fdr`: another correction over genes, for a finished run or a table, without mapping again."""

import logging
import shutil
from pathlib import Path

import pandas as pd

from cellqtl.cis.correction import FdrRule, call_egenes
from cellqtl.cis.joint.calls import write_calls_again
from cellqtl.cis.recorrection import correct_run
from cellqtl.cis.references import open_references, refuse_unsound_nominal_tests
from cellqtl.commands.fdr.settings import FdrSettings
from cellqtl.errors import InputError
from cellqtl.io.gene_results import read_gene_results
from cellqtl.io.tables import write_table
from cellqtl.results.files import replacing
from cellqtl.results.first_format import make_copy_safe
from cellqtl.results.folder import OutputFolder
from cellqtl.results.joint_tables import JOINT_TABLES
from cellqtl.results.lineage import JOINT_COMMAND, joint_summary
from cellqtl.results.record import RECORD, RunRecord, build_of_run, read_run_record
from cellqtl.results.result import Result, open_result, read_genes
from cellqtl.results.tables import GENES, SIGNIFICANT_PAIRS
from cellqtl.running.locations import locations_for_copy
from cellqtl.running.session import Launch, Progress, Session
from cellqtl.settings.references import ReferenceSettings
from cellqtl.significance.conditional_fdr import NULL_LIKE

logger = logging.getLogger(__name__)


def fdr(
    table: Path | str | None = None, *, progress: Progress | None = None, **options: object
) -> Result | pd.DataFrame:
    """Correct a finished run, or a table of gene-level p-values, over genes, without mapping again.

    Each cell type is corrected on its own. With a `reference`, the conditional FDR lets another study's results guide
    which genes are called.

    Returns
    -------
    Result or pandas.DataFrame
        For a run's folder, a whole new result in `out`. For a table, that table with `q` and `is_egene`.
    """
    settings = FdrSettings.resolve(table=table, **options)
    rule = FdrRule(settings.method, settings.fdr, settings.storey_lambda)
    with Launch("fdr", settings, progress) as launch:
        return _correct_folder(settings, rule, launch) if settings.table.is_dir() else _correct_table(settings, rule)


def _correct_folder(settings: FdrSettings, rule: FdrRule, launch: Launch) -> Result:
    OutputFolder(settings.table).finish_interrupted_move()
    OutputFolder(settings.table, JOINT_COMMAND).finish_interrupted_move()
    run, references = open_result(settings.table), None
    inputs: dict[str, object] = {"table": run.folder / RECORD}
    if settings.reference:
        refuse_unsound_nominal_tests(run.record, run.folder)
        references = open_references(settings, build=build_of_run(run.record))
        inputs["reference"] = references.files
    elif settings.method == "cfdr":
        raise InputError("--method cfdr needs a --reference.")
    joint, joint_files = joint_summary(run.folder), {table.file for table in JOINT_TABLES}
    files = set(run.record["files"]) - joint_files

    def work(session: Session) -> None:
        """Copy the run with its record, so that analyses can take the copy for a run like any other."""
        staged, record = session.folder.staged, run.record
        for name in files - {GENES.file, SIGNIFICANT_PAIRS.file}:
            _link_or_copy(run.folder / name, staged / name)
        launch.warnings[:0] = _warnings_of_mapping(record)
        record.pop("reference_error", None)
        session.record = record
        session.seconds |= record["seconds"]
        correct_run(session, rule, references, run)
        make_copy_safe(run, Result(staged, record))
        had_joint_tables = record.pop("joint", None) or (run.folder / f"{JOINT_COMMAND}.json").exists()
        if joint:
            joint_rule = "bh" if settings.method == "cfdr" else settings.method, settings.fdr
            record["joint"] = joint | write_calls_again(run.folder, read_genes(staged, record), joint_rule, staged)
        elif had_joint_tables:
            logger.warning(
                "The joint tables of %s are missing, edited or of an earlier version, so the new result has none. "
                "`cellqtl joint` makes them.",
                run.folder,
            )
        record["locations"] = locations_for_copy(settings.out, run.folder, record)
        record["settings"] |= settings.model_dump(mode="json", include={"fdr", *ReferenceSettings.model_fields})
        record["settings"] |= {"fdr_method": settings.method, "out": str(settings.out)}
        record["inputs"].pop("reference", None)
        if references:
            record["inputs"]["reference"] = session.fingerprints["reference"]

    outputs = {name.split("/")[0] for name in files} | (joint_files if joint else set())
    launch.write(work, inputs=inputs, outputs=sorted(outputs))
    return open_result(settings.out)


def _warnings_of_mapping(record: RunRecord) -> list[str]:
    """The run's warnings, less those about the correction that is being replaced."""
    notes = [record.get("reference_error")]
    for cell_type in record["cell_types"].values():
        guidance = cell_type.get("guidance")
        notes.append(cell_type.get("fdr_note") or (guidance["not_used"] if guidance else None))
    return [warning for warning in record["warnings"] if not any(note and note in warning for note in notes)]


def _link_or_copy(source: Path, target: Path) -> None:
    """Link a file where the file system allows, as the pairs can take many GB. No result is ever changed in place."""
    with replacing(target) as temporary:
        target.unlink(missing_ok=True)
        temporary.unlink(missing_ok=True)
        try:
            temporary.hardlink_to(source)
        except OSError:
            shutil.copyfile(source, temporary)


def _correct_table(settings: FdrSettings, rule: FdrRule) -> pd.DataFrame:
    out = settings.out
    if out.is_dir() or (out.exists() and not settings.overwrite):
        raise InputError(f"{out} exists. Name a new file, or replace a file with --overwrite.")
    if out.resolve() in [path.resolve() for path in settings.reference]:
        raise InputError(f"--out is the reference, {out}. Name a new file.")
    if (run := read_run_record(out.parent)) and out.name in [RECORD, *run["files"]]:
        raise InputError(f"{out} is part of a run, whose other files would no longer agree. Give fdr the run's folder.")
    table, genes = read_gene_results(settings.table)
    tested = genes[genes["p_gene"].notna()]
    reference = _reference_of_table(tested, settings) if settings.method == "cfdr" else None
    calls = [call_egenes(rows, str(name), rule, reference) for name, rows in tested.groupby("cell_type", sort=False)]
    columns = pd.concat([of_cell_type.columns for of_cell_type in calls]).reindex(table.index)
    columns["is_egene"] = columns["is_egene"].eq(True)
    if not settings.reference:
        columns = columns.drop(columns="p_reference", errors="ignore")
    # If the table has these columns, they are from an earlier correction.
    table = table.drop(columns=["p_nominal_threshold", "p_guided"], errors="ignore")
    table = table.assign(**genes.filter(["p_gene", "p_reference"])).assign(**columns)
    with replacing(out) as temporary:
        write_table(table, temporary)
    return table


def _reference_of_table(genes: pd.DataFrame, settings: FdrSettings) -> pd.DataFrame | None:
    """What guides the conditional FDR of a table: `--reference`, or else the table's own column `p_reference`."""
    if "chrom" not in genes or genes["chrom"].isna().any():
        raise InputError(f"The conditional FDR needs every tested gene's `chrom` in {settings.table}.")
    if not (genes["p_gene"] > NULL_LIKE).any():
        raise InputError(f"No p_gene in {settings.table} is above 0.5. Give every tested gene's gene-level p-value.")
    if settings.reference:
        record = read_run_record(settings.table.parent)
        refuse_unsound_nominal_tests(record, settings.table)
        references = open_references(settings, build=build_of_run(record))
        return references.look_up(genes, run_folder=settings.table.parent if record else None).guides
    if "p_reference" not in genes:
        raise InputError(f"The conditional FDR needs a column p_reference in {settings.table}, or a --reference.")
    p_reference = genes["p_reference"]
    listed = p_reference[p_reference < 1]
    if (listed > NULL_LIKE).mean() >= 0.1:  # many are large, so they were not chosen for being small
        return p_reference.to_frame("p")
    if len(listed) > 0.95 * len(genes):  # nearly every gene has a small one, so they are each gene's best
        return p_reference.to_frame("best_p")
    logger.warning(
        "p_reference has only small values, and only for some genes. If they are at our lead variants, whether a gene "
        "has one depends on our own noise. So they are not used, and q is Benjamini-Hochberg's. To gain from the "
        "reference, give its file as --reference."
    )
    return None
