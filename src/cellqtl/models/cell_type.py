"""A cell type at each stage on its way to being mapped. Each stage has a type, which adds to the one before.

`JoinedCellType` has the samples and genes. `prepare_cell_type` makes it a `PreparedCellType`, with phenotypes and fixed
effects, unless it cannot be mapped. `with_model` makes that a `CellType`, whose genes can be tested.
"""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from cellqtl.association.covariance import Design
from cellqtl.association.structure import GenotypeCovariance
from cellqtl.models.gene_models import GeneModels
from cellqtl.results.record import CellTypeRecord
from cellqtl.study.fixed_effects import FixedEffects


@dataclass
class JoinedCellType:
    """A cell type's samples and genes, joined with the other inputs. One that cannot be mapped gets no further."""

    name: str
    genes: pd.DataFrame
    """The study's genes, sorted by position. Those to be tested have an empty `status`."""
    samples: pd.DataFrame
    """The samples that every input has, sorted by donor. The index gives their columns in the expression."""
    donors: list[str]
    record: CellTypeRecord
    """What was used and what was left out, for `run.json`."""
    frequency_donors: list[str] | None = field(default=None, kw_only=True)
    """Only when a run of the first folder format is reopened: the donors whose alleles give the frequencies."""

    def mark(self, genes: pd.Series | np.ndarray | bool, status: str) -> None:
        """Give a status to the genes where the mask `genes` is true, unless they already have one."""
        self.genes.loc[(self.genes["status"] == "") & genes, "status"] = status

    def mark_rows(self, rows: np.ndarray, status: str) -> None:
        """As `mark`, with a mask over the rows of the phenotypes."""
        self.mark(self.genes["row"].isin(np.flatnonzero(rows)), status)


@dataclass
class PreparedCellType(JoinedCellType):
    """A cell type that can be mapped, before its number of factors is chosen."""

    phenotypes: np.ndarray
    """Transformed expression, genes x samples. The column `row` of `genes` gives each gene's row here, or -1.

    Models of cells or of counts use it only for the factors and for the check of sample swaps.
    """
    fixed_effects: FixedEffects
    gene_models: GeneModels
    """Fits each gene's null model, as `--model` asks."""
    slopes: np.ndarray
    """For each row of `phenotypes`: how much the model's response rises with the log of the gene's expression.

    They put the cell types' effects on one scale. A study without cell types has none.
    """

    def tested_rows(self) -> np.ndarray:
        """The rows of `phenotypes` of the genes that are to be tested."""
        return self.genes["row"][self.genes["status"] == ""].to_numpy()


@dataclass
class CellTypeWithDesign(JoinedCellType):
    """All that is needed to read and permute a cell type's genotypes. One stands for all cell types together."""

    design: Design
    """The fixed and random effects that all genes share."""
    genotype_covariance: GenotypeCovariance
    """How the donors' genotypes covary, by ancestry and kinship."""


@dataclass
class CellType(PreparedCellType, CellTypeWithDesign):
    """A cell type with its model, ready to be mapped."""

    @property
    def covariates(self) -> np.ndarray:
        """Samples x (intercept, known covariates, chosen factors), orthonormal. A correlation's `design` lacks them."""
        return self.fixed_effects.with_factors(self.record["n_factors"])

    def adjusted_expression(self, rows: np.ndarray) -> np.ndarray:
        """Genes x donors: each donor's mean phenotype after the covariates and factors, in standard deviations.

        `rows` are the genes' rows of `phenotypes`.
        """
        covariates, donor_of_sample = self.covariates, self.design.donor_of_sample
        residuals = self.phenotypes[rows]
        residuals -= (residuals @ covariates) @ covariates.T
        first_samples = np.searchsorted(donor_of_sample, np.arange(len(self.donors)))
        means = np.add.reduceat(residuals, first_samples, axis=1) / np.bincount(donor_of_sample)
        means -= means.mean(axis=1, keepdims=True)
        sds = means.std(axis=1, keepdims=True)
        return means / np.where(sds > 0, sds, 1)
