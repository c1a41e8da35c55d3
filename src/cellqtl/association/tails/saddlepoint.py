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
"""In the log of the tail."""
_INSIDE = 1 - 1e-3
"""The largest possible score would need an infinite tilt, so its tail is taken from just below."""
_LONGEST_STEP = 4.0
"""In any donor's log odds of a genotype."""
_TWO_PI = 2 * math.pi


@kernel
def log_tails(scores: np.ndarray, n_donors: np.ndarray, counts: np.ndarray, correlations: np.ndarray) -> np.ndarray:
    """For each variant, the log of the chance that permuted genotypes correlate with the scores at least as strongly.

    `scores` ascend, and `n_donors` says how many donors have each. Over donors they sum to 0 and their squares to 1.
    `counts` is variants x 2: heterozygotes and homozygotes. Both signs of a correlation count.
    """
    tails = np.empty(len(correlations))
    mirrored, mirrored_donors = -scores[::-1], n_donors[::-1].copy()
    for variant in range(len(tails)):
        n_het, n_hom = counts[variant]
        spread = math.sqrt(n_het + 4 * n_hom - (n_het + 2 * n_hom) ** 2 / n_donors.sum())
        highest = _highest_score(scores, n_donors, n_het, n_hom)
        lowest = _highest_score(mirrored, mirrored_donors, n_het, n_hom)
        # Covariates and weights can make a test look stronger than any permutation. It is as rare as the strongest.
        score = min(abs(correlations[variant]) * spread, _INSIDE * max(highest, lowest))
        above = _log_upper_tail(scores, n_donors, n_het, n_hom, score) if score < highest else -np.inf
        below = _log_upper_tail(mirrored, mirrored_donors, n_het, n_hom, score) if score < lowest else -np.inf
        tails[variant] = min(np.logaddexp(above, below), 0.0)
    return tails


@kernel
def _highest_score(scores: np.ndarray, n_donors: np.ndarray, n_het: float, n_hom: float) -> float:
    """g' r when the donors with the highest scores are the homozygotes, and the next the heterozygotes."""
    total = higher = 0.0
    for level in range(len(scores) - 1, -1, -1):
        carriers = min(max(n_het + n_hom - higher, 0.0), n_donors[level])
        homozygotes = min(max(n_hom - higher, 0.0), n_donors[level])
        total += scores[level] * (carriers + homozygotes)
        higher += n_donors[level]
    return total


@kernel
def _log_upper_tail(scores: np.ndarray, n_donors: np.ndarray, n_het: float, n_hom: float, score: float) -> float:
    """Newton's method minimises K(t, a, b) - t score - a n_het - b n_hom, where K is the cumulant generating function.

    A donor with the score r has the log odds a + t r of one copy against none, and b + 2 t r of two.
    """
    n = n_donors.sum()
    n_none = n - n_het - n_hom
    # A genotype that nobody has gets odds of 0, and takes no part.
    tilt, het, hom = 0.0, np.log(n_het / n_none), np.log(n_hom / n_none)
    untilted = lowest = np.inf
    tilt_step = het_step = hom_step = variance = counts_volume = untilted_volume = 0.0
    widest = max(scores[-1], -scores[0])
    for step in range(_MOST_STEPS):
        value, slopes, curvatures = _cumulants(scores, n_donors, tilt, het, hom)
        value -= tilt * score + (het * n_het if n_het else 0.0) + (hom * n_hom if n_hom else 0.0)
        if value > lowest:  # the step overshot
            tilt_step, het_step, hom_step = tilt_step / 2, het_step / 2, hom_step / 2
            tilt, het, hom = tilt - tilt_step, het - het_step, hom - hom_step
            continue
        lowest = value
        score_gap, het_gap, hom_gap = score - slopes[0], n_het - slopes[1], n_hom - slopes[2]
        of_score, score_het, score_hom, of_het, het_hom, of_hom = curvatures
        of_het += 1e-12 if n_het else 1 / _TWO_PI
        of_hom += 1e-12 if n_hom else 1 / _TWO_PI
        # The score's regression on the two counts, and the variance that it leaves.
        counts_volume = of_het * of_hom - het_hom**2
        on_het = (score_het * of_hom - score_hom * het_hom) / counts_volume
        on_hom = (score_hom * of_het - score_het * het_hom) / counts_volume
        variance = max(of_score - on_het * score_het - on_hom * score_hom, 1e-12)
        if step == 0:
            untilted, untilted_volume = value, counts_volume

        tilt_step = (score_gap - on_het * het_gap - on_hom * hom_gap) / variance
        het_step = (het_gap * of_hom - hom_gap * het_hom) / counts_volume - on_het * tilt_step
        hom_step = (hom_gap * of_het - het_gap * het_hom) / counts_volume - on_hom * tilt_step
        if step and tilt_step * score_gap + het_step * het_gap + hom_step * hom_gap < _CONVERGED:
            break
        shortening = min(1.0, _LONGEST_STEP * (1 + step) / (abs(tilt_step) * widest))
        tilt_step, het_step, hom_step = tilt_step * shortening, het_step * shortening, hom_step * shortening
        tilt, het, hom = tilt + tilt_step, het + het_step, hom + hom_step

    # Near the highest score the tilted draws hardly vary, and their normal densities would stand for chances above 1.
    w = math.sqrt(max(2 * (untilted - lowest), 1e-12))
    u = max(tilt * math.sqrt(variance), _TWO_PI**-0.5) * math.sqrt(max(counts_volume, _TWO_PI**-2) / untilted_volume)
    # Lugannani and Rice's formula, with the normal density taken out so that it cannot underflow.
    mills_ratio = 0.5 * math.erfc(w / math.sqrt(2)) * math.exp(w * w / 2) * math.sqrt(_TWO_PI) if w < 30 else 1 / w
    return math.log(max(mills_ratio + 1 / u - 1 / w, 0.5 / u)) - w * w / 2 - math.log(_TWO_PI) / 2


@kernel
def _cumulants(
    scores: np.ndarray, n_donors: np.ndarray, tilt: float, het: float, hom: float
) -> tuple[float, tuple[float, float, float], tuple[float, float, float, float, float, float]]:
    """K, its slopes (the means of the score, the heterozygotes and the homozygotes), and their covariances."""
    value = mean_score = mean_het = mean_hom = 0.0
    of_score = score_het = score_hom = of_het = het_hom = of_hom = 0.0
    for level in range(len(scores)):
        r, n = scores[level], n_donors[level]
        log_het, log_hom = het + tilt * r, hom + 2 * tilt * r
        top = max(0.0, log_het, log_hom)
        one, two = math.exp(log_het - top), math.exp(log_hom - top)
        total = (math.exp(-top) if top else 1.0) + one + two
        one, two = one / total, two / total
        copies = one + 2 * two
        value += n * (top + math.log(total))
        mean_score += n * r * copies
        mean_het += n * one
        mean_hom += n * two
        of_score += n * r * r * (one + 4 * two - copies * copies)
        score_het += n * r * one * (1 - copies)
        score_hom += n * r * two * (2 - copies)
        of_het += n * one * (1 - one)
        het_hom -= n * one * two
        of_hom += n * two * (1 - two)
    return value, (mean_score, mean_het, mean_hom), (of_score, score_het, score_hom, of_het, het_hom, of_hom)
