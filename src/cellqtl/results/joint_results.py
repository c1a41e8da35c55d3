"""What a run's cell types show together, and the words for it that the terminal, notebooks and the report share.

An eGene is a gene with an eQTL in any cell type. A call is a gene in one cell type: an own call rests on that type's
data, and a borrowed call on all types' data.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from cellqtl.results.joint_tables import CELL_TYPE_PAIRS, JOINT, SHARING
from cellqtl.results.lineage import JOINT_COMMAND, analyses_in, joint_summary
from cellqtl.results.record import JointSummary, StudyRecord, read_run_record

LABEL_MEANINGS = (
    "A shared eQTL acts with one sign in every cell type that tested its gene. A specific one is shown to be absent, "
    "far weaker or reversed in some. Undetermined means that the data cannot tell."
)


@dataclass(frozen=True)
class JointResults:
    """The tables of the cell types together, whether `run` or `joint` wrote them. They are read when first used."""

    folder: Path
    record: JointSummary

    @cached_property
    def genes(self) -> pd.DataFrame:
        return JOINT.read(self.folder)

    @cached_property
    def egenes(self) -> pd.DataFrame:
        return self.genes[self.genes["is_egene"]]

    @cached_property
    def sharing(self) -> pd.DataFrame:
        return SHARING.read(self.folder)

    @cached_property
    def cell_type_pairs(self) -> pd.DataFrame:
        return CELL_TYPE_PAIRS.read(self.folder)

    @cached_property
    def call_counts(self) -> pd.DataFrame:
        """By cell type: its numbers of own calls (`n_own`), borrowed calls (`n_borrowed`) and both (`n_both`)."""
        rows = SHARING.read(self.folder, only=["cell_type", "is_own_call", "is_active"])
        is_own, is_borrowed = rows["is_own_call"], rows["is_active"]
        calls = pd.DataFrame({"n_own": is_own, "n_borrowed": is_borrowed, "n_both": is_own & is_borrowed})
        return calls.groupby(rows["cell_type"], sort=False).sum()

    def headline(self) -> str:
        """The number of eGenes, and what makes a gene one."""
        return (
            f"{counted(len(self.egenes), 'eGene')}: genes with an eQTL in any cell type, "
            f"of {len(self.genes):,} tested, at an FDR of {self.record['fdr']:g}."
        )

    def label_counts(self) -> str:
        """The numbers of shared, specific and undetermined eGenes, as a sentence."""
        labels = self.egenes["sharing"]
        counts = [f"{(labels == label).sum():,} {label}" for label in ("shared", "specific", "undetermined")]
        return f"Among the eGenes: {', '.join(counts)}."

    def borrowing_rule(self) -> str:
        """What borrowed calls are. They are a second list, which must not be added to the own calls."""
        rule = f"Borrowed calls also use the other cell types' data, at an FDR of {self.record['fdr']:g} in each type."
        totals = self.call_counts.sum()
        if not totals["n_own"]:
            return rule
        return f"{rule} They include {totals['n_both']:,} of the {counted(totals['n_own'], 'own call')}."


def joint_results(folder: Path) -> JointResults | None:
    """The joint results of the run in `folder`. None if it has one cell type, or a table is missing or was edited."""
    record = joint_summary(folder)
    return JointResults(folder, record) if record else None


def advice_to_join(folder: Path) -> str:
    """What to tell the user of a run that has several cell types and no joint results."""
    command = "cellqtl joint --overwrite" if JOINT_COMMAND in analyses_in(folder) else "cellqtl joint"
    return (
        "The union of the cell types' calls has no controlled FDR. For the genes with an eQTL in any type, their "
        f"sharing and the borrowed calls, run `{command}` on this folder."
    )


def n_mapped_cell_types(record: StudyRecord) -> int:
    """The number of cell types that tested a gene."""
    return sum(bool(cell_type["genes"].get("tested")) for cell_type in record["cell_types"].values())


def own_call_noun(n_cell_types: int) -> str:
    """The word for a gene that is significant in one cell type, in a study of this many."""
    return "own call" if n_cell_types > 1 else "eGene"


def call_noun(folder: Path, settings: Mapping[str, object]) -> str:
    """The word for what an analysis with these settings started from. `folder` has its results."""
    if settings.get("borrowed"):
        return "borrowed call"
    run = read_run_record(folder)
    if run is None or "cell_types" not in run:  # the results were written outside the run's folder
        return "call"
    return own_call_noun(n_mapped_cell_types(run))


def counted(number: int, noun: str) -> str:
    """Like `1 eGene` or `1,200 eGenes`."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def sentence_case(text: str) -> str:
    """The text with a capital first letter, unless it starts with `eGene`."""
    return text if text.startswith("eGene") else text[0].upper() + text[1:]
