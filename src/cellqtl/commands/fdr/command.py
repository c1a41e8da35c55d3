"""`fdr`: another correction over genes, for a finished run or a table, without mapping again."""

import logging
import shutil
from pathlib import Path
from typing import Any

import pandas as pd

from cellqtl.cis.correction import judge_genes
from cellqtl.cis.recorrection import correct_run, look_up_guides
from cellqtl.cis.references import build_of_run, open_references, refuse_unsound_nominal_tests
from cellqtl.commands.fdr.settings import FdrSettings
from cellqtl.errors import InputError
from cellqtl.io.gene_results import read_gene_results
from cellqtl.io.tables import write_table
from cellqtl.results.files import GENES_FILE, SIGNIFICANT_PAIRS_FILE
from cellqtl.results.first_format import make_copy_safe
from cellqtl.results.folder import finish_interrupted_move, replacing
from cellqtl.results.record import RECORD, read_record
from cellqtl.results.result import Result, open_result
from cellqtl.running.locations import locations_from
from cellqtl.running.session import Launch, Progress, Session
from cellqtl.settings.references import ReferenceSettings
from cellqtl.significance.conditional_fdr import NULL_LIKE

logger = logging.getLogger(__name__)


def fdr(table: Path | str | None = None, *, progress: Progress | None = None, **options: Any) -> Result | pd.DataFrame:
    """Correct over genes: a run's folder gives a whole new result, and a table gives the table with `q` and `is_egene`.

    The keywords are the flags of `cellqtl fdr`.
    """
    settings = FdrSettings.resolve(table=table, **options)
    with Launch("fdr", settings, progress) as launch:
        return _correct_folder(settings, launch) if settings.table.is_dir() else _correct_table(settings)


def _correct_folder(settings: FdrSettings, launch: Launch) -> Result:
    finish_interrupted_move(settings.table)
    run = open_result(settings.table)
    if settings.method == "cfdr" and not settings.reference:
        raise InputError("--method cfdr needs a --reference.")
    if settings.reference:
        refuse_unsound_nominal_tests(run.record, run.folder)
    references = open_references(settings, build=build_of_run(run.record)) if settings.reference else None

    def work(session: Session) -> None:
        staged, record = session.folder.staged, run.record
        for name in set(record["files"]) - {GENES_FILE, SIGNIFICANT_PAIRS_FILE}:
            _share(run.folder / name, staged / name)
        notes = [
            own.get("fdr_note") or (own.get("guidance") or {}).get("not_used") for own in record["cell_types"].values()
        ]
        notes.append(record.pop("reference_error", None))
        launch.warnings.messages[:0] = [
            warning for warning in record["warnings"] if not any(note and note in warning for note in notes)
        ]
        correct_run(
            run.folder,
            staged,
            record,
            settings.method,
            settings.fdr,
            references,
            storey_lambda=settings.storey_lambda,
            finished=run,
        )
        make_copy_safe(run, Result(staged, record))
        changed = settings.model_dump(mode="json", include={"fdr", *ReferenceSettings.model_fields})
        record["locations"] = locations_from(settings.out, run.folder, record)
        record["settings"] |= changed | {"fdr_method": settings.method, "out": str(settings.out)}
        record["inputs"].pop("reference", None)
        record["inputs"] |= {name: files for name, files in session.fingerprints.items() if name == "reference"}
        session.record |= record
        session.seconds |= record["seconds"]

    inputs = {"table": run.folder / RECORD} | ({"reference": references.files} if references else {})
    launch.write(work, inputs=inputs, outputs=sorted({name.split("/")[0] for name in run.record["files"]}))
    return open_result(settings.out)


def _share(source: Path, target: Path) -> None:
    """The pairs can take many GB, so link where the file system allows. Results are replaced, never written into."""
    with replacing(target) as temporary:
        target.unlink(missing_ok=True)
        temporary.unlink(missing_ok=True)
        try:
            temporary.hardlink_to(source)
        except OSError:
            shutil.copyfile(source, temporary)


def _correct_table(settings: FdrSettings) -> pd.DataFrame:
    out = settings.out
    if out.is_dir() or (out.exists() and not settings.overwrite):
        raise InputError(f"{out} exists. Name a new file, or replace a file with --overwrite.")
    if out.resolve() in [path.resolve() for path in settings.reference]:
        raise InputError(f"--out is the reference, {out}. Name a new file.")
    if (run := read_record(out.parent / RECORD)) and out.name in [RECORD, *run["files"]]:
        raise InputError(f"{out} is part of a run, whose other files would no longer agree. Give fdr the run's folder.")
    table, genes = read_gene_results(settings.table)
    tested = genes[genes["p_gene"].notna()]
    reference = None
    if settings.method == "cfdr":
        if "chrom" not in tested or tested["chrom"].isna().any():
            raise InputError(f"The conditional FDR needs every tested gene's `chrom` in {settings.table}.")
        if not (tested["p_gene"] > NULL_LIKE).any():
            raise InputError(
                f"No p_gene in {settings.table} is above 0.5. Give every tested gene's gene-level p-value."
            )
        reference = _reference_of_table(tested, settings)

    judged = []
    for name, own in tested.groupby("cell_type", sort=False):
        looked_up = None if reference is None else reference.loc[own.index]
        verdicts = judge_genes(
            own,
            str(name),
            method=settings.method,
            level=settings.fdr,
            reference=looked_up,
            storey_lambda=settings.storey_lambda,
        )
        judged.append(verdicts.columns)
    columns = pd.concat(judged).reindex(table.index)
    columns["is_egene"] = columns["is_egene"].eq(True)
    if not settings.reference:
        columns = columns.drop(columns="p_reference", errors="ignore")
    # These two would be another correction's.
    table = table.drop(columns=["p_nominal_threshold", "p_guided"], errors="ignore")
    table = table.assign(**genes.filter(["p_gene", "p_reference"])).assign(**columns)
    with replacing(out) as temporary:
        write_table(table, temporary)
    return table


def _reference_of_table(genes: pd.DataFrame, settings: FdrSettings) -> pd.DataFrame | None:
    if settings.reference:
        folder = settings.table.parent if (settings.table.parent / RECORD).exists() else None
        record = read_record(settings.table.parent / RECORD)
        refuse_unsound_nominal_tests(record, settings.table)
        return look_up_guides(genes, open_references(settings, build=build_of_run(record)), folder)[0]
    if "p_reference" not in genes:
        raise InputError(f"The conditional FDR needs a column p_reference in {settings.table}, or a --reference.")
    given = genes["p_reference"]
    listed = given[given < 1]
    if (listed > NULL_LIKE).mean() >= 0.1:
        return given.to_frame("p")
    if len(listed) > 0.95 * len(given):
        return given.to_frame("best_p")
    logger.warning(
        "p_reference has only small values, for some genes. If those are at our leads, being listed follows our own "
        "noise, so q is Benjamini-Hochberg's without them. Give the file itself as --reference to gain from it."
    )
    return None
