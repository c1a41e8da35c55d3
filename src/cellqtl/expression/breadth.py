"""Whether counts cover enough genes to be normalised.

A sample's size comes from its genes. If a few of them decide it, their eQTLs become eQTLs of all the others.
`benchmarks/calibration/narrow_counts.py` measures this, and gave the limits.
"""

import numpy as np

from cellqtl.errors import InputError, examples

LEAST_GENES = 30
_LEAST_SPARSE_GENES = 200
"""Shallow counts are broad too if a typical sample has reads in so many genes, though not in the same ones."""
_FEW_GENES = 5
_MOST_OF_FEW_GENES = 0.75
NARROW_FIX = "Give the counts of all genes, and name those to test with --only-genes."


def too_few_genes(counts: np.ndarray) -> str | None:
    """The objection to `counts` (genes x samples), if any. Genes that most samples lack say little of their sizes."""
    n_seen = np.count_nonzero(2 * np.count_nonzero(counts, axis=1) >= counts.shape[1])
    if n_seen >= LEAST_GENES or np.median(np.count_nonzero(counts, axis=0)) >= _LEAST_SPARSE_GENES:
        return None
    return f"only {n_seen} of {len(counts):,} genes have reads in half of the samples, and {LEAST_GENES} are needed"


def dominant_genes(counts: np.ndarray, gene_ids: np.ndarray) -> str | None:
    """The further objection for a normaliser that divides by all reads. TMM and scran set such genes aside."""
    totals = counts.sum(axis=1)
    largest = np.argsort(-totals, kind="stable")[:_FEW_GENES]
    share = totals[largest].sum() / totals.sum()
    if share <= _MOST_OF_FEW_GENES:
        return None
    return f"{examples(gene_ids[largest])} hold {share:.0%} of the reads"


def require_broad_counts(counts: np.ndarray, source: str) -> None:
    """For summed counts that TMM is to normalise."""
    if objection := too_few_genes(counts):
        raise InputError(f"The counts of {source} are too narrow to normalise: {objection}. {NARROW_FIX}")
