import anndata
import numpy as np
import pandas as pd
import pytest
from cell_data import make_store, poisson_counts
from scipy import stats
from small_study import SmallStudy, pairs_of, tables_of

import cellqtl
from benchmarks.calibration.null_genes import null_p_values
from benchmarks.shared.cohorts import simulate_cohort, write_cohort
from cellqtl.association.covariance import Basis, Design, mixed_kinship
from cellqtl.association.negative_binomial import log_fold_factors
from cellqtl.association.null_model import likeliest_model
from cellqtl.association.structure import GenotypeCovariance
from cellqtl.association.tails.donor_scale import donor_scale
from cellqtl.association.zinb.model import count_histograms, fit_variants
from cellqtl.errors import InputError
from cellqtl.expression.gene_counts import GeneCounts
from cellqtl.expression.normalisers import normalise_cells

COLUMNS = {"donor": "donor", "run": "run"}


@pytest.fixture(scope="module")
def cohort():
    sizes = {"n_donors": 50, "n_genes": 60, "n_chromosomes": 3, "variants_per_mb": 30, "cells_per_sample": 40}
    return simulate_cohort(**sizes, mean_effect=0.5)


@pytest.fixture(scope="module")
def files(cohort, tmp_path_factory):
    return write_cohort(cohort, tmp_path_factory.mktemp("cohort"))


def run(files, out, cells=None, **options):
    inputs = {"genotypes": files.genotypes, "genes": files.genes, "threads": 1}
    return cellqtl.run(files.cells if cells is None else cells, **inputs | COLUMNS | options, out=out)


def sceqtl_normalised(counts):
    seen = np.where(counts > 0, counts, np.nan)
    factors = np.nanmedian(seen / np.exp(np.nanmean(np.log(seen), axis=0)), axis=1)
    return np.floor(counts / factors[:, None] + 1e-9)


@pytest.mark.parametrize(
    "options",
    [
        {"model": "cell-lmm"},
        {"model": "cell-lmm", "by_run": False, "cells_per_donor": 25},
        {"model": "nb"},
        {"model": "zinb", "zinb_part": "both"},
    ],
    ids=str,
)
def test_planted_effects_are_found_whatever_the_threads_and_order(cohort, files, options, tmp_path):
    first = run(files, tmp_path / "first", **options)
    truth = cohort.truth.drop_duplicates("gene_id")
    egenes = set(first.genes["gene_id"][first.genes["is_egene"]])
    assert len(egenes & set(truth["gene_id"])) >= 8
    assert len(egenes - set(truth["gene_id"])) <= 2
    causal = pairs_of(first).merge(truth, on=["gene_id", "variant_id", "effect_allele"])
    assert np.corrcoef(causal["beta"], causal["effect"])[0, 1] > 0.75

    rng, cells = np.random.default_rng(0), anndata.read_h5ad(files.cells)
    shuffled = cells[rng.permutation(cells.n_obs), rng.permutation(cells.n_vars)].copy()
    shuffled.obs_names = cells.obs_names
    assert tables_of(run(files, tmp_path / "second", shuffled, threads=2, **options)) == tables_of(first)


@pytest.mark.parametrize(("model", "scenario"), [("nb", "relatives"), ("cell-lmm", "30 donors"), ("zinb", "relatives")])
@pytest.mark.slow
def test_null_genes_have_uniform_p_values(model, scenario):
    sizes = {"n_cohorts": 1, "n_genes": 600, "variants_per_mb": 30}
    (p_values,) = null_p_values(scenario, **sizes, seed=1, model=model, gene_tests=["min-p"], threads=1).values()
    assert len(p_values) > 500
    for level in (0.5, 0.05, 0.005):
        lowest, highest = stats.binom.interval(0.9995, len(p_values), level)
        assert lowest <= np.count_nonzero(p_values < level) <= highest


def test_zinb_reports_the_fit_of_the_cells_and_warns(cohort, files, tmp_path, caplog):
    result = run(files, tmp_path / "all", model="zinb", zinb_part="both", min_cells=1)
    assert "treat cells as independent" in caplog.text
    assert result.genes["p_nominal_threshold"].isna().all()
    counts = sceqtl_normalised(cohort.counts.toarray().astype(float))
    donor = pd.Index(cohort.donors).get_indexer(cohort.cells["donor"])
    for gene, pairs in list(pairs_of(result).groupby("gene_id"))[:5]:
        histograms = count_histograms(counts[:, list(cohort.genes["gene_id"]).index(gene)], donor, np.bincount(donor))
        calls = cohort.calls[pd.Index(cohort.variants["variant_id"]).get_indexer(pairs["variant_id"])]
        expected = fit_variants(histograms, calls, "both")
        np.testing.assert_allclose(pairs["p_nominal"], expected.p, rtol=1e-3)
        np.testing.assert_allclose(pairs["beta"], expected.beta, atol=1e-3)
    lean = run(files, tmp_path / "lean", model="zinb", zinb_part="both", min_cells=1, pairs=False)
    pd.testing.assert_frame_equal(lean.genes, result.genes)


def test_nb_from_a_table_of_counts_equals_run(files, tmp_path):
    expected = run(files, tmp_path / "run", model="nb", n_factors=2).genes
    folder = cellqtl.pseudobulk(files.cells, **COLUMNS, out=tmp_path / "samples").folder / "all"
    inputs = {"genotypes": files.genotypes, "genes": files.genes, "samples": folder / "samples.tsv"}
    mapped = cellqtl.map(folder / "counts.tsv.gz", **inputs, model="nb", n_factors=2, out=tmp_path / "map")
    pd.testing.assert_frame_equal(mapped.genes, expected)
    with pytest.raises(InputError, match="needs summed raw counts"):
        cellqtl.map(folder / "phenotypes.tsv.gz", **inputs, model="nb", out=tmp_path / "logs")


def test_each_donor_gives_at_most_so_many_cells(cohort, files, tmp_path):
    results = [run(files, tmp_path / str(seed), cells_per_donor=30, min_cells=1, seed=seed) for seed in (0, 1)]
    used, other = (pd.read_csv(result.folder / "samples_used.tsv", sep="\t") for result in results)
    expected = cohort.cells["donor"].value_counts().clip(upper=30)
    assert used.groupby("donor")["n_cells"].sum().to_dict() == expected.to_dict()
    assert results[0].record["cell_types"]["all"]["removed"]["cells_not_drawn"] == len(cohort.cells) - expected.sum()
    assert used["n_reads"].sum() != other["n_reads"].sum()


def test_few_cells_a_donor_lose_no_donor(files, tmp_path):
    few, every = run(files, tmp_path / "few", cells_per_donor=5), run(files, tmp_path / "all")
    assert few.record["cell_types"]["all"]["n_donors"] == every.record["cell_types"]["all"]["n_donors"]


@pytest.mark.parametrize(("frequency", "effect"), [(0.1, 1.5), (0.1, -1.5), (0.9, 1.5), (0.4, 0.3)])
def test_slopes_of_the_relative_mean_become_log_fold_changes(frequency, effect):
    calls = np.random.default_rng(0).binomial(2, frequency, 100_000)
    means = np.exp(effect * calls)
    slope = np.polyfit(calls, means / means.mean(), 1)[:1]
    assert slope * log_fold_factors(slope, calls[None]) == pytest.approx(effect, rel=0.03)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "nb", "aggregate": "mean"}, "cannot be used with --aggregate mean"),
        ({"model": "cell-lmm", "aggregate": "median"}, "--aggregate median"),
        ({"model": "cell-lmm", "transform": "none"}, "--transform none"),
        ({"model": "nb", "test": "lrt"}, "--test lrt"),
        ({"model": "cell-lmm", "preset": "cuomo2021"}, "--preset cuomo2021 may have set"),
        ({"model": "nb", "n_factors": "greedy"}, "no sweep"),
        ({"model": "zinb", "by_run": True}, "with --by-run"),
        ({"model": "zinb", "fdr_method": "local"}, "rests on nominal p-values"),
        ({"model": "zinb", "fdr_method": "cfdr"}, "cfdr rests on nominal p-values"),
        ({"zinb_part": "zeros"}, "Add --model zinb"),
    ],
)
def test_what_a_model_cannot_do_is_refused(files, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        run(files, tmp_path / "out", **options)


def test_a_table_has_no_cells(tmp_path):
    with pytest.raises(InputError, match="needs single cells"):
        SmallStudy(tmp_path).map(model="cell-lmm")


@pytest.mark.parametrize("normaliser", ["library", "baynorm"])
def test_scatter_is_the_sum_of_squares_of_the_cells(normaliser):
    counts = poisson_counts(70, 40)
    cells = normalise_cells(make_store(counts), np.arange(70), counts.sum(axis=0), normaliser=normaliser, log=True)
    members = np.arange(5, 55)
    values = np.array([cells.mean(np.array([cell])) for cell in members])
    np.testing.assert_allclose(cells.scatter(members), len(members) * values.var(axis=0), atol=1e-7)


def test_a_genes_counts_come_back_for_any_samples():
    counts = poisson_counts(700, 30)
    samples, wanted = np.random.default_rng(0).integers(4, size=700), np.array([3, 0])
    stored, expected = GeneCounts(make_store(counts), np.arange(700), 10 * samples), sceqtl_normalised(counts)
    for gene in range(30):
        values, places = stored.of(gene, wanted)
        for place, sample in enumerate(wanted):
            own = expected[samples == sample, gene]
            assert sorted(values[(places == place) & (values > 0)]) == sorted(own[own > 0])


@pytest.mark.parametrize("identity_share", [None, 0.4])
def test_relatives_are_allowed_for_when_the_basis_has_another_kinship(identity_share):
    rng = np.random.default_rng(0)
    kinship = np.kron(np.eye(20), [[1, 0.5], [0.5, 1]])
    own = None if identity_share is None else mixed_kinship(kinship, identity_share)
    covariates = np.linalg.qr(np.column_stack([np.ones(40), rng.normal(size=(40, 3))]))[0]
    design = Design(np.arange(40), covariates, True, own, rng.uniform(1, 4, 40), identity_share=identity_share or 0)
    model = likeliest_model([Basis(design, 1, ratios=np.array([0.7]))], np.repeat(rng.normal(size=20), 2))
    related = GenotypeCovariance(np.empty((40, 0)), np.empty(0), 0.2, 0.8, kinship if own is None else None)
    scales = donor_scale(model, related), donor_scale(model, GenotypeCovariance.of_exchangeable(40))

    inverse = np.linalg.inv(np.diag(design.scaled_sampling) + 0.7 * (np.eye(40) if own is None else own))
    fitted = inverse @ covariates
    projection = inverse - fitted @ np.linalg.solve(covariates.T @ fitted, fitted.T)
    genotypes, scores = mixed_kinship(kinship, 0.2), model.scores
    expected = scores @ genotypes @ scores / np.trace(genotypes @ projection) * np.trace(projection) / (scores @ scores)
    np.testing.assert_allclose(scales[0].explained, expected * scales[1].explained)
