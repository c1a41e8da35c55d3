"""The data behind the page's search, its tables, and the pages of genes and variants."""

import json
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from cellqtl.io.threads import map_ahead
from cellqtl.reporting.listing import Listing
from cellqtl.reporting.markup import Html, gene_labels
from cellqtl.reporting.packing import as_shown, json_blocks, packed
from cellqtl.reporting.view import View

GENES_IN_BLOCK = 100
"""A gene's page unpacks only its own block of each table."""
FIRST_ROWS = 12
"""These rows of a table are shown before its blocks are unpacked."""
_MOST_CHOICES = 12
_Part = tuple[str, str]
"""An element's name and its JSON."""


def page_data(view: View, listings: Sequence[Listing], plots: pd.DataFrame, facts: dict[str, object]) -> Iterator[Html]:
    """The elements that hold the genes, the listings and the `plots`. `facts` are passed to the script as they are."""
    return map_ahead(lambda part: packed(*part), _parts(view, listings, plots, facts))


def _parts(view: View, listings: Sequence[Listing], plots: pd.DataFrame, facts: dict[str, object]) -> Iterator[_Part]:
    genes = _all_genes(view, listings)
    numbers = pd.Series(genes.index, genes["gene_id"])
    yield "genes", next(json_blocks(genes, [len(genes)]))
    yield from _blocks("plots", _by_gene(plots, numbers))
    described = []
    for listing in listings:
        rows = _by_gene(listing.rows, numbers)
        yield from _blocks(listing.source.name, rows)
        described.append(_description(listing, rows))
    yield "contents", json.dumps(facts | {"genesInBlock": GENES_IN_BLOCK, "listings": described})


def _all_genes(view: View, listings: Sequence[Listing]) -> pd.DataFrame:
    """Each gene once, in genome order. Those that only an edited table has come last."""
    tables = [view.genes[["gene_id", "gene_name", "chrom", "tss", "strand"]]]
    tables += [listing.rows[["gene_id"]].drop_duplicates() for listing in listings if "gene_id" in listing.rows]
    genes = pd.concat(table for table in tables if len(table)).drop_duplicates("gene_id", ignore_index=True)
    return genes.assign(gene_name=gene_labels)


def _by_gene(rows: pd.DataFrame, numbers: pd.Series) -> pd.DataFrame:
    """The rows gene by gene, with each gene's number in place of its ID."""
    if "gene_id" not in rows:
        return rows
    rows = rows.assign(gene_id=rows["gene_id"].map(numbers).astype(int))
    return rows.sort_values("gene_id", kind="stable", ignore_index=True)


def _blocks(name: str, rows: pd.DataFrame) -> Iterator[_Part]:
    sizes = np.bincount(rows["gene_id"] // GENES_IN_BLOCK) if "gene_id" in rows else np.array([len(rows)])
    for number, text in enumerate(json_blocks(rows, sizes)):
        if sizes[number]:
            yield f"{name}-{number}", text


def _description(listing: Listing, rows: pd.DataFrame) -> dict[str, object]:
    first_rows = rows
    if listing.order:
        # As the script will sort them, so that the next page of rows follows on from this one.
        keys = as_shown(rows[listing.order]) * (-1 if listing.descending else 1)
        first_rows = rows.iloc[np.argsort(keys.to_numpy(), kind="stable")[:FIRST_ROWS]]
    first_rows = first_rows.head(FIRST_ROWS)
    return {
        "name": listing.source.name,
        "file": listing.source.file,
        "title": listing.title,
        "note": listing.note,
        "columns": [_column(rows[name], heading) for name, heading in listing.headings.items()],
        "order": listing.order,
        "descending": listing.descending,
        "nRows": len(rows),
        "firstRows": json.loads(*json_blocks(first_rows, [len(first_rows)])),
    }


def _column(values: pd.Series, heading: str) -> dict[str, object]:
    """A column's kind, and for one with few values, or with cell types, the `choices` of its menu."""
    name = str(values.name)
    column: dict[str, object] = {"name": name, "heading": heading, "kind": "text"}
    if name in ("gene_id", "variant_id"):
        return column | {"kind": name.removesuffix("_id")}
    if values.dtype.kind in "fiu":
        return column | {"kind": "number", "whole": values.dtype.kind != "f"}
    choices = values.dropna().unique().tolist()
    if name.endswith("cell_type") or (len(choices) <= _MOST_CHOICES and not name.endswith("allele")):
        column["choices"] = sorted(choices)
    return column
