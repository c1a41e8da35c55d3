"""Where genes are: reads an annotation, and looks up the genes of an expression matrix in it."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd

from cellqtl.errors import InputError, examples
from cellqtl.io.chromosomes import chromosome_key, has_plink_codes
from cellqtl.io.genes import positions
from cellqtl.io.genes.gtf import is_gtf, read_gtf
from cellqtl.io.table_layout import NUMBER, first_column
from cellqtl.io.tables import Table, read_table

logger = logging.getLogger(__name__)

# GENCODE's liftover to GRCh37 adds a second number: ENSG00000223972.5_2.
_ENSEMBL_VERSION = re.compile(r"^(ENS[A-Z]*\d+)\.\d+(?:_\d+)?(?=(?:_PAR_Y)?$)")
_Column = TypeVar("_Column", int, str)  # by its position, or by its name
_NEEDED = {"gene_id": "gene_id", "chrom": "chromosome", "start": "start", "end": "end"}
_STATUS_BY_MATCHES = {0: "not_in_annotation", 1: ""}
_NOWHERE = {"gene_id": "", "gene_name": "", "chrom": "", "start": 0, "end": 0, "strand": ".", "tss": 0}


def read_annotation(path: Path) -> pd.DataFrame:
    """Genes from a GTF, GFF3 or BED file, or from a plain table.

    The columns are gene_id, gene_name, chrom, start, end (1-based, inclusive), strand (+, - or .) and tss.
    """
    if is_gtf(path):
        return read_gtf(path)
    table = read_table(path, known_columns=positions.KNOWN_COLUMNS)
    is_bed_without_header = table.width >= 4 and all(re.match(NUMBER, cell) for cell in table.header[1:3])
    if is_bed_without_header:
        columns = {role: column for column, role in enumerate(positions.BED_ROLES)}
        if table.width > 5 or (table.width == 5 and table.header[4] in ("+", "-")):
            columns["strand"] = min(5, table.width - 1)  # BED's sixth column, or the fifth without a score
        return positions.genes_from_columns(table.without_header(), columns, zero_based=True)
    table.require_rows()
    return _named_columns(table)


def _named_columns(table: Table) -> pd.DataFrame:
    """The genes of a table with a header."""
    columns = _with_start_and_end(table.find_all(positions.ROLES))
    bed_order = [columns.get(role) for role in ("chrom", "start", "end")] == [0, 1, 2] and table.width > 3
    if not table.header[0] and not all(map(str.isdecimal, table.text(0))):
        columns.setdefault("gene_id", 0)  # row names, as R and pandas write them
    elif bed_order:
        columns.setdefault("gene_id", 3)
    elif "gene_name" in columns:
        columns.setdefault("gene_id", columns["gene_name"])
    if missing := [name for role, name in _NEEDED.items() if role not in columns]:
        raise InputError(
            f"{table.path} has no column for {examples(missing)}; its header is {examples(table.header, 12)}. "
            f"Give a GTF, GFF3, BED, or a table with {', '.join(_NEEDED.values())} and strand."
        )
    zero_based = bed_order and (
        ".bed" in Path(table.path).suffixes[-2:]
        or table.header[0].startswith("#")
        or bool((np.diff(table.numbers([1, 2])) == 1).all())
    )
    return positions.genes_from_columns(table, columns, zero_based=zero_based)


def _with_start_and_end(columns: dict[str, _Column]) -> dict[str, _Column]:
    """The columns by role. Where there is only a TSS, the gene starts and ends there."""
    has_only_tss = "tss" in columns and "start" not in columns and "end" not in columns
    return columns | dict.fromkeys(("start", "end"), columns["tss"]) if has_only_tss else columns


def annotation_from_var(var: pd.DataFrame, source: str) -> pd.DataFrame:
    """The columns of `read_annotation`, from an AnnData's `var` with a column `gene_id`. Positions count from 1."""
    var = var.rename(columns=str)
    named = {role: name for role, names in positions.ROLES.items() if (name := first_column(var.columns, *names))}
    named = _with_start_and_end(named | {"gene_id": "gene_id"})
    no_positions = InputError(
        f"The var of {source} has no gene positions (chromosome, and start and end or tss): its columns are "
        f"{examples(var.columns, 30)}. Give the positions with --genes, as a GTF, GFF3, BED file or table."
    )
    if not named.keys() >= _NEEDED.keys():
        raise no_positions
    cells = pd.DataFrame({role: list(map(_var_text, var[name].tolist())) for role, name in named.items()}, dtype=object)
    # A column of integers cannot hold NaN, so 0 or -1 stands for no position.
    cells.loc[cells["end"].isin(["0", "-1"]), cells.columns.intersection(["start", "end", "tss"])] = ""
    table = Table.from_text_frame(Path(f"The var of {source}"), list(named.values()), cells)
    genes = positions.genes_from_columns(table, {role: at for at, role in enumerate(named)}, zero_based=False)
    if genes.empty:
        raise no_positions
    return genes


def _var_text(value: object) -> str:
    """A value of `var` as text. pandas stores whole numbers as floats in a column with gaps, so 1.0 gives 1."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if str(value) in ("nan", "<NA>", "None") else str(value)


def locate_genes(
    gene_ids: Sequence[str], annotation: pd.DataFrame, *, alternative_ids: Sequence[str] | None = None
) -> pd.DataFrame:
    """A row of the annotation for each gene, in order, matched by ID, then by ID without version, then by symbol.

    A gene's alternative ID, which may be empty, is tried first. `status` is empty for a gene that was found. Otherwise
    it is `not_in_annotation` or `ambiguous_annotation`, the chromosome is empty and the positions are 0.
    """
    known_ids = annotation["gene_id"].tolist()
    by_id = _rows_by(known_ids)
    by_stable_id = _rows_by(map(without_version, known_ids))
    by_symbol = _rows_by(annotation["gene_name"].tolist())
    places = list(zip(*(annotation[name].tolist() for name in ("chrom", "start", "end", "strand", "tss")), strict=True))
    plink_codes = has_plink_codes({}, annotation)

    def rows_of(name: str) -> list[int]:
        rows = by_id.get(name) or by_stable_id.get(without_version(name)) or by_symbol.get(name) or []
        return _without_copies(rows, places, plink_codes) if len(rows) > 1 else rows

    alternatives = [""] * len(gene_ids) if alternative_ids is None else map(_var_text, alternative_ids)
    matches = [rows_of(other) or rows_of(gene) for gene, other in zip(gene_ids, alternatives, strict=True)]
    _warn_of_collisions(gene_ids, matches, known_ids)
    statuses = [_STATUS_BY_MATCHES.get(len(rows), "ambiguous_annotation") for rows in matches]
    # A row of blanks after the annotation's last stands for every gene without a single match.
    chosen = [rows[0] if len(rows) == 1 else len(annotation) for rows in matches]
    located = pd.DataFrame(
        {name: np.append(annotation[name].to_numpy(), [blank])[chosen] for name, blank in _NOWHERE.items()}
    )
    return located.assign(gene_id=list(gene_ids), status=statuses)


def _warn_of_collisions(gene_ids: Sequence[str], matches: list[list[int]], known_ids: list[str]) -> None:
    genes_by_row = defaultdict(list)
    ambiguous = {}
    for gene, rows in zip(gene_ids, matches, strict=True):
        if len(rows) == 1:
            genes_by_row[rows[0]].append(gene)
        elif rows:
            ambiguous[gene] = f"{gene} ({', '.join(known_ids[row] for row in sorted(rows)[:3])})"
    shared = [f"{known_ids[row]} ({', '.join(genes[:3])})" for row, genes in genes_by_row.items() if len(genes) > 1]
    if shared:
        logger.warning(
            "%d annotated genes have several rows of expression, which are kept apart: %s.",
            *(len(shared), examples(shared)),
        )
    if ambiguous:
        logger.warning(
            "%d names match several annotated genes and are left out: %s. Ensembl IDs would tell them apart.",
            *(len(ambiguous), examples(ambiguous.values())),
        )


def without_version(gene_id: str) -> str:
    """An Ensembl ID without its version. Other names stay: in the symbol AL627309.1, the number is part of the name."""
    match = _ENSEMBL_VERSION.match(gene_id)
    return match[1] + gene_id[match.end() :] if match else gene_id


def _rows_by(names: Iterable[str]) -> dict[str, list[int]]:
    rows = defaultdict(list)
    for row, name in enumerate(names):
        if name:
            rows[name].append(row)
    return rows


def _without_copies(rows: list[int], places: list[tuple[str, int, int, str, int]], plink_codes: bool) -> list[int]:
    """Drop repeats of one place, copies on patches and alternative haplotypes, and Y's copy of a gene on X."""
    distinct = {places[row]: row for row in rows[::-1]}.values()
    chromosomes = {row: chromosome_key(places[row][0], plink_codes=plink_codes) for row in distinct}
    primary = {row: key for row, key in chromosomes.items() if key.isdecimal() or key in ("X", "Y", "MT")}
    if set(primary.values()) == {"X", "Y"}:
        return [row for row, key in primary.items() if key == "X"]
    return list(primary or chromosomes)
