"""Genotype files of any format, opened as one matrix of variants by donors."""

from collections.abc import Sequence
from pathlib import Path
from threading import Lock

import numpy as np
import pandas as pd
import pyarrow as pa

from cellqtl.io.chromosomes import chromosome_key, chromosome_order, has_plink_codes, names_par
from cellqtl.io.genotypes.donors import check_absent_donors, donor_columns
from cellqtl.io.genotypes.index import VariantIndex
from cellqtl.io.genotypes.notes import GenotypeNotes
from cellqtl.io.genotypes.plink import PlinkSource, find_plink_files
from cellqtl.io.genotypes.source import Field, Source, contig_lengths, contigs

_COMPANION_SUFFIXES = (".tbi", ".csi", ".bgi", ".sample", ".log", ".nosex", ".hh")


class Genotypes:
    """Variants by donors, read on demand. It is made by `open_genotypes`, and is safe to share between threads.

    The first use of `variants`, `chromosomes`, `notes`, `recorded_males` or `read` is slow: it reads the lists of
    variants, and converts any VCF or BGEN that is not yet in the cache.

    Attributes
    ----------
    donors
        Everyone who is in any file, in order of first appearance.
    files
        Every file that is read, PLINK's lists and BGEN's sample files included.
    """

    def __init__(self, sources: list[Source], *, threads: int, annotation: pd.DataFrame | None) -> None:
        self.donors = list(dict.fromkeys(donor for source in sources for donor in source.donors))
        self.files = [path for source in sources for path in source.files]
        self.sources = sources
        self._columns_by_file = [donor_columns(source, self.donors) for source in sources]
        check_absent_donors(sources, self.donors)
        self._threads = threads
        self._annotation = annotation
        self._lock = Lock()
        self._loaded: VariantIndex | None = None

    @property
    def declared_chromosomes(self) -> list[str] | None:
        """The chromosome keys that the files list, or None if one lists none. Some may have no variants."""
        names: set[str] = set()
        for source in self.sources:
            if (declared := source.declared_chromosomes()) is None:
                return None
            names.update(declared)
        plink_codes = self.plink_codes if self._loaded else has_plink_codes(dict.fromkeys(names, 0), self._annotation)
        return sorted({chromosome_key(name, plink_codes=plink_codes) for name in names}, key=chromosome_order)

    @property
    def plink_codes(self) -> bool:
        """Whether chromosomes 23 to 26 stand for X, Y and MT. This loads the variants, unless the genes rule it out."""
        return has_plink_codes({}, self._annotation) and self.notes["plink_chromosome_codes"]

    @property
    def needs_conversion(self) -> bool:
        """Whether some file has yet to be converted into the cache."""
        return any(source.needs_conversion() for source in self.sources)

    @property
    def estimated_n_variants(self) -> int:
        """The number of variants: exact for PLINK and cached files, else from a header, an index or the first bytes."""
        return sum(source.estimated_n_variants() for source in self.sources)

    def build_evidence(self) -> tuple[dict[str, int], list[str]]:
        """What may tell the genome build: declared lengths by chromosome key, and header lines and variant IDs."""
        hints = []
        for source in self.sources:
            hints += [line for line in source.header if line.startswith(("##reference=", "##assembly="))]
            hints += [f"assembly={contig['assembly']}" for contig in contigs(source) if "assembly" in contig]
            hints += [name for name in source.first_ids() if name not in ("", ".")]
        lengths: dict[str, int] = {}
        for name, length in contig_lengths(self.sources).items():
            # The pseudoautosomal regions share X's key, but not its length.
            if length and not names_par(name):
                lengths.setdefault(chromosome_key(name), length)
        return lengths, list(dict.fromkeys(hints))

    @property
    def variants(self) -> pa.Table:
        """`variant_id` (unique), `chrom`, `pos`, `effect_allele` and `other_allele`, in genome order."""
        return self.index.variants

    @property
    def chromosomes(self) -> dict[str, range]:
        """The rows of `variants` for each chromosome key."""
        return self.index.chromosomes

    @property
    def notes(self) -> GenotypeNotes:
        """What was found and done while the files were read, for the record of a run."""
        return self.index.notes

    def recorded_males(self, donors: np.ndarray) -> np.ndarray | None:
        """Whether a file records each of these donors (indices) as male. None if no file records anybody's sex."""
        if not any(sexes.males or sexes.females for sexes in self.index.sexes):
            return None
        files = zip(self._columns_by_file, self.index.sexes, strict=True)
        return np.logical_or.reduce([np.isin(columns[donors], sexes.males) for columns, sexes in files])

    def read(self, rows: np.ndarray, donors: np.ndarray) -> np.ndarray:
        """Read the dosages of the effect allele.

        Parameters
        ----------
        rows : (variants,) int
            Rows of `variants`.
        donors : (donors,) int
            Indices into `donors`, in any order. They may repeat.

        Returns
        -------
        (variants, donors) float32
            Copies from 0 to 2, a haploid allele counting twice. NaN if the call is missing or the file lacks the donor.
        """
        index = self.index
        dosages = np.empty((len(rows), len(donors)), dtype=np.float32)
        if dosages.size == 0:
            return dosages
        for file, places, file_rows in index.rows_by_file(rows):
            columns = self._columns_by_file[file][donors]
            # Donors whom the file lacks are read from its first column, and then set to missing.
            index.matrices[file].read_into(dosages, places, file_rows, np.maximum(columns, 0))
            for halved in index.halved[file]:
                calls = np.ix_(places[np.isin(file_rows, halved.rows)], np.flatnonzero(halved.donors[columns]))
                dosages[calls] = np.minimum(2 * dosages[calls], 2)
            dosages[np.ix_(places, np.flatnonzero(columns < 0))] = np.nan
        return dosages

    @property
    def index(self) -> VariantIndex:
        """Where each variant lies in the files."""
        with self._lock:
            if self._loaded is None:
                self._loaded = VariantIndex(self.sources, len(self.donors), self._annotation, self._threads)
            return self._loaded


def open_genotypes(
    paths: Sequence[Path],
    *,
    field: Field = "auto",
    threads: int = 1,
    cache: Path | None = None,
    annotation: pd.DataFrame | None = None,
) -> Genotypes:
    """Open PLINK 1, PLINK 2, BGEN, VCF or BCF files, reading only their headers and their donors' names.

    Parameters
    ----------
    paths
        One file or more, of any mix of formats. PLINK's three files go by any one of them, or by their prefix.
    field
        What to read from VCF and BCF. With "auto", each call comes from DS, or else GP, or else GT.
    threads
        For converting VCF, BCF and BGEN.
    cache
        Where conversions are kept, in place of $CELLQTL_CACHE.
    annotation
        The study's genes, which help to tell whether chromosome 23 is X or an autosome.
    """
    # A pattern like chr* also names indexes, sample files and PLINK's logs.
    genotype_paths = [path for path in paths if Path(path).suffix not in _COMPANION_SUFFIXES]
    sources: dict[Path, Source] = {}
    for path in genotype_paths or paths:
        source = _open_source(Path(path), field, cache)
        sources.setdefault(source.files[0].resolve(), source)  # A pattern like data.* names one set three times.
    return Genotypes(list(sources.values()), threads=threads, annotation=annotation)


def _open_source(path: Path, field: Field, cache: Path | None) -> Source:
    """The libraries for BGEN and VCF are imported only if needed, so that a run on PLINK files starts sooner."""
    if files := find_plink_files(path):
        return PlinkSource(files)
    if path.suffix.lower() == ".bgen":
        from cellqtl.io.genotypes.bgen import BgenSource

        return BgenSource(path, cache=cache)
    from cellqtl.io.genotypes.vcf import VcfSource

    return VcfSource(path, field=field, cache=cache)
