"""VCF and BCF files."""

import os
import warnings
import zlib
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import chain, islice
from pathlib import Path

import cyvcf2
import numpy as np

from cellqtl.errors import InputError
from cellqtl.io.genotypes.conversion import Conversion, ConvertedSource
from cellqtl.io.genotypes.ploidy import DosageScale
from cellqtl.io.genotypes.source import N_FIRST_IDS, Field
from cellqtl.io.genotypes.vcf_phase_marks import may_have_leading_marks, pieces_without_leading_marks
from cellqtl.io.genotypes.vcf_records import RecordError, record_dosages
from cellqtl.io.genotypes.vcf_size import estimate_n_records
from cellqtl.io.text import lacks_bgzip_end

_FIELDS_BY_PREFERENCE = ["DS", "GP", "GT"]
_USUAL_CONTIGS = [f"{prefix}{name}" for prefix in ("", "chr") for name in [*range(27), "X", "Y", "XY", "M", "MT"]]


class VcfSource(ConvertedSource):
    """A VCF or BCF file as a `Source`. It is converted into the cache, so it needs no index and is parsed once."""

    format = "VCF"

    def __init__(self, path: Path, *, field: Field, cache: Path | None) -> None:
        self._fields: list[str] = _FIELDS_BY_PREFERENCE if field == "auto" else [field]
        super().__init__(path, options=self._fields, cache=cache)
        with closing(self._open()) as vcf:
            try:
                self.donors = list(vcf.samples)
                self._contigs = _declared_contigs(vcf)
                self.header: list[str] = vcf.raw_header.splitlines()
            except UnicodeDecodeError as error:
                raise InputError(f"The header of {path} is not UTF-8 text. Mend it with bcftools reheader.") from error
        self._check_ending()
        # VCF 4.2 defines GP as phred-scaled, and callers such as DRAGEN write it so; imputation gives probabilities.
        gp_lines = [line.lower() for line in self.header if line.startswith("##FORMAT=<ID=GP,")]
        if field == "auto" and any("phred" in line for line in gp_lines):
            self._fields = ["DS", "GT"]

    def declared_chromosomes(self) -> list[str] | None:
        if not self._has_index():
            return self._contigs or None
        # A header often lists every chromosome of the genome; the index knows which have records.
        with closing(self._open()) as vcf, warnings.catch_warnings(action="ignore"), suppress(Exception):
            return [name for name in vcf.seqnames if next(vcf(name), None) is not None] or None
        return None

    def first_ids(self) -> list[str]:
        with closing(self._open(samples=[])) as vcf, suppress(Exception):  # The conversion explains a bad record.
            return [record.ID or "." for record in islice(vcf, N_FIRST_IDS)]
        return []

    def _has_index(self) -> bool:
        return any(Path(f"{self._path.resolve()}.{suffix}").exists() for suffix in ("tbi", "csi"))

    def _estimate_n_records(self) -> int:
        if self._has_index():
            with closing(self._open()) as vcf, suppress(Exception):  # Old indexes hold no counts.
                if n_records := vcf.num_records:
                    return n_records
        try:
            return estimate_n_records(self._path)
        except zlib.error as error:
            raise InputError(f"{self._path} is damaged ({error}). Copy or write it again.") from error

    def _open(self, threads: int = 1, samples: list[str] | None = None, path: Path | None = None) -> cyvcf2.VCF:
        cyvcf2.cyvcf2.set_htslib_log_level(0)
        try:
            # htslib's threads come on top of the one that calls it.
            return cyvcf2.VCF(str((path or self._path).resolve()), threads=threads - 1 or None, samples=samples)
        except Exception as error:  # cyvcf2 raises plain Exception.
            raise InputError(
                f"{self._path} is not a PLINK, BGEN, VCF or BCF file with a readable header. A VCF begins with "
                "##fileformat=VCF, and its #CHROM line has tabs between the columns and names no donor twice."
            ) from error

    def _check_ending(self) -> None:
        """Stop at truncation that htslib would accept: between two BGZF blocks, or within a line's last call."""
        with self._path.open("rb") as stream:
            if lacks_bgzip_end(stream):
                raise InputError(f"{self._path} is cut short: it lacks bgzip's end marker. Copy or write it again.")
            head = stream.read(2)
            stream.seek(-len(head), os.SEEK_END)
            tail = stream.read()
        if head.startswith(b"##") and not tail.endswith(b"\n"):
            raise InputError(
                f"{self._path} seems cut short: its last line has no line break. Copy it again or, if whole, add one."
            )

    def _convert(self, conversion: Conversion, threads: int) -> None:
        by_plink = any(line.startswith("##source=PLINK") for line in self.header)
        scale = DosageScale(written_by_plink=by_plink)
        with np.errstate(invalid="ignore"):
            for record in self.records(threads):
                alts = record.ALT or ["."]
                try:
                    dosages, fields = record_dosages(record, len(alts), self._fields, scale)
                except RecordError as error:
                    raise InputError(
                        f"The record at {record.CHROM}:{record.POS} in {self._path} cannot be used: {error}."
                    ) from error
                conversion.records_by_field.update(fields)
                conversion.ref_is_provisional |= record.INFO.get("PR") is True
                conversion.add(record.ID or ".", record.CHROM, record.POS, record.REF, alts, dosages)
        if not conversion.records_by_field:
            raise InputError(f"No record in {self._path} has genotypes in {' or '.join(self._fields)}.")
        conversion.halved_calls = {str(region): sorted(donors) for region, donors in scale.halved_calls.items()}

    def records(self, threads: int) -> Iterator[cyvcf2.Variant]:
        """Every record, in the file's order. One that cannot be parsed raises `InputError`."""
        where = "at its first record"
        try:
            pieces = pieces_without_leading_marks(self._path) if may_have_leading_marks(self._path) else [self._path]
            for record in chain.from_iterable(self._parsed_records(piece, threads) for piece in pieces):
                # htslib makes a nameless record of the first blank line, and refuses a second.
                if record.CHROM:
                    where = f"after {record.CHROM}:{record.POS}"
                    _ = record.ID, record.REF, record.ALT, record.FORMAT  # Text that is not UTF-8 fails here.
                    yield record
        except Exception as error:
            raise InputError(
                f"{self._path} is cut short or malformed {where}. Copy it again, or look there for blank lines, "
                "stray spaces and missing columns; bcftools view says more."
            ) from error

    def _parsed_records(self, path: Path, threads: int) -> Iterator[cyvcf2.Variant]:
        """The records of one VCF, with each contig declared before its first record is parsed.

        cyvcf2 overlooks a parsing error in the first record of an undeclared contig, and crashes on its calls. So on
        meeting such a contig, we list all that the file has, declare them, and go on from there with a new reader.
        """
        contigs = {*self._contigs, *_USUAL_CONTIGS}
        n_done = 0
        with closing(self._open(threads, path=path)) as vcf:
            _complete_header(vcf, contigs)
            for record in vcf:
                if record.CHROM and record.CHROM not in contigs:
                    break
                n_done += 1
                yield record
            else:
                return
        # A record that cannot be parsed ends the list. The last reader stops there too, and reports it.
        with closing(self._open(threads, samples=[], path=path)) as vcf, suppress(Exception):
            for record in vcf:
                contigs.add(record.CHROM)
        with closing(self._open(threads, path=path)) as vcf:
            _complete_header(vcf, contigs - {""})
            declared = set(_declared_contigs(vcf))
            for record in islice(vcf, n_done, None):
                if record.CHROM and record.CHROM not in declared:
                    raise ValueError(f"{record.CHROM!r} is not a contig's name")
                yield record


def _declared_contigs(vcf: cyvcf2.VCF) -> list[str]:
    return [line["ID"] for line in vcf.header_iter() if line.type == "CONTIG"]


def _complete_header(vcf: cyvcf2.VCF, contigs: set[str]) -> None:
    """Declare the fields and contigs that a header leaves out. Lines that are already there stay as they are."""
    for field in ("DS", "GP"):  # htslib takes an undeclared field for text.
        vcf.add_format_to_header({"ID": field, "Number": ".", "Type": "Float", "Description": field})
    vcf.add_info_to_header({"ID": "PR", "Number": "0", "Type": "Flag", "Description": "PLINK's provisional REF"})
    for name in sorted(contigs - set(_declared_contigs(vcf))):
        vcf.add_to_header(f"##contig=<ID={name}>")
