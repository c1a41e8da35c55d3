"""One pass over a table of eQTL results, which keeps a summary of each gene and the rows that may be our leads."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cellqtl.io.genes.annotation import without_version
from cellqtl.io.sumstats.stream import SummaryTable, numbers
from cellqtl.io.sumstats.variants import positions_in

_EMPTY_SUMMARY = {"least_p": np.inf, "least_p_gene": np.inf, "largest_p": 0.0, "n_rows": 0.0, "n_above_half": 0.0}


@dataclass(frozen=True)
class Scan:
    """What one pass kept of a table of eQTL results."""

    genes: pd.DataFrame
    """A row per cell type and gene, with the columns of its first row in the table.

    `least_p`, `largest_p`, `n_rows` and `n_above_half` describe its nominal p-values, and `least_p_gene` its
    gene-level ones.
    """
    rows: pa.Table
    """Rows with the gene and the position or ID of a lead. `entry` is their row in `genes`."""
    n_rows: int


def scan_table(table: SummaryTable, leads: pd.DataFrame) -> Scan:
    """Read the table once. `leads` has `gene_id`, `gene_name` and the columns of `variants.variant_columns`."""
    lookup, genes = _LeadLookup(leads), _GeneSummaries()
    kept: list[pa.Table] = []
    n_rows = 0
    for batch in table.batches():
        n_rows += len(batch)
        if not len(batch):
            continue
        entry = genes.add(batch, lookup)
        rows = lookup.rows_in(batch, entry, genes.name_codes)
        if len(rows) or not kept:
            kept.append(batch.take(rows).append_column("entry", pa.array(entry[rows])))
    return Scan(genes.frame(), pa.concat_tables(kept) if kept else pa.table({}), n_rows)


class _LeadLookup:
    """Our leads as sorted integer keys: a code for the gene's ID or symbol, then the variant's position or ID code."""

    def __init__(self, leads: pd.DataFrame) -> None:
        stable_ids, symbols = leads["gene_id"].map(without_version), leads["gene_name"]
        self.code_of_name = {name: code for code, name in enumerate({*stable_ids, *symbols} - {""}, start=1)}
        name_codes = np.array(
            [[self.code_of_name.get(name, 0) for name in names] for names in (stable_ids, symbols)], np.int64
        )
        ids = pd.Index(sorted(set(leads["variant_id"]) - {""}))
        self.ids = pa.array(ids.tolist(), pa.string())

        def keys(variants: np.ndarray) -> np.ndarray:
            return np.unique(((name_codes << 32) + variants)[(name_codes > 0) & (variants > 0)])

        self.position_keys = keys(leads["pos"].fillna(0).to_numpy(np.int64))
        self.id_keys = keys(ids.get_indexer(leads["variant_id"]) + 1)

    def rows_in(self, batch: pa.Table, entry: np.ndarray, name_codes: np.ndarray) -> np.ndarray:
        """The rows that may be our leads. `name_codes` has the codes of each entry's ID and symbol."""
        keep = np.zeros(len(batch), bool)

        def keep_matches(variants: np.ndarray, lead_keys: np.ndarray) -> None:
            if len(lead_keys):
                for codes in name_codes.T:
                    keys = (codes[entry] << 32) + variants
                    keep[lead_keys.take(np.searchsorted(lead_keys, keys), mode="clip") == keys] = True

        if "pos" in batch.column_names:
            keep_matches(np.nan_to_num(numbers(batch["pos"])).astype(np.int64), self.position_keys)
        elif "variant_id" in batch.column_names:
            keep_matches(positions_in(batch["variant_id"].combine_chunks()), self.position_keys)
        for role in {"variant_id", "rsid"}.intersection(batch.column_names):
            if len(self.ids):
                keep_matches(self._id_codes(batch[role]), self.id_keys)
        return np.flatnonzero(keep)

    def _id_codes(self, ids: pa.ChunkedArray) -> np.ndarray:
        """Each ID's number among those of our leads, from 1, or 0 if it is not one of them."""
        # Arrow builds a hash table of the second list on every call, so that should be the shorter one.
        if len(self.ids) <= len(ids):
            return numbers(pc.index_in(ids, self.ids).fill_null(-1)) + 1
        encoded = ids.combine_chunks().fill_null("").dictionary_encode()
        theirs = numbers(pc.index_in(self.ids, encoded.dictionary).fill_null(-1))
        codes = np.zeros(len(encoded.dictionary), np.int64)
        codes[theirs[theirs >= 0]] = np.flatnonzero(theirs >= 0) + 1
        return codes[numbers(encoded.indices)]


class _GeneSummaries:
    """A running summary of each cell type and gene, in the order in which they appear."""

    def __init__(self) -> None:
        self.entries: dict[tuple[str, str], int] = {}
        self.first_rows: list[pa.Table] = []
        self.name_codes = np.zeros((0, 2), np.int64)
        self.summaries = np.zeros((len(_EMPTY_SUMMARY), 0))

    def add(self, batch: pa.Table, lookup: _LeadLookup) -> np.ndarray:
        """Add a batch to the summaries, and return each row's entry: the number of its cell type and gene."""
        codes = np.zeros(len(batch), np.int64)
        for role in {"gene", "cell_type"}.intersection(batch.column_names):
            encoded = batch[role].combine_chunks().fill_null("").dictionary_encode()
            codes = codes * len(encoded.dictionary) + numbers(encoded.indices)
        codes, distinct = pd.factorize(codes)
        first = np.empty(len(distinct), np.int64)
        first[codes[::-1]] = np.arange(len(batch))[::-1]  # written backwards, so the first row's number stays
        gene_rows = batch.take(first)
        cell_types, ids, names = (
            gene_rows[role].fill_null("").to_pylist() if role in gene_rows.column_names else [""] * len(gene_rows)
            for role in ("cell_type", "gene", "gene_name")
        )
        n_known = len(self.entries)
        entry = np.array([self.entries.setdefault(key, len(self.entries)) for key in zip(cell_types, ids, strict=True)])
        if len(new := np.flatnonzero(entry >= n_known)):
            self.first_rows.append(gene_rows.take(new))
            gene_names = [(without_version(ids[at]), names[at]) for at in new]
            name_codes = [[lookup.code_of_name.get(name, 0) for name in pair] for pair in gene_names]
            self.name_codes = np.concatenate([self.name_codes, name_codes])
            self.summaries = np.hstack([self.summaries, np.tile(list(_EMPTY_SUMMARY.values()), (len(new), 1)).T])
        entry = entry[codes]
        least_p, least_p_gene, largest_p, n_rows, n_above_half = self.summaries
        if "p" in batch.column_names:
            p = numbers(batch["p"])
            tested = ~np.isnan(p)
            if "se" in batch.column_names:  # FastQTL writes p = 1 for a variant that it could not test
                tested &= (p < 1) | ~np.isnan(numbers(batch["se"]))
            tested_entry, p = entry[tested], p[tested]
            np.minimum.at(least_p, tested_entry, p)
            np.maximum.at(largest_p, tested_entry, p)
            np.add.at(n_rows, tested_entry, 1.0)
            np.add.at(n_above_half, tested_entry[p > 0.5], 1.0)
        if "p_gene" in batch.column_names:
            np.minimum.at(least_p_gene, entry, np.nan_to_num(numbers(batch["p_gene"]), nan=np.inf))
        return entry

    def frame(self) -> pd.DataFrame:
        """The table of `Scan.genes`."""
        genes = pa.concat_tables(self.first_rows).to_pandas() if self.first_rows else pd.DataFrame()
        for role in ("cell_type", "gene", "gene_name"):
            genes[role] = genes[role].fillna("").astype(object) if role in genes else ""
        summaries = np.where(np.isinf(self.summaries), np.nan, self.summaries)
        return genes.assign(**dict(zip(_EMPTY_SUMMARY, summaries, strict=True)))
