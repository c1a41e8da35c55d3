"""The genotypes of a region of one chromosome, in whichever form multiplies fastest."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise

import numpy as np

from cellqtl.association.forest import BLOCK
from cellqtl.association.forest_growth import grow_forest
from cellqtl.association.packed import PackedDosages, pack
from cellqtl.association.simd import tiled

_GENES_TOGETHER = 16
"""Of a dense region: their products are in memory at once."""
_MOST_FRACTIONAL = 0.25
"""With a larger share of fractional dosages, a dense product beats adding their remainders one by one."""


class RegionGenotypes:
    """Variants x donors, coded by the minor allele. Variants with equal genotypes may share one row of results."""

    def __init__(self, dosages: PackedDosages | np.ndarray) -> None:
        """An array is given to `pack`."""
        self.dosages = dosages = pack(dosages) if isinstance(dosages, np.ndarray) else dosages
        self.sign = np.where(dosages.flipped, -1.0, 1.0)
        self.forest = grow_forest(dosages.bits)
        self.dense = len(dosages.remainder) > _MOST_FRACTIONAL * len(dosages) * dosages.n_donors
        # A variant with remainders has a row of its own, and the others one for each node.
        variants = np.arange(len(dosages))
        kind = np.where(np.diff(dosages.starts), len(dosages) + variants, self.forest.node_of_variant)
        first_of_kind = np.full(2 * len(dosages), len(dosages))
        np.minimum.at(first_of_kind, kind, variants)
        is_first = first_of_kind[kind] == variants
        self.variant_of_row, self.row_of_variant = variants[is_first], (np.cumsum(is_first) - 1)[first_of_kind[kind]]
        self.block_starts = np.append(self.row_of_variant[::BLOCK], len(self.variant_of_row))
        """The first row of each block, and the number of rows."""

    def shared_blocks(self, rows: Sequence[range]) -> Iterator[tuple[range, list[int]]]:
        """Each block that is in any of these `rows_of` genes, with the numbers of those genes."""
        for start, stop in pairwise(self.block_starts.tolist()):
            if sharing := [gene for gene, own in enumerate(rows) if start in own]:
                yield range(start, stop), sharing

    def rows_of(self, variants: range) -> range:
        """The rows of the whole blocks that hold these variants."""
        return range(self.block_starts[variants.start // BLOCK], self.block_starts[-(-variants.stop // BLOCK)])

    def centred(self, rows: range) -> np.ndarray:
        """The rows' dosages less their means, in double precision."""
        dosages = self.dosages[self.variant_of_row[rows.start : rows.stop]].astype(np.float64)
        dosages -= dosages.mean(axis=1, keepdims=True)
        return dosages

    def product(self, strips: np.ndarray, rows: range) -> np.ndarray:
        """The rows' dosages times a `tiled` table, in the table's precision. The rows start a block."""
        if len(self.dosages.remainder) == 0:
            return self.forest.product(strips, rows)
        variants = self.variant_of_row[rows.start : rows.stop]
        if self.dense:
            return self.dosages[variants] @ np.concatenate(strips, axis=1)
        nodes = self.forest.node_of_variant[variants]
        products = self.forest.product(strips, range(nodes[0], nodes.max() + 1))
        return self.dosages.with_remainders(products, nodes - nodes[0], variants, strips)

    def products(self, tables: Iterable[np.ndarray], rows: Sequence[range]) -> Iterator[np.ndarray]:
        """Each gene's `rows_of` dosages times its table, in double precision."""
        if not self.dense:
            for table, own in zip(tables, rows, strict=True):
                yield self.product(tiled(table, np.float64), own)[:, : table.shape[1]]
            return
        tables = iter(tables)
        for first in range(0, len(rows), _GENES_TOGETHER):
            yield from self._dense_products(
                list(islice(tables, _GENES_TOGETHER)), rows[first : first + _GENES_TOGETHER]
            )

    def _dense_products(self, tables: Sequence[np.ndarray], rows: Sequence[range]) -> list[np.ndarray]:
        """Neighbouring genes share a block's conversion to double precision, which costs more than one's product."""
        products = [np.empty((len(own), table.shape[1])) for table, own in zip(tables, rows, strict=True)]
        for block, sharing in self.shared_blocks(rows):
            dosages = self.dosages[self.variant_of_row[block.start : block.stop]].astype(np.float64)
            joined = dosages @ np.hstack([tables[gene] for gene in sharing])
            column = 0
            for gene in sharing:
                row, width = block.start - rows[gene].start, tables[gene].shape[1]
                products[gene][row : row + len(block)] = joined[:, column : column + width]
                column += width
        return products
