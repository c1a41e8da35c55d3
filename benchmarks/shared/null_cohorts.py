"""Cohorts without any eQTL: real counts of OneK1K's CD4 T cells, and simulated genotypes unrelated to them.

Each cell type is another draw of the 100 donors, with its reads thinned as in a rarer type. The counts keep their real
sparsity, unequal depths and outlying donors, which the simulator lacks.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks.shared.cohorts import write_plink
from cellqtl.io.tables import write_table
from cellqtl.simulation.genotypes import simulate_genotypes

N_CHROMOSOMES = 6
CHROMOSOME_LENGTH = 30_000_000
CELLS_PER_SAMPLE = 5


@dataclass(frozen=True)
class NullCohort:
    inputs: dict[str, object]
    """Keywords for `cellqtl.run`, which needs only `out` besides."""
    donors: list[str]
    counts: dict[str, np.ndarray]
    """Genes x donors, by cell type. Row n is the gene `g{n}`."""
    calls: np.ndarray
    """Variants x donors. Row n is the variant `v{n}`."""


@cache
def real_counts(public_data: Path) -> np.ndarray:
    """Summed counts, genes x 100 donors, of the genes that are seen at all."""
    table = pd.read_csv(public_data / "onek1k_pseudobulk" / "CD4_NC.N100.bed.gz", sep="\t", low_memory=False)
    counts = table.iloc[:, 4:].to_numpy(np.int64)
    return counts[counts.any(axis=1)]


def null_cohort(
    public_data: Path,
    folder: Path,
    *,
    n_donors: int,
    seed: int,
    kept_reads: float = 0.03,
    n_cell_types: int = 1,
    n_genes: int | None = None,
    variants_per_mb: int = 100,
) -> NullCohort:
    """Write the genotypes and the genes' positions to `folder`. Without `n_genes`, all 21,000 genes are taken."""
    rng = np.random.default_rng([seed, n_donors])
    real = real_counts(public_data)
    real = real[rng.permutation(len(real))[:n_genes]]
    counts = {
        f"type{number}": rng.binomial(real[:, rng.permutation(real.shape[1])[:n_donors]], kept_reads)
        for number in range(n_cell_types)
    }
    donors = [f"D{number:03}" for number in range(n_donors)]
    genes = [f"g{number}" for number in range(len(real))]

    folder.mkdir(parents=True, exist_ok=True)
    calls = _write_genotypes(rng, folder / "genotypes.bed", donors, variants_per_mb)
    tss = rng.integers(1, CHROMOSOME_LENGTH, len(genes))
    chromosomes = rng.integers(1, N_CHROMOSOMES + 1, len(genes))
    write_table(pd.DataFrame({"#chr": chromosomes, "start": tss - 1, "end": tss, "id": genes}), folder / "genes.bed")
    inputs = {
        "cells": cells_of(counts, donors, genes),
        "genotypes": folder / "genotypes.bed",
        "genes": folder / "genes.bed",
        "donor": "donor",
        "cell_type": "cell_type",
    }
    return NullCohort(inputs, donors, counts, calls)


def cells_of(counts: dict[str, np.ndarray], donors: list[str], genes: list[str]) -> anndata.AnnData:
    """Cells whose sums are `counts`: each sample's counts are split evenly among a few cells."""
    blocks, labels = [], []
    for cell_type, summed in counts.items():
        for cell in range(CELLS_PER_SAMPLE):
            blocks.append(sparse.csr_matrix((summed.T + cell) // CELLS_PER_SAMPLE, dtype=np.int32))
            labels.append(pd.DataFrame({"donor": donors, "cell_type": cell_type}))
    obs = pd.concat(labels, ignore_index=True).astype("category")
    obs.index = obs.index.astype(str)
    return anndata.AnnData(sparse.vstack(blocks, format="csr"), obs=obs, var=pd.DataFrame(index=genes))


def _write_genotypes(rng: np.random.Generator, bed: Path, donors: list[str], variants_per_mb: int) -> np.ndarray:
    n_variants = variants_per_mb * CHROMOSOME_LENGTH // 1_000_000
    chromosomes = [
        simulate_genotypes(rng, n_donors=len(donors), n_variants=n_variants, length=CHROMOSOME_LENGTH)
        for _ in range(N_CHROMOSOMES)
    ]
    calls = np.concatenate([chromosome.calls for chromosome in chromosomes])
    variants = pd.DataFrame(
        {
            "variant_id": [f"v{number}" for number in range(len(calls))],
            "chrom": np.repeat(np.arange(1, N_CHROMOSOMES + 1), n_variants),
            "pos": np.concatenate([chromosome.positions for chromosome in chromosomes]),
            "ref": "A",
            "alt": "G",
        }
    )
    write_plink(bed, calls, variants=variants, donors=donors)
    return calls
