"""Reads `finemap`'s Parquet file of variants piece by piece, since it can be too large for memory."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cellqtl.io.arrow_text import joined
from cellqtl.io.sumstats.stream import numbers
from cellqtl.results.columns import VARIANT_NAMES


def variant_keys(variants: pa.Table | pa.RecordBatch) -> pd.Index:
    """Each variant as `chrom:pos:effect_allele:other_allele`, so that one with two IDs is matched to the GWAS once."""
    fields = [variants[name].cast(pa.string()).fill_null("") for name in VARIANT_NAMES if name != "variant_id"]
    return pd.Index(numbers(joined(*fields, separator=":")), dtype=object)


def distinct_variants(path: Path) -> pd.DataFrame:
    """Each variant once, with its frequency, indexed by `variant_keys`. Most recur in many genes and cell types."""
    seen: set[str] = set()
    new_variants = []
    with pq.ParquetFile(path, pre_buffer=False) as file:
        for batch in file.iter_batches(columns=[*VARIANT_NAMES, "effect_allele_freq"]):
            keys = variant_keys(batch)
            is_new = np.array([key not in seen for key in keys], bool) & ~keys.duplicated()
            seen.update(keys[is_new])
            new_variants.append(batch.filter(is_new).to_pandas().set_index(keys[is_new]))
    return pd.concat(new_variants)


def row_groups_of_whole_genes(path: Path) -> list[list[int]]:
    """The numbers of the file's row groups, in lists that never split a gene."""
    lists: list[list[int]] = []
    last_gene = None
    with pq.ParquetFile(path) as file:
        for row_group in range(file.num_row_groups):
            genes = file.read_row_group(row_group, ["cell_type", "gene_id"])
            if genes[:1].to_pylist() != last_gene:
                lists.append([])
            lists[-1].append(row_group)
            last_gene = genes[-1:].to_pylist()
    return lists


def genes_in(path: Path, row_groups: list[int]) -> Iterator[tuple[tuple[str, str], pa.Table]]:
    """Each cell type and gene of these row groups, with its variants, which lie together in the file."""
    with pq.ParquetFile(path, pre_buffer=False) as file:
        table = file.read_row_groups(row_groups)
    cell_types, genes = table["cell_type"], table["gene_id"]
    differs_from_next = pc.or_(pc.not_equal(cell_types[1:], cell_types[:-1]), pc.not_equal(genes[1:], genes[:-1]))
    later_starts = np.flatnonzero(numbers(differs_from_next)) + 1
    for start, end in pairwise([0, *later_starts, len(table)]):
        yield (cell_types[start].as_py(), genes[start].as_py()), table[start:end]
