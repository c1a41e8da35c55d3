"""The cells of a study, from one file or several."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cellqtl.errors import InputError
from cellqtl.io.cells.anndata_files import from_memory
from cellqtl.io.cells.cell_table import describe_cells, stack_cells
from cellqtl.io.cells.counts import Layer, is_fractional, not_counts, objection_to
from cellqtl.io.cells.formats import open_source
from cellqtl.io.cells.genes import align_genes, genome_of
from cellqtl.io.cells.source import Source, reading
from cellqtl.io.cells.streaming import Part, ShareDone, Visit

if TYPE_CHECKING:
    from anndata import AnnData

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False, kw_only=True)
class Cells:
    """A study's cells, file after file. No file is held open between calls."""

    name: str
    """The source, for messages."""
    files: list[Path]
    """Every file that is read, cell tables included."""
    obs: pd.DataFrame
    columns_of: dict[str, list[str]]
    """The columns of `obs` that each source has."""
    from_table: dict[str, np.ndarray | None]
    """The columns that a cell table gave. They are text in `obs`; those that are all numbers have their values here."""
    listed: np.ndarray
    """False for a cell that the cell table lacks."""
    genes: pd.DataFrame
    """`gene_id`, which is unique, then the columns of `var`, in the order of the blocks."""
    gene_status: np.ndarray
    """Empty, or "repeated_id" for a row that is the sum of several genes with one ID."""
    unshared_genes: list[str]
    """Genes that some file lacks. They are not in `genes`."""
    alternative_ids: list[str] | None
    """Where `gene_id` holds symbols, the Ensembl IDs from `var`. A gene without one has its symbol."""
    genome: str | None
    """The genome build that the files name."""
    matrix_name: str
    doubtful_columns: dict[str, str]
    """Columns of `obs` that may have lost a part, each with the reason to think so."""
    by_gene: bool
    """Whether every matrix is stored gene by gene (CSC)."""
    _parts: list[Part] = field(repr=False)
    block_size: int = 2**20
    """Stored values read at a time, by each thread."""

    @property
    def file_of_cell(self) -> pd.Categorical:
        sizes = [len(part.source.obs) for part in self._parts]
        return pd.Categorical([part.source.name for part in self._parts]).repeat(sizes)

    @property
    def n_stored_values(self) -> int:
        """Non-zero counts of sparse matrices, and all entries of dense ones."""
        return sum(part.n_stored for part in self._parts)

    @property
    def fractional(self) -> bool:
        """Whether some counts are not whole, as after correction for ambient RNA."""
        return any(part.fractional for part in self._parts)

    def for_each_block(
        self,
        visit: Visit,
        *,
        whole_cells: bool = False,
        parts: int = 1,
        threads: int = 1,
        progress: ShareDone | None = None,
    ) -> None:
        """Pass every block of checked counts to `visit`, from `threads` threads and in no fixed order.

        Blocks add up. They may be of genes or hold a part of a cell, unless `whole_cells` asks for each cell once.
        Two blocks of genes that are visited at the same time have no gene in common.
        Values are whole numbers of `parts` of a count; fractions of one are rounded at random, alike in every pass.
        """

        def report(before: int, size: int, done: float) -> None:
            if progress:
                progress((before + size * done) / total)

        before, total = 0, self.n_stored_values
        for part in self._parts:
            share = partial(report, before, part.n_stored)
            part.stream(
                visit, block_size=self.block_size, whole_cells=whole_cells, parts=parts, threads=threads, report=share
            )
            before += part.n_stored


def open_cells(
    sources: Sequence[Path] | Path | AnnData, *, layer: Layer | None = None, cell_table: Sequence[Path] = ()
) -> Cells:
    """Read the cell and gene tables, and find the counts from a sample of each matrix's values.

    `layer` is the name of a layer, "X" or "raw". Without it, they are looked for in X, raw and layers whose names say
    counts. `cell_table` is one table for all files or one for each.
    """
    given = [sources] if isinstance(sources, str | os.PathLike) or hasattr(sources, "obs") else list(sources)
    tables = [Path(cell_table)] if isinstance(cell_table, str | os.PathLike) else [Path(path) for path in cell_table]
    if not given:
        raise InputError("No file of cells was given. Give one or more.")
    opened = [from_memory(one, layer) if hasattr(one, "obs") else open_source(Path(one), layer) for one in given]
    if layer is not None and not any(source.is_anndata for source in opened):
        raise InputError(f"{opened[0].name} has one matrix and no layer {layer!r}. Leave --layer out.")
    sizes, by_gene, fractional, probes = zip(*map(_inspect, opened), strict=True)
    _require_different(opened, sizes, probes)

    genes, described = align_genes(opened), describe_cells(opened, tables)
    obs, from_table = stack_cells(described)
    starts = np.cumsum([0, *(len(source.obs) for source in opened)]).tolist()
    return Cells(
        name=opened[0].name + (f" and {len(opened) - 1} more file(s)" if len(opened) > 1 else ""),
        files=list(dict.fromkeys([*(file for source in opened for file in source.files), *map(Path.absolute, tables)])),
        obs=obs,
        columns_of={source.name: list(part.obs.columns) for source, part in zip(opened, described, strict=True)},
        from_table=from_table,
        listed=np.concatenate([part.listed for part in described]),
        genes=genes.table,
        gene_status=genes.status,
        unshared_genes=genes.unshared,
        alternative_ids=genes.alternative_ids,
        genome=genome_of(opened),
        matrix_name=", ".join(dict.fromkeys(source.matrix_name for source in opened)),
        doubtful_columns={name: why for source in opened for name, why in source.doubtful_columns.items()},
        by_gene=all(by_gene),
        _parts=list(
            map(Part, opened, starts, genes.places, sizes, fractional, repeat(genes.table["gene_id"].to_numpy(object)))
        ),
    )


def _inspect(source: Source) -> tuple[int, bool, bool, np.ndarray]:
    """The number of stored values, whether they are stored by gene and are fractional, and a sample of them."""
    n_cells, n_genes = len(source.obs), len(source.var)
    with reading(source.name), source.open_matrix() as matrix:
        if matrix.shape != (n_cells, n_genes):
            raise InputError(
                f"{source.matrix_name} in {source.name} has shape {matrix.shape}, but the tables list {n_cells:,} "
                f"cells and {n_genes:,} genes. The file is damaged: write it again."
            )
        if not source.is_anndata and (objection := objection_to(matrix)):
            raise not_counts(source.name, {source.matrix_name: objection})
        logger.info("Counts of %d cells and %d genes are in %s of %s", *matrix.shape, source.matrix_name, source.name)
        return matrix.n_stored, matrix.by_gene, is_fractional(matrix), matrix.probe()


def _require_different(sources: Sequence[Source], sizes: Sequence[int], probes: Sequence[np.ndarray]) -> None:
    """A file, a link to it or a copy of it would count each of its cells twice."""
    alike: dict[tuple[int, bytes], list[Source]] = {}
    for source, size, probe in zip(sources, sizes, probes, strict=True):
        earlier = alike.setdefault((size, probe[:1000].astype(float).tobytes()), [])
        for other in earlier:
            if other.obs.equals(source.obs) and other.var.index.equals(source.var.index):
                raise InputError(f"{other.name} and {source.name} hold the same cells and counts. Give each file once.")
        earlier.append(source)
