"""Each gene's variance components without a variant, and what the scan needs of that fit.

The likelihoods of all genes on a shared grid are matrix products, and the peak between grid points is interpolated.
There is no iterative optimiser, so a fit cannot fail to converge.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from math import ceil

import numpy as np
from numpy.polynomial import polynomial

from cellqtl.association.covariance import LOG_RATIOS, Basis, Design, genes_by_basis, mixed_kinship, sampling_shares
from cellqtl.association.low_rank import LowRankWeights
from cellqtl.association.tails.score_shape import is_normal

_INDEPENDENT_SHARES = (0.0, 0.1, 0.5, 0.9)
_GENES_FOR_SHARE = 500
_LEAST_GAIN = 3
"""The identity is mixed into the kinship only if that raises the genes' summed log likelihood by this much."""
_LEAST_LEFT_OF_DONOR = 0.05
_TIED = 1e-7
"""Rounding must not choose among fits whose log likelihoods are this close. The first, which is the simplest, wins."""
_STENCIL = np.arange(-5, 6)
"""The grid points around a peak that a polynomial is laid through."""
_TO_POLYNOMIAL = np.linalg.inv(np.vander(_STENCIL, increasing=True))


@dataclass(frozen=True)
class NullModel:
    """One gene's fit of y ~ N(X a, s2 V) without a variant, for N samples, D donors and C covariates.

    With P = V^-1 - V^-1 X (X' V^-1 X)^-1 X' V^-1, a variant's test needs only the donor scores r = Z' P y and the
    projection Pd = Z' P Z = R diag(weights) R' - B B'. The module `covariance` defines V, Z and R.

    `weights`, `whitener`, `effects` and the two tables depend on the basis's coordinates, and are for this package
    alone.
    """

    basis: Basis
    ratio: float
    """The donor effect's variance over that of the noise."""
    weights: np.ndarray
    """The inverse variances of the D rotated donor means."""
    whitener: np.ndarray
    """C x C: the inverse of the Cholesky factor of X' V^-1 X."""
    table: np.ndarray
    """D x (C + 1), all that genotypes are multiplied by: the covariates' loadings B, then the scores r."""
    rotated_table: np.ndarray
    """The table in the basis's coordinates: `table` is R times this."""
    effects: np.ndarray
    """The whitened covariates' effects. If the last few are left out, r gains their columns of B times these."""
    residual_sum_of_squares: float
    """y' P y."""
    normal: bool = False
    """Whether the phenotype and the scores are normal enough for the far tail of a t test."""

    @property
    def scores(self) -> np.ndarray:
        """The donor scores r = Z' P y, which sum to 0."""
        return self.table[:, -1]

    @property
    def residual_degrees_of_freedom(self) -> int:
        """The number of samples less that of covariates, without any variant."""
        n_samples, n_covariates = self.basis.design.covariates.shape
        return n_samples - n_covariates

    @property
    def noise_variances(self) -> np.ndarray:
        """Each sample's variance without the donor effect, on the scale on which that has the variance `ratio`."""
        return 1 / self.basis.precision

    def donor_information(self) -> np.ndarray:
        """About what each donor adds to a variant's information: the diagonal of Pd, were the donors unrelated."""
        loadings = self.table[:, :-1]
        weights = 1 / (1 / self.basis.donor_precision + self.ratio)
        return np.maximum(weights - np.einsum("ij,ij->i", loadings, loadings), _LEAST_LEFT_OF_DONOR * weights)

    def times_projection(self, by_donor: np.ndarray) -> np.ndarray:
        """Pd times a matrix with a row per donor."""
        loadings, weighted = self.table[:, :-1], self.weights[:, None] * self.basis.rotate(by_donor)
        return self.basis.to_donors(weighted) - loadings @ (loadings.T @ by_donor)

    def nested(self, n_covariates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The models with only the leading covariates, at this V, as two matrices of (C + 1) x `n_covariates`.

        The first has a 1 for each column of `table` that stays in B. `table` times the second gives the scores.
        """
        kept = np.arange(self.table.shape[1])[:, None] < n_covariates
        return kept.astype(np.float64), np.where(kept, 0, np.append(self.effects, 1)[:, None])

    def nested_scores(self, n_covariates: np.ndarray, column: int) -> np.ndarray:
        """The donor scores with only the first `n_covariates[column]` covariates, at this V."""
        return self.table @ self.nested(n_covariates)[1][:, column]

    @property
    def variance_shares(self) -> tuple[float, float, float]:
        """The shares of the donor effect, the sampling effect and the residual in an average sample's variance."""
        noise = 1 / (1 + self.ratio)
        return 1 - noise, noise * self.basis.sampling_share, noise * (1 - self.basis.sampling_share)


def fit_null_models(
    bases: Sequence[Basis],
    phenotypes: np.ndarray,
    *,
    restricted: bool,
    n_covariates: int | None = None,
    scatter: np.ndarray | None = None,
) -> list[NullModel]:
    """Fit each gene's mixed model y ~ N(X a, s2 V) without a variant, choosing V's sampling share and ratio.

    Parameters
    ----------
    bases
        The covariances to choose from, as `build_bases` gives them.
    phenotypes : (genes, samples)
    restricted
        Maximise the restricted likelihood (REML), and not the plain one.
    n_covariates : optional
        Choose V with only this many leading covariates. The models still have them all.
    scatter : (genes,), optional
        The sum of squares of the cells about their samples' means, which a model of cells needs.

    Returns
    -------
    A model for each gene.
    """
    if n_covariates is None:
        deciding, residuals = bases, _residuals(bases[0].design, phenotypes)
    else:
        deciding, residuals = [basis.leading(n_covariates) for basis in bases], phenotypes.T - phenotypes.mean(axis=1)
    splits = [basis.split(residuals) for basis in bases]
    grids = [
        _log_likelihoods(basis, *split, restricted=restricted, scatter=scatter)
        for basis, split in zip(deciding, splits, strict=True)
    ]
    # Each gene's candidate fits are every basis without a donor effect, and then every basis at its best ratio.
    ratios, log_likelihoods = np.zeros((len(bases), len(phenotypes))), np.stack([grid[0] for grid in grids])
    if len(grids[0]) > 1:
        multiples, peaks = (values.reshape(len(bases), -1) for values in _peak(np.hstack(grids)[1:]))
        ratios = np.vstack([ratios, np.array([[basis.ratios[1]] for basis in bases]) * multiples])
        log_likelihoods = np.vstack([log_likelihoods, peaks])
    chosen = _first_best(log_likelihoods)
    models = _null_models(
        (bases[basis], ratios[fit, gene], splits[basis][0][:, gene], splits[basis][1][:, gene])
        for gene, (fit, basis) in enumerate(zip(chosen, chosen % len(bases), strict=True))
    )
    scores = np.reshape([model.scores for model in models], (len(models), bases[0].design.n_donors))
    return [replace(model, normal=normal) for model, normal in zip(models, is_normal(phenotypes, scores), strict=True)]


def likeliest_model(bases: Sequence[Basis], phenotype: np.ndarray) -> NullModel:
    """The best REML fit of one phenotype (N,), among bases that have one ratio each."""
    splits = [basis.split(phenotype[:, None]) for basis in bases]
    grids = [_log_likelihoods(basis, *split, restricted=True) for basis, split in zip(bases, splits, strict=True)]
    best = int(_first_best(np.ravel(grids)))
    between, within = splits[best]
    return _null_models([(bases[best], bases[best].ratios[0], between[:, 0], within[:, 0])])[0]


def _first_best(log_likelihoods: np.ndarray) -> np.ndarray:
    """In each column, the first row that ties with the highest."""
    return np.argmax(log_likelihoods >= log_likelihoods.max(axis=0) - _TIED, axis=0)


def independent_share(design: Design, phenotypes: np.ndarray, *, apply: Callable[..., Iterable[float]] = map) -> float:
    """The share of the identity to mix into the kinship, for all genes of a cell type with repeated donors.

    Repeated samples share more than their donor's genes. Were the kinship alone to carry that, the difference between
    two donors whom it cannot tell apart, such as twins, would count as precisely measured and swamp every test.

    Parameters
    ----------
    design
        With the kinship as it was given.
    phenotypes : (genes, samples)
        Up to 500 evenly spaced genes decide, by their summed restricted likelihood.
    apply
        The built-in `map`, or a thread pool's.

    Returns
    -------
    0, 0.1, 0.5 or 0.9. It is 0 without a kinship or without repeated donors.
    """
    if (kinship := design.kinship) is None or len(design.donor_of_sample) == design.n_donors or len(phenotypes) == 0:
        return 0.0
    residuals = _residuals(design, phenotypes[:: ceil(len(phenotypes) / _GENES_FOR_SHARE)])
    sampling_share = np.median(sampling_shares(design.scaled_sampling))

    def log_likelihood(share: float) -> float:
        basis = Basis(replace(design, kinship=mixed_kinship(kinship, share)), sampling_share, rough=True)
        grid = _log_likelihoods(basis, *basis.split(residuals), restricted=True)
        return float(_peak(grid[1:])[1].sum())

    totals = list(apply(log_likelihood, _INDEPENDENT_SHARES))
    return _INDEPENDENT_SHARES[np.argmax(totals)] if max(totals) > totals[0] + _LEAST_GAIN else 0.0


def _residuals(design: Design, phenotypes: np.ndarray) -> np.ndarray:
    """Least-squares residuals, samples x genes. They give the same fit, and no large mean swamps their squares."""
    return phenotypes.T - design.covariates @ (design.covariates.T @ phenotypes.T)


def _log_likelihoods(
    basis: Basis, between: np.ndarray, within: np.ndarray, *, restricted: bool, scatter: np.ndarray | None = None
) -> np.ndarray:
    """The log likelihoods of `Basis.split` phenotypes, ratios x genes, with a and s2 profiled out; up to a constant."""
    n_samples, n_covariates = basis.design.covariates.shape
    explained = basis.whiteners @ (basis.crossed(between) + basis.covariates_within.T @ within)
    sum_of_squares = basis.weights @ between**2 + (within**2).sum(axis=0) - (explained**2).sum(axis=1)
    log_det, degrees_of_freedom = basis.log_det_covariance, n_samples
    if restricted:
        log_det, degrees_of_freedom = log_det + basis.log_det_gram, n_samples - n_covariates
    if (n_cells := basis.design.n_cells) is not None:
        # The cells' contrasts within their samples are further observations, each with a cell's variance.
        assert scatter is not None and basis.design.sampling_variance is not None
        cell_variance = basis.sampling_share / basis.design.sampling_variance.mean()
        sum_of_squares += scatter / cell_variance
        log_det = log_det + (n_cells - n_samples) * np.log(cell_variance)
        degrees_of_freedom += n_cells - n_samples
    return -0.5 * (degrees_of_freedom * np.log(sum_of_squares) + log_det[:, None])


def _peak(log_likelihoods: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's best ratio as a multiple of the grid's first, and the log likelihood there, by interpolation."""
    last, genes = len(log_likelihoods) - 1, np.arange(log_likelihoods.shape[1])
    highest = log_likelihoods.argmax(axis=0)
    centre = highest.clip(_STENCIL[-1], last - _STENCIL[-1])
    curve = _TO_POLYNOMIAL @ log_likelihoods[centre + _STENCIL[:, None], genes]
    slope = polynomial.polyder(curve)
    low, high = np.maximum(highest - 1.0, 0) - centre, np.minimum(highest + 1.0, last) - centre
    for _ in range(20):  # bisection for the zero of the slope
        middle = (low + high) / 2
        rising = polynomial.polyval(middle, slope, tensor=False) > 0
        low, high = np.where(rising, middle, low), np.where(rising, high, middle)
    step = LOG_RATIOS[1] - LOG_RATIOS[0]
    return np.exp(step * (centre + middle)), polynomial.polyval(middle, curve, tensor=False)


def project(
    basis: Basis, weights: np.ndarray, whitener: np.ndarray, between: np.ndarray, within: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Take the covariates out of phenotypes that went through `Basis.split`.

    Returns the loadings B, the whitened covariates' effects and the scores r. B and r are in the basis's coordinates.
    """
    loadings = (weights[:, None] * basis.covariates_between) @ whitener.T
    effects = loadings.T @ between + whitener @ (basis.covariates_within.T @ within)
    return loadings, effects, (weights * between.T).T - loadings @ effects


def _null_models(fits: Iterable[tuple[Basis, float, np.ndarray, np.ndarray]]) -> list[NullModel]:
    """The models of genes whose V is chosen. Each fit is a basis, a ratio and the two parts of a split phenotype."""
    models = []
    for basis, ratio, between, within in fits:
        weights = basis.weights_at(ratio)
        whitener = basis.whitener(weights)
        loadings, effects, scores = project(basis, weights, whitener, between, within)
        rotated = np.column_stack([loadings, scores])
        sum_of_squares = weights @ between**2 + within @ within - effects @ effects
        models.append(NullModel(basis, ratio, weights, whitener, rotated, rotated, effects, sum_of_squares))
    # So far each `table` is the rotated one.
    for genes in genes_by_basis(model.basis for model in models).values():
        basis_models = [models[gene] for gene in genes]
        tables = _transformed_tables(basis_models, Basis.to_donors, LowRankWeights.covariates_at_donors)
        for gene, model, table in zip(genes, basis_models, tables, strict=True):
            models[gene] = replace(model, table=table)
    return models


def variant_information(models: Sequence[NullModel], genotypes: np.ndarray) -> np.ndarray:
    """g' Pd g of one variant for each model. `genotypes` are models x donors."""
    information = np.empty(len(models))
    for basis, genes in genes_by_basis(model.basis for model in models).items():
        for gene, rotated in zip(genes, basis.rotate(genotypes[genes].T).T, strict=True):
            on_covariates = genotypes[gene] @ models[gene].table[:, :-1]
            information[gene] = models[gene].weights @ rotated**2 - on_covariates @ on_covariates
    return information


def tables_rotated_back(models: Sequence[NullModel]) -> list[np.ndarray]:
    """R' times the tables of models that have one basis."""
    return _transformed_tables(models, Basis.rotate, LowRankWeights.covariates_rotated_back)


def _transformed_tables(
    models: Sequence[NullModel],
    transform: Callable[[Basis, np.ndarray], np.ndarray],
    transformed_covariates: Callable[[LowRankWeights, np.ndarray], np.ndarray],
) -> list[np.ndarray]:
    """`transform` of each model's table. The covariates' columns come quicker from the basis's `LowRankWeights`."""
    basis = models[0].basis
    if basis.low_rank is None:
        return [transform(basis, model.table) for model in models]
    n_covariates = len(models[0].whitener)
    covariates = transformed_covariates(basis.low_rank, np.stack([model.weights for model in models]))
    others = np.hsplit(transform(basis, np.hstack([model.table[:, n_covariates:] for model in models])), len(models))
    return [
        np.hstack([unwhitened[:n_covariates].T @ model.whitener.T, other])
        for model, unwhitened, other in zip(models, covariates, others, strict=True)
    ]
