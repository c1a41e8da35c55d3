"""Goes through chosen genes of a finished run, a gene batch at a time."""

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
from cellqtl.models.gene_models import GeneModels
from cellqtl.running.checkpoints import Work, run_with_checkpoints
from cellqtl.running.session import Session
from cellqtl.study.join import Study


@dataclass(frozen=True)
class FittedBatch:
    """Neighbouring eGenes of one cell type, at least one, as the run saw them."""

    study: Study
    cell_type: CellType
    bases: Sequence[Basis]
    genotypes: BatchGenotypes
    """Under `--model spearman`, the dosages are ranks."""
    kind: GeneModels
    models: list[NullModel]
    """One for each of `genotypes.genes`."""


def batches_of(cell_type: CellType, gene_ids: Collection[str], study: Study) -> list[GeneBatch]:
    genes = cell_type.genes[cell_type.genes["gene_id"].isin(gene_ids)]
    return plan_batches(replace(cell_type, genes=genes.copy()), study.genotypes, study.settings)


def analyse_egenes(session: Session, reopened: Reopened, analyse: Work[FittedBatch], *, task: str) -> list[Path]:
    """The checkpoints that `analyse` gives, in order. It runs on several threads at once."""
    study, egenes, checkpoints = reopened.study, reopened.run.genes.query("is_egene"), []

    def prepare(cell_type: CellType, apply: Callable) -> Work[GeneBatch]:
        bases, kind = build_bases(cell_type.design, apply=apply), cell_type.gene_models

        def work(batch: GeneBatch) -> pd.DataFrame | pa.Table:
            genotypes = read_batch(batch, cell_type, study, as_mapped=True)
            models = kind.fit(bases, genotypes.genes["row"].to_numpy())
            return analyse(FittedBatch(study, cell_type, bases, genotypes, kind, models))

        return work

    for cell_type, _ in reopened.cell_types(session, only=set(egenes["cell_type"])):
        batches = batches_of(cell_type, egenes["gene_id"][egenes["cell_type"] == cell_type.name], study)
        checkpoints += run_with_checkpoints(
            session, f"{task} {cell_type.name}", batches, partial(prepare, cell_type), threads=study.settings.threads
        )
    return checkpoints
