"""Loads all genotype files, and works out which row of which file each variant of the genome is."""

import logging
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from threading import Event

import numpy as np
import pandas as pd
import pyarrow as pa

from cellqtl.errors import InputError
from cellqtl.io.chromosomes import has_plink_codes
from cellqtl.io.genotypes.haploid_scale import Halved, find_halved
from cellqtl.io.genotypes.notes import GenotypeNotes
from cellqtl.io.genotypes.source import Contents, Source, contig_lengths
from cellqtl.io.genotypes.variants import genome_order, last_positions, with_unique_ids

logger = logging.getLogger(__name__)


class VariantIndex:
    """The variants of all files in genome order. `matrices`, `sexes` and `halved` have an item for each file."""

    def __init__(self, sources: list[Source], n_donors: int, annotation: pd.DataFrame | None, threads: int) -> None:
        files = _load_all(sources, threads)
        self.matrices = [file.matrix for file in files]
        self.sexes = [file.sexes for file in files]

        # The files' variants are stacked one below the other, and then sorted.
        stacked = pa.concat_tables([file.variants for file in files])
        plink_codes = has_plink_codes(contig_lengths(sources) | last_positions(stacked), annotation)
        order, self.chromosomes = genome_order(stacked, plink_codes=plink_codes)
        if len(order) == 0:
            raise InputError(f"No variant in {sources[0].files[0]} has a position above 0. Add their positions.")
        self._stacked_rows = order
        self._first_row_of_file = np.cumsum([0] + [len(file.variants) for file in files[:-1]])
        is_sorted = len(order) == len(stacked) and bool((order[1:] > order[:-1]).all())
        variants, n_renamed, n_repeated = with_unique_ids(stacked if is_sorted else stacked.take(order))
        if n_repeated:
            logger.warning("%d variants repeat another's position and alleles. Each record is used.", n_repeated)
        self.variants = variants.combine_chunks()  # Taking rows from several chunks would copy whole columns.

        self.halved: list[list[Halved]] = [[] for _ in files]
        for chromosome, rows in self.chromosomes.items():
            if chromosome in ("X", "Y", "MT"):
                for file, _, file_rows in self.rows_by_file(np.arange(rows.start, rows.stop)):
                    self.halved[file] += find_halved(files[file], chromosome, file_rows, sources[file].files[0])

        n_absent = [(source.files[0].name, n_donors - len(source.donors)) for source in sources]
        self.notes = GenotypeNotes(
            formats=sorted({source.format for source in sources}),
            ref_is_provisional=any(file.ref_is_provisional for file in files),
            plink_chromosome_codes=plink_codes,
            haploid_dosages_doubled=any(self.halved),
            n_variants=len(variants),
            records_by_field=dict(sum((Counter(file.records_by_field) for file in files), Counter())),
            multiallelic_sites_split=sum(file.n_multiallelic for file in files),
            unplaced_variants_skipped=len(stacked) - len(order),
            ids_replaced=n_renamed,
            repeated_variants=n_repeated,
            absent_donors_by_file={name: count for name, count in n_absent if count},
        )

    def rows_by_file(self, rows: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """For each file with some of these variants: its number, their places in `rows`, and their rows in the file."""
        stacked_rows = self._stacked_rows[rows]
        file_of_row = np.searchsorted(self._first_row_of_file, stacked_rows, side="right") - 1
        for file in np.flatnonzero(np.bincount(file_of_row)).tolist():
            places = np.flatnonzero(file_of_row == file)
            yield file, places, stacked_rows[places] - self._first_row_of_file[file]


def _load_all(sources: list[Source], threads: int) -> list[Contents]:
    cancelled = Event()
    threads_per_file = max(1, threads // len(sources))
    with ThreadPoolExecutor(threads) as pool:
        futures = [pool.submit(source.load, threads=threads_per_file, cancelled=cancelled) for source in sources]
        try:
            for future in as_completed(futures):
                future.result()
        finally:
            cancelled.set()  # An error or Ctrl-C must not wait for the other conversions.
    return [future.result() for future in futures]
