"""Which haplotype of a donor carries an allele, from phased VCF and BCF files."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

import cyvcf2
import numpy as np
import pandas as pd

from cellqtl.errors import InputError
from cellqtl.io.alleles import other_strand
from cellqtl.io.chromosomes import chromosome_key
from cellqtl.io.genotypes.dataset import open_genotypes
from cellqtl.io.genotypes.donors import donor_columns
from cellqtl.io.genotypes.ploidy import ABSENT
from cellqtl.io.genotypes.vcf import VcfSource
from cellqtl.io.genotypes.vcf_records import LOWEST_INTEGER

_CALL = np.dtype([("kind", "i1"), ("side", "i1"), ("phase_set", "i4"), ("record", "i4")])


class Match(IntEnum):
    """How closely the files match a variant that was asked for. A higher value is a closer match."""

    NO_CHROMOSOME = 0
    NO_POSITION = 1
    OTHER_ALLELES = 2
    OTHER_STRAND = 3
    FOUND = 4


class CallType(IntEnum):
    """The type of a call. `UNPHASED` and `PHASED` calls are heterozygous.

    `UNKNOWN` is a call that is missing, is haploid, has a third allele, or differs between two records.
    """

    UNKNOWN = 0
    HOMOZYGOUS = 1
    UNPHASED = 2
    PHASED = 3


class Phases(NamedTuple):
    """What `PhasedGenotypes.read` found."""

    match: np.ndarray
    """Each variant's `Match`."""
    calls: np.ndarray
    """A structured array with these fields for each call that was asked for.

    kind
        Its `CallType`.
    side
        1 if the call is ref|alt, -1 if it is alt|ref, and otherwise 0.
    phase_set
        A number that the calls of one phase set of one file share.
    record
        A number that the calls of one VCF record share, or 0 if no record had the call.
    """


class PhasedGenotypes:
    """Phased VCF or BCF files, which are read in one pass and never converted.

    Attributes
    ----------
    unphased
        The same files as `Genotypes`.
    donors, files
        As in `Genotypes`.
    """

    def __init__(self, paths: Sequence[Path], *, threads: int = 1) -> None:
        self.unphased = open_genotypes(paths, field="GT", threads=threads)
        self.donors = self.unphased.donors
        self.files = self.unphased.files
        self._threads = threads
        self._sources: list[VcfSource] = []
        for source in self.unphased.sources:
            if not isinstance(source, VcfSource):
                raise InputError(
                    f"{source.files[0]} is a {source.format} file, which does not record phase sets. Give the phased "
                    "VCF or BCF (from a PGEN that was phased along whole chromosomes: plink2 --export vcf bgz)."
                )
            self._sources.append(source)

    def read(
        self, variants: pd.DataFrame, variant: np.ndarray, donor: np.ndarray, *, plink_codes: bool = True
    ) -> Phases:
        """Read chosen donors' calls at chosen variants.

        Parameters
        ----------
        variants
            A row for each variant, with `chrom` (as a key), `pos`, `ref`, `alt` and `name`.
        variant, donor : (calls,) int
            For each call to read, its row of `variants` and its index into `donors`.
        plink_codes
            Whether chromosomes 23 to 26 of the files stand for X, Y and MT.
        """
        wanted: dict[str, dict[int, list[tuple[int, str, str, str]]]] = defaultdict(lambda: defaultdict(list))
        fields = (variants[name].tolist() for name in ("chrom", "pos", "ref", "alt", "name"))
        for row, (chrom, pos, ref, alt, name) in enumerate(zip(*fields, strict=True)):
            wanted[chrom][pos].append((row, ref, alt, name))
        calls_by_variant = np.argsort(variant, kind="stable")
        first_call = np.searchsorted(variant[calls_by_variant], np.arange(len(variants) + 1))

        match = np.full(len(variants), Match.NO_POSITION)
        calls, is_disputed = np.zeros(len(variant), _CALL), np.zeros(len(variant), bool)
        phase_set_numbers: dict[tuple[int, Hashable], int] = {}
        key_of_chrom: dict[str, str] = {}
        for record_number, (file, column_of_donor, record) in enumerate(self._records(), start=1):
            if record.CHROM not in key_of_chrom:
                key_of_chrom[record.CHROM] = chromosome_key(record.CHROM, plink_codes=plink_codes)
            for row, ref, alt, name in wanted[key_of_chrom[record.CHROM]].get(record.POS, ()):
                alleles = [allele.upper() for allele in (record.REF, *record.ALT)]
                record_match = _match(alleles, ref, alt, has_same_id=name == record.ID)
                match[row] = max(match[row], record_match)
                if record_match != Match.FOUND or "GT" not in record.FORMAT:
                    continue
                asked = calls_by_variant[first_call[row] : first_call[row + 1]]
                asked = asked[column_of_donor[donor[asked]] >= 0]
                columns = column_of_donor[donor[asked]]
                new = _calls(record.genotype.array()[columns], alleles.index(ref), alleles.index(alt))
                new["record"] = record_number
                # Files may have been phased apart, so their phase sets never join.
                labels, label_of_call = _phase_sets(record, columns)
                numbers = [phase_set_numbers.setdefault((file, label), len(phase_set_numbers)) for label in labels]
                new["phase_set"] = np.array(numbers)[label_of_call]
                old = calls[asked]
                is_first = old["record"] == 0
                is_disputed[asked] |= ~is_first & ((old["kind"] != new["kind"]) | (old["side"] != new["side"]))
                calls[asked[is_first]] = new[is_first]
        calls["kind"][is_disputed] = CallType.UNKNOWN
        match[~variants["chrom"].isin(list(key_of_chrom.values())).to_numpy()] = Match.NO_CHROMOSOME
        return Phases(match, calls)

    def _records(self) -> Iterator[tuple[int, np.ndarray, cyvcf2.Variant]]:
        """Every record, after its file's number and each donor's column in that file (-1 if absent)."""
        for file, source in enumerate(self._sources):
            column_of_donor = donor_columns(source, self.donors)
            for record in source.records(self._threads):
                yield file, column_of_donor, record


def orientation(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Tell whether the `alt` alleles of two heterozygous calls are in cis or in trans.

    Parameters
    ----------
    first, second : (pairs,) as `Phases.calls`
        Each pair is two calls of one donor on one chromosome.

    Returns
    -------
    (pairs,) int
        1 if both alleles lie on one haplotype, -1 if on different ones, and 0 if that is unknown. Two calls from the
        same record need no phase.
    """
    weaker_type = np.minimum(first["kind"], second["kind"])
    in_one_phase_set = (weaker_type == CallType.PHASED) & (first["phase_set"] == second["phase_set"])
    in_one_record = (weaker_type >= CallType.UNPHASED) & (first["record"] == second["record"])
    return np.where(in_one_phase_set | in_one_record, first["side"] * second["side"], 0)


def _match(alleles: list[str], ref: str, alt: str, *, has_same_id: bool) -> Match:
    """How well a record's alleles, REF first, match the two that were asked for."""
    if ref != alt and ref in alleles and alt in alleles:
        # A to AT and AT to A are different variants, so only its ID shows that an indel is the other way round.
        is_other_indel = len(ref) != len(alt) and alt == alleles[0] and not has_same_id
        return Match.OTHER_ALLELES if is_other_indel else Match.FOUND
    return Match.OTHER_STRAND if {other_strand(ref), other_strand(alt)} <= set(alleles) else Match.OTHER_ALLELES


def _calls(genotypes: np.ndarray, ref: int, alt: int) -> np.ndarray:
    """Classify cyvcf2's genotypes. A row has the alleles, padded to the highest ploidy, then 1 if they are phased."""
    calls = np.zeros(len(genotypes), _CALL)
    if genotypes.shape[1] < 3:  # Every call is haploid.
        return calls
    first, second = genotypes[:, 0], genotypes[:, 1]
    is_diploid = (genotypes[:, 2:-1] == ABSENT).all(axis=1)
    calls["side"][is_diploid & (first == ref) & (second == alt)] = 1
    calls["side"][is_diploid & (first == alt) & (second == ref)] = -1
    is_heterozygous = calls["side"] != 0
    calls["kind"][(first == second) & (first >= 0)] = CallType.HOMOZYGOUS
    calls["kind"][is_heterozygous] = np.where(genotypes[is_heterozygous, -1] == 1, CallType.PHASED, CallType.UNPHASED)
    return calls


def _phase_sets(record: cyvcf2.Variant, columns: np.ndarray) -> tuple[list[Hashable], np.ndarray]:
    """The distinct PS labels of these donors, and each donor's index among them.

    A missing label is None. Phased calls without a label share one phase set, as VCF specifies.
    """
    values = record.format("PS") if "PS" in record.FORMAT else None
    if values is None:
        return [None], np.zeros(len(columns), int)
    labels, label_of_call = np.unique(values.reshape(len(values), -1)[columns, 0], return_inverse=True)
    is_missing = np.isin(labels, [".", ""]) if labels.dtype.kind == "U" else ~(labels > LOWEST_INTEGER)
    return [None if missing else label for label, missing in zip(labels, is_missing, strict=True)], label_of_call
