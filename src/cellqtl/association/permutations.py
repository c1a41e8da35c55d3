"""A gene's null distribution, from permuting its donors' scores against the genotypes.

A variant's statistic is z^2 = -(D - 2.5) log(1 - r^2), for the plain correlation r of its genotypes with the scores:
this is Wallace's normal approximation to the t test. A gene's statistic is the largest z^2 less its penalty.
Axes of ancestry are taken out of the genotypes first: the LD that they cause is not there in the observed tests.
A variant's variance differs between ancestries, and on X between the sexes, so donors are permuted within such groups.
"""

from collections.abc import Sequence
from functools import lru_cache
from hashlib import blake2b
from math import ceil
from typing import TypeVar

import numpy as np

from cellqtl.association.region import RegionGenotypes
from cellqtl.association.simd import aligned_empty, tiled
from cellqtl.association.structure import GenotypeCovariance
from cellqtl.jit import kernel

TILE = 128
"""Permutations are computed this many at a time: `_SHIFTS` cyclic shifts of each of `_ARRANGEMENTS` shuffles."""
_ARRANGEMENTS = 16
_SHIFTS = TILE // _ARRANGEMENTS
_DENSE_PRODUCTS = 1 << 20
"""About how many correlations of dosages with permuted scores are in memory at once."""
_LEAST_VARIANCE_LEFT = 1e-3
"""A variant that ancestry all but explains is scaled as if it kept this share of its variance."""
_LEAST_ROUNDED_R2 = 0.98
"""Hard calls stand in for dosages whose r^2 with them is above this. Rounding others would weaken their LD."""
_HEAVY_PENALTY, _LEAST_ROUNDED_R2_IF_PENALISED = 9, 0.5
"""Variants with a larger penalty have little of a window's weight together, so their LD hardly matters."""

_SAFE_SDS = 16
"""A permuted g' r lies further from its mean than this many times the scores' norm with a chance under 1e-25."""

_Donors = TypeVar("_Donors", float, np.ndarray)


def gene_generator(seed: int, gene: str) -> np.random.Generator:
    """Random numbers that depend only on the seed and on the text that names the gene, never on the order of work."""
    return np.random.default_rng([seed, int.from_bytes(blake2b(gene.encode(), digest_size=8).digest())])


def wallace_factor(n_donors: _Donors) -> _Donors:
    """What turns -log(1 - r^2) into z^2, for a plain correlation over this many donors."""
    return n_donors - 2.5


class Permutations:
    """Draws gene-level statistics under the null hypothesis, for the genes of one region.

    Parameters
    ----------
    region
        The genotypes, variants x donors.
    genotypes
        How the donors' genotypes covary. Its axes of ancestry are taken out of each variant.
    n_permutations
        How many statistics each draw gives.
    groups : (donors,), optional
        A label for each donor. Scores then move only among donors with the same label.
    """

    def __init__(
        self,
        region: RegionGenotypes,
        genotypes: GenotypeCovariance,
        *,
        n_permutations: int,
        groups: np.ndarray | None = None,
    ) -> None:
        self.genotypes, self.groups = genotypes, groups
        self.axes = genotypes.axes.astype(np.float32)
        self.n_permutations = n_permutations
        dosages = self.dosages = region.dosages
        self.n_donors = dosages.n_donors
        forest = self.forest = region.forest
        self.members = [np.arange(self.n_donors)]
        self.row_of_donor: np.ndarray | slice = slice(None)
        if groups is not None:
            self.members = [np.flatnonzero(groups == group) for group in np.unique(groups)]
            self.row_of_donor = _rows_in_tables(self.members)
            self.forest = forest.with_donors_at(self.row_of_donor)

        # Each node's coordinates on the axes of ancestry, and the sum of squares that the axes leave.
        squares = dosages.sum_of_squares[forest.variant_of_node]
        self.node_ancestry = np.empty((len(squares), 0), np.float32)
        if self.axes.size:
            coordinates = forest.product(tiled(self.axes, np.float64), range(len(squares)))
            self.node_ancestry = coordinates[:, : self.axes.shape[1]].astype(np.float32)
        on_axes = np.square(self.node_ancestry).sum(axis=1)
        self.node_squares = np.maximum(squares - on_axes, _LEAST_VARIANCE_LEFT * squares)

        # Poorly imputed variants stay out of the forest. They are centred, freed of ancestry and scaled to length 1.
        self.in_forest = dosages.r2 > _LEAST_ROUNDED_R2
        self.row_of_dense = np.cumsum(~self.in_forest) - 1
        self.dense = dosages[~self.in_forest]
        self.dense -= self.dense.mean(axis=1, keepdims=True)
        least = _LEAST_VARIANCE_LEFT**0.5 * np.linalg.norm(self.dense, axis=1, keepdims=True)
        self.dense -= (self.dense @ self.axes) @ self.axes.T
        self.dense /= np.maximum(np.linalg.norm(self.dense, axis=1, keepdims=True), least)

    def draw(
        self, scores: np.ndarray, variants: np.ndarray, penalties: np.ndarray, generator: np.random.Generator
    ) -> np.ndarray:
        """The largest z^2 less its penalty, over a gene's variants, under each permutation of its scores.

        Parameters
        ----------
        scores : (donors,)
            The gene's donor scores.
        variants : (variants,)
            Their numbers in the region, ascending.
        penalties : (variants,)
            -2 log of each variant's weight.
        generator
            Generators in the same state permute the donors alike.

        Returns
        -------
        (permutations,)
        """
        rounded = integer_scores(scores, self.members)
        tables = self._arrange_groups(rounded, generator)
        score_squares = np.square(rounded, dtype=np.float64).sum()
        # The largest penalised z^2 has the smallest (1 - r^2) * penalty factor, which needs no logarithm.
        factor = wallace_factor(self.n_donors)
        penalty_factors = np.exp(penalties / factor).astype(np.float32)
        lowest = np.full(len(tables) * TILE, np.inf, np.float32)

        hardly_matters = (penalties > _HEAVY_PENALTY) & (self.dosages.r2[variants] > _LEAST_ROUNDED_R2_IF_PENALISED)
        in_forest = self.in_forest[variants] | hardly_matters
        if in_forest.any():
            called = variants[in_forest]
            nodes = self.forest.nodes_of(range(called[0], called[-1] + 1))
            top = np.full(len(nodes), np.inf, np.float32)
            np.minimum.at(top, self.forest.node_of_variant[called] - nodes.start, penalty_factors[in_forest])
            curvature = (top / (self.node_squares[nodes.start : nodes.stop] * score_squares)).astype(np.float32)
            score_ancestry = np.empty((0, len(lowest)), np.float32)
            if self.axes.size:
                score_ancestry = self.axes.T @ permuted_scores(tables, 1.0)[self.row_of_donor]
            offsets = self.node_ancestry[nodes.start : nodes.stop], score_ancestry
            lowest = self.forest.lowest_parabola(tables, nodes, top, curvature, offsets)
        if not in_forest.all():
            permuted = permuted_scores(tables, score_squares**-0.5)[self.row_of_donor]
            rows, dense_factors = self.row_of_dense[variants[~in_forest]], penalty_factors[~in_forest]
            n_batches = ceil(len(rows) / max(4 * TILE, _DENSE_PRODUCTS // len(lowest)))
            for batch in np.array_split(np.arange(len(rows)), n_batches):
                _minimise_dense(lowest, dense_factors[batch], self.dense[rows[batch]] @ permuted)
        return -factor * np.log(np.maximum(lowest[: self.n_permutations], 1e-7), dtype=np.float64)

    def _arrange_groups(self, scores: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        """`arrange` of each group's scores, with one group's rows after the other's."""
        tables = [arrange(scores[members], self.n_permutations, generator) for members in self.members]
        if len(tables) == 1:
            return tables[0]
        shape = len(tables[0]), sum(table.shape[1] for table in tables), _ARRANGEMENTS
        return np.concatenate(tables, axis=1, out=aligned_empty(shape, np.int16))

    def n_tests(self, variants: np.ndarray, penalties: np.ndarray) -> float:
        """The number of tests for a Bonferroni correction: the summed weights of the variants with distinct calls."""
        weights, in_forest = np.exp(-penalties / 2), self.in_forest[variants]
        by_node = np.zeros(len(self.node_squares))
        np.maximum.at(by_node, self.forest.node_of_variant[variants[in_forest]], weights[in_forest])
        return float(by_node.sum() + weights[~in_forest].sum())


def _rows_in_tables(members: list[np.ndarray]) -> np.ndarray:
    """Where each donor's permuted scores start. A group's table ends with its first few rows again."""
    rows, first = np.empty(sum(map(len, members)), np.intp), 0
    for donors in members:
        rows[donors] = first + np.arange(len(donors))
        first += len(donors) + _SHIFTS - 1
    return rows


@kernel
def _minimise_dense(lowest: np.ndarray, penalty_factors: np.ndarray, correlations: np.ndarray) -> None:
    """Lower each permutation's minimum of (1 - r^2) * penalty factor by some more variants.

    Parameters
    ----------
    lowest : float32 (permutations,)
        The minima so far, which are lowered in place.
    penalty_factors : float32 (variants,)
    correlations : float32 (variants, permutations)
        Each variant's r with the permuted scores.
    """
    for variant in range(len(penalty_factors)):
        row, penalty_factor = correlations[variant], penalty_factors[variant]
        for column in range(len(row)):
            lowest[column] = min(lowest[column], (np.float32(1) - row[column] * row[column]) * penalty_factor)


def integer_scores(scores: np.ndarray, groups: Sequence[np.ndarray | slice] = (slice(None),)) -> np.ndarray:
    """Scores scaled and rounded to int16 with a sum of exactly 0, so that their products with genotypes fit too.

    g' r = (g - 1)' r for calls of 0, 1 and 2, so it cannot exceed the sum of absolute scores. With thousands of donors
    that would leave few digits. But under permutation within `groups` of donors, Hoeffding's inequality keeps g' r near
    the groups' sums. A partial sum may overflow, since it wraps around and back.
    """
    centred = scores - scores.mean()
    largest = np.iinfo(np.int16).max
    probable_bound = sum(abs(centred[donors].sum()) for donors in groups) + _SAFE_SDS * np.linalg.norm(centred)
    scaled = centred * max((largest - len(scores)) / np.abs(centred).sum(), largest / 2 / probable_bound)
    rounded = np.floor(scaled)
    # Round up again those that lost most, until the sum is 0.
    rounded[np.argsort(rounded - scaled, kind="stable")[: -int(rounded.sum())]] += 1
    return rounded.astype(np.int16)


def arrange(scores: np.ndarray, n_permutations: int, generator: np.random.Generator) -> np.ndarray:
    """Permutations of int16 scores, as the `tables` of `Forest.lowest_parabola`.

    A tile interleaves a few cyclic shifts of each of a few shuffles, or arrangements. A donor's 128 values are then an
    aligned slice of one short array that stays in the processor's cache. The arrangements are a fixed set of random
    permutations applied to one fresh shuffle of the scores, so each is uniformly random.
    """
    layout = _layout(len(scores), ceil(n_permutations / TILE))
    return np.take(generator.permutation(scores), layout, out=aligned_empty(layout.shape, np.int16), mode="wrap")


def permuted_scores(tables: np.ndarray, factor: float) -> np.ndarray:
    """The result of `arrange` written out in float32 and multiplied by a factor: donors x permutations."""
    scaled = tables.reshape(len(tables), -1) * np.float32(factor)
    slices = np.lib.stride_tricks.sliding_window_view(scaled, TILE, axis=1)
    by_donor = slices[:, :: tables.shape[2]].swapaxes(0, 1)
    return by_donor.reshape(len(by_donor), -1)


@lru_cache(maxsize=4)
def _layout(n_donors: int, n_tiles: int) -> np.ndarray:
    """Whose score goes where in `arrange`: tiles x (donors, and the first few again) x arrangements."""
    ordered = np.broadcast_to(np.arange(n_donors)[:, None], (n_tiles, n_donors, _ARRANGEMENTS))
    shuffled = np.random.default_rng(0).permuted(ordered, axis=1)
    return np.ascontiguousarray(shuffled[:, np.arange(n_donors + _SHIFTS - 1) % n_donors])
