"""The zero-inflated negative binomial's log-likelihood with its first two derivatives, from sums over cells.

With x = genotype - 1: ln mu = MEAN + MEAN_SLOPE x, logit pi = ZEROS + ZEROS_SLOPE x and ln theta = LOG_SIZE.
The cells of one genotype class enter by three sums: the cells with a zero, the cells with a count, and the total count.
The only term that needs more is the same for every variant, and comes from the histogram of all cells' counts.
"""

import math

import numpy as np

from cellqtl.jit import kernel

MEAN, MEAN_SLOPE, ZEROS, ZEROS_SLOPE, LOG_SIZE = range(5)
N_PARAMETERS = 5
_STIRLING_FROM = 32
"""From this count on, three terms of Stirling's series are good to 1e-13."""


@kernel
def _stirling(count: float, size: float) -> tuple[float, float, float]:
    """ln Gamma(size + count) - count ln size, up to a term free of the count, and its derivatives in ln size."""
    inverse = 1 / (size + count)
    log_ratio, share, rest, square = math.log1p(count / size), count * inverse, size * inverse, inverse * inverse
    series = inverse * (1 / 12 - square * (1 / 360 - square / 1260))
    slope = -rest * inverse * (1 / 12 - square * (1 / 120 - square / 252))
    curve = rest * rest * inverse * (1 / 6 - square * (1 / 30 - square / 42))
    return (
        (size + count - 0.5) * log_ratio - count + series,
        size * log_ratio - count + share / 2 + slope,
        size * (log_ratio - share) - share * rest / 2 + slope + curve,
    )


@kernel
def _rising_terms(values: np.ndarray, cells: np.ndarray, size: float) -> tuple[float, float, float]:
    """The sum over cells and over j < y of ln(1 + j / size), and its first two derivatives in ln size.

    `cells[k]` cells have the count y = `values[k]`, and the values ascend. Unlike a difference of ln Gammas, this form
    keeps its digits in the Poisson limit.
    """
    total = total_slope = total_curve = term = slope = curve = 0.0
    j = 1
    start = _stirling(float(_STIRLING_FROM), size) if values[-1] > _STIRLING_FROM else (0.0, 0.0, 0.0)
    for index, value in enumerate(values):
        while j < min(value, _STIRLING_FROM):
            share = j / (size + j)
            term += math.log1p(j / size)
            slope -= share
            curve += share * (1 - share)
            j += 1
        end = _stirling(float(value), size) if value > _STIRLING_FROM else start
        total += cells[index] * (term + (end[0] - start[0]))
        total_slope += cells[index] * (slope + (end[1] - start[1]))
        total_curve += cells[index] * (curve + (end[2] - start[2]))
    return total, total_slope, total_curve


@kernel
def _softplus(x: float) -> tuple[float, float, float]:
    """ln(1 + e^x), its slope, and one minus its slope."""
    small = math.exp(-abs(x))
    if x > 0:
        return x + math.log1p(small), 1 / (1 + small), small / (1 + small)
    return math.log1p(small), small / (1 + small), 1 / (1 + small)


@kernel
def log_likelihood(
    point: np.ndarray,
    class_sums: np.ndarray,
    values: np.ndarray,
    cells: np.ndarray,
    gradient: np.ndarray,
    information: np.ndarray,
) -> float:
    """The log-likelihood of one variant's model at one point, with its derivatives.

    Parameters
    ----------
    point : (5,)
        The parameters, in the order of MEAN to LOG_SIZE.
    class_sums : (3, 3)
        For each genotype: the cells with a zero, the cells with a count, and the total count.
    values, cells : (distinct counts,)
        The histogram of all cells' counts, ascending.
    gradient : (5,)
        Filled in.
    information : (5, 5)
        Its lower triangle is filled in with the observed information.

    Returns
    -------
    The log-likelihood, without the constant -ln y!.
    """
    size = math.exp(point[LOG_SIZE])
    gradient[:] = 0
    information[:] = 0
    total, gradient[LOG_SIZE], curve = _rising_terms(values, cells, size)
    information[LOG_SIZE, LOG_SIZE] = -curve
    for genotype in range(3):
        zeros, positives, count = class_sums[genotype, 0], class_sums[genotype, 1], class_sums[genotype, 2]
        if zeros + positives == 0:
            continue
        x = genotype - 1.0
        log_mean = point[MEAN] + point[MEAN_SLOPE] * x
        log_odds = point[ZEROS] + point[ZEROS_SLOPE] * x
        log_ratio, share, rest = _softplus(log_mean - point[LOG_SIZE])
        log_normaliser, inflation, _ = _softplus(log_odds)
        # The negative binomial's log chance of a zero, and its derivatives in ln mu (m) and ln theta (t).
        log_zero = -size * log_ratio
        zero_m, zero_t = -size * share, size * (share - log_ratio)
        zero_mm, zero_mt, zero_tt = zero_m * rest, zero_m * share, zero_t + size * share * share
        # Given a zero, `p_inflated` is the chance that it comes from the inflation.
        log_mixture, p_inflated, p_sampled = _softplus(log_odds - log_zero)
        log_either = log_zero + log_mixture if p_inflated < 0.5 else log_odds - math.log(p_inflated)
        n_cells, n_sampled = zeros + positives, positives + zeros * p_sampled
        # The information that is lost by not knowing where each zero comes from is proportional to this.
        mixing = zeros * p_inflated * p_sampled
        count_term = count * share * rest
        total += zeros * log_either + positives * log_zero + count * (log_mean - log_ratio) - n_cells * log_normaliser
        gradient[LOG_SIZE] += n_sampled * zero_t + count * share
        information[LOG_SIZE, LOG_SIZE] += count_term - n_sampled * zero_tt - mixing * zero_t * zero_t
        mean_mean = count_term - n_sampled * zero_mm - mixing * zero_m * zero_m
        mean_size = -count_term - n_sampled * zero_mt - mixing * zero_m * zero_t
        odds_odds = n_cells * inflation * (1 - inflation) - mixing
        for row in range(2):  # the intercept, then the slope
            row_term = x if row else 1.0
            gradient[MEAN + row] += row_term * (n_sampled * zero_m + count * rest)
            gradient[ZEROS + row] += row_term * (zeros * p_inflated - n_cells * inflation)
            information[LOG_SIZE, MEAN + row] += row_term * mean_size
            information[LOG_SIZE, ZEROS + row] += row_term * mixing * zero_t
            for column in range(2):
                product = row_term * (x if column else 1.0)
                information[MEAN + row, MEAN + column] += product * mean_mean
                information[ZEROS + row, ZEROS + column] += product * odds_odds
                information[ZEROS + row, MEAN + column] += product * mixing * zero_m
    return total
