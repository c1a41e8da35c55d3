"""One cell type's expression in its samples, whether it was aggregated from cells or given as a table."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from cellqtl.expression.gene_counts import GeneCounts
from cellqtl.expression.tmm import log_cpm, tmm_factors

ValuesOfGenes = Callable[[np.ndarray], np.ndarray]
"""Gives values, genes x samples, for the genes with these numbers or under this mask.

They are made afresh each time, so that only the cell type in use takes memory.
"""


@dataclass(frozen=True, eq=False, kw_only=True)
class Expression:
    """One cell type's phenotypes, from cells or from a table."""

    cell_type: str
    samples: pd.DataFrame
    """`sample`, its donor, and any `run`, `condition`, `n_cells` and `n_reads`. In a `Study`, the donor is `label`."""
    gene_status: np.ndarray
    """For each gene: empty if it passes the filters, or else the reason why not."""
    values_of: ValuesOfGenes
    """The normalised expression of any genes, filtered ones too, before `--transform`."""
    abundances_of: ValuesOfGenes
    """The expression on the scale that the factors' recipes expect, where 0 means that a gene was not seen."""
    covariates: pd.DataFrame
    """The covariates that came with the expression, with a row for each row of `samples`."""
    removed: dict[str, int]
    """What each filter took. Keys start with `cells_`, `samples_` or `genes_`, and nothing is counted twice."""
    cell_factors: Callable[[list[str], int], np.ndarray] | None = None
    """Given samples' names and a number of factors, learns LDVAE factors on the cells and averages them by sample."""
    counts: np.ndarray | None = None
    """Summed counts, genes x samples, where they are known."""
    scatter_of: ValuesOfGenes | None = None
    """For a model of normalised cells: the cells' sums of squares about their samples' means."""
    cell_counts: GeneCounts | None = None
    """For a model of cells' counts: those counts."""
    sample_of_cell: Callable[[], np.ndarray] | None = None
    """If the samples are made of cells: gives the row of `samples` for each of the study's cells, or -1."""
    known_tmm_factors: np.ndarray | None = None
    """Those of `counts`, if the phenotypes needed them."""

    @cached_property
    def effective_sizes(self) -> np.ndarray:
        """Each sample's sum of `counts`, times its TMM factor."""
        assert self.counts is not None
        factors = tmm_factors(self.counts) if self.known_tmm_factors is None else self.known_tmm_factors
        return self.counts.sum(axis=0) * factors


def summed_phenotype(counts: np.ndarray, effective_sizes: np.ndarray) -> ValuesOfGenes:
    """The log-CPM of `counts` (genes x samples), given each sample's reads times its TMM factor."""
    return lambda genes: log_cpm(counts[genes], effective_sizes)


def counts_per_cell(counts: np.ndarray, samples: pd.DataFrame, genes: np.ndarray) -> np.ndarray:
    """These genes' summed counts, scaled to the reads of an average cell or, if cells are unknown, sample."""
    depth = samples["n_reads"].sum() / (samples["n_cells"].sum() if "n_cells" in samples else len(samples))
    return counts[genes] / samples["n_reads"].to_numpy() * depth
