"""Whether two signals have one causal variant (Giambartolomei et al. 2014), from their Bayes factors."""

import numpy as np


def hypotheses(first: np.ndarray, second: np.ndarray, priors: tuple[float, float, float]) -> np.ndarray:
    """The probabilities of no causal variant, one in the first trait, in the second, two distinct, and one shared.

    The arrays are log Bayes factors of the same variants. `priors` are a variant's chances of being causal for the
    first trait alone, the second alone, and both.
    """
    total = np.logaddexp.reduce
    # Sums over the other variants, since subtracting the shared term from the product would cancel to nothing.
    before, after = (np.logaddexp.accumulate(np.append(-np.inf, side[:-1])) for side in (second, second[::-1]))
    distinct = total(first + np.logaddexp(before, after[::-1]))
    p1, p2, p12 = np.log(priors)
    weights = np.array([0, p1 + total(first), p2 + total(second), p1 + p2 + distinct, p12 + total(first + second)])
    return np.exp(weights - total(weights))


def trait_sd(se: np.ndarray, frequency: np.ndarray, n: np.ndarray) -> float:
    """From se² ≈ sd² / (2 f (1 - f) n), which holds for variants that explain little. NaN without such figures."""
    variances = se**2 * 2 * frequency * (1 - frequency) * n
    variances = variances[variances > 0]
    return float(np.sqrt(np.median(variances))) if len(variances) else np.nan
