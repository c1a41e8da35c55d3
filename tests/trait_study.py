"""Counts with known fold changes, in a deep and a shallow cell type, for `effects` and `interact`."""

import anndata
import numpy as np
import pandas as pd

import cellqtl
from benchmarks.shared.cohorts import write_plink
from cellqtl.simulation.genotypes import simulate_genotypes

N_DONORS, DEPTHS = 100, {"deep": 60.0, "shallow": 1.5}


def trait_run(folder, *, n_genes, n_planted, seed=0):
    """The run and each gene's truth. Every donor is seen resting and stimulated.

    Stimulus, sex and age change every gene, and donors respond differently. The first `n_planted` eQTLs are stronger
    under stimulus, and the next as many are absent from the shallow type.
    """
    rng, n_variants = np.random.default_rng(seed), 20 * n_genes
    calls = simulate_genotypes(rng, n_donors=N_DONORS, n_variants=n_variants, length=2000 * n_variants).calls
    positions, names = np.arange(1, n_variants + 1) * 2000, np.char.add("D", np.arange(N_DONORS).astype(str))
    variants = pd.DataFrame({"variant_id": np.char.add("v", np.arange(n_variants).astype(str)), "pos": positions})
    write_plink(folder / "g.bed", calls, variants=variants.assign(chrom="1", ref="A", alt="G"), donors=list(names))
    causal = rng.choice(np.flatnonzero(np.abs(calls.mean(axis=1) - 1) < 0.6), n_genes, replace=False)
    genes = pd.DataFrame({"gene_id": [f"G{n}" for n in range(n_genes)], "chrom": "1", "start": positions[causal]})
    genes.assign(end=genes["start"] + 500, strand="+").to_csv(folder / "genes.tsv", sep="\t", index=False)

    donor, stimulated = np.repeat(np.arange(N_DONORS), 2), np.tile([0, 1], N_DONORS)
    female, age = rng.random(N_DONORS) < 0.35, rng.normal(size=N_DONORS)
    traits = pd.DataFrame({"donor": names, "sex": np.where(female, "f", "m"), "age": 50 + 10 * age})
    traits.assign(site=rng.choice(list("abc"), N_DONORS)).to_csv(folder / "traits.tsv", sep="\t", index=False)
    kind = np.repeat(["stimulus", "deep_only", "constant"], [n_planted, n_planted, n_genes - 2 * n_planted])
    log2_afc = rng.choice([-1, 1], n_genes) * np.where(kind == "constant", rng.uniform(0, 1.5, n_genes), 2)
    main = np.column_stack([stimulated, female[donor], 0.5 * age[donor]]) @ rng.normal(0, 0.5, (3, n_genes))
    level, response = rng.normal(0, 0.2, (2, N_DONORS, n_genes))[:, donor]
    dosages, counts = calls[causal].T[donor], []
    for name, depth in DEPTHS.items():
        folds = log2_afc * np.where(kind == "stimulus", 0.25 + stimulated[:, None], 1)
        folds = np.exp2(folds * ((kind != "deep_only") | (name == "deep")))
        noise = main + level + response * stimulated[:, None] + rng.normal(0, 0.1, level.shape)
        means = np.exp(noise) * (2 - dosages + dosages * folds) / (1 + folds)
        unplaced = np.full((len(donor), 3 * n_genes), 3.0)  # so that the eQTLs do not move the totals
        counts.append(rng.poisson(depth * np.hstack([means, unplaced])))
    cells = pd.DataFrame({"donor": names[donor], "state": np.array(["rest", "stim"])[stimulated]})
    obs = pd.concat([cells.assign(type=name, pool=cells["state"]) for name in DEPTHS], ignore_index=True)
    var = pd.DataFrame(index=[f"G{n}" for n in range(4 * n_genes)])
    anndata.AnnData(np.vstack(counts), obs=obs.rename(index=str), var=var).write_h5ad(folder / "cells.h5ad")
    run = cellqtl.run(
        folder / "cells.h5ad",
        **{"genotypes": folder / "g.bed", "genes": folder / "genes.tsv", "out": folder / "run", "threads": 1},
        **{"donor": "donor", "run": "pool", "cell_type": "type", "cell_covariates": ["state"], "min_cells": 1},
        **{"window": 100_000, "kinship": "none", "n_factors": 5},
    )
    return run, genes[["gene_id"]].assign(kind=kind, truth=log2_afc, causal=variants["variant_id"].to_numpy()[causal])
