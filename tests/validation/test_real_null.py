"""Real counts with unrelated genotypes, where every discovery is false."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import cellqtl
from benchmarks.calibration.real_counts import DONORS, count_false, over_expected
from benchmarks.shared.null_cohorts import null_cohort, real_counts
from cellqtl.association.covariance import Design, build_bases
from cellqtl.association.null_model import fit_null_models
from cellqtl.association.permutations import Permutations
from cellqtl.association.region import RegionGenotypes
from cellqtl.association.scan import scan_genes
from cellqtl.association.structure import fit_genotype_covariance, sample_covariance
from cellqtl.association.tails.supported import supported_scan
from cellqtl.expression.tmm import log_cpm
from cellqtl.expression.transforms import transform
from cellqtl.significance.gene_test import evaluate_gene


@pytest.mark.slow
def test_few_of_a_hundred_null_cell_types_have_a_discovery(public_data):
    sizes = {"n_cell_types": 25, "n_genes": 1200}
    counts = sum((count_false(public_data, n_donors=n, seed=7, **sizes) for n in DONORS), Counter())
    assert counts["types"] == 100
    assert counts["with_egene"] <= 9
    assert counts["with_trans"] <= 9
    assert counts["with_joint"] <= stats.binom.ppf(0.99, counts["runs"], 0.05)
    for name in ("genes", "joint"):
        assert 0.8 < over_expected(counts, name, 0.05) < 1.2
        assert over_expected(counts, name, 0.001) < 2
    for level in (1e-5, 1e-6, 1e-7):
        assert 0.2 < over_expected(counts, "trans", level) < 2


@pytest.mark.slow
@pytest.mark.parametrize("n_donors", DONORS)
def test_nominal_tails_of_sparse_genes(public_data, n_donors):
    """The variants have no LD, so that each of 10^8 pairs is a test of its own."""
    rng = np.random.default_rng([5, n_donors])
    counts = rng.binomial(real_counts(public_data)[:, :n_donors], 0.03)
    n_reads, n_seen = counts.sum(axis=0), np.count_nonzero(counts, axis=1)
    sparse = rng.choice(np.flatnonzero((n_seen >= max(3, n_donors / 10)) & (n_seen < n_donors / 2)), 500)
    phenotypes = transform(log_cpm(counts[sparse], n_reads), "rint")
    covariates = np.linalg.qr(np.column_stack([np.ones(n_donors), np.log(n_reads)]))[0]
    design = Design(np.arange(n_donors), covariates, donor_effect=True, sampling_variance=1 / n_reads)
    models = fit_null_models(build_bases(design), phenotypes, restricted=True)
    calls = rng.binomial(2, rng.uniform(0.05, 0.5, (200_000, 1)), (200_000, n_donors))
    region = RegionGenotypes(calls[np.ptp(calls, axis=1) > 0].astype(np.float32))

    levels, by_t, supported, n_pairs = np.array([1e-5, 1e-6, 1e-7]), 0, 0, 0
    windows = [range(len(region.dosages))] * len(models)
    for start in range(0, len(models), 50):
        some = models[start : start + 50]
        for model, scan in zip(some, scan_genes(region, some, windows[:50], likelihood_ratio=False), strict=True):
            small = type(scan)(*(values[scan.p_nominal <= levels[0]] for values in vars(scan).values()))
            by_t += (small.p_nominal[:, None] <= levels).sum(axis=0)
            supported += (supported_scan(small, model, region.dosages).p_nominal[:, None] <= levels).sum(axis=0)
            n_pairs += len(scan.variants)
    assert by_t[-1] > 5 * n_pairs * levels[-1], "these genes should defeat the t test"
    assert (supported <= 2 * n_pairs * levels).all()
    if n_donors >= 50:  # fewer donors cannot show so small a p-value
        assert supported[0] >= 0.5 * n_pairs * levels[0]


@pytest.mark.parametrize(
    "options",
    [{}, {"model": "nb"}, {"model": "lm"}, {"permutations": 0}, {"preset": "cuomo2021", "n_factors": 3}],
    ids=str,
)
def test_25_donors_give_no_gene_a_tiny_p_value(public_data, tmp_path, options):
    cohort = null_cohort(public_data, tmp_path, n_donors=25, seed=3, kept_reads=0.02, n_genes=3000)
    genes = cellqtl.run(**cohort.inputs, out=tmp_path / "run", pairs=False, **options).genes
    tested = genes.query("status == 'tested'")
    assert len(tested) > 900
    assert tested["p_gene"].min() > 0.005 / len(tested)


def test_the_local_fdr_of_a_linear_model_calls_no_sparse_gene(public_data, tmp_path):
    cohort = null_cohort(public_data, tmp_path, n_donors=25, seed=3, kept_reads=0.02, n_genes=3000)
    result = cellqtl.run(**cohort.inputs, out=tmp_path / "run", model="lm", fdr_method="local", transform="log1p-z")
    assert result.genes["p_nominal"].min() < 1e-7, "the linear model should be misled"
    assert not result.genes["is_egene"].any()


def test_genes_seen_in_two_donors_are_not_tested(study):
    study.phenotypes.iloc[:3] = 0.0
    study.phenotypes.loc["G0", ["S0", "S60", "S1"]] = [1, 2, 3]  # S0 and S60 are one donor's
    study.phenotypes.loc["G1", ["S0", "S1", "S2"]] = [1, 2, 3]
    status = study.map().genes.set_index("gene_id")["status"]
    assert status[["G0", "G1", "G2"]].tolist() == ["seen_in_few_donors", "tested", "constant"]


def test_sparse_genes_whose_zeros_vary_with_depth(public_data, tmp_path):
    """voom's log-CPM has no ties, so its ranks are normal until depth is taken out."""
    cohort = null_cohort(public_data, tmp_path, n_donors=25, seed=3, kept_reads=0.02)
    counts = cohort.counts["type0"]
    depths, sparse = counts.sum(axis=0), np.flatnonzero(np.isin(np.count_nonzero(counts, axis=1), [3, 4, 5]))
    values = np.log2((counts[sparse] + 0.5) / depths * 1e6)
    phenotypes = pd.DataFrame(values, index=[f"g{gene}" for gene in sparse], columns=cohort.donors)
    phenotypes.to_csv(tmp_path / "voom.tsv", sep="\t", index_label="gene_id")
    pd.DataFrame({"donor": cohort.donors, "depth": np.log(depths)}).to_csv(tmp_path / "c.tsv", sep="\t", index=False)
    files = {name: cohort.inputs[name] for name in ("genotypes", "genes")}
    result = cellqtl.map(tmp_path / "voom.tsv", **files, covariates=tmp_path / "c.tsv", out=tmp_path / "map")
    assert len(result.genes) > 1500
    assert not result.genes["is_egene"].any()
    assert result.genes["p_nominal"].min() > 1e-8


def test_genes_that_one_ancestry_expresses_are_null():
    rng = np.random.default_rng(0)
    is_minority = np.arange(80) >= 65
    frequencies = np.where(is_minority, *rng.beta(0.8, 2, (2, 4000, 1)))
    calls = rng.binomial(2, frequencies).astype(np.float32)
    calls = calls[np.abs(calls.mean(axis=1) - 1) < 0.9]
    covariance = fit_genotype_covariance(sample_covariance(calls), None)
    groups = covariance.ancestry_groups()
    assert (groups == is_minority).all() or (groups != is_minority).all()

    counts = rng.poisson(np.where(is_minority, 1.0, 0.01), (400, 80)) * rng.uniform(0.5, 2, 80)
    covariates = np.linalg.qr(np.column_stack([np.ones(80), is_minority]))[0]
    models = fit_null_models(build_bases(Design(np.arange(80), covariates)), transform(counts, "rint"), restricted=True)
    region = RegionGenotypes(calls[:300].copy())
    scans = list(scan_genes(region, models, [range(300)] * len(models), likelihood_ratio=False))

    def share_under_5_percent(groups):
        permutations = Permutations(region, covariance, n_permutations=200, groups=groups)
        options = {"frequencies": 0.5, "weigh_by_distance": False, "likelihood_ratio": False}
        tests = (
            evaluate_gene(scan, model, permutations, rng, distances=scan.variants, **options)
            for scan, model in zip(scans, models, strict=True)
        )
        return np.mean([test.p_gene < 0.05 for test in tests])

    assert share_under_5_percent(None) > 0.15, "all donors are not exchangeable"
    assert share_under_5_percent(groups) < 0.08
