"""A fixed number of cells of each donor in each cell type."""

from dataclasses import replace

import numpy as np

from cellqtl.association.permutations import gene_generator
from cellqtl.io.cells import Cells
from cellqtl.io.counts.cell_store import CellStore
from cellqtl.samples.cell_labels import CellLabels


def subsample_cells(
    cells: Cells, labels: CellLabels, *, n_cells: int, min_cells: int, seed: int, threads: int
) -> CellLabels:
    """Drawn from samples with `min_cells`; a donor with fewer than `n_cells` keeps them all.

    The draw depends on the cells' counts, not on their order or names.
    """
    usable = np.append(labels.samples["n_cells"] >= min_cells, False)[labels.sample_of_cell]
    sample_of_cell = np.where(usable, labels.sample_of_cell, -1)
    store = CellStore(cells.genes["gene_id"].to_numpy(object), np.zeros(len(sample_of_cell), bool))
    cells.for_each_block(store.add, whole_cells=True, threads=threads)
    labelled = np.flatnonzero(sample_of_cell >= 0)
    ordered = store.in_content_order(labelled, sample_of_cell[labelled])
    of_cell = labels.samples[["cell_type", "donor"]].astype("category").iloc[sample_of_cell[ordered]]
    for key, members in of_cell.groupby(["cell_type", "donor"], observed=True).indices.items():
        sample_of_cell[gene_generator(seed, repr(key)).permutation(ordered[members])[n_cells:]] = -1

    left = np.bincount(sample_of_cell[sample_of_cell >= 0], minlength=len(labels.samples))
    lost = (labels.samples["n_cells"] - left).groupby(labels.samples["cell_type"]).sum()
    removed = {
        name: labels.failed_qc.get(name, {}) | {"cells_not_drawn": int(lost.get(name, 0))} for name in labels.cell_types
    }
    return replace(
        labels, samples=labels.samples.assign(n_cells=left), sample_of_cell=sample_of_cell, failed_qc=removed
    )
