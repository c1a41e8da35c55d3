"""The searchable table in an analysis's section of the report."""

import pandas as pd

from cellqtl.reporting.markup import Html, gene_labels, searchable
from cellqtl.results.table import Table


def listing(rows: pd.DataFrame, source: Table, columns: list[str], **headings: str) -> Html:
    """Show these columns of some rows of `source`. The further column `gene` has each gene's symbol, or else its ID.

    A column is headed by its name with spaces for underscores, unless `headings` gives it another heading. An
    optional column that the rows lack is left out.
    """
    if "gene" in columns:
        rows = rows.assign(gene=gene_labels)
    absent = {column.name for column in source.columns if column.optional and column.name not in rows}
    shown = {name: headings.get(name, name.replace("_", " ")) for name in columns if name not in absent}
    return searchable(rows, shown, source.file)
