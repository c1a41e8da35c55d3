"""Genes without a dynamic eQTL, under each thing that could pass for one, and on real cells."""

from collections.abc import Callable, Sequence
from pathlib import Path

import anndata
import numpy as np
import pandas as pd

import cellqtl
from benchmarks.shared import jobs, script
from benchmarks.shared.pages import Sections, table
from benchmarks.shared.script import scratch_folder
from benchmarks.sharing.real_cells import real_study
from benchmarks.states import cohorts
from benchmarks.states.cohorts import Cohort

LEVELS = (0.05, 0.001)
Prepared = tuple[Cohort, pd.Index]
"""A cohort, and the genes whose tests are counted."""


def _simulated(**design: object) -> Callable[..., Prepared]:
    def prepare(folder: Path, **size: int) -> Prepared:
        cohort = cohorts.simulate(folder, **{"states": 5, "dynamic_share": 0} | size | design)
        return cohort, cohort.cells.var_names

    return prepare


def _relatives(folder: Path, **size: int) -> Prepared:
    cohort, genes = _simulated(sibling_pairs=100)(folder, **size)
    cohorts.add_shared_responses(cohort, np.random.default_rng(size["seed"]), np.arange(200) // 2, sd=0.15)
    return cohort, genes


def _ancestries(folder: Path, **size: int) -> Prepared:
    cohort, genes = _simulated(fst=0.15)(folder, **size)
    cohorts.add_shared_responses(cohort, np.random.default_rng(size["seed"]), np.arange(200) // 100, sd=0.1)
    return cohort, genes


def _moved(folder: Path, **size: int) -> Prepared:
    cohort, _ = _simulated(genes_in_clusters=True, cells_per_sample=300)(folder, **size)
    return cohort, cohorts.move_cells_by_variants(cohort, np.random.default_rng(size["seed"]))


def _own_components(folder: Path, **size: int) -> Prepared:
    cohort, genes = _simulated(egene_share=1, mean_effect=0.5)(folder, **size)
    cohort.cells.obsm["X_state"] = cohorts.principal_components(cohort.cells)
    cohort.cells.obs["pseudotime"] = cohort.cells.obsm["X_state"][:, 0]
    return cohort, genes


DESIGNS = {
    "half of the genes have a constant eQTL": _simulated(),
    "all have a strong one": _simulated(egene_share=1, mean_effect=0.7),
    "donors respond very differently": _simulated(slope_sd=0.2),
    "sparse genes": _simulated(technology="10x", depth=1),
    "40 donors": _simulated(n_donors=40),
    "siblings respond alike": _relatives,
    "two ancestries respond differently": _ancestries,
    "a variant in the window moves cells": _moved,
    "strong eQTLs, and the cells' own PCs as states": _own_components,
}
STATES = {"one axis": "pseudotime", "five axes": "X_state"}


def null_p_values(design: str, *, seed: int, n_genes: int, **options: object) -> dict[str, pd.Series]:
    """One cohort's gene-level p-values, for each of the `STATES`."""
    with scratch_folder() as folder:
        cohort, genes = DESIGNS[design](folder, seed=seed, n_genes=n_genes)
        run = cohort.run(folder / "run", **options)
        tests = {name: cohort.interact(run, with_, **options) for name, with_ in STATES.items()}
        return {name: rows.loc[rows["gene_id"].isin(genes), "p_interaction"] for name, rows in tests.items()}


def describe(replicates: Sequence[dict[str, pd.Series]]) -> dict[str, str]:
    p_values = {name: pd.concat(replicate[name] for replicate in replicates) for name in replicates[0]}
    shares = {name: f"{np.mean(p < 0.05):.3f}, {np.mean(p < 0.001):.4f}" for name, p in p_values.items()}
    return {"genes": f"{len(next(iter(p_values.values()))):,}"} | shares


def simulated(designs: Sequence[str] = (), n_genes: int = 3000, replicates: int = 1, seed: int = 500) -> Sections:
    rows = []
    for number, design in enumerate(DESIGNS):
        if not designs or any(word in design for word in designs):
            seeds = range(seed + number * replicates, seed + (number + 1) * replicates)
            rows.append({"cohort": design} | describe([null_p_values(design, seed=s, n_genes=n_genes) for s in seeds]))
    yield "states-null", [table(rows)]


def learnt_from_the_gene(cohort: Cohort, run: cellqtl.Result, genes: pd.Index, **options: object) -> pd.DataFrame:
    """The tests of these genes along a score that is their mean normalised expression."""
    cohort.cells.obs["score"] = cohorts.log_normalised(cohort.cells)[:, cohort.cells.var_names.isin(genes)].mean(axis=1)
    tests = cohort.interact(run, "score", **options)
    return tests[tests["gene_id"].isin(genes)]


def scores(sizes: Sequence[int] = (1, 10, 100), n_scores: int = 10, seed: int = 500) -> Sections:
    rng, rows = np.random.default_rng(seed), []
    with scratch_folder() as folder:
        cohort, _ = _simulated(egene_share=0.8, mean_effect=0.7)(folder, seed=seed, n_genes=300)
        run = cohort.run(folder / "run")
        egenes = run.genes.query("is_egene")["gene_id"].to_numpy()
        for size in sizes:
            chosen = (pd.Index(rng.choice(egenes, size, replace=False)) for _ in range(n_scores))
            tests = pd.concat(learnt_from_the_gene(cohort, run, genes) for genes in chosen)
            shares = {f"p < {level}": f"{np.mean(tests['p_interaction'] < level):.3f}" for level in LEVELS}
            row = {"eGenes in a score": size, "tests": len(tests), "hits": tests["is_interaction"].sum()}
            rows.append(row | shares)
    yield "states-scores", [table(rows)]


def real_p_values(public_data: Path, *, seed: int, with_eqtls: bool, **options: object) -> dict[str, pd.Series]:
    """OneK1K's cells along their own PCs, in each cell type and with the two types of monocytes pooled."""
    eqtls = {"egene_share": 0.8, "mean_effect": 0.7} if with_eqtls else {"egene_share": 0}
    with scratch_folder() as folder:
        files = real_study(public_data, folder, seed=seed, **eqtls)
        cells = anndata.read_h5ad(files.cells)
        cells.obsm["X_pca"] = cohorts.principal_components(cells)
        cohort = Cohort(cells, files.genotypes, files.genes, pd.DataFrame(), pd.DataFrame(), pd.DataFrame())
        run = cohort.run(folder / "run", **options)
        ways = {
            "one PC": {"axes": 1},
            "five PCs": {"axes": 5},
            "five PCs, monocytes pooled": {"axes": 5, "pool": ["monoc", "mononc"]},
        }
        return {name: cohort.interact(run, "X_pca", **way, **options)["p_interaction"] for name, way in ways.items()}


def real(replicates: int = 3, seed: int = 500) -> Sections:
    rows = []
    for name, with_eqtls in {"none": False, "strong constant ones": True}.items():
        seeds = range(seed + with_eqtls * replicates, seed + (with_eqtls + 1) * replicates)
        p_values = [real_p_values(jobs.public_data(), seed=seed, with_eqtls=with_eqtls) for seed in seeds]
        rows.append({"planted eQTLs": name} | describe(p_values))
    yield "states-real-null", [table(rows)]


if __name__ == "__main__":
    script.main(simulated, scores, real)
