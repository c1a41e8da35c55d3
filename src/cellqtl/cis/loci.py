"""Thins each tested gene's p-values to the points that a small locus plot can show."""

from collections.abc import Sequence
from math import log10

import numpy as np
import pyarrow as pa

from cellqtl.cis.batch_pairs import TestedGene
from cellqtl.jit import kernel

BACKGROUND = 2.0
"""Points under this -log10 p are background: most are dropped, and the others get no LD."""
_BACKGROUND_COLUMNS, _PEAK_COLUMNS, _PEAK_ROWS = 48, 120, 24
_LEAST_TOP = 8.0


def thinned_loci(genes: Sequence[TestedGene], positions: np.ndarray, genotype_rows: np.ndarray) -> pa.Table:
    """For each gene, the `variants` that are kept, as rows of the genotypes, and their `heights`, which are -log10 p.

    `positions` and `genotype_rows` describe the batch's variants that passed the filters.
    """
    variants, heights = [], []
    for gene in genes:
        kept = points_to_draw(positions[gene.scan.variants], gene.scan.p_nominal, gene.test.lead)
        variants.append(genotype_rows[gene.scan.variants[kept]])
        heights.append(-np.log10(gene.scan.p_nominal[kept]).astype(np.float32))
    return pa.table({"gene_id": [gene.gene_id for gene in genes], "variants": variants, "heights": heights})


@kernel
def points_to_draw(positions: np.ndarray, p_values: np.ndarray, lead: int) -> np.ndarray:
    """The indices of the lead, the smallest p-value, and one variant in each cell of a grid. `positions` are sorted.

    Above the background, a cell keeps its highest point. The background has two rows of wider cells. These keep their
    first point, since their highest ones would form a line.
    """
    smallest = lead
    for variant in range(len(p_values)):
        if p_values[variant] < p_values[smallest]:
            smallest = variant
    row_height = (max(-log10(p_values[smallest]), _LEAST_TOP) - BACKGROUND) / _PEAK_ROWS
    background = np.full((_BACKGROUND_COLUMNS, 2), -1)
    peak = np.full((_PEAK_COLUMNS, _PEAK_ROWS + 1), -1)
    width = positions[-1] - positions[0] + 1
    is_kept = np.zeros(len(p_values), np.bool_)
    for variant, p in enumerate(p_values):
        across = (positions[variant] - positions[0]) / width
        if p > 10**-BACKGROUND:
            cell = int(across * _BACKGROUND_COLUMNS), int(p < 0.1)
            if background[cell] < 0:
                background[cell] = variant
                is_kept[variant] = True
        elif p > 0:  # which NaN is not
            cell = int(across * _PEAK_COLUMNS), min(int((-log10(p) - BACKGROUND) / row_height), _PEAK_ROWS)
            if peak[cell] < 0 or p < p_values[peak[cell]]:
                peak[cell] = variant
    for variant in peak.ravel():
        if variant >= 0:
            is_kept[variant] = True
    is_kept[lead] = is_kept[smallest] = True
    return np.flatnonzero(is_kept & (p_values > 0))
