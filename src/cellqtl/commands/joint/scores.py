"""Each cell type's donor scores. They wait on disk, so that one type's model is in memory at a time."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from cellqtl.association.covariance import build_bases
from cellqtl.cis.plan import MOST_GENES
from cellqtl.followup.reopen import Reopened
from cellqtl.models.cell_type import CellType
from cellqtl.running.checkpoints import Work, read_checkpoints, run_with_checkpoints
from cellqtl.running.session import Session
from cellqtl.study.join import Study

_LEAST_RELIABILITY = 0.25


@dataclass(frozen=True)
class TypeScores:
    donors: list[str]
    checkpoint_of_gene: dict[str, Path]

    def of(self, gene_ids: Iterable[str]) -> dict[str, np.ndarray]:
        """A score per donor for each of these genes that the type has, and for some of their neighbours."""
        checkpoints = {self.checkpoint_of_gene[gene] for gene in gene_ids if gene in self.checkpoint_of_gene}
        return dict(read_checkpoints(checkpoints, ["gene_id", "scores"]).itertuples(index=False))


def scores_by_type(session: Session, reopened: Reopened, tested: pd.DataFrame) -> dict[str, TypeScores]:
    """For the `tested` rows of genes.tsv."""
    study, found = reopened.study, {}
    for cell_type, _ in reopened.cell_types(session, only=set(tested["cell_type"])):
        gene_ids = tested["gene_id"][tested["cell_type"] == cell_type.name]
        genes = cell_type.genes.set_index("gene_id")["row"].loc[gene_ids]
        batches = [genes.iloc[start : start + MOST_GENES] for start in range(0, len(genes), MOST_GENES)]
        prepare = partial(_fitter, cell_type, study)
        checkpoints = run_with_checkpoints(
            session, f"Fitting {cell_type.name}", batches, prepare, threads=study.settings.threads
        )
        checkpoint_of_gene = {gene: checkpoints[number // MOST_GENES] for number, gene in enumerate(gene_ids)}
        found[cell_type.name] = TypeScores(cell_type.donors, checkpoint_of_gene)
    return found


def _fitter(cell_type: CellType, study: Study, apply: Callable) -> Work[pd.Series]:
    bases, kind = build_bases(cell_type.design, apply=apply), cell_type.gene_models
    standardised = study.settings.model_traits.fits_phenotypes and study.settings.transform != "none"

    def fit(rows: pd.Series) -> pd.DataFrame:
        scores = np.empty((len(rows), len(cell_type.donors)), np.float32)
        for row, model in zip(scores, kind.fit(bases, rows.to_numpy()), strict=True):
            n_samples, n_covariates = model.basis.design.covariates.shape
            # Standardising shrinks an effect where sampling noise takes much of the variance.
            reliability = max(1 - model.variance_shares[1], _LEAST_RELIABILITY) if standardised else 1
            row[:] = model.scores * (np.sqrt(reliability) * (n_samples - n_covariates) / model.residual_sum_of_squares)
        return pd.DataFrame({"gene_id": rows.index, "scores": list(scores)})

    return fit
