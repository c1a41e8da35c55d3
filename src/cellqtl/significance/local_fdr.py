"""Storey's local false discovery rate, with the defaults of R's qvalue::lfdr."""

import logging

import numpy as np
from scipy.special import ndtri

from cellqtl.significance.fdr import check_p_values, q_values, storey_pi0

logger = logging.getLogger(__name__)

_EPS = 1e-8
_WIDENING = 1.5  # the density's bandwidth, over that of Silverman's rule
# Probits are rounded to this many levels, 1e-5 apart. All that follows needs only each level's count.
_LEVELS = np.linspace(ndtri(_EPS), -ndtri(_EPS), 2**20 + 1)
_CHUNK = 2**20
_GRID = 512
_KNOTS = 119  # as many as R's smooth.spline takes for 512 points


def local_fdr(p: np.ndarray) -> np.ndarray:
    """Each test's probability of being null: pi0 times the normal density of probit(p), over its estimated density.

    Where too few p-values support pi0, it is 1, and no result is below Benjamini-Hochberg's q. Otherwise a few close
    p-values would make a peak of density wherever they lie.

    Parameters
    ----------
    p : (tests,)
        A NaN stays NaN and does not count as a test.

    Returns
    -------
    (tests,): rates that are at most 1, and never fall as p grows.
    """
    p = np.asarray(p, dtype=np.float64)
    result = np.full(p.shape, np.nan)
    tested = ~np.isnan(p)
    p = p.ravel() if tested.all() else p[tested]
    if not len(p):
        return result
    check_p_values(p)

    pi0, doubt = storey_pi0(np.sort(p), None)
    levels = np.concatenate([_level(p[start : start + _CHUNK]) for start in range(0, len(p), _CHUNK)])
    counts = np.bincount(levels)
    occupied = np.flatnonzero(counts)
    z = _LEVELS[occupied]
    by_level = np.zeros(len(counts))
    by_level[occupied] = np.maximum.accumulate(np.minimum(pi0 * _normal(z) / _density(z, counts[occupied]), 1))
    rates = by_level[levels]
    if doubt:
        logger.warning("The share of null tests cannot be estimated (%s), so the local FDR takes it as 1.", doubt)
        rates = np.maximum(rates, q_values(p, method="bh").q)
    result[tested] = rates
    return result


def _level(p: np.ndarray) -> np.ndarray:
    """The number of the level nearest to each p-value's probit."""
    z = ndtri(p.clip(_EPS, 1 - _EPS))
    return np.rint((z - _LEVELS[0]) * ((len(_LEVELS) - 1) / (_LEVELS[-1] - _LEVELS[0]))).astype(np.int32)


def _normal(z: np.ndarray) -> np.ndarray:
    return np.exp(-z * z / 2) / np.sqrt(2 * np.pi)


def _density(z: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """A Gaussian kernel estimate on a grid, read at the ascending `z` through a smoothing spline."""
    width = _WIDENING * _silverman(z, counts)
    bins, step = np.linspace(z[0] - 7 * width, z[-1] + 7 * width, _GRID, retstep=True)
    share, left = np.modf((z - bins[0]) / step)
    left = left.astype(np.int64)
    mass = np.bincount(left, counts * (1 - share), _GRID) + np.bincount(left + 1, counts * share, _GRID)
    # Before version 4.4, R's density() shortens distances by this factor, and published results carry it.
    distances = (bins[:, None] - bins) * (2 * _GRID - 2) / (2 * _GRID - 1)
    grid = np.linspace(z[0] - 3 * width, z[-1] + 3 * width, _GRID)
    heights = np.interp(grid, bins, _normal(distances / width) @ mass / (width * counts.sum()))
    # Beside a sharp peak the spline can swing through zero, and one rate of 1 there would pass to every larger p.
    return np.maximum(_smooth(heights, (z - grid[0]) / (grid[1] - grid[0])), np.interp(z, grid, heights) / 2)


def _silverman(z: np.ndarray, counts: np.ndarray) -> float:
    """The bandwidth by Silverman's rule of thumb. If all values are equal, a standard deviation of 1 is assumed."""
    n = int(counts.sum())
    if len(z) == 1:
        return 0.9 * n**-0.2
    deviation = np.sqrt(counts @ (z - counts @ z / n) ** 2 / (n - 1))
    share, rank = np.modf((n - 1) * np.array([0.25, 0.75]))
    below, above = z[np.searchsorted(np.cumsum(counts), [rank, rank + 1], side="right")]
    lower, upper = below + share * (above - below)
    return 0.9 * (min(deviation, (upper - lower) / 1.34) or deviation) * n**-0.2


def _smooth(heights: np.ndarray, at: np.ndarray) -> np.ndarray:
    """A penalised cubic spline through heights at 0, 1, 2, .., with the penalty of least generalised CV error."""
    from scipy.interpolate import BSpline

    n = len(heights)
    inner = np.floor(np.linspace(0, n - 1, _KNOTS))
    knots = np.pad(inner, 3, mode="edge")
    basis = BSpline(knots, np.eye(_KNOTS + 2), 3)
    design = basis(np.arange(n))
    # Second derivatives are linear between knots, so two Gauss points integrate their products exactly.
    gaps = np.diff(inner)
    points = inner[:-1] + gaps * (0.5 + np.array([[-0.5], [0.5]]) / np.sqrt(3))
    curvatures = basis(points.ravel(), nu=2) * np.sqrt(np.tile(gaps / 2, 2))[:, None]
    # In these components the fit and the penalty are both diagonal, so that every penalty costs one product.
    whiten = np.linalg.inv(np.linalg.qr(design, mode="r"))
    _, singular, rotation = np.linalg.svd(curvatures @ whiten, full_matrices=False)
    to_coefficients = whiten @ rotation.T
    components = design @ to_coefficients
    kept = 1 / (1 + np.logspace(-8, 8, 321)[:, None] * singular**2)
    fits = kept * (heights @ components)
    errors = np.square(heights - fits @ components.T).sum(axis=1) / (n - kept.sum(axis=1)) ** 2
    return BSpline(knots, to_coefficients @ fits[errors.argmin()], 3)(at)
