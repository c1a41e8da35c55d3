"""Puts a variant's test on the scale of the permutations.

Permutations use plain correlations with the donor scores r, while a variant is tested by t = (g' r)^2 / g' Pd g. The
two are compared by their rarity: given r and Pd, how often would random genotypes give so large a t? That is the chance
that g' (r r' - t Pd) g > 0. The matrix has one positive eigenvalue m. With s = t / m and H = (I + s Pd)^-1,

    t = s r' H r,      L = log det(I + s Pd) + log(r' H^2 r / r' H r),

where L is -2 log of that chance, to leading order. For a linear model, L = -df log(1 - partial r^2).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cellqtl.association.covariance import genes_by_basis
from cellqtl.association.null_model import NullModel, returned_tables
from cellqtl.association.permutations import wallace_factor
from cellqtl.association.structure import GenotypeCovariance

_STEPS = np.append(0, np.geomspace(1e-4, 1e3, 127))[:, None]
_FEW_EFFECTIVE_DONORS = 50
"""Below this, Pd's whole spectrum is used. Above it, two moments do as well and need no eigendecomposition."""


@dataclass(frozen=True)
class DonorScale:
    """An ascending curve from the explained sum of squares t to the z^2 of a permutation that is as rare."""

    explained: np.ndarray
    z2: np.ndarray
    effective_donors: float
    """tr(Pd)^2 / tr(Pd^2)."""

    def __call__(self, explained: np.ndarray) -> np.ndarray:
        beyond = np.maximum(explained / self.explained[-1], 1)
        return np.interp(explained, self.explained, self.z2) * beyond


class _Products(NamedTuple):
    """All that a gene's scale needs of R."""

    traces: np.ndarray
    """Of Z' V^-1 Z and of its square."""
    table: np.ndarray
    """R' times the model's table."""
    axes: np.ndarray
    """R' times the axes of ancestry."""
    weighted_scores: np.ndarray
    """Z' V^-1 Z r, for each number of covariates."""


def donor_scale(model: NullModel, genotypes: GenotypeCovariance) -> DonorScale:
    return scales_of_genes([model], genotypes)[0]


def scales_of_genes(models: Sequence[NullModel], genotypes: GenotypeCovariance) -> list[DonorScale]:
    """Each gene's `donor_scale`. Genes that chose one basis share their products with it."""
    scales = {}
    for genes in genes_by_basis(model.basis for model in models).values():
        sharing = [models[gene] for gene in genes]
        n_covariates = np.array([len(sharing[0].effects)])
        for gene, products in zip(genes, _products(sharing, genotypes, n_covariates), strict=True):
            scales[gene] = _scales(models[gene], genotypes, n_covariates, products)[0]
    return [scales[gene] for gene in range(len(models))]


def donor_scales(model: NullModel, genotypes: GenotypeCovariance, n_covariates: np.ndarray) -> list[DonorScale]:
    """A scale for each number of leading covariates."""
    return _scales(model, genotypes, n_covariates, _products([model], genotypes, n_covariates)[0])


def _products(models: Sequence[NullModel], genotypes: GenotypeCovariance, n_covariates: np.ndarray) -> list[_Products]:
    """The models have one basis."""
    basis, n_models = models[0].basis, len(models)
    traces = np.column_stack(basis.traces(np.stack([model.weights for model in models])))
    axes, tables = basis.rotate(genotypes.axes), returned_tables(models)
    weighted = [
        model.weights[:, None] * (table @ model.nested(n_covariates)[1])
        for model, table in zip(models, tables, strict=True)
    ]
    scores = np.hsplit(basis.to_donors(np.hstack(weighted)), n_models)
    return list(map(_Products, traces, tables, [axes] * n_models, scores))


def _scales(
    model: NullModel, genotypes: GenotypeCovariance, n_covariates: np.ndarray, products: _Products
) -> list[DonorScale]:
    """Arrays below have the numbers of covariates along their last axis."""
    basis, weights, table = model.basis, model.weights[:, None], model.table
    kept, to_scores = model.nested(n_covariates)
    scores, rotated, gram = table @ to_scores, products.table, table.T @ table
    trace, trace_of_square = products.traces
    trace = trace - gram.diagonal() @ kept
    trace_of_square = trace_of_square + (gram**2 @ kept * kept).sum(axis=0) - 2 * model.weights @ rotated**2 @ kept
    effective_donors = trace**2 / trace_of_square

    # Pd's eigenvalues with their multiplicities; and r' r, spread over the eigenvalues along which r lies.
    length = np.square(scores).sum(axis=0)
    if len(n_covariates) == 1 and effective_donors[0] < _FEW_EFFECTIVE_DONORS:
        projection = basis.to_donors(weights * basis.rotate(np.eye(len(table)))) - (table * kept.T) @ table.T
        values, vectors = np.linalg.eigh(projection)
        eigenvalues = along = np.maximum(values, 0)[:, None]
        multiplicities, shares = np.ones_like(along), (vectors.T @ scores) ** 2
    else:
        projected = products.weighted_scores - table @ (gram @ to_scores * kept)
        first, second = (scores * projected).sum(axis=0), np.square(projected).sum(axis=0)
        eigenvalues, multiplicities = (trace_of_square / trace)[None], effective_donors[None]
        along = np.stack([0 * first, second / first])
        shares = np.stack([np.maximum(length - first**2 / second, 0), first**2 / second])
    steps = _STEPS * (trace / trace_of_square)
    damping = 1 / (1 + steps * along[:, None])
    damped = damping * shares[:, None]
    positive = damped.sum(axis=0)
    rarity = (np.log1p(steps * eigenvalues[:, None]) * multiplicities[:, None]).sum(axis=0)
    rarity += np.log((damping * damped).sum(axis=0) / positive)

    inflation = _inflation(model, genotypes, products.axes, kept, to_scores, length, trace)
    explained = steps * positive * inflation
    z2 = np.maximum.accumulate(_as_permuted_z2(rarity, np.maximum(effective_donors, 5), len(table)))
    return list(map(DonorScale, explained.T, z2.T, effective_donors))


def _inflation(
    model: NullModel,
    genotypes: GenotypeCovariance,
    rotated_axes: np.ndarray,
    kept: np.ndarray,
    to_scores: np.ndarray,
    length: np.ndarray,
    trace: np.ndarray,
) -> np.ndarray:
    """How much larger t is on average than with exchangeable donors, because like genotypes go with like scores."""
    on_axes, share = genotypes.axes.T @ model.table, model.basis.design.identity_share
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
        related_trace = (
            genotypes.matrix.diagonal() @ (model.weights * model.basis.donor_precision) - gram.diagonal() @ kept
        )
    score_variance = identity * length + related_scores + genotypes.along_axes @ (on_axes @ to_scores) ** 2
    information = (
        identity * trace
        + kinship * related_trace
        + genotypes.along_axes @ ((model.weights @ rotated_axes**2)[:, None] - on_axes**2 @ kept)
    )
    return score_variance / information * trace / length


def _as_permuted_z2(rarity: np.ndarray, effective_donors: np.ndarray, n_donors: int) -> np.ndarray:
    """Wallace's approximation, and the difference in Hill's (1970) next term, which matters with few donors."""
    observed, permuted = wallace_factor(effective_donors + 1), wallace_factor(n_donors)
    z2 = rarity * observed / (effective_donors - 1)
    return z2 * (1 + (z2 + 3) / 48 * (observed**-2 - permuted**-2)) ** 2
