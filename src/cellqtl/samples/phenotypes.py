"""One cell type's phenotype, from summed counts or from normalised cells, kept small until it is asked for."""

from collections.abc import Callable

import numpy as np

from cellqtl.expression.tmm import log_cpm, tmm_factors
from cellqtl.io.counts.spill import Spill

Genes = np.ndarray | slice
Phenotype = Callable[[Genes], np.ndarray]


def summed_phenotype(counts: np.ndarray, n_reads: np.ndarray, *, mapper: Callable) -> Phenotype:
    """The log-CPM of `counts` (genes x samples) after TMM."""
    effective_sizes = n_reads * tmm_factors(counts, mapper=mapper)
    return lambda genes: log_cpm(counts[genes], effective_sizes)


def averaged_phenotype(
    average: Callable[[np.ndarray], np.ndarray], samples: np.ndarray, spill: Spill, *, mapper: Callable
) -> tuple[Phenotype, np.ndarray]:
    """Average the cells of each sample, whose number `samples` gives for each cell, and keep the values on disk.

    Returns the way to get them back, and which genes are zero throughout.
    """
    by_sample = np.argsort(samples, kind="stable")
    members = np.split(by_sample, np.flatnonzero(np.diff(samples[by_sample])) + 1)
    all_zero, starts = np.array(True), []
    for values in mapper(average, members):
        all_zero = all_zero & (values == 0)
        starts.append(spill.add(values))

    def phenotype(genes: Genes) -> np.ndarray:
        values = np.empty((len(all_zero[genes]), len(starts)))
        for sample, start in enumerate(starts):
            values[:, sample] = spill.read(np.array([start]), np.array([8 * len(all_zero)])).view(np.float64)[genes]
        return values

    return phenotype, all_zero
