"""What the analyses of a finished run share, whether or not they reopen its inputs."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import pandas as pd

from cellqtl.errors import InputError
from cellqtl.followup import reopen as reopening
from cellqtl.io.digest import sha256_of
from cellqtl.io.tables import write_table
from cellqtl.results.files import GENES_FILE
from cellqtl.results.lineage import RUN, result_id, sources_of
from cellqtl.results.record import read_record
from cellqtl.results.result import Result, open_result
from cellqtl.running.session import Launch, Session

VARIANT = ["variant_id", "chrom", "pos", "effect_allele", "other_allele"]
LEAD = ["gene_id", "gene_name", *VARIANT]


@dataclass(frozen=True)
class FollowUp:
    folder: Path
    record: dict[str, Any] = field(repr=False)
    """The content of the command's JSON file."""

    @classmethod
    def of(cls, launch: Launch, *tables: pd.DataFrame) -> Self:
        out = launch.settings.out
        return cls(out, read_record(out / f"{launch.command}.json") or {}, *tables)


def run_files(folder: Path) -> list[Path]:
    """What an analysis reads of its run. The record is left out, since its timings differ when a run is repeated."""
    return [folder / GENES_FILE]


def is_of_run(record: dict[str, Any], run: Result) -> bool:
    """Whether an analysis was made from this run, with its genes as they are now."""
    same_genes = record["identity"]["run"][0] == sha256_of(run.folder / GENES_FILE)
    return same_genes and sources_of(record["identity"])[RUN] == result_id(run.folder, run.record)


def stage_table(session: Session, table: pd.DataFrame, name: str) -> None:
    session.folder.staged.mkdir(exist_ok=True)
    write_table(table, session.folder.staged / name)


class _Reopened(reopening.Reopened):
    @property
    def files(self) -> Any:
        return self.inputs.files | {"run": run_files(self.run.folder)}


def reopen(settings: Any, *, permuting: bool = False) -> Any:
    run = open_result(settings.folder)
    if permuting and not run.settings.permutations:
        raise InputError(f"This analysis needs permutations, and {run.folder} has none. Map without --permutations 0.")
    return _Reopened(run, reopening.reopen(run, settings).inputs)
