"""The LD forest: products with a genotype matrix, at the cost of the differences between neighbouring variants.

Variants in LD differ in few donors. Each distinct genotype vector is a node. Its parent is the most similar of the
nodes just before it, if any is more similar than a vector of zeros. The carriers of one haplotype recur in many
differences, so a node may also reuse the differences that recent nodes list:

    g[node] = g[parent] + (reused differences, each added or subtracted) + (the differences that the node lists)

The product of g[node] with any table is therefore a sum of recent products and of a few rows of that table.
"""

from typing import NamedTuple

import numpy as np

from cellqtl.association import simd
from cellqtl.jit import kernel

BLOCK = 512
"""The forest restarts after this many variants, so that a window can begin anywhere and rounding cannot build up."""
REACH = 128
"""How many nodes back a parent or a reused node may be. A recent node's slot is its number modulo this."""
_ZERO_ROW = 2 * REACH
"""The row of `recent` that stays zero; see `_node_product`."""


class Forest(NamedTuple):
    """The nodes of a region's genotype calls, with their entries. An entry is a difference or a reuse."""

    node_of_variant: np.ndarray
    variant_of_node: np.ndarray
    """The first variant with each node's genotypes."""
    parent: np.ndarray
    """Each node's parent, or -1."""
    starts: np.ndarray
    """Node n's differences are the entries from `starts[2n]` on, and its reuses those from `starts[2n + 1]` on."""
    source: np.ndarray
    """For each entry: the donor who differs, or the slot of the reused node."""
    step: np.ndarray
    """For each entry: by how many alleles the donor differs, or the sign with which the node is reused."""

    def nodes_of(self, variants: range) -> range:
        """The nodes whose products these variants need, from the start of their first block."""
        first = self.node_of_variant[variants.start // BLOCK * BLOCK]
        return range(first, self.node_of_variant[variants.start : variants.stop].max() + 1)

    def with_donors_at(self, rows: np.ndarray) -> "Forest":
        """The forest for tables in which donor i has the row `rows[i]`."""
        is_difference = np.repeat(np.arange(len(self.starts) - 1) % 2 == 0, np.diff(self.starts).astype(np.intp))
        differences, source = np.flatnonzero(is_difference), self.source.copy()
        source[differences] = rows[source[differences]]
        return self._replace(source=source)

    def product(self, strips: np.ndarray, nodes: range) -> np.ndarray:
        """The nodes' genotypes times a `tiled` table with a row per donor. The first node must start a block."""
        products = simd.aligned_empty((len(nodes), strips.shape[0] * strips.shape[2]), strips.dtype.type)
        recent = simd.aligned_zeros((_ZERO_ROW + 1, strips.shape[2]), strips.dtype.type)
        _multiply(self, strips, nodes.start, recent, products)
        return products

    def lowest_parabola(
        self,
        tables: np.ndarray,
        nodes: range,
        top: np.ndarray,
        curvature: np.ndarray,
        offsets: tuple[np.ndarray, np.ndarray],
    ) -> np.ndarray:
        """For each of many score vectors r, the minimum over nodes g of top - curvature * (g' r - offset)^2.

        Parameters
        ----------
        tables : int16 (tiles, rows, stride)
            The score vectors, 128 to a tile. Donor i's values in tile t are the 128 that start at `tables[t, i]`.
        nodes
            The first must start a block.
        top, curvature : float32 (nodes,)
            A node with an infinite `top` is left out.
        offsets : float32 (nodes, terms) and (terms, vectors)
            Two matrices whose product is the offset of each node and vector.

        Returns
        -------
        float32 (vectors,)
        """
        recent = simd.aligned_zeros((_ZERO_ROW + 1, 128), np.int16)
        lowest = simd.aligned_zeros((len(tables), 128), np.float32)
        lowest.fill(np.inf)
        _minimise(self, tables, nodes.start, top, curvature, offsets, recent, lowest)
        return lowest.ravel()


@kernel
def add_entries(
    total: simd.Tile, start: int, stop: int, source: np.ndarray, step: np.ndarray, table: np.ndarray, at: int, by: int
) -> simd.Tile:
    """Add a sparse vector's product with one tile's columns of a table.

    Parameters
    ----------
    total
        The tile to add to.
    start, stop
        Which entries make up the sparse vector.
    source, step : (entries,)
        Each entry's row of the table, and its factor.
    table, at, by
        A contiguous array, in which row i's tile starts at the flat index `at + i * by`.

    Returns
    -------
    The new total.
    """
    for entry in range(np.uint64(start), np.uint64(stop)):
        total = simd.add_multiple(total, step[entry], simd.load(table, at + np.int64(source[entry]) * by))
    return total


@kernel
def _node_product(forest: Forest, node: int, table: np.ndarray, at: int, by: int, recent: np.ndarray) -> simd.Tile:
    """One node's product with one tile's columns of a table. The block's nodes must come in order.

    Parameters
    ----------
    table, at, by
        As in `add_entries`, with a row per donor.
    recent : (2 * REACH + 1, tile width)
        By slot, the products of the recent nodes' listed differences; then those of their whole genotypes; then a row
        of zeros. This node's two products are written to it.

    Returns
    -------
    The product, as a tile.
    """
    _, _, parent, starts, source, step = forest
    width, slot = recent.shape[1], node % REACH
    zeros = simd.load(recent, _ZERO_ROW * width)
    listed = add_entries(zeros, starts[2 * node], starts[2 * node + 1], source, step, table, at, by)
    parent_row = REACH + parent[node] % REACH if parent[node] >= 0 else _ZERO_ROW
    total = simd.add_multiple(listed, 1, simd.load(recent, parent_row * width))
    total = add_entries(total, starts[2 * node + 1], starts[2 * node + 2], source, step, recent, 0, width)
    simd.store(recent, slot * width, listed)
    simd.store(recent, (REACH + slot) * width, total)
    return total


@kernel
def _multiply(forest: Forest, strips: np.ndarray, first_node: int, recent: np.ndarray, products: np.ndarray) -> None:
    """The loop of `Forest.product`.

    Parameters
    ----------
    strips : (strips, donors, tile width)
        The table, from `tiled`.
    recent : (2 * REACH + 1, tile width)
        Zeros, as working space for `_node_product`.
    products : (nodes, strips * tile width)
        Filled in, for the nodes from `first_node` on.
    """
    n_strips, n_donors, width = strips.shape
    for strip in range(n_strips):
        for row in range(len(products)):
            total = _node_product(forest, first_node + row, strips, strip * n_donors * width, width, recent)
            simd.store(products, row * products.shape[1] + strip * width, total)


@kernel
def _minimise(
    forest: Forest,
    tables: np.ndarray,
    first_node: int,
    top: np.ndarray,
    curvature: np.ndarray,
    offsets: tuple[np.ndarray, np.ndarray],
    recent: np.ndarray,
    lowest: np.ndarray,
) -> None:
    """The loop of `Forest.lowest_parabola`, which describes the other arguments.

    Parameters
    ----------
    recent : int16 (2 * REACH + 1, 128)
        Zeros, as working space for `_node_product`.
    lowest : float32 (tiles, 128)
        Each vector's minimum so far, which is lowered in place.
    """
    width, stride = recent.shape[1], tables.shape[2]
    by_node, by_vector = offsets
    for tile in range(len(tables)):
        for row in range(len(top)):
            total = _node_product(forest, first_node + row, tables, tile * tables.shape[1] * stride, stride, recent)
            if top[row] < np.inf:
                values = simd.as_floats(total)
                for term in range(len(by_vector)):
                    vector_terms = simd.load_like(by_vector, term * by_vector.shape[1] + tile * width, values)
                    values = simd.add_multiple(values, -by_node[row, term], vector_terms)
                simd.lower_to_parabola(lowest, tile * width, top[row], curvature[row], values)
