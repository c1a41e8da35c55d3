"""From one cell type's counts to each sample's mean LDVAE factors."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cellqtl.errors import InputError, examples
from cellqtl.io.cells import Cells
from cellqtl.io.counts.cell_store import BATCH, CellStore
from cellqtl.latent.ldvae import by_variance_explained, train_ldvae
from cellqtl.samples.cell_labels import CellLabels
from cellqtl.samples.pseudobulk import read_cells
from cellqtl.settings.mapping import RunSettings

_MAX_CELLS = 10_000
_MAX_GENES = 2_000
_MIN_DETECTED = 0.01


def ldvae_factors(
    cells: Cells, labels: CellLabels, settings: RunSettings, cell_type: str, samples: Sequence[str], n_factors: int
) -> np.ndarray:
    """Each named sample's mean of its cells' factors: samples x factors, in falling order of variance explained.

    The model is trained on a random subset of these samples' cells, and then encodes them all.
    """
    of_type = labels.samples[labels.samples["cell_type"] == cell_type]
    rows = pd.Series(of_type.index, of_type["sample"]).loc[list(samples)].to_numpy()
    wanted = np.isin(labels.sample_of_cell, rows)
    store = read_cells(cells, wanted, settings.threads)

    members = np.flatnonzero(wanted & (store.library_sizes > 0))
    members = store.in_content_order(members, labels.sample_of_cell[members])
    n_cells = np.bincount(labels.sample_of_cell[members], minlength=len(labels.samples))[rows]
    if empty := [sample for sample, n in zip(samples, n_cells, strict=True) if n == 0]:
        raise InputError(f"{cells.name} has no {cell_type!r} cell with reads for {examples(empty)}. Leave them out.")

    training = np.random.default_rng(settings.seed).permutation(members)[:_MAX_CELLS]
    genes = _variable_genes(store, training)
    counts = store.dense(training, genes).astype(np.float32)
    model = train_ldvae(counts, n_factors, epochs=settings.ldvae_epochs, seed=settings.seed)
    sums = np.zeros((len(labels.samples), n_factors))
    for start in range(0, len(members), 4 * BATCH):
        batch = members[start : start + 4 * BATCH]
        np.add.at(sums, labels.sample_of_cell[batch], model.encode(store.dense(batch, genes)))
    if not np.isfinite(sums).all():
        raise InputError(f"LDVAE's training broke down for {cell_type!r}. Try another seed, or use PCA.")
    means = sums[rows] / n_cells[:, None]
    order = np.argsort(rows)  # so that rounding does not depend on the order in which the samples are named
    return by_variance_explained(means[order], model.loadings)[np.argsort(order)]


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
