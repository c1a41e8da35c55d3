"""What `joint` prints, and its section of the report."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from cellqtl.commands.joint.settings import JointSettings
from cellqtl.commands.joint.tables import Joint, JointRecord
from cellqtl.followup.listing import listing
from cellqtl.reporting.markup import Section, tag
from cellqtl.results.joint_tables import JOINT

_SHOWN = ["gene", "variant_id", "n_cell_types", "p_joint", "q", "best_cell_type"]
_HEADINGS = {"variant_id": "lead variant", "n_cell_types": "cell types", "best_cell_type": "strongest in"}
_METHOD = (
    "For evidence in any cell type, a weighted sum of the cell types' donor scores was tested beside each type, "
    "with donors permuted jointly."
)


def summary(outcome: Joint) -> Iterator[str]:
    yield _headline(outcome.genes, outcome.record)
    egenes = outcome.genes.query("is_egene")
    if len(egenes):
        n_shared = (egenes["best_test"] == "shared").sum()
        yield f"For {n_shared:,} of them, the cell types together give stronger evidence than any one alone."
    yield from outcome.record["notes"]
    yield f"{JOINT.file} is in {outcome.folder}."


def section(folder: Path, record: JointRecord) -> Section:
    genes = JOINT.read(folder)
    egenes = genes.query("is_egene").sort_values("p_joint")
    content = [tag("p", _headline(genes, record)), listing(egenes, JOINT, _SHOWN, **_HEADINGS)]
    return Section("All cell types together", content, method=_METHOD)


def _headline(genes: pd.DataFrame, record: JointRecord) -> str:
    n_egenes, fdr = genes["is_egene"].sum(), JointSettings.as_recorded(record["settings"]).fdr
    return f"{n_egenes:,} of {len(genes):,} tested genes have an eQTL in some cell type, at an FDR of {fdr:g}."
