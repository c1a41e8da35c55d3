"""A gene's null distribution, from permuting its donors' scores against the genotypes.

A variant's statistic is z^2 = -(D - 2.5) log(1 - r^2), for the plain correlation r of its genotypes with the scores:
this is Wallace's normal approximation to the t test. A gene's statistic is the largest z^2 less its penalty.
Axes of ancestry are taken out of the genotypes first: the LD that they cause is not there in the observed tests.
A variant's variance differs between ancestries, and on X between the sexes, so donors are permuted within such groups.
"""

from functools import lru_cache
from hashlib import blake2b
from typing import Any

import numpy as np

from cellqtl.association.region import RegionGenotypes
from cellqtl.association.simd import aligned_empty, tiled
from cellqtl.association.structure import GenotypeCovariance
from cellqtl.jit import kernel

TILE = 128
_ARRANGEMENTS = 16
_SHIFTS = TILE // _ARRANGEMENTS
_DENSE_PRODUCTS = 1 << 20
_LEAST_SPREAD = 1e-3
_LEAST_ROUNDED_R2 = 0.98
"""Rounded dosages stand in for the dosages where they are this alike; rounding others would weaken their LD."""


def gene_generator(seed: int, gene: str) -> np.random.Generator:
    """Random numbers that depend on the seed and the gene alone."""
    return np.random.default_rng([seed, int.from_bytes(blake2b(gene.encode(), digest_size=8).digest())])


def wallace_factor(n_donors: Any) -> Any:
    """What turns -log(1 - r^2) into z^2, for a plain correlation over this many donors."""
    return n_donors - 2.5


class Permutations:
    """Draws null statistics for the genes of one region."""

    def __init__(
        self,
        region: RegionGenotypes,
        genotypes: GenotypeCovariance,
        *,
        n_permutations: int,
        groups: np.ndarray | None = None,
    ) -> None:
        """With `groups`, a label for each donor, scores move only among donors with the same label."""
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
        spread = dosages.spread[forest.variant_of_node]
        self.node_ancestry = np.empty((len(spread), 0), np.float32)
        if self.axes.size:
            along = forest.product(tiled(self.axes, np.float64), range(len(spread)))
            self.node_ancestry = along[:, : self.axes.shape[1]].astype(np.float32)
        self.node_spread = np.maximum(spread - np.square(self.node_ancestry).sum(axis=1), _LEAST_SPREAD * spread)
        self.in_forest = dosages.r2 > _LEAST_ROUNDED_R2
        self.row_of_dense = np.cumsum(~self.in_forest) - 1
        self.dense = dosages[~self.in_forest]
        self.dense -= self.dense.mean(axis=1, keepdims=True)
        least = _LEAST_SPREAD**0.5 * np.linalg.norm(self.dense, axis=1, keepdims=True)
        self.dense -= (self.dense @ self.axes) @ self.axes.T
        self.dense /= np.maximum(np.linalg.norm(self.dense, axis=1, keepdims=True), least)

    def draw(
        self, scores: np.ndarray, variants: np.ndarray, penalties: np.ndarray, generator: np.random.Generator
    ) -> np.ndarray:
        """The gene's statistic under each permutation, over these variants of the region (ascending)."""
        rounded = whole_scores(scores)
        tables = self.arrange(rounded, generator)
        score_spread = np.square(rounded, dtype=np.float64).sum()
        # The largest penalised z^2 is the smallest (1 - r^2) * handicap, which needs no logarithm.
        factor = wallace_factor(self.n_donors)
        handicaps = np.exp(penalties / factor).astype(np.float32)
        lowest = np.full(len(tables) * TILE, np.inf, np.float32)

        in_forest = self.in_forest[variants]
        if in_forest.any():
            members = variants[in_forest]
            nodes = self.forest.nodes_of(range(members[0], members[-1] + 1))
            top = np.full(len(nodes), np.inf, np.float32)
            np.minimum.at(top, self.forest.node_of_variant[members] - nodes.start, handicaps[in_forest])
            curvature = (top / (self.node_spread[nodes.start : nodes.stop] * score_spread)).astype(np.float32)
            ancestry = (
                self.axes.T @ permuted_scores(tables, np.float32(1))[self.row_of_donor]
                if self.axes.size
                else np.empty((0, len(lowest)), np.float32)
            )
            offsets = self.node_ancestry[nodes.start : nodes.stop], ancestry
            lowest = self.forest.lowest_parabola(tables, nodes, top, curvature, offsets)
        if not in_forest.all():
            permuted = permuted_scores(tables, np.float32(score_spread**-0.5))[self.row_of_donor]
            rows, tops = self.row_of_dense[variants[~in_forest]], handicaps[~in_forest]
            n_parts = -(-len(rows) // max(4 * TILE, _DENSE_PRODUCTS // len(lowest)))
            for part, top in zip(np.array_split(rows, n_parts), np.array_split(tops, n_parts), strict=True):
                _lower(lowest, top, self.dense[part] @ permuted)
        return -factor * np.log(np.maximum(lowest[: self.n_permutations], 1e-7), dtype=np.float64)

    def arrange(self, scores: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        """Each group's permutations, one group after the other."""
        tables = [arrange(scores[members], self.n_permutations, generator) for members in self.members]
        if len(tables) == 1:
            return tables[0]
        shape = len(tables[0]), sum(table.shape[1] for table in tables), _ARRANGEMENTS
        return np.concatenate(tables, axis=1, out=aligned_empty(shape, np.int16))

    def n_tests(self, variants: np.ndarray, penalties: np.ndarray) -> float:
        """Bonferroni's number for these variants: the summed weights of those whose genotypes differ."""
        weights, in_forest = np.exp(-penalties / 2), self.in_forest[variants]
        by_node = np.zeros(len(self.node_spread))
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
def _lower(lowest: np.ndarray, handicaps: np.ndarray, correlations: np.ndarray) -> None:
    """Lowers each permutation's entry to the smallest (1 - r^2) * handicap of these variants."""
    for variant in range(len(handicaps)):
        row, handicap = correlations[variant], handicaps[variant]
        for column in range(len(row)):
            lowest[column] = min(lowest[column], (np.float32(1) - row[column] * row[column]) * handicap)


def whole_scores(scores: np.ndarray) -> np.ndarray:
    """Scores scaled and rounded to int16 with a sum of exactly 0.

    Then g' r = (g - 1)' r for calls of 0, 1 and 2, so it cannot exceed the sum of absolute scores, which fits.
    """
    centred = scores - scores.mean()
    scaled = centred * ((np.iinfo(np.int16).max - len(scores)) / np.abs(centred).sum())
    rounded = np.floor(scaled)
    rounded[np.argsort(rounded - scaled, kind="stable")[: -int(rounded.sum())]] += 1
    return rounded.astype(np.int16)


def arrange(scores: np.ndarray, n_permutations: int, generator: np.random.Generator) -> np.ndarray:
    """Permutations in the layout of `Forest.lowest_parabola`.

    A tile is a few cyclic shifts of each of a few arrangements, interleaved. A donor's 128 values are then an aligned
    slice of one short array that stays in the processor's cache. The arrangements are one shuffle of the scores under
    a fixed set of random permutations, so each is uniformly random.
    """
    layout = _layout(len(scores), -(-n_permutations // TILE))
    return np.take(generator.permutation(scores), layout, out=aligned_empty(layout.shape, np.int16), mode="wrap")


def permuted_scores(tables: np.ndarray, factor: Any = 1) -> np.ndarray:
    """The arranged permutations written out, times a factor: donors x permutations."""
    slices = np.lib.stride_tricks.sliding_window_view(tables.reshape(len(tables), -1) * factor, TILE, axis=1)
    by_donor = slices[:, :: tables.shape[2]].swapaxes(0, 1)
    return by_donor.reshape(len(by_donor), -1)


@lru_cache(maxsize=4)
def _layout(n_donors: int, n_tiles: int) -> np.ndarray:
    """Tiles x (donors, and the first few again) x arrangements."""
    ordered = np.broadcast_to(np.arange(n_donors)[:, None], (n_tiles, n_donors, _ARRANGEMENTS))
    shuffled = np.random.default_rng(0).permuted(ordered, axis=1)
    return np.ascontiguousarray(shuffled[:, np.arange(n_donors + _SHIFTS - 1) % n_donors])
