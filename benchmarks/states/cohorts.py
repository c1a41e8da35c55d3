"""Cohorts with cell states, and changes to their cells that could pass for dynamic eQTLs."""

from dataclasses import dataclass
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from scipy import special
from scipy.sparse.linalg import svds

import cellqtl
from benchmarks.shared.cohorts import write_plink
from benchmarks.shared.relatives import simulate_relatives
from cellqtl.simulation.contexts import thinned
from cellqtl.simulation.design import numbered
from cellqtl.simulation.genome import GENES_PER_MB, genes_at, name_variants

STUDY = {"technology": "demo", "cell_types": 1, "cells_per_sample": 150, "depth": 0.35, "egene_share": 0.5}
"""About 185 cells a donor, with half a read for each gene in each cell."""
N_CHROMOSOMES, VARIANTS_PER_MB = 20, 300


@dataclass
class Cohort:
    cells: anndata.AnnData
    """`obs["pseudotime"]` is the first axis of `obsm["X_state"]`."""
    genotypes: Path
    genes: Path
    calls: pd.DataFrame
    """Variants x donors: copies of alt."""
    constant: pd.DataFrame
    """The rows of `truth.tsv`."""
    dynamic: pd.DataFrame
    """The rows of `truth_interactions.tsv`."""

    def run(self, out: Path, **options: object) -> cellqtl.Result:
        inputs = {"cells": self.cells, "genotypes": self.genotypes, "genes": self.genes}
        columns = {"donor": "donor", "cell_type": "cell_type"} | ({"run": "run"} if "run" in self.cells.obs else {})
        return cellqtl.run(**inputs | columns | {"pairs": False} | options, out=out)

    def interact(self, run: cellqtl.Result, with_: str, **options: object) -> pd.DataFrame:
        """The rows of the genes that were tested."""
        outcome = cellqtl.interact(run.folder, cells=self.cells, with_=with_, overwrite=True, **options)
        return outcome.tests.query("status == 'tested'")

    @property
    def donor_of_cell(self) -> np.ndarray:
        return self.calls.columns.get_indexer(self.cells.obs["donor"])

    def multiply(self, rng: np.random.Generator, log_factors: np.ndarray) -> None:
        """Scale the counts' means, cells x genes, by removing reads. Each gene also loses a constant share."""
        ceilings = np.quantile(log_factors, 0.999, axis=0)
        self.cells.X = thinned(rng, self.cells.X, (log_factors - ceilings).clip(max=0))


def simulate(
    folder: Path,
    *,
    seed: int,
    n_donors: int = 200,
    n_genes: int = 1000,
    sibling_pairs: int = 0,
    fst: float = 0,
    genes_in_clusters: bool = False,
    **study: object,
) -> Cohort:
    """`study` goes to `cellqtl.simulate`. With `genes_in_clusters`, a chromosome's genes share one window."""
    rng, donors = np.random.default_rng(seed), numbered("donor", n_donors)
    length = 10**6 * max(2, n_genes // N_CHROMOSOMES // GENES_PER_MB)
    size = {"n_donors": n_donors, "n_variants": VARIANTS_PER_MB * length // 10**6, "length": length}
    chromosomes = [simulate_relatives(rng, **size, sibling_pairs=sibling_pairs, fst=fst) for _ in range(N_CHROMOSOMES)]
    variants = pd.concat(name_variants(rng, str(at), of.positions) for at, of in enumerate(chromosomes, 1))
    calls = np.vstack([chromosome.calls for chromosome in chromosomes])
    write_plink(folder / "genotypes.bed", calls, variants=variants.reset_index(drop=True), donors=donors)

    chrom = 1 + np.sort(np.arange(n_genes) % N_CHROMOSOMES)
    tss = length // 2 + rng.integers(10_000, size=n_genes) if genes_in_clusters else rng.integers(1, length, n_genes)
    genes = genes_at(rng, chrom, tss[np.lexsort([tss, chrom])])
    genes.drop(columns="tss").to_csv(folder / "genes.tsv", sep="\t", index=False)

    inputs = {"genotypes": folder / "genotypes.bed", "genes": folder / "genes.tsv", "out": folder / "study"}
    files = cellqtl.simulate(**inputs, n_donors=n_donors, n_genes=n_genes, seed=seed, **STUDY | study)
    return Cohort(
        cells=anndata.read_h5ad(files.cells),
        genotypes=folder / "genotypes.bed",
        genes=files.genes,
        calls=pd.DataFrame(calls, variants["variant_id"], donors),
        constant=pd.read_csv(files.truth, sep="\t"),
        dynamic=pd.read_csv(files.truth.with_name("truth_interactions.tsv"), sep="\t"),
    )


def add_shared_responses(cohort: Cohort, rng: np.random.Generator, group_of_donor: np.ndarray, sd: float) -> None:
    """Give each group of donors, such as a family, its own slope of each gene along the first axis."""
    slopes = rng.normal(0, sd, (group_of_donor.max() + 1, cohort.cells.n_vars)).astype(np.float32)
    cohort.multiply(rng, slopes[group_of_donor[cohort.donor_of_cell]] * cohort.cells.obsm["X_state"][:, :1])


def move_cells_by_variants(cohort: Cohort, rng: np.random.Generator, n_variants: int = 4) -> pd.Index:
    """Let a common variant in each of some clusters of genes move its carriers' cells, and return those genes.

    Every gene also switches on or off at some point of the axis, so that no smooth course fits it.
    """
    cells, position = cohort.cells, cohort.cells.obsm["X_state"][:, 0]
    switches = special.expit(10 * (position[:, None] - rng.normal(0, 0.7, cells.n_vars).astype(np.float32)))
    cohort.multiply(rng, switches * rng.choice(np.float32([-1, 1]), cells.n_vars))

    genes = pd.read_csv(cohort.genotypes.with_name("genes.tsv"), sep="\t").query(f"chrom <= {n_variants}")
    common = cohort.calls[(cohort.calls.mean(axis=1) - 1).abs() < 0.4]
    places = common.index.str.split(":", expand=True).to_frame(index=False).iloc[:, :2].astype(int)
    push = np.zeros(cohort.calls.shape[1])
    for chrom, start in genes.groupby("chrom")["start"].median().items():
        calls = common.iloc[(places[1] - start).abs().where(places[0] == chrom).argmin()].to_numpy()
        push += calls - calls.mean()
    is_kept = rng.random(cells.n_obs) < special.expit(push[cohort.donor_of_cell] * position)
    cohort.cells = cells[is_kept].copy()
    return pd.Index(genes["gene_id"])


def log_normalised(cells: anndata.AnnData) -> np.ndarray:
    """Cells x genes, each gene standardised, as before a PCA or a score."""
    counts = cells.X.toarray()
    depths = counts.sum(axis=1, keepdims=True).clip(min=1)
    values = np.log1p(counts * (np.median(depths) / depths))
    return (values - values.mean(axis=0)) / values.std(axis=0).clip(min=1e-6)


def principal_components(cells: anndata.AnnData, n_axes: int = 5) -> np.ndarray:
    axes, sizes, _ = svds(log_normalised(cells).clip(max=10), n_axes, rng=0)
    return (axes * sizes)[:, ::-1]
