"""A finished run."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from cellqtl.errors import InputError, examples, missing_name
from cellqtl.results.files import GENES_FILE, PAIRS_FOLDER, SIGNIFICANT_PAIRS_FILE, read_any_table, read_result_table
from cellqtl.results.folder import follow_ups
from cellqtl.results.legacy_columns import GENES, GUIDANCE, SIGNIFICANT_PAIRS
from cellqtl.results.notebook import Displayed
from cellqtl.results.pair_files import LOOKED_UP, SCHEMA, PairFiles, Region
from cellqtl.results.record import FORMAT_VERSION, RunRecord, read_run_record
from cellqtl.settings.base import as_list
from cellqtl.settings.limits import available_cores
from cellqtl.settings.mapping import RunSettings
from cellqtl.settings.models import Model


@dataclass(frozen=True, repr=False)
class Result(Displayed):
    """An output folder of `run` or `map`. Its tables are read when first used."""

    folder: Path
    record: RunRecord = field(repr=False)
    """The content of `run.json`."""

    @cached_property
    def settings(self) -> RunSettings:
        """The settings in `record`, as attributes. A result of `map` lacks those that concern cells."""
        return RunSettings.as_recorded(self.record["settings"])

    @property
    def model(self) -> Model:
        """The traits of the `--model` that it was mapped with."""
        return self.settings.model_traits

    @cached_property
    def genes(self) -> pd.DataFrame:
        """A row per cell type and gene."""
        return read_genes(self.folder, self.record)

    @cached_property
    def significant_pairs(self) -> pd.DataFrame:
        """Every pair that passes its eGene's threshold."""
        return read_result_table(self.folder / SIGNIFICANT_PAIRS_FILE, SIGNIFICANT_PAIRS)

    @property
    def summary(self) -> pd.DataFrame:
        """A row per cell type, with its donors, tested genes and eGenes."""
        counts = ("n_donors", "n_samples", "n_factors", "n_tested", "n_egenes")
        rows = []
        for name, own in self.record["cell_types"].items():
            own = own | {"n_tested": own["genes"].get("tested", 0)}
            rows.append([name, *(own.get(count, 0) for count in counts)])
        return pd.DataFrame(rows, columns=["cell_type", *counts])

    def pairs(
        self,
        gene: str | Sequence[str] | None = None,
        *,
        region: str | None = None,
        cell_type: str | Sequence[str] | None = None,
    ) -> pd.DataFrame:
        """The tested pairs that meet all that is given. Only the files that hold them are read.

        `gene` is an ID, with or without its version, or a symbol. `region` is like `chr1:100-200`, `1:100` or `chr1`,
        counted from 1 and with both ends. A gene that was not tested has no rows.
        """
        if gene is None and region is None and cell_type is None:
            raise InputError(f"Give a gene, region or cell_type; or pandas.read_parquet all of {self.folder}/pairs.")
        known = self.record["cell_types"]
        cell_types = dict.fromkeys(known if cell_type is None else as_list(cell_type))
        for name in cell_types.keys() - known.keys():
            raise missing_name(str(name), "cell type", str(self.folder), known)
        files = self.pair_files
        place = None if region is None else Region.parse(region, plink_codes=files.plink_codes)
        if place and place.chromosome not in files.chromosomes:
            raise missing_name(place.chromosome, "chromosome", "the tested pairs", files.chromosomes.values())
        genes = None
        if gene is not None:
            genes = files.genes[files.genes["gene_id"].isin([self._gene_id(name) for name in as_list(gene)])]
        with ThreadPoolExecutor(min(available_cores(), 8)) as pool:
            found = pool.map(lambda name: list(files.fetch(name, genes, place)), cell_types)
            return pa.concat_tables(chain([SCHEMA.empty_table()], *found)).to_pandas()

    @property
    def tables(self) -> list[str]:
        """The names that `table` takes: the run's tables, and those that later commands added to its folder."""
        return list(self._table_files())

    def table(self, name: str) -> pd.DataFrame:
        """One of `tables`, such as `samples_used`."""
        files = self._table_files()
        if name not in files:
            raise missing_name(name, "table", str(self.folder), files)
        if name in ("genes", "significant_pairs"):
            return getattr(self, name).copy()
        return pd.read_parquet(files[name]) if files[name].suffix == ".parquet" else read_any_table(files[name])

    @cached_property
    def pair_files(self) -> PairFiles:
        """For going through the pairs a file at a time."""
        return PairFiles(self.folder / PAIRS_FOLDER, read_genes(self.folder, self.record, only=LOOKED_UP), self.record)

    def _gene_id(self, name: str) -> str:
        genes = self.pair_files.genes
        ids = genes["gene_id"].cat.categories
        if name in ids:
            return name
        found = {*genes["gene_id"][genes["gene_name"] == name], *ids[ids.str.fullmatch(re.escape(name) + r"\.\d+")]}
        if not found:
            raise missing_name(name, "gene", str(self.folder), [*ids, *genes["gene_name"].cat.categories])
        if len(found) > 1:
            raise InputError(f"{name!r} names several genes: {examples(sorted(found))}. Give one of these IDs.")
        return found.pop()

    def _table_files(self) -> dict[str, Path]:
        names = [name for record in (self.record, *follow_ups(self.folder).values()) for name in record["files"]]
        tables = [name for name in names if "/" not in name and name.endswith((".tsv", ".tsv.gz", ".parquet"))]
        return {name.partition(".")[0]: self.folder / name for name in tables}

    def _display(self) -> tuple[str, pd.DataFrame, Sequence[str]]:
        warnings = self.record["warnings"]
        notes = [f"Warning: {text}" for text in warnings[:5]]
        if len(warnings) > 5:
            notes.append(f"{len(warnings) - 5} more warnings are in .record['warnings'].")
        notes.append(f"See .genes, .pairs(gene, region=, cell_type=) and .table(name) for {', '.join(self.tables)}.")
        return f"cellqtl result in {self.folder}", self.summary, notes


def read_genes(folder: Path, record: dict[str, Any], *, only: Sequence[str] = ()) -> pd.DataFrame:
    """Analyses take their genes from this table, so one that was filtered or cut short is refused."""
    genes = read_result_table(path := folder / GENES_FILE, GENES | GUIDANCE, only=only)
    if absent := [name for name in only or GENES if name not in genes]:
        raise InputError(f"{path} lacks the columns {examples(absent)}. Restore the run's own file, or map again.")
    if len(genes) != (n_rows := sum(sum(own["genes"].values()) for own in record["cell_types"].values())):
        raise InputError(f"{path} has {len(genes)} rows, but the run wrote {n_rows}. Restore that file, or map again.")
    return genes


def has_first_format(run: Result) -> bool:
    """Whether the run was mapped in the first folder format, under the defaults of that time."""
    return bool(run.record["format_version"] == 1)


def open_result(folder: Path | str) -> Result:
    """Read the output folder of a finished `run` or `map`."""
    folder = Path(folder)
    record = read_run_record(folder)
    if record is None or GENES_FILE not in record["files"]:
        raise InputError(f"{folder} holds no finished run of `cellqtl run` or `cellqtl map`.")
    if record["format_version"] > FORMAT_VERSION:
        raise InputError(f"{folder} was written by cellqtl {record['version']}, in a newer format. Upgrade cellqtl.")
    return Result(folder, record)
