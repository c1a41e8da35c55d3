"""What `effects` prints, and its section of the report."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from cellqtl.commands.effects.tables import EFFECTS
from cellqtl.reporting.markup import Section, gene_labels, searchable, tag
from cellqtl.results.record import Record

if TYPE_CHECKING:
    from cellqtl.commands.effects.command import Effects

_HEADINGS = {
    "gene": "gene",
    "variant_id": "lead variant",
    "effect_allele": "effect allele",
    "lead_cell_type": "found in",
    "cell_type": "cell type",
    "log2_afc": "log2 fold change",
    "se": "se",
}
_CAUTION = "In the cell type where a lead was found, its fold change is biased away from 0."
_METHOD = (
    "Allelic fold changes were fitted to abundances by quasi-likelihood, with the known covariates, principal "
    "components learnt without the gene, and standard errors clustered by donor, with close relatives in one cluster."
)


def summary(outcome: "Effects") -> Iterator[str]:
    yield _headline(outcome.effects)
    yield f"{EFFECTS.file} is in {outcome.folder}."


def section(folder: Path, record: Record) -> Section:
    effects = EFFECTS.read(folder)
    estimated = effects.query("status == 'estimated'").assign(gene=gene_labels)
    content = [tag("p", f"{_headline(effects)} {_CAUTION}"), searchable(estimated, _HEADINGS, EFFECTS.file)]
    return Section("Allelic fold changes", content, method=_METHOD)


def _headline(effects: pd.DataFrame) -> str:
    if effects.empty:
        return "The run has no eGenes, so there is no effect to estimate."
    n_estimated = (effects["status"] == "estimated").sum()
    return f"Estimated {n_estimated:,} of {len(effects):,} fold changes, one for each lead and cell type."
