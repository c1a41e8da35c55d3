"""`joint`: a finished run's genes in all cell types together."""

import shutil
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
from cellqtl.models.cell_type import CellType
from cellqtl.results.joint_tables import CELL_TYPE_PAIRS, JOINT_TABLES
from cellqtl.results.result import open_result
from cellqtl.running.session import Progress, Session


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
    run = open_result(settings.folder)
    has_tables = "joint" in run.record and all((run.folder / table.file).exists() for table in JOINT_TABLES)
    analysis = FromTables(settings) if has_tables else FromInputs(settings)
    return analysis.launch(progress, returning=Joint)


class FromTables(Analysis[JointSettings, JointRecord]):
    name = "joint"

    def work(self, session: Session) -> None:
        run, staged = self.run, session.folder.staged
        calls = write_calls_again(run.folder, run.genes, (self.settings.fdr_method, self.settings.fdr), staged)
        shutil.copyfile(run.folder / CELL_TYPE_PAIRS.file, staged / CELL_TYPE_PAIRS.file)
        self.record.update(run.record["joint"] | calls)


class FromInputs(ReopeningAnalysis[JointSettings, JointRecord]):
    name = "joint"

    def check_run(self) -> None:
        if not has_several_cell_types(self.run.genes):
            raise InputError(
                f"{self.run.folder} does not have two cell types with a tested gene, so there is nothing to join. "
                "Give the folder of a `cellqtl run` with --cell-type."
            )

    def work(self, session: Session) -> None:
        study, genes, scores = self.reopened.study, self.run.genes, {}
        for cell_type, _, tested in self.reopened.cell_types_of(session, genes.query("status == 'tested'")):
            row_of_gene = cell_type.genes.set_index("gene_id")["row"].loc[tested["gene_id"]]
            batches = [row_of_gene.iloc[start : start + MOST_GENES] for start in range(0, len(tested), MOST_GENES)]
            files = run_with_bases(session, f"Fitting genes in {cell_type.name}", batches, _score, cell_type, study)
            scores[cell_type.name] = DonorScores(cell_type.donors, files)
        rule = self.settings.fdr_method, self.settings.fdr
        self.record.update(analyse_together(session, study, genes, scores, rule))


def _score(cell_type: CellType, bases: Sequence[Basis], row_of_gene: pd.Series) -> pa.Table:
    """Fit these genes' null models again, and give their donor scores."""
    rows = row_of_gene.to_numpy()
    return score_table(row_of_gene.index.tolist(), cell_type.gene_models.fit(bases, rows), cell_type.slopes[rows])
