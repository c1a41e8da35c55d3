"""The far tail of a variant's score g' r when the donors' genotypes are permuted.

Donors are thought of as drawing genotypes independently, given that the numbers of heterozygotes and homozygotes come
out as observed. Skovgaard's double saddlepoint approximation then gives the tail: tilt the draws until the
observed score is typical, and see how unlikely the tilt is.
"""

import math

import numpy as np

from cellqtl.jit import kernel

_MOST_STEPS = 60
_CONVERGED = 1e-3
"""The search ends when a step would change the log of the tail by less than about this."""
_INSIDE = 1 - 1e-3
"""The largest possible score would need an infinite tilt, so its tail is taken from just below."""
_LONGEST_STEP = 4.0
"""Limits how far a step's tilt moves any donor's log odds of a genotype. The limit grows with each step."""
_TWO_PI = 2 * math.pi


@kernel
def log_tails(scores: np.ndarray, n_donors: np.ndarray, counts: np.ndarray, correlations: np.ndarray) -> np.ndarray:
    """The chance that permuted genotypes correlate with the scores at least as strongly as observed, with either sign.

    Parameters
    ----------
    scores : (levels,)
        The distinct scores, ascending. Over donors they sum to 0 and their squares to 1.
    n_donors : (levels,)
        How many donors have each score.
    counts : (variants, 2)
        Each variant's numbers of heterozygotes and homozygotes.
    correlations : (variants,)
        The observed correlations.

    Returns
    -------
    (variants,): the natural logs of the chances.

    References
    ----------
    Skovgaard's double saddlepoint approximation, with Lugannani and Rice's formula for the tail.
    """
    tails = np.empty(len(correlations))
    mirrored, mirrored_donors = -scores[::-1], n_donors[::-1].copy()
    for variant in range(len(tails)):
        n_het, n_hom = counts[variant]
        genotype_norm = math.sqrt(n_het + 4 * n_hom - (n_het + 2 * n_hom) ** 2 / n_donors.sum())
        highest = _highest_score(scores, n_donors, n_het, n_hom)
        lowest = _highest_score(mirrored, mirrored_donors, n_het, n_hom)
        # Covariates and weights can make a test look stronger than any permutation. It is as rare as the strongest.
        score = min(abs(correlations[variant]) * genotype_norm, _INSIDE * max(highest, lowest))
        above = _log_upper_tail(scores, n_donors, n_het, n_hom, score) if score < highest else -np.inf
        below = _log_upper_tail(mirrored, mirrored_donors, n_het, n_hom, score) if score < lowest else -np.inf
        tails[variant] = min(np.logaddexp(above, below), 0.0)
    return tails


@kernel
def _highest_score(scores: np.ndarray, n_donors: np.ndarray, n_het: float, n_hom: float) -> float:
    """The largest possible g' r: the donors with the highest scores are the homozygotes, and the next heterozygotes.

    `scores` and `n_donors` are (levels,), as in `log_tails`.
    """
    total = n_higher = 0.0
    for level in range(len(scores) - 1, -1, -1):
        carriers = min(max(n_het + n_hom - n_higher, 0.0), n_donors[level])
        homozygotes = min(max(n_hom - n_higher, 0.0), n_donors[level])
        total += scores[level] * (carriers + homozygotes)
        n_higher += n_donors[level]
    return total


@kernel
def _log_upper_tail(scores: np.ndarray, n_donors: np.ndarray, n_het: float, n_hom: float, score: float) -> float:
    """The log of the chance that g' r reaches `score`, given the numbers of heterozygotes and homozygotes.

    Under the tilt t, a donor with the score r has the log odds a + t r of one copy against none, and b + 2 t r of two.
    Newton's method finds the saddlepoint, which minimises K(t, a, b) - t score - a n_het - b n_hom. K is the cumulant
    generating function, and t, a and b are `tilt`, `het` and `hom` in the code.

    Parameters
    ----------
    scores, n_donors : (levels,)
        As in `log_tails`.
    score
        Positive, and below `_highest_score`.
    """
    n = n_donors.sum()
    n_none = n - n_het - n_hom
    # A genotype that nobody has gets odds of 0, and takes no part.
    tilt, het, hom = 0.0, np.log(n_het / n_none), np.log(n_hom / n_none)
    untilted = lowest = np.inf
    tilt_step = het_step = hom_step = variance = determinant = untilted_determinant = 0.0
    widest = max(scores[-1], -scores[0])
    for step in range(_MOST_STEPS):
        value, means, covariances = _cumulants(scores, n_donors, tilt, het, hom)
        value -= tilt * score + (het * n_het if n_het else 0.0) + (hom * n_hom if n_hom else 0.0)
        if value > lowest:  # the step overshot
            tilt_step, het_step, hom_step = tilt_step / 2, het_step / 2, hom_step / 2
            tilt, het, hom = tilt - tilt_step, het - het_step, hom - hom_step
            continue
        lowest = value
        score_gap, het_gap, hom_gap = score - means[0], n_het - means[1], n_hom - means[2]
        var_score, cov_score_het, cov_score_hom, var_het, cov_het_hom, var_hom = covariances
        # For a genotype that nobody has, this variance gives its count a normal density of 1.
        var_het += 1e-12 if n_het else 1 / _TWO_PI
        var_hom += 1e-12 if n_hom else 1 / _TWO_PI
        # The score's regression on the two counts, and the variance that it leaves.
        determinant = var_het * var_hom - cov_het_hom**2
        het_slope = (cov_score_het * var_hom - cov_score_hom * cov_het_hom) / determinant
        hom_slope = (cov_score_hom * var_het - cov_score_het * cov_het_hom) / determinant
        variance = max(var_score - het_slope * cov_score_het - hom_slope * cov_score_hom, 1e-12)
        if step == 0:
            untilted, untilted_determinant = value, determinant

        tilt_step = (score_gap - het_slope * het_gap - hom_slope * hom_gap) / variance
        het_step = (het_gap * var_hom - hom_gap * cov_het_hom) / determinant - het_slope * tilt_step
        hom_step = (hom_gap * var_het - het_gap * cov_het_hom) / determinant - hom_slope * tilt_step
        if step > 0 and tilt_step * score_gap + het_step * het_gap + hom_step * hom_gap < _CONVERGED:
            break
        shortening = min(1.0, _LONGEST_STEP * (1 + step) / (abs(tilt_step) * widest))
        tilt_step, het_step, hom_step = tilt_step * shortening, het_step * shortening, hom_step * shortening
        tilt, het, hom = tilt + tilt_step, het + het_step, hom + hom_step

    # Near the highest score the tilted draws hardly vary, and their normal densities would stand for chances above 1.
    w = math.sqrt(max(2 * (untilted - lowest), 1e-12))
    determinant_ratio = max(determinant, _TWO_PI**-2) / untilted_determinant
    u = max(tilt * math.sqrt(variance), _TWO_PI**-0.5) * math.sqrt(determinant_ratio)
    # Lugannani and Rice's formula, with the normal density taken out so that it cannot underflow.
    mills_ratio = 0.5 * math.erfc(w / math.sqrt(2)) * math.exp(w * w / 2) * math.sqrt(_TWO_PI) if w < 30 else 1 / w
    return math.log(max(mills_ratio + 1 / u - 1 / w, 0.5 / u)) - w * w / 2 - math.log(_TWO_PI) / 2


@kernel
def _cumulants(
    scores: np.ndarray, n_donors: np.ndarray, tilt: float, het: float, hom: float
) -> tuple[float, tuple[float, float, float], tuple[float, float, float, float, float, float]]:
    """The cumulant generating function K of `_log_upper_tail` at one point, with its first two derivatives.

    Returns
    -------
    value
        K itself.
    means
        Of g' r, the number of heterozygotes and the number of homozygotes, under the tilted draws.
    covariances
        The upper triangle of those three's covariance matrix, row by row.
    """
    value = mean_score = mean_het = mean_hom = 0.0
    var_score = cov_score_het = cov_score_hom = var_het = cov_het_hom = var_hom = 0.0
    for level in range(len(scores)):
        r, n = scores[level], n_donors[level]
        log_het, log_hom = het + tilt * r, hom + 2 * tilt * r
        top = max(0.0, log_het, log_hom)
        odds_het, odds_hom = math.exp(log_het - top), math.exp(log_hom - top)
        total = (math.exp(-top) if top else 1.0) + odds_het + odds_hom
        p_het, p_hom = odds_het / total, odds_hom / total
        dosage = p_het + 2 * p_hom
        value += n * (top + math.log(total))
        mean_score += n * r * dosage
        mean_het += n * p_het
        mean_hom += n * p_hom
        var_score += n * r * r * (p_het + 4 * p_hom - dosage * dosage)
        cov_score_het += n * r * p_het * (1 - dosage)
        cov_score_hom += n * r * p_hom * (2 - dosage)
        var_het += n * p_het * (1 - p_het)
        cov_het_hom -= n * p_het * p_hom
        var_hom += n * p_hom * (1 - p_hom)
    covariances = var_score, cov_score_het, cov_score_hom, var_het, cov_het_hom, var_hom
    return value, (mean_score, mean_het, mean_hom), covariances
