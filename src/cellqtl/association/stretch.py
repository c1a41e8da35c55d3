"""The genotypes of a stretch of one chromosome, in whichever form multiplies fastest."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise

import numpy as np

from cellqtl.association.calls import round_to_calls
from cellqtl.association.forest import BLOCK
from cellqtl.association.forest_growth import grow_forest
from cellqtl.association.lanes import tiled

_GENES_TOGETHER = 16
"""Of a dense stretch: their products are in memory at once."""


class Stretch:
    """Variants x donors, coded by the minor allele. Variants with equal genotypes may share one row of results."""

    def __init__(self, dosages: np.ndarray) -> None:
        """`dosages` are float32 without missing values, and are overwritten."""
        flipped = np.einsum("ij->i", dosages) > dosages.shape[1]
        self.calls = round_to_calls(dosages, flipped)
        self.dosages = dosages
        self.sign = np.where(flipped, -1.0, 1.0)
        self.forest = grow_forest(self.calls.bits)
        self.row_of_variant = self.variant_of_row = np.arange(len(dosages))
        if self.calls.exact:
            self.row_of_variant, self.variant_of_row = self.forest.node_of_variant, self.forest.variant_of_node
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
        if self.calls.exact:
            return self.forest.product(strips, rows)
        if self.calls.remainders is None:
            return self.dosages[rows.start : rows.stop] @ np.concatenate(strips, axis=1)
        nodes = self.forest.nodes_of(rows)
        places = self.forest.node_of_variant[rows.start : rows.stop] - nodes.start
        return self.calls.remainders.added_to(self.forest.product(strips, nodes), places, strips, rows.start)

    def products(self, tables: Iterable[np.ndarray], rows: Sequence[range]) -> Iterator[np.ndarray]:
        """Each gene's `rows_of` dosages times its table, in double precision."""
        if self.calls.remainders is not None:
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
            joined = self.dosages[block.start : block.stop].astype(np.float64) @ np.hstack(
                [tables[gene] for gene in sharing]
            )
            column = 0
            for gene in sharing:
                row, width = block.start - rows[gene].start, tables[gene].shape[1]
                products[gene][row : row + len(block)] = joined[:, column : column + width]
                column += width
        return products
