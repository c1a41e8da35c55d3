"""Tests every variant of a gene's cis window against that gene's null model."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import special

from cellqtl.association.low_rank import LowRankWeights
from cellqtl.association.null_model import NullModel
from cellqtl.association.region import RegionGenotypes
from cellqtl.precision import SMALLEST_P

_LARGEST_Z, _Z_STEP = 37.25, 2.0**-10
"""The grid on which tail probabilities are tabulated. Beyond it they underflow."""
LEAST_INDEPENDENT = 1e-4
"""A variant is not tested if the covariates leave less than this share of its variance."""


@dataclass(frozen=True)
class Scan:
    """One gene's nominal tests, with an element for each variant that the covariates do not explain."""

    variants: np.ndarray
    """The variants' numbers in the region, ascending."""
    beta: np.ndarray
    """The effect of one copy of the allele that the given dosages count."""
    se: np.ndarray
    p_nominal: np.ndarray
    explained: np.ndarray
    """The sum of squares that the variant explains, (g' r)^2 / g' Pd g."""


def scan_genes(
    region: RegionGenotypes, models: Sequence[NullModel], windows: Sequence[range], *, likelihood_ratio: bool
) -> Iterator[Scan]:
    """Test b = 0 in y ~ N(X a + Z g b, s2 V) for each gene and each variant g of its window, with the null model's V.

    This is generalised least squares: b = g' r / g' Pd g, with the donor scores r and the projection Pd of `NullModel`.

    Parameters
    ----------
    region
        The genotypes, variants x donors.
    models
        Each gene's null model.
    windows
        Each gene's variants in the region. No window is empty.
    likelihood_ratio
        Compare the likelihood ratio with a chi-square distribution, in place of the t test.

    Yields
    ------
    Each gene's tests, in the order of `models`.
    """
    for window, (model, row, total, products) in zip(windows, _products(region, models, windows), strict=True):
        score, loadings = products[:, -1], products[:, :-1]
        information = total - np.einsum("ij,ij->i", loadings, loadings)
        information[information <= LEAST_INDEPENDENT * total] = np.nan
        beta = score / information
        explained = beta * score
        degrees_of_freedom = _degrees_of_freedom(model, likelihood_ratio=likelihood_ratio)
        se = np.sqrt(unexplained(model, explained) / (degrees_of_freedom * information))
        p_nominal = nominal_p(model, explained, likelihood_ratio=likelihood_ratio)

        testable = np.flatnonzero(np.isfinite(information[row]))
        variants, row = window.start + testable, row[testable]
        yield Scan(variants, beta[row] * region.sign[variants], se[row], p_nominal[row], explained[row])


def scan_nested(
    region: RegionGenotypes, models: Sequence[NullModel], windows: Sequence[range], n_covariates: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Scan each gene with several numbers of leading covariates at once, all at its null model's V.

    Parameters
    ----------
    region, models, windows
        As in `scan_genes`.
    n_covariates : (counts,)
        The numbers of covariates to keep.

    Yields
    ------
    explained : (rows, counts)
        The sum of squares that each distinct genotype vector explains; 0 where it cannot be tested.
    row_of_variant : (variants of the window,)
    """
    for model, row_of_variant, total, products in _products(region, models, windows):
        kept, to_scores = model.nested(n_covariates)
        information = total[:, None] - np.square(products) @ kept
        information[information <= LEAST_INDEPENDENT * total[:, None]] = np.inf
        yield np.square(products @ to_scores) / information, row_of_variant


def _products(
    region: RegionGenotypes, models: Sequence[NullModel], windows: Sequence[range]
) -> Iterator[tuple[NullModel, np.ndarray, np.ndarray, np.ndarray]]:
    """For each gene: its model, the row of each variant of its window, and each row's g' Z' V^-1 Z g and g' table."""
    rows = [region.rows_of(window) for window in windows]
    tables = (model.table - model.table.mean(axis=0) for model in models)
    row_of_variant = (
        region.row_of_variant[window.start : window.stop] - gene_rows.start
        for window, gene_rows in zip(windows, rows, strict=True)
    )
    totals = _weighted_squares(region, models, rows)
    return zip(models, row_of_variant, totals, region.products(tables, rows), strict=True)


def nominal_p(model: NullModel, explained: np.ndarray, *, likelihood_ratio: bool) -> np.ndarray:
    """The p-values of variants that explain these sums of squares."""
    degrees_of_freedom = _degrees_of_freedom(model, likelihood_ratio=likelihood_ratio)
    z2 = degrees_of_freedom * np.log1p(explained / unexplained(model, explained))
    # p is exp(-z^2 / 2) times a slowly varying factor. A table of that is good to 7 digits, and ten times as fast.
    factors = _tail_factors(None if likelihood_ratio else degrees_of_freedom)
    position = np.sqrt(np.fmin(z2, _LARGEST_Z**2)) / _Z_STEP
    below = position.astype(np.intp)
    factor = factors[below] + (position - below) * (factors[below + 1] - factors[below])
    return np.clip(factor * np.exp(-z2 / 2), SMALLEST_P, 1)


@lru_cache(maxsize=4)
def _tail_factors(degrees_of_freedom: int | None) -> np.ndarray:
    """p / exp(-z^2 / 2) on the grid of z, for the t test, or with `None` for the chi-square test."""
    z = np.arange(_LARGEST_Z / _Z_STEP + 2) * _Z_STEP
    if degrees_of_freedom is None:
        return special.erfcx(z / np.sqrt(2))
    t = np.sqrt(degrees_of_freedom * np.expm1(z**2 / degrees_of_freedom))
    return 2 * special.stdtr(degrees_of_freedom, -t) * np.exp(z**2 / 2)


def _degrees_of_freedom(model: NullModel, *, likelihood_ratio: bool) -> int:
    return len(model.basis.design.covariates) if likelihood_ratio else model.residual_degrees_of_freedom - 1


def unexplained(model: NullModel, explained: np.ndarray) -> np.ndarray:
    """The residual sums of squares with these variants in the model, kept above 0."""
    return np.maximum(model.residual_sum_of_squares - explained, 1e-12 * model.residual_sum_of_squares)


def _weighted_squares(region: RegionGenotypes, models: Sequence[NullModel], rows: Sequence[range]) -> list[np.ndarray]:
    """g' Z' V^-1 Z g of each gene's rows of centred genotypes. Genes that chose one basis share its rotation."""
    genes_of_basis: dict[LowRankWeights | None, list[int]] = defaultdict(list)
    for gene, model in enumerate(models):
        # Without a full kinship's part in V, the genotypes need no rotation.
        genes_of_basis[model.basis.low_rank if model.ratio else None].append(gene)
    totals = [np.empty(len(gene_rows)) for gene_rows in rows]
    for low_rank, genes in genes_of_basis.items():
        relatives = models[genes[0]].basis.relatives
        if low_rank is None:
            weights = np.stack([models[gene].basis.entries(models[gene].weights) for gene in genes])
            weights[:, region.dosages.n_donors :] *= 2  # a pair has an entry on each side of the diagonal
        else:
            weights = np.stack([models[gene].weights for gene in genes], dtype=np.float32)
        for block, sharing in region.shared_blocks([rows[gene] for gene in genes]):
            if low_rank is None:
                sums = region.quadratic_forms(block, relatives, weights[sharing])
            else:
                rotated = region.product(low_rank.genotype_rotation(), block)
                sums = weights[sharing] @ np.square(rotated, out=rotated)[:, : weights.shape[1]].T
            for place, gene_sums in zip(sharing, sums, strict=True):
                gene = genes[place]
                totals[gene][block.start - rows[gene].start : block.stop - rows[gene].start] = gene_sums
    return totals
