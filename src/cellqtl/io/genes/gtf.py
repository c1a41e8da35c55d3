"""Gene positions from a GTF or GFF3 file."""

import logging
import re
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import pandas as pd

from cellqtl.errors import InputError
from cellqtl.io.genes.positions import gene_frame
from cellqtl.io.text import is_workbook, open_text

logger = logging.getLogger(__name__)

_ROW = re.compile(r"([^\t]+)\t[^\t]*\t([^\t]+)\t(\d+)\t(\d+)\t[^\t]*\t([-+.?*])\t[^\t]*\t(.*)")
_VALUE = r' +(?:"([^"]*)"|([^";\s]+))'
_GENE_ID = re.compile(r"\bgene_id" + _VALUE)
_GENE_NAME = re.compile(r"\bgene_name" + _VALUE)
_REFSEQ_NAME = re.compile(r"(?:^|; *)gene" + _VALUE)
_GFF3_ATTRIBUTES = re.compile(r"\s*[\w.-]+=|\.?\s*$")
_REFSEQ_HUMAN = {f"NC_{number:06}": str(name) for number, name in enumerate([*range(1, 23), "X", "Y"], start=1)}
_REFSEQ_HUMAN["NC_012920"] = "MT"


class _Row(NamedTuple):
    gene_id: str
    gene_name: str
    chrom: str
    start: int
    end: int
    strand: str
    is_gene: bool


def is_gtf(path: Path) -> bool:
    """Whether the name says GTF or GFF3, or the first row has their nine columns."""
    if is_workbook(path):
        return False
    if {".gtf", ".gff", ".gff3"}.intersection(Path(path).suffixes[-2:]):
        return True
    with open_text(path) as lines:
        return bool(_ROW.match(next((line for line in lines if not _is_comment(line)), "")))


def read_header(path: Path) -> list[str]:
    """The lines above the first row."""
    with open_text(path) as lines:
        return list(takewhile(_is_comment, lines))


def chromosome_name(sequence: str) -> str:
    """The usual name of a human chromosome that RefSeq calls NC_000001.11; any other name as it is."""
    return _REFSEQ_HUMAN.get(sequence.partition(".")[0], sequence)


def read_gtf(path: Path) -> pd.DataFrame:
    """The gene rows or, in a file that has none, the span that each gene's transcripts and exons cover."""
    genes = [row for row in _rows(path, likely_genes=True) if row.is_gene]
    if not genes:
        spans: dict[tuple[str, str, str], _Row] = {}
        for row in _rows(path, likely_genes=False):
            key = (row.gene_id, row.chrom, row.strand)
            known = spans.get(key, row)
            start, end = min(known.start, row.start), max(known.end, row.end)
            spans[key] = _Row(row.gene_id, known.gene_name or row.gene_name, row.chrom, start, end, row.strand, True)
        genes = [row for row in spans.values() if row.gene_id]
    if not genes:
        raise InputError(f"{path} has no genes. Check that it is the annotation, and that it is whole.")
    return gene_frame(pd.DataFrame(genes))


def read_exons(path: Path) -> set[tuple[str, str, int, int]]:
    """The gene ID, chromosome, start and end of each exon that names its gene."""
    with open_text(path) as lines:
        rows = (_parse_row(line, path, at) for at, line in enumerate(lines, 1) if "\texon\t" in line and line[0] != "#")
        return {(row.gene_id, row.chrom, row.start, row.end) for row in rows if row.gene_id}


def _rows(path: Path, *, likely_genes: bool) -> Iterator[_Row]:
    """The parsed rows. `likely_genes` passes over lines that cannot be genes, which are 49 in 50 in GENCODE."""
    number, line = 0, "\n"
    with open_text(path) as lines:
        for number, line in enumerate(lines, start=1):
            if line[0] in "#>" and line.startswith(("##FASTA", ">")):
                return
            if (not likely_genes or "gene\t" in line or "\tID=gene:" in line) and not _is_comment(line):
                yield _parse_row(line, path, number)
    if line.endswith("\n") or _is_comment(line):
        return
    # Without a line break, only a GTF row shows that it is whole, by ending its last attribute.
    last_row = _ROW.match(line)
    attributes = last_row[6].rstrip() if last_row else ""
    if attributes.endswith((";", '"')):
        return
    last_gff3_value = attributes.rpartition(";")[2].partition("=")[2]
    if not (_GFF3_ATTRIBUTES.match(attributes) and last_gff3_value):
        raise InputError(f"{path}, line {number}: the file stops in the middle of a row. Copy or download it again.")
    if likely_genes:  # the first of at most two passes
        logger.warning("%s does not end with a line break. Check that it is not cut short.", path)


def _parse_row(line: str, path: Path, number: int) -> _Row:
    """One line of a GTF or GFF3 file. `path` and the line's `number` are for messages."""
    row = _ROW.match(line)
    if not row or int(row[3]) > int(row[4]):
        raise InputError(
            f"{path}, line {number}: {line[:80].strip()!r} is not a GTF row (or GFF3), which has nine tab-separated "
            "columns with the start, the end and the strand in the 4th, 5th and 7th. Check that the file is whole."
        )
    chrom, feature, start, end, strand, attributes = row.groups()
    if is_gff3 := _GFF3_ATTRIBUTES.match(attributes):
        gene_id, name, is_gene = _gff3_gene(feature, attributes)
    else:
        gene_id, is_gene = _attribute(_GENE_ID, attributes), feature == "gene"
        name = _attribute(_GENE_NAME, attributes) or _attribute(_REFSEQ_NAME, attributes)
    if not gene_id and (is_gene or not is_gff3):
        raise InputError(
            f"{path}, line {number}: there is no gene_id (or, in GFF3, ID) among the attributes {attributes[:80]!r}. "
            "Add it, or give the annotation as its makers publish it."
        )
    chrom = chromosome_name(unquote(chrom))
    return _Row(gene_id, name, chrom, int(start), int(end), strand if strand in "+-" else ".", is_gene)


def _gff3_gene(feature: str, attributes: str) -> tuple[str, str, bool]:
    """The ID and the symbol that the same release's GTF gives the row's gene, and whether the row is that gene."""
    pairs = (pair.partition("=") for pair in attributes.split(";"))
    tags = {tag.strip(): unquote(value.strip()) for tag, _, value in pairs}
    row_id = tags.get("ID", "")
    # Older Ensembl releases type some genes as `processed_transcript`, and some transcripts as `pseudogene`.
    is_gene = feature == "gene" or row_id.startswith("gene:") or (feature.endswith("gene") and "Parent" not in tags)
    gene_id = tags.get("gene_id") or tags.get("geneID", "")
    name = tags.get("gene_name") or tags.get("gene", "")
    if not is_gene:
        return gene_id, name, False
    name = name or tags.get("Name", "")
    if "gbkey" in tags:  # RefSeq's ID is only a key within the file
        gene_id = gene_id or name
    return gene_id or re.sub("^gene[:-]", "", row_id) or name, name, True


def _attribute(pattern: re.Pattern[str], attributes: str) -> str:
    match = pattern.search(attributes)
    return (match[1] or match[2] or "") if match else ""


def _is_comment(line: str) -> bool:
    return line.isspace() or line.startswith(("#", "track ", "browser "))
