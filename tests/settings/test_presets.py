import numpy as np
import pandas as pd
import pytest
from small_study import pairs_of

import cellqtl
from benchmarks.shared.cohorts import simulate_cohort, write_cohort
from cellqtl.significance.local_fdr import local_fdr
from cellqtl.simulation.scoring import score


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    cohort = simulate_cohort(n_donors=80, n_genes=200, n_chromosomes=4, variants_per_mb=100, mean_effect=0.4)
    files = write_cohort(cohort, tmp_path_factory.mktemp("cohort"))
    inputs = {"cells": files.cells, "genotypes": files.genotypes, "genes": files.genes}
    return inputs | {"donor": "donor", "run": "run", "cell_type": "cell_type"}, cohort.truth


@pytest.mark.parametrize(
    ("preset", "expected"),
    [
        ("cuomo2021", {"n_samples": 100, "n_factors": 15, "sampling": "cells"}),
        ("cuomo2021-baseline", {"n_samples": 80, "n_factors": 20, "sampling": "none"}),
    ],
)
def test_the_first_papers_workflows(cohort, preset, expected, tmp_path):
    inputs, truth = cohort
    result = cellqtl.run(**inputs, preset=preset, out=tmp_path)
    assert expected.items() <= result.record["cell_types"]["T_cell"].items()
    assert pairs_of(result)["effect_allele_freq"].between(0.1 - 1e-9, 0.9 + 1e-9).all()
    assert score(result.genes, truth)["power"].max() > 0.3


def test_the_second_papers_workflow_calls_egenes_by_local_fdr(cohort, tmp_path):
    # Ranks without ties are normal, so that the local FDR is that of the nominal p-values as they are.
    options = cohort[0] | {"preset": "xue2023", "max_factors": 10, "transform": "rint", "min_detected": 0.9}
    result = cellqtl.run(**options, out=tmp_path / "pairs")
    pairs = pairs_of(result)
    rates = pairs.groupby(["cell_type", "chrom"])["p_nominal"].transform(lambda p: local_fdr(p.to_numpy()))
    assert len(result.significant_pairs) == (rates < 0.05).sum() > 0
    genes = result.genes.query("status == 'tested'").set_index(["cell_type", "gene_id"])
    least = rates.groupby([pairs["cell_type"], pairs["gene_id"]]).min()[genes.index]
    assert genes["q"].to_numpy() == pytest.approx(least.to_numpy(), rel=1e-3)  # the pairs have six digits
    assert (genes["is_egene"] == (least < 0.05)).all()
    assert "does not control the FDR over genes" in result.record["cell_types"]["T_cell"]["fdr_note"]
    without = cellqtl.run(**options, pairs=False, out=tmp_path / "none")
    assert without.genes.equals(result.genes)


def test_a_flag_overrides_a_preset_and_a_preset_serves_every_command(cohort, tmp_path):
    settings = cellqtl.run(**cohort[0], preset="cuomo2021", n_factors=2, out=tmp_path / "run").record["settings"]
    assert (settings["n_factors"], settings["window"]) == (2, 100_000)
    folder = cellqtl.pseudobulk(
        cohort[0]["cells"], donor="donor", run="run", preset="cuomo2021-baseline", out=tmp_path / "samples"
    ).folder
    assert pd.read_csv(folder / "all" / "samples.tsv", sep="\t")["donor"].is_unique


@pytest.mark.parametrize(
    ("options", "extra"),
    [
        ({"kinship": "ibd"}, None),
        ({"recipe": 11}, None),
        ({"aggregate": "mean", "normaliser": "baynorm"}, None),
        ({"aggregate": "mean", "normaliser": "sctransform", "top_cv2": 0.9}, None),
        ({"cell_qc": True, "qc_run_correlation": 0.3, "qc_cell_correlation": 0.3}, None),
        ({"factor_method": "mofa", "n_factors": 6}, "mofapy2"),
        ({"factor_method": "mofa-dense", "max_factors": 8}, "mofapy2"),
        ({"factor_method": "ldvae", "n_factors": 3, "ldvae_epochs": 3}, "scvi"),
    ],
    ids=lambda value: "-".join(map(str, value.values())) if isinstance(value, dict) else "",
)
@pytest.mark.slow
def test_each_choice_runs_through_and_finds_the_planted_genes(cohort, options, extra, tmp_path):
    if extra:
        pytest.importorskip(extra)
    inputs, truth = cohort
    scores = score(cellqtl.run(**inputs, **options, pairs=False, out=tmp_path).genes, truth)
    assert scores["power"].max() > 0.5
    assert np.average(scores["false_share"], weights=scores["found"]) < 0.12
