"""Each cell type's donor scores. They wait on disk, so that one cell type's model is in memory at a time."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from cellqtl.association.covariance import Basis
from cellqtl.association.null_model import NullModel
from cellqtl.cis.plan import MOST_GENES
from cellqtl.followup.egenes import run_with_bases
from cellqtl.followup.reopen import Reopened
from cellqtl.models.cell_type import CellType
from cellqtl.running.checkpoints import read_checkpoints
from cellqtl.running.session import Session

_LEAST_RELIABILITY = 0.25


@dataclass(frozen=True)
class DonorScores:
    """Where one cell type's scores are: for each of its tested genes, a score per donor."""

    donors: list[str]
    checkpoint_of_gene: dict[str, Path]

    def of(self, gene_ids: Iterable[str]) -> dict[str, np.ndarray]:
        """The scores of these genes, where tested, by gene ID. Other genes of the same checkpoints come with them."""
        checkpoints = {self.checkpoint_of_gene[gene] for gene in gene_ids if gene in self.checkpoint_of_gene}
        genes = read_checkpoints(checkpoints, ["gene_id", "scores"])
        return dict(zip(genes["gene_id"], genes["scores"], strict=True))


def scores_by_cell_type(session: Session, reopened: Reopened, tested: pd.DataFrame) -> dict[str, DonorScores]:
    """Fit the null models of the `tested` rows of `genes.tsv`, and keep their scores."""
    study, scores = reopened.study, {}
    is_standardised = study.settings.model_traits.fits_phenotypes and study.settings.transform != "none"

    def score_genes(cell_type: CellType, bases: Sequence[Basis], row_of_gene: pd.Series) -> pd.DataFrame:
        models = cell_type.gene_models.fit(bases, row_of_gene.to_numpy())
        gene_scores = [_scaled_scores(model, is_standardised=is_standardised) for model in models]
        return pd.DataFrame({"gene_id": row_of_gene.index, "scores": gene_scores})

    for cell_type, _, genes in reopened.cell_types_of(session, tested):
        row_of_gene = cell_type.genes.set_index("gene_id")["row"].loc[genes["gene_id"]]
        batches = [row_of_gene.iloc[start : start + MOST_GENES] for start in range(0, len(genes), MOST_GENES)]
        checkpoints = run_with_bases(
            session, f"Fitting genes in {cell_type.name}", batches, score_genes, cell_type, study
        )
        checkpoint_of_gene = {gene: checkpoints[number // MOST_GENES] for number, gene in enumerate(genes["gene_id"])}
        scores[cell_type.name] = DonorScores(cell_type.donors, checkpoint_of_gene)
    return scores


def _scaled_scores(model: NullModel, *, is_standardised: bool) -> np.ndarray:
    """The donors' scores for an effect that has the same size in every cell type."""
    # Standardising shrinks an effect where sampling noise takes much of the variance.
    _, sampling_share, _ = model.variance_shares
    reliability = max(1 - sampling_share, _LEAST_RELIABILITY) if is_standardised else 1
    scale = np.sqrt(reliability) * model.residual_degrees_of_freedom / model.residual_sum_of_squares
    return (model.scores * scale).astype(np.float32)
