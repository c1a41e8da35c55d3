"""Matches variants between two tables and aligns their alleles.

Both tables come from `variant_columns`: text is empty and `pos` is NaN where unknown.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cellqtl.io.alleles import other_strand
from cellqtl.io.arrow_text import all_characters, where
from cellqtl.io.chromosomes import chromosome_key

VARIANT_COLUMNS = ["variant_id", "rsid", "chrom", "pos", "effect_allele", "other_allele"]
_ID = (
    r"(?i)^(?:chr)?(?P<chrom>\d+|X|Y|MT?)[_:-](?P<pos>\d+)"
    r"(?:[_:-](?P<first>[ACGTN]+)[_:/>-](?P<second>[ACGTN]+))?(?:[_:].*)?$"
)
_ID_START = 24  # characters, which hold any chromosome and position
_STRAY_FLIPS = 0.02  # a third allele at a site can look like a strand flip
_ENOUGH_SNPS = 20
_LARGEST_SHIFT = 10  # files differ by a few bases in where they put an indel


def variant_columns(table: pd.DataFrame, *, plink_codes: bool = True) -> pd.DataFrame:
    """The VARIANT_COLUMNS in one spelling. IDs such as `chr1_5_A_G_b38` fill gaps, with G as the effect allele."""
    given = table.reindex(columns=VARIANT_COLUMNS)
    ids, rsid, chrom, effect, other = (_text(given[name]) for name in VARIANT_COLUMNS if name != "pos")
    id_parts: list[pa.Array] = [part.fill_null("") for part in pc.extract_regex(ids, _ID).flatten()]
    id_chrom, id_pos, id_ref, id_alt = id_parts
    id_ref, id_alt, effect, other = (pc.utf8_upper(alleles) for alleles in (id_ref, id_alt, effect, other))
    effect = where(_is_empty(other), _filled(effect, id_alt), effect)
    other = _filled(other, where(pc.equal(effect, id_ref), id_alt, where(pc.equal(effect, id_alt), id_ref, "")))
    rsid = _filled(rsid, ids)
    chroms = _filled(chrom, id_chrom).dictionary_encode()
    keys = [chromosome_key(name, plink_codes=plink_codes) for name in chroms.dictionary.to_pylist()]
    columns = {
        "variant_id": ids,
        "rsid": where(pc.match_substring_regex(rsid, r"^rs\d+$"), rsid, ""),
        "chrom": pa.array(keys, pa.string()).take(chroms.indices),
        "pos": pc.coalesce(pa.array(given["pos"].astype("float64")), _filled(id_pos, "nan").cast(pa.float64())),
        "effect_allele": effect,
        "other_allele": other,
    }
    arrays = {name: column.to_numpy(zero_copy_only=False) for name, column in columns.items()}
    return pd.DataFrame(arrays, table.index, dtype=object).astype({"pos": "float64"})


def _text(column: pd.Series) -> pa.Array:
    text = pc.utf8_trim_whitespace(pa.array(column.astype("string").to_numpy(object, na_value=""), pa.string()))
    return where(pc.is_in(text, pa.array([".", "NA"])), "", text)


def _is_empty(text: pa.Array) -> pa.Array:
    return pc.equal(text, pa.scalar(""))


def _filled(text: pa.Array, fallback: pa.Array | str) -> pa.Array:
    return where(_is_empty(text), fallback, text)


def positions_in(ids: pa.Array) -> np.ndarray:
    """The number after each ID's first separator, or 0: a quick way to pass over rows before they are parsed.

    All IDs are read together, a character at a time. A kernel would take longer to load than most files take to read.
    """
    ids = ids.cast(pa.large_string())
    edges = np.frombuffer(ids.buffers()[1], np.int64)[ids.offset : ids.offset + len(ids) + 1]  # type: ignore[call-overload]
    padded = np.frombuffer(all_characters(ids) + bytes(_ID_START), np.uint8)
    starts = np.lib.stride_tricks.sliding_window_view(padded, _ID_START)[edges[:-1]]
    lengths = np.minimum(np.diff(edges), _ID_START).astype(np.uint8)
    positions = np.zeros(len(ids), np.uint32)
    in_chromosome, in_position = np.ones(len(ids), bool), np.zeros(len(ids), bool)
    for at, characters in enumerate(starts.T.copy()):
        digits = characters - np.uint8(ord("0"))
        in_position &= (digits < 10) & (at < lengths)
        if in_position.any():
            # Appends the digit where `in_position`. With np.where, the whole function takes twice as long.
            positions *= in_position * np.uint8(9) + np.uint8(1)
            positions += in_position * digits
        is_first_separator = in_chromosome & (
            (characters == ord("_")) | (characters == ord(":")) | (characters == ord("-"))
        )
        in_chromosome &= ~is_first_separator
        in_position |= is_first_separator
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
    ours, theirs = ours.iloc[pairs["ours"]].reset_index(drop=True), theirs.iloc[pairs["theirs"]].reset_index(drop=True)
    on_one_chromosome = (ours["chrom"] == theirs["chrom"]) | (ours["chrom"] == "") | (theirs["chrom"] == "")
    shift = (ours["pos"] - theirs["pos"]).abs()
    has_same_rsid = (ours["rsid"] != "") & (ours["rsid"] == theirs["rsid"])
    at_one_site = (shift == 0) | shift.isna() | (has_same_rsid & (shift <= _LARGEST_SHIFT))
    kept = (on_one_chromosome & at_one_site).to_numpy()
    same, sign = _align_alleles(ours[kept], theirs[kept])
    return pairs[kept].reset_index(drop=True).assign(same=same, sign=sign)


def _align_alleles(ours: pd.DataFrame, theirs: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Row by row: whether the alleles are one variant's, and the sign. The other rows decide the doubtful ones."""
    effect, other = ours[["effect_allele", "other_allele"]].to_numpy(object).T
    their_effect, their_other = theirs[["effect_allele", "other_allele"]].to_numpy(object).T
    flipped_effect, flipped_other = (np.array(list(map(other_strand, side)), object) for side in (effect, other))
    has_effect = (effect != "") & (their_effect != "")
    has_other = (other != "") & (their_other != "")
    straight = has_effect & (effect == their_effect) & ((other == their_other) | ~has_other)
    crosswise = (other == their_effect, effect == their_other)
    swapped = has_effect & ~straight & np.where(has_other, np.logical_and(*crosswise), np.logical_or(*crosswise))
    is_snp = np.isin(effect, list("ACGT")) & np.isin(other, list("ACGT"))
    palindromic = is_snp & (flipped_effect == other)
    shows_strand = is_snp & ~palindromic
    flipped = shows_strand & (flipped_effect == their_effect) & (flipped_other == their_other)
    flipped_and_swapped = shows_strand & (flipped_other == their_effect) & (flipped_effect == their_other)
    sign = np.select([straight | flipped, swapped | flipped_and_swapped], [1.0, -1.0], np.nan)

    # A>AT and AT>A are two variants. If no SNP is swapped, both sides list REF and ALT, and so tell them apart.
    snp_signs = sign[shows_strand & ~np.isnan(sign)]
    if len(snp_signs) >= _ENOUGH_SNPS and abs(snp_signs.mean()) == 1:
        is_indel = has_other & np.array([len(a) != len(b) for a, b in zip(effect, other, strict=True)], bool)
        sign[is_indel & (sign != snp_signs[0])] = np.nan
    same = ~has_effect | ~np.isnan(sign)
    # A/T reads as T/A on the other strand, so it has a sign only if the other SNPs show one strand on both sides.
    fits_other_strand = (flipped_effect == their_effect) | (flipped_other == their_effect)
    lone_allele_flipped = shows_strand & has_effect & ~has_other & fits_other_strand
    if (flipped | flipped_and_swapped | lone_allele_flipped).sum() > _STRAY_FLIPS * len(snp_signs):
        sign[palindromic] = np.nan
    return same, sign


def moved_rsids(ours: pd.DataFrame, theirs: pd.DataFrame) -> str | None:
    """Evidence of two genome builds, in words: most rsIDs that both sides place are at other positions. Else None."""
    ours, theirs = (side[(side["rsid"] != "") & side["pos"].notna()].drop_duplicates("rsid") for side in (ours, theirs))
    shared = ours.merge(theirs, on="rsid")
    moved = shared[(shared["pos_x"] - shared["pos_y"]).abs() > _LARGEST_SHIFT]
    if len(moved) < 2 or 2 * len(moved) <= len(shared):
        return None
    rsid, here, there = moved.iloc[0][["rsid", "pos_x", "pos_y"]]
    return f"{len(moved)} of {len(shared)} shared rsIDs are elsewhere: {rsid} is at {there:,.0f}, ours at {here:,.0f}"
