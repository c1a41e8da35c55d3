"""`joint`: a finished run's genes in all cell types together."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cellqtl.cis.plan import plan_batches
from cellqtl.commands.joint.gene_batch import joint_batch, pool_types
from cellqtl.commands.joint.scores import scores_by_type
from cellqtl.commands.joint.settings import JointSettings
from cellqtl.errors import InputError
from cellqtl.followup.legacy import VARIANT, FollowUp, reopen, stage_table
from cellqtl.followup.reopen import Reopened
from cellqtl.results.files import read_result_table
from cellqtl.results.legacy_columns import GENES
from cellqtl.results.result import open_result
from cellqtl.running.checkpoints import read_checkpoints, run_with_checkpoints
from cellqtl.running.session import Launch, Progress, Session
from cellqtl.significance.fdr import q_values

_FILE = "joint.tsv"
_COLUMNS = (
    {name: GENES[name] for name in ("gene_id", "gene_name", *VARIANT)}
    | {"n_cell_types": "int64", "p_joint": "float64", "q": "float64", "is_egene": "bool", "best_test": "string"}
    | {"p_shared": "float64", "best_cell_type": "string", "p_best_cell_type": "float64"}
)


@dataclass(frozen=True)
class Joint(FollowUp):
    genes: pd.DataFrame = field(repr=False)
    """A row per gene that was tested in some cell type."""


def joint(folder: Path | str | None = None, *, progress: Progress | None = None, **options: Any) -> Joint:
    """Test each gene in all cell types together. The keywords are the flags of `cellqtl joint`."""
    settings = JointSettings.resolve(folder=folder, **options)
    with Launch("joint", settings, progress) as launch:
        tested = open_result(settings.folder).genes.query("status == 'tested'")
        if not tested["gene_id"].duplicated().any():
            raise InputError(
                f"{settings.folder} has no gene that was tested in two cell types, so there is nothing to join. "
                "Give the folder of a `cellqtl run` with --cell-type."
            )
        reopened = reopen(settings, permuting=True)
        work = partial(_write, reopened=reopened, tested=tested, settings=settings)
        launch.write(work, inputs=reopened.files, outputs=[_FILE])
    return Joint.of(launch, read_result_table(settings.out / _FILE, _COLUMNS))


def _write(session: Session, *, reopened: Reopened, tested: pd.DataFrame, settings: JointSettings) -> None:
    genes = _table(tested, _test_gene_batches(session, reopened, tested))
    corrected = q_values(genes["p_joint"].to_numpy(np.float64), method=settings.fdr_method)
    session.record |= {"pi0": corrected.pi0, "notes": [corrected.note] if corrected.note else []}
    stage_table(session, genes.assign(q=corrected.q, is_egene=corrected.q <= settings.fdr), _FILE)


def _test_gene_batches(session: Session, reopened: Reopened, tested: pd.DataFrame) -> pd.DataFrame:
    study = reopened.study
    everything = pool_types(scores_by_type(session, reopened, tested), tested, study)
    session.record |= {"n_donors": len(everything.pooled.donors)} | everything.pooled.record
    batches = plan_batches(everything.pooled, study.genotypes, study.settings)
    work = partial(joint_batch, everything=everything, study=study)
    checkpoints = run_with_checkpoints(
        session, "Testing jointly", batches, lambda _: work, threads=study.settings.threads
    )
    return read_checkpoints(checkpoints, _COLUMNS)


def _table(tested: pd.DataFrame, found: pd.DataFrame) -> pd.DataFrame:
    """A gene without a joint test has one cell type, or no variant that passes the filters among all donors."""
    by_gene = tested.groupby("gene_id", sort=False)["p_gene"]
    n_types, p_best = by_gene.size(), by_gene.min()
    genes = tested.loc[by_gene.idxmin()].rename(columns={"cell_type": "best_cell_type"}).set_index("gene_id")
    genes = genes.assign(n_cell_types=n_types, p_best_cell_type=p_best, best_test="cell_type", p_shared=np.nan)
    genes["p_joint"] = (p_best * n_types).clip(upper=1)
    genes.update(found.set_index("gene_id"))
    return genes.reset_index().reindex(columns=list(_COLUMNS))
