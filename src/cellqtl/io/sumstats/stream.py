"""Reads summary statistics in batches whose columns are named by role."""

import re
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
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
"""A p-value this small may be only a bound: programs cap theirs here or a little below, where floats underflow."""
_FIRST_CHARACTERS = 100_000  # how much of a file is read to find its header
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
    """None for Parquet."""
    zero_based: bool = False

    def batches(self) -> Generator[pa.Table]:
        """All rows, with columns named by role: text as strings, and numbers as float64.

        There is a column `p` unless the table has gene-level p-values only.
        """
        for file in self.files:
            with _as_input_error(file):
                for batch in self._raw_batches(file):
                    yield self._by_role(batch)

    def declared_build(self) -> str | None:
        """The genome build that the first variant IDs name, as `chr1_64764_C_T_b38` does."""
        if "variant_id" not in self.columns.by_role:
            return None
        with closing(self.batches()) as batches:
            first = next(filter(len, batches), None)
        for variant_id in first["variant_id"][:100].to_pylist() if first else []:
            if suffix := _BUILD_SUFFIX.search(variant_id or ""):
                return "GRCh38" if suffix[1] == "38" else "GRCh37"
        return None

    def _raw_batches(self, file: Path) -> Iterator[Mapping[str, pa.Array]]:
        """The columns that have a role, under the file's own names."""
        roles = self.columns.by_role.items()
        types = {name: pa.float64() if role in self.columns.numeric else pa.string() for role, name in roles}
        if self.text_layout is None:
            with pq.ParquetFile(file, pre_buffer=False) as parquet:
                for batch in parquet.iter_batches(_BATCH_ROWS, columns=list(types)):
                    yield {name: batch[name].cast(dtype) for name, dtype in types.items()}
            return
        n_read = 0
        with suppress(NotPlain):
            for batch in plain_batches(file, self.text_layout, types):
                n_read += len(batch)
                yield {name: batch[name] for name in types}
            return
        # The rows that were yielded are parsed again, as they bear on the file's decimal mark.
        for block in read_blocks(file, known_columns=KNOWN_COLUMNS, block_size=_BLOCK_CHARACTERS):
            columns = {name: _column(block, self.header.index(name), dtype) for name, dtype in types.items()}
            if n_read < len(block):
                yield {name: column[n_read:] for name, column in columns.items()}
            n_read = max(n_read - len(block), 0)

    def _by_role(self, batch: Mapping[str, pa.Array]) -> pa.Table:
        table = {role: batch[name] for role, name in self.columns.by_role.items()}
        if self.zero_based and "pos" in table:
            table["pos"] = pc.add(table["pos"], 1)
        if self.columns.layout == "Metasoft" and "variant_id" in table and "gene" in table:
            # Its one column of names holds `variant,gene` or `gene,variant`.
            table["variant_id"] = pc.replace_substring_regex(table["variant_id"], r",?ENS[^,]*,?|,.*", "")
            table["gene"] = pc.replace_substring_regex(table["gene"], r"^(ENS[^,]*),.*|^[^,]*,", r"\1")
        if "p" not in table:
            if "neg_log10_p" in table:
                table["p"] = pc.power(pa.scalar(10.0), pc.negate(table["neg_log10_p"]))
            elif "z" in table:
                table["p"] = pa.array(2 * ndtr(-np.abs(numbers(table["z"]))))
            elif "beta" in table and "se" in table:
                beta, se = numbers(table["beta"]), numbers(table["se"])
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
            rows = rows.filter(pc.equal(rows["term"], pa.scalar("ADD")))
        # OneK1K's later rounds are conditional on the leads of earlier ones.
        return rows.filter(pc.equal(rows["round"], pa.scalar(1))) if "round" in table else rows


def open_table(path: Path, named: Mapping[str, str], *, metasoft: str = "re2") -> SummaryTable:
    """Read the header of a table of eQTL results. The other arguments are those of `find_columns`."""
    files, header, layout = read_header(path)
    return SummaryTable(path, files, header, find_columns(header, path, named, metasoft=metasoft), layout)


def read_header(path: Path) -> tuple[list[Path], list[str], Layout | None]:
    """The files, their column names and any text layout, for one file or a folder of Parquet files."""
    files = sorted(path.rglob("[!._]*.parquet")) if path.is_dir() else [path]
    if not files:
        raise InputError(f"{path} is a folder without a cellqtl result or Parquet files. Name the files in it.")
    layout = None
    if files[0].suffix in (".parquet", ".pq"):
        with _as_input_error(path):
            header = pq.read_schema(files[0]).names
            if other := next((file for file in files if pq.read_schema(file).names != header), None):
                raise InputError(f"{other} has other columns than {files[0]}. Name the files that belong together.")
    else:
        with closing(read_blocks(path, known_columns=KNOWN_COLUMNS, block_size=_FIRST_CHARACTERS)) as blocks:
            first = next(blocks)
        first.require_rows()
        header, layout = first.header, first.layout
    return files, header, layout


def numbers(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """An Arrow column as a NumPy array, with NaN for missing numbers."""
    return column.to_numpy(zero_copy_only=False)


def _column(block: Table, at: int, dtype: pa.DataType) -> pa.Array:
    return pa.array(block.text(at) if dtype == pa.string() else block.numbers([at])[:, 0], dtype)


@contextmanager
def _as_input_error(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise InputError(
            f"Cannot read {path}: {str(error)[:300]}. Check the path, that the file is whole, and its columns' types."
        ) from error
