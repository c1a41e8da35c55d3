"""Divides a cell type's genes into gene batches, the jobs of a run.

Neighbouring genes share most of their variants, so a batch reads and filters its genotypes once for all of its genes.
The division depends on the inputs alone, never on threads or shards.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil

import numpy as np
import pandas as pd

from cellqtl.io.genotypes.dataset import Genotypes
from cellqtl.models.cell_type import JoinedCellType
from cellqtl.settings.mapping import MappingSettings
from cellqtl.study.only_genes import NOT_SELECTED

# The limits of one batch, which bound a thread's memory.
MOST_GENES = 80
MOST_GENOTYPES = 32_000_000
MOST_PAIRS = 2_000_000


@dataclass(frozen=True)
class GeneBatch:
    """Neighbouring genes of one chromosome, which are tested together."""

    chromosome: str
    genes: pd.DataFrame
    """Rows of the cell type's genes. A gene's window is the genotypes' rows from `first` up to `stop`."""
    variants: np.ndarray
    """The genotypes' rows that are in any of the windows."""
    first_new_variant: int
    """Variants before this row are also in an earlier batch, and are counted there."""


def plan_batches(cell_type: JoinedCellType, genotypes: Genotypes, settings: MappingSettings) -> list[GeneBatch]:
    """The cell type's gene batches, in genome order. Genes on a chromosome without genotypes get their status here.

    A gene keeps the neighbours that `--only-genes` leaves out, since rounding depends on which are fitted together.
    """
    cell_type.mark(~cell_type.genes["chromosome"].isin(list(genotypes.chromosomes)), "no_genotypes")
    usable = cell_type.genes[cell_type.genes["status"].isin(["", NOT_SELECTED])]
    batches = []
    for chromosome, on_chromosome in windows(usable, genotypes, settings):
        first_new_variant = 0
        for genes in _divide(on_chromosome, len(cell_type.donors)):
            if (genes["status"] != NOT_SELECTED).any():
                variants = np.concatenate(list(map(np.arange, _first_unseen(genes), genes["stop"])))
                batches.append(GeneBatch(chromosome, genes, variants, first_new_variant))
                first_new_variant = max(first_new_variant, genes["stop"].max())
    return batches


def windows(genes: pd.DataFrame, genotypes: Genotypes, settings: MappingSettings) -> Iterator[tuple[str, pd.DataFrame]]:
    """Each genotyped chromosome's genes in order, with their windows' `first` and `stop` rows of the genotypes."""
    by_chromosome = dict(iter(genes.groupby("chromosome")))
    positions = genotypes.variants["pos"].to_numpy()
    left, right = ("tss", "tss") if settings.anchor == "tss" else ("start", "end")
    for chromosome, rows in genotypes.chromosomes.items():
        if (on_chromosome := by_chromosome.get(chromosome)) is not None:
            ascending = positions[rows.start : rows.stop]
            first = rows.start + np.searchsorted(ascending, on_chromosome[left] - settings.window)
            stop = rows.start + np.searchsorted(ascending, on_chromosome[right] + settings.window, side="right")
            yield chromosome, on_chromosome.assign(first=first, stop=stop).sort_values([left, "gene_id"])


def _divide(genes: pd.DataFrame, n_donors: int) -> Iterator[pd.DataFrame]:
    """A chromosome's genes, in consecutive groups of about equal size that keep within a batch's limits."""
    n_batches = ceil(len(genes) / MOST_GENES)
    if n_batches > 1:  # threads come in even numbers, and an odd batch would be mapped with the others idle
        n_batches += n_batches % 2
    most_genes = ceil(len(genes) / n_batches)
    while len(genes):
        next_genes = genes.iloc[:most_genes]
        stops = next_genes["stop"].to_numpy()
        n_variants = np.cumsum((stops - _first_unseen(next_genes)).clip(min=0))
        n_pairs = np.cumsum(stops - next_genes["first"].to_numpy())
        # However many the donors, a batch spans a few windows, or most of its work would be its neighbours' too.
        most_variants = max(MOST_GENOTYPES // n_donors, 3 * n_variants[0])
        n_genes = max(1, int(np.sum((n_variants <= most_variants) & (n_pairs <= MOST_PAIRS))))
        yield genes.iloc[:n_genes]
        genes = genes.iloc[n_genes:]


def _first_unseen(genes: pd.DataFrame) -> np.ndarray:
    """For genes in order: the first row of each window that is in no earlier gene's window."""
    end_of_earlier = np.maximum.accumulate(np.append(0, genes["stop"].to_numpy()[:-1]))
    return np.maximum(genes["first"].to_numpy(), end_of_earlier)
