"""The points of the report's locus plots, kept while a gene batch has its pairs in memory."""

from collections.abc import Sequence

import numpy as np

from cellqtl.association.scan import Scan
from cellqtl.figures.chart import thinned
from cellqtl.significance.gene_test import GeneTest

N_TOP_GENES = 6


def strongest_loci(genes: Sequence[tuple[str, Scan, GeneTest]], positions: np.ndarray) -> dict[str, list[list[float]]]:
    """Positions and -log10 p by gene ID. A cell type's strongest genes are each among the strongest of their batch."""
    ids = [gene_id for gene_id, _, _ in genes]
    p_lead, p_gene = [scan.p_nominal[test.lead] for _, scan, test in genes], [test.p_gene for _, _, test in genes]
    loci = {}
    for number in np.lexsort([ids, p_lead, p_gene])[:N_TOP_GENES]:
        scan = genes[number][1]
        places, heights = positions[scan.variants], -np.log10(scan.p_nominal)
        shown = thinned(places, heights, 90, 50)
        loci[ids[number]] = [places[shown].tolist(), heights[shown].round(2).tolist()]
    return loci
