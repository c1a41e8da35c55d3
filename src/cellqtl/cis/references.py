"""Looks our lead variants up in other studies, or in other cell types, and pools what they show."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cellqtl.errors import InputError, examples, missing_name, nothing_shared
from cellqtl.io.sumstats.layouts import no_column, parse_roles
from cellqtl.io.sumstats.matching import STATUSES, Found, find_leads, other_build, prepare_leads, variant_names
from cellqtl.io.sumstats.scan import Scan, scan_table
from cellqtl.io.sumstats.stream import SummaryTable, open_table
from cellqtl.io.sumstats.variants import describe
from cellqtl.results.files import GENES_FILE, PAIRS_FOLDER, SIGNIFICANT_PAIRS_FILE
from cellqtl.results.record import RECORD, read_record
from cellqtl.settings.references import OTHER_CELL_TYPES, ReferenceSettings
from cellqtl.significance.pooling import best_of, pool_effects

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Lookup:
    table: pd.DataFrame
    """With the leads' index: `status`, `p`, `z`, `beta`, `se`, `best_p`, `p_shared` and `n_studies`.

    Effects are those of our effect allele. `best_p` is the gene's evidence, whichever variant carries it. A pooled `p`
    takes the references' donors to be different people; `p_shared` does not. They are equal for one reference.
    """
    selected: bool
    """Whether the references list only leads or significant pairs, so that a lead's presence depends on its p."""
    record: dict[str, Any]


@dataclass(frozen=True)
class _Source:
    path: Path
    pairs: SummaryTable
    genes: SummaryTable | None
    """The gene-level tests of a cellqtl folder, beside its pairs."""
    build: str | None


@dataclass(frozen=True)
class _Study:
    """One cell type of one source, and the rows of the leads that were looked up in it."""

    name: str
    rows: np.ndarray
    found: Found


@dataclass(frozen=True)
class References:
    settings: ReferenceSettings
    sources: list[_Source]

    @property
    def files(self) -> list[Path]:
        """What to fingerprint. A run's own files, as read for `other-cell-types`, are not among them."""
        return [
            file for source in self.sources for table in (source.pairs, source.genes) if table for file in table.files
        ]

    def look_up(self, leads: pd.DataFrame, *, own_folder: Path | None = None) -> Lookup:
        """`leads` are rows of `genes.tsv`. In `own_folder`, each is looked up in the other cell types only."""
        sources = list(self.sources)
        if Path(OTHER_CELL_TYPES) in self.settings.reference:
            if own_folder is None:
                raise InputError(f"--reference {OTHER_CELL_TYPES} needs a run's folder. Give the folder, not a table.")
            if not any(_is_own(source, own_folder) for source in sources):
                sources.append(_open_source(own_folder, self.settings))
        ours = prepare_leads(leads)
        studies: list[_Study] = []
        records, scans = [], []
        for source in sources:
            scan = scan_table(source.pairs, ours)
            own = _is_own(source, own_folder)
            added = list(self._studies(source, scan, ours, own=own))
            studies += added
            scans.append(scan.genes.head(1000))
            records.append(
                {"path": OTHER_CELL_TYPES if own else str(source.path), "layout": source.pairs.columns.layout}
                | {"build": source.build, "columns": source.pairs.columns.by_role, "rows_read": scan.n_rows}
                | {"same_run": own, "studies": [study.name for study in added]}
            )
        selected = _all_selected(studies)
        table = _pool(studies, len(ours), selected=selected)
        if len(ours):
            _require_overlap(ours, table, pd.concat(scans), examples(record["path"] for record in records), selected)
        counts = {status: n for status in STATUSES if (n := int((table["status"] == status).sum()))}
        n_unsigned = int((table["p"].notna() & table["z"].isna()).sum())
        logger.info(
            "Of %s leads, the reference has %s (%s).%s",
            f"{len(ours):,}",
            f"{counts.get('matched', 0):,}",
            ", ".join(f"{status} {n:,}" for status, n in counts.items()),
            " It lists only leads or significant pairs." * selected,
        )
        record = {"references": records, "selected": selected, "status": counts, "matched_without_sign": n_unsigned}
        return Lookup(table.set_axis(leads.index), selected, record)

    def _studies(self, source: _Source, scan: Scan, ours: pd.DataFrame, *, own: bool) -> Iterator[_Study]:
        genes = scan.genes
        if source.genes:
            tests = scan_table(source.genes, ours[:0]).genes[["cell_type", "gene", "gene_name", "tss", "least_p_gene"]]
            genes = genes.drop(columns=["gene_name", "least_p_gene"]).merge(tests, how="left", on=["cell_type", "gene"])
            genes = genes.assign(gene_name=genes["gene_name"].fillna(""))
            scan = replace(scan, genes=genes)
        present = genes["cell_type"][genes["least_p"].notna() | genes["least_p_gene"].notna()].unique().tolist()
        if not present:
            raise InputError(f"{source.path} has no p-values. Check the step that wrote it.")
        chosen = self.settings.reference_cell_types if "cell_type" in source.pairs.columns.by_role else []
        _require_cell_types(chosen, present, source.path)
        cell_type = ours["cell_type"]
        if own:
            if (cell_type == "").any():
                raise InputError("To be looked up in the other cell types, the table needs its column cell_type.")
            if alone := [name for name in cell_type.unique() if not set(chosen or present) - {name}]:
                raise InputError(
                    f"The reference is this same run, which offers no cell type besides {alone[0]!r}. "
                    "Give another study as --reference, or more --reference-cell-types."
                )
        for name in dict.fromkeys(chosen or present):
            asks = cell_type != name if own else (cell_type == name) | ~cell_type.isin(present) | bool(chosen)
            if asks.any():
                label = name if own else f"{source.path} ({name})" if name else str(source.path)
                yield _Study(
                    label, np.flatnonzero(asks), find_leads(ours[asks], scan, name, source.pairs.columns, label)
                )


def open_references(settings: ReferenceSettings, *, build: str | None) -> References:
    """Checks what the first lines can show. `build` is that of our variants, if known."""
    if not settings.reference:
        raise InputError(f"--reference is required: another study's results, a cellqtl folder, or {OTHER_CELL_TYPES}.")
    paths = {path.resolve(): path for path in settings.reference if path != Path(OTHER_CELL_TYPES)}
    sources = [_open_source(path, settings) for path in paths.values()]
    for source in sources:
        if build and source.build and build != source.build:
            raise other_build(str(source.path), f"it is on {source.build}, and ours are on {build}")
    if len(builds := {source.build: source.path for source in sources if source.build}) > 1:
        places = ", ".join(f"{path} on {name}" for name, path in builds.items())
        raise InputError(f"The references are on different genome builds: {places}. Keep those on ours.")
    has_cell_types = any("cell_type" in source.pairs.columns.by_role for source in sources)
    if settings.reference_cell_types and not (has_cell_types or Path(OTHER_CELL_TYPES) in settings.reference):
        raise InputError(
            "--reference-cell-types is given, but no reference has a column of cell types. "
            "Drop it, or name the column with --reference-columns cell_type=COLUMN."
        )
    return References(settings, sources)


def build_of_run(record: dict[str, Any] | None) -> str | None:
    """The genome build in a `run.json`."""
    builds = (record or {}).get("builds") or {}
    return builds.get("genotypes") or builds.get("genes")


def refuse_unsound_nominal_tests(record: dict[str, Any] | None, path: Path) -> None:
    if (record or {}).get("settings", {}).get("model") == "zinb":
        raise InputError(
            f"{path} is from --model zinb, whose nominal p-values are too small to compare between studies. "
            "Map it with another model."
        )


def _open_source(path: Path, settings: ReferenceSettings) -> _Source:
    refuse_unsound_nominal_tests(read_record((path if (path / RECORD).exists() else path.parent) / RECORD), path)
    if (path / GENES_FILE).is_file():
        genes = open_table(path / GENES_FILE, {})
        if chosen := settings.reference_cell_types:
            present = {name: None for batch in genes.batches() for name in batch["cell_type"].unique().to_pylist()}
            _require_cell_types(chosen, list(present), path)
        build = build_of_run(read_record(path / RECORD))
        if any((path / PAIRS_FOLDER).rglob("[!._]*.parquet")):
            return _Source(path, open_table(path / PAIRS_FOLDER, {}), genes, build)
        return _Source(path, genes, None, build)
    table = open_table(path, parse_roles(settings.reference_columns), metasoft=settings.metasoft)
    if "gene" not in table.columns.by_role:
        raise no_column("gene", "genes", path, table.header)
    record = read_record(path.parent / RECORD) if table.columns.layout == "cellqtl" else None
    is_listed = record and any(name.split("/")[0] == path.name for name in record["files"])
    return _Source(path, table, None, table.declared_build() or build_of_run(record if is_listed else None))


def _is_own(source: _Source, own_folder: Path | None) -> bool:
    if own_folder is None or source.pairs.columns.layout != "cellqtl":
        return False
    own, path = own_folder.resolve(), source.pairs.path.resolve()
    return path in (own / GENES_FILE, own / SIGNIFICANT_PAIRS_FILE) or path.is_relative_to(own / PAIRS_FOLDER)


def _require_cell_types(chosen: list[str], present: list[str], path: Path) -> None:
    for name in chosen:
        if name not in present:
            raise missing_name(name, "cell type", str(path), present)


def _all_selected(studies: list[_Study]) -> bool:
    kinds = {study.found.selected: study.name for study in studies}
    if len(kinds) > 1:
        raise InputError(
            f"{kinds[True]} lists only leads or significant pairs, but {kinds[False]} lists all pairs. Pooling them "
            "would overstate the effects. Give references of one kind; all pairs are best."
        )
    return True in kinds


def _pool(studies: list[_Study], n_leads: int, *, selected: bool) -> pd.DataFrame:
    values = np.full((5, max(len(studies), 1), n_leads), np.nan)
    rank, n_asked = np.full(n_leads, len(STATUSES) - 1), np.zeros(n_leads, int)
    for at, study in enumerate(studies):
        table = study.found.table
        values[:, at, study.rows] = table[["p", "z", "beta", "se", "best_p"]].to_numpy(np.float64).T
        rank[study.rows] = np.minimum(rank[study.rows], pd.Index(STATUSES).get_indexer(table["status"]))
        n_asked[study.rows] += 1
    p, z, beta, se, best_p = values
    pooled = pool_effects(p, z, beta, se, n_tries=n_asked if selected else None)
    return pd.DataFrame(
        {"status": np.array(STATUSES, object)[rank]}
        | vars(pooled)
        | {"best_p": best_of(best_p, (~np.isnan(best_p)).sum(axis=0)), "n_studies": (~np.isnan(p)).sum(axis=0)}
    )


def _require_overlap(ours: pd.DataFrame, table: pd.DataFrame, theirs: pd.DataFrame, name: str, selected: bool) -> None:
    """`theirs` is the first row of some of their genes."""
    if (table["status"] == "gene_absent").all():
        fix = "Both need the same kind of gene name; --reference-columns gene=COLUMN picks another column."
        raise nothing_shared(
            "genes", "our leads", ours["gene_id"].unique(), f"the first in {name}", theirs["gene"], fix
        )
    located = ours[ours["pos"].notna() | (ours["variant_id"] != "")]
    if len(located) and not selected and table["p"].isna().all():
        raise InputError(
            f"None of our {len(located)} lead variants ({variant_names(located)}) is tested with its gene in {name} "
            f"({variant_names(describe(theirs.head().reset_index()))}). Check that the genome build is the same."
        )
