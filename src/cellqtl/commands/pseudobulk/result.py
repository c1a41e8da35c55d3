"""The folder of `pseudobulk`, as AnnData."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa

from cellqtl.commands.pseudobulk.tables import CELL_COVARIATES, CELL_TYPES, PHENOTYPES, SAMPLES, SUMMED_COUNTS, VAR
from cellqtl.io.covariates import read_covariates
from cellqtl.io.phenotypes import COUNTS, COVARIATES, read_phenotypes
from cellqtl.io.tables import read_table
from cellqtl.results.notebook import Displayed

if TYPE_CHECKING:
    from anndata import AnnData


class Pseudobulks(Displayed, Mapping[str, "AnnData"]):
    """The outcome of `pseudobulk`: for each cell type's name, an AnnData of samples x genes, read afresh on each use.

    `X` is the normalised expression of the genes that pass the cell type's filters, and `layers["counts"]` has their
    summed counts. `obs` has the donors and the numbers of cells and reads, and `obsm["covariates"]` any covariates.

    `var` has the input's columns, whose types a text file does not keep. `chrom`, `gene_name` and columns whose names
    end in `_id` are text. Any other is boolean or numeric if all its values are, and otherwise text.

    Attributes
    ----------
    summary : pandas.DataFrame
        A row per cell type, as in `cell_types.tsv`.
    folder : pathlib.Path
        The output folder.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.summary = CELL_TYPES.read(folder)
        self._folders = dict(zip(self.summary["cell_type"], self.summary["folder"], strict=True))

    def __getitem__(self, cell_type: str) -> "AnnData":
        from anndata import AnnData

        folder = self.folder / self._folders[cell_type]
        obs = SAMPLES.read(folder).astype({"n_cells": np.int64, "n_reads": np.int64})
        obs = obs.set_index("sample").assign(cell_type=cell_type)
        if not self.summary.set_index("cell_type")["n_genes"][cell_type]:
            return AnnData(np.empty((len(obs), 0)), obs=obs)
        var = pd.DataFrame({name: _typed(str(name), text) for name, text in VAR.read(self.folder).items()})
        var = var.drop_duplicates("gene_id").set_index("gene_id")
        # The matrices can be thousands of samples wide, which is too slow to read column by column.
        expression, summed = read_phenotypes(folder / PHENOTYPES.file), read_table(folder / SUMMED_COUNTS.file)
        row_of = {gene: row for row, gene in enumerate(summed.text(0))}
        counts = summed.numbers(range(1, summed.width))[[row_of[gene] for gene in expression.gene_ids]]
        layers = {COUNTS: counts.T.astype(np.int64)}
        samples = AnnData(expression.values.T, obs=obs, var=var.loc[expression.gene_ids], layers=layers)
        if (path := folder / CELL_COVARIATES.file).exists():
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


def _typed(name: str, text: pd.Series) -> pd.Series:
    """A column of `var.tsv`, with the type that the rule in `Pseudobulks` gives it."""
    if name in ("chrom", "gene_name") or name.endswith("_id"):
        return text
    if text.isin(["True", "False"]).all():
        return text == "True"
    for number_type in (pa.int64(), pa.float64()):
        with suppress(pa.ArrowInvalid):
            return pa.array(text, from_pandas=True).cast(number_type).to_pandas()
    return text
