"""A GWAS's p-values in one window."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import log_ndtr

from cellqtl.commands.coloc.gwas import open_gwas_on_build
from cellqtl.commands.plot.subject import Subject
from cellqtl.errors import InputError
from cellqtl.io.chromosomes import chromosome_key
from cellqtl.io.sumstats.gwas_effects import effect_batches
from cellqtl.io.sumstats.gwas_matching import match_gwas
from cellqtl.io.sumstats.stream import UNDERFLOWING_P, SummaryTable, numbers, read_header
from cellqtl.io.sumstats.variants import match_variants, positions_in, variant_columns
from cellqtl.precision import SMALLEST_P
from cellqtl.results.record import build_of_run


@dataclass(frozen=True, kw_only=True)
class _Excerpt(SummaryTable):
    """Some rows of a table, in memory."""

    rows: pa.Table

    def batches(self) -> Generator[pa.Table]:
        yield self.rows


def gwas_points(subject: Subject, path: Path, start: int, end: int) -> pd.DataFrame:
    """`pos` and `minus_log10_p` of the GWAS's variants, and the `variant_id` of those that are the subject's."""
    columns, plink_codes = subject.settings.gwas_columns, subject.plink_codes
    table = open_gwas_on_build(path, columns, our_build=build_of_run(subject.run.record)).table
    with TemporaryDirectory() as scratch:
        rows = _rows_near(
            _fetched(table, subject, start, end, Path(scratch)), subject.variants["variant_id"], start, end
        )
    no_rows = InputError(
        f"{path} has no variant in {subject.chromosome}:{start:,}-{end:,}. Check that it covers this region, on the "
        "run's genome build."
    )
    if not len(rows):
        raise no_rows
    excerpt = _Excerpt(**vars(table), rows=rows)
    if subject.has_all_pairs:
        match_gwas(excerpt, subject.variants.assign(effect_allele_freq=np.nan), plink_codes=plink_codes)  # the build

    tests = pd.concat(effect_batches(excerpt), ignore_index=True)
    ours, theirs = (variant_columns(side, plink_codes=plink_codes) for side in (subject.variants, tests))
    same = match_variants(ours, theirs).query("same").drop_duplicates("theirs")
    as_ours = subject.variants.iloc[same["ours"]].set_axis(pd.Index(same["theirs"])).reindex(tests.index)
    points = pd.DataFrame({"variant_id": as_ours["variant_id"], "pos": theirs["pos"].fillna(as_ours["pos"])})
    points["minus_log10_p"] = _heights(tests)
    is_on_chromosome = (theirs["chrom"] == subject.chromosome) | points["variant_id"].notna()
    points = points[is_on_chromosome & points["pos"].between(start, end)]
    if points.empty:
        raise no_rows
    return points.astype({"pos": "int64"})


def _heights(tests: pd.DataFrame) -> pd.Series:
    """-log10 of the file's own p-values. Where they are missing or underflow, the z-scores give them."""
    stated = tests["neg_log10_p"].fillna(-np.log10(tests["p"].where(tests["p"] > UNDERFLOWING_P)))
    of_z = -(log_ndtr(-tests["z"].abs()) + np.log(2)) / np.log(10)
    heights = stated.where(np.isfinite(stated), of_z)
    # A p-value of 0 with nothing else to go by is at least as strong as any other.
    is_finite = np.isfinite(heights)
    return heights.where(is_finite, np.fmax(heights[is_finite].max(), -np.log10(SMALLEST_P)))


def _fetched(table: SummaryTable, subject: Subject, start: int, end: int, scratch: Path) -> SummaryTable:
    """The table with only the window's lines, if it has a tabix index that is not older than it. Else all of it."""
    indexes = [table.path.with_name(table.path.name + ending) for ending in (".tbi", ".csi")]
    index = next(filter(Path.is_file, indexes), None)
    if index is None or table.text_layout is None or index.stat().st_mtime < table.path.stat().st_mtime:
        return table
    import pysam

    try:
        # htslib takes a relative name with a colon for a URL.
        with pysam.TabixFile(str(table.path.absolute()), index=str(index.absolute()), encoding="utf-8") as file:
            names = [
                name
                for name in file.contigs
                if chromosome_key(name, plink_codes=subject.plink_codes) == subject.chromosome
            ]
            lines = [line for name in names for line in file.fetch(name, max(start - 2, 0), end)]
    except (OSError, ValueError):
        return table
    if not lines:
        return replace(table, files=[])
    window = scratch / "window.tsv"
    window.write_text("\n".join(["\t".join(table.header), *lines, ""]), encoding="utf-8")
    files, header, layout = read_header(window)
    return replace(table, files=files, text_layout=layout) if header == table.header else table


def _rows_near(table: SummaryTable, variant_ids: Sequence[str] | pd.Series, start: int, end: int) -> pa.Table:
    """The rows with a position in this span, on any chromosome, or with one of these IDs wherever they put it."""
    ids, kept = pa.array(list(variant_ids), pa.string()), []
    for batch in filter(len, table.batches()):
        is_kept = np.zeros(len(batch), bool)
        for role in {"variant_id", "rsid"}.intersection(batch.column_names):
            is_kept |= numbers(pc.is_in(batch[role], ids))
        if "pos" in batch.column_names or "variant_id" in batch.column_names:
            has_positions = "pos" in batch.column_names
            positions = numbers(batch["pos"]) if has_positions else positions_in(batch["variant_id"].combine_chunks())
            is_kept |= (start <= positions) & (positions <= end)
        kept.append(batch.filter(is_kept))
    return pa.concat_tables(kept) if kept else pa.table({})
