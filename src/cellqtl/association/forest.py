"""The LD forest: products with a genotype matrix, at the cost of the differences between neighbouring variants.

Each distinct genotype vector is a node, whose parent is the most similar of the nodes just before it, or none. The
same carriers of a haplotype recur in many differences, so a node may also borrow the differences of recent nodes. Its
product with any table is its parent's, plus what it borrows, plus a few rows of that table.
"""

from typing import Any, NamedTuple

import numpy as np

from cellqtl.association.simd import (
    add_multiple,
    aligned_empty,
    aligned_zeros,
    as_floats,
    load,
    load_like,
    lower_to_parabola,
    store,
)
from cellqtl.jit import kernel

BLOCK = 512
"""The forest restarts after this many variants, so that a window can begin anywhere and rounding cannot build up."""
REACH = 128
"""How many nodes back a parent or a lender may be."""
_NOTHING = 2 * REACH
"""A walk keeps the recent nodes' own differences, then their totals, and in this row zeros."""


class Forest(NamedTuple):
    node_of_variant: np.ndarray
    variant_of_node: np.ndarray
    """The first variant with this node's genotypes."""
    parent: np.ndarray
    """A node's parent, or -1."""
    starts: np.ndarray
    """Node n's own differences are the entries from `starts[2n]`, and its loans those from `starts[2n + 1]`."""
    source: np.ndarray
    """A difference's donor, or a loan's lender modulo REACH."""
    step: np.ndarray

    def nodes_of(self, variants: range) -> range:
        """The nodes to walk for these variants: from the start of their first block."""
        first = self.node_of_variant[variants.start // BLOCK * BLOCK]
        return range(first, self.node_of_variant[variants.start : variants.stop].max() + 1)

    def with_donors_at(self, rows: np.ndarray) -> "Forest":
        """The forest for tables in which donor i has the row `rows[i]`."""
        is_difference = np.repeat(np.arange(len(self.starts) - 1) % 2 == 0, np.diff(self.starts).astype(np.intp))
        differences, source = np.flatnonzero(is_difference), self.source.copy()
        source[differences] = rows[source[differences]]
        return self._replace(source=source)

    def product(self, strips: np.ndarray, nodes: range) -> np.ndarray:
        """The nodes' genotypes times a `tiled` table with a row per donor. The nodes start a block."""
        rows = aligned_empty((len(nodes), strips.shape[0] * strips.shape[2]), strips.dtype.type)
        recent = aligned_zeros((_NOTHING + 1, strips.shape[2]), strips.dtype.type)
        _multiply(self.parent, self.starts, self.source, self.step, strips, nodes.start, recent, rows)
        return rows

    def lowest_parabola(
        self,
        tables: np.ndarray,
        nodes: range,
        top: np.ndarray,
        curvature: np.ndarray,
        offsets: tuple[np.ndarray, np.ndarray],
    ) -> np.ndarray:
        """The minimum over nodes of top - curvature * (g' r - offset)^2, for many int16 vectors r.

        Donor i's values in tile t are the 128 that start at `tables[t, i]`. `top` and `curvature` are
        per node, and a node with an infinite `top` is left out. The offsets are the product of two float32 matrices,
        nodes x few and few x vectors.
        """
        recent = aligned_zeros((_NOTHING + 1, 128), np.int16)
        lowest = aligned_zeros((len(tables), 128), np.float32)
        lowest.fill(np.inf)
        arrays = self.parent, self.starts, self.source, self.step
        _minimise(*arrays, tables, nodes.start, top, curvature, offsets, recent, lowest)
        return lowest.ravel()


@kernel
def add_entries(
    total: Any, start: int, stop: int, source: np.ndarray, step: np.ndarray, table: np.ndarray, at: int, by: int
) -> Any:
    """`total` plus these entries' steps times their tiles, which start at `at + source * by` of the table."""
    for entry in range(np.uint64(start), np.uint64(stop)):
        total = add_multiple(total, step[entry], load(table, at + np.int64(source[entry]) * by))
    return total


@kernel
def _visit(
    node: int,
    parent: np.ndarray,
    starts: np.ndarray,
    source: np.ndarray,
    step: np.ndarray,
    table: np.ndarray,
    at: int,
    by: int,
    recent: np.ndarray,
) -> Any:
    """The node's product with one tile of the table, which is also noted in `recent`."""
    lanes, slot = recent.shape[1], node % REACH
    own = load(recent, _NOTHING * lanes)
    own = add_entries(own, starts[2 * node], starts[2 * node + 1], source, step, table, at, by)
    total = add_multiple(
        own, 1, load(recent, (REACH + parent[node] % REACH if parent[node] >= 0 else _NOTHING) * lanes)
    )
    total = add_entries(total, starts[2 * node + 1], starts[2 * node + 2], source, step, recent, 0, lanes)
    store(recent, slot * lanes, own)
    store(recent, (REACH + slot) * lanes, total)
    return total


@kernel
def _multiply(
    parent: np.ndarray,
    starts: np.ndarray,
    source: np.ndarray,
    step: np.ndarray,
    strips: np.ndarray,
    first: int,
    recent: np.ndarray,
    rows: np.ndarray,
) -> None:
    n_strips, n_donors, lanes = strips.shape
    for strip in range(n_strips):
        for row in range(len(rows)):
            total = _visit(first + row, parent, starts, source, step, strips, strip * n_donors * lanes, lanes, recent)
            store(rows, row * rows.shape[1] + strip * lanes, total)


@kernel
def _minimise(
    parent: np.ndarray,
    starts: np.ndarray,
    source: np.ndarray,
    step: np.ndarray,
    tables: np.ndarray,
    first: int,
    top: np.ndarray,
    curvature: np.ndarray,
    offsets: tuple[np.ndarray, np.ndarray],
    recent: np.ndarray,
    lowest: np.ndarray,
) -> None:
    lanes, stride = recent.shape[1], tables.shape[2]
    by_node, by_vector = offsets
    for tile in range(len(tables)):
        for row in range(len(top)):
            at = tile * tables.shape[1] * stride
            total = _visit(first + row, parent, starts, source, step, tables, at, stride, recent)
            if top[row] < np.inf:
                values = as_floats(total)
                for term in range(len(by_vector)):
                    along = load_like(by_vector, term * by_vector.shape[1] + tile * lanes, values)
                    values = add_multiple(values, -by_node[row, term], along)
                lower_to_parabola(lowest, tile * lanes, top[row], curvature[row], values)
