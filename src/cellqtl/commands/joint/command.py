"""`joint`: a finished run's genes in all cell types together."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from cellqtl.cis.plan import plan_batches
from cellqtl.commands.joint.gene_batch import joint_batch, pool_cell_types
from cellqtl.commands.joint.scores import scores_by_cell_type
from cellqtl.commands.joint.settings import JointSettings
from cellqtl.commands.joint.tables import JOINT, Joint, JointRecord
from cellqtl.errors import InputError
from cellqtl.followup.analysis import ReopeningAnalysis
from cellqtl.running.checkpoints import read_checkpoints, run_with_checkpoints
from cellqtl.running.session import Progress, Session
from cellqtl.significance.fdr import q_values


def joint(folder: Path | str | None = None, *, progress: Progress | None = None, **options: object) -> Joint:
    """Test whether each gene has an eQTL in any cell type.

    Each cell type's null model gives a score per donor. A weighted sum of these scores gets the gene-level test, and
    the best of that test and the cell types' own is corrected for their number. The correction allows for their
    correlation, by permuting the donors in all cell types alike. The run's inputs are read again.

    Returns
    -------
    Joint
        `genes` is the table of `joint.tsv`.
    """
    settings = JointSettings.resolve(folder=folder, **options)
    return JointTesting(settings).launch(progress, returning=Joint)


class JointTesting(ReopeningAnalysis[JointSettings, JointRecord]):
    name = "joint"
    needs_permutations = True

    def check_run(self) -> None:
        if self.run.genes.query("status == 'tested'")["gene_id"].is_unique:
            raise InputError(
                f"{self.run.folder} has no gene that was tested in two cell types, so there is nothing to join. "
                "Give the folder of a `cellqtl run` with --cell-type."
            )

    def work(self, session: Session) -> None:
        study, tested = self.reopened.study, self.run.genes.query("status == 'tested'")
        pool = pool_cell_types(scores_by_cell_type(session, self.reopened, tested), tested, study)
        batches = plan_batches(pool.cell_type, study.genotypes, study.settings)
        test_batch = partial(joint_batch, pool=pool, study=study)
        checkpoints = run_with_checkpoints(
            session, "Testing all cell types together", batches, lambda _: test_batch, threads=self.settings.threads
        )
        # A gene has no joint test if it has one cell type, or no variant that passes the filters among all donors.
        genes = _best_cell_types(tested)
        genes.update(read_checkpoints(checkpoints, JOINT.names).set_index("gene_id"))
        corrected = q_values(genes["p_joint"].to_numpy(np.float64), method=self.settings.fdr_method)
        genes = genes.assign(q=corrected.q, is_egene=corrected.q <= self.settings.fdr)
        JOINT.write(genes.reset_index(), session.folder.staged)
        self.record["n_donors"] = len(pool.cell_type.donors)
        self.record["pi0"] = corrected.pi0
        self.record["notes"] = [corrected.note] if corrected.note else []


def _best_cell_types(tested: pd.DataFrame) -> pd.DataFrame:
    """By gene ID: the run's row of the gene's best cell type, with Bonferroni's correction as `p_joint`."""
    p_genes = tested.groupby("gene_id", sort=False)["p_gene"]
    genes = tested.loc[p_genes.idxmin()].set_index("gene_id")
    genes = genes.rename(columns={"cell_type": "best_cell_type", "p_gene": "p_best_cell_type"})
    genes["n_cell_types"] = p_genes.size()
    genes["p_joint"] = (genes["p_best_cell_type"] * genes["n_cell_types"]).clip(upper=1)
    return genes.assign(best_test="cell_type", p_shared=np.nan)
