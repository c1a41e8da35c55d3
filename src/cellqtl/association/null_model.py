"""Each gene's variance components without a variant, and what the scan needs of that fit.

The likelihoods of all genes on a shared grid are matrix products, and the peak between grid points is interpolated.
There is no iterative optimiser, so a fit cannot fail to converge.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.polynomial import polynomial

from cellqtl.association.covariance import LOG_RATIOS, Basis, Design, genes_by_basis, mixed_kinship, sampling_shares
from cellqtl.association.modes import Modes
from cellqtl.association.tails.score_shape import is_normal

_INDEPENDENT_SHARES = (0.0, 0.1, 0.5, 0.9)
_GENES_FOR_SHARE = 500
_LEAST_GAIN = 3
"""In log likelihood over all genes, for the kinship not to be used as it is."""
_STENCIL = np.arange(-5, 6)
_TO_POLYNOMIAL = np.linalg.inv(np.vander(_STENCIL, increasing=True))


@dataclass(frozen=True)
class NullModel:
    """One gene's fit. With P = V^-1 - V^-1 X (X' V^-1 X)^-1 X' V^-1, Pd = Z' P Z = R diag(weights) R' - B B'."""

    basis: Basis
    ratio: float
    weights: np.ndarray
    whitener: np.ndarray
    table: np.ndarray
    """D x (C + 1): B, then the scores r = Z' P y, which sum to 0."""
    rotated_table: np.ndarray
    """What R turns into `table`."""
    effects: np.ndarray
    """Of the whitened covariates. Without the last few, r gains their columns of B times their effects."""
    residual_sum_of_squares: float
    """y' P y."""
    normal: bool = False
    """Whether the phenotype and the scores are normal enough for the far tail of a t test."""

    @property
    def scores(self) -> np.ndarray:
        return self.table[:, -1]

    def nested(self, n_covariates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each number of leading covariates, at this V: which columns of `table` make up B, and how they give r."""
        kept = np.arange(self.table.shape[1])[:, None] < n_covariates
        return kept.astype(np.float64), np.append(self.effects, 1)[:, None] * ~kept

    @property
    def variance_shares(self) -> tuple[float, float, float]:
        """Of the donor effect, the sampling effect and the residual, in an average sample."""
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
    """Fit each row of `phenotypes` (genes x samples) by REML, or by maximum likelihood if not `restricted`.

    With `n_covariates`, only that many leading covariates decide V; the models still have them all.
    A model of cells needs `scatter`: each gene's sum of squares of the cells about their samples' means.
    """
    deciding = bases if n_covariates is None else [basis.leading(n_covariates) for basis in bases]
    residuals = (
        _residuals(bases[0].design, phenotypes) if n_covariates is None else phenotypes.T - phenotypes.mean(axis=1)
    )
    parts = [basis.split(residuals) for basis in bases]
    grids = [
        _log_likelihoods(basis, *part, restricted=restricted, scatter=scatter)
        for basis, part in zip(deciding, parts, strict=True)
    ]
    # First every basis without a donor effect, then with one.
    fits = [(np.zeros(len(phenotypes)), grid[0]) for grid in grids]
    if len(grids[0]) > 1:
        rises, tops = (found.reshape(len(bases), -1) for found in _peak(np.hstack(grids)[1:]))
        fits += [(basis.ratios[1] * rise, top) for basis, rise, top in zip(bases, rises, tops, strict=True)]
    ratios, heights = np.swapaxes(fits, 0, 1)
    # Rounding must not choose among fits that are equally good: the simplest wins.
    chosen = np.argmax(heights >= heights.max(axis=0) - 1e-7, axis=0)
    models = _null_models(
        (bases[basis], ratios[fit, gene], parts[basis][0][:, gene], parts[basis][1][:, gene])
        for gene, (fit, basis) in enumerate(zip(chosen, chosen % len(bases), strict=True))
    )
    scores = np.reshape([model.scores for model in models], (len(models), bases[0].design.n_donors))
    return [replace(model, normal=normal) for model, normal in zip(models, is_normal(phenotypes, scores), strict=True)]


def likeliest_model(bases: Sequence[Basis], phenotype: np.ndarray) -> NullModel:
    """One gene's best fit by REML, among bases of its own that have one ratio each."""
    parts = [basis.split(phenotype[:, None]) for basis in bases]
    heights = np.ravel(
        [_log_likelihoods(basis, *part, restricted=True) for basis, part in zip(bases, parts, strict=True)]
    )
    best = int(np.argmax(heights >= heights.max() - 1e-7))
    return _null_models([(bases[best], bases[best].ratios[0], parts[best][0][:, 0], parts[best][1][:, 0])])[0]


def independent_share(design: Design, phenotypes: np.ndarray, *, apply: Callable[..., Iterable[float]] = map) -> float:
    """The share of the identity to mix into the kinship, for all genes of a cell type with repeated donors.

    Repeated samples share more than their genes. Were the kinship alone to carry that, the difference between two
    donors whom it cannot tell apart, such as twins, would count as precisely measured and swamp every test.
    `apply` may be a thread pool's `map`.
    """
    if (kinship := design.kinship) is None or len(design.donor_of_sample) == design.n_donors or len(phenotypes) == 0:
        return 0.0
    residuals = _residuals(design, phenotypes[:: -(-len(phenotypes) // _GENES_FOR_SHARE)])
    sampling_share = np.median(sampling_shares(design.scaled_sampling))

    def log_likelihood(share: float) -> float:
        basis = Basis(replace(design, kinship=mixed_kinship(kinship, share)), sampling_share, rough=True)
        grid = _log_likelihoods(basis, *basis.split(residuals), restricted=True)
        return float(_peak(grid[1:])[1].sum())

    totals = list(apply(log_likelihood, _INDEPENDENT_SHARES))
    return _INDEPENDENT_SHARES[np.argmax(totals)] if max(totals) > totals[0] + _LEAST_GAIN else 0.0


def _residuals(design: Design, phenotypes: np.ndarray) -> np.ndarray:
    """Samples x genes. P does not see this step, which keeps a large mean from swamping the sums of squares."""
    return phenotypes.T - design.covariates @ (design.covariates.T @ phenotypes.T)


def _log_likelihoods(
    basis: Basis, between: np.ndarray, within: np.ndarray, *, restricted: bool, scatter: np.ndarray | None = None
) -> np.ndarray:
    """Ratios x genes, with the fixed effects and the scale profiled out, up to a constant."""
    n_samples, n_covariates = basis.design.covariates.shape
    explained = basis.whiteners @ (basis.crossed(between) + basis.covariates_within.T @ within)
    sum_of_squares = basis.weights @ between**2 + (within**2).sum(axis=0) - (explained**2).sum(axis=1)
    log_det = basis.log_det_covariance + restricted * basis.log_det_gram
    if (n_cells := basis.design.n_cells) is not None:
        assert scatter is not None
        assert basis.design.sampling_variance is not None
        of_a_cell = basis.sampling_share / basis.design.sampling_variance.mean()
        sum_of_squares += scatter / of_a_cell
        log_det, n_samples = log_det + (n_cells - n_samples) * np.log(of_a_cell), n_cells
    return -0.5 * ((n_samples - restricted * n_covariates) * np.log(sum_of_squares) + log_det[:, None])


def _peak(log_likelihoods: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's best ratio over the grid's first, and the likelihood there, by a polynomial through the grid."""
    last, genes = len(log_likelihoods) - 1, np.arange(log_likelihoods.shape[1])
    highest = log_likelihoods.argmax(axis=0)
    centre = highest.clip(_STENCIL[-1], last - _STENCIL[-1])
    curve = _TO_POLYNOMIAL @ log_likelihoods[centre + _STENCIL[:, None], genes]
    slope = polynomial.polyder(curve)
    low, high = np.maximum(highest - 1.0, 0) - centre, np.minimum(highest + 1.0, last) - centre
    for _ in range(20):
        middle = (low + high) / 2
        rising = polynomial.polyval(middle, slope, tensor=False) > 0
        low, high = np.where(rising, middle, low), np.where(rising, high, middle)
    step = LOG_RATIOS[1] - LOG_RATIOS[0]
    return np.exp(step * (centre + middle)), polynomial.polyval(middle, curve, tensor=False)


def project(
    basis: Basis, weights: np.ndarray, whitener: np.ndarray, between: np.ndarray, within: np.ndarray
) -> tuple[np.ndarray, ...]:
    """The whitened covariates' loadings, their effects on these split phenotypes, and the scores; all before R."""
    loadings = (weights[:, None] * basis.covariates_between) @ whitener.T
    effects = loadings.T @ between + whitener @ (basis.covariates_within.T @ within)
    return loadings, effects, (weights * between.T).T - loadings @ effects


def _null_models(fits: Iterable[tuple[Basis, float, np.ndarray, np.ndarray]]) -> list[NullModel]:
    """From each gene's basis, ratio and split phenotype."""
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
        sharing = [models[gene] for gene in genes]
        tables = _turned(sharing, Basis.to_donors, Modes.covariates_at_donors)
        for gene, model, table in zip(genes, sharing, tables, strict=True):
            models[gene] = replace(model, table=table)
    return models


def returned_tables(models: Sequence[NullModel]) -> list[np.ndarray]:
    """R' times the tables of models that have one basis."""
    return _turned(models, Basis.rotate, Modes.covariates_returned)


def _turned(
    models: Sequence[NullModel],
    turn: Callable[[Basis, np.ndarray], np.ndarray],
    turned_covariates: Callable[[Modes, np.ndarray], np.ndarray],
) -> list[np.ndarray]:
    """`turn` of each table. Its covariates' columns are quicker from the basis's modes, where it has some."""
    basis = models[0].basis
    if basis.modes is None:
        return [turn(basis, model.table) for model in models]
    n_covariates = len(models[0].whitener)
    covariates = turned_covariates(basis.modes, np.stack([model.weights for model in models]))
    others = np.hsplit(turn(basis, np.hstack([model.table[:, n_covariates:] for model in models])), len(models))
    return [
        np.hstack([unwhitened[:n_covariates].T @ model.whitener.T, other])
        for model, unwhitened, other in zip(models, covariates, others, strict=True)
    ]
