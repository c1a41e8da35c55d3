"""What `joint` prints, and its section of the report."""

from collections.abc import Iterator
from pathlib import Path

from cellqtl.commands.joint.settings import JointSettings
from cellqtl.commands.joint.tables import Joint, JointRecord
from cellqtl.commands.run.show import egene_lines, wrapped
from cellqtl.reporting.listing import listing
from cellqtl.reporting.markup import Section, tag
from cellqtl.reporting.text import text_table
from cellqtl.results.joint_results import JointResults
from cellqtl.results.joint_tables import CELL_TYPE_PAIRS, JOINT, SHARING

_TITLE = "All cell types together"
_SHOWN = ["gene_id", "is_egene", "variant_id", "n_cell_types", "p_joint", "q", "best_cell_type"]
_HEADINGS = {"is_egene": "eGene", "variant_id": "lead variant", "n_cell_types": "cell types"}
_HEADINGS |= {"best_cell_type": "strongest in"}
_METHOD = (
    "For evidence in any cell type, a weighted sum of the cell types' donor scores was tested beside each type, "
    "with donors permuted jointly."
)


def summary(outcome: Joint) -> Iterator[str]:
    joint = JointResults(outcome.folder, outcome.record)
    yield from egene_lines(joint)
    counts = joint.call_counts[["n_own", "n_borrowed"]].reset_index()
    yield text_table(["cell type", "own calls", "borrowed calls"], counts.to_numpy(object).tolist())
    yield "Own calls are those of the run, from one cell type's data."
    yield wrapped(joint.borrowing_rule())
    yield from outcome.record["notes"]
    yield f"{JOINT.file}, {SHARING.file} and {CELL_TYPE_PAIRS.file} are in {outcome.folder}."


def section(folder: Path, record: JointRecord) -> Section:
    """The eGenes that version 0.1.0 found. Later results are the report's main part, and need no section."""
    if SHARING.file in record["files"]:
        return Section(_TITLE, [])
    genes, fdr = JOINT.read(folder), JointSettings.as_recorded(record["settings"]).fdr
    egenes = genes.query("is_egene")
    text = f"{len(egenes):,} of {len(genes):,} tested genes have an eQTL in some cell type, at an FDR of {fdr:g}."
    rows = listing(_TITLE, genes, JOINT, _SHOWN, order="p_joint", headings=_HEADINGS)
    return Section(_TITLE, [tag("p", text), rows], method=_METHOD)
