"""One pass over a table of eQTL results, which keeps a line per gene and the rows that may be our leads."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cellqtl.io.genes.annotation import without_version
from cellqtl.io.sumstats.stream import SummaryTable, numbers
from cellqtl.io.sumstats.variants import positions_in

_START = {"least_p": np.inf, "least_p_gene": np.inf, "largest_p": 0.0, "n_rows": 0.0, "n_above_half": 0.0}


@dataclass(frozen=True)
class Scan:
    genes: pd.DataFrame
    """Per cell type and gene: its first row, `least_p`, `least_p_gene`, `largest_p`, `n_rows` and `n_above_half`."""
    rows: pa.Table
    """Rows with the gene and the position or ID of a lead. `entry` is their row in `genes`."""
    n_rows: int


def scan_table(table: SummaryTable, leads: pd.DataFrame) -> Scan:
    """`leads` has `gene_id`, `gene_name` and the columns of `variants.describe`."""
    wanted, genes = _Wanted(leads), _Genes()
    kept: list[pa.Table] = []
    n_rows = 0
    for batch in table.batches():
        n_rows += len(batch)
        if not len(batch):
            continue
        entry = genes.add(batch, wanted)
        rows = wanted.rows_in(batch, entry, genes.aliases)
        if len(rows) or not kept:
            kept.append(batch.take(rows).append_column("entry", pa.array(entry[rows])))
    return Scan(genes.frame(), pa.concat_tables(kept) if kept else pa.table({}), n_rows)


class _Wanted:
    """Our leads as sorted integers, each of which joins a name of the gene to the variant's position or ID."""

    def __init__(self, leads: pd.DataFrame) -> None:
        names = [leads["gene_id"].map(without_version), leads["gene_name"]]
        self.aliases = {name: code for code, name in enumerate(set(names[0]).union(names[1]) - {""}, start=1)}
        codes = np.array([[self.aliases.get(name, 0) for name in column] for column in names], np.int64)
        ids = pd.Index(sorted(set(leads["variant_id"]) - {""}))
        self.ids = pa.array(ids.tolist(), pa.string())
        positions = leads["pos"].fillna(0).to_numpy(np.int64)
        self.by_position, self.by_id = (
            np.unique(((codes << 32) + site)[(codes > 0) & (site > 0)])
            for site in (positions, ids.get_indexer(leads["variant_id"]) + 1)
        )

    def rows_in(self, batch: pa.Table, entry: np.ndarray, aliases: np.ndarray) -> np.ndarray:
        keep = np.zeros(len(batch), bool)

        def mark(site: np.ndarray, keys: np.ndarray) -> None:
            if len(keys):
                for alias in aliases.T:
                    key = (alias[entry] << 32) + site
                    keep[keys[np.minimum(np.searchsorted(keys, key), len(keys) - 1)] == key] = True

        if "pos" in batch.column_names:
            mark(np.nan_to_num(numbers(batch["pos"])).astype(np.int64), self.by_position)
        elif "variant_id" in batch.column_names:
            mark(positions_in(batch["variant_id"].combine_chunks()), self.by_position)
        for role in {"variant_id", "rsid"}.intersection(batch.column_names):
            if len(self.ids):
                mark(self._id_codes(batch[role]), self.by_id)
        return np.flatnonzero(keep)

    def _id_codes(self, ids: pa.ChunkedArray) -> np.ndarray:
        """Arrow hashes the second list on every call, so that is the batch's when we have more leads than it rows."""
        if len(self.ids) <= len(ids):
            return numbers(pc.index_in(ids, self.ids).fill_null(-1)) + 1
        coded = ids.combine_chunks().fill_null("").dictionary_encode()
        theirs = numbers(pc.index_in(self.ids, coded.dictionary).fill_null(-1))
        codes = np.zeros(len(coded.dictionary), np.int64)
        codes[theirs[theirs >= 0]] = np.flatnonzero(theirs >= 0) + 1
        return codes[numbers(coded.indices)]


class _Genes:
    """Running figures for each cell type and gene, in the order in which they appear."""

    def __init__(self) -> None:
        self.entries: dict[tuple[str, str], int] = {}
        self.first_rows: list[pa.Table] = []
        self.aliases = np.zeros((0, 2), np.int64)
        self.figures = np.zeros((len(_START), 0))

    def add(self, batch: pa.Table, wanted: _Wanted) -> np.ndarray:
        """Takes a batch in, and returns each row's entry."""
        codes = np.zeros(len(batch), np.int64)
        for role in {"gene", "cell_type"}.intersection(batch.column_names):
            coded = batch[role].combine_chunks().fill_null("").dictionary_encode()
            codes = codes * len(coded.dictionary) + numbers(coded.indices)
        codes, distinct = pd.factorize(codes)
        first = np.empty(len(distinct), np.int64)
        first[codes[::-1]] = np.arange(len(batch))[::-1]
        heads = batch.take(first)
        cell_types, ids, names = (
            heads[role].fill_null("").to_pylist() if role in heads.column_names else [""] * len(heads)
            for role in ("cell_type", "gene", "gene_name")
        )
        n_known = len(self.entries)
        entry = np.array([self.entries.setdefault(key, len(self.entries)) for key in zip(cell_types, ids, strict=True)])
        if len(new := np.flatnonzero(entry >= n_known)):
            self.first_rows.append(heads.take(new))
            aliases = [[wanted.aliases.get(name, 0) for name in (without_version(ids[at]), names[at])] for at in new]
            self.aliases = np.concatenate([self.aliases, aliases])
            self.figures = np.hstack([self.figures, np.tile(list(_START.values()), (len(new), 1)).T])
        entry = entry[codes]
        least_p, least_p_gene, largest_p, n_rows, n_above_half = self.figures
        if "p" in batch.column_names:
            p = numbers(batch["p"])
            tested = ~np.isnan(p)
            if "se" in batch.column_names:  # FastQTL writes p = 1 for a variant that it could not test
                tested &= (p < 1) | ~np.isnan(numbers(batch["se"]))
            own, p = entry[tested], p[tested]
            np.minimum.at(least_p, own, p)
            np.maximum.at(largest_p, own, p)
            np.add.at(n_rows, own, 1.0)
            np.add.at(n_above_half, own[p > 0.5], 1.0)
        if "p_gene" in batch.column_names:
            np.minimum.at(least_p_gene, entry, np.nan_to_num(numbers(batch["p_gene"]), nan=np.inf))
        return entry

    def frame(self) -> pd.DataFrame:
        genes = pa.concat_tables(self.first_rows).to_pandas() if self.first_rows else pd.DataFrame()
        for role in ("cell_type", "gene", "gene_name"):
            genes[role] = genes[role].fillna("").astype(object) if role in genes else ""
        figures = np.where(np.isinf(self.figures), np.nan, self.figures)
        return genes.assign(**dict(zip(_START, figures, strict=True)))
