"""Writes the tested pairs of a gene batch's genes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from cellqtl.association.null_model import NullModel
from cellqtl.association.scan import Scan
from cellqtl.results.legacy_columns import PAIRS
from cellqtl.results.pair_files import write_pairs
from cellqtl.significance.gene_test import GeneTest

_PAIRS_AT_A_TIME = 500_000


@dataclass(frozen=True)
class TestedGene:
    gene_id: str
    model: NullModel
    scan: Scan
    distances: np.ndarray
    test: GeneTest


def write_pairs_of_batch(
    cell_type: str, genes: list[TestedGene], variants: pa.Table, *, pairs: Path | None, candidates: Path
) -> None:
    """The candidates are the pairs that may prove significant."""
    if pairs is not None:
        group = np.cumsum([len(gene.distances) for gene in genes]) // _PAIRS_AT_A_TIME
        groups = (list(compress(genes, group == number)) for number in np.unique(group))
        write_pairs((_pairs_table(cell_type, some, variants, [slice(None)] * len(some)) for some in groups), pairs)
    table = _pairs_table(cell_type, genes, variants, [gene.test.candidates for gene in genes])
    write_pairs([_with_verdicts(table, genes)], candidates)


def _pairs_table(cell_type: str, genes: list[TestedGene], variants: pa.Table, chosen: Sequence[Any]) -> pa.Table:
    """`chosen` indexes each gene's scan. Text columns are dictionaries, so that no text is copied per pair."""

    def joined(values: Iterable[np.ndarray], dtype: type = np.float64) -> np.ndarray:
        return np.concatenate([own[rows] for own, rows in zip(values, chosen, strict=True)], dtype=dtype)

    variant = joined((gene.scan.variants for gene in genes), np.int32)
    gene_number = joined((np.broadcast_to(n, len(gene.distances)) for n, gene in enumerate(genes)), np.int32)
    columns = {
        "cell_type": pa.DictionaryArray.from_arrays(np.zeros(len(variant), np.int32), [cell_type]),
        "gene_id": pa.DictionaryArray.from_arrays(gene_number, [gene.gene_id for gene in genes]),
        "tss_distance": joined((gene.distances for gene in genes), np.int64),
    }
    columns |= {name: joined(getattr(gene.scan, name) for gene in genes) for name in ("beta", "se", "p_nominal")}
    used = np.zeros(len(variants), bool)
    used[variant] = True
    variants, places = variants.filter(used), (np.cumsum(used, dtype=np.int32) - 1)[variant]
    for name in ("variant_id", "chrom", "effect_allele", "other_allele"):
        columns[name] = variants[name].combine_chunks().dictionary_encode().take(places)
    for name in ("pos", "effect_allele_freq"):
        columns[name] = variants[name].to_numpy()[places]
    return pa.table({name: columns[name] for name in PAIRS})


def _with_verdicts(candidates: pa.Table, genes: list[TestedGene]) -> pa.Table:
    candidates = candidates.append_column("p_adjusted", [np.concatenate([gene.test.p_adjusted for gene in genes])])
    return candidates.append_column(
        "is_lead", [np.concatenate([gene.test.candidates == gene.test.lead for gene in genes])]
    )
