"""`--cells-per-donor`: a fixed number of cells of each donor in each cell type."""

from dataclasses import replace

import numpy as np

from cellqtl.association.permutations import gene_generator
from cellqtl.io.cells import Cells
from cellqtl.samples.cell_labels import CellLabels
from cellqtl.samples.pseudobulk import read_cells
from cellqtl.settings.mapping import RunSettings


def subsample_cells(cells: Cells, labels: CellLabels, settings: RunSettings) -> CellLabels:
    """Draw each donor's cells from the samples that have `--min-cells`. A donor with too few keeps them all.

    The draw depends on the cells' counts, not on their order or names.
    """
    samples = labels.samples
    is_usable = np.append(samples["n_cells"] >= settings.min_cells, False)[labels.sample_of_cell]
    sample_of_cell = np.where(is_usable, labels.sample_of_cell, -1)
    # The store can order cells without keeping their counts.
    store = read_cells(cells, np.zeros(len(sample_of_cell), bool), settings.threads)
    ordered = store.in_content_order(np.flatnonzero(is_usable), sample_of_cell[is_usable])
    cell_labels = samples[["cell_type", "donor"]].astype("category").iloc[sample_of_cell[ordered]]
    for type_and_donor, members in cell_labels.groupby(["cell_type", "donor"], observed=True).indices.items():
        shuffled = gene_generator(settings.seed, repr(type_and_donor)).permutation(ordered[members])
        sample_of_cell[shuffled[settings.cells_per_donor :]] = -1

    n_drawn = np.bincount(sample_of_cell[sample_of_cell >= 0], minlength=len(samples))
    n_lost = (samples["n_cells"] - n_drawn).groupby(samples["cell_type"]).sum()
    removed = {
        name: labels.removed.get(name, {}) | {"cells_not_drawn": int(n_lost.get(name, 0))} for name in labels.cell_types
    }
    return replace(labels, samples=samples.assign(n_cells=n_drawn), sample_of_cell=sample_of_cell, removed=removed)
