"""`joint` through whole runs on counts: calibration and power, and per-type calls guided by the other types."""

import argparse
import logging
import tempfile
from dataclasses import dataclass
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from scipy import sparse

import cellqtl
from cellqtl.significance.fdr import q_values
from cellqtl.simulation.files import write_plink
from cellqtl.simulation.genotypes import simulate_genotypes

N_DONORS, N_CHROMOSOMES, N_VARIANTS, LENGTH, CELLS = 120, 5, 1200, 8_000_000, 5
TYPES = {"common": (1.0, 1.0), "middling": (0.85, 0.5), "other": (0.85, 0.5), "rare": (0.4, 0.1)}
"""The share of donors that have the type, and its depth."""


@dataclass(frozen=True)
class Design:
    noise_correlation: float
    shared: float = 0.0
    """Of the eGenes, those that act in all types. The others act in one or two."""
    egenes: float = 0.4
    related: bool = False
    """Half of the donors are in sibling pairs, of two ancestries; expression is heritable, and a third repeat."""


DESIGNS = {
    "null-0.9": Design(0.9, egenes=0),
    "null-related-0.8": Design(0.8, egenes=0, related=True),
    **{
        f"{name}-{correlation}": Design(correlation, shared)
        for name, shared in (("shared", 0.8), ("specific", 0.1))
        for correlation in (0, 0.4, 0.8)
    },
}


def simulate(rng: np.random.Generator, design: Design, n_genes: int, folder: Path) -> tuple[dict, pd.DataFrame]:
    """The inputs of `run`, and whether each gene's eQTL acts in each type."""
    family = {"sibling_pairs": N_DONORS // 4, "fst": 0.05} if design.related else {}
    parts = [
        simulate_genotypes(rng, n_donors=N_DONORS, n_variants=N_VARIANTS, length=LENGTH, **family)
        for _ in range(N_CHROMOSOMES)
    ]
    calls, donors = np.concatenate([part.calls for part in parts]), np.array([f"D{n}" for n in range(N_DONORS)])
    variants = pd.DataFrame({"variant_id": ".", "pos": np.concatenate([part.positions for part in parts])})
    variants = variants.assign(chrom=np.repeat(1 + np.arange(N_CHROMOSOMES), N_VARIANTS), ref="A", alt="G")
    write_plink(folder / "g.bed", calls, variants=variants, donors=list(donors))
    causal = rng.choice(np.flatnonzero(np.abs(calls.mean(axis=1) - 1) < 0.8), n_genes)
    distances = rng.choice([-1, 1], n_genes) * rng.lognormal(np.log(20_000), 1.3, n_genes).clip(0, 900_000)
    tss = np.abs(variants["pos"].to_numpy()[causal] + distances).astype(int) + 1
    names = [f"G{number}" for number in range(n_genes)]
    genes = pd.DataFrame({"gene_id": names, "chrom": variants["chrom"].to_numpy()[causal], "start": tss})
    genes.assign(end=tss + 1000, strand="+").to_csv(folder / "genes.tsv", sep="\t", index=False)

    acts = rng.permuted(np.tile(np.arange(len(TYPES)), (n_genes, 1)), axis=1) < rng.integers(1, 3, (n_genes, 1))
    acts = (acts | (rng.random((n_genes, 1)) < design.shared)) & (rng.random((n_genes, 1)) < design.egenes)
    effects = rng.gamma(4, 0.15, (n_genes, 1)) * rng.choice([-1, 1], (n_genes, 1)) * rng.uniform(0.7, 1.3, acts.shape)
    common = rng.normal(size=(N_DONORS, n_genes))
    if design.related:  # as from many small effects far from the gene
        far = simulate_genotypes(rng, n_donors=N_DONORS, n_variants=6000, length=LENGTH, **family).calls
        far = (far - far.mean(axis=1, keepdims=True)).T @ rng.normal(size=(len(far), n_genes))
        sibling = np.where(np.arange(N_DONORS) < N_DONORS // 2, np.arange(N_DONORS) // 2 * 2, np.arange(N_DONORS))
        common = (
            np.sqrt(0.3) * far / far.std() + np.sqrt(0.5) * common[sibling] + np.sqrt(0.2) * rng.normal(size=far.shape)
        )
    abundance, counts, cells = rng.lognormal(2.5, 1, n_genes), [], []
    for column, (name, (presence, depth)) in enumerate(TYPES.items()):
        own = rng.normal(size=common.shape)
        level = np.sqrt(design.noise_correlation) * common + np.sqrt(1 - design.noise_correlation) * own
        level += (calls[causal] - calls[causal].mean(axis=1, keepdims=True)).T * (acts * effects)[:, column]
        for run in range(1 + design.related):
            who = np.flatnonzero(rng.random(N_DONORS) < presence / (1 + 2 * run))
            means = depth * rng.lognormal(0, 0.5, (len(who), 1)) * abundance * np.exp(0.4 * level[who])
            counts.append(sparse.csr_matrix(rng.poisson(np.repeat(means, CELLS, axis=0)).astype(np.int32)))
            cells.append(pd.DataFrame({"donor": np.repeat(donors[who], CELLS), "run": f"R{run}", "type": name}))
    table = pd.concat(cells, ignore_index=True).rename(index=str)
    anndata.AnnData(sparse.vstack(counts), obs=table, var=pd.DataFrame(index=names)).write_h5ad(folder / "cells.h5ad")
    inputs = {"cells": folder / "cells.h5ad", "genotypes": folder / "g.bed", "genes": folder / "genes.tsv"}
    return inputs | {"donor": "donor", "run": "run", "cell_type": "type"}, pd.DataFrame(acts, names, list(TYPES))


def measure(design: Design, n_genes: int, seed: int, folder: Path) -> list[dict]:
    inputs, acts = simulate(np.random.default_rng(seed), design, n_genes, folder)
    run = cellqtl.run(**inputs, n_factors=2, threads=1, out=folder / "run")
    joint = cellqtl.joint(run.folder, threads=1)
    genes, rows = joint.genes.set_index("gene_id"), []
    real = acts.any(axis=1)[genes.index]
    bonferroni = (genes["p_best_cell_type"] * genes["n_cell_types"].astype(int)).clip(0, 1)
    for method, p in {"Bonferroni": bonferroni, "sum": genes["p_shared"], "joint": genes["p_joint"]}.items():
        called = q_values(p.to_numpy(float), method="adaptive").q <= 0.05
        rows.append({"of": "any type", "method": method} | _counts(called, real.to_numpy(), p.to_numpy(float), None))
    listed = genes.index.isin(run.genes["gene_id"][run.genes["is_egene"]])
    rows.append({"of": "any type", "method": "union", "true": (listed & real).sum(), "false": (listed & ~real).sum()})
    tables = {"run": (run.genes, "p_gene")}
    if design.egenes:
        guided = cellqtl.fdr(run.folder, reference="other-cell-types", threads=1, out=folder / "guided")
        tables["other-cell-types"] = guided.genes, "p_guided"
    for method, (table, column) in tables.items():
        for name, own in table[table["q"].notna()].groupby("cell_type"):
            truth = acts.loc[own["gene_id"]]
            here, anywhere = truth[name].to_numpy(), truth.any(axis=1).to_numpy()
            counts = _counts(own["is_egene"].to_numpy(), here, own[column].to_numpy(float), anywhere & ~here)
            rows.append({"of": "rare" if name == "rare" else "common types", "method": method} | counts)
    return rows


def _counts(called: np.ndarray, real: np.ndarray, p: np.ndarray, elsewhere: np.ndarray | None) -> dict:
    counts = {"true": (called & real).sum(), "false": (called & ~real).sum(), "null": (~real).sum()}
    counts |= {f"null<{level}": (p[~real] < level).sum() for level in (0.05, 0.001)}
    if elsewhere is not None:
        counts |= {
            "elsewhere": elsewhere.sum(),
            "called": called[elsewhere].sum(),
            "p<0.05": (p[elsewhere] < 0.05).sum(),
        }
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", default=list(DESIGNS))
    parser.add_argument("--genes", type=int, default=1000)
    parser.add_argument("--replicates", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    logging.basicConfig(handlers=[logging.NullHandler()])
    for name in options.designs:
        rows = []
        for number in range(options.replicates):
            seed = 1000 * (options.seed + number) + list(DESIGNS).index(name)
            with tempfile.TemporaryDirectory() as folder:
                rows += measure(DESIGNS[name], options.genes, seed, Path(folder))
        print(name, pd.DataFrame(rows).groupby(["of", "method"]).sum().astype(int).to_string(), sep="\n", flush=True)


if __name__ == "__main__":
    main()
