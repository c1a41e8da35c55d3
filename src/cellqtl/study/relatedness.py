"""Kinship and sex from the study's own genotypes."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cellqtl.association.covariance import KinshipMatrix
from cellqtl.errors import InputError, examples
from cellqtl.genetics.descent import descent_matrix
from cellqtl.genetics.filters import filter_variants
from cellqtl.genetics.inheritance import is_autosome
from cellqtl.genetics.kinship import genotype_pcs, prune_by_ld, relationship_matrix, standardised
from cellqtl.genetics.sex import infer_males
from cellqtl.io.genotypes.dataset import Genotypes
from cellqtl.running.reuse import reused
from cellqtl.settings.limits import MOST_DONORS_IN_FULL_MATRIX, require_at_most
from cellqtl.settings.mapping import MappingSettings

if TYPE_CHECKING:
    from cellqtl.genetics.sparse_kinship import SparseKinship

logger = logging.getLogger(__name__)

_MIN_MAF = 0.05
_MIN_CALL_RATE = 0.95
# Thinning aims at this many common variants before pruning, and never reads more than the limit to find them.
_TARGET_COMMON = 60_000
_READ_LIMIT = 1_000_000
_VARIANTS_PER_BLOCK = 2048
_VARIANTS_SAMPLED = 4096
LEAST_DONORS_FOR_SPARSE = 400
"""With fewer donors a full matrix costs little, and axes of ancestry as covariates would cost power."""
_TARGET_COMMON_FOR_SPARSE, _LEAST_MARKERS_FOR_SPARSE, _VARIANTS_PER_BLOCK_FOR_SPARSE = 10_000, 500, 512
_WITHOUT_FULL_MATRIX = "--kinship auto needs none if the genotypes are genome-wide and the families are small."


@dataclass(frozen=True)
class Kinship:
    matrix: np.ndarray
    n_variants: int
    """The number of variants that the matrix was estimated from."""


@dataclass
class Relatedness:
    """The donors' kinship, genotype PCs and sex. Nothing is estimated until it is needed."""

    genotypes: Genotypes
    donors: list[str]
    """The study's donors, sorted."""
    columns: np.ndarray
    """The donors' columns in the genotypes."""
    table: pd.DataFrame | None
    """The matrix of a `--kinship` file."""
    settings: MappingSettings

    @cached_property
    def source(self) -> str:
        """Where the kinship comes from: `file`, `genotypes`, or `none` if donors are taken as unrelated."""
        if self.table is not None:
            return "file"
        if not self.settings.model_traits.is_mixed or self.settings.kinship == "none":
            return "none"
        if sum(map(is_autosome, self.genotypes.chromosomes)) < 2:
            problem = "the genotypes cover fewer than two autosomes, so it would absorb the tested variants"
        elif not self.sparse and self._standardised.n_variants < len(self.donors):
            problem = f"{self._standardised.n_variants} independent variants are too few for {len(self.donors)} donors"
        else:
            return "genotypes"
        logger.warning(
            "Kinship is not estimated: %s. Donors are taken as unrelated; if they are related or of mixed ancestry, "
            "give genome-wide genotypes or a --kinship file.",
            problem,
        )
        return "none"

    @cached_property
    def sparse(self) -> "SparseKinship | None":
        """The kinship as families and axes of ancestry, where `--kinship auto` takes that form."""
        settings = self.settings
        # First format: `auto` was always the full matrix.
        if settings.kinship != "auto" or settings.first_format or not settings.model_traits.is_mixed:
            return None
        if len(self.donors) < LEAST_DONORS_FOR_SPARSE or sum(map(is_autosome, self.genotypes.chromosomes)) < 2:
            return None
        key = "sparse kinship", settings.genotypes, settings.genotype_field, self.columns
        if (found := reused(lambda: estimate_sparse_kinship(self.genotypes, self.columns), key)) is None:
            logger.info(
                "Small families cannot describe these donors, or the variants are too few to find them. So the model "
                "needs a full kinship matrix, whose memory `cellqtl check --kinship full` estimates."
            )
        return found

    def kinship(self, donors: list[str]) -> "KinshipMatrix | None":
        """The covariance of these donors' effects, less their `ancestry`. None if they are independent."""
        if self.table is not None:
            return self.table.loc[donors, donors].to_numpy()
        if self.source == "none":
            return None
        if not self.sparse:
            return self._among(self._by_descent if self.settings.kinship == "ibd" else self._standardised, donors)
        rows = np.searchsorted(self.donors, donors)
        families, axes = self.sparse.families[rows][:, rows], self.sparse.axes[rows]
        if axes.size and len(donors) < LEAST_DONORS_FOR_SPARSE:
            return families.toarray() + (axes * self.sparse.along_axes) @ axes.T
        return families if families.nnz > len(donors) else None

    def ancestry(self, donors: list[str]) -> np.ndarray:
        """The axes of ancestry that these donors' model needs as covariates, as donors x axes."""
        if not self.sparse or len(donors) < LEAST_DONORS_FOR_SPARSE:
            return np.empty((len(donors), 0))
        return self.sparse.axes[np.searchsorted(self.donors, donors)]

    def is_male(self, donors: list[str]) -> np.ndarray | None:
        """For each of these donors, whether male. None if the genotypes lack X, or cannot tell."""
        return None if self._is_male is None else self._is_male[np.searchsorted(self.donors, donors)]

    @cached_property
    def _is_male(self) -> np.ndarray | None:
        if (rows := self.genotypes.chromosomes.get("X")) is None:
            return None
        dosages = self.genotypes.read(_evenly_spread(rows), self.columns)
        common = filter_variants(dosages.copy(), maf=_MIN_MAF, hwe=0, call_rate=0.5).kept
        positions = self.genotypes.variants["pos"]
        span = positions[rows.stop - 1].as_py() - positions[rows.start].as_py()
        is_male = infer_males(dosages[common], span=span, recorded=self.genotypes.recorded_males(self.columns))
        if is_male is None:
            logger.warning(
                "The genotypes have too little of X to tell the donors' sex, and do not record it. If some are male, "
                "give all of X or their sex in the genotype file: otherwise genes that differ by sex give false eQTLs."
            )
        else:
            logger.info("By the genotypes, %d of the %d donors are male.", is_male.sum(), len(is_male))
        return is_male

    def principal_components(self, donors: list[str], n_components: int) -> np.ndarray:
        """The leading genotype PCs of these donors, donors x components."""
        return genotype_pcs(self._among(self._standardised, donors), min(n_components, len(donors) - 1))

    @cached_property
    def _standardised(self) -> Kinship:
        return self._estimate(by_descent=False)

    @cached_property
    def _by_descent(self) -> Kinship:
        return self._estimate(by_descent=True)

    def _estimate(self, *, by_descent: bool) -> Kinship:
        key = "kinship", self.settings.genotypes, self.settings.genotype_field, self.columns, by_descent
        return reused(lambda: estimate_kinship(self.genotypes, self.columns, by_descent=by_descent), key)

    def _among(self, kinship: Kinship, donors: list[str]) -> np.ndarray:
        rows = np.searchsorted(self.donors, donors)
        return kinship.matrix[np.ix_(rows, rows)]


def estimate_kinship(genotypes: Genotypes, donors: np.ndarray, *, by_descent: bool = False) -> Kinship:
    """The relationship matrix of these donors, from common, well-called, LD-pruned variants across the autosomes.

    It is the standardised one or, with `by_descent`, the share of the genome that is identical by descent.
    """
    things = "donors whose kinship needs a full matrix"
    require_at_most(MOST_DONORS_IN_FULL_MATRIX, len(donors), things, _WITHOUT_FULL_MATRIX)
    n_used: list[int] = []

    def markers() -> Iterator[np.ndarray]:
        for block in _pruned_markers(genotypes, donors, _TARGET_COMMON, _VARIANTS_PER_BLOCK):
            n_used.append(len(block))
            yield block

    matrix = (descent_matrix if by_descent else relationship_matrix)(markers(), n_donors=len(donors))
    if sum(n_used) == 0:
        raise InputError(
            f"Kinship cannot be estimated: no variant on a numbered chromosome (there are: "
            f"{examples(genotypes.chromosomes)}) has MAF {_MIN_MAF} and call rate {_MIN_CALL_RATE} in these "
            f"{len(donors)} donors. Give a kinship file, or set kinship to none."
        )
    if np.isnan(matrix).any():
        n_unknown = np.isnan(matrix).sum(axis=1)
        raise _too_many_missing(genotypes, np.asarray(donors)[n_unknown == n_unknown.max()])
    return Kinship(matrix, sum(n_used))


def estimate_sparse_kinship(genotypes: Genotypes, donors: np.ndarray) -> "SparseKinship | None":
    """These donors' families and axes of ancestry. None if those cannot describe them, or the variants are too few."""
    from cellqtl.genetics.sparse_kinship import sparse_kinship  # small studies need not wait for its libraries

    blocks = _pruned_markers(genotypes, donors, _TARGET_COMMON_FOR_SPARSE, _VARIANTS_PER_BLOCK_FOR_SPARSE)
    markers = np.concatenate([standardised(block)[0].astype(np.float32) for block in blocks])
    if len(markers) < _LEAST_MARKERS_FOR_SPARSE:
        return None
    if not (is_called := markers.any(axis=0)).all():
        raise _too_many_missing(genotypes, donors[~is_called])
    return sparse_kinship(markers)


def _too_many_missing(genotypes: Genotypes, donors: np.ndarray) -> InputError:
    names = [genotypes.donors[donor] for donor in donors]
    return InputError(f"Kinship cannot be estimated: too many calls are missing for {examples(names)}. Drop them.")


def _pruned_markers(genotypes: Genotypes, donors: np.ndarray, n_common: int, block_size: int) -> Iterator[np.ndarray]:
    """In blocks, the dosages that pruning leaves of about `n_common` common variants across the autosomes."""
    autosomes = [rows for key, rows in genotypes.chromosomes.items() if is_autosome(key)]
    stride = _stride(genotypes, donors, autosomes, n_common)
    for rows in autosomes:
        candidates = _every(stride, rows)
        for start in range(0, len(candidates), block_size):
            dosages = _read_common(genotypes, candidates[start : start + block_size], donors)
            yield dosages[prune_by_ld(dosages)]


def sample_variants(genotypes: Genotypes, donors: np.ndarray) -> np.ndarray:
    """Dosages of common variants, evenly spread over the genome, with missing calls replaced by the mean."""
    dosages = genotypes.read(_evenly_spread(range(len(genotypes.variants))), donors)
    return filter_variants(dosages, maf=_MIN_MAF, hwe=0, call_rate=0.5).dosages


def _stride(genotypes: Genotypes, donors: np.ndarray, autosomes: list[range], n_wanted: int) -> float:
    """One in how many variants is read. Sequencing finds mostly rare ones, so a pilot measures the common share."""
    n_variants = sum(map(len, autosomes))
    if n_variants <= n_wanted:
        return 1.0
    pilot = np.concatenate([_every(max(1.0, n_variants / _VARIANTS_PER_BLOCK), rows) for rows in autosomes])
    n_common = n_variants * len(_read_common(genotypes, pilot, donors)) / len(pilot)
    return max(1.0, n_common / n_wanted, n_variants / _READ_LIMIT)


def _evenly_spread(rows: range) -> np.ndarray:
    """A few thousand of these rows, or all if there are no more."""
    return _every(max(1.0, len(rows) / _VARIANTS_SAMPLED), rows)


def _every(stride: float, rows: range) -> np.ndarray:
    """Every `stride`-th of these rows. The stride need not be a whole number."""
    offsets = np.arange(np.ceil(len(rows) / stride)) * stride
    return rows.start + offsets.astype(np.int64).clip(max=len(rows) - 1)


def _read_common(genotypes: Genotypes, rows: np.ndarray, donors: np.ndarray) -> np.ndarray:
    """The dosages of the common, well-called variants among these rows. Missing calls stay missing.

    There is no HWE filter, which would remove the markers of ancestry.
    """
    dosages = genotypes.read(rows, donors)
    return dosages[filter_variants(dosages.copy(), maf=_MIN_MAF, hwe=0, call_rate=_MIN_CALL_RATE).kept]
