"""`--kinship auto` as families and axes of ancestry, against the full matrix: its null and its true eGenes."""

from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd

import cellqtl
from benchmarks.shared import script
from benchmarks.shared.cohorts import write_plink
from benchmarks.shared.pages import Sections, table
from benchmarks.shared.relatives import simulate_relatives
from cellqtl.io.tables import write_table
from cellqtl.study import relatedness

N_CHROMOSOMES, N_VARIANTS, LENGTH = 22, 2000, 40_000_000
"""The last two are those of a chromosome."""
N_PIECES = 4
"""An admixed donor's chromosome has this many pieces, each from one ancestry."""
N_BACKGROUND_VARIANTS = 2000
EQTL_SHARE = 0.3


class Population(NamedTuple):
    share_with_sibling: float = 0.0
    fst: float = 0.0
    is_admixed: bool = False


POPULATIONS = {
    "unrelated": Population(),
    "siblings": Population(share_with_sibling=0.8),
    "two ancestries": Population(fst=0.1),
    "two close ancestries": Population(fst=0.005),
    "admixed, with siblings": Population(share_with_sibling=0.4, fst=0.1, is_admixed=True),
}


class Cohort(NamedTuple):
    inputs: dict[str, Path]
    """Keywords of `cellqtl.map`."""
    egenes: set[str]


def write_cohort(folder: Path, population: Population, *, n_donors: int, n_genes: int, seed: int) -> Cohort:
    """Each gene depends on the family, on the ancestry and on many variants of other chromosomes."""
    rng = np.random.default_rng([seed, n_donors])
    n_pairs, donors = int(population.share_with_sibling * n_donors / 2), np.arange(n_donors)
    family = np.where(donors < 2 * n_pairs, donors // 2 * 2, donors)
    ancestry = rng.beta(1, 1, n_donors)[family] if population.is_admixed else (donors >= n_donors // 2) * 1.0
    chromosomes = [_chromosome(rng, population, family, ancestry) for _ in range(N_CHROMOSOMES)]
    positions, calls = map(np.concatenate, zip(*chromosomes, strict=True))
    chrom = np.repeat(np.arange(1, N_CHROMOSOMES + 1), N_VARIANTS)
    names = [f"D{donor:05}" for donor in donors]
    variants = pd.DataFrame({"variant_id": ".", "chrom": chrom, "pos": positions, "ref": "A", "alt": "G"})
    write_plink(folder / "genotypes.bed", calls, variants=variants, donors=names)

    def standardised(rows: np.ndarray) -> np.ndarray:
        return (calls[rows] - calls[rows].mean(axis=1, keepdims=True)) / calls[rows].std(axis=1, keepdims=True)

    def sds(largest: float) -> np.ndarray:
        return rng.uniform(0, largest, (n_genes, 1))

    common = np.flatnonzero(np.abs(calls.mean(axis=1) - 1) < 0.8)
    causal, background = rng.choice(common, n_genes), rng.choice(common, N_BACKGROUND_VARIANTS)
    effects = rng.normal(size=(n_genes, len(background))) * (chrom[causal, None] != chrom[background])
    has_eqtl, n_cells = rng.random(n_genes) < EQTL_SHARE, 5 + rng.lognormal(4, 0.8, n_donors).astype(int)
    values = sds(1) * (effects @ standardised(background)) / np.sqrt(len(background))
    values += sds(0.7) * rng.normal(size=(n_genes, n_donors))[:, family]
    values += bool(population.fst) * rng.normal(0, 0.4, (n_genes, 1)) * ancestry / ancestry.std()
    values += rng.normal(size=values.shape) * np.sqrt(0.3 + 20 / n_cells)
    values += has_eqtl[:, None] * rng.normal(0, 6 / np.sqrt(n_donors), (n_genes, 1)) * standardised(causal)

    tss = (positions[causal] + rng.laplace(0, 30_000, n_genes)).clip(1).astype(int)
    genes = pd.DataFrame({"#chr": chrom[causal], "start": tss - 1, "end": tss, "id": np.arange(n_genes)})
    genes["id"] = "G" + genes["id"].astype(str)
    files = {"phenotypes": folder / "phenotypes.bed", "samples": folder / "samples.tsv"}
    write_table(genes.join(pd.DataFrame(values, columns=names)), files["phenotypes"])
    write_table(pd.DataFrame({"sample": names, "donor": names, "n_cells": n_cells}), files["samples"])
    return Cohort(files | {"genotypes": folder / "genotypes.bed"}, set(genes["id"][has_eqtl]))


def _chromosome(
    rng: np.random.Generator, population: Population, family: np.ndarray, ancestry: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    n_donors, size = len(family), {"n_variants": N_VARIANTS, "length": LENGTH, "fst": population.fst}
    if not population.is_admixed:
        made = simulate_relatives(rng, n_donors=n_donors, sibling_pairs=n_donors - len(set(family)), **size)
        return made.positions, made.calls
    # Every donor has a version, and a sibling, in each ancestry. One who is to have no sibling takes a pair's first.
    n_pairs = n_donors
    made = simulate_relatives(rng, n_donors=4 * n_pairs, sibling_pairs=2 * n_pairs, **size)
    column = 2 * family + np.arange(n_donors) - family
    is_second = (rng.random((N_PIECES, n_donors))[:, family] < ancestry).repeat(N_VARIANTS // N_PIECES, axis=0)
    return made.positions, np.where(is_second, made.calls[:, 2 * n_pairs + column], made.calls[:, column])


def mapped(cohort: Cohort, out: Path, kinship: str, **options: object) -> cellqtl.Result:
    """`auto` takes the sparse form however few the donors."""
    with patch.object(relatedness, "LEAST_DONORS_FOR_SPARSE", 0):
        return cellqtl.map(**cohort.inputs, kinship=kinship, out=out, **{"pairs": False} | options)


def against_full_matrix(
    sizes: tuple[int, ...] = (100, 400, 1000), n_genes: int = 5000, seed: int = 20, **options: object
) -> Sections:
    rows = []
    for n_donors in sizes:
        for number, (name, population) in enumerate(POPULATIONS.items()):
            with script.scratch_folder() as folder:
                cohort = write_cohort(folder, population, n_donors=n_donors, n_genes=n_genes, seed=seed + number)
                runs = {kinship: mapped(cohort, folder / kinship, kinship, **options) for kinship in ("auto", "full")}
                found = runs["auto"].record.get("sparse_kinship")
                row = {"donors": f"{n_donors:,}", "population": name}
                row["with relatives, axes"] = ", ".join(map(str, found.values())) if found else "full matrix"
                n_true = {}
                for kinship, run in runs.items():
                    genes = run.genes.query("status == 'tested'")
                    has_eqtl = genes["gene_id"].isin(cohort.egenes)
                    p_null, n_true[kinship] = genes["p_gene"][~has_eqtl], genes["is_egene"][has_eqtl].sum()
                    row[f"null, {kinship}"] = f"{np.mean(p_null < 0.05):.3f}, {np.mean(p_null < 0.001):.4f}"
            rows.append(row | {"true eGenes": n_true["auto"], "over full": f"{n_true['auto'] / n_true['full']:.3f}"})
    yield "sparse-kinship", [table(rows)]


if __name__ == "__main__":
    script.main(against_full_matrix)
