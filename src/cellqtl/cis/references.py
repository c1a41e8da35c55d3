"""Looks our lead variants up in other studies, or in the run's other cell types, and pools what these show."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from cellqtl.errors import InputError, examples, missing_name, nothing_shared
from cellqtl.io.sumstats.layouts import no_column_error, parse_roles
from cellqtl.io.sumstats.matching import (
    STATUSES,
    LeadsInStudy,
    find_leads,
    other_build_error,
    prepare_leads,
    variant_names,
)
from cellqtl.io.sumstats.scan import Scan, scan_table
from cellqtl.io.sumstats.stream import SummaryTable, open_table
from cellqtl.io.sumstats.variants import variant_columns
from cellqtl.results.record import RECORD, LookupRecord, ReferenceRecord, RunRecord, build_of_run, read_run_record
from cellqtl.results.tables import GENES, PAIRS, SIGNIFICANT_PAIRS
from cellqtl.settings.models import MODELS
from cellqtl.settings.references import OTHER_CELL_TYPES, ReferenceSettings
from cellqtl.significance.pooling import best_of, pool_effects

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Lookup:
    """What the references show for our leads."""

    table: pd.DataFrame
    """With the leads' index: `status`, `p`, `z`, `beta`, `se`, `best_p`, `p_shared` and `n_studies`.

    Effects are those of our effect allele. `best_p` is the gene's evidence, whichever variant carries it. A pooled `p`
    takes the references' donors to be different people; `p_shared` does not. They are equal for one reference.
    """
    selected: bool
    """Whether the references list only leads or significant pairs, so that a lead's presence depends on its p."""
    record: LookupRecord

    @property
    def guides(self) -> pd.DataFrame:
        """The columns that may guide the conditional FDR.

        If the references list only their significant pairs, whether our lead is among them depends on its p-value
        there. That p-value is then no fair guide, and the gene's best one is used.
        """
        return self.table[["best_p"] if self.selected else ["p", "z"]]


@dataclass(frozen=True)
class _Source:
    """One file or folder of `--reference`."""

    path: Path
    pairs: SummaryTable
    genes: SummaryTable | None
    """The gene-level tests of a cellqtl folder, beside its pairs."""
    build: str | None


@dataclass(frozen=True)
class _Study:
    """One cell type of one source, and what it shows for those of our leads that were looked up in it."""

    name: str
    lead_rows: np.ndarray
    matches: LeadsInStudy


@dataclass(frozen=True)
class References:
    """The references, opened and checked. `look_up` reads them."""

    settings: ReferenceSettings
    sources: list[_Source]

    @property
    def files(self) -> list[Path]:
        """The files to fingerprint. A run's own files, as read for `other-cell-types`, are not among them."""
        tables = [table for source in self.sources for table in (source.pairs, source.genes) if table]
        return [file for table in tables for file in table.files]

    def includes_run(self, run_folder: Path) -> bool:
        """Whether the run in this folder is among the references."""
        is_named = Path(OTHER_CELL_TYPES) in self.settings.reference
        return is_named or any(_is_same_run(source, run_folder) for source in self.sources)

    def look_up(self, leads: pd.DataFrame, *, run_folder: Path | None = None) -> Lookup:
        """Find our leads, which are rows of `genes.tsv`, in every reference, and pool the references.

        `run_folder` is the run that the leads are from. There, a lead is looked up in the other cell types only.
        """
        sources = list(self.sources)
        if Path(OTHER_CELL_TYPES) in self.settings.reference:
            if run_folder is None:
                raise InputError(f"--reference {OTHER_CELL_TYPES} needs a run's folder. Give the folder, not a table.")
            if not any(_is_same_run(source, run_folder) for source in sources):
                sources.append(_open_source(run_folder, self.settings))
        ours = prepare_leads(leads)
        studies: list[_Study] = []
        records: list[ReferenceRecord] = []
        their_first_genes = []
        for source in sources:
            scan, same_run = scan_table(source.pairs, ours), _is_same_run(source, run_folder)
            of_source = list(self._studies(source, scan, ours, same_run=same_run))
            studies += of_source
            their_first_genes.append(scan.genes.head(1000))
            path, columns = OTHER_CELL_TYPES if same_run else str(source.path), source.pairs.columns
            record = ReferenceRecord(
                path=path,
                layout=columns.layout,
                build=source.build,
                columns=columns.by_role,
                rows_read=scan.n_rows,
                same_run=same_run,
                studies=[study.name for study in of_source],
            )
            records.append(record)
        selected = _all_selected(studies)
        table = _pool(studies, len(ours), selected=selected)
        if len(ours):
            names = examples(record["path"] for record in records)
            _require_overlap(ours, table, pd.concat(their_first_genes), names, selected=selected)
        counts = {status: n for status in STATUSES if (n := int((table["status"] == status).sum()))}
        by_status = ", ".join(f"{status} {n:,}" for status, n in counts.items())
        message = f"Of {len(ours):,} leads, the reference has {counts.get('matched', 0):,} ({by_status})."
        logger.info("%s", f"{message} It lists only leads or significant pairs." if selected else message)
        n_unsigned = int((table["p"].notna() & table["z"].isna()).sum())
        summary = LookupRecord(references=records, selected=selected, status=counts, matched_without_sign=n_unsigned)
        return Lookup(table.set_axis(leads.index), selected, summary)

    def _studies(self, source: _Source, scan: Scan, ours: pd.DataFrame, *, same_run: bool) -> Iterator[_Study]:
        """Match our leads in each of the source's cell types that is asked for."""
        if source.genes:
            scan = _with_gene_level_tests(scan, scan_table(source.genes, ours[:0]))
        has_p = scan.genes["least_p"].notna() | scan.genes["least_p_gene"].notna()
        present = scan.genes["cell_type"][has_p].unique().tolist()
        if not present:
            raise InputError(f"{source.path} has no p-values. Check the step that wrote it.")
        chosen = self.settings.reference_cell_types if "cell_type" in source.pairs.columns.by_role else []
        _require_cell_types(chosen, present, source.path)
        our_cell_type = ours["cell_type"]
        if same_run:
            if (our_cell_type == "").any():
                raise InputError("To be looked up in the other cell types, the table needs its column cell_type.")
            if alone := [name for name in our_cell_type.unique() if not set(chosen or present) - {name}]:
                raise InputError(
                    f"The reference is this same run, which offers no cell type besides {alone[0]!r}. "
                    "Give another study as --reference, or more --reference-cell-types."
                )
        for name in dict.fromkeys(chosen or present):
            label = f"{source.path} ({name})" if name else str(source.path)
            if same_run:
                label, is_looked_up = name, our_cell_type != name
            elif chosen:
                is_looked_up = pd.Series(True, ours.index)
            else:  # a lead is looked up in its own cell type if the source has that, and otherwise in all
                is_looked_up = (our_cell_type == name) | ~our_cell_type.isin(present)
            if is_looked_up.any():
                matches = find_leads(ours[is_looked_up], scan, name, source.pairs.columns, label)
                yield _Study(label, np.flatnonzero(is_looked_up), matches)


def open_references(settings: ReferenceSettings, *, build: str | None) -> References:
    """Open the references, and check what their first lines show. `build` is that of our variants, if known."""
    if not settings.reference:
        raise InputError(f"--reference is required: another study's results, a cellqtl folder, or {OTHER_CELL_TYPES}.")
    paths = {path.resolve(): path for path in settings.reference if path != Path(OTHER_CELL_TYPES)}
    sources = [_open_source(path, settings) for path in paths.values()]
    for source in sources:
        if build and source.build and build != source.build:
            raise other_build_error(str(source.path), f"it is on {source.build}, and ours are on {build}")
    if len(builds := {source.build: source.path for source in sources if source.build}) > 1:
        listed = ", ".join(f"{path} on {name}" for name, path in builds.items())
        raise InputError(f"The references are on different genome builds: {listed}. Keep those on ours.")
    has_cell_types = any("cell_type" in source.pairs.columns.by_role for source in sources)
    if settings.reference_cell_types and not (has_cell_types or Path(OTHER_CELL_TYPES) in settings.reference):
        raise InputError(
            "--reference-cell-types is given, but no reference has a column of cell types. "
            "Drop it, or name the column with --reference-columns cell_type=COLUMN."
        )
    return References(settings, sources)


def refuse_unsound_nominal_tests(record: RunRecord | None, path: Path) -> None:
    """Stop if the results at `path` are from a model whose nominal p-values cannot be compared with another study's."""
    if record and (model := MODELS.get(str(record["settings"].get("model")))) and not model.has_sound_nominal_p:
        raise InputError(
            f"{path} is from --model {model.name}, whose nominal p-values are too small to compare between studies. "
            "Map it with another model."
        )


def _open_source(path: Path, settings: ReferenceSettings) -> _Source:
    record = read_run_record(path if (path / RECORD).exists() else path.parent)
    refuse_unsound_nominal_tests(record, path)
    if (path / GENES.file).is_file():
        genes, build = open_table(path / GENES.file, {}), build_of_run(read_run_record(path))
        if chosen := settings.reference_cell_types:
            present = {name: None for batch in genes.batches() for name in batch["cell_type"].unique().to_pylist()}
            _require_cell_types(chosen, list(present), path)
        if any((path / PAIRS.file).rglob("[!._]*.parquet")):
            return _Source(path, open_table(path / PAIRS.file, {}), genes, build)
        return _Source(path, genes, None, build)
    table = open_table(path, parse_roles(settings.reference_columns), metasoft=settings.metasoft)
    if "gene" not in table.columns.by_role:
        raise no_column_error("gene", "genes", path, table.header)
    build = table.declared_build()
    if record and table.columns.layout == "cellqtl" and path.name in {Path(name).parts[0] for name in record["files"]}:
        build = build or build_of_run(record)  # it is one of that run's tables
    return _Source(path, table, None, build)


def _is_same_run(source: _Source, run_folder: Path | None) -> bool:
    if run_folder is None or source.pairs.columns.layout != "cellqtl":
        return False
    folder, path = run_folder.resolve(), source.pairs.path.resolve()
    return path in (folder / GENES.file, folder / SIGNIFICANT_PAIRS.file) or path.is_relative_to(folder / PAIRS.file)


def _with_gene_level_tests(of_pairs: Scan, of_genes: Scan) -> Scan:
    """The scan of a cellqtl folder's pairs, with the symbols, positions and gene-level p-values of its `genes.tsv`."""
    tests = of_genes.genes[["cell_type", "gene", "gene_name", "tss", "least_p_gene"]]
    genes = of_pairs.genes.drop(columns=["gene_name", "least_p_gene"]).merge(tests, "left", on=["cell_type", "gene"])
    return replace(of_pairs, genes=genes.fillna({"gene_name": ""}))


def _require_cell_types(chosen: list[str], present: list[str], path: Path) -> None:
    for name in chosen:
        if name not in present:
            raise missing_name(name, "cell type", str(path), present)


def _all_selected(studies: list[_Study]) -> bool:
    """Whether the studies list only leads or significant pairs. They must all do so, or none."""
    selected = [study.name for study in studies if study.matches.selected]
    complete = [study.name for study in studies if not study.matches.selected]
    if selected and complete:
        raise InputError(
            f"{selected[0]} lists only leads or significant pairs, but {complete[0]} lists all pairs. Pooling them "
            "would overstate the effects. Give references of one kind; all pairs are best."
        )
    return bool(selected)


def _pool(studies: list[_Study], n_leads: int, *, selected: bool) -> pd.DataFrame:
    """The table of a `Lookup`. A lead's status is its best in any study, in the order of `STATUSES`."""
    values = np.full((5, max(len(studies), 1), n_leads), np.nan)
    status, n_looked_up = np.full(n_leads, len(STATUSES) - 1), np.zeros(n_leads, int)
    for number, study in enumerate(studies):
        table, rows = study.matches.table, study.lead_rows
        values[:, number, rows] = table[["p", "z", "beta", "se", "best_p"]].to_numpy(np.float64).T
        status[rows] = np.minimum(status[rows], pd.Categorical(table["status"], STATUSES).codes)
        n_looked_up[rows] += 1
    p, z, beta, se, best_p = values  # each is studies x leads
    pooled = pool_effects(p, z, beta, se, n_tries=n_looked_up if selected else None)
    table = pd.DataFrame({"status": np.array(STATUSES, object)[status], **vars(pooled)})
    return table.assign(best_p=best_of(best_p, (~np.isnan(best_p)).sum(axis=0)), n_studies=(~np.isnan(p)).sum(axis=0))


def _require_overlap(
    ours: pd.DataFrame, pooled: pd.DataFrame, theirs: pd.DataFrame, name: str, *, selected: bool
) -> None:
    """Stop if the references have none of our genes, or none of our variants. `theirs` has examples of their rows."""
    if (pooled["status"] == "gene_absent").all():
        fix = "Both need the same kind of gene name; --reference-columns gene=COLUMN picks another column."
        our_genes = ours["gene_id"].unique()
        raise nothing_shared("genes", "our leads", our_genes, f"the first in {name}", theirs["gene"], fix)
    located = ours[ours["pos"].notna() | (ours["variant_id"] != "")]
    if len(located) and not selected and pooled["p"].isna().all():
        raise InputError(
            f"None of our {len(located)} lead variants ({variant_names(located)}) is tested with its gene in {name} "
            f"({variant_names(variant_columns(theirs.head().reset_index()))}). Check that the genome build is the same."
        )
