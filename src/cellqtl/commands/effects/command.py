"""`effects`: each eQTL's allelic fold change in every cell type."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from cellqtl.commands.effects.settings import EffectsSettings
from cellqtl.followup.abundances import check_scale
from cellqtl.followup.lead_effects import FITTED, lead_effects
from cellqtl.followup.legacy import LEAD, FollowUp, reopen, stage_table
from cellqtl.followup.reopen import Reopened
from cellqtl.results.files import read_result_table
from cellqtl.results.legacy_columns import GENES
from cellqtl.running.session import Launch, Progress, Session

FILE = "effects.tsv"
COLUMNS = {"lead_cell_type": "string"} | {name: GENES[name] for name in (*LEAD, "cell_type")} | FITTED


@dataclass(frozen=True)
class Effects(FollowUp):
    effects: pd.DataFrame = field(repr=False)
    """A row per eGene's lead and cell type."""


def effects(folder: Path | str | None = None, *, progress: Progress | None = None, **options: Any) -> Effects:
    """Estimate each eQTL's allelic fold change in every cell type. The keywords are the flags of `cellqtl effects`."""
    settings = EffectsSettings.resolve(folder=folder, **options)
    with Launch("effects", settings, progress) as launch:
        reopened = reopen(settings)
        check_scale(reopened, settings.scale, needed=True)
        launch.write(partial(_write, reopened=reopened, scale=settings.scale), inputs=reopened.files, outputs=[FILE])
    return Effects.of(launch, read_result_table(settings.out / FILE, COLUMNS))


def _write(session: Session, *, reopened: Reopened, scale: str | None) -> None:
    tables = [
        part.leads[LEAD].assign(
            lead_cell_type=part.leads["cell_type"],
            cell_type=name,
            **{column: fits[column].to_numpy() for column in FITTED},
        )
        for part in lead_effects(session, reopened, scale)
        for name, fits in part.fits.items()
    ]
    table = pd.concat(tables).sort_index(kind="stable") if tables else pd.DataFrame()
    stage_table(session, table.reindex(columns=list(COLUMNS)), FILE)
