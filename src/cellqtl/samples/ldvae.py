"""From one cell type's counts to each sample's mean LDVAE factors."""

from collections.abc import Sequence

import numpy as np

from cellqtl.errors import InputError, examples
from cellqtl.io.cells import Cells
from cellqtl.io.counts.cell_store import BATCH, CellStore
from cellqtl.latent.ldvae import by_variance_explained, require_ldvae, train_ldvae
from cellqtl.samples.cell_labels import CellLabels

_MAX_CELLS = 10_000
_MAX_GENES = 2_000
_MIN_DETECTED = 0.01


def ldvae_factors(
    cells: Cells,
    labels: CellLabels,
    *,
    cell_type: str,
    samples: Sequence[str],
    n_factors: int,
    epochs: int,
    seed: int,
    threads: int,
) -> np.ndarray:
    """A row for each of `samples`: the mean of its cells' factors, in falling order of variance explained.

    The model is trained on a random subset of these samples' cells, and then encodes them all. `threads` read.
    """
    require_ldvae()
    if n_factors == 0:
        return np.empty((len(samples), 0))
    of_type = labels.samples[labels.samples["cell_type"] == cell_type]
    row_of = dict(zip(of_type["sample"], of_type.index, strict=True))
    rows = np.array([row_of.get(sample, len(labels.samples)) for sample in samples], np.int64)
    wanted = np.isin(labels.sample_of_cell, rows)
    store = CellStore(cells.genes["gene_id"].to_numpy(object), wanted)
    cells.for_each_block(store.add, whole_cells=True, threads=threads)

    members = np.flatnonzero(wanted & (store.library_sizes > 0))
    members = store.in_content_order(members, labels.sample_of_cell[members])
    n_cells = np.bincount(labels.sample_of_cell[members], minlength=len(labels.samples) + 1)[rows]
    if empty := [sample for sample, n in zip(samples, n_cells, strict=True) if n == 0]:
        raise InputError(f"{cells.name} has no {cell_type!r} cell with reads for {examples(empty)}. Leave them out.")

    training = np.random.default_rng(seed).permutation(members)[:_MAX_CELLS]
    genes = _variable_genes(store, training)
    model = train_ldvae(store.dense(training, genes).astype(np.float32), n_factors, epochs=epochs, seed=seed)
    sums = np.zeros((len(labels.samples), n_factors))
    for start in range(0, len(members), 4 * BATCH):
        batch = members[start : start + 4 * BATCH]
        np.add.at(sums, labels.sample_of_cell[batch], model.encode(store.dense(batch, genes)))
    if not np.isfinite(sums).all():
        raise InputError(f"LDVAE's training broke down for {cell_type!r}. Try another seed, or use PCA.")
    order = np.argsort(rows)
    return by_variance_explained((sums[rows] / n_cells[:, None])[order], model.loadings)[np.argsort(order)]


def _variable_genes(store: CellStore, cells: np.ndarray) -> np.ndarray:
    """The genes that depart most from a fixed share of every cell's counts, by Pearson's chi-square, sorted by ID."""
    n_genes, sizes = len(store.gene_ids), store.library_sizes[cells]
    n_detected, totals, squares = np.zeros((3, n_genes))
    for block in store.batches(cells):
        shares = block.data / np.repeat(sizes[block.lines], np.diff(block.indptr))
        n_detected += np.bincount(block.indices, minlength=n_genes)
        totals += np.bincount(block.indices, block.data, n_genes)
        squares += np.bincount(block.indices, block.data * shares, n_genes)
    genes = np.argsort(store.gene_ids)
    genes = genes[n_detected[genes] > _MIN_DETECTED * len(cells)]
    chi_square = squares[genes] * sizes.sum() / totals[genes] - totals[genes]
    return genes[np.sort(np.argsort(-chi_square, kind="stable")[:_MAX_GENES])]
