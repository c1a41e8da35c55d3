"""BGEN files. The format does not say which allele is REF: each allele after the first is counted."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import numpy as np
from bgen.reader import BgenReader, BgenVar

from cellqtl.errors import InputError, examples
from cellqtl.io.genotypes.conversion import Conversion, ConvertedSource
from cellqtl.io.genotypes.ploidy import Sexes, expected_copies
from cellqtl.io.genotypes.source import N_FIRST_IDS
from cellqtl.io.text import open_text


class BgenSource(ConvertedSource):
    """A BGEN file as a `Source`. It is read from start to end, so a .bgi index is not needed and may be stale."""

    format = "BGEN"

    def __init__(self, path: Path, *, cache: Path | None) -> None:
        super().__init__(path, options=[], cache=cache)
        self.header: list[str] = []
        with self._reader() as reader:
            header = reader.header
            embedded_names = reader.samples if header.has_sample_ids else []
        self._n_records: int = header.nvariants
        if self._n_records == 0:
            raise InputError(f"{path} holds no variants. Check the step that wrote it.")
        sample_file = path.with_suffix(".sample")
        if sample_file.is_file():
            self.files.append(sample_file)
            self.donors, self.sexes = _read_sample_file(sample_file, embedded_names, header.nsamples)
        elif embedded_names:
            self.donors = embedded_names
        else:
            raise InputError(f"{path} does not name its donors. Copy or link its sample file to {sample_file}.")

    def declared_chromosomes(self) -> None:
        return None

    def first_ids(self) -> list[str]:
        with self._reader() as reader:
            return [name for record in islice(reader, N_FIRST_IDS) for name in (record.rsid, record.varid)]

    def _estimate_n_records(self) -> int:
        return self._n_records

    def _convert(self, conversion: Conversion, threads: int) -> None:
        with np.errstate(invalid="ignore"):
            for record in self._records():
                conversion.add(*record)
        conversion.records_by_field["GP"] = self._n_records
        conversion.ref_is_provisional = True

    def _records(self) -> Iterator[tuple[str, str, int, str, list[str], np.ndarray | None]]:
        """The arguments of `Conversion.add` for each record. The first allele takes the place of REF."""
        n_read = 0
        with self._reader() as reader:
            for record in reader:
                first, *others = record.alleles
                name = record.rsid if record.rsid not in ("", ".") else record.varid or "."
                chrom = record.chrom.lstrip("0") or "0"  # The Oxford tools write 01 and 0X.
                dosages = self._dosages(record, len(others)) if others else None
                yield name, chrom, record.pos, first, others or ["."], dosages
                n_read += 1
            if n_read != self._n_records:
                raise ValueError(f"its header lists {self._n_records} variants, but it has {n_read}")

    def _dosages(self, record: BgenVar, n_alts: int) -> np.ndarray:
        """Expected copies, donors x ALT alleles. A haploid allele counts twice, and a missing call is NaN."""
        probabilities, ploidy = record.probabilities, record.ploidy
        if ploidy.max() > 2:
            raise InputError(
                f"The record at {record.chrom}:{record.pos} in {self._path} has a call with more than two alleles. "
                "Only haploid and diploid calls can be used: remove that variant."
            )
        if record.is_phased:
            haplotypes = probabilities.reshape(len(ploidy), -1, n_alts + 1)[:, :, 1:]
            dosages = haplotypes[:, 0] + np.where(ploidy[:, None] == 2, haplotypes[:, -1], haplotypes[:, 0])
        else:
            dosages = expected_copies(probabilities, n_alts)
        dosages[ploidy == 0] = np.nan
        if (probabilities < -1e-3).any():
            raise ValueError(f"the probabilities at {record.chrom}:{record.pos} sum to more than 1")
        return dosages.clip(0, 2)

    @contextmanager
    def _reader(self) -> Iterator[BgenReader]:
        # The library logs to the root logger, which would otherwise install a handler that repeats our messages.
        placeholder = logging.NullHandler()
        logging.root.addHandler(placeholder)
        try:
            with BgenReader(str(self._path.absolute()), delay_parsing=True) as reader:
                yield reader
        except InputError:
            raise
        except Exception as error:  # C++ errors arrive as many types of exception.
            raise InputError(
                f"{self._path} is cut short, damaged or not a BGEN file ({error}). Copy or write it again."
            ) from error
        finally:
            logging.root.removeHandler(placeholder)


def _read_sample_file(path: Path, embedded_names: list[str], n_donors: int) -> tuple[list[str], Sexes]:
    """The donors of a .sample file, and their sexes.

    Donors are named by ID_2, which is PLINK's IID. The first column is used instead if the BGEN itself has those names,
    or if ID_2 is absent or the same for everyone.
    """
    with open_text(path) as lines:
        rows = [line.split() for line in lines if line.strip()]
    if len(rows) != n_donors + 2 or rows[1][0] != "0" or len({len(row) for row in rows}) > 1:
        raise InputError(
            f"{path} has {len(rows)} lines, but needs a header, a line of types that begins with 0, and a line for "
            f"each of the BGEN's {n_donors} donors, all equally wide. Use the sample file that was written with it."
        )
    columns, _, *rows = rows
    donors = [row[0] for row in rows]
    if columns[1:2] == ["ID_2"] and donors != embedded_names and len({row[1] for row in rows}) > 1:
        donors = [row[1] for row in rows]
    # Other names are a renaming, but the same names in other places mean that one of the two lists is wrong.
    row_of_name = {name: index for index, row in enumerate(rows) for name in ("_".join(row[:2]), donors[index])}
    if moved := [name for index, name in enumerate(embedded_names) if row_of_name.get(name, index) != index]:
        raise InputError(
            f"{path} lists donors in another order than the BGEN beside it: {examples(moved)}. "
            "Use the sample file that was written with it, or remove this one."
        )
    sex_column = next((index for index, name in enumerate(columns) if name.lower() == "sex"), None)
    return donors, Sexes() if sex_column is None else Sexes.from_codes([row[sex_column] for row in rows])
