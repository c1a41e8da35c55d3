"""Whole runs without any eQTL, whose cell types share most of their noise."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from scipy import sparse

import cellqtl
from benchmarks.shared import script
from benchmarks.shared.cohorts import write_plink
from benchmarks.shared.pages import Sections, table
from benchmarks.shared.relatives import simulate_relatives
from benchmarks.shared.script import scratch_folder
from benchmarks.sharing.scoring import count_null, describe_null

N_DONORS, N_CHROMOSOMES, N_VARIANTS, LENGTH, CELLS = 120, 5, 1200, 8_000_000, 5
TYPES = {"common": (1.0, 1.0), "middling": (0.85, 0.5), "other": (0.85, 0.5), "rare": (0.4, 0.1)}
"""The share of donors that have the type, and its depth."""


@dataclass(frozen=True)
class Design:
    noise_correlation: float
    related: bool = False
    """Half of the donors are in sibling pairs, of two ancestries; expression is heritable, and a third repeat."""


DESIGNS = {
    "r = 0.9": Design(0.9),
    "r = 0.8; siblings, two ancestries, heritable expression, repeated donors": Design(0.8, related=True),
}


def simulate(rng: np.random.Generator, design: Design, n_genes: int, folder: Path) -> dict:
    """The inputs of `run`."""
    family = {"sibling_pairs": N_DONORS // 4, "fst": 0.05} if design.related else {}
    chromosomes = [
        simulate_relatives(rng, n_donors=N_DONORS, n_variants=N_VARIANTS, length=LENGTH, **family)
        for _ in range(N_CHROMOSOMES)
    ]
    calls, donors = (
        np.concatenate([chromosome.calls for chromosome in chromosomes]),
        np.array([f"D{n}" for n in range(N_DONORS)]),
    )
    variants = pd.DataFrame(
        {"variant_id": ".", "pos": np.concatenate([chromosome.positions for chromosome in chromosomes])}
    )
    variants = variants.assign(chrom=np.repeat(1 + np.arange(N_CHROMOSOMES), N_VARIANTS), ref="A", alt="G")
    write_plink(folder / "g.bed", calls, variants=variants, donors=list(donors))
    at_tss = variants.iloc[rng.integers(len(variants), size=n_genes)]
    tss = at_tss["pos"].to_numpy() + 1
    names = [f"G{number}" for number in range(n_genes)]
    genes = pd.DataFrame({"gene_id": names, "chrom": at_tss["chrom"].to_numpy(), "start": tss})
    genes.assign(end=tss + 1000, strand="+").to_csv(folder / "genes.tsv", sep="\t", index=False)

    common = rng.normal(size=(N_DONORS, n_genes))
    if design.related:  # as from many small effects far from the gene
        far = simulate_relatives(rng, n_donors=N_DONORS, n_variants=6000, length=LENGTH, **family).calls
        far = (far - far.mean(axis=1, keepdims=True)).T @ rng.normal(size=(len(far), n_genes))
        sibling = np.where(np.arange(N_DONORS) < N_DONORS // 2, np.arange(N_DONORS) // 2 * 2, np.arange(N_DONORS))
        common = (
            np.sqrt(0.3) * far / far.std() + np.sqrt(0.5) * common[sibling] + np.sqrt(0.2) * rng.normal(size=far.shape)
        )
    abundance, counts, cells = rng.lognormal(2.5, 1, n_genes), [], []
    for name, (presence, depth) in TYPES.items():
        of_type = rng.normal(size=common.shape)
        level = np.sqrt(design.noise_correlation) * common + np.sqrt(1 - design.noise_correlation) * of_type
        for run in range(1 + design.related):
            present = np.flatnonzero(rng.random(N_DONORS) < presence / (1 + 2 * run))
            means = depth * rng.lognormal(0, 0.5, (len(present), 1)) * abundance * np.exp(0.4 * level[present])
            counts.append(sparse.csr_matrix(rng.poisson(np.repeat(means, CELLS, axis=0)).astype(np.int32)))
            cells.append(pd.DataFrame({"donor": np.repeat(donors[present], CELLS), "run": f"R{run}", "type": name}))
    table = pd.concat(cells, ignore_index=True).rename(index=str)
    anndata.AnnData(sparse.vstack(counts), obs=table, var=pd.DataFrame(index=names)).write_h5ad(folder / "cells.h5ad")
    inputs = {"cells": folder / "cells.h5ad", "genotypes": folder / "g.bed", "genes": folder / "genes.tsv"}
    return inputs | {"donor": "donor", "run": "run", "cell_type": "type"}


def correlated_null(n_genes: int = 2000, replicates: int = 4, seed: int = 100) -> Sections:
    rows = []
    for name, design in DESIGNS.items():
        counts = Counter()
        for replicate in range(replicates):
            with scratch_folder() as folder:
                inputs = simulate(np.random.default_rng(seed + replicate), design, n_genes, folder)
                counts.update(count_null(cellqtl.run(**inputs, n_factors=2, pairs=False, out=folder / "run")))
        rows.append({"design": name} | describe_null(counts))
    yield "sharing-correlated-null", [table(rows)]


if __name__ == "__main__":
    script.main(correlated_null)
