"""`check`: what a run would match, drop and need, without reading its counts or converting its genotypes."""

import logging
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from cellqtl.association.covariance import N_SAMPLING_SHARES
from cellqtl.cis.mapping import outputs_of
from cellqtl.cis.plan import MOST_GENES, MOST_GENOTYPES, MOST_PAIRS, windows
from cellqtl.commands.check.settings import CheckSettings
from cellqtl.errors import InputError
from cellqtl.expression.breadth import LEAST_GENES, NARROW_FIX
from cellqtl.genetics.filters import filter_variants
from cellqtl.results.folder import OutputFolder
from cellqtl.running.session import Launch, Progress
from cellqtl.samples.cell_labels import CellLabels
from cellqtl.settings.base import CellsInput
from cellqtl.study.from_cells import open_study, usable_samples
from cellqtl.study.join import Study
from cellqtl.study.only_genes import NOT_SELECTED, unselected_genes
from cellqtl.study.variants import sampled_dosages

logger = logging.getLogger(__name__)

_BYTES_PER_WRITTEN_PAIR = 12
_BYTES_PER_SCORE = 8
"""For a gene, cell type and donor, until the cell types have been analysed together."""
_BYTES_OF_LIBRARIES = 450e6
_BYTES_PER_DONOR = 50e3
"""For the thousands of variants that show relatives and ancestry."""


@dataclass(frozen=True)
class Check:
    """What a run would match, drop and need. The sizes are estimates."""

    counts: str
    """Which matrix of which file would be read."""
    n_unlabelled_cells: int
    donors: dict[str, int]
    """The number of donors in the cells, in the genotypes and in all inputs."""
    samples_left_out: dict[str, list[str]]
    """The samples that another input lacks, by reason."""
    genes: dict[str, int]
    """The number of genes by status, before the expression filters, which need the counts."""
    n_variants: int
    needs_conversion: bool
    """Whether the genotypes must first be converted into the cache. `n_variants` is then an estimate."""
    builds: dict[str, str | None]
    """The genome build of the genes and of the genotypes, where their files show it."""
    cell_types: pd.DataFrame
    """A row per cell type: the donors, samples and cells that it keeps and drops, and whether it would be mapped."""
    threads: int
    memory_bytes: float
    output_bytes: float
    """The size of the result and the donors' scores that wait beside it, if all genes pass the expression filters."""
    cache_bytes: float
    temporary_bytes: float
    free_bytes: int
    """The free space on the output folder's file system."""


def check(cells: CellsInput = None, *, progress: Progress | None = None, **options: object) -> Check:
    """Report what `run` would match, drop and need, without running it.

    It takes the settings of `run`, and raises the errors that `run` would raise at its start. It is quick, since it
    neither reads the counts nor converts the genotypes.

    Returns
    -------
    Check
        The donors, genes and cell types that would be mapped, and the memory and disk that this would take.
    """
    settings = CheckSettings.resolve(cells=cells, **options)
    with Launch("check", settings, progress):
        source, labels, study = open_study(settings)
        outputs = outputs_of(settings)
        has_result = "out" in settings.model_fields_set and OutputFolder(settings.out).require_usable(outputs)
        if has_result and not settings.overwrite:
            logger.warning("%s holds a finished result. A different run will need --overwrite.", settings.out)
        if (n_genes := len(source.genes)) < LEAST_GENES:
            raise InputError(f"{source.name} has {n_genes} genes, too few to normalise. {NARROW_FIX}")
        genotypes, cell_types = study.genotypes, _cell_types(labels, study, settings)
        mapped = cell_types[cell_types["mapped"] == "yes"]
        genes_by_status, window_sizes = _genes_and_windows(study)
        n_variants, n_sums = genotypes.estimated_n_variants, n_genes * len(labels.samples)
        n_written_pairs = window_sizes.sum() * _passing_share(study) if settings.pairs else 0
        # Held throughout: each cell's labels, each gene's sum in each sample, and each variant's description.
        held_bytes = _BYTES_OF_LIBRARIES + 130 * len(source.obs) + 4 * n_sums + 100 * n_variants
        n_scores = genes_by_status["can be mapped"] * mapped["donors"].sum() if settings.joins_cell_types else 0
        result_bytes = len(mapped) * (_BYTES_PER_WRITTEN_PAIR * n_written_pairs + 300 * n_genes)
        out = settings.out.absolute()
        return Check(
            counts=f"{len(source.obs):,} cells and {n_genes:,} genes in {source.matrix_name} of {source.name}",
            n_unlabelled_cells=labels.n_unlabelled,
            donors={
                "in the cells": len(labels.donors),
                "in the genotypes": len(genotypes.donors),
                "in all inputs": len(study.donors),
            },
            samples_left_out=study.left_out,
            genes=genes_by_status,
            n_variants=n_variants,
            needs_conversion=genotypes.needs_conversion,
            builds=study.builds,
            cell_types=cell_types,
            threads=settings.threads,
            memory_bytes=float(held_bytes + _mapping_bytes(settings, mapped, n_genes, n_variants, window_sizes)),
            output_bytes=float(result_bytes + _BYTES_PER_SCORE * n_scores),
            cache_bytes=2.25 * n_variants * len(genotypes.donors) if genotypes.needs_conversion else 0,
            temporary_bytes=_temporary_bytes(settings, source.n_stored_values, n_sums),
            free_bytes=shutil.disk_usage(next(filter(Path.exists, [out, *out.parents]))).free,
        )


def _mapping_bytes(
    settings: CheckSettings, mapped: pd.DataFrame, n_genes: int, n_variants: int, window_sizes: np.ndarray
) -> float:
    """The memory of the largest cell type: its phenotypes and factors, its eigenbases, and a gene batch per thread."""
    n_donors, n_samples, model = mapped["donors"].max(), mapped["samples"].max(), settings.model_traits
    phenotypes = 32 * n_genes * n_samples + 24 * min(n_samples, n_genes) ** 2
    has_eigenbases = model.is_mixed and model.response != "summed_counts" and settings.kinship not in ("auto", "none")
    eigenbases = 16 * N_SAMPLING_SHARES * n_donors**2 if has_eigenbases else 0
    n_pairs = np.sort(window_sizes)[-MOST_GENES:].sum()
    batch = 2 * min(MOST_GENOTYPES, min(n_pairs, n_variants) * n_donors) + 95 * min(MOST_PAIRS, n_pairs)
    return phenotypes + _BYTES_PER_DONOR * n_donors + eigenbases + settings.threads * batch


def _temporary_bytes(settings: CheckSettings, n_counts: int, n_sums: int) -> float:
    """The disk for single cells' counts, where these are needed again, and for the samples' values made from them."""
    if settings.model_traits.response == "cell_counts":
        return 6 * n_counts
    if settings.aggregate == "sum":
        return 0
    n_tables = 2 if settings.model_traits.fits_cells else 1  # a model of cells also keeps sums of squares
    return 2 * n_counts + 8 * n_sums * n_tables


def _cell_types(labels: CellLabels, study: Study, settings: CheckSettings) -> pd.DataFrame:
    usable = usable_samples(labels, study, settings)
    donors = usable.groupby(["cell_type", "donor"])["n_cells"].agg(samples="size", cells="sum").assign(donors=1)
    donors["cells"] = donors["cells"].clip(upper=settings.cells_per_donor)
    names = pd.Index(labels.cell_types, name="cell_type")
    table = donors[["donors", "samples", "cells"]].groupby("cell_type").sum().reindex(names, fill_value=0)
    given = labels.samples.groupby("cell_type")["n_cells"].agg(samples="size", cells="sum").reindex(names, fill_value=0)
    table[["samples_dropped", "cells_dropped"]] = given - table[["samples", "cells"]]
    table["mapped"] = np.where(table["donors"] >= settings.min_donors, "yes", "too few donors")
    return table.reset_index()


def _genes_and_windows(study: Study) -> tuple[dict[str, int], np.ndarray]:
    """The number of genes by status, and the number of variants in the window of each gene that could be mapped."""
    status = study.genes["status"]
    status = status.mask((status == "") & unselected_genes(study), NOT_SELECTED)
    genotypes, genes = study.genotypes, study.genes[status == ""]
    if genotypes.needs_conversion:
        # The positions are not yet known, so the variants are taken to be spread evenly over the genes' span.
        located = study.genes[study.genes["status"] == ""]
        genotyped = located[located["chromosome"].isin(genotypes.declared_chromosomes or located["chromosome"])]
        span = genotyped.groupby("chromosome")["tss"].agg(np.ptp).add(2 * study.settings.window + 1).sum()
        n_genes = genes.index.isin(genotyped.index).sum()
        window_sizes = np.full(n_genes, genotypes.estimated_n_variants * 2 * study.settings.window / span)
    else:
        study.load_genotypes()
        by_chromosome = [table["stop"] - table["first"] for _, table in windows(genes, genotypes, study.settings)]
        window_sizes = np.concatenate([np.empty(0, int), *by_chromosome])
    unmapped = status[status != ""].value_counts().to_dict()
    unmapped |= {"no_genotypes": len(genes) - len(window_sizes), "no_variants": int((window_sizes == 0).sum())}
    counts = {"can be mapped": int(np.count_nonzero(window_sizes))}
    return counts | {str(reason): n_genes for reason, n_genes in unmapped.items() if n_genes}, window_sizes


def _passing_share(study: Study) -> float:
    """About the share of the variants that pass the filters."""
    if study.genotypes.needs_conversion:
        return 1
    dosages, settings = sampled_dosages(study), study.settings
    return len(filter_variants(dosages, maf=settings.maf, hwe=0, call_rate=settings.call_rate).kept) / len(dosages)
