"""Which haplotype of a donor carries an allele, from phased VCF and BCF files."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cellqtl.errors import InputError
from cellqtl.io.alleles import other_strand
from cellqtl.io.chromosomes import chromosome_key
from cellqtl.io.genotypes.dataset import Genotypes, open_genotypes
from cellqtl.io.genotypes.vcf import VcfSource

_CALL = np.dtype([("kind", "i1"), ("side", "i1"), ("phase_set", "i4"), ("record", "i4")])


class Match(IntEnum):
    """How much of a variant the files have; more is better."""

    NO_CHROMOSOME = 0
    NO_POSITION = 1
    OTHER_ALLELES = 2
    OTHER_STRAND = 3
    FOUND = 4


class Kind(IntEnum):
    """A call. `UNKNOWN` is one that is missing, has a third allele, or differs between two records."""

    UNKNOWN = 0
    HOMOZYGOUS = 1
    UNPHASED = 2
    PHASED = 3


class Phases(NamedTuple):
    match: np.ndarray
    """For each variant."""
    calls: np.ndarray
    """For each call asked for: its `kind`, the `side` of `alt` (1 if second, -1 if first), `phase_set` and `record`."""


class PhasedGenotypes:
    """Read in one pass, keeping only the calls that are asked for."""

    def __init__(self, paths: Sequence[Path], *, threads: int = 1) -> None:
        self.unphased: Genotypes = open_genotypes(paths, field="GT", threads=threads)
        self.donors = self.unphased.donors
        self._threads = threads
        self._sources = [source for source in self.unphased.sources if isinstance(source, VcfSource)]
        for source in self.unphased.sources:
            if not isinstance(source, VcfSource):
                raise InputError(
                    f"{source.files[0]} is a {source.format} file, which does not record phase sets. Give the phased "
                    "VCF or BCF (from a PGEN that was phased along whole chromosomes: plink2 --export vcf bgz)."
                )
        self.files = [source.files[0] for source in self._sources]

    def read(
        self, variants: pd.DataFrame, variant: np.ndarray, donor: np.ndarray, *, plink_codes: bool = True
    ) -> Phases:
        """The call of each `donor` at its `variant`: a row of `chrom` (as a key), `pos`, `ref`, `alt` and `name`."""
        wanted: dict[str, dict[int, list[tuple[int, str, str, str]]]] = defaultdict(lambda: defaultdict(list))
        columns = (variants[name].tolist() for name in ("chrom", "pos", "ref", "alt", "name"))
        for row, (chrom, pos, ref, alt, name) in enumerate(zip(*columns, strict=True)):
            wanted[chrom][pos].append((row, ref, alt, name))
        order = np.argsort(variant, kind="stable")
        starts = np.searchsorted(variant[order], np.arange(len(variants) + 1))
        match = np.full(len(variants), Match.NO_POSITION)
        calls, disputed = np.zeros(len(variant), _CALL), np.zeros(len(variant), bool)
        phase_sets: dict[tuple[int, Any], int] = {}
        keys: dict[str, str] = {}
        number = 0
        for file, sample, record in self._records():
            if record.CHROM not in keys:
                keys[record.CHROM] = chromosome_key(record.CHROM, plink_codes=plink_codes)
            here = wanted[keys[record.CHROM]].get(record.POS, ())
            number += bool(here)
            for row, ref, alt, name in here:
                alleles = [allele.upper() for allele in (record.REF, *record.ALT)]
                fit = _match(alleles, ref, alt, is_named=name == record.ID)
                match[row] = max(match[row], fit)
                if fit != Match.FOUND or "GT" not in record.FORMAT:
                    continue
                asked = order[starts[row] : starts[row + 1]]
                asked = asked[sample[donor[asked]] >= 0]
                samples = sample[donor[asked]]
                new = _calls(record.genotype.array()[samples], alleles.index(ref), alleles.index(alt))
                new["record"] = number
                # Files may have been phased apart, so their sets never join.
                labels, label = _phase_sets(record, samples)
                new["phase_set"] = np.array([phase_sets.setdefault((file, x), len(phase_sets)) for x in labels])[label]
                old = calls[asked]
                is_first = old["record"] == 0
                disputed[asked] |= ~is_first & ((old["kind"] != new["kind"]) | (old["side"] != new["side"]))
                calls[asked[is_first]] = new[is_first]
        calls["kind"][disputed] = Kind.UNKNOWN
        match[~variants["chrom"].isin(list(keys.values())).to_numpy()] = Match.NO_CHROMOSOME
        return Phases(match, calls)

    def _records(self) -> Iterator[tuple[int, np.ndarray, Any]]:
        """Each with its file's number, and each donor's column in that file (-1 if absent)."""
        for file, source in enumerate(self._sources):
            sample = pd.Index(source.donors).get_indexer(pd.Index(self.donors))
            for record in source.records(self._threads):
                yield file, sample, record


def orientation(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For pairs of one donor's calls on one chromosome: 1 if both `alt` alleles lie on one haplotype, -1 if on
    different ones, and 0 if that is unknown. A variant needs no phase to be compared with itself."""
    least = np.minimum(first["kind"], second["kind"])
    linked = (least == Kind.PHASED) & (first["phase_set"] == second["phase_set"])
    linked |= (least >= Kind.UNPHASED) & (first["record"] == second["record"])
    return np.where(linked, first["side"] * second["side"], 0)


def _match(alleles: list[str], ref: str, alt: str, *, is_named: bool) -> Match:
    if ref != alt and ref in alleles and alt in alleles:
        # A to AT and AT to A are different variants, so only its ID shows that an indel is the other way round.
        is_other_indel = len(ref) != len(alt) and alt == alleles[0] and not is_named
        return Match.OTHER_ALLELES if is_other_indel else Match.FOUND
    return Match.OTHER_STRAND if {other_strand(ref), other_strand(alt)} <= set(alleles) else Match.OTHER_ALLELES


def _calls(genotypes: np.ndarray, ref: int, alt: int) -> np.ndarray:
    """From cyvcf2's rows: the alleles, padded with -2 to the highest ploidy, then whether they are phased."""
    calls = np.zeros(len(genotypes), _CALL)
    if genotypes.shape[1] < 3:
        return calls
    first, second = genotypes[:, 0], genotypes[:, 1]
    is_diploid = (genotypes[:, 2:-1] == -2).all(axis=1)
    calls["side"] = is_diploid * (((first == ref) & (second == alt)) * 1 - ((first == alt) & (second == ref)))
    heterozygous = np.where(genotypes[:, -1] == 1, Kind.PHASED, Kind.UNPHASED)
    calls["kind"] = np.where(calls["side"], heterozygous, ((first == second) & (first >= 0)) * Kind.HOMOZYGOUS.value)
    return calls


def _phase_sets(record: Any, samples: np.ndarray) -> tuple[list[Any], np.ndarray]:
    """The distinct labels, and each sample's among them. Phased calls without one share a set, as VCF specifies."""
    values = record.format("PS") if "PS" in record.FORMAT else None
    if values is None:
        return [None], np.zeros(len(samples), int)
    labels, label = np.unique(values.reshape(len(values), -1)[samples, 0], return_inverse=True)
    is_missing = np.isin(labels, [".", ""]) if labels.dtype.kind == "U" else ~(labels > np.iinfo(np.int32).min + 8)
    return [None if missing else x for x, missing in zip(labels.tolist(), is_missing, strict=True)], label
