"""`simulate --thin`: real cells with planted eQTLs."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from cellqtl.commands.simulate.inputs import RealCells
from cellqtl.running.session import Progress
from cellqtl.simulation.eqtls import Eqtls
from cellqtl.simulation.files import write_cell_table, writing_counts
from cellqtl.simulation.streams import stream
from cellqtl.simulation.thinning import thin_counts


def gene_totals(real: RealCells, progress: Progress) -> np.ndarray:
    """Each gene's counts, summed over all cells."""
    totals = np.zeros(len(real.cells.genes))

    def add(counts: sparse.csr_array, _: np.ndarray) -> None:
        np.add(totals, counts.sum(axis=0), out=totals)

    real.for_each_block(add, partial(progress, "Reading cells"))
    return totals


def write_thinned(
    path: Path, real: RealCells, eqtls: Eqtls, columns: np.ndarray, donors: list[str], *, seed: int, progress: Progress
) -> None:
    """Write the cells as h5ad, with counts removed at random so that each eQTL has its effect.

    `columns` has each eQTL's gene, as a column of the counts. `donors` has the genotyped donor whose name each of the
    cells' donors takes.
    """
    donor_of_sample = pd.Index(real.labels.donors).get_indexer(pd.Index(real.samples["donor"]))
    type_of_sample = real.cell_type_sizes.index.get_indexer(pd.Index(real.samples["cell_type"]))
    # Where an eQTL does not act, every donor is thinned as one with the average genotype.
    average_call = eqtls.calls.mean(axis=1, keepdims=True)
    # An eQTL has one effect, in all the cell types in which it acts.
    effects = eqtls.effects[np.abs(eqtls.effects).argmax(axis=0), np.arange(len(columns))]
    written_cells = []

    with writing_counts(path, real.cells.genes[["gene_id"]]) as append:

        def thin(counts: sparse.csr_array, cells: np.ndarray) -> None:
            samples, sample_of_cell = np.unique(real.labels.sample_of_cell[cells], return_inverse=True)
            acts = eqtls.effects[type_of_sample[samples]].T != 0  # eQTLs x samples
            calls = np.where(acts, eqtls.calls[:, donor_of_sample[samples]], average_call)
            rng = stream(seed, "thinning", cells[0])
            append(thin_counts(rng, counts, donor_of_cell=sample_of_cell, genes=columns, calls=calls, effects=effects))
            written_cells.append(cells)

        real.for_each_block(thin, partial(progress, "Thinning counts"))

    cells = np.concatenate(written_cells)
    labels = real.samples[["donor", "run", "cell_type"]].assign(
        real_donor=real.samples["donor"], donor=np.array(donors)[donor_of_sample]
    )
    table = labels.astype(object).astype("category").iloc[real.labels.sample_of_cell[cells]]
    barcodes = pd.Index(real.cells.obs.index[cells].astype(str), dtype=object).rename(None)
    write_cell_table(path, table.set_axis(barcodes))
