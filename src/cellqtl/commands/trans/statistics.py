"""Every variant against every gene, keeping the pairs that pass a threshold under the gene's own mixed model.

A pair passes if (g' r)^2 / g' Pd g is large enough. The numerators are one product, but each gene has its own Pd.
P is A (A' V A)^-1 A' for contrasts A that the covariates leave, so it falls as V grows, and within one basis V grows
with the donor effect's ratio. So g' Pd g at a group's largest ratio is a lower bound for all of its genes, and a screen
with that bound loses no hit. What passes the screen is computed exactly.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from cellqtl.association.covariance import Basis
from cellqtl.association.null_model import NullModel
from cellqtl.association.region import RegionGenotypes
from cellqtl.association.scan import LEAST_INDEPENDENT
from cellqtl.association.simd import tiled
from cellqtl.association.tails.score_shape import permutation_z2
from cellqtl.jit import kernel
from cellqtl.precision import SMALLEST_P
from cellqtl.significance.gene_level import chi_square_tail

_WIDEST_GROUP = 2.0
"""The largest factor between the mean weights of a group's genes. It affects the speed alone."""
_GENES_PER_TILE = 256
_PAIRS_AT_ONCE = 512
_ROUNDING = 1e-9
"""As a share of g' Z' V^-1 Z g: far above the error of double precision."""
_NO_HITS: dict[str, np.ndarray] = {"variant": np.empty(0, np.intp), "gene": np.empty(0, np.intp)}
_NO_HITS |= dict.fromkeys(("beta", "se", "p_nominal", "p_robust"), np.empty(0))


class _Fit(NamedTuple):
    """What is kept of a null model, whose tables would take C times the memory."""

    ratio: float
    gene: int
    length: float
    """The root of y' P y."""
    scores: np.ndarray
    """r over that."""
    normal: bool


class _Group:
    """Genes of one basis with similar ratios, ascending."""

    def __init__(self, basis: Basis, fits: list[_Fit]) -> None:
        self.basis = basis
        self.ratios, self.genes, self.lengths, scores, self.normal = map(np.array, zip(*fits, strict=True))
        self.scores = scores - scores.mean(axis=1, keepdims=True)
        self.tiles = [tiled(self.scores[part].T, np.float64) for part in _slices(len(fits), _GENES_PER_TILE)]
        distinct, self.whitener_of_gene = np.unique(self.ratios, return_inverse=True)
        self.whiteners = np.stack([basis.whitener(basis.weights_at(ratio)) for ratio in distinct])
        self.least_weights = basis.weights_at(distinct[-1])
        loadings = basis.to_donors((self.least_weights[:, None] * basis.covariates_between) @ self.whiteners[-1].T)
        self.least_loadings = tiled(loadings - loadings.mean(axis=0), np.float64)

    def least_information(self, region: RegionGenotypes, block: range, total: np.ndarray) -> np.ndarray:
        """For each row, a lower bound on g' Pd g in all genes that can test it. `total` is that without covariates."""
        loadings = region.product(self.least_loadings, block)
        bound = total * (1 - _ROUNDING) - np.einsum("ij,ij->i", loadings, loadings)
        return np.maximum(bound, total * (LEAST_INDEPENDENT - _ROUNDING))

    def information(self, rotated: np.ndarray, members: np.ndarray) -> np.ndarray:
        """g' Pd g of pairs; infinite where the covariates explain the variant."""
        weighted = self.basis.weights_at(self.ratios[members, None]) * rotated
        total, crossed = np.einsum("ij,ij->i", weighted, rotated), weighted @ self.basis.covariates_between
        loadings = np.einsum("ijk,ik->ij", self.whiteners[self.whitener_of_gene[members]], crossed)
        information = total - np.einsum("ij,ij->i", loadings, loadings)
        return np.where(information > LEAST_INDEPENDENT * total, information, np.inf)


@dataclass(frozen=True)
class _Found:
    """Pairs of a region's rows and a group's members, with g' r and g' Pd g for a y' P y of 1."""

    rows: np.ndarray
    members: np.ndarray
    score: np.ndarray
    information: np.ndarray


class TransScan:
    """The null models of one cell type's genes, numbered in their order. There is at least one."""

    def __init__(self, models: Iterable[NullModel], *, threshold: float) -> None:
        fits: dict[Basis, list[_Fit]] = defaultdict(list)
        for gene, model in enumerate(models):
            length = np.sqrt(model.residual_sum_of_squares)
            fits[model.basis].append(_Fit(model.ratio, gene, length, model.scores / length, model.normal))
        self.groups = {basis: list(_groups(basis, fits.pop(basis))) for basis in list(fits)}
        self.rotations = {
            basis: tiled(basis.rotation - basis.rotation.mean(axis=0), np.float64)
            for basis in self.groups
            if basis.rotation is not None
        }
        design = next(iter(self.groups)).design
        self.threshold, self.mixed = threshold, design.donor_effect
        n_samples, n_covariates = design.covariates.shape
        self.degrees_of_freedom = n_samples - n_covariates - 1
        self.least_share = special.betainccinv(0.5, self.degrees_of_freedom / 2, threshold)
        """The squared partial correlation that reaches the threshold."""

    def hits(
        self,
        region: RegionGenotypes,
        cis_first: np.ndarray,
        cis_stop: np.ndarray,
        donor_groups: np.ndarray | None = None,
    ) -> pd.DataFrame:
        """By variant and gene. A gene is not tested against the variants from its `cis_first` up to its `cis_stop`.

        `donor_groups` are those of `permutation_z2`.
        """
        by_row = np.argsort(region.row_of_variant, kind="stable")
        starts = np.searchsorted(region.row_of_variant[by_row], np.arange(len(region.variant_of_row) + 1))
        parts = [_NO_HITS]
        for group, found in self._passing(region):
            # Variants with equal genotypes share a row.
            copies = starts[found.rows + 1] - starts[found.rows]
            pair = np.repeat(np.arange(len(copies)), copies)
            variant = by_row[starts[found.rows[pair]] + np.arange(len(pair)) - (np.cumsum(copies) - copies)[pair]]
            gene = group.genes[found.members[pair]]
            distant = (variant < cis_first[gene]) | (variant >= cis_stop[gene])
            if distant.any():
                tests = self._tests(region, group, found, donor_groups)
                tests = {name: values[pair[distant]] for name, values in tests.items()}
                tests["beta"] *= region.sign[variant[distant]]
                parts.append({"variant": variant[distant], "gene": gene[distant]} | tests)
        hits = pd.DataFrame({name: np.concatenate([part[name] for part in parts]) for name in _NO_HITS})
        return hits[hits["p_nominal"] <= self.threshold].sort_values(["variant", "gene"], ignore_index=True)

    def _passing(self, region: RegionGenotypes) -> Iterator[tuple[_Group, _Found]]:
        for start, stop in pairwise(region.block_starts.tolist()):
            block = range(start, stop)
            for basis, groups in self.groups.items():
                if basis.rotation is None:
                    rotated = region.centred(block) * np.sqrt(basis.donor_precision)
                else:
                    rotated = region.product(self.rotations[basis], block)[:, : basis.design.n_donors]
                totals = np.stack([group.least_weights for group in groups]) @ np.square(rotated).T
                for group, total in zip(groups, totals, strict=True):
                    limits = np.sqrt(self.least_share * group.least_information(region, block, total))
                    for rows, members, score in _screen(region, block, group, limits):
                        information = group.information(rotated[rows], members)
                        if (kept := score**2 >= self.least_share * information).any():
                            yield group, _Found(start + rows[kept], members[kept], score[kept], information[kept])

    def _tests(
        self, region: RegionGenotypes, group: _Group, found: _Found, donor_groups: np.ndarray | None
    ) -> dict[str, np.ndarray]:
        unexplained = np.maximum(1 - found.score**2 / found.information, 1e-12)
        p = np.maximum(special.betainc(self.degrees_of_freedom / 2, 0.5, unexplained), SMALLEST_P)
        p_robust = np.maximum(p, _permutation_p(region, group, found, p, donor_groups))
        length = group.lengths[found.members]
        beta = length * found.score / found.information
        se = length * np.sqrt(unexplained / (self.degrees_of_freedom * found.information))
        if self.mixed:  # as in cis; the linear model keeps tensorQTL's values
            raised = (p_robust > p) & (p_robust <= self.threshold)
            se[raised] = np.abs(beta[raised] / special.stdtrit(self.degrees_of_freedom, p_robust[raised] / 2))
            p = p_robust
        return {"beta": beta, "se": se, "p_nominal": p, "p_robust": p_robust}


def _permutation_p(
    region: RegionGenotypes, group: _Group, found: _Found, p: np.ndarray, donor_groups: np.ndarray | None
) -> np.ndarray:
    """Each pair's p-value from permuting its genotypes. It is 0 where the gene is normal and needs none."""
    z2, variants = special.ndtri(p / 2) ** 2, region.variant_of_row[found.rows]
    permuted = np.full(len(p), np.inf)
    for member in np.unique(found.members[~group.normal[found.members]]):
        pairs = found.members == member
        permuted[pairs] = permutation_z2(group.scores[member], region.dosages, variants[pairs], z2[pairs], donor_groups)
    return chi_square_tail(permuted)


def _screen(
    region: RegionGenotypes, block: range, group: _Group, limits: np.ndarray
) -> Iterator[tuple[np.ndarray, ...]]:
    """The rows of the block and the members whose g' r reaches the row's limit, with that product."""
    for tile, part in zip(group.tiles, _slices(len(group.genes), _GENES_PER_TILE), strict=True):
        scores = region.product(tile, block)
        rows, columns = np.divmod(_reaching(scores, part.stop - part.start, limits), scores.shape[1])
        for pairs in _slices(len(rows), _PAIRS_AT_ONCE):
            yield rows[pairs], part.start + columns[pairs], scores[rows[pairs], columns[pairs]]


@kernel
def _reaching(scores: np.ndarray, n_columns: int, limits: np.ndarray) -> np.ndarray:
    """The flat places, among the first columns, of the scores whose size reaches their row's limit."""
    places, n_places = np.empty(len(scores) * n_columns, np.intp), 0
    for row in range(len(scores)):
        for column in range(n_columns):
            if abs(scores[row, column]) >= limits[row]:
                places[n_places] = row * scores.shape[1] + column
                n_places += 1
    return places[:n_places]


def _groups(basis: Basis, fits: list[_Fit]) -> Iterator[_Group]:
    fits.sort(key=lambda fit: fit.ratio)
    steps = np.log([basis.weights_at(fit.ratio).mean() for fit in fits]) // -np.log(_WIDEST_GROUP)
    for start, stop in pairwise([0, *np.flatnonzero(np.diff(steps)) + 1, len(fits)]):
        yield _Group(basis, fits[start:stop])


def _slices(length: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def largest_tied_shares(phenotypes: np.ndarray) -> np.ndarray:
    """For each gene, the share of the samples that have its commonest value, which in a sparse gene is zero's."""
    return np.array([np.unique(values, return_counts=True)[1].max() / len(values) for values in phenotypes])


def bounded_q_values(p: np.ndarray, n_tests: int) -> np.ndarray:
    """Benjamini-Hochberg q-values of some of the tests, as if all others had a p of 1: never below the true ones."""
    order = np.argsort(p)
    q = np.empty(len(p))
    q[order] = np.minimum.accumulate((p[order] * n_tests / np.arange(1, len(p) + 1))[::-1])[::-1]
    return np.minimum(q, 1)
