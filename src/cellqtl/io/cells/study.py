"""The cells of a study, from one file or several."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cellqtl.errors import InputError, missing_name
from cellqtl.io.cells.anndata_files import from_memory
from cellqtl.io.cells.cell_table import describe_cells, stack_cells
from cellqtl.io.cells.counts import Layer
from cellqtl.io.cells.formats import open_source
from cellqtl.io.cells.genes import align_genes, genome_of
from cellqtl.io.cells.streaming import ALL_COUNTS, CountFile, ReportFraction, Share, Visit, portion

if TYPE_CHECKING:
    from anndata import AnnData


@dataclass(frozen=True, eq=False, kw_only=True)
class Cells:
    """A study's cells and genes, as `open_cells` returns them. The counts stay on disk until `for_each_block`.

    The cells of several files follow one another. No file is held open between calls.
    """

    name: str
    """What messages call the input."""
    files: list[Path]
    """Every file that is read, cell tables included."""
    obs: pd.DataFrame
    """A row for each cell, indexed by barcode."""
    columns_of: dict[str, list[str]]
    """The columns of `obs` that each file has, by the file's name."""
    from_table: dict[str, np.ndarray | None]
    """The columns that a cell table gave. They are text in `obs`; those that are all numbers have their values here."""
    in_cell_table: np.ndarray
    """For each cell, whether its cell table has it. All are true if there is no cell table."""
    genes: pd.DataFrame
    """`gene_id`, which is unique, then the columns of `var`. Blocks number the genes by these rows."""
    gene_status: np.ndarray
    """For each gene, an empty string, or "repeated_id" if it is the sum of several genes with one ID."""
    unshared_genes: list[str]
    """Genes that some file lacks. They are not in `genes`."""
    alternative_ids: list[str] | None
    """Where `gene_id` holds symbols, the Ensembl IDs from `var`. A gene without one has its symbol."""
    genome: str | None
    """The genome build that the files name."""
    matrix_name: str
    """Where the counts are, such as "layers/counts". Files that differ in this give a list, with commas."""
    doubtful_columns: dict[str, str]
    """Columns of `obs` that may have lost a part, each with the reason to think so."""
    _count_files: list[CountFile] = field(repr=False)
    block_size: int = 2**20
    """Stored values read at a time, by each thread."""
    remembered: Callable[[Callable[[], np.ndarray], object], np.ndarray] = field(default=lambda make, key: make())
    """`remembered(make, key)` is `make()`, or else what that gave an earlier command for these files and this key.

    `key` holds all that the array depends on beside the counts. `make` must not warn, since it may not be called.
    """
    summed_elsewhere: Callable[[np.ndarray, tuple[int, int]], np.ndarray | None] = field(default=lambda *_: None)
    """Given each cell's row of the sums and their shape, it returns the sums if other machines have made them."""

    @property
    def file_of_cell(self) -> pd.Categorical[str]:
        """The name of each cell's file."""
        sizes = [len(file.source.obs) for file in self._count_files]
        return pd.Categorical([file.source.name for file in self._count_files]).repeat(sizes)

    @property
    def n_stored_values(self) -> int:
        """The number of non-zero counts in sparse matrices, and of all entries in dense ones."""
        return sum(file.n_stored for file in self._count_files)

    @property
    def fractional(self) -> bool:
        """Whether some counts are not whole, as after correction for ambient RNA."""
        return any(file.fractional for file in self._count_files)

    @property
    def is_self_contained(self) -> bool:
        """Whether the counts cannot change unless one of `files` does."""
        return all(file.source.is_self_contained for file in self._count_files)

    @property
    def by_gene(self) -> bool:
        """Whether every matrix is stored gene by gene (CSC)."""
        return all(file.by_gene for file in self._count_files)

    @property
    def embedding_names(self) -> list[str]:
        """The keys of `obsm` in any of the files."""
        return list(dict.fromkeys(key for file in self._count_files for key in file.source.embeddings))

    def embedding(self, key: str, most_axes: int) -> np.ndarray:
        """The leading axes of an entry of `obsm` that every file has, as cells x axes."""
        by_file = []
        for source in (file.source for file in self._count_files):
            if key not in source.embeddings:
                raise missing_name(key, "embedding", f"obsm of {source.name}", source.embeddings)
            axes = source.embeddings[key](most_axes)
            try:
                by_file.append(axes.astype(np.float64).reshape(len(source.obs), axes.shape[1]))
            except (ValueError, TypeError) as error:
                raise InputError(f"{key!r} in obsm of {source.name} is not a table of numbers: {error}.") from error
        if len({axes.shape[1] for axes in by_file}) > 1:
            raise InputError(f"The files have different numbers of axes in {key!r}. Embed all their cells together.")
        return np.concatenate(by_file)

    def for_each_block(
        self,
        visit: Visit,
        *,
        whole_cells: bool = False,
        parts: int = 1,
        share: Share = ALL_COUNTS,
        threads: int = 1,
        progress: ReportFraction | None = None,
    ) -> None:
        """Read all counts once, check them, and pass them to `visit` a block at a time.

        Parameters
        ----------
        visit
            Called from several threads at once, in no fixed order. The blocks add up to the matrix. Two blocks of genes
            that are visited at the same time have no gene in common.
        whole_cells
            Give blocks of cells, with all of a cell's counts in one block. Otherwise blocks come as the file stores
            them: they may be of genes, or hold part of a cell. For CSC and Matrix Market this takes a temporary file.
        parts
            Give values in units of 1 / `parts` of a count. Whatever is then not whole is rounded at random, without
            bias, and alike in every pass.
        share
            Read only this share of the counts. A cell's counts may lie in several shares.
        progress
            Told what fraction of the values has been read.
        """
        n_done, total = 0, self.n_stored_values
        for number, file in enumerate(self._count_files):
            report = portion(progress or (lambda done: None), n_done / total, file.n_stored / total)
            file.stream(
                visit,
                block_size=self.block_size,
                whole_cells=whole_cells,
                parts=parts,
                share=Share((share.number + number) % share.total, share.total),  # small files go to each in turn
                threads=threads,
                report=report,
            )
            n_done += file.n_stored


def open_cells(
    sources: Sequence[Path] | Path | AnnData, *, layer: Layer | None = None, cell_table: Sequence[Path] = ()
) -> Cells:
    """Read the tables of cells and genes, and find the raw counts by a sample of each matrix's values.

    Parameters
    ----------
    sources
        An AnnData, or one file or more of h5ad, zarr, 10x h5 or Matrix Market. Genes that some file lacks are left out.
    layer
        Where the counts are: a layer's name, "X" or "raw". By default they are looked for in X, in raw, and in layers
        whose names say that they hold counts.
    cell_table
        Tables of further columns for the cells, by barcode: none, one for all files, or one for each.
    """
    if isinstance(sources, str | Path):
        sources = [Path(sources)]
    is_in_memory = hasattr(sources, "obs")
    opened = [from_memory(sources, layer)] if is_in_memory else [open_source(path, layer) for path in sources]
    if not opened:
        raise InputError("No file of cells was given. Give one or more.")
    if layer is not None and not any(source.is_anndata for source in opened):
        raise InputError(f"{opened[0].name} has one matrix and no layer {layer!r}. Leave --layer out.")

    genes = align_genes(opened)
    gene_ids = genes.table["gene_id"].to_numpy(object)
    count_files: list[CountFile] = []
    n_cells = 0
    for source, gene_rows in zip(opened, genes.rows_by_file, strict=True):
        count_files.append(CountFile(source, n_cells, gene_rows, gene_ids))
        n_cells += len(source.obs)
    _require_different(count_files)

    described = describe_cells(opened, cell_table)
    obs, from_table = stack_cells(described)
    paths = [path for source in opened for path in source.files] + [path.absolute() for path in cell_table]
    return Cells(
        name=opened[0].name if len(opened) == 1 else f"{opened[0].name} and {len(opened) - 1} more file(s)",
        files=list(dict.fromkeys(paths)),
        obs=obs,
        columns_of={source.name: list(cells.obs.columns) for source, cells in zip(opened, described, strict=True)},
        from_table=from_table,
        in_cell_table=np.concatenate([cells.in_table for cells in described]),
        genes=genes.table,
        gene_status=genes.status,
        unshared_genes=genes.unshared,
        alternative_ids=genes.alternative_ids,
        genome=genome_of(opened),
        matrix_name=", ".join(dict.fromkeys(source.matrix_name for source in opened)),
        doubtful_columns={name: reason for source in opened for name, reason in source.doubtful_columns.items()},
        _count_files=count_files,
    )


def _require_different(files: Sequence[CountFile]) -> None:
    """Stop at a file that is given twice, or with a link to it or a copy of it. Its cells would count twice."""
    for first, second in combinations(files, 2):
        a, b = first.source, second.source
        if first.fingerprint == second.fingerprint and a.obs.equals(b.obs) and a.var.index.equals(b.var.index):
            raise InputError(f"{a.name} and {b.name} hold the same cells and counts. Give each file once.")
