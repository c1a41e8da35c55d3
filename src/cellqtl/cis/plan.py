"""Cuts a cell type's genes into gene batches. The cuts depend on the inputs alone, never on threads."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cellqtl.io.genotypes import Genotypes
from cellqtl.models.cell_type import JoinedCellType
from cellqtl.settings.mapping import MappingSettings
from cellqtl.study.only_genes import NOT_SELECTED

MOST_GENES = 80
MOST_GENOTYPES = 32_000_000
MOST_PAIRS = 2_000_000


@dataclass(frozen=True)
class GeneBatch:
    """Neighbouring genes of one chromosome."""

    chromosome: str
    genes: pd.DataFrame
    """Rows of the cell type's genes. A gene's window is the variants from `first` up to `stop`."""
    variants: np.ndarray
    """The rows of the genotypes in any of the windows."""
    first_new_variant: int
    """Variants before this row are also an earlier gene batch's, and counted there."""


def plan_batches(cell_type: JoinedCellType, genotypes: Genotypes, settings: MappingSettings) -> list[GeneBatch]:
    """Genes on a chromosome without genotypes get their status here.

    A gene keeps the neighbours that `--only-genes` leaves out, since rounding depends on which are fitted together.
    """
    cell_type.mark(~cell_type.genes["chromosome"].isin(list(genotypes.chromosomes)), "no_genotypes")
    batches = []
    usable = cell_type.genes[cell_type.genes["status"].isin(["", NOT_SELECTED])]
    for chromosome, genes in windows(usable, genotypes, settings):
        seen = 0
        for members in _cut(genes["first"].to_numpy(), genes["stop"].to_numpy(), len(cell_type.donors)):
            part = genes.iloc[members]
            if (part["status"] == NOT_SELECTED).all():
                continue
            batches.append(GeneBatch(chromosome, part, _union(part["first"].to_numpy(), part["stop"].to_numpy()), seen))
            seen = max(seen, part["stop"].max())
    return batches


def windows(genes: pd.DataFrame, genotypes: Genotypes, settings: MappingSettings) -> Iterator[tuple[str, pd.DataFrame]]:
    """Each genotyped chromosome's genes in order, with their windows' `first` and `stop` rows of the genotypes."""
    by_chromosome = dict(iter(genes.groupby("chromosome")))
    positions = genotypes.variants["pos"].to_numpy()
    left, right = ("tss", "tss") if settings.anchor == "tss" else ("start", "end")
    for chromosome, rows in genotypes.chromosomes.items():
        if (own := by_chromosome.get(chromosome)) is not None:
            first = np.searchsorted(positions[rows.start : rows.stop], own[left] - settings.window)
            stop = np.searchsorted(positions[rows.start : rows.stop], own[right] + settings.window, side="right")
            yield (
                chromosome,
                own.assign(first=rows.start + first, stop=rows.start + stop).sort_values([left, "gene_id"]),
            )


def _cut(firsts: np.ndarray, stops: np.ndarray, n_donors: int) -> list[slice]:
    """Runs of genes, about equal in number, whose genotypes and pairs fit in a bounded memory."""
    n_runs = -(-len(firsts) // MOST_GENES)
    if n_runs > 1:  # threads come in even numbers, and an odd run would be mapped with the others idle
        n_runs += n_runs % 2
    most_genes = -(-len(firsts) // n_runs)
    cuts: list[slice] = []
    start = 0
    while start < len(firsts):
        first, stop = firsts[start : start + most_genes], stops[start : start + most_genes]
        n_variants = np.cumsum(stop.clip(_first_unseen(first, stop)) - _first_unseen(first, stop))
        # However many the donors, a gene batch spans a few windows, or most of its work would be its neighbours' too.
        fits = n_variants <= max(MOST_GENOTYPES // n_donors, 3 * n_variants[0])
        n_genes = max(1, int(np.count_nonzero(fits & (np.cumsum(stop - first) <= MOST_PAIRS))))
        cuts.append(slice(start, start + n_genes))
        start += n_genes
    return cuts


def _first_unseen(firsts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Where each window's variants begin that no earlier one has. `firsts` ascend."""
    return np.maximum(firsts, np.maximum.accumulate(np.append(0, stops[:-1])))


def _union(firsts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    return np.concatenate([np.arange(*bounds) for bounds in zip(_first_unseen(firsts, stops), stops, strict=True)])
