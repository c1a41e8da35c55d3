"""SuSiE under a gene's mixed model.

Whitening by V and projecting out the covariates leaves N - C independent observations. Their sums of squares and
products are G Pd G', G r and y' P y, so the whitened genotypes are never formed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from cellqtl.association.covariance import Basis, has_variance_components
from cellqtl.association.null_model import NullModel, fit_null_models
from cellqtl.association.region import RegionGenotypes
from cellqtl.association.scan import Scan, scan_genes
from cellqtl.association.simd import tiled
from cellqtl.association.susie import Fit, Regression, credible_sets, fit_susie
from cellqtl.jit import kernel


@dataclass(frozen=True)
class FineMap:
    """One gene's fine-mapping. The variants are those of its scan."""

    pip: np.ndarray
    """Each variant's posterior inclusion probability."""
    log_bf: np.ndarray
    """Credible sets x variants: the log Bayes factor of each variant as the set's causal one."""
    in_set: np.ndarray
    """Credible sets x variants: whether the variant is in the set."""
    purity: np.ndarray
    """Each credible set's purity, as `credible_sets` gives it."""
    converged: bool


class _Columns:
    """The columns of SuSiE's regression: the distinct genotype vectors G among some variants of a region."""

    def __init__(self, region: RegionGenotypes, variants: np.ndarray) -> None:
        self.region, self.window = region, range(variants[0], variants[-1] + 1)
        self.rows, first, self.of_variant, self.copies = np.unique(
            region.row_of_variant[variants], return_index=True, return_inverse=True, return_counts=True
        )
        self.variants = variants[first]
        self.dosages = region.dosages[self.variants]

    def times(self, by_donor: np.ndarray) -> np.ndarray:
        """G times a vector with a value per donor."""
        rows = self.region.rows_of(self.window)
        return self.region.product(tiled(by_donor[:, None], np.float64), rows)[self.rows - rows.start, 0]


@kernel
def _combine(dosages: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """G' times a vector. It skips negligible coefficients, which is most of them once an effect is well placed.

    Parameters
    ----------
    dosages : (columns, donors)
    coefficients : (columns,)

    Returns
    -------
    (donors,)
    """
    total, negligible = np.zeros(dosages.shape[1]), 1e-12 * np.abs(coefficients).max()
    for column in range(len(dosages)):
        coefficient, row = coefficients[column], dosages[column]
        if abs(coefficient) > negligible:
            for donor in range(len(total)):
                total[donor] += coefficient * row[donor]
    return total


def supported_share(scan: Scan, supported: Scan) -> float:
    """The share of the observations that SuSiE may count, from 0 to 1.

    SuSiE's likelihood is normal, which would make a sparse gene's sets too small. The share starts from how much of the
    strongest t test's z^2 the donors support. Telling variants apart rests on fewer donors still, so that is squared.

    Parameters
    ----------
    scan, supported
        A gene's tests before and after `supported_scan`.
    """
    strongest = np.argmin(scan.p_nominal)
    supported_z, t_test_z = special.ndtri(np.array([supported.p_nominal[strongest], scan.p_nominal[strongest]]) / 2)
    share_of_z2 = (supported_z / t_test_z) ** 2 if supported_z != t_test_z else 1.0
    return float(share_of_z2**2)


class Gene(NamedTuple):
    """What a gene is fine-mapped from."""

    phenotype: np.ndarray
    model: NullModel
    scan: Scan
    """The null model's t tests."""
    support: float = 1.0
    """From `supported_share`."""


def fine_map(
    region: RegionGenotypes,
    bases: Sequence[Basis],
    genes: Sequence[Gene],
    *,
    n_effects: int,
    coverage: float,
    min_purity: float,
) -> list[FineMap]:
    """Fit the sum of single effects to each gene's cis window, and find its credible sets.

    Parameters
    ----------
    region
        The genotypes, variants x donors.
    bases
        The cell type's covariances. V is chosen again among them once the eQTLs are known, for all genes at once.
    n_effects
        The most causal variants.
    coverage, min_purity
        The posterior probability and the purity that a credible set must reach.

    Returns
    -------
    Each gene's inclusion probabilities and credible sets. A fit that did not converge has no sets.

    References
    ----------
    Wang, Sarkar, Carbonetto and Stephens (2020).
    """
    maps, effects, windows, without_eqtls = {}, {}, [], []
    for number, gene in enumerate(genes):
        columns = _Columns(region, gene.scan.variants)
        data = _regression(columns, gene.model, gene.scan, gene.support)
        fit = fit_susie(data, n_effects)
        if len(fit.alpha) and has_variance_components(bases):
            # The null model takes the eQTLs for a donor effect, which would blur the sets and hide weaker signals.
            genetic = _combine(columns.dosages, fit.coefficients)
            without_eqtls.append(gene.phenotype - genetic[gene.model.basis.design.donor_of_sample])
            windows.append(columns.window)
            effects[number] = fit.coefficients
        else:
            maps[number] = _with_sets(columns, data, fit, coverage, min_purity)
    if effects:
        models = fit_null_models(bases, np.array(without_eqtls), restricted=True)
        scans = scan_genes(region, models, windows, likelihood_ratio=False)
        for (number, coefficients), model, scan in zip(effects.items(), models, scans, strict=True):
            columns = _Columns(region, genes[number].scan.variants)  # again, since all genes' would be large
            data = _regression(columns, model, scan, genes[number].support)
            # Keep that model's V, and add the eQTLs back to the phenotype.
            fitted_products = data.times(coefficients)
            yy = data.yy + coefficients @ (2 * data.xy + fitted_products)
            data = replace(data, xy=data.xy + fitted_products, yy=yy)
            maps[number] = _with_sets(columns, data, fit_susie(data, n_effects), coverage, min_purity)
    return [maps[number] for number in range(len(genes))]


def _with_sets(columns: _Columns, data: Regression, fit: Fit, coverage: float, min_purity: float) -> FineMap:
    sets = credible_sets(data, fit, coverage=coverage, min_purity=min_purity) if fit.converged else []
    in_set = np.zeros((len(sets), len(columns.rows)), bool)
    for row, credible_set in zip(in_set, sets, strict=True):
        row[credible_set.columns] = True
    log_bf, column = fit.log_bf[[credible_set.effect for credible_set in sets]], columns.of_variant
    purity = np.array([credible_set.purity for credible_set in sets])
    return FineMap(fit.pip[column], log_bf[:, column], in_set[:, column], purity, fit.converged)


def _regression(columns: _Columns, model: NullModel, scan: Scan, support: float) -> Regression:
    """The sums of squares and products that SuSiE needs, under this model's V and covariates."""
    dosages, n = columns.dosages, model.residual_degrees_of_freedom

    def times(coefficients: np.ndarray) -> np.ndarray:
        return columns.times(model.times_projection(_combine(dosages, coefficients)[:, None])[:, 0])

    def gram(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        return (dosages[others] @ model.times_projection(dosages[rows].T.astype(np.float64))).T

    # A t test's estimate and error give back g' Pd g. A variant that this model cannot test gets no evidence.
    information = np.full(len(columns.window), np.inf)
    squares = scan.beta**2 + (n - 1) * scan.se**2
    information[scan.variants - columns.window.start] = model.residual_sum_of_squares / squares
    return Regression(
        n=1 + support * (n - 1),
        yy=model.residual_sum_of_squares,
        xy=columns.times(model.scores),
        xx=information[columns.variants - columns.window.start],
        copies=columns.copies,
        times=times,
        gram=gram,
    )
