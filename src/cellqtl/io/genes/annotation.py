"""Where genes are: reads an annotation, and looks up the genes of an expression matrix in it."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from cellqtl.errors import InputError, examples
from cellqtl.io.chromosomes import chromosome_key, has_plink_codes
from cellqtl.io.genes import positions as columns
from cellqtl.io.genes.gtf import is_gtf, read_gtf
from cellqtl.io.table_layout import NUMBER, Layout, column_key
from cellqtl.io.tables import Table, read_table

logger = logging.getLogger(__name__)

# GENCODE's liftover to GRCh37 adds a second number: ENSG00000223972.5_2.
_ENSEMBL_VERSION = re.compile(r"^(ENS[A-Z]*\d+)\.\d+(?:_\d+)?(?=(?:_PAR_Y)?$)")
_NOWHERE = {"gene_id": "", "gene_name": "", "chrom": "", "start": 0, "end": 0, "strand": ".", "tss": 0}


def read_annotation(path: Path) -> pd.DataFrame:
    """Genes from a GTF, GFF3 or BED file, or from a plain table.

    The columns are gene_id, gene_name, chrom, start, end (1-based, inclusive), strand (+, - or .) and tss.
    """
    if is_gtf(path):
        return read_gtf(path)
    table = read_table(path, known_columns=columns.KNOWN_COLUMNS)
    if table.width >= 4 and all(re.match(NUMBER, cell) for cell in table.header[1:3]):  # R writes 100000 as 1e+05
        strand = 5 if table.width > 5 else 4 if table.header[-1] in ("+", "-") else None
        return columns.genes_from_columns(
            table.without_header(), chrom=0, start=1, end=2, gene_id=3, strand=strand, zero_based=True
        )
    table.require_rows()
    return _named_columns(table)


def _named_columns(table: Table) -> pd.DataFrame:
    chrom, start, end, tss = map(table.find, (columns.CHROM, columns.START, columns.END, columns.TSS))
    bed_order = (chrom, start, end) == (0, 1, 2) and table.width > 3
    gene_id = table.find(columns.GENE_ID)
    if gene_id is None and not table.header[0] and not all(map(str.isdecimal, table.text(0))):
        gene_id = 0  # row names, as R and pandas write them
    gene_name = table.find(columns.GENE_NAME)
    if gene_id is None:
        gene_id = 3 if bed_order else gene_name
    if start is None and end is None:
        start = end = tss
    if gene_id is None or chrom is None or start is None or end is None:
        found = {"gene_id": gene_id, "chromosome": chrom, "start": start, "end": end}
        raise InputError(
            f"{table.path} has no column for {examples(name for name, at in found.items() if at is None)}; its header "
            f"is {examples(table.header, 12)}. Give a GTF, GFF3, BED, or a table with {', '.join(found)} and strand."
        )
    zero_based = bed_order and (
        ".bed" in Path(table.path).suffixes[-2:]
        or table.header[0].startswith("#")
        or bool((np.diff(table.numbers([start, end])) == 1).all())
    )
    return columns.genes_from_columns(
        table,
        gene_id=gene_id,
        gene_name=gene_name,
        chrom=chrom,
        start=start,
        end=end,
        strand=table.find(columns.STRAND),
        tss=tss,
        zero_based=zero_based,
    )


def annotation_from_var(var: pd.DataFrame, source: str) -> pd.DataFrame:
    """The columns of `read_annotation`, from an AnnData's `var` with a column `gene_id`. Positions count from 1."""
    by_key = {column_key(str(name)): name for name in var.columns[::-1]}
    chrom, start, end, tss, strand, gene_name = (
        next((by_key[key] for key in map(column_key, names) if key in by_key), None)
        for names in (columns.CHROM, columns.START, columns.END, columns.TSS, columns.STRAND, columns.GENE_NAME)
    )
    if start is None and end is None:
        start = end = tss
    no_positions = InputError(
        f"The var of {source} has no gene positions (chromosome, and start and end or tss): its columns are "
        f"{examples(var.columns, 30)}. Give the positions with --genes, as a GTF, GFF3, BED file or table."
    )
    if chrom is None or start is None or end is None:
        raise no_positions
    roles = {"chrom": chrom, "start": start, "end": end, "tss": tss, "strand": strand, "gene_name": gene_name}
    named = {"gene_id": "gene_id"} | {role: name for role, name in roles.items() if name is not None}
    cells = pd.DataFrame({role: list(map(_var_text, var[name].tolist())) for role, name in named.items()}, dtype=object)
    # A column of integers cannot hold NaN, so 0 or -1 stands for no position.
    cells.loc[cells["end"].isin(["0", "-1"]), cells.columns.intersection(["start", "end", "tss"])] = ""
    table = Table(
        Path(f"The var of {source}"),
        Layout("\t", [str(name) for name in named.values()], 0),
        np.arange(1, len(var) + 1),
        pa.array(cells.to_numpy().ravel(), pa.large_string()),
    )
    genes = columns.genes_from_columns(table, zero_based=False, **{role: at for at, role in enumerate(named)})
    if genes.empty:
        raise no_positions
    return genes


def _var_text(value: object) -> str:
    """Gaps make pandas store whole numbers as floats: chromosome 1.0 is 1."""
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

    def find(name: str) -> list[int]:
        found = by_id.get(name) or by_stable_id.get(without_version(name)) or by_symbol.get(name) or []
        return _without_copies(found, places, plink_codes) if len(found) > 1 else found

    alternatives = [""] * len(gene_ids) if alternative_ids is None else map(_var_text, alternative_ids)
    matches = [find(other) or find(gene) for gene, other in zip(gene_ids, alternatives, strict=True)]
    _report_collisions(gene_ids, matches, known_ids)
    rows = [found[0] if len(found) == 1 else len(annotation) for found in matches]
    statuses = [
        "" if len(found) == 1 else "ambiguous_annotation" if found else "not_in_annotation" for found in matches
    ]
    located = pd.DataFrame(
        {name: np.append(annotation[name].to_numpy(), [blank])[rows] for name, blank in _NOWHERE.items()}
    )
    return located.assign(gene_id=list(gene_ids), status=statuses)


def _report_collisions(gene_ids: Sequence[str], matches: list[list[int]], known_ids: list[str]) -> None:
    landed = defaultdict(list)
    ambiguous = {}
    for gene, found in zip(gene_ids, matches, strict=True):
        if len(found) == 1:
            landed[found[0]].append(gene)
        elif found:
            ambiguous[gene] = f"{gene} ({', '.join(known_ids[row] for row in sorted(found)[:3])})"
    if shared := [f"{known_ids[row]} ({', '.join(genes[:3])})" for row, genes in landed.items() if len(genes) > 1]:
        logger.warning(
            "%d annotated genes have several rows of expression, which are kept apart: %s.",
            len(shared),
            examples(shared),
        )
    if ambiguous:
        logger.warning(
            "%d names match several annotated genes and are left out: %s. Ensembl IDs would tell them apart.",
            *(len(ambiguous), examples(ambiguous.values())),
        )


def without_version(gene_id: str) -> str:
    """Only Ensembl IDs have versions: in the symbol AL627309.1 the number tells one gene from its neighbours."""
    found = _ENSEMBL_VERSION.match(gene_id)
    return found[1] + gene_id[found.end() :] if found else gene_id


def _rows_by(names: Iterable[str]) -> dict[str, list[int]]:
    rows = defaultdict(list)
    for row, name in enumerate(names):
        if name:
            rows[name].append(row)
    return rows


def _without_copies(rows: list[int], places: list[tuple], plink_codes: bool) -> list[int]:
    """Drops repeats of one place, copies on patches and alternative haplotypes, and Y's copy of a gene on X."""
    distinct = {places[row]: row for row in rows[::-1]}.values()
    chromosomes = {row: chromosome_key(places[row][0], plink_codes=plink_codes) for row in distinct}
    primary = {row: key for row, key in chromosomes.items() if key.isdecimal() or key in ("X", "Y", "MT")}
    if set(primary.values()) == {"X", "Y"}:
        return [row for row, key in primary.items() if key == "X"]
    return list(primary or chromosomes)
