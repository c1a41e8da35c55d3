"""From donors' scores to calls, in designs that the simulator does not make and the model does not assume."""

import numpy as np
import pytest
from scipy import special, stats

from cellqtl.association.packed import pack
from cellqtl.borrowing.calls import SURE_OF_SHARED, SURE_OF_SPECIFIC, call_active
from cellqtl.borrowing.candidates import Window
from cellqtl.borrowing.evidence import Evidence, summarise_gene
from cellqtl.borrowing.joint_test import joint_p, weights_of_sum
from cellqtl.borrowing.learning import learn_prior
from cellqtl.borrowing.posterior import posterior
from cellqtl.borrowing.scores import GeneScores
from cellqtl.significance.fdr import q_values

N_GENES, N_VARIANTS = 500, 40


class Study:
    """Genes with these `effects` (genes x cell types), on independent variants. The last types are the noisiest."""

    def __init__(self, rng, effects, *, n_donors=150, correlation=0.3, own_variants=False, noise_sds=None):
        n_types = effects.shape[1]
        calls = rng.binomial(2, 0.4, (N_VARIANTS, n_donors)).astype(np.float32)
        centred, dosages = calls - calls.mean(axis=1, keepdims=True), pack(calls.copy())
        root = np.linalg.cholesky(np.where(np.eye(n_types), 1, correlation))
        sds = (np.geomspace(0.3, 0.9, n_types) if noise_sds is None else noise_sds)[:, None]
        evidence, p_joint = Evidence.blank(len(effects), n_types), np.empty(len(effects))
        for gene, gene_effects in enumerate(effects):
            causal = centred[rng.integers(N_VARIANTS, size=n_types if own_variants else 1)]
            expression = gene_effects[:, None] * causal + sds * (root @ rng.normal(size=(n_types, n_donors)))
            variances = expression.var(axis=1, keepdims=True)
            scores = (expression - expression.mean(axis=1, keepdims=True)) / variances
            covariance = scores @ scores.T
            evidence.p_gene[gene] = gene_level_p(scores, centred)
            p_sum = gene_level_p((weights_of_sum(covariance) @ scores)[None], centred)[0]
            p_joint[gene] = joint_p(p_sum, evidence.p_gene[gene], covariance, N_VARIANTS)[0]
            window = Window(dosages, np.arange(N_VARIANTS), np.full(N_VARIANTS, 1 / N_VARIANTS), centred @ scores.T)
            gene_scores = GeneScores(scores, np.ones_like(scores) / variances, covariance)
            summarise_gene(gene_scores, window, np.empty((n_donors, 0)), evidence, gene)
        self.acts, self.prior = effects != 0, learn_prior(evidence, p_joint)
        self.found = posterior(evidence, p_joint, self.prior)
        self.own = np.column_stack([q_values(p, method="adaptive").q <= 0.05 for p in evidence.p_gene.T])
        self.called = np.column_stack(list(map(call_active, self.found.lfsr.T, self.own.T, [0.05] * n_types)))

    def assert_honest(self):
        assert np.sum(self.called & ~self.acts) <= stats.binom.ppf(0.95, self.called.sum(), 0.05)
        assert np.mean(self.called[self.acts.any(axis=1, keepdims=True) & ~self.acts].tolist() or 0) < 0.06
        assert ((self.called & self.acts).sum(axis=0) >= 0.97 * (self.own & self.acts).sum(axis=0)).all()

    @property
    def gain(self):
        return (self.called & self.acts).sum() / (self.own & self.acts).sum()


def gene_level_p(scores, centred):
    r = (scores @ centred.T) / np.outer(np.linalg.norm(scores, axis=1), np.linalg.norm(centred, axis=1))
    least = special.betainc(scores.shape[1] / 2 - 1, 0.5, 1 - np.square(r).max(axis=1))
    return -np.expm1(N_VARIANTS * np.log1p(-least))


def draw_effects(rng, acts, mean=0.2):
    sizes = rng.gamma(4, mean / 4, (len(acts), 1)) * rng.choice([-1, 1], (len(acts), 1))
    return sizes * rng.lognormal(0, 0.3, acts.shape) * acts * (rng.random((len(acts), 1)) < 0.5)


def test_lineages_are_learnt_though_their_noise_is_correlated_too():
    rng, lineage = np.random.default_rng(0), np.arange(6) % 2
    acts = lineage == rng.integers(2, size=(N_GENES, 1))
    study = Study(rng, draw_effects(rng, acts), correlation=np.where(lineage[:, None] == lineage, 0.7, 0.2))
    study.assert_honest()
    commonest = study.prior.patterns[np.argsort(-study.prior.shares[:-6])[:2], 1]
    assert sorted((commonest > 0.5).tolist()) == [[False, True] * 3, [True, False] * 3]
    assert study.gain > 1.3
    either, same_sign, _ = study.found.pair_counts
    assert same_sign[0, 2] / either[0, 2] > 0.9 > 0.1 > same_sign[0, 1] / either[0, 1]


@pytest.mark.parametrize("n_types", [2, 6, 20])
def test_eqtls_in_random_cell_types(n_types):
    rng = np.random.default_rng(n_types)
    Study(rng, draw_effects(rng, rng.random((N_GENES, n_types)) < 0.5)).assert_honest()


def test_every_cell_type_has_its_own_variant():
    rng = np.random.default_rng(1)
    study = Study(rng, draw_effects(rng, rng.random((N_GENES, 6)) < 0.7, 0.3), own_variants=True)
    study.assert_honest()
    assert study.found.p_active[study.own & study.acts].mean() > 0.9


def test_a_rare_type_without_any_eqtl_borrows_none():
    rng = np.random.default_rng(2)
    study = Study(rng, draw_effects(rng, np.tile(np.arange(6) < 5, (N_GENES, 1))))
    assert study.called[:, -1].sum() <= 2
    assert study.gain > 1.3


@pytest.mark.parametrize("everywhere", [True, False])
def test_a_type_that_shows_nothing_gets_no_calls_and_makes_no_eqtl_specific(everywhere):
    rng = np.random.default_rng(3)
    acts = np.tile([True, True, everywhere], (N_GENES, 1))
    study = Study(rng, draw_effects(rng, acts), noise_sds=np.array([0.3, 0.3, 300]))
    assert study.called[:, -1].sum() <= 1
    assert study.found.prob_specific.max() < SURE_OF_SPECIFIC


@pytest.mark.parametrize("n_with_eqtls", [11, 12])
def test_among_many_types_an_eqtl_that_lacks_one_is_not_shared(n_with_eqtls):
    rng = np.random.default_rng(6)
    study = Study(rng, draw_effects(rng, np.tile(np.arange(12) < n_with_eqtls, (300, 1))))
    n_shared = np.count_nonzero(study.found.prob_shared >= SURE_OF_SHARED)
    assert n_shared > 80 if n_with_eqtls == 12 else n_shared == 0


def test_more_cell_types_than_donors_give_no_false_calls():
    rng = np.random.default_rng(4)
    acts = (rng.random((200, 1)) < 0.6) | (np.arange(30) == rng.integers(30, size=(200, 1)))
    Study(rng, draw_effects(rng, acts, 0.5), n_donors=25).assert_honest()


def test_noise_that_all_types_share_is_no_shared_eqtl():
    rng = np.random.default_rng(5)
    study = Study(rng, np.zeros((N_GENES, 6)), n_donors=40, correlation=0.9)
    assert not (study.called & ~study.own).any()
    assert study.found.p_active.max() < 0.8


def test_calls_keep_the_mean_error_and_drop_an_own_call_only_for_several():
    lfsr, is_own = np.array([0.001] * 10 + [0.9, 0.2, 0.2, 0.2, 0.45]), np.arange(15) <= 10
    np.testing.assert_array_equal(np.flatnonzero(~call_active(lfsr, is_own, 0.05)), [10, 14])
    lfsr[13] = 0.45
    np.testing.assert_array_equal(call_active(lfsr, is_own, 0.05), is_own)
    assert not call_active(np.array([0.06, 0.1]), np.zeros(2, bool), 0.05).any()
