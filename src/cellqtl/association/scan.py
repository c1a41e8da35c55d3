"""Every variant of a gene's window against that gene's null model."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import special

from cellqtl.association.modes import Modes
from cellqtl.association.null_model import NullModel
from cellqtl.association.region import RegionGenotypes
from cellqtl.precision import SMALLEST_P

_LARGEST_Z, _Z_STEP = 37.25, 2.0**-10
LEAST_INDEPENDENT = 1e-4
"""A variant is not tested if the covariates leave less than this share of its variance."""


@dataclass(frozen=True)
class Scan:
    """One gene's tests, for the variants that the covariates do not explain."""

    variants: np.ndarray
    """Positions in the region, ascending."""
    beta: np.ndarray
    se: np.ndarray
    p_nominal: np.ndarray
    explained: np.ndarray
    """The sum of squares that the variant explains, (g' r)^2 / g' Pd g."""


def scan_genes(
    region: RegionGenotypes, models: Sequence[NullModel], windows: Sequence[range], *, likelihood_ratio: bool
) -> Iterator[Scan]:
    """Test each gene's window of variants, none of them empty, with its variance components held fixed."""
    for model, window, (own_rows, total, products) in zip(
        models, windows, _products(region, models, windows), strict=True
    ):
        score, loadings = products[:, -1], products[:, :-1]
        information = total - np.einsum("ij,ij->i", loadings, loadings)
        information[information <= LEAST_INDEPENDENT * total] = np.nan
        beta = score / information
        explained = beta * score
        degrees_of_freedom = _degrees_of_freedom(model, likelihood_ratio=likelihood_ratio)
        se = np.sqrt(unexplained(model, explained) / (degrees_of_freedom * information))
        p_nominal = nominal_p(model, explained, likelihood_ratio=likelihood_ratio)

        row = region.row_of_variant[window.start : window.stop] - own_rows.start
        testable = np.flatnonzero(np.isfinite(information[row]))
        variants, row = window.start + testable, row[testable]
        yield Scan(variants, beta[row] * region.sign[variants], se[row], p_nominal[row], explained[row])


def scan_nested(
    region: RegionGenotypes, models: Sequence[NullModel], windows: Sequence[range], n_covariates: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each gene: the sums of squares that distinct genotypes explain under each number of leading covariates
    (0 where they are not tested), and which of those rows each variant of the window has."""
    for model, window, (own_rows, total, products) in zip(
        models, windows, _products(region, models, windows), strict=True
    ):
        kept, to_scores = model.nested(n_covariates)
        information = total[:, None] - np.square(products) @ kept
        information[information <= LEAST_INDEPENDENT * total[:, None]] = np.inf
        yield (
            np.square(products @ to_scores) / information,
            region.row_of_variant[window.start : window.stop] - own_rows.start,
        )


def _products(
    region: RegionGenotypes, models: Sequence[NullModel], windows: Sequence[range]
) -> Iterator[tuple[range, np.ndarray, np.ndarray]]:
    """Each gene's rows of the region, their g' Z' V^-1 Z g, and their products with the model's table."""
    rows = [region.rows_of(window) for window in windows]
    tables = (model.table - model.table.mean(axis=0) for model in models)
    return zip(rows, _weighted_squares(region, models, rows), region.products(tables, rows), strict=True)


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
    """Of the t test, or of the chi-square test if there are no degrees of freedom."""
    z = np.arange(_LARGEST_Z / _Z_STEP + 2) * _Z_STEP
    if degrees_of_freedom is None:
        return special.erfcx(z / np.sqrt(2))
    t = np.sqrt(degrees_of_freedom * np.expm1(z**2 / degrees_of_freedom))
    return 2 * special.stdtr(degrees_of_freedom, -t) * np.exp(z**2 / 2)


def _degrees_of_freedom(model: NullModel, *, likelihood_ratio: bool) -> int:
    n_samples, n_covariates = model.basis.design.covariates.shape
    return n_samples if likelihood_ratio else n_samples - n_covariates - 1


def unexplained(model: NullModel, explained: np.ndarray) -> np.ndarray:
    return np.maximum(model.residual_sum_of_squares - explained, 1e-12 * model.residual_sum_of_squares)


def _weighted_squares(region: RegionGenotypes, models: Sequence[NullModel], rows: Sequence[range]) -> list[np.ndarray]:
    """g' Z' V^-1 Z g of each gene's rows of centred genotypes. Genes that chose one basis share its rotation."""
    genes_of_basis: dict[Modes | None, list[int]] = defaultdict(list)
    for gene, model in enumerate(models):
        genes_of_basis[model.basis.modes if model.ratio else None].append(gene)
    totals = [np.empty(len(own)) for own in rows]
    for modes, genes in genes_of_basis.items():
        if modes is None:
            weights = np.stack([models[gene].weights * models[gene].basis.donor_precision for gene in genes])
        else:
            weights = np.stack([models[gene].weights for gene in genes], dtype=np.float32)
        for block, sharing in region.shared_blocks([rows[gene] for gene in genes]):
            rotated = region.centred(block) if modes is None else region.product(modes.genotype_rotation(), block)
            sums = weights[sharing] @ np.square(rotated, out=rotated)[:, : weights.shape[1]].T
            for place, own_sums in zip(sharing, sums, strict=True):
                gene = genes[place]
                totals[gene][block.start - rows[gene].start : block.stop - rows[gene].start] = own_sums
    return totals
