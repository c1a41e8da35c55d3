"""Reads summary statistics in batches whose columns are named by role."""

import re
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from scipy.special import ndtr

from cellqtl.errors import InputError
from cellqtl.io.sumstats.layouts import KNOWN_COLUMNS, Columns, find_columns
from cellqtl.io.sumstats.plain_text import NotPlain, plain_batches
from cellqtl.io.table_layout import Layout
from cellqtl.io.tables import Table, read_blocks

UNDERFLOWING_P = 1e-300
"""Programs stop their p-values here or a little below, where floating point ends."""
_GLANCE = 100_000  # characters read when only the first rows matter
_BLOCK_CHARACTERS = 1_000_000
_BATCH_ROWS = 1 << 16
_BUILD_SUFFIX = re.compile(r"_(?:b|hg)(37|38|19)$")


@dataclass(frozen=True)
class SummaryTable:
    """One text file, or Parquet files with the same columns."""

    path: Path
    files: list[Path]
    header: list[str]
    columns: Columns
    text_layout: Layout | None
    zero_based: bool = False

    def batches(self, *, glance: bool = False) -> Iterator[pa.Table]:
        """Text as strings and numbers as float64, with a column `p` unless there are gene-level p-values only."""
        for file in self.files:
            with _explained(file):
                for batch in self._raw_batches(file, glance):
                    yield self._by_role(batch)

    def first_rows(self) -> pa.Table | None:
        with closing(self.batches(glance=True)) as batches:  # type: ignore[type-var]
            return next(batches, None)

    def declared_build(self) -> str | None:
        """The genome build in the first variant IDs, such as `_b38`."""
        first = self.first_rows()
        ids = first["variant_id"][:100].to_pylist() if first and "variant_id" in first.column_names else []
        found = next(filter(None, (_BUILD_SUFFIX.search(name or "") for name in ids)), None)
        return None if found is None else "GRCh38" if found[1] == "38" else "GRCh37"

    def _raw_batches(self, file: Path, glance: bool) -> Iterator[Mapping[str, pa.Array]]:
        roles = self.columns.by_role.items()
        types = {name: pa.float64() if role in self.columns.numeric else pa.string() for role, name in roles}
        if self.text_layout is None:
            with pq.ParquetFile(file, pre_buffer=False) as parquet:
                for batch in parquet.iter_batches(_BATCH_ROWS, columns=list(types)):
                    yield {name: batch[name].cast(kind) for name, kind in types.items()}
            return
        n_read = 0
        if not glance:
            try:
                for batch in plain_batches(file, self.text_layout, types):
                    n_read += len(batch)
                    yield {name: batch[name] for name in types}
                return
            except NotPlain:
                pass  # the reader of all tables goes on from here, and alone says what is wrong with a file
        for block in _blocks(file, _GLANCE if glance else _BLOCK_CHARACTERS):
            if n_read < len(block):
                yield {name: _column(block, self.header.index(name), kind)[n_read:] for name, kind in types.items()}
            n_read = max(n_read - len(block), 0)

    def _by_role(self, batch: Mapping[str, pa.Array]) -> pa.Table:
        table = {role: batch[name] for role, name in self.columns.by_role.items()}
        if self.zero_based and "pos" in table:
            table["pos"] = pc.add(table["pos"], 1)
        if self.columns.layout == "Metasoft" and "variant_id" in table and "gene" in table:
            table["variant_id"] = pc.replace_substring_regex(table["variant_id"], r",?ENS[^,]*,?|,.*", "")
            table["gene"] = pc.replace_substring_regex(table["gene"], r"^(ENS[^,]*),.*|^[^,]*,", r"\1")
        if "p" not in table:
            if "neg_log10_p" in table:
                table["p"] = pc.power(10.0, pc.negate(table["neg_log10_p"]))
            elif "z" in table or {"beta", "se"} <= table.keys():
                beta, se = (
                    (numbers(table["z"]), 1.0) if "z" in table else (numbers(table["beta"]), numbers(table["se"]))
                )
                table["p"] = pa.array(2 * ndtr(-np.abs(beta) / np.where(se > 0, se, np.nan)))
        for role in table.keys() & {"p", "p_gene"}:
            p = numbers(table[role])
            if len(wrong := p[(p < 0) | (p > 1)]):
                raise InputError(
                    f"{self.path} has the p-value {wrong[0]:g}, which is not in 0 to 1. Name the right column with "
                    f"{self.columns.flag} {role}=COLUMN, or a column of -log10 p with neg_log10_p=COLUMN."
                )
        rows = pa.table(table)
        if "term" in table:  # PLINK has a row for each covariate too
            rows = rows.filter(pc.equal(rows["term"], "ADD"))
        # OneK1K's later rounds are conditional on the leads of earlier ones.
        return rows.filter(pc.equal(rows["round"], 1)) if "round" in table else rows


def open_table(path: Path, named: Mapping[str, str], *, metasoft: str = "re2") -> SummaryTable:
    """Reads the header of a table of eQTL results."""
    files, header, layout = read_header(path)
    return SummaryTable(path, files, header, find_columns(header, path, named, metasoft=metasoft), layout)


def read_header(path: Path) -> tuple[list[Path], list[str], Layout | None]:
    """Of a file, or of a folder of Parquet files: the files, their columns and, for text, its layout."""
    files = sorted(path.rglob("[!._]*.parquet")) if path.is_dir() else [path]
    if not files:
        raise InputError(f"{path} is a folder without a cellqtl result or Parquet files. Name the files in it.")
    layout = None
    if files[0].suffix in (".parquet", ".pq"):
        with _explained(path):
            header = pq.read_schema(files[0]).names
            if other := next((file for file in files if pq.read_schema(file).names != header), None):
                raise InputError(f"{other} has other columns than {files[0]}. Name the files that belong together.")
    else:
        with closing(_blocks(path, _GLANCE)) as blocks:  # type: ignore[type-var]
            first = next(blocks)
        first.require_rows()
        header, layout = first.header, first.layout
    return files, header, layout


def numbers(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """With NaN for missing values."""
    return column.to_numpy(zero_copy_only=False)


def _blocks(path: Path, size: int) -> Iterator[Table]:
    return read_blocks(path, known_columns=KNOWN_COLUMNS, block_size=size)


def _column(block: Table, at: int, kind: pa.DataType) -> pa.Array:
    return pa.array(block.text(at) if kind == pa.string() else block.numbers([at])[:, 0], kind)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise InputError(
            f"Cannot read {path}: {str(error)[:300]}. Check the path, that the file is whole, and its columns' types."
        ) from error
