"""What `joint` prints, and its section of the report."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from cellqtl.commands.joint.settings import JointSettings
from cellqtl.commands.joint.tables import JOINT, JointRecord
from cellqtl.reporting.markup import Section, gene_labels, searchable, tag

if TYPE_CHECKING:
    from cellqtl.commands.joint.command import Joint

_HEADINGS = {
    "gene": "gene",
    "variant_id": "lead variant",
    "n_cell_types": "cell types",
    "p_joint": "p joint",
    "q": "q",
    "best_cell_type": "strongest in",
}
_METHOD = (
    "For evidence in any cell type, a weighted sum of the cell types' donor scores was tested beside each type, "
    "with donors permuted jointly."
)


def summary(outcome: "Joint") -> Iterator[str]:
    yield _headline(outcome.genes, outcome.record)
    egenes = outcome.genes.query("is_egene")
    if len(egenes):
        n_shared = (egenes["best_test"] == "shared").sum()
        yield f"For {n_shared:,} of them, the cell types together give stronger evidence than any one alone."
    yield from outcome.record["notes"]
    yield f"{JOINT.file} is in {outcome.folder}."


def section(folder: Path, record: JointRecord) -> Section:
    genes = JOINT.read(folder)
    egenes = genes.query("is_egene").sort_values("p_joint").assign(gene=gene_labels)
    content = [tag("p", _headline(genes, record)), searchable(egenes, _HEADINGS, JOINT.file)]
    return Section("All cell types together", content, method=_METHOD)


def _headline(genes: pd.DataFrame, record: JointRecord) -> str:
    n_egenes, fdr = genes["is_egene"].sum(), JointSettings.as_recorded(record["settings"]).fdr
    return f"{n_egenes:,} of {len(genes):,} tested genes have an eQTL in some cell type, at an FDR of {fdr:g}."
