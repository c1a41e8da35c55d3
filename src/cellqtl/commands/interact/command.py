"""`interact`: whether a finished run's eQTLs depend on a trait or on the cell type."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cellqtl.commands.interact.cell_types import TYPE_COLUMNS, type_rows
from cellqtl.commands.interact.settings import CELL_TYPE, InteractSettings
from cellqtl.commands.interact.trait import TRAIT_COLUMNS, trait_tests
from cellqtl.errors import InputError
from cellqtl.followup.abundances import check_scale
from cellqtl.followup.legacy import FollowUp, reopen, stage_table
from cellqtl.followup.reopen import Reopened
from cellqtl.results.files import read_result_table
from cellqtl.results.result import Result
from cellqtl.running.session import Launch, Progress, Session
from cellqtl.significance.fdr import q_values

FILE = "interactions.tsv"


@dataclass(frozen=True)
class Interactions(FollowUp):
    tests: pd.DataFrame = field(repr=False)
    """A row per cell type and gene; between cell types, per lead and other type."""


def interact(folder: Path | str | None = None, *, progress: Progress | None = None, **options: Any) -> Interactions:
    """Test eQTLs against a trait or the cell type. The keywords are the flags of `cellqtl interact`, with `with_`."""
    settings = InteractSettings.resolve(folder=folder, **options)
    with Launch("interact", settings, progress) as launch:
        reopened = reopen(settings, permuting=settings.with_ != CELL_TYPE)
        check_scale(reopened, settings.scale, needed=False)
        if settings.with_ == CELL_TYPE:
            _require_comparable(reopened.run)
        inputs = reopened.files | ({"traits": settings.traits} if settings.traits else {})
        launch.write(partial(_write, reopened=reopened, settings=settings), inputs=inputs, outputs=[FILE])
    columns = TYPE_COLUMNS if settings.with_ == CELL_TYPE else TRAIT_COLUMNS
    tests = read_result_table(settings.out / FILE, columns | {"q": "float64", "is_interaction": "bool"})
    return Interactions.of(launch, tests)


def _require_comparable(run: Result) -> None:
    if sum("not_mapped" not in record for record in run.record["cell_types"].values()) < 2:
        raise InputError(f"{run.folder} has one mapped cell type. Give the folder of a `cellqtl run` with --cell-type.")
    if run.genes.query("is_egene")["p_nominal_threshold"].isna().any():
        raise InputError(
            f"{run.folder} has eGenes without a nominal threshold, so the choice of their leads cannot be allowed for. "
            "Map again with --model lmm and the default --fdr-method."
        )


def _write(session: Session, *, reopened: Reopened, settings: InteractSettings) -> None:
    if settings.with_ == CELL_TYPE:
        tests = pd.DataFrame(type_rows(session, reopened), columns=list(TYPE_COLUMNS))
    else:
        tests = trait_tests(session, reopened, settings)
    tests["q"] = np.nan
    notes = session.record["notes"] = []
    for name, own in tests.groupby("cell_type"):
        corrected = q_values(own["p_interaction"].to_numpy(np.float64), method=settings.fdr_method)
        tests.loc[own.index, "q"] = corrected.q
        notes += [f"{name}: {corrected.note}"] if corrected.note else []
    whole = {name: "Int64" for name in ("pos", "n_variants") if name in tests}
    stage_table(session, tests.astype(whole).assign(is_interaction=tests["q"] <= settings.fdr), FILE)
