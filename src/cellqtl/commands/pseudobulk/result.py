"""The folder of `pseudobulk`, as AnnData."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cellqtl.io.covariates import read_covariates
from cellqtl.io.phenotypes import COUNTS, COVARIATES, read_phenotypes
from cellqtl.io.tables import read_table
from cellqtl.results.files import read_any_table
from cellqtl.results.notebook import Displayed

if TYPE_CHECKING:
    from anndata import AnnData

CELL_TYPES_FILE, GENE_TABLE_FILE = "cell_types.tsv", "var.tsv"


class Pseudobulks(Displayed, Mapping[str, "AnnData"]):
    """An AnnData of samples by genes for each cell type, read afresh whenever it is asked for.

    `X` is normalised expression, `layers["counts"]` has the summed counts, `obs` the donors and the numbers of cells
    and reads, and `obsm["covariates"]` any covariates. Each cell type has the genes that pass its filters.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.summary = read_any_table(folder / CELL_TYPES_FILE)
        """A row per cell type."""
        self._folders = dict(zip(self.summary["cell_type"], self.summary["folder"], strict=True))

    def __getitem__(self, cell_type: str) -> "AnnData":
        from anndata import AnnData

        folder = self.folder / self._folders[cell_type]
        obs = read_any_table(folder / "samples.tsv").set_index("sample").assign(cell_type=cell_type)
        var = read_any_table(self.folder / GENE_TABLE_FILE).drop_duplicates("gene_id").set_index("gene_id")
        if not self.summary.set_index("cell_type")["n_genes"][cell_type]:
            return AnnData(np.empty((len(obs), 0)), obs=obs)
        expression, summed = read_phenotypes(folder / "phenotypes.tsv.gz"), read_table(folder / "counts.tsv.gz")
        row_of = {gene: row for row, gene in enumerate(summed.text(0))}
        counts = summed.numbers(range(1, summed.width))[[row_of[gene] for gene in expression.gene_ids]]
        layers = {COUNTS: counts.T.astype(np.int64)}
        samples = AnnData(expression.values.T, obs=obs, var=var.loc[expression.gene_ids], layers=layers)
        if (path := folder / "covariates.tsv").exists():
            samples.obsm[COVARIATES] = read_covariates(path, names=set(obs.index)).reindex(obs.index)
        return samples

    def __contains__(self, cell_type: object) -> bool:
        return cell_type in self._folders

    def __iter__(self) -> Iterator[str]:
        return iter(self._folders)

    def __len__(self) -> int:
        return len(self._folders)

    def _display(self) -> tuple[str, pd.DataFrame, Sequence[str]]:
        notes = ["Index it by cell type for an AnnData."]
        return f"cellqtl pseudobulk in {self.folder}", self.summary.drop(columns="folder"), notes
