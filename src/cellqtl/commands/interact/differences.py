"""Whether two estimates of an effect differ, when the variant was chosen because the first was large.

The difference is referred to a normal law that is cut off where the variant would not have been chosen (Lee, Sun, Sun
and Taylor 2016).
"""

import numpy as np
from scipy import special

from cellqtl.precision import SMALLEST_P


def lead_margin(z: np.ndarray, correlations: np.ndarray, penalties: np.ndarray, threshold: float) -> float:
    """How far the size of the first z could fall before it missed the threshold, or another variant led instead."""
    falls = np.linspace(0, max(abs(z[0]) - threshold, 0), 400)
    moved = np.square(z - np.sign(z[0]) * falls[:, None] * correlations) - penalties
    ahead = moved[:, :1] - moved
    overtaken = (ahead < np.minimum(ahead[0], 0) - 1e-3).any(axis=1)
    return float(falls[overtaken.argmax() - 1])


def selected_p(z: float, correlation: float, margin: float) -> float:
    """Two-sided, for a difference whose z has this correlation with the chosen statistic, which was `margin` to spare.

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
    """The standard error and p-value of the first effect less the second.

    The first was chosen for a statistic of this sign. `influences` are 2 x families, and `spreads` are their pooled
    standard deviations. As for one effect, the error is the larger of the clustered and the pooled one.
    """
    contrast, difference = np.array([1, -1]), effects[0] - effects[1]
    candidates = influences @ influences.T, _pooled_covariance(influences, spreads)
    covariance = max(candidates, key=lambda candidate: contrast @ candidate @ contrast)
    se, variances = np.sqrt(contrast @ covariance @ contrast), covariance.diagonal()
    # The same carriers are behind both effects, so the degrees of freedom do not add up.
    freedom = variances.sum() / (variances / degrees_of_freedom).sum()
    z = -np.sign(difference) * special.ndtri(max(special.stdtr(freedom, -abs(difference) / se), SMALLEST_P))
    return float(se), selected_p(z, sign * (covariance[0] @ contrast) / (se * variances[0] ** 0.5), margin)


def _pooled_covariance(influences: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    """Of the two effects, if the carriers' noise is as alike in the two cell types as that of all families is."""
    shared = (spreads > 0).all(axis=0)
    first, second = influences[:, shared] / spreads[:, shared]
    correlation = first @ second / np.sqrt((first @ first) * (second @ second)) if shared.sum() > 1 else 0
    return spreads @ spreads.T * np.array([[1, correlation], [correlation, 1]])
