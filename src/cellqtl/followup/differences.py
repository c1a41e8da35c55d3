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
    effects: np.ndarray, influences: np.ndarray, degrees_of_freedom: np.ndarray, sign: float, margin: float
) -> tuple[float, float]:
    """The standard error and p-value of the first effect less the second. `influences` are 2 x families.

    The first was chosen for a statistic of this sign.
    """
    influence, variances = influences[0] - influences[1], np.square(influences).sum(axis=1)
    se, difference = np.linalg.norm(influence), effects[0] - effects[1]
    freedom = variances.sum() ** 2 / (variances**2 / degrees_of_freedom).sum()
    z = -np.sign(difference) * special.ndtri(max(special.stdtr(freedom, -abs(difference) / se), SMALLEST_P))
    return float(se), selected_p(z, sign * (influence @ influences[0]) / (se * variances[0] ** 0.5), margin)
