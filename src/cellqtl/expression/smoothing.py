"""Kernel smoothing of the genes' parameters along their mean expression."""

import math

import numpy as np

_QUARTILE = 0.6744897501960817  # the upper quartile of the standard normal distribution
_REACH = 4  # the kernel is 0 beyond this many standard deviations
_N_BINS = 1000
_BATCH = 256


def sheather_jones(x: np.ndarray) -> float:
    """The "solve the equation" bandwidth of Sheather and Jones (1991), from binned distances. 1 if `x` is constant."""
    if np.ptp(x) < 1e-9:
        return 1.0
    n = len(x)
    robust_sd = np.ptp(np.quantile(x, [0.25, 0.75])) / (2 * _QUARTILE)
    scale = min(x.std(ddof=1), robust_sd if robust_sd > 1e-9 else np.inf)
    frequencies, edges = np.histogram(x, _N_BINS)
    pairs = np.correlate(frequencies, frequencies, "full")
    distances = (edges[1] - edges[0]) * np.arange(1 - _N_BINS, _N_BINS)

    def roughness(order: int, width: float) -> float:
        """The integrated square of the density's derivative of this order."""
        z = distances / width
        derivative = np.polynomial.HermiteE.basis(2 * order)(z) * np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)
        return abs((pairs * derivative).sum()) / (n * (n - 1) * width ** (2 * order + 1))

    pilot = 1.357 * (roughness(2, 1.24 * scale * n ** (-1 / 7)) / roughness(3, 1.23 * scale * n ** (-1 / 9))) ** (1 / 7)
    low, high = 0.01 * scale * n**-0.2, 10 * scale * n**-0.2
    for _ in range(30):
        width = math.sqrt(low * high)
        implied = (2 * math.sqrt(math.pi) * n * roughness(2, pilot * width ** (5 / 7))) ** -0.2
        low, high = (width, high) if implied > width else (low, width)
    return width


def smooth(x: np.ndarray, y: np.ndarray, at: np.ndarray, *, bandwidth: float) -> np.ndarray:
    """Nadaraya-Watson regression of the columns of `y` (points x columns) on `x`, evaluated at `at`.

    The kernel is normal, with its quartiles half a bandwidth apart. The curve is flat beyond the ends of `x`, and
    across a wide gap it takes the nearest point.
    """
    points, point_of = np.unique(np.clip(at, x.min(), x.max()), return_inverse=True)
    fitted = np.empty((len(points), y.shape[1]))
    for start in range(0, len(points), _BATCH):
        squares = ((points[start : start + _BATCH, None] - x) * (4 * _QUARTILE / bandwidth)) ** 2
        nearest = squares.min(axis=1, keepdims=True)
        weights = np.where(squares <= np.maximum(nearest, _REACH**2), np.exp((nearest - squares) / 2), 0)
        fitted[start : start + _BATCH] = weights @ y / weights.sum(axis=1, keepdims=True)
    return fitted[point_of]


def local_outliers(x: np.ndarray, y: np.ndarray, *, limit: float) -> np.ndarray:
    """Whether each row of `y` has a value over `limit` robust standard deviations from the median in its bin of `x`.

    That must hold in two sets of bins, half a bin apart, so that lying at a bin's edge is not enough.
    """
    position = (x - x.min()) / max(np.ptp(x) * sheather_jones(x) / 2, 1e-9)
    outlying = np.ones(y.shape, bool)
    for bins in (np.floor(position), np.floor(position + 0.5)):
        for label in np.unique(bins):
            members = bins == label
            deviations = np.abs(y[members] - np.median(y[members], axis=0))
            outlying[members] &= deviations > limit * (np.median(deviations, axis=0) / _QUARTILE + 1e-15)
    return np.asarray(outlying.any(axis=1))


def evenly_spread(x: np.ndarray, n_wanted: int) -> np.ndarray:
    """About `n_wanted` positions in `x`, which favour its sparse regions.

    Each has the chance that it would have in draws without replacement weighted by 1 / density. In place of drawing,
    a point is taken whenever the chances, in the order of `x`, add up to another whole number.
    """
    if len(x) <= n_wanted:
        return np.arange(len(x))
    order = np.argsort(x, kind="stable")
    frequencies, edges = np.histogram(x, 512)
    centres = (edges[1:] + edges[:-1]) / 2
    width = max(1.06 * x.std() * len(x) ** -0.2, edges[1] - edges[0])
    density = np.interp(x[order], centres, np.exp(-(((centres[:, None] - centres) / width) ** 2) / 2) @ frequencies)
    rate = 0.0
    for _ in range(50):  # Newton's method, which rises steadily to the rate at which the chances sum to `n_wanted`
        missed = np.exp(-rate / density)
        rate += (n_wanted - (1 - missed).sum()) / (missed / density).sum()
    return order[np.diff(np.floor(np.cumsum(1 - missed) + 0.5), prepend=0) > 0]
