"""Puts a variant's test on the scale of the permutations.

Permutations use plain correlations with the donor scores r, while a variant is tested by t = (g' r)^2 / g' Pd g. The
two are compared by how rare they are: given r and Pd, how often would random genotypes give so large a t? That is the
chance that g' (r r' - t Pd) g > 0. The matrix has one positive eigenvalue m. With s = t / m and H = (I + s Pd)^-1,

    t = s r' H r,      L = log det(I + s Pd) + log(r' H^2 r / r' H r),

where L is -2 log of that chance, to leading order. For a linear model, L = -df log(1 - partial r^2).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cellqtl.association.covariance import genes_by_basis
from cellqtl.association.null_model import NullModel, tables_rotated_back
from cellqtl.association.permutations import wallace_factor
from cellqtl.association.structure import GenotypeCovariance

_STEPS = np.append(0, np.geomspace(1e-4, 1e3, 127))[:, None]
"""The values of s on the curve, in units of tr(Pd) / tr(Pd^2)."""
_FEW_EFFECTIVE_DONORS = 50
"""With fewer effective donors, Pd's whole spectrum is used. With more, two moments do as well and cost less."""


@dataclass(frozen=True)
class DonorScale:
    """An ascending curve from the explained sum of squares t to the z^2 of a permutation that is as rare."""

    explained: np.ndarray
    z2: np.ndarray
    effective_donors: float
    """tr(Pd)^2 / tr(Pd^2)."""

    def __call__(self, explained: np.ndarray) -> np.ndarray:
        """The z^2 of these sums of squares. Beyond the curve's end, it grows in proportion."""
        beyond = np.maximum(explained / self.explained[-1], 1)
        return np.interp(explained, self.explained, self.z2) * beyond


class _Products(NamedTuple):
    """All that a gene's scale needs of R."""

    traces: np.ndarray
    """The traces of Z' V^-1 Z and of its square."""
    table: np.ndarray
    """R' times the model's table."""
    axes: np.ndarray
    """R' times the axes of ancestry."""
    weighted_scores: np.ndarray
    """Z' V^-1 Z r, for each number of covariates."""


def donor_scale(model: NullModel, genotypes: GenotypeCovariance) -> DonorScale:
    """One gene's curve from explained sums of squares to the permutations' z^2; see `donor_scales`."""
    return donor_scales([model], genotypes)[0]


def donor_scales(models: Sequence[NullModel], genotypes: GenotypeCovariance) -> list[DonorScale]:
    """Each gene's curve from explained sums of squares to the permutations' z^2.

    Parameters
    ----------
    models
        The genes' null models. Those that chose the same basis share their products with it.
    genotypes
        How the donors' genotypes covary. A gene whose scores follow that covariance needs a larger sum of squares.

    Returns
    -------
    A scale for each model.
    """
    scales = {}
    for genes in genes_by_basis(model.basis for model in models).values():
        basis_models = [models[gene] for gene in genes]
        n_covariates = np.array([len(basis_models[0].effects)])
        for gene, products in zip(genes, _products(basis_models, genotypes, n_covariates), strict=True):
            scales[gene] = _scales(models[gene], genotypes, n_covariates, products)[0]
    return [scales[gene] for gene in range(len(models))]


def nested_donor_scales(model: NullModel, genotypes: GenotypeCovariance, n_covariates: np.ndarray) -> list[DonorScale]:
    """One gene's `donor_scale` for each number of leading covariates in `n_covariates`, at its model's V."""
    return _scales(model, genotypes, n_covariates, _products([model], genotypes, n_covariates)[0])


def _products(models: Sequence[NullModel], genotypes: GenotypeCovariance, n_covariates: np.ndarray) -> list[_Products]:
    """The products with R of models that all have the same basis."""
    basis, n_models = models[0].basis, len(models)
    traces = np.column_stack(basis.traces(np.stack([model.weights for model in models])))
    axes, tables = basis.rotate(genotypes.axes), tables_rotated_back(models)
    weighted = [
        model.weights[:, None] * (table @ model.nested(n_covariates)[1])
        for model, table in zip(models, tables, strict=True)
    ]
    scores = np.hsplit(basis.to_donors(np.hstack(weighted)), n_models)
    return list(map(_Products, traces, tables, [axes] * n_models, scores))


def _scales(
    model: NullModel, genotypes: GenotypeCovariance, n_covariates: np.ndarray, products: _Products
) -> list[DonorScale]:
    """One gene's curves, by the formulas of the header. The arrays' last axis follows `n_covariates`."""
    basis, weights, table = model.basis, model.weights[:, None], model.table
    kept, to_scores = model.nested(n_covariates)
    scores, rotated, gram = table @ to_scores, products.table, table.T @ table
    trace, trace_of_square = products.traces
    trace = trace - gram.diagonal() @ kept
    trace_of_square = trace_of_square + (gram**2 @ kept * kept).sum(axis=0) - 2 * model.weights @ rotated**2 @ kept
    effective_donors = trace**2 / trace_of_square

    # Pd's eigenvalues with their multiplicities; and r' r, spread over the eigenvalues along which r lies.
    score_squares = np.square(scores).sum(axis=0)
    if len(n_covariates) == 1 and effective_donors[0] < _FEW_EFFECTIVE_DONORS:
        projection = basis.to_donors(weights * basis.rotate(np.eye(len(table)))) - (table * kept.T) @ table.T
        values, vectors = np.linalg.eigh(projection)
        eigenvalues = score_eigenvalues = np.maximum(values, 0)[:, None]
        multiplicities, score_parts = np.ones_like(score_eigenvalues), (vectors.T @ scores) ** 2
    else:
        projected = products.weighted_scores - table @ (gram @ to_scores * kept)
        # Match r' Pd r and r' Pd^2 r by one eigenvalue, and put the rest of r at the eigenvalue 0.
        first, second = (scores * projected).sum(axis=0), np.square(projected).sum(axis=0)
        eigenvalues, multiplicities = (trace_of_square / trace)[None], effective_donors[None]
        score_eigenvalues = np.stack([np.zeros_like(first), second / first])
        score_parts = np.stack([np.maximum(score_squares - first**2 / second, 0), first**2 / second])
    steps = _STEPS * (trace / trace_of_square)
    damping = 1 / (1 + steps * score_eigenvalues[:, None])  # the eigenvalues of H
    damped = damping * score_parts[:, None]
    damped_squares = damped.sum(axis=0)  # r' H r
    minus_2_log_p = (np.log1p(steps * eigenvalues[:, None]) * multiplicities[:, None]).sum(axis=0)
    minus_2_log_p += np.log((damping * damped).sum(axis=0) / damped_squares)

    inflation = _inflation(model, genotypes, products.axes, kept, to_scores, score_squares, trace)
    explained = steps * damped_squares * inflation
    z2 = np.maximum.accumulate(_as_permuted_z2(minus_2_log_p, np.maximum(effective_donors, 5), len(table)))
    return list(map(DonorScale, explained.T, z2.T, effective_donors))


def _inflation(
    model: NullModel,
    genotypes: GenotypeCovariance,
    rotated_axes: np.ndarray,
    kept: np.ndarray,
    to_scores: np.ndarray,
    score_squares: np.ndarray,
    trace: np.ndarray,
) -> np.ndarray:
    """How much larger t is on average than with exchangeable donors, because similar donors have similar scores."""
    on_axes, share = genotypes.axes.T @ model.table, model.basis.design.identity_share
    # This basis's kinship may hold a further share of the identity, which the two weights must allow for.
    kinship = genotypes.kinship / (1 - share)
    identity = genotypes.identity - kinship * share
    if genotypes.matrix is None:
        # R' K R is the diagonal matrix of the basis's eigenvalues.
        eigenvalues = model.basis.eigenvalues
        related_scores = kinship * eigenvalues @ (model.rotated_table @ to_scores) ** 2
        related_trace = eigenvalues @ model.weights - eigenvalues @ model.rotated_table**2 @ kept
    else:
        gram = model.table.T @ genotypes.matrix @ model.table
        related_scores = kinship * (gram @ to_scores * to_scores).sum(axis=0)
        donor_weights = model.weights * model.basis.donor_precision
        related_trace = genotypes.matrix.diagonal() @ donor_weights - gram.diagonal() @ kept
    score_variance = identity * score_squares + related_scores + genotypes.along_axes @ (on_axes @ to_scores) ** 2
    trace_along_axes = (model.weights @ rotated_axes**2)[:, None] - on_axes**2 @ kept
    information = identity * trace + kinship * related_trace + genotypes.along_axes @ trace_along_axes
    return score_variance / information * trace / score_squares


def _as_permuted_z2(minus_2_log_p: np.ndarray, effective_donors: np.ndarray, n_donors: int) -> np.ndarray:
    """Turn L into the z^2 of a plain correlation that is as rare.

    This is Wallace's approximation, and the difference in Hill's (1970) next term, which matters with few donors.
    """
    observed, permuted = wallace_factor(effective_donors + 1), wallace_factor(n_donors)
    z2 = minus_2_log_p * observed / (effective_donors - 1)
    return z2 * (1 + (z2 + 3) / 48 * (observed**-2 - permuted**-2)) ** 2
