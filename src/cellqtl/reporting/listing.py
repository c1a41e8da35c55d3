"""`Listing`: a table of the report, which the reader can search, filter, sort and download."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from cellqtl.results.table import Table

_USUAL_HEADINGS = {"gene_id": "gene", "variant_id": "variant", "log2_afc": "log2 fold change"}


@dataclass(frozen=True)
class Listing:
    """A table's rows. If they have a `gene_id` or a `variant_id`, that gene's or variant's page shows them too."""

    title: str
    """Its heading on those pages."""
    source: Table
    rows: pd.DataFrame
    headings: dict[str, str]
    """By column, for those that are shown. A variant's `chrom` and `pos` stand under its ID."""
    order: str | None
    """The column by which the whole table is sorted at first. A gene's page keeps the order of `rows`."""
    descending: bool
    note: str


def listing(
    title: str,
    rows: pd.DataFrame,
    source: Table,
    columns: list[str],
    *,
    order: str | None = None,
    descending: bool = False,
    note: str = "",
    headings: Mapping[str, str] = {},
) -> Listing:
    """Show these columns of `rows`, which come from the table `source`. `note` says what a reader must know.

    A column is headed by its name with spaces for underscores, unless `headings` gives it another heading. An
    optional column that the rows lack is left out. `variant_id` brings the variant's position and alleles with it.
    """
    absent = {column.name for column in source.columns if column.optional and column.name not in rows}
    shown = [name for name in columns if name not in absent]
    position = []
    if "variant_id" in shown:
        after_variant = shown.index("variant_id") + 1
        shown[after_variant:after_variant] = ["effect_allele", "other_allele"]
        position = ["chrom", "pos"]
    known = {**_USUAL_HEADINGS, **headings}
    heading_of = {name: known.get(name, name.replace("_", " ")) for name in shown}
    return Listing(title, source, rows[[*shown, *position]], heading_of, order, descending, note)
