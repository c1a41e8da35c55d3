"""What `effects` prints, and its section of the report."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from cellqtl.commands.effects.tables import EFFECTS, Effects
from cellqtl.followup.listing import listing
from cellqtl.reporting.markup import Section, tag
from cellqtl.results.joint_results import call_noun
from cellqtl.results.record import Record

_SHOWN = ["gene", "variant_id", "effect_allele", "lead_cell_type", "cell_type", "log2_afc", "se"]
_HEADINGS = {"variant_id": "lead variant", "lead_cell_type": "found in", "log2_afc": "log2 fold change"}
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
    estimated = effects.query("status == 'estimated'")
    headline = _headline(effects, call_noun(folder, record["settings"]))
    content = [tag("p", f"{headline} {_CAUTION}"), listing(estimated, EFFECTS, _SHOWN, **_HEADINGS)]
    return Section("Allelic fold changes", content, method=_METHOD)


def _headline(effects: pd.DataFrame, noun: str) -> str:
    if effects.empty:
        return f"The run has no {noun}s, so there is no effect to estimate."
    n_estimated = (effects["status"] == "estimated").sum()
    return f"Estimated {n_estimated:,} of {len(effects):,} fold changes, one for each lead and cell type."
