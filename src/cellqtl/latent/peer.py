"""PEER (Stegle et al. 2010): variational Bayesian factor analysis with known covariates.

    y_gn ~ N(w_g . x_n, 1 / tau_g),   w_gk ~ N(0, 1 / alpha_k),   x_n ~ N([known_n, 0], 1 / Lambda)

for gene g, sample n and column k, with gamma priors on tau and alpha. A known covariate is a column of x with a tight
prior about its given value. The priors, the start, the order of updates and the stopping rule are those of the
original program.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from cellqtl.latent.pca import principal_components

_ALPHA_PRIOR, _TAU_PRIOR = (0.001, 0.1), (0.1, 10.0)  # shape and rate
_KNOWN_PRECISION = 100.0
_OBSERVATION_VARIANCE = 0.01
_BOUND_TOLERANCE, _RESIDUAL_TOLERANCE = 1e-3, 1e-8
MOST_ITERATIONS = 2000


@dataclass(frozen=True)
class Iteration:
    """The two figures that the stopping rule watches."""

    bound: float
    """The variational bound, less the constant that the original leaves out."""
    residual_variance: float


class Peer:
    """A PEER model at its starting point, which is the principal components. Call `fit`.

    Parameters
    ----------
    values : (genes, samples)
        Used as they are, neither centred nor scaled.
    n_factors
        The number of hidden factors.
    known : (samples, covariates), optional

    Attributes
    ----------
    X : (samples, columns)
    W : (genes, columns)
    alpha : (columns,)
        Posterior means. The known covariates are the first columns, and the factors follow.
    tau : (genes,)
        Each gene's noise precision.
    Sx : (columns, columns)
        The posterior mean of X'X.
    """

    def __init__(self, values: np.ndarray, n_factors: int, *, known: np.ndarray | None = None) -> None:
        n_genes, n_samples = values.shape
        self.Y = np.ascontiguousarray(values, np.float64)
        self.known = np.empty((n_samples, 0)) if known is None else known
        self.n_known = self.known.shape[1]
        self.Lambda = np.append(np.full(self.n_known, _KNOWN_PRECISION), np.ones(n_factors))
        self.squares = np.einsum("gn,gn->g", self.Y, self.Y)

        effects = self.Y @ np.linalg.pinv(self.known).T
        residuals = self.Y - effects @ self.known.T
        components = principal_components(residuals, n_factors, centre=False)[0]
        hidden = np.zeros((n_samples, n_factors))  # those beyond the matrix's rank start dead, and stay so
        hidden[:, : components.shape[1]] = components / np.linalg.norm(components, axis=0)
        self.X = np.column_stack([self.known, hidden])
        self.W = np.column_stack([effects, residuals @ hidden])
        self.Sx, self.YX = self.X.T @ self.X, self.Y @ self.X
        self.alpha = (_ALPHA_PRIOR[0] + n_genes / 2) / (_ALPHA_PRIOR[1] + np.square(self.W).sum(axis=0) / 2)
        self.tau = np.full(n_genes, 0.01)
        self.trace: list[Iteration] = []

    @property
    def factors(self) -> np.ndarray:
        """The hidden factors, samples x factors."""
        return self.X[:, self.n_known :]

    @property
    def relevance(self) -> np.ndarray:
        """The variance of each factor's weights, 1 / alpha."""
        return 1 / self.alpha[self.n_known :]

    @property
    def converged(self) -> bool:
        """Whether the last iteration hardly changed the bound or the residual variance."""
        if len(self.trace) < 2:
            return False
        before, now = self.trace[-2:]
        bound_is_steady = abs(now.bound - before.bound) < _BOUND_TOLERANCE
        return bound_is_steady or abs(now.residual_variance - before.residual_variance) < _RESIDUAL_TOLERANCE

    def fit(self) -> "Peer":
        """Iterate until convergence, or `MOST_ITERATIONS` times."""
        while not self.converged and len(self.trace) < MOST_ITERATIONS:
            self.iterate()
        return self

    def iterate(self) -> None:
        """Update weights, relevance, factors and noise in turn, with two passes over the data."""
        G, N = self.Y.shape
        tau = self.tau[:, None]

        # One decomposition gives every gene's covariance: (diag(alpha) + tau_g Sx)^-1 = T diag(shrink_g) T'.
        scale = self.alpha**-0.5
        s, Q = np.linalg.eigh(self.Sx * scale * scale[:, None])
        T = Q * scale[:, None]
        shrink = 1 / (1 + tau * np.maximum(s, 0))
        W = self.W = (self.YX @ T * shrink * tau) @ T.T
        log_det_weights = np.log(shrink).sum() - G * np.log(self.alpha).sum()

        WW = W.T @ W
        self.alpha, alpha_bound = _precisions(_ALPHA_PRIOR, G, np.square(T) @ shrink.sum(axis=0) + WW.diagonal())

        # Vx is the posterior covariance of a sample's row of X, which is the same for all samples.
        weighted = W * tau
        Vx = np.linalg.inv((T * (self.tau @ shrink)) @ T.T + weighted.T @ W + np.diag(self.Lambda))
        natural_mean = (weighted.T @ self.Y).T
        natural_mean[:, : self.n_known] += _KNOWN_PRECISION * self.known
        X = self.X = np.column_stack([self.known, natural_mean @ Vx[:, self.n_known :]])
        XX = X.T @ X
        self.Sx, self.YX = N * Vx + XX, self.Y @ X
        prior_squares = N * self.Lambda @ Vx.diagonal() + XX.diagonal()[self.n_known :].sum()
        factor_bound = (N * (np.log(self.Lambda).sum() + len(Vx) + np.linalg.slogdet(Vx)[1]) - prior_squares) / 2

        unexplained = self.squares - 2 * np.einsum("gk,gk->g", self.YX, W)
        errors = unexplained + np.einsum("gk,gk->g", W @ self.Sx, W) + shrink @ (self.Sx @ T * T).sum(axis=0)
        self.tau, tau_bound = _precisions(_TAU_PRIOR, N, np.maximum(errors, 0) + _OBSERVATION_VARIANCE * N)

        bound = tau_bound + alpha_bound + factor_bound + (log_det_weights - N * G * np.log(2 * np.pi)) / 2
        self.trace.append(Iteration(float(bound), float(unexplained.sum() + (XX * WW).sum()) / (N * G)))


def _precisions(prior: tuple[float, float], n: int, squares: np.ndarray) -> tuple[np.ndarray, float]:
    """Posterior means of precisions, each of `n` normals with this sum of squares; and their terms of the bound.

    Just after the update, the expected log likelihood less the divergence from the prior is a ratio of normalisers.
    """
    prior_shape, prior_rate = prior
    shape, rates = prior_shape + n / 2, prior_rate + squares / 2
    constant = prior_shape * np.log(prior_rate) - special.gammaln(prior_shape) + special.gammaln(shape)
    return shape / rates, len(rates) * constant - shape * np.log(rates).sum()
