"""Turns what a reference says into a guide that is independent of our p-value for genes without an eQTL.

If the studies share donors, chance correlations recur: at a null gene's lead, whose z-score is a, the reference's is
centred on r a. We estimate r from the null-like genes, whose p-value exceeds `NULL_LIKE`. It differs among genes, so
more than the estimate is taken out, which errs on the safe side. A reference without signs does not allow that, and is
not used if it follows our noise.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from cellqtl.significance.conditional_fdr import NULL_LIKE, NullGuide, fit_null_guide, on_rows, v_values, z_of_p

LEAST_NULL_LIKE = 50
"""A guide needs this many null-like genes."""
_WIDEST_MARGIN = 0.3
"""The largest safety margin that is added to the estimate of r. Up to this, the margin equals the estimate."""
_ECHO_SPREAD = 0.5
"""The standard deviation of the reference's z-score about ours, for a gene whose noise is nearly all shared."""
_WEAK = 0.2
"""Genes with a larger p-value have too little signal to share with an independent reference."""
_DOUBTFUL_SHARE = 0.5
"""This share of a reference's listed genes, the weakest, is ignored. Its false eGenes may be our noise too."""
_UNLISTED = -2
"""The score of a gene that the reference does not list: below minus any p-value."""
_SHARED_NOISE_NOTE = (
    "the reference follows this study's noise, as it does if donors are shared, and lacks the signs to remove that"
)


@dataclass(frozen=True)
class Guided:
    """The outcome of guiding one cell type's genes by a reference."""

    v: np.ndarray
    """Each gene's v-value, or its own p-value where the reference is not used."""
    null_correlation: float | None = None
    """The estimate of r, if there is one."""
    note: str | None = None
    """Why the reference was not used at all."""


def guided_by_signed(p: np.ndarray, lead_z: np.ndarray, reference_z: np.ndarray, folds: np.ndarray) -> Guided:
    """V-values from a reference with signed effects, after taking out the noise that it shares with us.

    Parameters
    ----------
    p : (genes,)
        Our gene-level p-values.
    lead_z, reference_z : (genes,)
        Both studies' z-scores at our lead variants, for the same allele. NaN where the reference lacks the pair.
    folds : (genes,)
        As in `v_values`.
    """
    known = np.isfinite(reference_z)
    if note := _why_unusable(p, known, folds):
        return Guided(p, note=note)
    ours, agreeing = np.abs(lead_z), reference_z * np.sign(lead_z)
    null_like = known & (p > NULL_LIKE)
    slope, error = _robust_slope(ours[null_like], agreeing[null_like])
    excess = agreeing - max(slope + min(slope, _WIDEST_MARGIN) + error, 0) * ours
    # A few genes may share nearly all their noise, which the slope does not show. They echo our z-score.
    # Their share is that of the z-scores near ours, less that of the ones near its opposite, which are there by chance.
    echoes = [np.mean(np.abs(sign * agreeing - 0.9 * ours)[null_like] < 0.6) for sign in (1, -1)]
    echo_chance = max(echoes[0] - echoes[1], 0) * special.ndtr((ours - agreeing)[known] / _ECHO_SPREAD)
    return Guided(_by_rank(p, excess, known, folds, least=echo_chance), slope)


def guided_by_unsigned(p: np.ndarray, lead_z: np.ndarray | None, reference_p: np.ndarray, folds: np.ndarray) -> Guided:
    """V-values from a reference without signs, by Liley and Wallace's method. It is refused if donors seem shared.

    Parameters
    ----------
    p, folds : (genes,)
        As in `guided_by_signed`.
    lead_z : (genes,) or None
        Our z-scores at our lead variants, if they are known.
    reference_p : (genes,)
        The reference's p-values there. NaN where it lacks the pair.
    """
    known = np.isfinite(reference_p)
    if note := _why_unusable(p, known, folds):
        return Guided(p, note=note)
    weak = known & (p > _WEAK)
    ours = _typical_lead_z(p) if lead_z is None else np.abs(lead_z)
    correlation = _folded_correlation(ours[weak], z_of_p(reference_p[weak]))
    if correlation or _ranks_agree(p[weak], reference_p[weak]):
        return Guided(p, correlation or None, _SHARED_NOISE_NOTE)
    v, null = p.copy(), fit_null_guide(reference_p[known & (p > NULL_LIKE)])
    v[known] = v_values(p[known], reference_p[known], folds[known], null)
    return Guided(v)


def guided_by_genes(p: np.ndarray, best_p: np.ndarray, folds: np.ndarray) -> Guided:
    """V-values from a reference that lists only leads or significant pairs. It is refused if donors seem shared.

    Parameters
    ----------
    p, folds : (genes,)
        As in `guided_by_signed`.
    best_p : (genes,)
        Each gene's smallest p-value in the reference. NaN, for a gene that is not listed, is the weakest guide.
    """
    listed, all_genes = np.isfinite(best_p), np.ones(len(p), bool)
    if note := _why_unusable(p, all_genes, folds):
        return Guided(p, note=note)
    scores = np.where(listed, -best_p, _UNLISTED)
    # The reference's strongest genes are left out: they have eQTLs, which may be ours too.
    weak = (p > _WEAK) & (scores <= np.quantile(scores, 0.75))
    if _ranks_agree(p[weak], -scores[weak], tolerance=0.7):
        return Guided(p, note=_SHARED_NOISE_NOTE)
    if listed.any():
        scores[scores <= np.quantile(scores[listed], _DOUBTFUL_SHARE)] = _UNLISTED
    return Guided(_by_rank(p, scores, all_genes, folds))


def _why_unusable(p: np.ndarray, known: np.ndarray, folds: np.ndarray) -> str | None:
    """The reason why the genes that are `known` in both studies are too few for a guide, or None."""
    n_null_like = np.count_nonzero(known & (p > NULL_LIKE))
    if n_null_like < LEAST_NULL_LIKE:
        return f"it needs {LEAST_NULL_LIKE} genes with p_gene above {NULL_LIKE} in both, and there are {n_null_like}"
    return "the genes in both are too close together" if len(np.unique(folds[known])) < 2 else None


def _by_rank(
    p: np.ndarray, scores: np.ndarray, known: np.ndarray, folds: np.ndarray, least: np.ndarray | float = 0
) -> np.ndarray:
    """V-values whose guide is a score's rank among the null-like genes' scores, plus `least`.

    That rank is uniform for a null gene, whatever distribution the scores have.
    """
    null = np.sort(scores[known & (p > NULL_LIKE)])
    guides = 1 - np.searchsorted(null, scores[known], side="right") / (len(null) + 1)
    guides = np.minimum(guides + least, 1)
    v = p.copy()
    # A worse guide never needs a smaller p. The bound holds that where taking out too much has turned the order round.
    v[known] = np.maximum(v_values(p[known], on_rows(guides), folds[known], NullGuide()), p[known] * guides)
    return v


def _robust_slope(x: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """Huber's slope through the origin, and its standard error.

    The outliers that it resists are our weak eQTLs that are strong in the reference.
    """
    slope = 0.0
    for _ in range(30):
        residuals = y - slope * x
        bound = 2 * np.median(np.abs(residuals))
        clipped = residuals.clip(-bound, bound)
        slope += x @ clipped / (x @ x)
    return slope, float(np.linalg.norm(x * clipped) / (x**2 @ (np.abs(residuals) <= bound)))


def _ranks_agree(p: np.ndarray, reference_p: np.ndarray, *, tolerance: float = 1.0) -> bool:
    """Whether the ranks agree by more than chance, and by more than shared weak eQTLs make them."""
    ranks = [np.sort(x).searchsorted(x) + np.sort(x).searchsorted(x, "right") for x in (p, reference_p)]
    if len(p) == 0 or np.ptp(ranks[0]) == 0 or np.ptp(ranks[1]) == 0:
        return False
    return bool(np.corrcoef(ranks)[0, 1] > tolerance * max(0.08, 2 / np.sqrt(len(p))))


def _typical_lead_z(p: np.ndarray) -> np.ndarray:
    """The lead's z-score that would give each gene-level p-value, if a window held 30 independent variants."""
    return z_of_p(1 - (1 - p) ** (1 / 30))


def _folded_correlation(ours: np.ndarray, theirs: np.ndarray) -> float:
    """The r that fits two studies' absolute z-scores best, or 0 unless it is clearly above 0.

    The reference's are a mixture of normal distributions, the wider of which stand for eQTLs that only it can see.
    """
    correlations = np.append(0, np.arange(0.15, 1, 0.05))
    likelihoods = []
    for r in correlations:
        spreads = np.sqrt(1 - r**2 + np.array([0, 1.5, 3, 6, 12, 50, 400]))[:, None]
        both_signs = sum(np.exp(-(((theirs + sign * r * ours) / spreads) ** 2) / 2) for sign in (-1, 1))
        densities = both_signs / spreads + 1e-300
        shares = np.full(len(spreads), 1 / len(spreads))
        for _ in range(100):  # EM for the mixture's shares
            shares *= densities @ (1 / (shares @ densities)) / len(ours)
        likelihoods.append(np.log(shares @ densities).sum())
    return float(correlations[np.argmax(likelihoods)]) if max(likelihoods) > likelihoods[0] + 1.35 else 0.0
