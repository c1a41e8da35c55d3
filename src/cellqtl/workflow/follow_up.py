"""What the analyses of a finished run share, whether or not they reopen its inputs."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import pandas as pd

from cellqtl.io.results import GENES_FILE
from cellqtl.io.tables import write_table
from cellqtl.workflow.folder import RECORD, read_record
from cellqtl.workflow.session import Launch, Session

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
    """What tells an analysis that it is of this run."""
    return [folder / GENES_FILE, folder / RECORD]


def stage_table(session: Session, table: pd.DataFrame, name: str) -> None:
    session.folder.staged.mkdir(exist_ok=True)
    write_table(table, session.folder.staged / name)
