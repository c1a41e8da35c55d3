"""Dosages from a .pgen or .bed file, for many threads at once."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Semaphore

import numpy as np
import pgenlib

from cellqtl.errors import InputError
from cellqtl.jit import kernel

# Each reader holds an open file and its own copy of the file's index.
_MAX_READERS = 4
_BUFFER_VALUES = 1 << 17


class PgenMatrix:
    """The dosages in a .pgen or .bed file, with a row for each ALT allele of each record.

    Parameters
    ----------
    n_donors, n_records
        The file's shape, according to the lists of donors and variants beside it.
    n_alts : (records,) int
        Each record's number of ALT alleles, or None if all have one.
    fix
        What an error tells the user to do if the file is damaged.
    """

    def __init__(
        self,
        path: Path,
        *,
        n_donors: int,
        n_records: int,
        n_alts: np.ndarray | None = None,
        fix: str = "Copy it again, with the lists of donors and variants that were written with it.",
    ) -> None:
        self.path = path
        self._fix = fix
        self.n_donors = n_donors
        self.n_records = n_records
        self.first_row_of_record = None if n_alts is None else np.concatenate([[0], np.cumsum(n_alts, dtype=np.int64)])
        self._idle_readers: list[pgenlib.PgenReader] = []
        self._reader_slots = Semaphore(_MAX_READERS)
        # Opening compares the counts with the file's own; a truncated file shows only on reading the last record.
        with self._reader() as reader:
            reader.read_dosages(n_records - 1, np.empty(n_donors, dtype=np.float32))

    def read_into(self, out: np.ndarray, out_rows: np.ndarray, rows: np.ndarray, donors: np.ndarray) -> None:
        """Set `out[out_rows]` to these rows' dosages for these donors, with NaN where a call is missing."""
        subset, columns = np.unique(donors, return_inverse=True)
        columns = columns.astype(np.uint32)
        step = max(1, _BUFFER_VALUES // len(subset))
        buffer = np.empty((min(step, len(rows)), len(subset)), dtype=np.float32)
        with self._reader() as reader:
            reader.change_sample_subset(None if len(subset) == self.n_donors else subset.astype(np.uint32))
            for allele, records, allele_out_rows in self._by_allele(rows, out_rows):
                for start in range(0, len(records), step):
                    reader.read_dosages_list(records[start : start + step].astype(np.uint32), buffer, allele)
                    _copy_dosages(buffer, columns, out, allele_out_rows[start : start + step])

    def _by_allele(self, rows: np.ndarray, out_rows: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """For each ALT allele in turn: its number, the records to read it from, and their rows of the output."""
        if self.first_row_of_record is None:
            yield 1, rows, out_rows
            return
        records = np.searchsorted(self.first_row_of_record, rows, side="right") - 1
        alleles = rows - self.first_row_of_record[records] + 1
        for allele in np.unique(alleles):
            chosen = alleles == allele
            yield int(allele), records[chosen], out_rows[chosen]

    @contextmanager
    def _reader(self) -> Iterator[pgenlib.PgenReader]:
        """A reader that no other thread is using. It is kept for the next call, unless it fails."""
        with self._reader_slots:
            try:
                reader = self._idle_readers.pop()
            except IndexError:
                reader = self._open()
            try:
                yield reader
            except RuntimeError as error:
                raise InputError(
                    f"The genotypes in {self.path} cannot be read ({error}): the file is cut short or damaged, "
                    f"or does not belong with its list of variants. {self._fix}"
                ) from error
            self._idle_readers.append(reader)

    def _open(self) -> pgenlib.PgenReader:
        offsets = None
        if self.first_row_of_record is not None:
            # pgenlib's offsets count each record's REF allele too.
            offsets = (self.first_row_of_record + np.arange(self.n_records + 1)).astype(np.uintp)
        try:
            return pgenlib.PgenReader(os.fsencode(self.path), self.n_donors, self.n_records, allele_idx_offsets=offsets)
        except RuntimeError as error:
            detail = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
            raise InputError(
                f"{self.path} is cut short or damaged, or does not fit the {self.n_donors} donors and "
                f"{self.n_records} variants listed beside it ({detail.strip()}). {self._fix}"
            ) from error


@kernel
def _copy_dosages(buffer: np.ndarray, columns: np.ndarray, out: np.ndarray, out_rows: np.ndarray) -> None:
    """Copy pgenlib's dosages to the output, in the donors' order there and with NaN for missing calls.

    Parameters
    ----------
    buffer : (at least variants, donors read) float32
        Dosages, with -9 for missing. It is overwritten.
    columns : (donors,) uint32
        Each output donor's column of `buffer`.
    out : (any, donors) float32
        Where the dosages go.
    out_rows : (variants,) int
        Each variant's row of `out`.
    """
    for i in range(len(out_rows)):
        source = buffer[i]
        target = out[out_rows[i]]
        for j in range(len(source)):
            source[j] = np.float32(np.nan) if source[j] < 0 else source[j]
        for j in range(len(columns)):
            target[j] = source[columns[j]]
