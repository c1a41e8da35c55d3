"""Gene positions from the columns of a BED file or of a plain table, in one set of coordinates."""

import logging
import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from cellqtl.errors import examples
from cellqtl.io.table_layout import MISSING
from cellqtl.io.tables import Table, is_count

logger = logging.getLogger(__name__)

# The names that each column goes by, best first: limix_qtl's, MatrixEQTL's, BioMart's, Bioconductor's and others.
GENE_ID = (
    *("feature_id", "phenotype_id", "pid", "gene_id", "ensembl_gene_id", "gene_stable_id", "ensembl_id", "ensembl"),
    *("target_id", "id", "gene", "feature", "name"),
)
GENE_NAME = ("gene_name", "gene_symbol", "gene_symbols", "symbol", "hgnc_symbol", "external_gene_name", "feature_name")
CHROM = ("chrom", "chr", "chromosome", "chromosome_name", "chromosome_scaffold_name", "seqname", "seqnames", "contig")
ROLES = {
    "gene_id": GENE_ID,
    "gene_name": GENE_NAME,
    "chrom": CHROM,
    "start": ("start", "gene_start", "gene_start_bp", "start_position", "feature_start", "chrom_start", "left", "s1"),
    "end": ("end", "gene_end", "gene_end_bp", "end_position", "feature_end", "chrom_end", "stop", "right", "s2"),
    "strand": ("strand", "feature_strand", "gene_strand"),
    "tss": ("tss", "tss_position", "transcription_start_site", "transcription_start_site_tss"),
}
KNOWN_COLUMNS = [name for names in ROLES.values() for name in names]
BED_ROLES = ("chrom", "start", "end", "gene_id")
"""What the first four columns of a BED file hold."""

_STRANDS = {"+": "+", "1": "+", "+1": "+", "-": "-", "-1": "-"} | dict.fromkeys([".", "*", "?", "0", *MISSING], ".")
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
# What spreadsheets make of MARCH1 or SEPT2. Only the hyphen and two digits tell Oct-04 from the symbol Oct4.
_DATE = re.compile(rf"(?i)\d\d?[-. ]+{_MONTH}(-\d+)?|{_MONTH}-\d\d|\d{{4}}-\d\d-\d\d|\d\d?/\d\d?/\d{{2,4}}")


def gene_ids_in(table: Table, column: int) -> list[str]:
    """A column of gene IDs, none of them empty or turned into a date."""
    ids = table.labels(column, "gene ID")
    if dates := list(filter(_DATE.fullmatch, ids)):
        raise table.error(
            ids.index(dates[0]),
            column,
            f"a spreadsheet has turned gene symbols such as MARCH1 or SEPT2 into dates ({examples(dates)}). "
            "Restore them in a column formatted as text, or use Ensembl IDs.",
        )
    return ids


def gene_frame(genes: pd.DataFrame) -> pd.DataFrame:
    """The genes with the columns of `read_annotation`. Where no TSS is given, it is the gene's 5' end."""
    genes = genes.astype({"start": np.int64, "end": np.int64})
    five_prime_end = genes["end"].where(genes["strand"] == "-", genes["start"])
    genes["tss"] = genes.get("tss", five_prime_end).fillna(five_prime_end).astype(np.int64)
    return genes[["gene_id", "gene_name", "chrom", "start", "end", "strand", "tss"]].reset_index(drop=True)


def genes_from_columns(table: Table, columns: Mapping[str, int], *, zero_based: bool) -> pd.DataFrame:
    """The genes of a table, given the column for each of BED_ROLES and for any other ROLES.

    Rows without a position are left out.
    """
    starts, ends = _positions(table, columns["start"]), _positions(table, columns["end"])
    problem = "is past the end of the gene. Give the lower position first on both strands."
    table.require(columns["start"], ~(starts > ends), problem)
    names = table.text(columns["gene_name"]) if "gene_name" in columns else [""] * len(table)
    ids = gene_ids_in(table, columns["gene_id"])
    if dates := list(filter(_DATE.fullmatch, names)):
        logger.warning("%s has dates for gene symbols, so these match only by ID: %s.", table.path, examples(dates))
    genes = pd.DataFrame(
        {
            "gene_id": ids,
            "gene_name": ["" if name.lower() in MISSING or _DATE.fullmatch(name) else name for name in names],
            "chrom": table.text(columns["chrom"]),
            # A BED row with start equal to end names that one base: it is how many people write a TSS.
            "start": np.minimum(starts + 1 if zero_based else starts, ends),
            "end": ends,
            "strand": _strands(table, columns["strand"]) if "strand" in columns else ".",
        }
    )
    if "tss" in columns:
        genes["tss"] = _positions(table, columns["tss"])
    placed = genes["start"].notna() & ~genes["chrom"].str.lower().isin(MISSING)
    if not placed.all():
        logger.info("%s gives no position for %d genes.", table.path, (~placed).sum())
    return gene_frame(genes[placed])


def _positions(table: Table, column: int) -> np.ndarray:
    values = table.numbers([column])[:, 0]
    table.require(column, np.isnan(values) | is_count(values), "is not a position. Give a whole number of bases.")
    return values


def _strands(table: Table, column: int) -> np.ndarray:
    strands = np.array([_STRANDS.get(strand.lower(), "") for strand in table.text(column)], dtype=object)
    table.require(column, strands != "", "is not a strand. Write +, - or a dot if it is unknown.")
    return strands
