"""`plot`: one gene's figure, for a paper."""

import logging
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from cellqtl.commands.plot.content import Content
from cellqtl.commands.plot.settings import PlotSettings
from cellqtl.commands.plot.subject import Subject
from cellqtl.commands.plot.tables import BOXES, EXPRESSION, FOREST, GWAS, INTERACTION, LOCUS, TABLES
from cellqtl.errors import InputError
from cellqtl.io.tables import write_table
from cellqtl.results.files import replacing
from cellqtl.results.record import RECORD, read_record
from cellqtl.results.result import open_result
from cellqtl.running.session import Progress

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plotted:
    """The outcome of `plot`."""

    file: Path
    source_files: list[Path]
    gene_id: str
    variant_id: str
    has_donors: bool
    """Whether the figure has a point for each donor."""
    notes: list[str]
    """Where its effects come from, and what it lacks."""


def plot(folder: Path | str | None = None, *, progress: Progress | None = None, **options: object) -> Plotted:
    """Draw one gene of a finished run: its locus, expression by genotype and effect, in each cell type.

    The donors' expression comes from the private cache, where the run left it, or else from the run's inputs. Without
    either, the figure has what the run's folder holds, and says what is missing.

    Returns
    -------
    Plotted
        The figure's `file`, any `source_files`, and the `gene_id` and `variant_id` that were drawn.
    """
    settings = PlotSettings.resolve(folder=folder, **options)
    subject = Subject(open_result(settings.folder), settings)
    variant_id, content = subject.variant["variant_id"], Content(subject, progress)
    from cellqtl.commands.plot.figure import compose, rendered  # a mistyped name need not wait for matplotlib

    files = {settings.out: rendered(compose(content), settings.out.suffix[1:].lower())}
    if settings.source_data:
        for name, frame in source_data(content).items():
            files[settings.out.with_suffix(f".{name}")] = _as_text(frame)
    for path, data in files.items():
        _require_replaceable(path, data, settings)
    for path, data in files.items():
        with replacing(path) as temporary:
            temporary.write_bytes(data)

    for table in TABLES:
        if (path := settings.out.with_suffix(f".{table.file}")) not in files and path.exists():
            logger.warning("%s is left from an earlier call, and may not belong to this figure.", path)
    has_donors = content.expression is not None
    if has_donors and settings.out.parent.resolve().is_relative_to(settings.folder.resolve()):
        logger.warning(
            "%s shows each donor's genotype and expression, and lies in the run's folder, which is otherwise made to "
            "be shared. Move it, and any source data, before you share %s.",
            *(settings.out, settings.folder),
        )
    notes = [f"Not tested in {name}: {why}." for name, why in subject.why_not_tested.items()]
    notes += [content.forest.note, *content.gaps]
    return Plotted(settings.out, list(files)[1:], subject.gene_id, variant_id, has_donors, notes)


def source_data(content: Content) -> dict[str, pd.DataFrame]:
    """The plotted values, by the ending of their file's name."""
    subject, variant = content.subject, content.variant
    of_locus = {"gene_id": subject.gene_id, "chrom": variant["chrom"]}
    of_variant = {**of_locus, **variant}
    forest = content.forest.rows.reindex(subject.tested.index).join(subject.at_variant["p_nominal"]).reset_index()
    frames = [
        (LOCUS, content.loci.assign(**of_locus).astype({"credible_set": "Int64"})),
        (BOXES, content.boxes.assign(**of_variant)),
        (FOREST, forest.assign(**of_variant, measure=content.forest.measure)),
    ]
    if content.expression is not None:
        frames.append((EXPRESSION, content.expression.dropna().assign(**of_variant)))
    if content.gwas is not None:
        frames.append((GWAS, content.gwas.assign(**of_locus)))
    if content.interactions:
        frames.append((INTERACTION, pd.concat(interaction.rows for interaction in content.interactions)))
    return {table.file: table.select(frame) for table, frame in frames}


def _as_text(table: pd.DataFrame) -> bytes:
    with TemporaryDirectory() as scratch:
        write_table(table, path := Path(scratch) / "table.tsv")
        return path.read_bytes()


def _require_replaceable(path: Path, data: bytes, settings: PlotSettings) -> None:
    """As with other commands, the same call may be repeated, but another result needs `--overwrite`."""
    if not path.exists():
        return
    record = read_record(path.parent / RECORD)
    if (record and path.name in record["files"]) or (settings.gwas and path.samefile(settings.gwas)):
        raise InputError(f"{path} is an input, or part of the result in its folder. Choose another --out.")
    if not settings.overwrite and path.read_bytes() != data:
        raise InputError(f"{path} exists, and is not what this call draws. Give --overwrite, or another --out.")
