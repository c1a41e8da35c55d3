"""Matches variants between two tables and aligns their alleles.

Both tables have the columns VARIANT_COLUMNS: text is empty and `pos` is NaN where unknown. `describe` makes them.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cellqtl.io.alleles import other_strand
from cellqtl.io.chromosomes import chromosome_key

VARIANT_COLUMNS = ["variant_id", "rsid", "chrom", "pos", "effect_allele", "other_allele"]
_ID = (
    r"(?i)^(?:chr)?(?P<chrom>\d+|X|Y|MT?)[_:-](?P<pos>\d+)"
    r"(?:[_:-](?P<first>[ACGTN]+)[_:/>-](?P<second>[ACGTN]+))?(?:[_:].*)?$"
)
_ID_START = 24  # characters, which hold any chromosome and position
_STRAY_FLIPS = 0.02  # a third allele at a site can look like a strand flip
_ENOUGH_SNPS = 20


def describe(table: pd.DataFrame, *, plink_codes: bool = True) -> pd.DataFrame:
    """The variant columns in one spelling. IDs such as `chr1_5_A_G_b38` fill gaps, with G as the effect allele."""
    given = table.reindex(columns=VARIANT_COLUMNS)
    ids, rsid, chrom, effect, other = (_text(given[name]) for name in VARIANT_COLUMNS if name != "pos")
    id_chrom, id_pos, *id_alleles = (part.fill_null("") for part in pc.extract_regex(ids, _ID).flatten())
    first, second, effect, other = map(pc.utf8_upper, (*id_alleles, effect, other))
    effect = pc.if_else(pc.equal(other, ""), _filled(effect, second), effect)
    other = _filled(other, pc.if_else(pc.equal(effect, first), second, pc.if_else(pc.equal(effect, second), first, "")))
    rsid, chroms = _filled(rsid, ids), _filled(chrom, id_chrom).dictionary_encode()
    keys = [chromosome_key(name.removesuffix(".0"), plink_codes=plink_codes) for name in chroms.dictionary.to_pylist()]
    pos = pc.coalesce(pa.array(given["pos"].astype("float64")), _filled(id_pos, "nan").cast(pa.float64()))
    columns = (
        ids,
        pc.if_else(pc.match_substring_regex(rsid, r"^rs\d+$"), rsid, ""),
        pa.array(keys, pa.string()).take(chroms.indices),
        pos,
        effect,
        other,
    )
    described = dict(zip(VARIANT_COLUMNS, (column.to_numpy(zero_copy_only=False) for column in columns), strict=True))
    return pd.DataFrame(described, table.index, dtype=object).astype({"pos": "float64"})


def _text(column: pd.Series) -> pa.Array:
    text = pc.utf8_trim_whitespace(pa.array(column.astype("string").to_numpy(object, na_value=""), pa.string()))
    return pc.if_else(pc.is_in(text, pa.array([".", "NA"])), "", text)


def _filled(text: pa.Array, others: pa.Array | str) -> pa.Array:
    return pc.if_else(pc.equal(text, ""), others, text)


def positions_in(ids: pa.Array) -> np.ndarray:
    """The number after each ID's first separator, or 0: a quick way to pass over rows before `describe` reads them.

    All IDs are read together, a character at a time. A kernel would take longer to load than most files take to read.
    """
    ids = ids.cast(pa.large_string())
    _, offsets, text = ids.buffers()
    edges = np.frombuffer(offsets, np.int64)[ids.offset : ids.offset + len(ids) + 1]
    padded = np.append(np.frombuffer(text or b"", np.uint8), np.zeros(_ID_START, np.uint8))
    starts = np.lib.stride_tricks.sliding_window_view(padded, _ID_START)[edges[:-1]]
    lengths = np.minimum(np.diff(edges), _ID_START).astype(np.uint8)
    positions, before, within = np.zeros(len(ids), np.uint32), np.ones(len(ids), bool), np.zeros(len(ids), bool)
    for at, characters in enumerate(starts.T.copy()):
        digits = characters - np.uint8(ord("0"))
        within &= (digits < 10) & (at < lengths)
        if within.any():
            positions *= within * np.uint8(9) + np.uint8(1)
            positions += within * digits
        separator = before & ((characters == ord("_")) | (characters == ord(":")) | (characters == ord("-")))
        before ^= separator
        within |= separator
    return positions.astype(np.int64)


def match_variants(ours: pd.DataFrame, theirs: pd.DataFrame, *, within: Sequence[str] = ()) -> pd.DataFrame:
    """Every pair of rows at one site and equal in the columns `within`; `ours` and `theirs` are their row numbers.

    A site is a position, or an ID where either side lacks positions. `same` says whether the alleles agree too.
    `sign` turns their effect into one of our effect allele: 1, -1, or NaN where that cannot be known.
    """
    sides = [side.assign(row=np.arange(len(side))) for side in (ours, theirs)]

    def joined(*keys: str) -> pd.DataFrame:
        left, right = (side[side[keys[0]].notna() & (side[keys[0]] != "")] for side in sides)
        pairs = left[["row", *keys, *within]].merge(right[["row", *keys, *within]], on=[*keys, *within])
        return pd.DataFrame({"ours": pairs["row_x"], "theirs": pairs["row_y"]})

    pairs = pd.concat([joined("pos"), joined("rsid"), joined("variant_id")]).drop_duplicates()
    a, b = (side.iloc[pairs[name]].reset_index(drop=True) for side, name in ((ours, "ours"), (theirs, "theirs")))
    on_one_chromosome = (a["chrom"] == b["chrom"]) | (a["chrom"] == "") | (b["chrom"] == "")
    # Files differ by a few bases in where they put an indel, so an rsID outweighs a small shift.
    shift = (a["pos"] - b["pos"]).abs()
    near = (shift == 0) | shift.isna() | ((shift <= 10) & (a["rsid"] != "") & (a["rsid"] == b["rsid"]))
    kept = (on_one_chromosome & near).to_numpy()
    same, sign = align_alleles(a[kept], b[kept])
    return pairs[kept].reset_index(drop=True).assign(same=same, sign=sign)


def align_alleles(ours: pd.DataFrame, theirs: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Row by row: whether the alleles are one variant's, and the sign. The other rows decide the doubtful ones."""
    a, b, c, d = (side[name].to_numpy(object) for side in (ours, theirs) for name in VARIANT_COLUMNS[-2:])
    flip_a, flip_b = (np.array([other_strand(allele) for allele in side], object) for side in (a, b))
    is_snp = np.isin(a, list("ACGT")) & np.isin(b, list("ACGT"))
    unknown = (a == "") | (c == "")
    both = (b != "") & (d != "")
    straight = ~unknown & (a == c) & ((b == d) | ~both)
    swapped = ~unknown & ~straight & (((b == c) & ((a == d) | ~both)) | ((a == d) & ~both))
    palindromic = is_snp & (flip_a == b)
    telling = is_snp & ~palindromic
    flipped = telling & (flip_a == c) & (flip_b == d)
    flipped_and_swapped = telling & (flip_b == c) & (flip_a == d)
    sign = np.select([straight | flipped, swapped | flipped_and_swapped], [1.0, -1.0], np.nan)

    # A>AT and AT>A are two variants. If no SNP is swapped, both sides list REF and ALT, and so tell them apart.
    snp_signs = sign[telling & ~np.isnan(sign)]
    if len(snp_signs) >= _ENOUGH_SNPS and abs(snp_signs.mean()) == 1:
        is_indel = both & np.array([len(x) != len(y) for x, y in zip(a, b, strict=True)], bool)
        sign[is_indel & (sign != snp_signs[0])] = np.nan
    same = unknown | ~np.isnan(sign)
    # A/T reads as T/A on the other strand, so it has a sign only if the other SNPs show one strand on both sides.
    contrary = telling & ~unknown & ~both & ((flip_a == c) | (flip_b == c))
    if (flipped | flipped_and_swapped | contrary).sum() > _STRAY_FLIPS * len(snp_signs):
        sign[palindromic] = np.nan
    return same, sign


def moved_rsids(ours: pd.DataFrame, theirs: pd.DataFrame) -> str | None:
    """The fact, if most rsIDs that both sides place are at other positions, as on two genome builds."""
    a, b = (side[(side["rsid"] != "") & side["pos"].notna()].drop_duplicates("rsid") for side in (ours, theirs))
    shared = a.merge(b, on="rsid")
    moved = shared[(shared["pos_x"] - shared["pos_y"]).abs() > 10]
    if len(moved) < 2 or 2 * len(moved) <= len(shared):
        return None
    rsid, here, there = moved.iloc[0][["rsid", "pos_x", "pos_y"]]
    return f"{len(moved)} of {len(shared)} shared rsIDs are elsewhere: {rsid} is at {there:,.0f}, ours at {here:,.0f}"
