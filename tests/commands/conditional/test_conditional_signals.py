from dataclasses import astuple
from functools import partial

import numpy as np
import pytest
from dense_model import common_calls, covariance, draw_phenotypes, generalised_least_squares, random_design

from benchmarks.analyses.conditional import simulate
from cellqtl.association.conditioning import conditioned
from cellqtl.association.covariance import Design, build_bases
from cellqtl.association.null_model import fit_null_models
from cellqtl.association.permutations import Permutations
from cellqtl.association.region import RegionGenotypes
from cellqtl.association.structure import GenotypeCovariance
from cellqtl.commands.conditional.command import fit_without
from cellqtl.commands.conditional.statistics import GeneWindow, independent_signals, refit_together
from cellqtl.models.linear import LinearModels


def window_of(design, calls, y, likelihood_ratio=False, refit=False):
    gene_models, bases = LinearModels(y[None], restricted=not likelihood_ratio), build_bases(design)
    (model,) = gene_models.fit(bases, np.arange(1))
    region = RegionGenotypes(calls.copy())
    permutations = Permutations(region, GenotypeCovariance.of_exchangeable(design.n_donors), n_permutations=1000)
    place = range(len(calls)), np.arange(len(calls)), calls.mean(axis=1) / 2
    return GeneWindow(
        model,
        region,
        permutations,
        *place,
        partial(np.random.default_rng, 0),
        False,
        likelihood_ratio,
        partial(fit_without, gene_models, bases, np.arange(1)) if refit else None,
    )


def with_covariates(design, dosages):
    columns = np.column_stack([design.covariates, dosages[:, design.donor_of_sample].T])
    return Design(**vars(design) | {"covariates": np.linalg.qr(columns)[0]})


def dense_best(design, shares, y, calls, given):
    """The variant with the largest partial correlation after whitening."""
    whitener = np.linalg.inv(np.linalg.cholesky(covariance(design, shares)))
    fixed = np.linalg.qr(whitener @ with_covariates(design, calls[given]).covariates)[0]
    left = (np.eye(len(y)) - fixed @ fixed.T) @ whitener
    genotypes = left @ calls[:, design.donor_of_sample].T
    return np.argmax(np.abs(left @ y @ genotypes) / np.maximum(np.linalg.norm(genotypes, axis=0), 1e-3))


@pytest.mark.parametrize("likelihood_ratio", [False, True])
@pytest.mark.parametrize("kinship", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_leads_and_effects_are_those_of_whole_matrices(seed, kinship, likelihood_ratio):
    rng = np.random.default_rng(seed)
    design, calls = random_design(rng, 100, kinship=kinship), common_calls(rng, 100, 300)
    calls[::2] = 2 - calls[::2]
    genetic = np.array([2.5, -2, 1.5]) @ calls[[10, len(calls) // 2, -10]]
    y = draw_phenotypes(rng, design, (0.4, 0.3, 0.3), 1)[0] + genetic[design.donor_of_sample]
    gene = window_of(design, calls, y, likelihood_ratio)
    shares, signals = gene.model.variance_shares, independent_signals(gene, gene.best([]), 0.01, 3)
    assert len(signals) > 1

    forward = []
    while len(forward) < len(signals):
        forward.append(dense_best(design, shares, y, calls, forward))
    for place, signal in enumerate(signals):
        lead = dense_best(design, shares, y, calls, forward[:place] + forward[place + 1 :])
        assert abs(np.corrcoef(calls[[lead, signal.variant]])[0, 1]) == pytest.approx(1)
        larger = with_covariates(design, calls[[other.variant for other in signals if other is not signal]])
        dense = generalised_least_squares(larger, shares, y, calls[signal.variant], likelihood_ratio=likelihood_ratio)
        assert (signal.beta, signal.se, signal.p_nominal) == pytest.approx(dense, rel=1e-3, abs=0)


def test_a_variant_that_only_tags_two_others_is_dropped():
    rng = np.random.default_rng(0)
    design, calls = random_design(rng, 200, kinship=False), rng.binomial(1, 0.4, (30, 200)).astype(np.float32)
    calls[2] = np.where(rng.random(200) < 0.15, rng.binomial(2, 0.4, 200), calls[0] + calls[1])
    y = draw_phenotypes(rng, design, (0.4, 0.3, 0.3), 1)[0] + 4 * (calls[0] + calls[1])[design.donor_of_sample]
    gene = window_of(design, calls, y)
    assert gene.best([]).variant == 2
    signals = independent_signals(gene, gene.best([]), 0.01, 20)
    assert sorted(signal.variant for signal in signals) == [0, 1]
    first, second = signals
    larger = with_covariates(design, calls[[second.variant]])
    dense = generalised_least_squares(larger, gene.model.variance_shares, y, calls[first.variant])
    assert (first.beta, first.se) == pytest.approx(dense[:2], rel=1e-5)


def test_a_gene_that_its_lead_explains_wholly_has_one_signal():
    rng = np.random.default_rng(0)
    design = random_design(rng, 60, most_samples=1, kinship=False, sampling=False)
    calls = rng.binomial(2, 0.4, (20, 60)).astype(np.float32)
    gene = window_of(design, calls, calls[3].astype(float), refit=True)
    assert [signal.variant for signal in independent_signals(gene, gene.best([]), 0.05, 20)] == [3]
    once = conditioned(gene.model, calls[5])
    assert conditioned(once, 2 - calls[5]) is once


def test_repeated_donors_give_few_false_second_signals():
    measured = simulate(300, (2.0,))
    assert 0.005 < measured["too_many"] < 0.08
    assert 0.9 < measured["mean_t2_of_other_variants"] < 1.1


@pytest.mark.parametrize("kinship", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_errors_beside_strong_leads_are_those_of_a_model_fitted_with_them(seed, kinship):
    rng = np.random.default_rng(seed)
    design, calls = random_design(rng, 150, kinship=kinship), common_calls(rng, 150, 100)
    given = [5, len(calls) - 5]
    y = draw_phenotypes(rng, design, (0.4, 0.3, 0.3), 1)[0] + ([3, -2] @ calls[given])[design.donor_of_sample]
    scan = window_of(design, calls, y, refit=True).scan(given, range(len(calls)))[1]
    larger = with_covariates(design, calls[given])
    (exact,) = fit_null_models(build_bases(larger), y[None], restricted=True)
    dense = [generalised_least_squares(larger, exact.variance_shares, y, calls[v])[1] for v in scan.variants[::10]]
    np.testing.assert_allclose(scan.se[::10], dense, rtol=0.03)


def test_genes_that_are_refitted_together_are_tested_as_if_alone():
    rng = np.random.default_rng(5)
    design, calls = random_design(rng, 100), common_calls(rng, 100, 40)
    genetic = calls[[3, 11, 20]][:, design.donor_of_sample].astype(np.float64)
    phenotypes = genetic + draw_phenotypes(rng, design, (0.3, 0.3, 0.4), 3)
    windows, leads = [window_of(design, calls, y, refit=True) for y in phenotypes], [3, 11, 20]
    alone = [astuple(window.best([lead])) for window, lead in zip(windows, leads, strict=True)]
    refit = partial(fit_without, LinearModels(phenotypes[::-1]), build_bases(design))
    refit_together(list(zip(windows, leads, strict=True)), lambda genes, values: refit(2 - np.array(genes), values))
    assert [list(window.refitted) for window in windows] == [[(3,)], [(11,)], [(20,)]]
    together = [astuple(window.best([lead])) for window, lead in zip(windows, leads, strict=True)]
    np.testing.assert_allclose(together, alone, rtol=1e-6)
