"""Real OneK1K cells with simulated genotypes, and eQTLs planted by thinning the counts."""

import anndata
import numpy as np
import pandas as pd
import pytest

import cellqtl
from benchmarks.shared.cohorts import write_plink
from cellqtl.io.genes.annotation import locate_genes, read_annotation
from cellqtl.simulation.genotypes import simulate_genotypes
from cellqtl.simulation.thinning import thin_counts

N_PLANTED = 60


@pytest.fixture(scope="module")
def planted_study(public_data, tmp_path_factory):
    rng = np.random.default_rng(0)
    cells = anndata.read_h5ad(public_data / "onek1k_cells" / "onek1k_40donors.h5ad")
    annotation = public_data / "annotation" / "Homo_sapiens.GRCh37.87.bed.gz"
    genes = locate_genes(list(cells.var_names), read_annotation(annotation))
    donor_of_cell, donors = pd.factorize(cells.obs["indiv"])
    loci = [simulate_genotypes(rng, n_donors=len(donors), n_variants=60, length=100_000) for _ in genes.index]
    variants = pd.DataFrame(
        {
            "chrom": genes["chrom"].repeat(60).to_numpy(),
            "pos": np.concatenate([tss + locus.positions for tss, locus in zip(genes["tss"], loci, strict=True)]),
        }
    ).assign(variant_id=lambda table: "v" + table.index.astype(str), ref="C", alt="T")
    calls = np.vstack([locus.calls for locus in loci])

    planted = rng.choice(np.argsort(-np.asarray(cells.X.sum(axis=0)).ravel())[20:250], N_PLANTED, replace=False)
    causal = [60 * gene + np.abs(loci[gene].calls[:20].mean(axis=1) - 1).argmin() for gene in planted]
    effects = rng.choice([-0.7, 0.7], N_PLANTED)
    cells.X = thin_counts(
        rng, cells.X, donor_of_cell=donor_of_cell, genes=planted, calls=calls[causal], effects=effects
    )
    folder = tmp_path_factory.mktemp("onek1k")
    cells.write_h5ad(folder / "cells.h5ad")
    write_plink(folder / "genotypes.bed", calls, variants=variants, donors=list(donors))
    truth = pd.DataFrame(
        {
            "gene_id": cells.var_names[planted],
            "variant_id": variants["variant_id"][causal].to_numpy(),
            "effect": effects,
        }
    )
    return {"cells": folder / "cells.h5ad", "genotypes": folder / "genotypes.bed", "genes": annotation}, truth


@pytest.mark.parametrize("aggregate", ["sum", "mean"])
@pytest.mark.slow
def test_planted_effects_are_found_with_the_right_sign(planted_study, aggregate, tmp_path):
    files, truth = planted_study
    options = {"donor": "indiv", "cell_type": "cell_type", "cell_covariates": ["sex", "age"], "aggregate": aggregate}
    result = cellqtl.run(**files, **options, out=tmp_path)
    genes = result.genes
    assert genes.groupby("cell_type")["n_donors"].first().to_dict() == {
        "bmem": 40,
        "cd4nc": 40,
        "monoc": 36,
        "mononc": 31,
    }
    assert len(genes) == 4000

    egenes = genes[genes["is_egene"]]
    found = egenes[egenes["gene_id"].isin(truth["gene_id"])]
    causal = result.significant_pairs.merge(truth)
    print(
        found["cell_type"].value_counts().to_dict(), f"false: {len(egenes) - len(found)}; causal pairs: {len(causal)}"
    )
    assert np.count_nonzero(found["cell_type"] == "cd4nc") > 0.5 * N_PLANTED
    assert len(found) > 0.88 * len(egenes)
    assert len(causal) > 0.9 * len(found)
    assert (np.sign(causal["beta"]) == np.sign(causal["effect"])).all()
