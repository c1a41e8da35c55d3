"""Learns from all genes how common each kind of eQTL is: its patterns over the cell types, and its sizes.

The likelihoods under a prior are costly, but give those under a similar prior by reweighting. So a few rounds each
compute them once, and then take many steps of expectation-maximisation (EM).
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from cellqtl.borrowing.evidence import Evidence
from cellqtl.borrowing.likelihood import NONE, SAME, SIZES, Likelihood, Prior, in_chunks, normalised
from cellqtl.expression.mapper import Mapper
from cellqtl.significance.fdr import q_values, steady_pi0

_BROAD_PATTERNS = np.array([[0.08, 0.9, 0.02], [0.5, 0.47, 0.03], [0.1, 0.6, 0.3]])
"""The states' chances to start from, alike in all cell types: everywhere, here and there, and with mixed signs."""
_HERE_AND_THERE = 1
_PSEUDO_STATES = np.array([[0.45, 0.5, 0.05], *_BROAD_PATTERNS[1:], [0.6, 0.2, 0.01]])
"""Added to the counts of the states, of each broad pattern and then of any lineage.

A cell type of which the data say nothing thus has no better than even odds, and gets no calls.
"""
_PSEUDO_GENES = 0.5
_SPREADS = 0.2, 0.3, 0.45, 0.65
"""The values of `Prior.spread` that are tried."""
_MOST_LINEAGES = 8
_LEAST_GENES_OF_LINEAGE = 4
_ALIKE = 0.7
"""Two lineages whose chances correlate more than this over the cell types are one."""
_N_ROUNDS, _N_STEPS = 2, 60
_N_CANDIDATES = 6
_PROMISING_P, _MOST_PROMISING, _MOST_OTHERS = 0.2, 3000, 1000
_GENES_FOR_SPREAD = 100
_CLEAR_Q = 0.05


@dataclass(frozen=True)
class _Fits:
    """The genes' likelihoods under some patterns."""

    log_likelihoods: np.ndarray
    """Genes x patterns x sizes. The patterns of each cell type alone come last."""
    state_ratios: np.ndarray
    """Patterns x states x cell types x genes: the posterior chance over the prior one."""


def learn_prior(evidence: Evidence, p_joint: np.ndarray, mapper: Mapper = map) -> Prior:
    """Estimate the prior from the genes.

    Parameters
    ----------
    evidence
    p_joint : (genes,)
        The p-values for an eQTL in any cell type. They bound the share of genes with an eQTL, since the likelihood
        cannot tell a very small effect from none.
    mapper
        The built-in `map`, or a thread pool's.
    """
    most_share = _most_share_with_eqtl(p_joint)
    genes, gene_weights = _sample_genes(p_joint)
    sample, n_types = _with_fewer_candidates(evidence[genes], _N_CANDIDATES), evidence.z.shape[1]
    improve = partial(_improve, gene_weights=gene_weights, is_tested=sample.is_tested, most_share=most_share)
    patterns = np.repeat(_BROAD_PATTERNS[:, :, None], n_types, axis=2)
    prior = Prior(patterns, _even_shares(patterns, most_share), np.full(len(SIZES), 1 / len(SIZES)), _SPREADS[1])
    fits = _fit(sample, prior, mapper)
    if n_types > 2:
        prior, fits = _with_seeds(prior, fits)
    prior = _with_distinct_lineages(improve(prior, fits), gene_weights.sum())
    for number in range(_N_ROUNDS):
        prior = improve(prior, _fit(sample, prior, mapper))
        if number == 0:
            prior = _with_best_spread(sample[:_GENES_FOR_SPREAD], prior, mapper)
    return prior


def _most_share_with_eqtl(p_joint: np.ndarray) -> float:
    """The largest share of genes with an eQTL that the p-values support.

    Their excess of small values counts only the eQTLs that show, so it is raised by half. It is also noisy, and would
    give a study without eQTLs a few percent. So it is held to between 1 and 4 times the share of clear eGenes.
    """
    n_clear = np.count_nonzero(q_values(p_joint, method="bh").q <= _CLEAR_Q)
    least, most = (n_clear + 1) / (len(p_joint) + 2), (4 * n_clear + 1) / (len(p_joint) + 2)
    return float(np.clip(1.5 * (1 - steady_pi0(p_joint)), least, min(most, max(least, 0.95))))


def _sample_genes(p_joint: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The genes to learn from, strongest first, and how many each stands for. Few are of those without promise."""
    order = np.argsort(p_joint, kind="stable")
    promising, others = np.split(order, [np.count_nonzero(p_joint < _PROMISING_P)])
    genes, weights = [], []
    for group, most in ((promising, _MOST_PROMISING), (others, min(_MOST_OTHERS, 50 + len(others) // 4))):
        n_taken = min(len(group), most)
        step = len(group) / max(n_taken, 1)
        genes.append(group[((np.arange(n_taken) + 0.5) * step).astype(np.intp)])
        weights.append(np.full(n_taken, step))
    return np.concatenate(genes), np.concatenate(weights)


def _with_fewer_candidates(evidence: Evidence, n_kept: int) -> Evidence:
    """The evidence with a sample of its candidates, which is enough for what is summed over many genes."""
    steps = (np.arange(n_kept) + 0.5) / n_kept * evidence.drawn_by.sum(axis=1, keepdims=True)
    kept = np.argmax(np.cumsum(evidence.drawn_by, axis=1)[:, None] > steps[:, :, None], axis=2)
    chances = np.take_along_axis(evidence.drawn_by, kept, 1) / evidence.drawn_by.sum(axis=1, keepdims=True) * n_kept
    log_weights = np.take_along_axis(evidence.log_weights, kept, 1) - np.log(chances)
    return replace(evidence, z=np.take_along_axis(evidence.z, kept[:, None], 2), log_weights=log_weights)


def _even_shares(patterns: np.ndarray, total: float) -> np.ndarray:
    """Shares to start from: the patterns have two thirds of the total, and the cell types alone the rest."""
    n_patterns, _, n_types = patterns.shape
    return total / 3 * np.append(np.full(n_patterns, 2 / n_patterns), np.full(n_types, 1 / n_types))


def _fit(evidence: Evidence, prior: Prior, mapper: Mapper) -> _Fits:
    log_size_shares = np.log(prior.size_shares).astype(np.float32)

    def fit_chunk(genes: slice) -> tuple[np.ndarray, np.ndarray]:
        likelihood, by_pattern, states = Likelihood(evidence[genes], prior.spread), [], []
        for pattern in prior.patterns:
            fit = likelihood.of_pattern(pattern)
            by_candidate, by_size = normalised(fit.log_likelihoods + likelihood.log_weights, axis=2)
            weights = by_candidate * normalised(by_size + log_size_shares, axis=1)[0][:, :, None]
            by_pattern.append(by_size[:, None])
            states.append(fit.mean_states(weights) / pattern)
        alone = normalised(likelihood.of_types_alone() + likelihood.log_weights[:, None], axis=3)[1]
        return np.concatenate([*by_pattern, alone.mT], axis=1), np.stack(states, axis=1)

    log_likelihoods, ratios = map(np.concatenate, zip(*mapper(fit_chunk, in_chunks(evidence)), strict=True))
    return _Fits(log_likelihoods, np.ascontiguousarray(np.moveaxis(ratios, 0, -1), np.float32))


def _with_seeds(prior: Prior, fits: _Fits) -> tuple[Prior, _Fits]:
    """Add a pattern around each cell type, which EM grows into that type's lineage if it has one."""
    n_patterns, _, n_types = prior.patterns.shape
    same = np.where(np.eye(n_types), 0.9, 0.2)
    patterns = np.concatenate([prior.patterns, np.stack([0.99 - same, same, np.full_like(same, 0.01)], axis=1)])
    # The seeds' likelihoods are reweighted from those of the pattern that is least sure of any state.
    sources = np.append(np.arange(n_patterns), np.full(n_types, _HERE_AND_THERE))
    columns = np.append(sources, n_patterns + np.arange(n_types))
    seeded = replace(prior, patterns=patterns, shares=_even_shares(patterns, prior.shares.sum()))
    return seeded, _Fits(fits.log_likelihoods[:, columns], fits.state_ratios[sources])


def _with_distinct_lineages(prior: Prior, n_genes: float) -> Prior:
    """Keep the broad patterns and the commonest of the seeded ones. Each takes over the share of those like it."""
    n_broad, n_patterns, shares = len(_BROAD_PATTERNS), len(prior.patterns), prior.shares.copy()
    chances, lineages = 1 - prior.patterns[:, NONE], list[int]()
    for seed in n_broad + np.argsort(-shares[n_broad:n_patterns], kind="stable"):
        if not 2 <= np.count_nonzero(prior.patterns[seed, SAME] > 0.5) < chances.shape[1]:
            continue
        if alike := [kept for kept in lineages if np.corrcoef(chances[[seed, kept]])[0, 1] > _ALIKE]:
            shares[alike[0]] += shares[seed]
        else:
            lineages.append(seed)
    lineages = [seed for seed in lineages if shares[seed] * n_genes >= _LEAST_GENES_OF_LINEAGE][:_MOST_LINEAGES]
    kept = [*range(n_broad), *lineages]
    return replace(prior, patterns=prior.patterns[kept], shares=np.append(shares[kept], shares[n_patterns:]))


def _with_best_spread(evidence: Evidence, prior: Prior, mapper: Mapper) -> Prior:
    """The prior with the spread under which these genes, which are the strongest, are likeliest."""
    evidence = replace(evidence, z=evidence.z[:, :, :1], log_weights=evidence.log_weights[:, :1])
    log_shares = np.log(prior.shares)[:, None] + np.log(prior.size_shares)

    def log_likelihood(spread: float) -> float:
        fits = _fit(evidence, replace(prior, spread=spread), mapper)
        with_eqtl = normalised(fits.log_likelihoods + log_shares, axis=(1, 2))[1]
        return float(np.logaddexp(with_eqtl, np.log(prior.null_share)).sum())

    return replace(prior, spread=max(_SPREADS, key=log_likelihood))


def _improve(prior: Prior, fits: _Fits, *, gene_weights: np.ndarray, is_tested: np.ndarray, most_share: float) -> Prior:
    """Take steps of EM from this prior."""
    n_patterns, n_genes = len(prior.patterns), gene_weights.sum()
    by_size, log_scales = normalised(fits.log_likelihoods, axis=2)
    tested_ratios = fits.state_ratios * is_tested.T
    pseudo_states = _PSEUDO_STATES[np.arange(n_patterns).clip(max=len(_BROAD_PATTERNS)), :, None]
    for _ in range(_N_STEPS):
        # Count the genes of each pattern. In `einsum`, p, s, t and g are patterns, states, types and genes.
        likelihoods = by_size @ prior.size_shares.astype(np.float32)
        by_type = np.einsum("pstg,pst->ptg", fits.state_ratios, prior.patterns.astype(np.float32))
        log_patterns = log_scales + np.log(likelihoods) + np.log(prior.shares)
        log_patterns[:, :n_patterns] += np.log(by_type).sum(axis=1).T
        log_null = np.full(len(log_patterns), np.log(prior.null_share))
        counts = normalised(np.column_stack([log_patterns, log_null]), axis=1)[0][:, :-1] * gene_weights[:, None]

        # The shares that make those counts likeliest.
        shares = (counts.sum(axis=0) + _PSEUDO_GENES) / (n_genes + _PSEUDO_GENES * (counts.shape[1] + 1))
        shares *= min(most_share / shares.sum(), 1)
        counts = counts.astype(np.float32)
        sizes = prior.size_shares * np.tensordot(counts / likelihoods, by_size, 2) + _PSEUDO_GENES
        weights = np.divide(counts.T[:n_patterns, None], by_type, out=by_type)
        states = prior.patterns * np.einsum("pstg,ptg->pst", tested_ratios, weights) + pseudo_states
        prior = Prior(states / states.sum(axis=1, keepdims=True), shares, sizes / sizes.sum(), prior.spread)
    return prior
