"""Each cell's correlation with the other cells, for quality control."""

from collections.abc import Iterable

import numpy as np
from scipy import sparse

from cellqtl.expression.mapper import Mapper
from cellqtl.io.counts.blocks import Block
from cellqtl.io.counts.cell_store import BATCH, CellStore
from cellqtl.jit import kernel

MAX_EXACT_CELLS = 3000
N_REFERENCE_CELLS = 1000


def median_correlations(store: CellStore, cells: np.ndarray, *, mapper: Mapper = map) -> np.ndarray:
    """Each cell's median Pearson correlation with the others, over the raw counts of all genes.

    Beyond `MAX_EXACT_CELLS`, evenly spaced reference cells stand for "the others". A correlation with a cell whose
    counts are all equal is taken as 0.

    Parameters
    ----------
    store
        The counts.
    cells : (cells,)
        Two cells or more, as sorted by `CellStore.in_content_order`.

    Returns
    -------
    (cells,) median correlations.
    """
    chosen = np.arange(len(cells))
    if len(cells) > MAX_EXACT_CELLS:
        chosen = (2 * np.arange(N_REFERENCE_CELLS) + 1) * len(cells) // (2 * N_REFERENCE_CELLS)
    n_genes = len(store.gene_ids)
    reference = _matrix(store.batches(cells[chosen]), n_genes)
    reference_sums, reference_norms = _sums_and_norms(reference)
    by_gene = reference.tocsc()

    def medians(start: int) -> np.ndarray:
        batch = _matrix(store.batches(cells[start : start + BATCH]), n_genes)
        sums, norms = _sums_and_norms(batch)
        products = np.zeros((len(sums), len(chosen)), np.int64)  # whole numbers, so the genes' order cannot matter
        _multiply((batch.indptr, batch.indices, batch.data), (by_gene.indptr, by_gene.indices, by_gene.data), products)
        correlations = (products - np.outer(sums, reference_sums) / n_genes) / np.outer(norms, reference_norms)
        rows = np.arange(len(sums))
        is_itself = start + rows[:, None] == chosen
        correlations[is_itself] = np.inf  # sorted to the end, out of the way
        correlations.sort(axis=1)
        n_others = np.where(is_itself.any(axis=1), len(chosen) - 1, len(chosen))
        return (correlations[rows, (n_others - 1) // 2] + correlations[rows, n_others // 2]) / 2

    return np.concatenate(list(mapper(medians, range(0, len(cells), BATCH))))


def _matrix(blocks: Iterable[Block], n_genes: int) -> sparse.csr_array:
    return sparse.vstack([block.to_csr(n_genes) for block in blocks], format="csr")


def _sums_and_norms(counts: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's total, and the norm of its centred counts. A norm of 0 becomes infinite, so that r is 0."""
    sums = counts.sum(axis=1).astype(float)
    squares = counts.power(2).sum(axis=1) - sums**2 / counts.shape[1]
    return sums, np.sqrt(np.where(squares > 0, squares, np.inf))


@kernel
def _multiply(cells: tuple[np.ndarray, ...], reference: tuple[np.ndarray, ...], products: np.ndarray) -> None:
    """Add each cell's dot product with each reference cell to `products`.

    Parameters
    ----------
    cells, reference
        The indptr, indices and data of counts (cells x genes): `cells` compressed by row, `reference` by column.
    products : (cells, reference cells)
        Updated in place.
    """
    indptr, genes, counts = cells
    reference_indptr, reference_cells, reference_counts = reference
    for cell in range(len(products)):
        row = products[cell]
        for i in range(indptr[cell], indptr[cell + 1]):
            gene, count = genes[i], counts[i]
            # Unsigned indices need no check for negative ones.
            for j in range(np.uint64(reference_indptr[gene]), np.uint64(reference_indptr[gene + 1])):
                row[np.uint32(reference_cells[j])] += count * reference_counts[j]
