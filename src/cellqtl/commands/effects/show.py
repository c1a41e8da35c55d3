"""What `effects` prints, and its section of the report."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from cellqtl.commands.effects.tables import EFFECTS, Effects
from cellqtl.reporting.listing import listing
from cellqtl.reporting.markup import Section, tag
from cellqtl.results.joint_results import call_noun
from cellqtl.results.record import Record

_TITLE = "Allelic fold changes"
_SHOWN = ["gene_id", "variant_id", "lead_cell_type", "cell_type", "log2_afc", "se", "status"]
_HEADINGS = {"variant_id": "lead variant", "lead_cell_type": "found in"}
_CAUTION = "In the cell type where a lead was found, its fold change is biased away from 0."
_METHOD = (
    "Allelic fold changes were fitted to abundances by quasi-likelihood, with the known covariates, principal "
    "components learnt without the gene, and standard errors clustered by donor, with close relatives in one cluster."
)


def summary(outcome: Effects) -> Iterator[str]:
    yield _headline(outcome.effects, call_noun(outcome.folder, outcome.record["settings"]))
    yield f"{EFFECTS.file} is in {outcome.folder}."


def section(folder: Path, record: Record) -> Section:
    effects = EFFECTS.read(folder)
    headline = _headline(effects, call_noun(folder, record["settings"]))
    rows = listing(_TITLE, effects, EFFECTS, _SHOWN, note=_CAUTION, headings=_HEADINGS)
    return Section(_TITLE, [tag("p", headline), rows], method=_METHOD)


def _headline(effects: pd.DataFrame, noun: str) -> str:
    if effects.empty:
        return f"The run has no {noun}s, so there is no effect to estimate."
    n_estimated = (effects["status"] == "estimated").sum()
    return f"Estimated {n_estimated:,} of {len(effects):,} fold changes, one for each lead and cell type."
