"""Whether any variant of a gene's window changes the donors' slopes along a cell state.

The statistic averages a Bayes factor over variants and terms. Its null comes from flipping the signs of families'
residuals, which holds even though a constant eQTL makes their variance depend on the genotype.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from cellqtl.commands.interact.states.regression import Region, Regression, VariantScores
from cellqtl.precision import SMALLEST_P
from cellqtl.significance.gene_level import chi_square_tail

_SHARPNESS = 0.45
"""A Bayes factor is proportional to exp(this x z^2), if an effect's prior variance is 9 times its sampling variance."""
_BAYES_FACTOR_AT_ZERO = (1 - 2 * _SHARPNESS) ** 0.5
_SHARE_AT_CONSTANT_EQTL = 0.8
"""This share of the prior follows the evidence for a constant effect, and the rest the distance weights alone."""
_Z_OF_CONSTANT_EQTL, _Z_OF_LEVEL_EFFECT = 3.5, 2.5
"""These decide when the `_LevelEffect` is allowed for. Doing so for all genes would cost a tenth of the hits."""
_DRAWS_AT_A_TIME = 128
_ENOUGH_EXCEEDING = 20
"""The draws end once this many exceed the gene's statistic. With fewer, the p-value is extrapolated from as many."""


@dataclass(frozen=True)
class GeneModel:
    """One gene's donors."""

    slopes: Sequence[Regression]
    """For each term."""
    term_priors: np.ndarray
    course_sds: np.ndarray
    """For each term, how much the gene changes along its axis."""
    may_make_state: np.ndarray
    """For each term, whether the gene's own reads may be a noticeable part of its axis."""
    expression: Regression
    """The run's phenotype, which shows any constant eQTL. The test changes its residuals."""
    log_levels: np.ndarray
    """The log of each donor's share of reads."""


@dataclass(frozen=True)
class StateTest:
    row: int
    """The lead's row of the region."""
    term: int
    p_nominal: float
    p_gene: float


def evaluate_states(
    model: GeneModel, region: Region, rows: range, weights: np.ndarray, n_draws: int, generator: np.random.Generator
) -> StateTest | None:
    """Test a gene. `weights` has a prior weight for each of the region's `rows`. None if no variant can be tested."""
    scans = [slopes.scan(region, rows) for slopes in model.slopes]
    is_testable = np.isfinite([scan.variances for scan in scans]) & (weights > 0)
    if not is_testable.any():
        return None
    constant_z = model.expression.scan(region, rows).z
    (constant_eqtl,) = region.dosages([rows[np.argmax(_log_posterior(constant_z, weights))]])
    priors = np.outer(model.term_priors, _variant_priors(model, region, rows, weights)) * is_testable
    priors /= priors.sum()

    z2 = np.empty(priors.shape)
    may_make_state = model.may_make_state & (np.abs(constant_z).max() > _Z_OF_CONSTANT_EQTL)
    for term, (slopes, scan) in enumerate(zip(model.slopes, scans, strict=True)):
        level = _LevelEffect.fitted(slopes, model.log_levels, constant_eqtl, model.course_sds[term])
        z2[term] = scan.z**2
        if may_make_state[term] or abs(level.effect) > _Z_OF_LEVEL_EFFECT * level.se:
            z2[term] = level.z2_without(scan, region.product((slopes.roots * level.residuals)[:, None], rows)[:, 0])
    with np.errstate(divide="ignore"):
        log_shares = np.log(priors) + _SHARPNESS * z2
    term, lead = np.unravel_index(log_shares.round(4).argmax(), log_shares.shape)
    statistic = float(special.logsumexp(log_shares))

    null = np.empty(0)
    while len(null) < n_draws and (null >= statistic).sum() < _ENOUGH_EXCEEDING:
        signs = np.copysign(1, generator.random((region.n_families, _DRAWS_AT_A_TIME), np.float32) - 0.5)
        null = np.append(null, _flipped_statistics(model, scans, priors, region, rows, signs[region.family_of_donor]))
    p_nominal = max(float(chi_square_tail(z2[term, lead])), SMALLEST_P)
    return StateTest(rows[lead], int(term), p_nominal, max(_p_value(statistic, null), p_nominal))


def _log_posterior(z: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Up to a constant, given even odds that the variant has a constant effect with these z-scores."""
    with np.errstate(divide="ignore"):
        return np.log(weights) + np.logaddexp(0, np.log(_BAYES_FACTOR_AT_ZERO) + _SHARPNESS * z**2)


def _variant_priors(model: GeneModel, region: Region, rows: range, weights: np.ndarray) -> np.ndarray:
    """A variant with a constant effect is the likeliest to have a changing one.

    A donor's level may go with their slopes. That part is taken out, or chance would favour the same variants in both.
    """
    expression = model.expression
    slope_scores = np.column_stack([slopes.roots * slopes.residuals for slopes in model.slopes])
    scores = expression.roots * expression.residuals
    explained = slope_scores @ np.linalg.lstsq(slope_scores, scores, rcond=1e-6)[0]
    # Taking out what chance alone explains would favour variants that cannot change the slopes (James and Stein).
    by_chance = len(model.slopes) / expression.freedom * (scores @ scores)
    scores -= explained * (1 - by_chance / max(explained @ explained, by_chance, 1e-300))
    expression.residuals = np.divide(scores, expression.roots, np.zeros(len(scores)), where=expression.roots > 0)
    posterior = special.softmax(_log_posterior(expression.scan(region, rows).z, weights))
    return _SHARE_AT_CONSTANT_EQTL * posterior + (1 - _SHARE_AT_CONSTANT_EQTL) * weights / weights.sum()


@dataclass(frozen=True)
class _LevelEffect:
    """How far a donor's slope follows their level of expression, apart from the gene's eQTL.

    If the state was computed from the gene itself, a cell's chance reads move it along the axis. That gives a slope,
    which depends on the level, and so on any constant eQTL.
    """

    residuals: np.ndarray
    """Of the donors' log levels."""
    effect: float
    se: float

    @classmethod
    def fitted(cls, slopes: Regression, log_levels: np.ndarray, eqtl: np.ndarray, course_sd: float) -> "_LevelEffect":
        levels, genotypes = slopes.residuals_of(log_levels), slopes.residuals_of(eqtl)
        both = np.column_stack([levels, genotypes])
        inverse = np.linalg.pinv(both.T @ both, rcond=1e-8, hermitian=True)
        effects = inverse @ (both.T @ slopes.residuals)
        se = np.sqrt(inverse[0, 0] * np.square(slopes.residuals - both @ effects).sum() / (slopes.freedom - 2))
        # Such a slope changes at most in proportion to the level, and is part of the gene's course.
        bound = max(course_sd, abs(effects[0]) - 2 * se)
        return cls(levels, np.clip(effects[0], -bound, bound), min(se, bound))

    def z2_without(self, scan: VariantScores, level_scores: np.ndarray) -> np.ndarray:
        """Each variant's z^2 with or without this effect, whichever is less.

        The adjusted test alone would fail where donors with a high level have steep slopes for another reason.
        """
        adjusted = (scan.scores - self.effect * level_scores) / np.sqrt(scan.variances + (self.se * level_scores) ** 2)
        return np.where(scan.z * adjusted > 0, np.minimum(scan.z**2, adjusted**2), 0)


def _flipped_statistics(
    model: GeneModel, scans: list[VariantScores], priors: np.ndarray, region: Region, rows: range, signs: np.ndarray
) -> np.ndarray:
    totals = np.zeros(signs.shape[1])
    for slopes, scan, of_term in zip(model.slopes, scans, priors.astype(np.float32), strict=True):
        factors = slopes.flipped_z2(region, rows, scan, signs)
        factors *= _SHARPNESS
        totals += of_term @ np.exp(factors, out=factors)
    return np.log(totals)


def _p_value(statistic: float, null: np.ndarray) -> float:
    """Counted in the bulk, and extrapolated beyond it.

    A large sum of Bayes factors is the usual sum and one large factor, whose tail is at most that of a normal z-score.
    """
    n_exceeding = int((null >= statistic).sum())
    if n_exceeding >= _ENOUGH_EXCEEDING:
        return n_exceeding / len(null)
    start = np.sort(null)[-_ENOUGH_EXCEEDING]
    usual_share = min(np.exp(np.median(null) - start), 0.5)
    log_ratio = statistic - start + np.log1p(-usual_share * np.exp(start - statistic)) - np.log1p(-usual_share)
    return _ENOUGH_EXCEEDING / len(null) * float(np.exp(-log_ratio / (2 * _SHARPNESS)))
