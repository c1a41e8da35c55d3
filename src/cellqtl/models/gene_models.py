"""The interface that every value of `--model` implements.

To add a model, give it a row of traits in `settings/models.py`, a module here with a subclass of `GeneModels`, and an
entry in `prepare.IMPLEMENTATIONS`.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from cellqtl.association.covariance import Basis, Design
from cellqtl.association.fold_change import slopes_on_log_expression
from cellqtl.association.null_model import NullModel
from cellqtl.association.region import RegionGenotypes
from cellqtl.association.scan import Scan
from cellqtl.association.structure import GenotypeCovariance
from cellqtl.samples.expression import Expression
from cellqtl.settings.mapping import MappingSettings


@dataclass(frozen=True)
class ModelInput:
    """What a cell type's gene models are built from."""

    expression: Expression
    genes: np.ndarray
    """The numbers, in `expression`, of the genes that passed the filters."""
    samples: np.ndarray
    """The numbers, in `expression`, of the samples that every input has."""
    phenotypes: np.ndarray
    """The transformed expression, `genes` x `samples`."""
    settings: MappingSettings


@dataclass(frozen=True)
class SharedEffects:
    """What the models of all of a cell type's genes share, once its number of factors is chosen."""

    design: Design
    genotype_covariance: GenotypeCovariance
    tested_rows: np.ndarray
    """The rows of the phenotypes that are to be tested."""


@dataclass(frozen=True)
class GeneModels(ABC):
    """Fits the null models of one cell type's genes: the models of their expression without a variant."""

    responses: np.ndarray
    """What is fitted, genes x samples, with the rows of the cell type's phenotypes. A row of zeros is not tested."""
    donor_level: bool = False
    """Whether nominal tests take their scale from the variation between donors, and not from that between samples."""
    nominal_note: ClassVar[str | None] = None
    """A warning about the nominal tests, which also goes into the record."""

    @classmethod
    @abstractmethod
    def build(cls, data: ModelInput) -> Self:
        """Take from the expression what this model fits."""

    def slopes(self, counts: np.ndarray, library_sizes: np.ndarray) -> np.ndarray:
        """How much each response rises with the log of its gene's expression, given the counts (genes x samples)."""
        return slopes_on_log_expression(self.responses, counts, library_sizes)

    def adapt(self, shared: SharedEffects) -> tuple[Self, SharedEffects]:
        """These models and the shared effects, changed wherever this model differs from a linear one."""
        return self, shared

    @abstractmethod
    def fit(self, bases: Sequence[Basis], rows: np.ndarray) -> list[NullModel]:
        """The null model of each of these rows of `responses`. `bases` are those of the cell type's design."""

    def reported(self, row: int, scan: Scan, region: RegionGenotypes, wanted: np.ndarray | slice) -> Scan | None:
        """A gene's effects and nominal tests as they are reported, or None if those of `scan` are.

        Only the `wanted` variants of the scan need to have values.
        """
        return None
