"""Finds the strong pairs among all variants and all genes, each under the gene's own mixed model.

A pair is strong if (g' r)^2 / g' Pd g is large enough. The numerators are one product, but each gene has its own Pd.
P is A (A' V A)^-1 A' for contrasts A that the covariates leave, so it falls as V grows, and within one basis V grows
with the donor effect's ratio. So g' Pd g at a group's largest ratio is a lower bound for all of its genes, and a screen
with that bound loses no strong pair. What passes the screen is computed as in the cis scan.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from cellqtl.association.covariance import Basis
from cellqtl.association.null_model import NullModel
from cellqtl.association.region import RegionGenotypes
from cellqtl.association.scan import LEAST_INDEPENDENT
from cellqtl.association.simd import tiled
from cellqtl.jit import kernel

_WIDEST_GROUP = 2.0
"""The largest factor between the mean weights of a group's genes. It affects the speed alone."""
_GENES_AT_ONCE = 256
_PAIRS_AT_ONCE = 512
_ROUNDING = 1e-5
"""The bound is lowered by this share of g' Z' V^-1 Z g, which is above the error of single precision."""
_SCREEN_ROUNDING = 1e-2
"""The screen's products are in single precision. Their limits are lowered by this share, far above their error."""


class GeneFit(NamedTuple):
    """What is kept of a gene's null model, whose tables would take C times the memory."""

    gene: int
    ratio: float
    residual_norm: float
    """The root of y' P y."""
    scores: np.ndarray
    """The donor scores r over `residual_norm`, centred."""
    normal: bool


class Pairs(NamedTuple):
    """Pairs of a region's rows and genes, with their g' r and g' Pd g. Phenotypes are scaled to y' P y = 1."""

    rows: np.ndarray
    genes: np.ndarray
    score: np.ndarray
    information: np.ndarray


class PairScreen:
    """Many genes' null models, grouped so that a variant is screened against all of them at once.

    Parameters
    ----------
    models
        The null models of one cell type's genes, which are numbered in this order. There is at least one.

    Attributes
    ----------
    fits
        A `GeneFit` for each gene.
    design
        The `Design` that the models share.
    """

    def __init__(self, models: Iterable[NullModel]) -> None:
        self.fits: list[GeneFit] = []
        by_basis: dict[Basis, list[GeneFit]] = defaultdict(list)
        for gene, model in enumerate(models):
            norm = np.sqrt(model.residual_sum_of_squares)
            scores = model.scores / norm
            self.fits.append(GeneFit(gene, model.ratio, norm, scores - scores.mean(), model.normal))
            by_basis[model.basis].append(self.fits[-1])
        self.design = next(iter(by_basis)).design
        self._groups = {basis: _groups(basis, fits) for basis, fits in by_basis.items()}

    def strong_pairs(self, region: RegionGenotypes, least_r2: float) -> Iterator[Pairs]:
        """In batches, every pair of a row of the region and a gene whose squared partial correlation is this large."""
        for start, stop in pairwise(region.block_starts.tolist()):
            block = range(start, stop)
            centred = region.centred(block)
            for basis, groups in self._groups.items():
                if basis.low_rank is None:
                    rotated = basis.rotate(centred.T).T
                else:
                    rotated = region.product(basis.low_rank.genotype_rotation(), block)[:, : self.design.n_donors]
                totals = np.stack([group.least_weights for group in groups], dtype=rotated.dtype) @ np.square(rotated).T
                for group, total in zip(groups, totals, strict=True):
                    for rows, members in group.screen(region, block, total, least_r2):
                        score = np.einsum("ij,ij->i", centred[rows], group.scores[members])
                        information = group.information(rotated[rows], members)
                        if (kept := score**2 >= least_r2 * information).any():
                            yield Pairs(start + rows[kept], group.genes[members[kept]], score[kept], information[kept])


class _Group:
    """Genes of one basis with similar ratios. Its members are numbered by ascending ratio."""

    def __init__(self, basis: Basis, fits: list[GeneFit]) -> None:
        self.basis = basis
        self.genes, self.ratios, _, self.scores, _ = map(np.array, zip(*fits, strict=True))
        self.tiled_scores = [tiled(self.scores[batch].T, np.float32) for batch in _slices(len(fits), _GENES_AT_ONCE)]
        distinct, self.whitener_of_member = np.unique(self.ratios, return_inverse=True)
        self.whiteners = np.stack([basis.whitener(basis.weights_at(ratio)) for ratio in distinct])
        self.least_weights = basis.weights_at(distinct[-1])
        loadings = basis.to_donors((self.least_weights[:, None] * basis.covariates_between) @ self.whiteners[-1].T)
        self.least_loadings = tiled(loadings - loadings.mean(axis=0), np.float64)

    def screen(
        self, region: RegionGenotypes, block: range, total: np.ndarray, least_r2: float
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """In batches: the rows of the block and the members that may be strong pairs.

        `total` is each row's g' Z' V^-1 Z g at the group's largest ratio.
        """
        loadings = region.product(self.least_loadings, block)
        bound = total * (1 - _ROUNDING) - np.einsum("ij,ij->i", loadings, loadings)
        limits = np.sqrt(least_r2 * np.maximum(bound, total * (LEAST_INDEPENDENT - _ROUNDING)))
        limits = ((1 - _SCREEN_ROUNDING) * limits).astype(np.float32)
        for strips, batch in zip(self.tiled_scores, _slices(len(self.genes), _GENES_AT_ONCE), strict=True):
            scores = region.product(strips, block)
            rows, columns = np.divmod(_reaching(scores, batch.stop - batch.start, limits), scores.shape[1])
            for pairs in _slices(len(rows), _PAIRS_AT_ONCE):
                yield rows[pairs], batch.start + columns[pairs]

    def information(self, rotated: np.ndarray, members: np.ndarray) -> np.ndarray:
        """g' Pd g for pairs of rotated genotypes and members; infinite where the covariates explain the variant."""
        weighted = self.basis.weights_at(self.ratios[members, None]) * rotated
        total, crossed = np.einsum("ij,ij->i", weighted, rotated), weighted @ self.basis.covariates_between
        loadings = np.einsum("ijk,ik->ij", self.whiteners[self.whitener_of_member[members]], crossed)
        information = total - np.einsum("ij,ij->i", loadings, loadings)
        return np.where(information > LEAST_INDEPENDENT * total, information, np.inf)


def _groups(basis: Basis, fits: list[GeneFit]) -> list[_Group]:
    """One basis's genes, cut into groups wherever their mean weight has fallen by another `_WIDEST_GROUP`."""

    def level(fit: GeneFit) -> float:
        return np.log(basis.weights_at(fit.ratio).mean()) // -np.log(_WIDEST_GROUP)

    return [_Group(basis, list(members)) for _, members in groupby(sorted(fits, key=lambda fit: fit.ratio), level)]


@kernel
def _reaching(scores: np.ndarray, n_columns: int, limits: np.ndarray) -> np.ndarray:
    """Find the scores whose absolute value reaches their row's limit.

    Parameters
    ----------
    scores : (rows, columns)
        Only the first `n_columns` count; the others are padding.
    limits : (rows,)

    Returns
    -------
    Their flat indices in `scores`, ascending.
    """
    indices, n_reaching = np.empty(len(scores) * n_columns, np.intp), 0
    for row in range(len(scores)):
        values, limit, n_in_row = scores[row], limits[row], np.int32(0)
        for column in range(n_columns):  # most rows have none, which this loop shows with vector instructions
            n_in_row = np.int32(n_in_row + (abs(values[column]) >= limit))
        for column in range(n_columns if n_in_row else 0):
            if abs(values[column]) >= limit:
                indices[n_reaching] = row * scores.shape[1] + column
                n_reaching += 1
    return indices[:n_reaching]


def _slices(length: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]
