"""`check`: what a run would match, drop and need, without reading its counts or converting its genotypes."""

import logging
import shutil
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cellqtl.association.covariance import N_SAMPLING_SHARES
from cellqtl.cis.mapping import OUTPUTS
from cellqtl.cis.plan import MOST_GENES, MOST_GENOTYPES, MOST_PAIRS, windows
from cellqtl.commands.check.settings import CheckSettings
from cellqtl.errors import InputError
from cellqtl.expression.breadth import LEAST_GENES, NARROW_FIX
from cellqtl.genetics.filters import filter_variants
from cellqtl.results.folder import require_usable
from cellqtl.running.session import Launch, Progress
from cellqtl.samples.cell_labels import CellLabels
from cellqtl.study.from_cells import open_study, usable_samples
from cellqtl.study.join import Study
from cellqtl.study.only_genes import NOT_SELECTED, unselected_genes

logger = logging.getLogger(__name__)

_BYTES_PER_WRITTEN_PAIR = 28
_BYTES_OF_LIBRARIES = 300e6


@dataclass(frozen=True)
class Check:
    counts: str
    """Which matrix of which file."""
    n_unlabelled_cells: int
    donors: dict[str, int]
    samples_left_out: dict[str, list[str]]
    genes: dict[str, int]
    """Before the expression filters, which need the counts."""
    n_variants: int
    needs_conversion: bool
    builds: dict[str, str | None]
    cell_types: pd.DataFrame
    threads: int
    memory_bytes: float
    output_bytes: float
    """If every gene passes the expression filters."""
    cache_bytes: float
    temporary_bytes: float
    free_bytes: int


def check(cells: Any = None, *, progress: Progress | None = None, **options: Any) -> Check:
    """Report on a run beforehand, and raise what it would raise at its start. The keywords are those of `run`."""
    settings = CheckSettings.resolve(cells=cells, **options)
    with Launch("check", settings, progress):
        source, labels, study = open_study(settings)
        if require_usable(settings.out, OUTPUTS) and not settings.overwrite:
            logger.warning("%s holds a finished result. A different run will need --overwrite.", settings.out)
        if len(source.genes) < LEAST_GENES:
            raise InputError(f"{source.name} has {len(source.genes)} genes, too few to normalise. {NARROW_FIX}")
        genotypes = study.genotypes
        cell_types = _cell_types(labels, study, settings)
        mapped = cell_types[cell_types["mapped"] == "yes"]
        genes, n_in_window = _genes_and_windows(study)
        n_variants, pairs_of_a_type = genotypes.estimated_n_variants, n_in_window.sum() * _passing_share(study)

        n_genes, n_donors, n_samples = len(source.genes), mapped["donors"].max(), mapped["samples"].max()
        in_a_batch = np.sort(n_in_window)[-MOST_GENES:].sum()
        batch = 8 * min(MOST_GENOTYPES, min(in_a_batch, n_variants) * n_donors) + 110 * min(MOST_PAIRS, in_a_batch)
        bases = (
            16
            * N_SAMPLING_SHARES
            * n_donors**2
            * (settings.model_traits.is_mixed and settings.model != "nb" and settings.kinship != "none")
        )
        held = 300 * len(source.obs) + 4 * n_genes * len(labels.samples) + 100 * n_variants
        phenotypes = 32 * n_genes * n_samples + 24 * n_samples**2
        existing = next(
            folder for folder in [settings.out.absolute(), *settings.out.absolute().parents] if folder.exists()
        )
        return Check(
            counts=f"{len(source.obs):,} cells and {n_genes:,} genes in {source.matrix_name} of {source.name}",
            n_unlabelled_cells=labels.n_unlabelled,
            donors={
                "in the cells": len(labels.donors),
                "in the genotypes": len(genotypes.donors),
                "in all inputs": len(study.donors),
            },
            samples_left_out=study.left_out,
            genes=genes,
            n_variants=n_variants,
            needs_conversion=genotypes.needs_conversion,
            builds=study.builds,
            cell_types=cell_types,
            threads=settings.threads,
            memory_bytes=float(_BYTES_OF_LIBRARIES + held + phenotypes + bases + settings.threads * batch),
            output_bytes=float(
                len(mapped) * (settings.pairs * _BYTES_PER_WRITTEN_PAIR * pairs_of_a_type + 300 * n_genes)
            ),
            cache_bytes=genotypes.needs_conversion * 2.25 * n_variants * len(genotypes.donors),
            temporary_bytes=(settings.aggregate != "sum")
            * (2 * source.n_stored_values + 8 * n_genes * len(labels.samples) * (1 + (settings.model == "cell-lmm")))
            + (settings.model == "zinb") * 6 * source.n_stored_values,
            free_bytes=shutil.disk_usage(existing).free,
        )


def _cell_types(labels: CellLabels, study: Study, settings: CheckSettings) -> pd.DataFrame:
    every, usable = (
        samples.groupby("cell_type") for samples in (labels.samples, usable_samples(labels, study, settings))
    )
    table = pd.DataFrame(
        {"donors": usable["donor"].nunique(), "samples": usable.size(), "cells": usable["n_cells"].sum()}
    )
    if settings.cells_per_donor is not None:
        by_donor = usable.obj.groupby(["cell_type", "donor"])["n_cells"].sum()
        table["cells"] = by_donor.clip(upper=settings.cells_per_donor).groupby("cell_type").sum()
    table = table.reindex(pd.Index(labels.cell_types, name="cell_type"), fill_value=0)
    table["samples_dropped"] = every.size().reindex(table.index, fill_value=0) - table["samples"]
    table["cells_dropped"] = every["n_cells"].sum().reindex(table.index, fill_value=0) - table["cells"]
    table["mapped"] = np.where(table["donors"] >= settings.min_donors, "yes", "too few donors")
    return table.reset_index()


def _genes_and_windows(study: Study) -> tuple[dict[str, int], np.ndarray]:
    """The genes by their fate, and the number of variants in each located gene's window."""
    status = study.genes["status"]
    status = status.mask((status == "") & unselected_genes(study), NOT_SELECTED)
    genotypes, genes = study.genotypes, study.genes[status == ""]
    fates = status[status != ""].value_counts().to_dict()
    if genotypes.needs_conversion:
        located = study.genes[study.genes["status"] == ""]
        genotyped = located[located["chromosome"].isin(genotypes.declared_chromosomes or located["chromosome"])]
        span = genotyped.groupby("chromosome")["tss"].agg(np.ptp).add(2 * study.settings.window + 1).sum()
        n_genes = genes.index.isin(genotyped.index).sum()
        n_in_window = np.full(n_genes, genotypes.estimated_n_variants * 2 * study.settings.window / span)
    else:
        study.load_genotypes()
        found = [table["stop"] - table["first"] for _, table in windows(genes, genotypes, study.settings)]
        n_in_window = np.concatenate([np.empty(0, int), *found])
    fates |= {"no_genotypes": len(genes) - len(n_in_window), "no_variants": int((n_in_window == 0).sum())}
    return {"can be mapped": int(np.count_nonzero(n_in_window))} | {
        str(fate): n for fate, n in fates.items() if n
    }, n_in_window


def _passing_share(study: Study) -> float:
    if study.genotypes.needs_conversion:
        return 1
    rows = np.unique(np.linspace(0, len(study.genotypes.variants) - 1, 1000).astype(int))
    dosages = study.genotypes.read(rows, study.columns_of(study.donors))
    return len(filter_variants(dosages, maf=study.settings.maf, hwe=0, call_rate=study.settings.call_rate).kept) / len(
        rows
    )
