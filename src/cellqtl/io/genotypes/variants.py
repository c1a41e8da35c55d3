"""Puts the variants of all files in genome order, under IDs that tell them apart."""

from collections import Counter
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cellqtl.io.chromosomes import chromosome_key, chromosome_order
from cellqtl.jit import kernel


def last_positions(variants: pa.Table) -> dict[str, int]:
    """The highest position on each chromosome, by the files' name for it."""
    # Arrow's own grouping would import its query engine, which costs a short run more than this does.
    names, codes = _factorise(variants["chrom"])
    ends = np.zeros(len(names), np.int64)
    np.maximum.at(ends, codes, variants["pos"].to_numpy())
    return dict(zip(names.to_pylist(), ends.tolist(), strict=True))


def genome_order(variants: pa.Table, *, plink_codes: bool) -> tuple[np.ndarray, dict[str, range]]:
    """The rows in order of chromosome and position, and the range of that order which each chromosome takes.

    Ties keep the files' order. Variants at position 0 or below, which means unplaced, are left out.
    """
    names, codes = _factorise(variants["chrom"])
    keys = [chromosome_key(name, plink_codes=plink_codes) for name in names.to_pylist()]
    rank_of_key = {key: rank for rank, key in enumerate(sorted(set(keys), key=chromosome_order))}
    ranks = np.array([rank_of_key[key] for key in keys], dtype=np.int32)[codes]
    pos = variants["pos"].to_numpy()
    order = np.argsort(ranks * (pos.max() + 1) + pos, kind="stable")
    if pos.min() <= 0:
        order = order[pos[order] > 0]
    starts = np.searchsorted(ranks[order], np.arange(len(rank_of_key) + 1)).tolist()
    ranges = {key: range(starts[rank], starts[rank + 1]) for key, rank in rank_of_key.items()}
    return order, {key: rows for key, rows in ranges.items() if rows}


def with_unique_ids(variants: pa.Table) -> tuple[pa.Table, int, int]:
    """Replace IDs that are "." or repeated by chrom:pos:other:effect, and number those that still agree.

    Returns the table, how many IDs were replaced, and how many needed a number.
    """
    ids = variants["variant_id"].combine_chunks()
    is_unusable = _is_repeated(ids) | pc.equal(ids, pa.scalar(".")).to_numpy(zero_copy_only=False)
    if not is_unusable.any():
        return variants, 0, 0
    fields = variants.select(["chrom", "pos", "other_allele", "effect_allele"]).filter(is_unusable)
    texts = [column.cast(pa.string()) for column in fields.columns]
    new_ids = pc.binary_join_element_wise(*texts, ":")  # type: ignore[call-overload]
    ids = pc.replace_with_mask(ids, is_unusable, new_ids.combine_chunks())

    is_repeated = _is_repeated(ids)
    n_seen: Counter[str] = Counter()
    numbered = []
    for name in ids.filter(is_repeated).to_pylist():
        n_seen[name] += 1
        numbered.append(name if n_seen[name] == 1 else f"{name}:{n_seen[name]}")
    if numbered:
        ids = pc.replace_with_mask(ids, pa.array(is_repeated), pa.array(numbered))
    return variants.set_column(0, "variant_id", ids), int(is_unusable.sum()), len(numbered) - len(n_seen)


def _factorise(texts: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """The distinct texts, and each row's index among them."""
    encoded = cast(pa.DictionaryArray, texts.dictionary_encode().combine_chunks())
    return encoded.dictionary, encoded.indices.to_numpy()


def _is_repeated(ids: pa.Array) -> np.ndarray:
    """Whether each ID occurs more than once.

    Only IDs that share a hash are compared, because a dictionary of ten million takes seconds and a gigabyte.
    """
    _, offsets, text = (np.asarray(buffer) for buffer in ids.buffers())
    starts = np.frombuffer(offsets, dtype=np.int32, count=len(ids) + 1, offset=4 * ids.offset)
    hashes = _hash_each(text.view(np.uint8), starts)
    ordered = np.sort(hashes)
    shared_hashes = np.unique(ordered[1:][ordered[1:] == ordered[:-1]])
    if len(shared_hashes) == 0:
        return np.zeros(len(ids), dtype=bool)
    is_repeated = shared_hashes[np.searchsorted(shared_hashes[:-1], hashes)] == hashes
    codes = ids.filter(is_repeated).dictionary_encode().indices.to_numpy()
    is_repeated[is_repeated] = (np.bincount(codes) > 1)[codes]
    return is_repeated


@kernel
def _hash_each(text: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Hash strings with 64-bit FNV-1a.

    Parameters
    ----------
    text : (bytes,) uint8
        The strings, end to end.
    starts : (strings + 1,) int32
        Where each string begins, and where the last ends.

    Returns
    -------
    (strings,) uint64
    """
    hashes = np.empty(len(starts) - 1, np.uint64)
    for i in range(len(hashes)):
        value = np.uint64(0xCBF29CE484222325)
        for j in range(starts[i], starts[i + 1]):
            value = (value ^ np.uint64(text[j])) * np.uint64(0x100000001B3)
        hashes[i] = value
    return hashes
