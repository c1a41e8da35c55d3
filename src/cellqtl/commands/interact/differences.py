"""Whether two estimates of an effect differ, when the variant was chosen because the first was large.

The difference is referred to a normal distribution, truncated where the variant would not have been chosen (Lee, Sun,
Sun and Taylor 2016).
"""

import numpy as np
from scipy import special

from cellqtl.precision import SMALLEST_P


def lead_margin(z: np.ndarray, correlations: np.ndarray, penalties: np.ndarray, threshold: float) -> float:
    """How far the lead's |z| could fall before it missed the threshold, or another variant led instead.

    Parameters
    ----------
    z, correlations, penalties : (variants,)
        The lead and then its rivals: their z-scores, their genotypes' correlations with the lead's, and what is
        subtracted from their z^2 in choosing the lead. A rival's z falls with the lead's, by their correlation.
    threshold
        The least significant |z|.
    """
    falls = np.linspace(0, max(abs(z[0]) - threshold, 0), 400)
    statistics = np.square(z - np.sign(z[0]) * falls[:, None] * correlations) - penalties
    ahead = statistics[:, :1] - statistics
    overtaken = (ahead < np.minimum(ahead[0], 0) - 1e-3).any(axis=1)
    return float(falls[overtaken.argmax() - 1] if overtaken.any() else falls[-1])


def _selective_p(z: float, correlation: float, margin: float) -> float:
    """The two-sided p-value of `z`, given that a correlated statistic was chosen with `margin` to spare.

    Allowing for the choice never makes the p-value smaller.
    """
    z = z if correlation >= 0 else -z
    log_above = special.log_ndtr(-z) - special.log_ndtr(margin / max(abs(correlation), 1e-9) - z)
    below = max(-np.expm1(log_above), special.ndtr(z))
    return float(np.clip(2 * min(np.exp(log_above), below), SMALLEST_P, 1))


def compare_effects(
    effects: np.ndarray,
    influences: np.ndarray,
    spreads: np.ndarray,
    degrees_of_freedom: np.ndarray,
    sign: float,
    margin: float,
) -> tuple[float, float]:
    """Test the first effect less the second, allowing for the choice of the variant by the first (Lee et al. 2016).

    As for one effect, the standard error is the larger of the clustered and the pooled one.

    Parameters
    ----------
    effects, degrees_of_freedom : (2,)
    influences, spreads : (2, families)
        Each family's contribution to each effect's error, and the pooled standard deviation of that contribution.
    sign
        The sign of the statistic by which the variant was chosen.
    margin
        From `lead_margin`.

    Returns
    -------
    The difference's standard error and two-sided p-value.
    """
    contrast, difference = np.array([1, -1]), effects[0] - effects[1]
    candidates = influences @ influences.T, _pooled_covariance(influences, spreads)
    covariance = max(candidates, key=lambda candidate: contrast @ candidate @ contrast)
    se, variances = np.sqrt(contrast @ covariance @ contrast), covariance.diagonal()
    # The same carriers are behind both effects, so the degrees of freedom do not add up.
    freedom = variances.sum() / (variances / degrees_of_freedom).sum()
    z = -np.sign(difference) * special.ndtri(max(special.stdtr(freedom, -abs(difference) / se), SMALLEST_P))
    return float(se), _selective_p(z, sign * (covariance[0] @ contrast) / (se * variances[0] ** 0.5), margin)


def _pooled_covariance(influences: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    """The two effects' covariance, if the carriers' noise is as correlated across cell types as all families' is."""
    in_both = (spreads > 0).all(axis=0)
    first, second = influences[:, in_both] / spreads[:, in_both]
    correlation = first @ second / np.sqrt((first @ first) * (second @ second)) if in_both.sum() > 1 else 0
    return spreads @ spreads.T * np.array([[1, correlation], [correlation, 1]])
