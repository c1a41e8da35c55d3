"""Each cell type's donor scores. They wait on disk, so that one cell type's model is in memory at a time.

They are individuals' data, so they lie in a folder that only its owner can read, and are removed with the checkpoints.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from cellqtl.association.null_model import NullModel, variant_information
from cellqtl.models.cell_type import CellType
from cellqtl.running.checkpoints import array_column, arrays_of

_LEAST_EXACT_SHARE = 0.1
"""A lead that the covariates all but explain is no guide to the information on other variants."""


def score_table(cell_type: CellType, rows: pd.Series, models: Sequence[NullModel], leads: np.ndarray) -> pa.Table:
    """Some genes' scores and information in one cell type, for an effect on their relative expression.

    `rows` are the genes' rows of the phenotypes, by gene ID. `leads` (genes x donors) are their lead variants' dosages.
    """
    axes = cell_type.genotype_covariance.axes
    leads = leads - leads.mean(axis=1, keepdims=True, dtype=np.float64)
    leads -= (leads @ axes) @ axes.T
    # A donor effect that follows the kinship takes up part of an eQTL. So the information is made exact at the lead.
    information = np.array([model.donor_information() for model in models])
    deviations = leads - np.average(leads, axis=1, weights=information, keepdims=True)
    approximate = np.sum(information * deviations**2, axis=1)
    information *= np.maximum(variant_information(models, leads) / (approximate + 1e-12), _LEAST_EXACT_SHARE)[:, None]

    slopes = cell_type.slopes[rows.to_numpy()]
    noise_variances = np.array([model.residual_sum_of_squares / model.residual_degrees_of_freedom for model in models])
    scores = np.array([model.scores for model in models]) * (slopes / noise_variances)[:, None]
    information *= (slopes**2 / noise_variances)[:, None]
    arrays = {"scores": array_column(scores), "information": array_column(information)}
    return pa.table({"gene_id": pa.array(rows.index.tolist(), pa.string()), **arrays})


class DonorScores:
    """One cell type's `donors`, and the files that hold the `score_table`s of its tested genes."""

    def __init__(self, donors: list[str], files: Iterable[Path]) -> None:
        self.donors = donors
        self._file_of_gene = {
            gene_id: path for path in files for gene_id in pq.ParquetFile(path).read(["gene_id"])[0].to_pylist()
        }

    def of(self, gene_ids: pd.Series) -> np.ndarray:
        """(Scores, information) x genes x donors, with zeros for a gene that the cell type did not test."""
        values, wanted = np.zeros((2, len(gene_ids), len(self.donors))), pd.Index(gene_ids)
        for path in {self._file_of_gene[gene_id] for gene_id in gene_ids if gene_id in self._file_of_gene}:
            table = pq.ParquetFile(path).read(use_threads=False)
            places = wanted.get_indexer(pd.Index(table["gene_id"].to_pylist()))
            for part, name in zip(values, ("scores", "information"), strict=True):
                part[places[places >= 0]] = arrays_of(table[name])[places >= 0]
        return values
