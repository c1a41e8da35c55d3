"""A finished run."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path

import pandas as pd
import pyarrow as pa

from cellqtl.errors import InputError, examples, missing_name
from cellqtl.registry import COMMANDS
from cellqtl.results.joint_results import advice_to_join, joint_results, n_mapped_cell_types
from cellqtl.results.lineage import follow_ups
from cellqtl.results.notebook import Displayed
from cellqtl.results.pair_files import LOOKED_UP, PairFiles, Region
from cellqtl.results.record import FORMAT_VERSION, RunRecord, StudyRecord, read_run_record
from cellqtl.results.table import Table
from cellqtl.results.tables import GENES, PAIRS, RUN_TABLES, SIGNIFICANT_PAIRS
from cellqtl.settings.base import as_list
from cellqtl.settings.limits import available_cores
from cellqtl.settings.mapping import MapSettings, RunSettings, class_of_settings
from cellqtl.settings.models import Model


@dataclass(frozen=True, repr=False)
class Result(Displayed):
    """A finished run: the output folder of `run` or `map`. Its tables are read when they are first used.

    `cellqtl.run`, `cellqtl.map` and `cellqtl.open` return one.
    """

    folder: Path
    """The output folder."""
    record: RunRecord = field(repr=False)
    """The content of `run.json`."""

    @cached_property
    def settings(self) -> RunSettings | MapSettings:
        """The settings that it was mapped with, as attributes. Input files are given as text, as `record` has them."""
        return class_of_settings(self.record["settings"]).as_recorded(self.record["settings"])

    @property
    def model(self) -> Model:
        """The traits of the `--model` that it was mapped with."""
        return self.settings.model_traits

    @cached_property
    def genes(self) -> pd.DataFrame:
        """The table of `genes.tsv`: a row per cell type and gene."""
        return read_genes(self.folder, self.record)

    @cached_property
    def significant_pairs(self) -> pd.DataFrame:
        """The table of `significant_pairs.tsv.gz`: every pair that passes its eGene's threshold."""
        return SIGNIFICANT_PAIRS.read(self.folder)

    @property
    def summary(self) -> pd.DataFrame:
        """A row per cell type: `n_donors`, `n_samples`, `n_factors`, `n_tested` genes and `n_egenes`, its own calls.

        If the cell types were analysed together, `n_borrowed_calls` counts each one's `is_active` in `sharing.tsv`.
        These include most own calls, so do not add the two columns.
        """
        summary = pd.DataFrame(
            {
                "cell_type": name,
                "n_donors": cell_type["n_donors"],
                "n_samples": cell_type["n_samples"],
                "n_factors": cell_type.get("n_factors", 0),
                "n_tested": cell_type["genes"].get("tested", 0),
                "n_egenes": cell_type["n_egenes"],
            }
            for name, cell_type in self.record["cell_types"].items()
        )
        if joint := joint_results(self.folder):
            n_borrowed = joint.call_counts["n_borrowed"].reindex(summary["cell_type"], fill_value=0)
            summary["n_borrowed_calls"] = n_borrowed.to_numpy()
        return summary

    def pairs(
        self,
        gene: str | Sequence[str] | None = None,
        *,
        region: str | None = None,
        cell_type: str | Sequence[str] | None = None,
    ) -> pd.DataFrame:
        """The tested pairs that meet all that is given. Only the files that hold them are read.

        Parameters
        ----------
        gene
            One gene or several, each by its ID (with or without its version) or by its symbol.
        region
            Like `chr1:100-200`, `1:100` or `chr1`. Positions are counted from 1, and both ends are included.
        cell_type
            One cell type or several. The default is all.

        Returns
        -------
        pandas.DataFrame
            A row per cell type, gene and variant. A gene that was not tested has no rows.

        Raises
        ------
        InputError
            If a name is unknown or fits several genes, or if the run was made without `pairs`.
        """
        if gene is None and region is None and cell_type is None:
            raise InputError(f"Give a gene, region or cell_type; or pandas.read_parquet all of {self.folder}/pairs.")
        known = self.record["cell_types"]
        cell_types = dict.fromkeys(known if cell_type is None else as_list(cell_type))
        if unknown := [name for name in cell_types if name not in known]:
            raise missing_name(str(unknown[0]), "cell type", str(self.folder), known)
        files = self.pair_files
        span = None if region is None else Region.parse(region, plink_codes=files.plink_codes)
        if span and span.chromosome not in files.chromosomes:
            raise missing_name(span.chromosome, "chromosome", "the tested pairs", files.chromosomes.values())
        genes = None
        if gene is not None:
            names = files.genes[["gene_id", "gene_name"]].drop_duplicates().astype(str)
            gene_ids = [gene_id_of(name, names, self.folder) for name in as_list(gene)]
            genes = files.genes[files.genes["gene_id"].isin(gene_ids)]
        with ThreadPoolExecutor(min(available_cores(), 8)) as pool:
            by_cell_type = pool.map(lambda name: list(files.fetch(name, genes, span)), cell_types)
            return pa.concat_tables(chain([PAIRS.schema.empty_table()], *by_cell_type)).to_pandas()

    @property
    def tables(self) -> list[str]:
        """The names that `table` takes: the run's tables, and those that later commands added to its folder."""
        return list(self._declared_tables())

    def table(self, name: str) -> pd.DataFrame:
        """Read one of `tables`, such as `sharing` or `credible_sets`, with its columns' declared types."""
        tables = self._declared_tables()
        if name not in tables:
            raise missing_name(name, "table", str(self.folder), tables)
        return self.genes.copy() if tables[name] is GENES else tables[name].read(self.folder)

    @cached_property
    def pair_files(self) -> PairFiles:
        """The Parquet files of all tested pairs, for going through them one at a time."""
        return PairFiles(self.folder / PAIRS.file, read_genes(self.folder, self.record, only=LOOKED_UP), self.record)

    def _declared_tables(self) -> dict[str, Table]:
        """The folder's tables by name, but for the pairs, which are too large to read whole."""
        declared, files = list(RUN_TABLES), set(self.record["files"])
        for command, record in follow_ups(self.folder).items():
            if command in COMMANDS:
                declared += COMMANDS[command].tables
                files.update(record["files"])
        return {table.name: table for table in declared if table.file in files}

    def _display(self) -> tuple[str, pd.DataFrame, Sequence[str]]:
        notes = []
        if joint := joint_results(self.folder):
            notes += [joint.headline(), joint.label_counts()]
            notes.append(f"n_egenes counts each cell type's own calls. {joint.borrowing_rule()}")
        elif n_mapped_cell_types(self.record) > 1:
            notes.append(f"n_egenes counts each cell type's own calls. {advice_to_join(self.folder)}")
        warnings = self.record["warnings"]
        notes += [f"Warning: {text}" for text in warnings[:5]]
        if len(warnings) > 5:
            notes.append(f"{len(warnings) - 5} more warnings are in .record['warnings'].")
        notes.append(f"See .genes, .pairs(gene, region=, cell_type=) and .table(name) for {', '.join(self.tables)}.")
        return f"cellqtl result in {self.folder}", self.summary, notes


def read_genes(folder: Path, record: StudyRecord, *, only: Sequence[str] = ()) -> pd.DataFrame:
    """Read `genes.tsv`. Analyses take their genes from it, so one that was filtered or cut short is refused."""
    genes, path = GENES.read(folder, only=only), folder / GENES.file
    if absent := [name for name in only or GENES.names if name not in genes]:
        raise InputError(f"{path} lacks the columns {examples(absent)}. Restore the run's own file, or map again.")
    n_written = sum(sum(cell_type["genes"].values()) for cell_type in record["cell_types"].values())
    if len(genes) != n_written:
        raise InputError(f"{path} has {len(genes)} rows, but the run wrote {n_written}. Restore it, or map again.")
    return genes


def gene_id_of(name: str, genes: pd.DataFrame, folder: Path) -> str:
    """The gene with this ID, or else with this symbol or this ID less its version. `genes` has only those two."""
    if (genes["gene_id"] == name).any():
        return name
    is_match = (genes["gene_name"] == name) | genes["gene_id"].str.fullmatch(re.escape(name) + r"\.\d+")
    matches = sorted(set(genes["gene_id"][is_match]))
    if not matches:
        raise missing_name(name, "gene", str(folder), filter(None, dict.fromkeys(genes.to_numpy().ravel())))
    if len(matches) > 1:
        raise InputError(f"{name!r} names several genes: {examples(matches)}. Give one of these IDs.")
    return matches[0]


def has_first_format(run: Result) -> bool:
    """Whether the run was mapped in the first folder format, under the defaults of that time."""
    return run.record["format_version"] == 1


def open_result(folder: Path | str) -> Result:
    """Open the output folder of a finished `run` or `map`, written by this or any earlier version.

    Parameters
    ----------
    folder
        The run's `out`.

    Returns
    -------
    Result
        Nothing but `run.json` is read yet.
    """
    folder = Path(folder)
    record = read_run_record(folder)
    if record is None or GENES.file not in record["files"]:
        raise InputError(f"{folder} holds no finished run of `cellqtl run` or `cellqtl map`.")
    if record["format_version"] > FORMAT_VERSION:
        raise InputError(f"{folder} was written by cellqtl {record['version']}, in a newer format. Upgrade cellqtl.")
    return Result(folder, record)
