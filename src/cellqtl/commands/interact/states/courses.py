"""Each gene's mean course along a cell state, by Poisson regression with an intercept for each group of cells."""

import numpy as np

_RIDGE = 2.0
"""The precision of a normal prior on each coefficient. It steadies sparse genes and nearly collinear columns."""
_MOST_STEPS = 30
_CLOSE_ENOUGH = 0.05
"""A fit ends when the next step would gain about half as much log likelihood."""
LARGEST_LOG_RATE = 20


class CourseFitter:
    """Fits log mean = log depth + the group's intercept + basis x coefficients, to many genes of the same cells.

    The intercepts are profiled out, so a gene's counts matter only through a few sums.

    Parameters
    ----------
    basis : (cells, columns)
    depths : (cells,)
    group_sizes : (groups,)
        The cells come group by group. No group is empty.
    """

    def __init__(self, basis: np.ndarray, depths: np.ndarray, group_sizes: np.ndarray) -> None:
        self._sizes, self._starts = group_sizes, np.cumsum(group_sizes) - group_sizes
        group_means = np.add.reduceat(basis * depths[:, None], self._starts)
        group_means /= np.add.reduceat(depths, self._starts)[:, None]
        self.basis = (basis - group_means.repeat(group_sizes, axis=0)).astype(np.float32)
        """The columns less their groups' means, which changes only the intercepts."""
        self._depths = (depths / depths.mean()).astype(np.float32)
        self._upper = np.triu_indices(basis.shape[1])
        self._column_products = self.basis[:, self._upper[0]] * self.basis[:, self._upper[1]]

    def fit(self, totals: np.ndarray, basis_sums: np.ndarray) -> np.ndarray:
        """The coefficients, genes x columns, by Newton's method.

        Parameters
        ----------
        totals : (genes, groups)
            The summed counts.
        basis_sums : (genes, columns)
            The counts times `basis`.
        """
        coefficients, unfinished = np.zeros(basis_sums.shape), np.arange(len(totals))
        for _ in range(_MOST_STEPS):
            expected, information = self._moments(coefficients[unfinished], totals[unfinished])
            scores = basis_sums[unfinished] - expected - _RIDGE * coefficients[unfinished]
            steps = np.linalg.solve(information, scores[..., None])[..., 0]
            coefficients[unfinished] += steps / np.linalg.norm(steps, axis=1, keepdims=True).clip(min=1)
            unfinished = unfinished[(steps * scores).sum(axis=1) > _CLOSE_ENOUGH]
            if not len(unfinished):
                break
        return coefficients

    def _moments(self, coefficients: np.ndarray, totals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The expected `basis_sums`, and an upper bound on the information, which is cheap and keeps the steps safe."""
        means = relative_means(coefficients.astype(np.float32) @ self.basis.T)
        means *= self._depths
        means *= (totals / np.add.reduceat(means, self._starts, axis=1)).astype(np.float32).repeat(self._sizes, axis=1)
        expected, n_columns = (means @ self.basis).astype(np.float64), self.basis.shape[1]
        information = np.empty((len(means), n_columns, n_columns))
        rows, columns = self._upper
        information[:, rows, columns] = information[:, columns, rows] = means @ self._column_products
        information -= expected[:, :, None] * expected[:, None] / totals.sum(axis=1).clip(min=1)[:, None, None]
        return expected, information + _RIDGE * np.eye(n_columns)


def relative_means(log_rates: np.ndarray) -> np.ndarray:
    """Exponentiate in place, within bounds that keep sums of single precision finite."""
    return np.exp(log_rates.clip(-LARGEST_LOG_RATE, LARGEST_LOG_RATE, out=log_rates), out=log_rates)
