"""`joint`: a finished run's genes in all cell types together."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa

from cellqtl.association.covariance import Basis
from cellqtl.cis.joint.analysis import analyse_together, has_several_cell_types
from cellqtl.cis.joint.calls import write_calls_again
from cellqtl.cis.joint.scores import DonorScores, score_table
from cellqtl.cis.plan import MOST_GENES
from cellqtl.commands.joint.settings import JointSettings
from cellqtl.commands.joint.tables import Joint, JointRecord
from cellqtl.errors import InputError
from cellqtl.followup.analysis import Analysis, ReopeningAnalysis
from cellqtl.followup.egenes import run_with_bases
from cellqtl.io.digest import sha256_of
from cellqtl.models.cell_type import CellType
from cellqtl.results.folder import OutputFolder
from cellqtl.results.lineage import JOINT_COMMAND, joint_summary, joint_summary_in
from cellqtl.results.record import RECORD, JointSummary, read_record
from cellqtl.running.session import InputFiles, Progress, Session
from cellqtl.settings.reopening import INPUTS
from cellqtl.study.variants import dosages_of, variant_rows


def joint(folder: Path | str | None = None, *, progress: Progress | None = None, **options: object) -> Joint:
    """Analyse a run's cell types together: which genes have an eQTL in any type, in which types, and how large.

    `run` does this itself. For its folder, this only makes the calls again, at another FDR if one is given. For a
    folder that lacks the tables, such as one of version 0.1.0, the run's inputs are read again.

    Returns
    -------
    Joint
        `genes`, `sharing` and `cell_type_pairs` are the tables of `joint.tsv`, `sharing.tsv` and `cell_type_pairs.tsv`.
    """
    settings = JointSettings.resolve(folder=folder, **options)
    for path in (settings.folder, settings.out):
        OutputFolder(path, JOINT_COMMAND).finish_interrupted_move()
    summary, previous = joint_summary(settings.folder), read_record(settings.out / f"{JOINT_COMMAND}.json")
    # A result that was made from the inputs is known again only by those inputs.
    repeats_from_inputs = previous and previous["inputs"].get("genotypes") and not settings.overwrite
    analysis = FromTables(settings, summary) if summary and not repeats_from_inputs else FromInputs(settings)
    return analysis.launch(progress, returning=Joint)


class FromTables(Analysis[JointSettings, JointRecord]):
    """Makes the calls again, from the joint tables that `summary` describes."""

    name = JOINT_COMMAND

    def __init__(self, settings: JointSettings, summary: JointSummary) -> None:
        super().__init__(settings)
        self.summary = summary

    def check_run(self) -> None:
        _refuse_to_replace_edited_tables(self.settings)

    def open_inputs(self) -> InputFiles:
        # The run's inputs are not read, so naming them does not make this another result.
        return {name: [] for name in INPUTS}

    def work(self, session: Session) -> None:
        rule = self.settings.fdr_method, self.settings.fdr
        calls = write_calls_again(self.run.folder, self.run.genes, rule, session.folder.staged)
        self.record.update(self.summary | calls)


class FromInputs(ReopeningAnalysis[JointSettings, JointRecord]):
    """Fits every tested gene's null model again, for the donors' scores that the run did not keep."""

    name = JOINT_COMMAND

    def check_run(self) -> None:
        _refuse_to_replace_edited_tables(self.settings)
        if not has_several_cell_types(self.run.genes):
            raise InputError(
                f"{self.run.folder} does not have two cell types with a tested gene, so there is nothing to join. "
                "Give the folder of a `cellqtl run` with --cell-type."
            )

    def work(self, session: Session) -> None:
        study, genes, scores = self.reopened.study, self.run.genes, {}
        for cell_type, _, tested in self.reopened.cell_types_of(session, genes.query("status == 'tested'")):
            tested = tested.set_index("gene_id").join(cell_type.genes.set_index("gene_id")["row"])
            tested["variant_row"] = variant_rows(study, tested["variant_id"])
            batches = [tested.iloc[start : start + MOST_GENES] for start in range(0, len(tested), MOST_GENES)]
            task = f"Fitting genes in {cell_type.name}"
            files = run_with_bases(session, task, batches, self._score, cell_type, study)
            scores[cell_type.name] = DonorScores(cell_type.donors, files)
        rule = self.settings.fdr_method, self.settings.fdr
        self.record.update(analyse_together(session, study, genes, scores, rule))

    def _score(self, cell_type: CellType, bases: Sequence[Basis], genes: pd.DataFrame) -> pa.Table:
        """Fit these genes' null models again, and give their donor scores."""
        models = cell_type.gene_models.fit(bases, genes["row"].to_numpy())
        leads = dosages_of(self.reopened.study, genes["variant_row"].to_numpy(), cell_type.donors)
        return score_table(cell_type, genes["row"], models, leads)


def _refuse_to_replace_edited_tables(settings: JointSettings) -> None:
    """The run's joint tables are replaced without `--overwrite`, but only while they are as it wrote them."""
    out = settings.out
    if settings.overwrite or (out / f"{JOINT_COMMAND}.json").exists():
        return
    for name, digest in joint_summary_in(read_record(out / RECORD)).get("sha256", {}).items():
        if (out / name).is_file() and sha256_of(out / name) != digest:
            raise InputError(
                f"{out / name} is not as the run wrote it. Move it, choose another --out, or replace it with "
                "--overwrite."
            )
