"""PLINK's text files: donors (.fam, .psam) and variants (.bim, .pvar)."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from cellqtl.errors import InputError, missing_name
from cellqtl.io.genotypes.ploidy import Sexes
from cellqtl.io.genotypes.source import N_FIRST_IDS, VARIANT_SCHEMA

# The columns of a file without a header, by how many it has. The second allele of a .bim takes the place of REF.
_DONOR_LAYOUTS = {5: ["FID", "IID", "PAT", "MAT", "SEX"], 6: ["FID", "IID", "PAT", "MAT", "SEX", "PHENO"]}
_VARIANT_LAYOUTS = {5: ["CHROM", "ID", "POS", "ALT", "REF"], 6: ["CHROM", "ID", "CM", "POS", "ALT", "REF"]}


def read_donors(path: Path) -> tuple[list[str], Sexes]:
    """The IID column of a .fam or .psam, and the sexes. A .psam need not have a SEX column."""
    donors = [donor for (batch,) in _columns(path, ["IID"], _DONOR_LAYOUTS) for donor in batch.to_pylist()]
    names = [line.split() for line in read_header(path) if line.startswith(("#FID", "#IID"))]
    if names and "SEX" not in names[0]:
        return donors, Sexes()
    codes = [code for (batch,) in _columns(path, ["SEX"], _DONOR_LAYOUTS) for code in batch.to_pylist()]
    return donors, Sexes.from_codes(codes)


def read_variants(path: Path) -> tuple[pa.Table, np.ndarray]:
    """Read a .bim or .pvar: a table with a row for each ALT allele, and each record's number of ALT alleles."""
    batches, n_alts = [], []
    for ids, chrom, pos, alt, ref in _columns(path, ["ID", "CHROM", "POS", "ALT", "REF"], _VARIANT_LAYOUTS):
        try:
            pos = pos.cast(pa.float64()).cast(pa.int64())  # R writes 100000 as 1e+05.
        except pa.ArrowInvalid as error:
            raise InputError(f"A position in {path} is not a whole number ({error}). Correct that line.") from error
        alts = pc.split_pattern(alt, ",")
        batch = pa.record_batch([ids, chrom, pos, alt, ref], schema=VARIANT_SCHEMA)
        if len(alts.values) > len(alts):
            batch = batch.take(pc.list_parent_indices(alts)).set_column(3, "effect_allele", alts.values)
        batches.append(batch)
        n_alts.append(pc.list_value_length(alts).to_numpy())
    if not batches:
        raise InputError(f"{path} lists no variants. Check the step that wrote it.")
    return pa.Table.from_batches(batches).combine_chunks(), np.concatenate(n_alts)


def read_header(path: Path) -> list[str]:
    """The lines that begin with #, at the top of the file."""
    header = []
    for lines in _lines(path):
        is_comment = pc.starts_with(lines, "#")
        header += lines.filter(is_comment).to_pylist()
        if is_comment.false_count:
            break
    return header


def read_first_ids(path: Path) -> list[str]:
    """The IDs of the first few variants of a .bim or .pvar."""
    first_batch = next(_columns(path, ["ID"], _VARIANT_LAYOUTS), None)
    return first_batch[0][:N_FIRST_IDS].to_pylist() if first_batch else []


def _columns(path: Path, wanted: list[str], layouts: dict[int, list[str]]) -> Iterator[list[pa.Array]]:
    """The wanted columns as text, a batch at a time. As in PLINK, any run of blanks separates two fields."""
    names: list[str] = []
    has_header = False
    for lines in _lines(path):
        is_comment = pc.starts_with(lines, "#")
        if is_comment.true_count:
            for comment in lines.filter(is_comment).to_pylist():
                if not names and comment.startswith(("#CHROM", "#FID", "#IID")):
                    names, has_header = comment[1:].split(), True
            lines = lines.filter(pc.invert(is_comment))
        if len(lines) == 0:
            continue
        names = names or _layout(path, lines[0].as_py(), layouts)
        for name in wanted:
            if name not in names:
                raise missing_name(name, "column", str(path), names)
        indices = [names.index(name) for name in wanted]
        # With a header, what follows the last wanted column (a long INFO, say) stays in one piece.
        fields = pc.ascii_split_whitespace(lines, max_splits=max(indices) + 1 if has_header else None)
        widths = pc.list_value_length(fields).to_numpy()
        min_width = min(max(indices) + 2, len(names))
        wrong = np.flatnonzero(widths < min_width if has_header else widths != len(names))
        if len(wrong):
            raise InputError(
                f"A line of {path} has {widths[wrong[0]]} fields where {len(names)} are expected: "
                f"{lines[wrong[0]].as_py()[:100]!r}. The file is cut short, or a name holds a space."
            )
        starts = fields.offsets.to_numpy()[:-1]
        yield [fields.values.take(starts + index) for index in indices]


def _layout(path: Path, line: str, layouts: dict[int, list[str]]) -> list[str]:
    """The column names of a file without a header, from its first line. Columns after the sixth have none."""
    width = len(line.split())
    if width < min(layouts):
        raise InputError(
            f"{path} begins with {line[:100]!r}, but PLINK's format has these columns, "
            f"separated by tabs or spaces: {' '.join(layouts[6])}."
        )
    return layouts.get(width) or layouts[6] + [""] * (width - 6)


def _lines(path: Path) -> Iterator[pa.Array]:
    """Batches of trimmed lines, blank ones left out. The file is read as a CSV of one column, which is quick."""
    try:
        with csv.open_csv(
            path,
            csv.ReadOptions(column_names=["line"], block_size=1 << 21, use_threads=False),
            csv.ParseOptions(delimiter="\x1f", quote_char=False),
            csv.ConvertOptions(column_types={"line": pa.string()}),
        ) as reader:
            for batch in reader:
                lines = pc.ascii_trim_whitespace(batch["line"])
                is_blank = pc.equal(lines, pa.scalar(""))
                yield lines.filter(pc.invert(is_blank)) if is_blank.true_count else lines
    except (pa.ArrowInvalid, OSError) as error:
        raise InputError(
            f"{path} is empty, cut short or not UTF-8 text ({error}). Write it again with PLINK."
        ) from error
