"""Joins genotype files into one matrix of variants by donors."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path
from threading import Event, Lock
from typing import get_args

import numpy as np
import pandas as pd
import pyarrow as pa

from cellqtl.errors import InputError, examples
from cellqtl.io.chromosomes import chromosome_key, chromosome_order, has_plink_codes
from cellqtl.io.genotypes.haploid_scale import Halved, halved_in_everyone, halved_on_x
from cellqtl.io.genotypes.notes import GenotypeNotes
from cellqtl.io.genotypes.pgen import PgenMatrix
from cellqtl.io.genotypes.plink import PlinkSource, find_plink_files
from cellqtl.io.genotypes.ploidy import Sexes
from cellqtl.io.genotypes.source import Contents, Field, Source
from cellqtl.io.genotypes.variants import genome_order, last_positions, with_unique_ids

logger = logging.getLogger(__name__)

_COMPANIONS = (".tbi", ".csi", ".bgi", ".sample", ".log", ".nosex", ".hh")


@dataclass(frozen=True)
class _Index:
    variants: pa.Table
    chromosomes: dict[str, range]
    notes: GenotypeNotes
    matrices: list[PgenMatrix]
    stacked_rows: np.ndarray
    """Each variant's row if the files' matrices stood one below the other."""
    first_rows: np.ndarray
    """Where each file begins in that stack."""
    halved: list[list[Halved]]
    """For each file."""
    sexes: list[Sexes]


class Genotypes:
    """Variants by donors, read on demand. Safe to share between threads.

    `variants`, `chromosomes`, `notes` and `read` need the lists of variants, and convert any VCF or BGEN that is not
    yet in the cache. The rest is quick. `donors` holds everyone who is in any file.
    """

    def __init__(self, sources: Sequence[Source], *, threads: int = 1, annotation: pd.DataFrame | None = None) -> None:
        self.donors: list[str] = list(dict.fromkeys(donor for source in sources for donor in source.donors))
        self.files: list[Path] = [path for source in sources for path in source.files]
        self.sources = sources
        self._columns = [_donor_columns(source, self.donors) for source in sources]
        _report_absent_donors(sources, self.donors)
        self._threads = threads
        self._annotation = annotation
        self._lock = Lock()
        self._loaded: _Index | None = None

    @property
    def declared_chromosomes(self) -> list[str] | None:
        """Chromosome keys, or None if a file does not list its own. A header may list some without variants."""
        names: set[str] = set()
        for source in self.sources:
            if (declared := source.declared_chromosomes()) is None:
                return None
            names.update(declared)
        plink_codes = self.plink_codes if self._loaded else has_plink_codes(dict.fromkeys(names, 0), self._annotation)
        return sorted({chromosome_key(name, plink_codes=plink_codes) for name in names}, key=chromosome_order)

    @property
    def plink_codes(self) -> bool:
        """Whether chromosomes 23 to 26 stand for X, Y and MT. Unless the genes rule that out, it needs the variants."""
        return has_plink_codes({}, self._annotation) and self.notes["plink_chromosome_codes"]

    @property
    def needs_conversion(self) -> bool:
        """Whether some file has yet to be converted into the cache."""
        return any(source.needs_conversion() for source in self.sources)

    @property
    def estimated_n_variants(self) -> int:
        """Exact for PLINK and cached files. Otherwise it counts records, from a header, an index or the first bytes."""
        return sum(source.estimated_n_variants() for source in self.sources)

    def build_evidence(self) -> tuple[dict[str, int], list[str]]:
        """Declared contig lengths by chromosome key, and text that may name the genome build."""
        hints = []
        for source in self.sources:
            header, ids = source.preamble()
            hints += [line for line in header if line.startswith(("##reference=", "##assembly="))]
            hints += [f"assembly={contig['assembly']}" for contig in _contigs(header) if "assembly" in contig]
            hints += [name for name in ids if name not in ("", ".")]
        lengths: dict[str, int] = {}
        for name, length in _contig_lengths(self.sources).items():
            # The pseudoautosomal regions share X's key, but not its length.
            if length and (chromosome_key(name) != "X" or name.upper().removeprefix("CHR") in ("X", "23")):
                lengths.setdefault(chromosome_key(name), length)
        return lengths, list(dict.fromkeys(hints))

    @property
    def variants(self) -> pa.Table:
        """`variant_id` (unique), `chrom`, `pos`, `effect_allele` and `other_allele`, in genome order."""
        return self._index.variants

    @property
    def chromosomes(self) -> dict[str, range]:
        """The rows of `variants` for each chromosome key."""
        return self._index.chromosomes

    @property
    def notes(self) -> GenotypeNotes:
        """What reading found and did, for the record of a run."""
        return self._index.notes

    def recorded_males(self, donors: np.ndarray) -> np.ndarray | None:
        """Which of these donors a file records as male. None if no file records anybody's sex."""
        sexes = self._index.sexes
        if not any(own.males or own.females for own in sexes):
            return None
        by_file = [np.isin(columns[donors], own.males) for columns, own in zip(self._columns, sexes, strict=True)]
        return np.logical_or.reduce(by_file)

    def read(self, rows: np.ndarray, donors: np.ndarray) -> np.ndarray:
        """Copies of the effect allele as float32, rows x donors, with NaN for missing. Both are arrays of indices."""
        index = self._index
        dosages = np.empty((len(rows), len(donors)), dtype=np.float32)
        if dosages.size == 0:
            return dosages
        stacked = index.stacked_rows[rows]
        files = np.searchsorted(index.first_rows, stacked, side="right") - 1
        for file in np.flatnonzero(np.bincount(files)):
            chosen = np.flatnonzero(files == file)
            file_rows = stacked[chosen] - index.first_rows[file]
            columns = self._columns[file][donors]
            # Absent donors borrow a column, and are then blanked.
            index.matrices[file].read_into(dosages, chosen, file_rows, np.maximum(columns, 0))
            for halved in index.halved[file]:
                place = np.ix_(chosen[np.isin(file_rows, halved.rows)], np.flatnonzero(halved.donors[columns]))
                dosages[place] = np.minimum(2 * dosages[place], 2)
            dosages[np.ix_(chosen, np.flatnonzero(columns < 0))] = np.nan
        return dosages

    @property
    def _index(self) -> _Index:
        with self._lock:
            if self._loaded is None:
                contents = _load_all(self.sources, self._threads)
                self._loaded = _build_index(self.sources, contents, len(self.donors), self._annotation)
            return self._loaded


def open_genotypes(
    paths: Sequence[Path],
    *,
    field: Field = "auto",
    threads: int = 1,
    cache: Path | None = None,
    annotation: pd.DataFrame | None = None,
) -> Genotypes:
    """Opens PLINK 1, PLINK 2, BGEN, VCF or BCF files, reading no more than their donors' names.

    `field` applies to VCF and BCF. With "auto", each call comes from DS, or else GP, or else GT.
    `cache` is where conversions are kept, in place of $CELLQTL_CACHE.
    `annotation` has the study's genes, which help to tell whether chromosome 23 is X or an autosome.
    """
    if field not in get_args(Field):
        raise InputError(f"The genotype field {field!r} is not one of {examples(get_args(Field))}.")
    sources: dict[Path, Source] = {}
    # A pattern like chr* also names indexes, sample files and PLINK's logs.
    for path in [path for path in paths if Path(path).suffix not in _COMPANIONS] or paths:
        source = _open_source(Path(path), field, cache)
        sources.setdefault(source.files[0].resolve(), source)  # A pattern like data.* names one set three times.
    if not sources:
        raise InputError("No genotype file was given.")
    return Genotypes(list(sources.values()), threads=threads, annotation=annotation)


def _open_source(path: Path, field: Field, cache: Path | None) -> Source:
    if files := find_plink_files(path):
        return PlinkSource(files)
    if path.suffix.lower() == ".bgen":
        from cellqtl.io.genotypes.bgen import BgenSource

        return BgenSource(path, cache=cache)
    from cellqtl.io.genotypes.vcf import VcfSource

    return VcfSource(path, field=field, cache=cache)


def _contigs(header: list[str]) -> list[dict[str, str]]:
    return [dict(re.findall(r'[<,]\s*(\w+)="?([^,">]*)', line)) for line in header if line.startswith("##contig=<")]


def _contig_lengths(sources: Sequence[Source]) -> dict[str, int]:
    """As the headers declare them; 0 for a contig without one."""
    lengths: dict[str, int] = {}
    for source in sources:
        for contig in _contigs(source.preamble()[0]):
            name, length = contig.get("ID", ""), contig.get("length", "")
            lengths[name] = lengths.get(name) or (int(length) if length.isdecimal() else 0)
    return lengths


def _donor_columns(source: Source, donors: list[str]) -> np.ndarray:
    """Where these donors stand in the file; -1 if absent."""
    path = source.files[-1]
    columns = {donor: column for column, donor in enumerate(source.donors)}
    if not columns:
        raise InputError(f"{path} names no donors. Give a file with individual genotypes.")
    if len(columns) < len(source.donors):
        repeated = [donor for donor, count in Counter(source.donors).items() if count > 1]
        raise InputError(
            f"{path} names some donors more than once: {examples(repeated)}. "
            "Donors are matched by IID alone, so give each its own (plink2 --update-ids)."
        )
    return np.array([columns.get(donor, -1) for donor in donors])


def _report_absent_donors(sources: Sequence[Source], donors: list[str]) -> None:
    largest = max(sources, key=lambda source: len(source.donors))
    files_by_absent: dict[tuple[str, ...], list[str]] = {}
    for source in sources:
        present = set(source.donors)
        if present.isdisjoint(largest.donors):
            raise InputError(
                f"The genotype files share no donors. {largest.files[-1]}: {examples(largest.donors)}; "
                f"{source.files[-1]}: {examples(source.donors)}. Spell the IDs alike in every file or, "
                "if these are different people, merge the files first (bcftools merge)."
            )
        if absent := tuple(donor for donor in donors if donor not in present):
            files_by_absent.setdefault(absent, []).append(source.files[0].name)
    for absent, files in files_by_absent.items():
        logger.warning(
            "%d of %d genotyped donors (%s) are absent from %s; their calls there count as missing, "
            "against the call rate",
            *(len(absent), len(donors), examples(absent), examples(files)),
        )


def _load_all(sources: Sequence[Source], threads: int) -> list[Contents]:
    cancelled = Event()
    with ThreadPoolExecutor(threads) as pool:
        share = max(1, threads // len(sources))
        futures = [pool.submit(source.load, threads=share, cancelled=cancelled) for source in sources]
        try:
            for future in as_completed(futures):
                future.result()
        finally:
            cancelled.set()  # An error or Ctrl-C must not wait for the other conversions.
    return [future.result() for future in futures]


def _build_index(
    sources: Sequence[Source], contents: list[Contents], n_donors: int, annotation: pd.DataFrame | None
) -> _Index:
    stacked = pa.concat_tables([part.variants for part in contents])
    plink_codes = has_plink_codes(_contig_lengths(sources) | last_positions(stacked), annotation)
    order, chromosomes = genome_order(stacked, plink_codes=plink_codes)
    if len(order) == 0:
        raise InputError(f"No variant in {sources[0].files[0]} has a position above 0. Add the variants' positions.")
    in_order = len(order) == len(stacked) and bool((order[1:] > order[:-1]).all())
    variants, n_renamed, n_repeated = with_unique_ids(stacked if in_order else stacked.take(order))
    if n_repeated:
        logger.warning("%d variants repeat another's position and alleles; each record is used", n_repeated)
    first_rows = np.cumsum([0] + [len(part.variants) for part in contents[:-1]])
    haploid = {key: order[rows.start : rows.stop] for key, rows in chromosomes.items() if key in ("X", "Y", "MT")}
    halved = [
        _find_halved(source, part, {key: rows - first for key, rows in haploid.items()})
        for source, part, first in zip(sources, contents, first_rows, strict=True)
    ]
    notes: GenotypeNotes = {
        "formats": sorted({source.format for source in sources}),
        "ref_is_provisional": any(part.ref_is_provisional for part in contents),
        "plink_chromosome_codes": plink_codes,
        "haploid_dosages_doubled": any(halved),
        "n_variants": len(variants),
        "records_by_field": dict(sum((Counter(part.records_by_field) for part in contents), Counter())),
        "multiallelic_sites_split": sum(part.n_multiallelic for part in contents),
        "unplaced_variants_skipped": len(stacked) - len(order),
        "ids_replaced": n_renamed,
        "repeated_variants": n_repeated,
        "absent_donors_by_file": {
            source.files[0].name: n_donors - len(source.donors) for source in sources if len(source.donors) < n_donors
        },
    }
    matrices, sexes = [part.matrix for part in contents], [part.sexes for part in contents]
    # One chunk a column: taking rows from several would copy the whole column each time.
    return _Index(variants.combine_chunks(), chromosomes, notes, matrices, order, first_rows, halved, sexes)


def _find_halved(source: Source, contents: Contents, rows_by_key: dict[str, np.ndarray]) -> list[Halved]:
    """`rows_by_key` counts from this file's first row, and holds other files' rows too."""
    found = []
    for key, stacked_rows in rows_by_key.items():
        rows = stacked_rows[(stacked_rows >= 0) & (stacked_rows < len(contents.variants))]
        if not len(rows):
            continue
        halved, is_doubtful = halved_on_x(contents, rows) if key == "X" else (halved_in_everyone(contents, rows), False)
        if halved:
            message = "On %s in %s, the dosages of %d donors run from 0 to 1. They are haploid, and are doubled."
            logger.warning(message, key, source.files[0], max(part.donors.sum() for part in halved))
        elif is_doubtful:
            logger.warning(
                "On X in %s, many donors' dosages never exceed 1, but the file does not show whether they are males on "
                "a scale of 0 to 1. They are taken as they are. Record their sex in the .fam, .psam or .sample file, "
                "or give haploid calls in GT.",
                source.files[0],
            )
        found += halved
    return found
