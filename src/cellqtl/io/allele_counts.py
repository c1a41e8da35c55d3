"""Reads by allele at a donor's sites, as GATK's ASEReadCounter and WASP write them."""

import logging
import re
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from cellqtl.errors import InputError, examples, require_shared
from cellqtl.io.chromosomes import chromosome_keys
from cellqtl.io.tables import Table, is_count, read_table
from cellqtl.io.text import is_workbook, open_text

logger = logging.getLogger(__name__)

_COLUMN_NAMES = {
    "chrom": ("contig", "chrom", "chr", "chromosome"),
    "pos": ("position", "pos", "snp_position"),
    "ref": ("refAllele", "ref"),
    "alt": ("altAllele", "alt"),
    "ref_reads": ("refCount", "ref_allele_count"),
    "alt_reads": ("altCount", "alt_allele_count"),
}
_LABEL_NAMES = {"donor": ("donor", "donor_id", "individual", "sample", "sample_id"), "cell_type": ("cell_type",)}
_BAM2H5_COLUMNS = dict(zip(_COLUMN_NAMES, (0, 1, 2, 3, 5, 6), strict=True))
_BAM2H5_GENOTYPE = re.compile(r"\d\|\d|NA")
_CHT_SITES = ("REGION.SNP.POS", "REGION.SNP.REF.HAP.COUNT", "REGION.SNP.ALT.HAP.COUNT", "REGION.SNP.HET.PROB")
_CHT_VARIANT = ("CHROM", "TEST.SNP.POS", "TEST.SNP.REF.ALLELE", "TEST.SNP.ALT.ALLELE")
_KEY = ["cell_type", "donor", "chrom", "pos", "anchor", "ref", "alt"]


def read_allele_counts(paths: Sequence[Path], genotyped: Collection[str], *, plink_codes: bool = True) -> pd.DataFrame:
    """A row per cell type, genotyped donor and site with reads. `cell_type` is empty where the files give none.

    `ref_reads` and `alt_reads` were counted at `pos`, and belong to the haplotypes with `ref` and `alt` at `anchor`.
    That is the site itself, except in CHT files, where it is the tested variant. `prior` is the probability that the
    site is heterozygous, given that the genotypes say so.
    """
    parts = [_read_file(path, genotyped, plink_codes) for path in paths]
    without_cell_types = [path for path, part in zip(paths, parts, strict=True) if (part["cell_type"] == "").any()]
    if without_cell_types and any((part["cell_type"] != "").any() for part in parts):
        raise InputError(
            f"{without_cell_types[0]} has no cell_type column, but other counts do. Give it in all files or in none."
        )
    counts = pd.concat(parts, ignore_index=True).drop_duplicates([*_KEY, "ref_reads", "alt_reads"])
    if counts.empty:
        raise InputError(f"There are no reads in {examples(paths)}. Check the step that counted them.")
    if (is_repeated := counts.duplicated(_KEY)).any():
        row = counts[is_repeated].iloc[0]
        raise InputError(
            f"The donor {row.donor!r} has different counts for the same site, {row.chrom}:{row.pos}. Add up a donor's "
            "runs or, if these are cell types, tell them apart in a cell_type column."
        )
    donors = counts["donor"].unique().tolist()
    require_shared("donors", "the allele counts", donors, "the genotypes", genotyped, "Spell them alike.")
    if absent := sorted(set(donors).difference(genotyped)):
        logger.warning("%d donors have allele counts but no genotypes: %s.", len(absent), examples(absent))
    return counts[~counts["donor"].isin(absent)].reset_index(drop=True)


def _read_file(path: Path, genotyped: Collection[str], plink_codes: bool) -> pd.DataFrame:
    counts = _read_cht(path) if _is_cht(path) else _read_sites(path)
    if "donor" not in counts:
        counts["donor"] = _donor_in_name(path, genotyped)
    if "cell_type" not in counts:
        counts["cell_type"] = ""
    counts["chrom"] = chromosome_keys(counts["chrom"], plink_codes=plink_codes)
    return counts


def _donor_in_name(path: Path, genotyped: Collection[str]) -> str:
    """The genotyped donor with whose name the file's name starts, up to a dot."""
    pieces = path.name.split(".")
    names = [name for n in range(1, len(pieces) + 1) if (name := ".".join(pieces[:n])) in genotyped]
    if len(names) != 1:
        raise InputError(
            f"{path} has no donor column, and its name fits {examples(names)} of the genotyped donors "
            f"({examples(genotyped)}). Name it DONOR.tsv or DONOR.anything.tsv, or add a column named donor."
        )
    return names[0]


def _read_sites(path: Path) -> pd.DataFrame:
    """A table with a row per site: ASEReadCounter's, or that of WASP's bam2h5.py, which has no header."""
    table = read_table(path, known_columns=[name for names in _COLUMN_NAMES.values() for name in names])
    if table.width == 8 and table.header[1].isdecimal() and _BAM2H5_GENOTYPE.fullmatch(table.header[4]):
        table, at, labels = table.without_header(), _BAM2H5_COLUMNS, {}
    else:
        at = table.find_all(_COLUMN_NAMES)
        if missing := [names[0] for role, names in _COLUMN_NAMES.items() if role not in at]:
            raise InputError(
                f"{path} has no column for {examples(missing, 6)}; its header is {examples(table.header, 14)}. Give "
                "ASEReadCounter's table, the --txt_counts of WASP's bam2h5.py, or an input file of WASP's CHT."
            )
        labels = table.find_all(_LABEL_NAMES)
    counts = pd.DataFrame(
        {"chrom": table.labels(at["chrom"], "chromosome")}
        | {role: [allele.upper() for allele in table.labels(at[role], "allele")] for role in ("ref", "alt")}
        | {role: _whole_numbers(table, at[role]) for role in ("pos", "ref_reads", "alt_reads")}
        | {role: table.labels(column, role) for role, column in labels.items()}
    )
    return counts.assign(anchor=counts["pos"], prior=1.0)[counts["ref_reads"] + counts["alt_reads"] > 0].copy()


def _whole_numbers(table: Table, column: int) -> np.ndarray:
    values = table.numbers([column])[:, 0]
    table.require(column, is_count(values), "is not a whole number from 0 up. Correct it.")
    return values.astype(np.int64)


def _is_cht(path: Path) -> bool:
    if is_workbook(path):
        return False
    with open_text(path) as lines:
        return {*_CHT_SITES, *_CHT_VARIANT} <= set(lines.readline().split())


def _read_cht(path: Path) -> pd.DataFrame:
    """An input file of WASP's combined haplotype test. Its rows for absent variants are too short for `read_table`."""
    rows = []
    with open_text(path) as lines:
        header = lines.readline().split()
        for number, line in enumerate(lines, start=2):
            if set(line.split()) <= {"NA"}:
                continue
            try:
                row = dict(zip(header, line.split(), strict=True))
                if row[_CHT_SITES[0]] == "NA":
                    continue
                chrom, anchor, ref, alt = (row[name] for name in _CHT_VARIANT)
                sites = zip(*(row[name].split(";") for name in _CHT_SITES), strict=True)
                for pos, ref_reads, alt_reads, prior in sites:
                    reads = int(ref_reads), int(alt_reads)
                    if min(reads) < 0 or not 0 <= float(prior) <= 1:
                        raise ValueError
                    if sum(reads):
                        rows.append((chrom, int(pos), ref.upper(), alt.upper(), *reads, int(anchor), float(prior)))
            except ValueError as error:
                raise InputError(
                    f"{path}, line {number}: this is not a whole row of a CHT input file, with {len(header)} columns "
                    "and a position, a probability and counts for each site. Write the file again."
                ) from error
    types = dict.fromkeys(["pos", "ref_reads", "alt_reads", "anchor"], "int64") | {"prior": "float64"}
    return pd.DataFrame(rows, columns=[*_COLUMN_NAMES, "anchor", "prior"]).astype(types)
