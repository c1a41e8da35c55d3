"""Liley and Wallace's conditional FDR: a p-value and an independent guide become one v-value, which acts as a p-value.

P-values are handled as two-sided z-scores. Each fold's contours of equal conditional FDR are learnt from the other
folds, and a gene's v-value is the null probability of the region within its contour.

The contours are drawn on a grid. Its points are z-scores of our p-value, and its rows are z-scores of the guide. A
row's curve is the conditional FDR along the points, among the genes whose guide is at least as strong as the row.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from cellqtl.jit import kernel

NULL_LIKE = 0.5
"""Genes with a p-value above this stand for those without an eQTL."""
_SMALLEST_P = 1e-300
_P_STEPS, _GUIDE_STEPS = 5000, 1000
_TILT = 1e-5
"""Makes each curve strictly decreasing. It also keeps the strongest genes' v-values from falling much below 1e-6."""


@dataclass(frozen=True)
class NullGuide:
    """The guide's z-score for genes without an eQTL: share * N(0, 1) + (1 - share) * N(0, sigma^2)."""

    share: float = 1.0
    sigma: float = 1.0

    def density(self, z: np.ndarray) -> np.ndarray:
        """The density of the absolute z-score."""
        wide = np.exp(-((z / self.sigma) ** 2) / 2) / self.sigma
        return (self.share * np.exp(-(z**2) / 2) + (1 - self.share) * wide) * np.sqrt(2 / np.pi)

    def tail(self, z: float) -> float:
        """The chance that the absolute z-score exceeds z."""
        return self.share * p_of_z(z) + (1 - self.share) * p_of_z(z / self.sigma)


def z_of_p(p: np.ndarray) -> np.ndarray:
    """The absolute z-scores of two-sided p-values."""
    return np.abs(special.ndtri(np.clip(p, _SMALLEST_P, 1) / 2))


def p_of_z(z: np.ndarray | float) -> np.ndarray:
    """The two-sided p-values of absolute z-scores."""
    return special.erfc(z / np.sqrt(2))


def on_rows(guides: np.ndarray) -> np.ndarray:
    """Round guides of 1e-20 or more onto the grid's rows. Between two rows, many tied genes would count only half."""
    step = 10 / _GUIDE_STEPS
    return p_of_z(z_of_p(guides) // step * step + 1e-9)


def fit_null_guide(guides: np.ndarray) -> NullGuide:
    """Fit the guide's null distribution by maximum likelihood, to the guides of genes whose p exceeds `NULL_LIKE`."""
    from scipy import optimize  # slow to import, and few runs need it

    z = z_of_p(guides)

    def negative_log_likelihood(parameters: np.ndarray) -> float:
        return -np.log(np.maximum(NullGuide(*parameters).density(z), _SMALLEST_P)).sum()

    fit = optimize.minimize(
        negative_log_likelihood,
        (0.5, 1.5),
        method="Nelder-Mead",
        bounds=[(1e-5, 1 - 1e-5), (1, 100)],
        options={"xatol": 1e-7, "fatol": 1e-9},
    )
    return NullGuide(*fit.x)


def v_values(p: np.ndarray, guides: np.ndarray, folds: np.ndarray, null: NullGuide) -> np.ndarray:
    """Combine each gene's p-value with a guide, into a value that is uniform for a gene without an eQTL.

    Parameters
    ----------
    p : (genes,)
    guides : (genes,)
        P-values from elsewhere. For a gene without an eQTL, they must be independent of `p`.
    folds : (genes,)
        At least two different labels. Genes whose tests are correlated need the same label.
    null
        The guides' distribution among genes without an eQTL.

    Returns
    -------
    (genes,): v-values, which any correction for p-values can take.
    """
    p, guides = np.clip(p, _SMALLEST_P, 1), np.clip(guides, _SMALLEST_P, 1)
    z_p, z_guide = z_of_p(p), z_of_p(guides)
    grid = np.linspace(0, max(10, z_p.max()), _P_STEPS)
    rows = np.arange(_GUIDE_STEPS) * max(10, z_guide.max()) / _GUIDE_STEPS
    row_guides = p_of_z(rows)
    # The probability of each row for the guide of a gene without an eQTL.
    weights = null.density(rows[:-1]) * rows[-2] / (_GUIDE_STEPS - 1)
    weights[-1] += null.tail(rows[-2])

    strongest_first = np.argsort(-z_guide, kind="stable")
    v = np.empty(len(p))
    for fold in np.unique(folds):
        inside = folds[strongest_first] == fold
        held_out, training = strongest_first[inside], strongest_first[~inside]
        null_shares = _null_shares(guides[training], p[training] > NULL_LIKE, row_guides)
        grid_cells, descending = np.searchsorted(grid, z_p[training]), -z_guide[training]
        sizes = np.searchsorted(descending, -z_guide[held_out], side="right")
        # A gene's contour is at its own conditional FDR. That is its p-value if no training gene has so strong a guide.
        conditional_fdr = _curve_at_genes(grid, p_of_z(grid), grid_cells, sizes, z_p[held_out])
        levels = (1 + 1e-6) * np.where(sizes > 0, conditional_fdr, p[held_out])
        adjusted = levels * np.interp(guides[held_out], row_guides[::-1], null_shares[::-1])

        row_sizes = np.searchsorted(descending, -rows[:-1])
        order = np.argsort(-adjusted)
        areas = _areas(grid, p_of_z(grid), grid_cells, row_sizes, null_shares, weights, adjusted[order])
        v[held_out[order]] = areas + levels[order] * weights[row_sizes == 0].sum()
    return v.clip(_SMALLEST_P, 1)


def _null_shares(guides: np.ndarray, null_like: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Up to a factor, the share of null genes among those whose guide is within each of the descending bounds."""
    expected = np.searchsorted(np.sort(guides[null_like]), bounds, side="right") * len(guides) / max(null_like.sum(), 1)
    return np.minimum.accumulate((1 + expected) / (1 + np.searchsorted(np.sort(guides), bounds, side="right")))


@kernel
def _fill_curve(curve: np.ndarray, grid: np.ndarray, tails: np.ndarray, histogram: np.ndarray, size: int) -> None:
    """The conditional FDR along the grid: p over the share of genes with so small a p, made to decrease.

    Parameters
    ----------
    curve : (first points of the grid,)
        Filled in.
    grid, tails : (points,)
        The z-scores, and their p-values.
    histogram : (points,)
        `histogram[k]` of the `size` genes exceed exactly k points of the grid.
    """
    beyond, lowest = size, np.inf
    for k in range(len(curve)):
        beyond -= histogram[k]
        lowest = min(lowest, tails[k] * (size + 1) / (1 + beyond))
        curve[k] = lowest + _TILT * (grid[-1] - grid[k])


@kernel
def _curve_at_genes(
    grid: np.ndarray, tails: np.ndarray, grid_cells: np.ndarray, sizes: np.ndarray, z: np.ndarray
) -> np.ndarray:
    """Each held-out gene's conditional FDR, among the training genes whose guide is at least as strong as its own.

    Parameters
    ----------
    grid, tails : (points,)
        The z-scores, and their p-values.
    grid_cells : (training genes,)
        How many points each exceeds, with the strongest guide first.
    sizes, z : (held-out genes,)
        How many training genes count for each, ascending; and its own z-score.

    Returns
    -------
    (held-out genes,)
    """
    histogram, curve, heights, size = np.zeros(len(grid), np.int64), np.empty(len(grid)), np.empty(len(z)), 0
    for gene in range(len(z)):
        while size < sizes[gene]:
            histogram[grid_cells[size]] += 1
            size += 1
        k = min(int(z[gene] / grid[1]), len(grid) - 2)
        _fill_curve(curve[: k + 2], grid, tails, histogram, size)
        heights[gene] = curve[k] + (curve[k + 1] - curve[k]) * (z[gene] - grid[k]) / grid[1]
    return heights


@kernel
def _areas(
    grid: np.ndarray,
    tails: np.ndarray,
    grid_cells: np.ndarray,
    row_sizes: np.ndarray,
    null_shares: np.ndarray,
    weights: np.ndarray,
    levels: np.ndarray,
) -> np.ndarray:
    """The null probability of the region within each contour, over the rows that have training genes.

    Parameters
    ----------
    grid, tails, grid_cells
        As in `_curve_at_genes`.
    row_sizes, null_shares, weights : (rows,)
        Each row's number of training genes, their share of null genes, and the row's probability under the null.
    levels : (held-out genes,)
        The contours' conditional FDRs, descending.

    Returns
    -------
    (held-out genes,)
    """
    histogram, curve, areas, size = np.zeros(len(grid), np.int64), np.empty(len(grid)), np.zeros(len(levels)), 0
    for row in range(len(row_sizes) - 1, -1, -1):
        if row_sizes[row] == 0:
            continue
        if size < row_sizes[row]:
            for cell in grid_cells[size : row_sizes[row]]:
                histogram[cell] += 1
            size = row_sizes[row]
            _fill_curve(curve, grid, tails, histogram, size)
        k = 0
        for gene in range(len(levels)):
            level = levels[gene] / null_shares[row]
            while k < len(grid) - 2 and curve[k + 1] > level:
                k += 1
            share = min(max((curve[k] - level) / (curve[k] - curve[k + 1]), 0.0), 1.0)
            areas[gene] += weights[row] * math.erfc((grid[k] + share * grid[1]) / math.sqrt(2))
    return areas
