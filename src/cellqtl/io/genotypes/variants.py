"""Puts the variants of all files in genome order, under names that tell them apart."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cellqtl.io.chromosomes import chromosome_key, chromosome_order
from cellqtl.jit import kernel


def last_positions(variants: pa.Table) -> dict[str, int]:
    """Of each chromosome, as the files name it."""
    # Arrow's own grouping would import its query engine, which costs a short run more than this does.
    names = variants["chrom"].dictionary_encode().combine_chunks()
    ends = np.zeros(len(names.dictionary), np.int64)
    np.maximum.at(ends, names.indices.to_numpy(), variants["pos"].to_numpy())
    return dict(zip(names.dictionary.to_pylist(), ends.tolist(), strict=True))


def genome_order(variants: pa.Table, *, plink_codes: bool) -> tuple[np.ndarray, dict[str, range]]:
    """The rows in order of chromosome and position, and each chromosome's stretch of that order.

    Ties keep the files' order. Variants at position 0 or below, which means unplaced, are left out.
    """
    names = variants["chrom"].dictionary_encode().combine_chunks()
    keys = [chromosome_key(name, plink_codes=plink_codes) for name in names.dictionary.to_pylist()]
    ranks = {key: rank for rank, key in enumerate(sorted(set(keys), key=chromosome_order))}
    rank = np.array([ranks[key] for key in keys], dtype=np.int32)[names.indices.to_numpy()]
    pos = variants["pos"].to_numpy()
    order = np.argsort(rank * (pos.max() + 1) + pos, kind="stable")
    if pos.min() <= 0:
        order = order[pos[order] > 0]
    ends = np.searchsorted(rank[order], np.arange(len(ranks) + 1)).tolist()
    return order, {key: range(ends[i], ends[i + 1]) for key, i in ranks.items() if ends[i] < ends[i + 1]}


def with_unique_ids(variants: pa.Table) -> tuple[pa.Table, int, int]:
    """Replaces IDs that are "." or repeated by chrom:pos:other:effect, and numbers records that still agree.

    Also returns how many IDs were replaced, and how many of them needed a number.
    """
    ids = variants["variant_id"].combine_chunks()
    unusable = _is_repeated(ids) | pc.equal(ids, ".").to_numpy(zero_copy_only=False)
    if not unusable.any():
        return variants, 0, 0
    parts = variants.select(["chrom", "pos", "other_allele", "effect_allele"]).filter(unusable)
    made = pc.binary_join_element_wise(*(part.cast(pa.string()) for part in parts.columns), ":")
    ids = pc.replace_with_mask(ids, unusable, made.combine_chunks())

    repeated = _is_repeated(ids)
    seen: Counter[str] = Counter()
    numbered = []
    for name in ids.filter(repeated).to_pylist():
        seen[name] += 1
        numbered.append(name if seen[name] == 1 else f"{name}:{seen[name]}")
    if numbered:
        ids = pc.replace_with_mask(ids, repeated, pa.array(numbered))
    return variants.set_column(0, "variant_id", ids), int(unusable.sum()), len(numbered) - len(seen)


def _is_repeated(ids: pa.Array) -> np.ndarray:
    """Compares only IDs that share a hash: a dictionary of ten million takes seconds and a gigabyte."""
    _, offsets, text = ids.buffers()
    starts = np.frombuffer(offsets, dtype=np.int32, count=len(ids) + 1, offset=4 * ids.offset)
    hashes = np.empty(len(ids), dtype=np.uint64)
    _hash_each(np.frombuffer(text, dtype=np.uint8), starts, hashes)
    ordered = np.sort(hashes)
    shared = np.unique(ordered[1:][ordered[1:] == ordered[:-1]])
    if len(shared) == 0:
        return np.zeros(len(ids), dtype=bool)
    repeated = shared[np.searchsorted(shared[:-1], hashes)] == hashes
    codes = ids.filter(repeated).dictionary_encode().indices.to_numpy()
    repeated[repeated] = (np.bincount(codes) > 1)[codes]
    return repeated


@kernel
def _hash_each(text: np.ndarray, starts: np.ndarray, hashes: np.ndarray) -> None:
    """FNV-1a."""
    for i in range(len(hashes)):
        value = np.uint64(0xCBF29CE484222325)
        for j in range(starts[i], starts[i + 1]):
            value = (value ^ np.uint64(text[j])) * np.uint64(0x100000001B3)
        hashes[i] = value
