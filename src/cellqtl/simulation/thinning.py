"""Plant eQTLs in real counts by binomial thinning, which keeps everything else about the data."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from cellqtl.errors import InputError


def thin_counts(
    rng: np.random.Generator,
    counts: sparse.csr_array | sparse.csr_matrix,
    *,
    donor_of_cell: ArrayLike,
    genes: ArrayLike,
    calls: ArrayLike,
    effects: ArrayLike,
) -> sparse.csr_matrix:
    """A copy of `counts` (cells x genes) in which each copy of an allele multiplies a gene's mean by exp(effect).

    `genes` has the column of each eQTL's gene, `calls` (eQTLs x donors) its genotypes or dosages, and `effects` its
    natural-log fold change, or one for all. `donor_of_cell` has each cell's column of `calls`. Molecules are only ever
    removed: the homozygote with the higher expression keeps them all.
    """
    donor, genes, calls = np.asarray(donor_of_cell), np.asarray(genes), np.asarray(calls, float)
    effects = np.broadcast_to(np.asarray(effects, float), len(genes))[:, None]
    kept_share = np.exp(effects * calls - np.maximum(2 * effects, 0))

    thinned = sparse.csr_matrix(counts, copy=True)
    eqtl_of_gene = np.full(counts.shape[1], -1)
    eqtl_of_gene[genes] = np.arange(len(genes))
    entries = np.flatnonzero((eqtl_of_gene >= 0)[thinned.indices])
    cell = np.searchsorted(thinned.indptr, entries, side="right") - 1
    molecules = thinned.data[entries]
    if not np.all((molecules >= 0) & (molecules == np.round(molecules))):
        raise InputError("Only raw counts can be thinned, but the matrix has negative or fractional values.")
    chance = kept_share[eqtl_of_gene[thinned.indices[entries]], donor[cell]]
    thinned.data[entries] = rng.binomial(molecules.astype(np.int64), chance)
    thinned.eliminate_zeros()
    return thinned
