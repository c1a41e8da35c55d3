"""`gene_plots.parquet`: what the folder alone can show of each gene."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cellqtl.errors import InputError
from cellqtl.results import columns
from cellqtl.results.table import Column, Table

LD_EDGES = (0.0, 0.2, 0.4, 0.6, 0.8)
"""The lower ends of the classes of r^2. Exact values would tell more about the donors' haplotypes."""

GENE_PLOTS = Table(
    "gene_plots.parquet",
    "cell type and tested gene, with what the report draws. The variant is that of `sharing.tsv`, or else the lead",
    [
        columns.CELL_TYPE,
        columns.GENE_ID,
        *columns.VARIANT,
        Column(
            "quartiles",
            "numbers",
            "the three quartiles of the donors' adjusted expression, in standard deviations, for 0, then 1, then 2 "
            "copies of `effect_allele`. NaN for a genotype that is too rare to show",
        ),
        Column("positions", "numbers", "the positions of the window's variants, thinned for drawing"),
        Column("minus_log10_p", "numbers", "their -log10 `p_nominal`"),
        Column(
            "ld",
            "numbers",
            "their r^2 with the variant among all the study's donors, rounded down to 0, 0.2, 0.4, 0.6 or 0.8. NaN "
            "where `p_nominal` is above 0.01",
        ),
    ],
)


def read_gene_plots(folder: Path, gene_ids: Iterable[str]) -> pd.DataFrame:
    """These genes' rows. The file is read a part at a time, as an atlas's would take a gigabyte."""
    path, wanted = folder / GENE_PLOTS.file, pa.array(list(gene_ids), pa.string())
    try:
        with pq.ParquetFile(path) as file:
            parts = [part.filter(pc.is_in(part["gene_id"], wanted)) for part in file.iter_batches(4096)]
            return pa.Table.from_batches(parts, file.schema_arrow).to_pandas()
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"Cannot read {path}: {error}. Copy the whole folder, or map again.") from error
