"""What it takes to be called colocalised, and GWAS tables that hold less than effects and standard errors."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from small_study import SmallStudy

import cellqtl

N_GWAS, GENE = 400_000, 3


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """The variant after the gene's eQTL is in LD with it."""
    small, rng = SmallStudy(tmp_path_factory.mktemp("coloc")), np.random.default_rng(1)
    small.calls[:] = rng.binomial(2, 0.4, small.calls.shape)
    eqtl = small.causal[GENE]
    small.calls[eqtl + 1, 10:] = small.calls[eqtl, 10:]
    donor = [small.donors.index(name) for name in small.samples["donor"]]
    small.phenotypes[:] = rng.normal(size=small.phenotypes.shape)
    small.phenotypes.iloc[GENE] += 2.5 * small.calls[eqtl, donor]
    run = small.map(window=100_000, threads=1)
    cellqtl.finemap(run.folder, threads=1)
    return small, run


def gene_row(study, folder, peak, columns, floor=0.0, **options):
    """`peak` has the GWAS's z-scores at the eQTL and at its neighbour."""
    small, run = study
    z = np.random.default_rng(2).normal(size=len(small.calls))
    z[small.causal[GENE] + np.arange(2)] = peak
    se = 1 / np.sqrt(2 * 0.4 * 0.6 * N_GWAS)
    values = pd.DataFrame({"beta": z * se, "se": se, "z": z, "p": np.maximum(2 * norm.sf(abs(z)), floor)})
    gwas = values[columns].assign(chrom=small.chroms, pos=small.positions, ea="G", oa="A", eaf=0.4, n=N_GWAS)
    gwas.to_csv(folder / "gwas.tsv", sep="\t", index=False)
    options |= {"gwas": folder / "gwas.tsv", "gwas_trait": "quantitative", "overwrite": True, "threads": 1}
    signals = cellqtl.coloc(run.folder, out=folder / "out", **options).signals
    return signals[signals["gene_id"] == f"G{GENE}"].iloc[0]


@pytest.mark.parametrize("floor", [1e-308, 0])
def test_floored_p_values_do_not_join_distinct_signals(study, tmp_path, floor):
    row = gene_row(study, tmp_path, [54, 60], ["beta", "p"], floor)
    assert (row["colocalised"], row["flag"]) == (False, "gwas_p_floored")


def test_a_lone_peak_with_p_of_0_counts(study, tmp_path):
    row = gene_row(study, tmp_path, [60, 30], ["beta", "p"])
    assert (row["colocalised"], row["flag"]) == (True, "ok")


def test_z_scores_alone_give_the_result_of_effects(study, tmp_path):
    full, bare = (gene_row(study, tmp_path, [8, 7], columns) for columns in (["beta", "se"], ["z"]))
    numbers = ["pp_h3", "pp_h4", "gwas_beta"]
    np.testing.assert_allclose(bare[numbers].astype(float), full[numbers].astype(float))
    assert bare["direction"] == full["direction"]


def test_a_result_must_survive_the_cautious_prior(study, tmp_path):
    row = gene_row(study, tmp_path, [4.3, 3.5], ["z"])
    assert row["pp_h4_cautious"] == pytest.approx(gene_row(study, tmp_path, [4.3, 3.5], ["z"], p12=1e-6)["pp_h4"])
    assert row["pp_h4"] > 0.8 > row["pp_h4_cautious"] and not row["colocalised"]
    assert gene_row(study, tmp_path, [4.3, 3.5], ["z"], cautious_p12=1e-5)["colocalised"]
