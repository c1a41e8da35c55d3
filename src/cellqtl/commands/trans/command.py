"""`trans`: a finished run's variants against the genes outside their cis window."""

import gzip
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cellqtl.commands.trans.scan import scan_cell_type
from cellqtl.commands.trans.settings import TransSettings
from cellqtl.commands.trans.statistics import bounded_q_values
from cellqtl.errors import InputError, examples
from cellqtl.followup.lead_effects import rows_named
from cellqtl.followup.legacy import FollowUp, reopen, stage_table
from cellqtl.followup.reopen import Reopened
from cellqtl.io.id_lists import read_id_list
from cellqtl.io.tables import write_table
from cellqtl.results.files import read_result_table
from cellqtl.results.legacy_columns import PAIRS
from cellqtl.results.result import open_result
from cellqtl.running.session import Launch, Progress, Session
from cellqtl.study.join import Study

logger = logging.getLogger(__name__)

_PAIRS, _SIGNIFICANT = "trans_pairs.tsv.gz", "trans_significant.tsv"
_DISTANCE = 5_000_000
_MODELS = ("lmm", "lm", "pearson")
COLUMNS = (
    {name: kind for name, kind in PAIRS.items() if name != "tss_distance"}
    | {"p_robust": "float64", "p_bonferroni": "float64", "q": "float64", "is_significant": "bool"}
    | {"gene_name": "string", "gene_chrom": "string", "gene_tss": "int64"}
)


@dataclass(frozen=True)
class Trans(FollowUp):
    @cached_property
    def pairs(self) -> pd.DataFrame:
        """Every pair that passes the threshold."""
        return read_result_table(self.folder / _PAIRS, COLUMNS)

    @cached_property
    def significant(self) -> pd.DataFrame:
        return read_result_table(self.folder / _SIGNIFICANT, COLUMNS)


def trans(folder: Path | str | None = None, *, progress: Progress | None = None, **options: Any) -> Trans:
    """Test variants against distant genes. The keywords are the flags of `cellqtl trans`."""
    settings = _for_the_run(TransSettings.resolve(folder=folder, **options))
    with Launch("trans", settings, progress) as launch:
        listed = None if settings.variants is None else read_id_list(settings.variants, "variant")
        reopened = reopen(settings)
        inputs = reopened.files | ({} if listed is None else {"variants": settings.variants})
        work = partial(_write, reopened=reopened, listed=listed, settings=settings)
        launch.write(work, inputs=inputs, outputs=[_PAIRS, _SIGNIFICANT])
    return Trans.of(launch)


def _for_the_run(settings: TransSettings) -> TransSettings:
    """With the distance filled in."""
    run = open_result(settings.folder).record["settings"]
    if run["model"] not in _MODELS:
        raise InputError(
            f"{settings.folder} was mapped with --model {run['model']}, and trans needs one of {', '.join(_MODELS)}. "
            "Map again with --model lmm."
        )
    if settings.distance is None:
        return settings.model_copy(update={"distance": max(_DISTANCE, run["window"])})
    if settings.distance < run["window"]:
        raise InputError(
            f"--distance is {settings.distance}, inside the run's cis window. Give {run['window']} or more."
        )
    return settings


def _write(session: Session, *, reopened: Reopened, listed: list[str] | None, settings: TransSettings) -> None:
    session.record["cell_types"] = {}
    scratch = session.folder.unfinished / "rows.tsv"
    stage_table(session, pd.DataFrame(columns=list(COLUMNS)), _SIGNIFICANT)
    with (
        (session.folder.staged / _PAIRS).open("wb") as raw,
        gzip.GzipFile("", "wb", 1, raw, mtime=0) as pairs_file,
        (session.folder.staged / _SIGNIFICANT).open("ab") as significant_file,
    ):
        pairs_file.write((session.folder.staged / _SIGNIFICANT).read_bytes())
        for table in _tables(session, reopened, listed, settings):
            for file, rows in ((pairs_file, table), (significant_file, table[table["is_significant"]])):
                write_table(rows[list(COLUMNS)], scratch)
                file.write(scratch.read_bytes().partition(b"\n")[2])


def _tables(
    session: Session, reopened: Reopened, listed: list[str] | None, settings: TransSettings
) -> Iterator[pd.DataFrame]:
    study, egenes, rows = reopened.study, reopened.run.genes.query("is_egene"), None
    for cell_type, _ in reopened.cell_types(session):
        if settings.leads:
            rows = rows_named(study, egenes["variant_id"][egenes["cell_type"] == cell_type.name])
        elif rows is None:
            rows = np.arange(len(study.genotypes.variants)) if listed is None else _listed_rows(study, listed, settings)
        files, counts = scan_cell_type(session, cell_type, study, rows, settings)
        session.record["cell_types"][cell_type.name] = counts
        yield from _corrected(cell_type.name, files, counts, settings)


def _listed_rows(study: Study, listed: list[str], settings: TransSettings) -> np.ndarray:
    variants, rows = study.genotypes.variants, rows_named(study, listed)
    if len(rows) == 0:
        raise InputError(
            f"No ID in {settings.variants} ({examples(listed)}) is in the genotypes, which have "
            f"{examples(variants['variant_id'][:3].to_pylist())}. Name the variants as the genotypes do."
        )
    if absent := sorted(set(listed) - set(variants["variant_id"].take(rows).to_pylist())):
        logger.warning(
            "%d of the %d variants are not in the genotypes: %s.", len(absent), len(listed), examples(absent)
        )
    return rows


def _corrected(name: str, files: list[Path], counts: dict[str, Any], settings: TransSettings) -> Iterator[pd.DataFrame]:
    """The parts' hits, corrected over the cell type's tests. Their numbers are added to `counts`."""
    by_file = [pd.read_parquet(file, columns=["p_robust"])["p_robust"].to_numpy() for file in files]
    p, n_tests = np.concatenate([np.empty(0), *by_file]), counts["n_tests"]
    columns = {"p_bonferroni": np.minimum(p * n_tests, 1), "q": bounded_q_values(p, n_tests)}
    significant = columns["q" if settings.correction == "bh" else "p_bonferroni"] <= settings.alpha
    columns["is_significant"] = significant
    counts |= {"n_pairs": len(p), "n_significant": int(significant.sum())}
    next_rank = counts["n_significant"] + 1 if settings.correction == "bh" else 1
    if n_tests > len(p) and (needed := settings.alpha * next_rank / n_tests) > settings.threshold:
        logger.warning(
            "%s: the correction allows p-values up to %.2g, so --threshold %g may hide significant pairs. Raise it.",
            *(name, needed, settings.threshold),
        )
    start = 0
    for file, own in zip(files, by_file, strict=True):
        if len(own):
            yield pd.read_parquet(file).assign(**{key: all_[start : start + len(own)] for key, all_ in columns.items()})
        start += len(own)
