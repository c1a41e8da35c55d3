"""Whether two signals have one causal variant (Giambartolomei et al. 2014), from their Bayes factors."""

import numpy as np


def hypotheses(first: np.ndarray, second: np.ndarray, priors: tuple[float, float, float]) -> np.ndarray:
    """The posterior probabilities of coloc's five hypotheses (Giambartolomei et al. 2014).

    Parameters
    ----------
    first, second : (variants,)
        The two traits' natural log Bayes factors at the same variants.
    priors
        p1, p2 and p12: a variant's chances of being causal for the first trait alone, the second alone, and both.

    Returns
    -------
    (5,) probabilities of H0, no causal variant; H1, one for the first trait; H2, one for the second; H3, two distinct
    ones; and H4, one that is shared.
    """
    log_sum = np.logaddexp.reduce
    # H3 sums over the other variants directly, since subtracting the shared term from the product could cancel to 0.
    before, after = (np.logaddexp.accumulate(np.append(-np.inf, side[:-1])) for side in (second, second[::-1]))
    distinct, shared = log_sum(first + np.logaddexp(before, after[::-1])), log_sum(first + second)
    p1, p2, p12 = np.log(priors)
    log_weights = np.array([0, p1 + log_sum(first), p2 + log_sum(second), p1 + p2 + distinct, p12 + shared])
    return np.exp(log_weights - log_sum(log_weights))


def trait_sd(se: np.ndarray, frequency: np.ndarray, n: np.ndarray) -> float:
    """Estimate a quantitative trait's standard deviation from its summary statistics.

    For a variant that explains little, se^2 is about sd^2 / (2 f (1 - f) n).

    Parameters
    ----------
    se, frequency, n : (variants,)
        Standard errors, allele frequencies and sample sizes, NaN where unknown.

    Returns
    -------
    The root of the median sd^2 over variants, or NaN if no variant has all three figures.
    """
    variances = se**2 * 2 * frequency * (1 - frequency) * n
    variances = variances[variances > 0]
    return float(np.sqrt(np.median(variances))) if len(variances) else np.nan
