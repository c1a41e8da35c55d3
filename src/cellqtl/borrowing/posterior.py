"""Each gene's posterior under the learnt prior: in which cell types its eQTL acts, how large, and whether alike."""

from dataclasses import dataclass, fields
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from cellqtl.borrowing.evidence import Evidence
from cellqtl.borrowing.likelihood import (
    OPPOSITE,
    SAME,
    SIZES,
    Likelihood,
    PatternFit,
    Prior,
    TypeLikelihoods,
    in_chunks,
    normalised,
)
from cellqtl.expression.mapper import Mapper

LEAST_RELATIVE_EFFECT = 0.2
"""An eQTL spares a cell type in which its effect is under this share of its mean size where it acts."""
_EXCEPTED_SHARE = 0.1
"""Among dozens of types, a few are always in doubt. A shared eQTL may spare this share, if it is likely in each one."""
LEAST_LFSR = 1e-6
"""Single precision cannot tell smaller chances apart."""
_N_DRAWS = 200
_MOST_OVER_P = 3
"""A Bayes factor exceeds x in under 1 / x of null genes. One far above 1 / `p_joint` shows a misfit, and is capped."""
_SURE = 0.9
"""Pairs of cell types are compared on the genes that are at least this likely to have an eQTL."""
_POWERS = np.array([0.1, 0.35])
"""With an eQTL, a type's gene-level p-value is taken to have the density a p^(a - 1), half of the time with each a."""


@dataclass(frozen=True)
class Posterior:
    """Genes x cell types, unless another shape is given. Only a type that tested a gene has meaningful values."""

    p_active: np.ndarray
    """The probability that an eQTL acts there."""
    is_at_own_lead: np.ndarray
    """Whether the effect is given for the type's own lead, which shows it far better than the gene's lead does."""
    effect: np.ndarray
    """The mean of the effect."""
    sd: np.ndarray
    lfsr: np.ndarray
    """The probability that the effect is zero or has the other sign."""
    prob_shared: np.ndarray
    """Genes: the probability that the eQTL is shared by all tested types."""
    prob_specific: np.ndarray
    """Genes: the probability that it is not, but no more than the gene's own data can show from even odds."""
    pair_counts: np.ndarray
    """3 x cell types x cell types: the genes whose eQTL acts in either; in both with one sign; within twofold."""


class _Moments(NamedTuple):
    """Of an effect at one variant, weighted by the chance of an eQTL: each is genes x cell types."""

    mean: np.ndarray
    mean_square: np.ndarray
    positive: np.ndarray
    negative: np.ndarray


@dataclass(frozen=True)
class _MainEqtl:
    """The posterior of each gene's strongest eQTL."""

    p_any: np.ndarray
    p_active: np.ndarray
    at_lead: np.ndarray
    """Genes x `_Moments` x cell types."""
    at_own_lead: np.ndarray
    prob_shared: np.ndarray
    prob_specific: np.ndarray
    pair_counts: np.ndarray


class _Draws(NamedTuple):
    """Draws of a gene's pattern, size and variant, given that it has an eQTL: genes x draws x cell types."""

    same: np.ndarray
    opposite: np.ndarray
    score: np.ndarray
    precision: np.ndarray
    size: np.ndarray
    """Genes x draws x 1, with the eQTL's sign."""
    candidate: np.ndarray
    """Genes x draws."""


def posterior(evidence: Evidence, p_joint: np.ndarray, prior: Prior, mapper: Mapper = map) -> Posterior:
    """The posterior of every gene. `mapper` is the built-in `map`, or a thread pool's.

    The model has one causal variant. A cell type in which that has no effect may have another eQTL, which is judged by
    the type's own gene-level p-value.
    """
    chunks = list(mapper(partial(_main_eqtl, evidence, p_joint, prior), in_chunks(evidence)))
    main = _MainEqtl(*(np.concatenate([getattr(chunk, field.name) for chunk in chunks]) for field in fields(_MainEqtl)))
    p_other, other = _other_eqtl(evidence, prior, np.maximum(main.p_any[:, None] - main.p_active, 0))
    at_lead = _Moments(
        *(main.at_lead.swapaxes(0, 1) + _at_variant(other, evidence.ld_of_own_with_lead * evidence.own_genotype_sd))
    )
    at_own = _Moments(*(main.at_own_lead.swapaxes(0, 1) + np.array(other)))
    # The own lead is taken where it explains twice as much of the variance.
    is_at_own_lead = np.square(at_own.mean * evidence.own_genotype_sd) > 2 * np.square(at_lead.mean)
    effect = _Moments(*np.where(is_at_own_lead, at_own, at_lead))
    p_active = np.minimum(main.p_active + p_other, 1)
    right_sign = np.where(effect.mean > 0, effect.positive, effect.negative)
    return Posterior(
        p_active=p_active,
        is_at_own_lead=is_at_own_lead,
        effect=effect.mean,
        sd=np.sqrt(np.maximum(effect.mean_square - effect.mean**2, 0)),
        lfsr=np.clip(1 - right_sign, np.maximum(1 - p_active, LEAST_LFSR), 1),
        prob_shared=main.prob_shared,
        prob_specific=main.prob_specific,
        pair_counts=main.pair_counts.sum(axis=0),
    )


def _main_eqtl(evidence: Evidence, p_joint: np.ndarray, prior: Prior, genes: slice) -> _MainEqtl:
    evidence, n_patterns = evidence[genes], len(prior.patterns)
    likelihood, n_types = Likelihood(evidence, prior.spread), evidence.z.shape[1]
    log_prior = likelihood.log_weights + np.log(prior.size_shares).astype(np.float32)[:, None]
    fits = [likelihood.of_pattern(pattern) for pattern in prior.patterns]
    by_pattern = np.stack([fit.log_likelihoods for fit in fits], axis=1)
    # Genes x patterns (those of one type last) x sizes x signed candidates.
    log_likelihoods = np.concatenate([by_pattern, likelihood.of_types_alone().swapaxes(1, 2)], axis=1)
    log_likelihoods += log_prior[:, None]
    log_likelihoods += np.log(prior.shares).astype(np.float32)[:, None, None]
    weights, log_with_eqtl = normalised(log_likelihoods, axis=(1, 2, 3))
    log_bayes_factors = np.minimum(log_with_eqtl - np.log(prior.shares.sum()), np.log(_MOST_OVER_P / p_joint[genes]))
    p_any = special.expit(log_bayes_factors + special.logit(prior.shares.sum()))
    acts = weights[:, n_patterns:].sum(axis=(2, 3), dtype=np.float64)
    for number, fit in enumerate(fits):
        acts += fit.mean_states(weights[:, number])[:, [SAME, OPPOSITE]].sum(axis=1)
    p_active = np.minimum(acts, 1) * p_any[:, None]

    draws = _draw(weights, fits, likelihood.alone)
    ld_with_lead = np.take_along_axis(evidence.ld_with_lead, draws.candidate, 1)[:, :, None]
    ld_with_own = np.take_along_axis(evidence.ld_with_own.mT, draws.candidate[:, :, None], 1)
    moments, effects = _effects(draws, prior.spread)
    # The draws give the effect's distribution where it acts. How likely it is to act is known exactly.
    scale = p_active / np.maximum((draws.same + draws.opposite).sum(axis=1), 1e-30)
    at_lead = _at_variant(moments, ld_with_lead).sum(axis=2) * scale
    at_own_lead = _at_variant(moments, ld_with_own / evidence.own_genotype_sd[:, None]).sum(axis=2) * scale

    effects *= evidence.is_tested[:, None]
    is_spared = _is_spared(effects, evidence.is_tested[:, None])
    n_spared = is_spared.sum(axis=2)
    spares_few = (n_spared <= _EXCEPTED_SHARE * evidence.is_tested.sum(axis=1, keepdims=True)).mean(axis=1)
    alike = np.minimum(spares_few, 1 - is_spared.mean(axis=1).max(axis=1))
    everywhere = likelihood.of_pattern(np.outer([0, 1, 0], np.ones(n_types)))
    log_everywhere = normalised(everywhere.log_likelihoods + log_prior, axis=(1, 2))[1]
    from_even_odds = special.expit(log_with_eqtl - np.log(prior.shares.sum()) - log_everywhere)
    prob_specific = p_any * np.minimum((n_spared > 0).mean(axis=1), from_even_odds)
    is_sure = p_any >= _SURE
    pair_counts = _pair_counts(effects[is_sure], evidence.is_tested[is_sure])[None]
    at_variants = at_lead.swapaxes(0, 1), at_own_lead.swapaxes(0, 1)
    return _MainEqtl(p_any, p_active, *at_variants, p_any * alike, prob_specific, pair_counts)


def _draw(weights: np.ndarray, fits: list[PatternFit], alone: TypeLikelihoods) -> _Draws:
    """Draw at even steps of the `weights`, which are genes x patterns x sizes x signed candidates."""
    steps = (np.arange(_N_DRAWS) + 0.5) / _N_DRAWS
    running_sums = np.cumsum(weights.reshape(len(weights), -1), axis=1)
    drawn = np.array([np.searchsorted(sums, steps.astype(np.float32) * sums[-1]) for sums in running_sums])
    pattern, size, signed = np.unravel_index(drawn, weights.shape[1:])
    gene = np.broadcast_to(np.arange(len(weights))[:, None], drawn.shape)
    n_types, n_candidates = alone.score.shape[2], weights.shape[3] // 2

    same = (pattern[:, :, None] == len(fits) + np.arange(n_types)).astype(np.float32)
    opposite = np.zeros_like(same)
    score, precision = alone.score[gene, size, :, signed], alone.precision[gene, size, :, 0]
    for number, fit in enumerate(fits):
        chosen = pattern == number
        place = gene[chosen], size[chosen], slice(None), signed[chosen]
        same[chosen], opposite[chosen] = fit.same[place], fit.opposite[place]
        score[chosen], precision[chosen] = fit.types.score[place], fit.types.precision[(*place[:3], 0)]
    signed_size = np.where(signed < n_candidates, SIZES[size], -SIZES[size]).astype(np.float32)
    return _Draws(same, opposite, score, precision, signed_size[:, :, None], signed % n_candidates)


def _effects(draws: _Draws, spread: float) -> tuple[_Moments, np.ndarray]:
    """The moments of each cell type's effect at the causal variant, and a value drawn for it, in each draw."""
    variance = spread**2 / (1 + spread**2 * draws.precision)
    sd, centre, offset = np.sqrt(variance), variance * draws.score, variance / spread**2
    if_same, if_opposite = centre + offset, centre - offset
    acts = draws.same + draws.opposite
    with_size = draws.same * special.ndtr(if_same / sd) + draws.opposite * special.ndtr(if_opposite / sd)
    positive = np.where(draws.size > 0, with_size, acts - with_size)
    moments = _Moments(
        mean=draws.size * (draws.same * if_same + draws.opposite * if_opposite),
        mean_square=draws.size**2 * (draws.same * if_same**2 + draws.opposite * if_opposite**2 + acts * variance),
        positive=positive,
        negative=acts - positive,
    )
    # These numbers only serve to integrate, so all genes share them.
    generator = np.random.default_rng(0)
    uniform, normal = (
        generator.random(acts.shape[1:], np.float32),
        generator.standard_normal(acts.shape[1:], np.float32),
    )
    effects = draws.size * (np.where(uniform < draws.same, if_same, if_opposite) + sd * normal)
    return moments, np.where(uniform < acts, effects, 0)


def _at_variant(moments: _Moments, slopes: np.ndarray) -> np.ndarray:
    """The `_Moments` that another variant shows, given the slopes of the causal genotypes on its own."""
    positive = np.where(slopes > 0, moments.positive, moments.negative)
    negative = moments.positive + moments.negative - positive
    return np.stack([moments.mean * slopes, moments.mean_square * slopes**2, positive, negative])


def _is_spared(effects: np.ndarray, is_tested: np.ndarray) -> np.ndarray:
    """Whether the effect is absent, far weaker or reversed in each tested cell type. The types are the last axis."""
    mean_size = np.abs(effects).sum(axis=-1, keepdims=True) / np.maximum((effects != 0).sum(axis=-1, keepdims=True), 1)
    aligned = effects * np.sign(effects.sum(axis=-1, keepdims=True))
    return (aligned <= LEAST_RELATIVE_EFFECT * mean_size) & is_tested


def _pair_counts(effects: np.ndarray, is_tested: np.ndarray) -> np.ndarray:
    """`Posterior.pair_counts` of some genes' drawn effects, which are 0 in a type that did not test the gene."""
    effects = effects[:, ::4]  # a sum over many genes needs fewer draws of each
    n_draws, n_types = effects.shape[1:]
    tested = np.repeat(is_tested, n_draws, axis=0).astype(np.float32)
    effects = effects.reshape(-1, n_types)
    signs = np.sign(effects)
    acts = np.abs(signs)
    both = acts.T @ acts
    either = acts.T @ tested + tested.T @ acts - both
    within_twofold = [
        np.count_nonzero((2 * effects - column) * (2 * column - effects) > 0, axis=0)
        for column in effects.T[:, :, None]
    ]
    return np.stack([either, (both + signs.T @ signs) / 2, within_twofold]).astype(np.float64) / n_draws


def _other_eqtl(evidence: Evidence, prior: Prior, p_spared: np.ndarray) -> tuple[np.ndarray, _Moments]:
    """The probability of another eQTL in each cell type, and its moments at the type's own lead.

    `p_spared` is the probability that the gene has an eQTL which does not act in this type. How often such a type has
    another is learnt from all of them.
    """
    densities = (_POWERS * np.nan_to_num(evidence.p_gene, nan=1)[..., None] ** (_POWERS - 1)).mean(axis=-1)
    weights, share = p_spared * evidence.is_tested, 0.1
    for _ in range(30):
        chances = share * densities / (share * densities + 1 - share)
        share = (np.sum(weights * chances) + 0.5) / (weights.sum() + 10)
    p_other = weights * chances

    # Some eQTLs are too weak to show at all. The lead is then noise, and says nothing of the effect.
    p_shown = p_other * (1 - _POWERS.mean() / densities)
    z, strength = evidence.own_z[..., None], evidence.own_strength[..., None]
    damping = 1 / (1 + (SIZES * strength) ** 2)
    size_shares = normalised(np.log(prior.size_shares * np.sqrt(damping)) - z**2 * damping / 2, axis=-1)[0]
    variances = SIZES**2 * damping
    means = variances * strength * z
    positive = p_shown * (size_shares * special.ndtr(means / np.sqrt(variances))).sum(axis=-1) + (p_other - p_shown) / 2
    mean, mean_square = ((size_shares * values).sum(axis=-1) * p_shown for values in (means, means**2 + variances))
    return p_other, _Moments(mean, mean_square, positive, p_other - positive)
