"""Finds pairs among a run's Parquet files, from `genes.tsv` and the footers of a few of them."""

import inspect
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import ArrayLike

from cellqtl.errors import InputError
from cellqtl.io.chromosomes import chromosome_key, chromosome_order
from cellqtl.results.files import replacing
from cellqtl.results.record import RunRecord, had_plink_codes
from cellqtl.results.tables import PAIRS

SCHEMA = PAIRS.schema
TEXT_COLUMNS = [column.name for column in PAIRS.columns if column.type == "text"]
LOOKED_UP = ("cell_type", "gene_id", "gene_name", "chrom", "status", "pos")
"""The columns of `genes.tsv` that are needed to find pairs; `pos` is the lead variant's."""
_ROWS_PER_READ = 32_768

_ENCODINGS = {"tss_distance": "DELTA_BINARY_PACKED"} | dict.fromkeys(("beta", "se", "p_nominal"), "BYTE_STREAM_SPLIT")
"""Neighbouring genes have the same steps between distances. Split by byte, rounded numbers are half runs of zeros."""
_LONG_PAGES: dict[str, Any] = (
    {"max_rows_per_page": 2**17} if "max_rows_per_page" in inspect.signature(pq.ParquetWriter).parameters else {}
)
"""A page should span many genes, whose shared variants then compress away. Older pyarrow has no limit to lift."""


@dataclass(frozen=True)
class Region:
    """A span of one chromosome, counted from 1 and with both ends included."""

    chromosome: str
    start: int = 0
    end: int = 2**62

    @classmethod
    def parse(cls, text: str, *, plink_codes: bool = True) -> "Region":
        match = re.fullmatch(r"([^:]+)(?::(\d{1,18})(?:-(\d{1,18}))?)?", re.sub(r"[,\s]", "", str(text)))
        if not match or (match[3] and int(match[3]) < int(match[2])):
            raise InputError(f"The region is {text!r}. Write chr1:100-200 (start first), chr1:100 or chr1.")
        bounds = (int(match[2]), int(match[3] or match[2])) if match[2] else ()
        return cls(chromosome_key(match[1], plink_codes=plink_codes), *bounds)


@dataclass(frozen=True)
class PairFile:
    """One Parquet file of pairs: those of neighbouring genes in one cell type, from position `first` to `last`."""

    path: Path
    chromosome: str
    first: int
    last: int

    def read(self) -> pa.Table:
        """All of its pairs, with the text columns as Arrow dictionaries."""
        with pq.ParquetFile(self.path, read_dictionary=TEXT_COLUMNS) as file:
            return file.read().unify_dictionaries().combine_chunks()

    def select(self, gene_ids: Sequence[str] | None, region: Region | None) -> pa.Table:
        """The pairs of these genes in this region. The file is decoded only as far as the last of them."""
        with pq.ParquetFile(self.path, read_dictionary=TEXT_COLUMNS) as file:
            wanted = np.ones(file.metadata.num_rows, bool)
            if gene_ids is not None:
                genes = cast(pa.DictionaryArray, file.read(["gene_id"])[0].combine_chunks())
                wanted &= pd.Index(genes.dictionary.to_pylist()).isin(gene_ids)[genes.indices.to_numpy()]
            if region is not None:
                positions = file.read(["pos"])[0].to_numpy()
                wanted &= (region.start <= positions) & (positions <= region.end)
            selected, batches = [SCHEMA.empty_table()], file.iter_batches(_ROWS_PER_READ, use_threads=False)
            while wanted.any():
                batch = next(batches)
                in_batch, wanted = wanted[: len(batch)], wanted[len(batch) :]
                if in_batch.any():
                    selected.append(pa.table(batch.filter(in_batch)).cast(SCHEMA))
        return pa.concat_tables(selected)


class PairFiles:
    """A run's files of pairs. A cell type's names start with its number, and sort in the order of the chromosomes."""

    def __init__(self, folder: Path, genes: pd.DataFrame, record: RunRecord) -> None:
        names = sorted(name.partition("/")[2] for name in record["files"] if name.startswith(f"{folder.name}/"))
        if not names:
            raise InputError(f"{folder.parent} has only the significant pairs. Map again without --no-pairs for all.")
        self.folder = folder
        self._names = {
            cell_type: [name for name in names if name.startswith(f"{number:04d}-")]
            for number, cell_type in enumerate(record["cell_types"])
        }
        self.genes = genes.astype(dict.fromkeys(genes.columns.drop("pos"), "category"))
        located = self.genes[self.genes["status"] == "tested"].drop_duplicates("gene_id")
        self._chrom_of = dict(zip(located["gene_id"].tolist(), located["chrom"].tolist(), strict=True))
        self.plink_codes = had_plink_codes(record)
        names_of_chromosomes = dict.fromkeys(self._chrom_of.values())
        self._key_of = {name: chromosome_key(name, plink_codes=self.plink_codes) for name in names_of_chromosomes}
        self.chromosomes = {key: name for name, key in self._key_of.items()}
        """The chromosomes that have pairs, as the genotypes spell them, by `chromosome_key`."""

    def on(self, cell_type: str, chromosome: str) -> list[PairFile]:
        """A cell type's files of one chromosome. They are found by bisection, so that few footers are read."""

        def rank(name: str) -> tuple[int, int, str]:
            return chromosome_order(self._describe(name).chromosome)

        names, sought = self._names[cell_type], chromosome_order(chromosome)
        first = bisect_left(names, sought, key=rank)
        return [self._describe(name) for name in names[first : bisect_right(names, sought, first, key=rank)]]

    def of(self, cell_type: str) -> Iterator[PairFile]:
        """All of a cell type's files, in genome order."""
        return map(self._describe, self._names[cell_type])

    def fetch(self, cell_type: str, genes: pd.DataFrame | None, region: Region | None) -> Iterator[pa.Table]:
        """A cell type's pairs of `genes`, which are rows of `self.genes`, in `region`. None stands for all."""
        if genes is None:
            gene_ids, files = None, self.on(cell_type, region.chromosome) if region else list(self.of(cell_type))
        else:
            genes = genes[(genes["cell_type"] == cell_type) & (genes["status"] == "tested")]
            gene_ids, files = genes["gene_id"].tolist(), []
            for chrom, leads in genes.groupby("chrom", observed=True)["pos"]:
                on_chromosome = self.on(cell_type, self._key_of[chrom])
                files += [file for file in on_chromosome if leads.between(file.first, file.last).any()]
        for file in files:
            if region is None or (
                file.chromosome == region.chromosome and file.first <= region.end and region.start <= file.last
            ):
                yield file.select(gene_ids, region)

    def _describe(self, name: str) -> PairFile:
        path = self.folder / name
        try:
            footer = pq.read_metadata(path)
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"Cannot read {path}: {error}. Copy the whole folder, or map again.") from error
        groups = [footer.row_group(number) for number in range(footer.num_row_groups)]
        spans = [_least_and_most(group, "pos") for group in groups]
        first_gene_id = _least_and_most(groups[0], "gene_id")[0]
        chromosome = self._key_of[self._chrom_of[first_gene_id]]
        return PairFile(path, chromosome, min(first for first, _ in spans), max(last for _, last in spans))


def _least_and_most(group: pq.RowGroupMetaData, column: str) -> tuple[Any, Any]:
    statistics = group.column(PAIRS.names.index(column)).statistics
    assert statistics is not None  # `write_pairs` writes them for the columns that are asked for here
    return statistics.min, statistics.max


def six_digits(values: ArrayLike, *, up: bool = False) -> np.ndarray:
    """Doubles without their lower half, which leaves their whole range and an error under a millionth.

    They are rounded to the nearest such number, or with `up` away from zero.
    """
    lower_half = np.uint64(2**32 - 1)
    bits = np.asarray(values, np.float64).view(np.uint64) + (lower_half if up else lower_half // 2)
    return (bits & ~lower_half).view(np.float64)


def write_pairs(tables: Iterable[pa.Table], path: Path) -> None:
    """Write one or more tables of pairs as one Parquet file, under a temporary name until it is whole."""
    first = next(tables := iter(tables))
    # Columns that cannot be null are a quarter quicker to write.
    schema = pa.schema([column.with_nullable(False) for column in first.schema])
    with (
        replacing(path) as temporary,
        pq.ParquetWriter(
            temporary,
            schema,
            use_dictionary=[column.name for column in schema if pa.types.is_dictionary(column.type)],
            column_encoding=_ENCODINGS,
            compression="zstd",
            compression_level=1,
            write_statistics=["gene_id", "pos"],
            write_batch_size=65_536,
            store_schema=False,  # so that readers get plain text columns, whatever each file's dictionaries were
            **_LONG_PAGES,
        ) as writer,
    ):
        for table in chain([first], tables):
            writer.write_table(pa.table(table.columns, schema=schema))
