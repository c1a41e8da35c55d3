"""How well each cell agrees with the others."""

from collections.abc import Callable, Iterable

import numpy as np
from scipy import sparse

from cellqtl.io.counts.blocks import Block
from cellqtl.io.counts.cell_store import BATCH, CellStore
from cellqtl.jit import kernel

MAX_EXACT_CELLS = 3000
N_REFERENCE_CELLS = 1000


def median_correlations(store: CellStore, cells: np.ndarray, *, mapper: Callable = map) -> np.ndarray:
    """Each cell's median Pearson correlation with the others, over the raw counts of all genes.

    `cells` are two or more, in content order. If there are many, evenly spaced ones stand for "the others".
    A correlation with a cell whose counts are all equal is taken as 0.
    """
    chosen = np.arange(len(cells))
    if len(cells) > MAX_EXACT_CELLS:
        chosen = (2 * np.arange(N_REFERENCE_CELLS) + 1) * len(cells) // (2 * N_REFERENCE_CELLS)
    place = np.full(len(cells), -1)
    place[chosen] = np.arange(len(chosen))
    n_genes = len(store.gene_ids)
    reference = _matrix(store.batches(cells[chosen]), n_genes)
    reference_sums, reference_norms = _sums_and_norms(reference)
    reference = reference.tocsc()

    def medians(start: int) -> np.ndarray:
        batch = _matrix(store.batches(cells[start : start + BATCH]), n_genes)
        sums, norms = _sums_and_norms(batch)
        products = np.zeros((len(sums), len(chosen)), np.int64)  # whole numbers, so the genes' order cannot matter
        _multiply(
            batch.indptr, batch.indices, batch.data, reference.indptr, reference.indices, reference.data, products
        )
        correlations = (products - np.outer(sums, reference_sums) / n_genes) / np.outer(norms, reference_norms)
        own = place[start : start + BATCH]
        correlations[own >= 0, own[own >= 0]] = np.inf  # sorted to the end, out of the way
        correlations.sort(axis=1)
        rows, n_others = np.arange(len(own)), len(chosen) - (own >= 0)
        return (correlations[rows, (n_others - 1) // 2] + correlations[rows, n_others // 2]) / 2

    return np.concatenate(list(mapper(medians, range(0, len(cells), BATCH))))


def _matrix(blocks: Iterable[Block], n_genes: int) -> sparse.csr_array:
    parts = [
        sparse.csr_array((block.data, block.indices, block.indptr), shape=(len(block.indptr) - 1, n_genes))
        for block in blocks
    ]
    return sparse.vstack(parts, format="csr")


def _sums_and_norms(counts: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's total, and the length of its centred counts: infinite in place of 0."""
    sums = counts.sum(axis=1).astype(float)
    squares = counts.power(2).sum(axis=1) - sums**2 / counts.shape[1]
    return sums, np.sqrt(np.where(squares > 0, squares, np.inf))


@kernel
def _multiply(
    indptr: np.ndarray,
    genes: np.ndarray,
    counts: np.ndarray,
    other_indptr: np.ndarray,
    other_cells: np.ndarray,
    other_counts: np.ndarray,
    products: np.ndarray,
) -> None:
    for cell in range(len(products)):
        row = products[cell]
        for i in range(indptr[cell], indptr[cell + 1]):
            gene, count = genes[i], counts[i]
            for j in range(np.uint64(other_indptr[gene]), np.uint64(other_indptr[gene + 1])):
                row[np.uint32(other_cells[j])] += count * other_counts[j]
