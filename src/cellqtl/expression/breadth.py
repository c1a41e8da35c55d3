"""Whether counts cover enough genes to be normalised.

A sample's size factor is estimated from its genes. If a few genes decide it, their eQTLs become false eQTLs of all
the others. We call such counts narrow. The limits below come from `benchmarks/calibration/narrow_counts.py`.
"""

import numpy as np

from cellqtl.errors import examples

LEAST_GENES = 30
_LEAST_GENES_PER_SAMPLE = 200
"""Shallow counts also pass if the median sample has reads in this many genes, even if these differ by sample."""
_N_TOP_GENES = 5
_MOST_TOP_SHARE = 0.75
NARROW_FIX = "Give the counts of all genes, and name those to test with --only-genes."


def too_few_genes(counts: np.ndarray) -> str | None:
    """Whether too few genes are expressed for any normaliser.

    Parameters
    ----------
    counts : (genes, samples)
        Summed counts. Genes that most samples lack say little about size factors, and are not counted.

    Returns
    -------
    A clause for a message that says what is wrong, or None if the genes are enough.
    """
    n_genes = np.count_nonzero(2 * np.count_nonzero(counts, axis=1) >= counts.shape[1])
    if n_genes >= LEAST_GENES or np.median(np.count_nonzero(counts, axis=0)) >= _LEAST_GENES_PER_SAMPLE:
        return None
    return f"only {n_genes} of {len(counts):,} genes have reads in half of the samples, and {LEAST_GENES} are needed"


def dominant_genes(counts: np.ndarray, gene_ids: np.ndarray) -> str | None:
    """Whether a few genes hold most of the reads.

    That harms a normaliser that divides by all reads. TMM and scran set such genes aside.

    Parameters
    ----------
    counts : (genes, samples)
    gene_ids : (genes,)

    Returns
    -------
    A clause for a message that names the genes, or None if none dominate.
    """
    totals = counts.sum(axis=1)
    largest = np.argsort(-totals, kind="stable")[:_N_TOP_GENES]
    share = totals[largest].sum() / totals.sum()
    if share <= _MOST_TOP_SHARE:
        return None
    return f"{examples(gene_ids[largest])} hold {share:.0%} of the reads"
