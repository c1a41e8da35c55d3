"""Goes through chosen genes of a finished run, a gene batch at a time, on several threads and with checkpoints."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow as pa

from cellqtl.association.covariance import Basis, build_bases
from cellqtl.association.null_model import NullModel
from cellqtl.cis.batch_genotypes import BatchGenotypes, read_batch
from cellqtl.cis.plan import GeneBatch, plan_batches
from cellqtl.followup.reopen import Reopened
from cellqtl.models.cell_type import CellType
from cellqtl.running.checkpoints import Work, run_with_checkpoints
from cellqtl.running.jobs import Job
from cellqtl.running.session import Session
from cellqtl.study.join import Study


@dataclass(frozen=True)
class FittedBatch:
    """Neighbouring eGenes of one cell type, at least one, with the genotypes and null models that the run had."""

    study: Study
    cell_type: CellType
    bases: Sequence[Basis]
    """The covariances that the cell type's null models choose from."""
    genotypes: BatchGenotypes
    """Under `--model spearman`, the dosages are ranks."""
    null_models: list[NullModel]
    """One for each of `genotypes.genes`."""


def analyse_egenes(
    session: Session, reopened: Reopened, calls: pd.DataFrame, analyse: Work[FittedBatch], *, task: str
) -> list[Path]:
    """Call `analyse` on every batch of these rows of `genes.tsv`, and return the checkpoints of its tables, in order.

    `analyse` runs on several threads at once. Its progress is shown as `task` followed by the cell type's name.
    """
    study, checkpoints = reopened.study, []

    def fit_and_analyse(cell_type: CellType, bases: Sequence[Basis], batch: GeneBatch) -> pd.DataFrame | pa.Table:
        genotypes = read_batch(batch, cell_type, study, as_mapped=True)
        null_models = cell_type.gene_models.fit(bases, genotypes.genes["row"].to_numpy())
        return analyse(FittedBatch(study, cell_type, bases, genotypes, null_models))

    for cell_type, _, egenes in reopened.cell_types_of(session, calls):
        batches = batches_of(cell_type, egenes["gene_id"], study)
        checkpoints += run_with_bases(session, f"{task} {cell_type.name}", batches, fit_and_analyse, cell_type, study)
    return checkpoints


def batches_of(cell_type: CellType, gene_ids: Collection[str], study: Study) -> list[GeneBatch]:
    """Gene batches that hold only these genes."""
    genes = cell_type.genes[cell_type.genes["gene_id"].isin(gene_ids)]
    return plan_batches(replace(cell_type, genes=genes.copy()), study.genotypes, study.settings)


def run_with_bases(
    session: Session,
    task: str,
    jobs: Sequence[Job],
    work: Callable[[CellType, Sequence[Basis], Job], pd.DataFrame | pa.Table],
    cell_type: CellType,
    study: Study,
) -> list[Path]:
    """`run_with_checkpoints` for work that fits null models. Their bases are built once, and only if a job is left."""
    return run_with_checkpoints(
        session,
        task,
        jobs,
        lambda parallel_map: partial(work, cell_type, build_bases(cell_type.design, apply=parallel_map)),
        threads=study.settings.threads,
    )
