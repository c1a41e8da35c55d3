"""Takes from a study and its models what `running.plot_cache` keeps."""

import numpy as np
import pandas as pd

from cellqtl.models.cell_type import CellType
from cellqtl.running.plot_cache import DonorExpression, KeptStudy
from cellqtl.study.join import Study

_PLACE = ["chrom", "start", "end", "strand", "tss"]


def donor_expression(cell_type: CellType, gene_ids: list[str], values: np.ndarray, study: Study) -> DonorExpression:
    """`values` are the `adjusted_expression` of these genes."""
    model, slopes = study.settings.model_traits, []
    # The slopes convert only a `beta` that is a difference in the model's response.
    if len(cell_type.slopes) and model.is_linear and not model.is_correlation:
        slopes = cell_type.slopes[cell_type.genes.set_index("gene_id")["row"][gene_ids].to_numpy()].tolist()
    return DonorExpression(_genotyped_as(cell_type.donors, study), gene_ids, values, slopes)


def kept_study(study: Study, cell_types: dict[str, DonorExpression]) -> KeptStudy:
    measured = study.genes[study.genes["chrom"] != ""]
    is_measured = pd.MultiIndex.from_frame(study.annotation[_PLACE]).isin(pd.MultiIndex.from_frame(measured[_PLACE]))
    annotation = pd.concat(
        [genes[["gene_id", "gene_name", *_PLACE]] for genes in (measured, study.annotation[~is_measured])]
    )
    return KeptStudy(_genotyped_as(study.donors, study), cell_types, annotation.reset_index(drop=True))


def _genotyped_as(donors: list[str], study: Study) -> list[str]:
    return [study.genotypes.donors[column] for column in study.columns_of(donors)]
