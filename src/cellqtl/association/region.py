"""The genotypes of a region of one chromosome, in whichever form multiplies fastest."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise
from math import ceil

import numpy as np

from cellqtl.association.forest import BLOCK
from cellqtl.association.forest_growth import grow_forest
from cellqtl.association.packed import PackedDosages, pack
from cellqtl.association.simd import tiled
from cellqtl.jit import kernel

_GENES_TOGETHER = 16
"""How many genes' dense products are in memory at once."""
_TERMS_AT_A_TIME = 2**16
"""This many terms of quadratic forms stay in the processor's cache."""
_MOST_FRACTIONAL = 0.25
"""With a larger share of fractional dosages, a dense product beats adding their remainders one by one."""


class RegionGenotypes:
    """Variants x donors, coded by the minor allele and ready to be multiplied by many tables.

    Products have a row for each distinct genotype vector, so variants in perfect LD may share one. `row_of_variant` and
    `variant_of_row` translate. Rows come in blocks, each of `forest.BLOCK` variants.

    Parameters
    ----------
    dosages : (variants, donors)
        In order of position. An array goes through `pack`, which overwrites it.
    """

    def __init__(self, dosages: PackedDosages | np.ndarray) -> None:
        self.dosages = dosages = pack(dosages) if isinstance(dosages, np.ndarray) else dosages
        self.sign = np.where(dosages.flipped, -1.0, 1.0)
        """Turns an effect of the minor allele into that of the allele that was given."""
        self.forest = grow_forest(dosages.bits)
        self.dense = len(dosages.remainder) > _MOST_FRACTIONAL * len(dosages) * dosages.n_donors
        # Variants with the same key share a row. That is their node, unless they have remainders.
        variants = np.arange(len(dosages))
        key = np.where(np.diff(dosages.starts) > 0, len(dosages) + variants, self.forest.node_of_variant)
        first_with_key = np.full(2 * len(dosages), len(dosages))
        np.minimum.at(first_with_key, key, variants)
        is_first = first_with_key[key] == variants
        self.variant_of_row = variants[is_first]
        self.row_of_variant = (np.cumsum(is_first) - 1)[first_with_key[key]]
        self.block_starts = np.append(self.row_of_variant[::BLOCK], len(self.variant_of_row))
        """The first row of each block, and the number of rows."""

    def shared_blocks(self, rows: Sequence[range]) -> Iterator[tuple[range, list[int]]]:
        """The rows of each block that any gene needs, and the numbers of those genes. `rows` are their `rows_of`."""
        for start, stop in pairwise(self.block_starts.tolist()):
            if genes := [gene for gene, gene_rows in enumerate(rows) if start in gene_rows]:
                yield range(start, stop), genes

    def rows_of(self, variants: range) -> range:
        """The rows of the whole blocks that hold these variants."""
        return range(self.block_starts[variants.start // BLOCK], self.block_starts[ceil(variants.stop / BLOCK)])

    def centred(self, rows: range) -> np.ndarray:
        """The rows' dosages less their means, in double precision."""
        dosages = self.dosages[self.variant_of_row[rows.start : rows.stop]].astype(np.float64)
        dosages -= dosages.mean(axis=1, keepdims=True)
        return dosages

    def quadratic_forms(self, rows: range, pairs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Weighted sums of each row's `centred` dosages: their squares, and then the products of some pairs of donors.

        `pairs` are 2 x pairs, and `weights` are genes x (donors + pairs). The result is genes x rows.
        """
        sums, variants = np.empty((len(weights), len(rows))), self.variant_of_row[rows.start : rows.stop]
        terms = np.empty((max(_TERMS_AT_A_TIME // weights.shape[1], 32), weights.shape[1]))
        for start in range(0, len(rows), len(terms)):
            dosages = self.dosages[variants[start : start + len(terms)]]
            _centred_products(dosages, pairs, terms)
            sums[:, start : start + len(dosages)] = weights @ terms[: len(dosages)].T
        return sums

    def product(self, strips: np.ndarray, rows: range) -> np.ndarray:
        """The rows' dosages times a `tiled` table, in the table's precision. The first row must start a block."""
        if len(self.dosages.remainder) == 0:
            return self.forest.product(strips, rows)
        variants = self.variant_of_row[rows.start : rows.stop]
        if self.dense:
            return self.dosages[variants] @ np.concatenate(strips, axis=1)
        nodes = self.forest.node_of_variant[variants]
        products = self.forest.product(strips, range(nodes[0], nodes.max() + 1))
        return self.dosages.with_remainders(products, nodes - nodes[0], variants, strips)

    def products(self, tables: Iterable[np.ndarray], rows: Sequence[range]) -> Iterator[np.ndarray]:
        """For each gene, the dosages of its `rows_of` times its table (donors x columns), in double precision."""
        if not self.dense:
            for table, gene_rows in zip(tables, rows, strict=True):
                yield self.product(tiled(table, np.float64), gene_rows)[:, : table.shape[1]]
            return
        tables = iter(tables)
        for first in range(0, len(rows), _GENES_TOGETHER):
            batch = list(islice(tables, _GENES_TOGETHER))
            yield from self._dense_products(batch, rows[first : first + _GENES_TOGETHER])

    def _dense_products(self, tables: Sequence[np.ndarray], rows: Sequence[range]) -> list[np.ndarray]:
        """Converts each block to double precision once for all genes, since that costs more than a gene's product."""
        products = [np.empty((len(gene_rows), table.shape[1])) for table, gene_rows in zip(tables, rows, strict=True)]
        for block, genes in self.shared_blocks(rows):
            dosages = self.dosages[self.variant_of_row[block.start : block.stop]].astype(np.float64)
            joined = dosages @ np.hstack([tables[gene] for gene in genes])
            column = 0
            for gene in genes:
                row, width = block.start - rows[gene].start, tables[gene].shape[1]
                products[gene][row : row + len(block)] = joined[:, column : column + width]
                column += width
        return products


@kernel
def _centred_products(dosages: np.ndarray, pairs: np.ndarray, terms: np.ndarray) -> None:
    """Fill in the first rows of `terms`: each variant's squared centred dosages, then their products for the pairs."""
    n_donors = dosages.shape[1]
    for variant in range(len(dosages)):
        row, out = dosages[variant], terms[variant]
        total = np.int64(0)  # in fixed point, since a sum of integers vectorises
        for donor in range(n_donors):
            total += np.int64(np.float64(row[donor]) * 2.0**40)
        mean = total / 2.0**40 / n_donors
        for donor in range(n_donors):
            out[donor] = (row[donor] - mean) ** 2
        for pair in range(pairs.shape[1]):
            out[n_donors + pair] = (row[pairs[0, pair]] - mean) * (row[pairs[1, pair]] - mean)
