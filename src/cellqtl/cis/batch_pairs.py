"""Writes the pairs of a gene batch's tested genes: all of them, and the candidates for significance."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import numpy as np
import pyarrow as pa

from cellqtl.association.null_model import NullModel
from cellqtl.association.scan import Scan
from cellqtl.results.pair_files import six_digits, write_pairs
from cellqtl.results.tables import PAIRS
from cellqtl.significance.gene_test import GeneTest

_PAIRS_AT_A_TIME = 500_000


@dataclass(frozen=True)
class TestedGene:
    """A gene with its null model, its nominal tests and its gene-level test."""

    gene_id: str
    model: NullModel
    scan: Scan
    distances: np.ndarray
    """The distances of the scan's variants from the TSS."""
    test: GeneTest


def write_all_pairs(cell_type: str, genes: list[TestedGene], variants: pa.Table, path: Path) -> None:
    """Write every tested pair, a few genes at a time. The scans' variants are rows of `variants`.

    Only the candidates for significance keep all their digits, as they have in the other tables.
    """
    genes = [replace(gene, scan=_rounded(gene.scan, gene.test.candidates)) for gene in genes]
    group_of_gene = np.cumsum([len(gene.distances) for gene in genes]) // _PAIRS_AT_A_TIME
    groups = (list(compress(genes, group_of_gene == number)) for number in np.unique(group_of_gene))
    write_pairs((_pairs_table(cell_type, group, variants, [slice(None)] * len(group)) for group in groups), path)


def write_candidates(cell_type: str, genes: list[TestedGene], variants: pa.Table, path: Path) -> None:
    """Write the pairs that may prove significant, once the correction over genes has given its threshold."""
    table = _pairs_table(cell_type, genes, variants, [gene.test.candidates for gene in genes])
    p_adjusted = np.concatenate([gene.test.p_adjusted for gene in genes])
    is_lead = np.concatenate([gene.test.candidates == gene.test.lead for gene in genes])
    table = table.append_column("p_adjusted", pa.array(p_adjusted)).append_column("is_lead", pa.array(is_lead))
    write_pairs([table], path)


def _rounded(scan: Scan, exact: np.ndarray) -> Scan:
    """The scan with six digits, except in the rows `exact`. P-values go up, so that none comes to pass a threshold."""
    rounded = replace(
        scan, beta=six_digits(scan.beta), se=six_digits(scan.se), p_nominal=six_digits(scan.p_nominal, up=True)
    )
    for name in ("beta", "se", "p_nominal"):
        getattr(rounded, name)[exact] = getattr(scan, name)[exact]
    return rounded


def _pairs_table(
    cell_type: str, genes: list[TestedGene], variants: pa.Table, chosen: Sequence[np.ndarray | slice]
) -> pa.Table:
    """The `chosen` pairs of each gene's scan. Text columns are dictionaries, so that no text is copied per pair."""

    def by_pair(by_gene: Iterable[np.ndarray], dtype: type = np.float64) -> np.ndarray:
        return np.concatenate([values[rows] for values, rows in zip(by_gene, chosen, strict=True)], dtype=dtype)

    variant = by_pair((gene.scan.variants for gene in genes), np.int32)
    gene_number = by_pair((np.broadcast_to(n, len(gene.distances)) for n, gene in enumerate(genes)), np.int32)
    columns: dict[str, pa.Array | np.ndarray] = {
        "cell_type": pa.DictionaryArray.from_arrays(np.zeros(len(variant), np.int32), pa.array([cell_type])),
        "gene_id": pa.DictionaryArray.from_arrays(gene_number, pa.array([gene.gene_id for gene in genes])),
        "tss_distance": by_pair((gene.distances for gene in genes), np.int64),
    }
    columns |= {name: by_pair(getattr(gene.scan, name) for gene in genes) for name in ("beta", "se", "p_nominal")}
    # A dictionary is written whole, so it should hold only the variants that these pairs have.
    is_used = np.zeros(len(variants), bool)
    is_used[variant] = True
    used, row_in_used = variants.filter(is_used), (np.cumsum(is_used, dtype=np.int32) - 1)[variant]
    for name in ("variant_id", "chrom", "effect_allele", "other_allele"):
        columns[name] = used[name].combine_chunks().dictionary_encode().take(row_in_used)
    for name in ("pos", "effect_allele_freq"):
        columns[name] = used[name].to_numpy()[row_in_used]
    return pa.table({name: columns[name] for name in PAIRS.names})
