"""`joint` through whole runs on counts: calibration and power, and per-type calls guided by the other types."""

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
from cellqtl.significance.fdr import q_values

N_DONORS, N_CHROMOSOMES, N_VARIANTS, LENGTH, CELLS = 120, 5, 1200, 8_000_000, 5
TYPES = {"common": (1.0, 1.0), "middling": (0.85, 0.5), "other": (0.85, 0.5), "rare": (0.4, 0.1)}
"""The share of donors that have the type, and its depth."""


@dataclass(frozen=True)
class Design:
    noise_correlation: float
    shared: float = 0.0
    """The share of eGenes whose eQTL acts in all types. The others act in one or two."""
    egenes: float = 0.4
    related: bool = False
    """Half of the donors are in sibling pairs, of two ancestries; expression is heritable, and a third repeat."""


NULL_DESIGNS = {
    "r = 0.9": Design(0.9, egenes=0),
    "r = 0.8; siblings, two ancestries, heritable expression, repeated donors": Design(0.8, egenes=0, related=True),
}
POWER_DESIGNS = [Design(correlation, shared) for shared in (0.8, 0.1) for correlation in (0, 0.4, 0.8)]
DESIGNS = [*NULL_DESIGNS.values(), *POWER_DESIGNS]


def simulate(rng: np.random.Generator, design: Design, n_genes: int, folder: Path) -> tuple[dict, pd.DataFrame]:
    """The inputs of `run`, and whether each gene's eQTL acts in each type."""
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
        far = simulate_relatives(rng, n_donors=N_DONORS, n_variants=6000, length=LENGTH, **family).calls
        far = (far - far.mean(axis=1, keepdims=True)).T @ rng.normal(size=(len(far), n_genes))
        sibling = np.where(np.arange(N_DONORS) < N_DONORS // 2, np.arange(N_DONORS) // 2 * 2, np.arange(N_DONORS))
        common = (
            np.sqrt(0.3) * far / far.std() + np.sqrt(0.5) * common[sibling] + np.sqrt(0.2) * rng.normal(size=far.shape)
        )
    abundance, counts, cells = rng.lognormal(2.5, 1, n_genes), [], []
    for column, (name, (presence, depth)) in enumerate(TYPES.items()):
        of_type = rng.normal(size=common.shape)
        level = np.sqrt(design.noise_correlation) * common + np.sqrt(1 - design.noise_correlation) * of_type
        level += (calls[causal] - calls[causal].mean(axis=1, keepdims=True)).T * (acts * effects)[:, column]
        for run in range(1 + design.related):
            present = np.flatnonzero(rng.random(N_DONORS) < presence / (1 + 2 * run))
            means = depth * rng.lognormal(0, 0.5, (len(present), 1)) * abundance * np.exp(0.4 * level[present])
            counts.append(sparse.csr_matrix(rng.poisson(np.repeat(means, CELLS, axis=0)).astype(np.int32)))
            cells.append(pd.DataFrame({"donor": np.repeat(donors[present], CELLS), "run": f"R{run}", "type": name}))
    table = pd.concat(cells, ignore_index=True).rename(index=str)
    anndata.AnnData(sparse.vstack(counts), obs=table, var=pd.DataFrame(index=names)).write_h5ad(folder / "cells.h5ad")
    inputs = {"cells": folder / "cells.h5ad", "genotypes": folder / "g.bed", "genes": folder / "genes.tsv"}
    return inputs | {"donor": "donor", "run": "run", "cell_type": "type"}, pd.DataFrame(acts, names, list(TYPES))


def run_and_join(
    design: Design, n_genes: int, seed: int, folder: Path
) -> tuple[cellqtl.Result, pd.DataFrame, pd.DataFrame]:
    """A simulated study's run, its `joint.tsv` by gene, and whether each gene's eQTL acts in each type."""
    rng = np.random.default_rng(1000 * seed + DESIGNS.index(design))
    inputs, acts = simulate(rng, design, n_genes, folder)
    run = cellqtl.run(**inputs, n_factors=2, threads=1, out=folder / "run")
    return run, cellqtl.joint(run.folder, threads=1).genes.set_index("gene_id"), acts


def null(n_genes: int = 2000, replicates: int = 4, seed: int = 10) -> Sections:
    rows = []
    for name, design in NULL_DESIGNS.items():
        p_values = []
        for replicate in range(replicates):
            with scratch_folder() as folder:
                p_values.append(run_and_join(design, n_genes, seed + replicate, folder)[1]["p_joint"])
        p = pd.concat(p_values).dropna()
        shares = {"`p_joint` under 0.05": f"{np.mean(p < 0.05):.3f}", "under 0.001": f"{np.mean(p < 0.001):.4f}"}
        rows.append({"design": name, "genes": f"{len(p):,}"} | shares)
    yield "joint-null", [table(rows)]


def count_calls(design: Design, n_genes: int, seed: int, folder: Path) -> Counter:
    """Counts by method and outcome, such as `("joint", "false")`."""
    run, joint, acts = run_and_join(design, n_genes, seed, folder)
    counts = Counter()

    def tally(method: str, called: np.ndarray, has_eqtl: np.ndarray) -> None:
        counts[method, "true"] += np.sum(called & has_eqtl)
        counts[method, "false"] += np.sum(called & ~has_eqtl)

    in_any_type = acts.any(axis=1)[joint.index].to_numpy()
    bonferroni = (joint["p_best_cell_type"] * joint["n_cell_types"].astype(int)).clip(0, 1)
    for method, p in {"joint": joint["p_joint"], "bonferroni": bonferroni}.items():
        tally(method, q_values(p.to_numpy(float), method="adaptive").q <= 0.05, in_any_type)
    tally("union", joint.index.isin(run.genes["gene_id"][run.genes["is_egene"]]), in_any_type)

    guided = cellqtl.fdr(run.folder, reference="other-cell-types", threads=1, out=folder / "guided")
    for method, genes in {"run": run.genes, "guided": guided.genes}.items():
        for cell_type, tested in genes[genes["q"].notna()].groupby("cell_type"):
            truth, called = acts.loc[tested["gene_id"]], tested["is_egene"].to_numpy()
            acts_here = truth[cell_type].to_numpy()
            acts_only_elsewhere = truth.any(axis=1).to_numpy() & ~acts_here
            tally(method, called, acts_here)
            counts[method, "elsewhere"] += acts_only_elsewhere.sum()
            counts[method, "elsewhere and called"] += np.sum(acts_only_elsewhere & called)
            if cell_type == "rare":
                counts[method, "true in rare"] += np.sum(called & acts_here)
    return counts


def describe(counts: Counter, method: str) -> str:
    """The true calls, then the false share."""
    n_true, n_false = counts[method, "true"], counts[method, "false"]
    return f"{n_true:,}, {n_false / (n_true + n_false):.1%}"


def power(n_genes: int = 1000, replicates: int = 3, seed: int = 10) -> Sections:
    in_any_type, by_type = [], []
    for design in POWER_DESIGNS:
        counts = Counter()
        for replicate in range(replicates):
            with scratch_folder() as folder:
                counts.update(count_calls(design, n_genes, seed + replicate, folder))
        labels = {"shared": f"{design.shared:.0%}", "r": design.noise_correlation}
        in_any_type.append(
            {
                **labels,
                "`joint`": describe(counts, "joint"),
                "Bonferroni over types": describe(counts, "bonferroni"),
                "union of eGenes": describe(counts, "union"),
            }
        )
        in_rare = [counts[method, "true in rare"] for method in ("run", "guided")]
        elsewhere = [
            counts[method, "elsewhere and called"] / counts[method, "elsewhere"] for method in ("run", "guided")
        ]
        by_type.append(
            {
                **labels,
                "the run": describe(counts, "run"),
                "guided": describe(counts, "guided"),
                "true in the rare type: run, guided": "{}, {}".format(*in_rare),
                "only elsewhere: run, guided": "{:.1%}, {:.1%}".format(*elsewhere),
            }
        )
    yield "joint-power", [table(in_any_type)]
    yield "joint-guided", [table(by_type)]


if __name__ == "__main__":
    script.main(null, power)
