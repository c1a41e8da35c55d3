"""Credible sets of eQTLs that are planted in real counts by thinning them."""

import numpy as np
import pandas as pd
import pytest

import cellqtl
from benchmarks.shared.null_cohorts import cells_of, null_cohort


def nearest_common_variants(cohort):
    genes = pd.read_csv(cohort.inputs["genes"], sep="\t")
    variants = pd.read_csv(cohort.inputs["genotypes"].with_suffix(".bim"), sep="\t", header=None)
    common = np.flatnonzero(np.abs(cohort.calls.mean(axis=1) - 1) < 0.8)
    places = (variants[0] * 1e9 + variants[3]).to_numpy()[common]
    return common[np.searchsorted(places, genes["#chr"] * 1e9 + genes["end"]).clip(max=len(common) - 1)]


@pytest.mark.slow
@pytest.mark.parametrize(("n_donors", "least_coverage"), [(30, 0.85), (100, 0.93)])
def test_sets_of_sparse_genes_hold_the_causal_variant(public_data, tmp_path, n_donors, least_coverage):
    sizes = {"n_donors": n_donors, "n_genes": 12_000, "variants_per_mb": 200}
    cohort, rng = null_cohort(public_data, tmp_path, seed=10, kept_reads=0.15, **sizes), np.random.default_rng(10)
    causal = nearest_common_variants(cohort)
    lowering = np.where(rng.random((len(causal), 1)) < 0.5, cohort.calls[causal], 2 - cohort.calls[causal])
    has_eqtl = rng.random(len(causal)) < 0.5
    counts = rng.binomial(cohort.counts["type0"], np.where(has_eqtl[:, None], 1 - 0.45 * lowering, 0.5))
    cells = cells_of({"type0": counts}, cohort.donors, [f"g{number}" for number in range(len(counts))])
    run = cellqtl.run(**cohort.inputs | {"cells": cells}, pairs=False, out=tmp_path / "run")

    sets = cellqtl.finemap(run.folder, cells=cells).credible_sets
    gene, variant = (sets[column].str[1:].astype(int).to_numpy() for column in ("gene_id", "variant_id"))
    is_sparse = np.count_nonzero(counts, axis=1) < n_donors / 2
    sets = sets.assign(is_causal=variant == causal[gene])[(has_eqtl & is_sparse)[gene]]
    covered = sets.groupby(["gene_id", "credible_set"])["is_causal"].any()
    print(f"{n_donors} donors: {covered.mean():.1%} of {len(covered)} sets")
    assert len(covered) > 80
    assert covered.mean() > least_coverage
