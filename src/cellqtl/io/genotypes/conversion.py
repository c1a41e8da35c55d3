"""Formats that cannot be read by window are converted to PGEN once, and read from the cache."""

import io
import json
import logging
import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import redirect_stderr
from pathlib import Path
from threading import Event, Lock

import numpy as np
import pgenlib
import pyarrow as pa
from pyarrow import feather

from cellqtl.errors import InputError
from cellqtl.io.genotypes.cache import Entry
from cellqtl.io.genotypes.pgen import PgenMatrix
from cellqtl.io.genotypes.ploidy import Sexes
from cellqtl.io.genotypes.source import VARIANT_SCHEMA, Contents

logger = logging.getLogger(__name__)

_PART_VALUES = 1 << 23
_PART_ROWS = 1 << 16
_STDERR_LOCK = Lock()


class Conversion:
    """Writes a file's records to a folder: `genotypes.pgen`, `variants.arrow`, and counts in `notes.json`.

    pgenlib must know a file's length beforehand, so the records are written in parts, which `finish` joins.
    """

    def __init__(self, folder: Path, n_donors: int, cancelled: Event) -> None:
        self.records_by_field: Counter[str] = Counter()
        self.halved_calls: dict[str, list[int]] = {}
        self.ref_is_provisional = False
        self._cancelled = cancelled
        self._folder = folder
        self._n_multiallelic = 0
        self._buffer = np.empty((min(_PART_ROWS, max(1, _PART_VALUES // n_donors)), n_donors), dtype=np.float32)
        self._rows: list[tuple[str, str, int, str, str]] = []
        self._parts: list[tuple[Path, pa.RecordBatch]] = []

    def add(self, name: str, chrom: str, pos: int, ref: str, alts: list[str], dosages: np.ndarray | None) -> None:
        """Add a row for each ALT. `dosages` is donors x ALT alleles with NaN for missing, or None for no calls."""
        if self._cancelled.is_set():
            raise CancelledError
        if len(alts) > 1:
            self._n_multiallelic += 1
        for index, alt in enumerate(alts):
            self._buffer[len(self._rows)] = np.nan if dosages is None else dosages[:, index]
            self._rows.append((name, chrom, pos, alt, ref))
            if len(self._rows) == len(self._buffer):
                self._write_part()

    def finish(self) -> None:
        """Write the three files, once every record has been added."""
        if self._rows:
            self._write_part()
        variants = pa.Table.from_batches([batch for _, batch in self._parts])
        self._write(self._folder / "genotypes.pgen", len(variants), self._take_parts())
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        with pa.ipc.new_file(str(self._folder / "variants.arrow"), VARIANT_SCHEMA, options=options) as file:
            file.write_table(variants)
        notes = {
            "n_variants": len(variants),
            "n_multiallelic": self._n_multiallelic,
            "records_by_field": self.records_by_field,
            "halved_calls": self.halved_calls,
            "ref_is_provisional": self.ref_is_provisional,
        }
        (self._folder / "notes.json").write_text(json.dumps(notes))

    def _write_part(self) -> None:
        path = self._folder / f"part{len(self._parts)}.pgen"
        dosages = self._buffer[: len(self._rows)]
        dosages[np.isnan(dosages)] = -9  # pgenlib's code for a missing call
        self._write(path, len(dosages), [dosages])
        arrays = [pa.array(column) for column in zip(*self._rows, strict=True)]
        self._parts.append((path, pa.record_batch(arrays, schema=VARIANT_SCHEMA)))
        self._rows = []

    def _take_parts(self) -> Iterator[np.ndarray]:
        """Each part's dosages, in a buffer that the next part overwrites. Its file is removed once read."""
        for path, batch in self._parts:
            dosages = self._buffer[: len(batch)]
            with pgenlib.PgenReader(os.fsencode(path)) as reader:
                reader.read_dosages_range(0, len(batch), dosages)
            path.unlink()
            yield dosages

    def _write(self, path: Path, n_rows: int, blocks: Iterable[np.ndarray]) -> None:
        writer = pgenlib.PgenWriter(os.fsencode(path), self._buffer.shape[1], n_rows, dosage_present=True)
        try:
            for dosages in blocks:
                writer.append_dosages_batch(dosages)
            writer.close()
        except BaseException:
            with _STDERR_LOCK, redirect_stderr(io.StringIO()):  # An unfinished writer prints an error as it is freed.
                del writer
            raise


class ConvertedSource(ABC):
    """A `Source` that is read through the cache. `options` are whatever else decides the result of its conversion."""

    donors: list[str]
    sexes = Sexes()

    def __init__(self, path: Path, *, options: list[str], cache: Path | None) -> None:
        self.files = [path]
        self._path = path
        self._entry = Entry(path, options=options, cache=cache)

    @abstractmethod
    def _convert(self, conversion: Conversion, threads: int) -> None:
        """Add every record of the file to the conversion."""

    @abstractmethod
    def _estimate_n_records(self) -> int:
        """Roughly how many records the file has, without reading it all."""

    def needs_conversion(self) -> bool:
        return not self._entry.is_intact()

    def estimated_n_variants(self) -> int:
        if self.needs_conversion():
            return self._estimate_n_records()
        return json.loads((self._entry.folder / "notes.json").read_text())["n_variants"]

    def load(self, *, threads: int, cancelled: Event) -> Contents:
        if self.needs_conversion():
            logger.info("Converting %s; later runs reuse the result", self._path)
            with self._entry.writing() as partial:
                conversion = Conversion(partial, len(self.donors), cancelled)
                self._convert(conversion, threads)
                conversion.finish()
        folder = self._entry.folder
        fix = f"It is the converted form of {self._path}: clear the cache and run again."
        try:
            variants = feather.read_table(folder / "variants.arrow", use_threads=False)
            notes = json.loads((folder / "notes.json").read_text())
        except (OSError, ValueError) as error:
            raise InputError(f"{folder} cannot be read ({error}). {fix}") from error
        matrix = PgenMatrix(folder / "genotypes.pgen", n_donors=len(self.donors), n_records=len(variants), fix=fix)
        del notes["n_variants"]  # The other notes are fields of `Contents`.
        return Contents(variants, matrix, self.sexes, **notes)
