"""SuSiE under a gene's mixed model.

Whitening by V and projecting out the covariates leaves N - C independent observations. Their sums of squares and
products are G Pd G', G r and y' P y, so the whitened genotypes are never formed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from cellqtl.association.covariance import Basis
from cellqtl.association.null_model import NullModel, fit_null_models
from cellqtl.association.region import RegionGenotypes
from cellqtl.association.scan import Scan, scan_genes
from cellqtl.association.simd import tiled
from cellqtl.association.susie import Regression, credible_sets, fit_susie
from cellqtl.jit import kernel


@dataclass(frozen=True)
class FineMap:
    """Arrays follow the variants of the gene's scan."""

    pip: np.ndarray
    log_bf: np.ndarray
    """Credible sets x variants, as is `in_set`."""
    in_set: np.ndarray
    purity: np.ndarray
    converged: bool


class _Columns:
    """The distinct genotypes among some variants of a region."""

    def __init__(self, region: RegionGenotypes, variants: np.ndarray) -> None:
        self.region, self.window = region, range(variants[0], variants[-1] + 1)
        self.rows, first, self.of_variant, self.copies = np.unique(
            region.row_of_variant[variants], return_index=True, return_inverse=True, return_counts=True
        )
        self.variants = variants[first]
        self.dosages = region.dosages[self.variants]

    def times(self, by_donor: np.ndarray) -> np.ndarray:
        rows = self.region.rows_of(self.window)
        return self.region.product(tiled(by_donor[:, None], np.float64), rows)[self.rows - rows.start, 0]

    def combined(self, coefficients: np.ndarray) -> np.ndarray:
        return _combine(self.dosages, coefficients)


@kernel
def _combine(dosages: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """A well-placed effect has next to no weight on most variants."""
    total, negligible = np.zeros(dosages.shape[1]), 1e-12 * np.abs(coefficients).max()
    for column in range(len(dosages)):
        coefficient, row = coefficients[column], dosages[column]
        if abs(coefficient) > negligible:
            for donor in range(len(total)):
                total[donor] += coefficient * row[donor]
    return total


def supported_share(scan: Scan, supported: Scan) -> float:
    """The share of the observations that SuSiE may count. `supported` is the scan after `supported_scan`.

    Its likelihood is normal, which would make a sparse gene's sets too small. The share starts from how much of the
    strongest t test's z^2 the donors support. Telling variants apart rests on fewer donors still, so that is squared.
    """
    strongest = np.argmin(scan.p_nominal)
    supported_z, t_test_z = special.ndtri(np.array([supported.p_nominal[strongest], scan.p_nominal[strongest]]) / 2)
    share_of_z2 = (supported_z / t_test_z) ** 2 if supported_z != t_test_z else 1.0
    return float(share_of_z2**2)


def fine_map(
    region: RegionGenotypes,
    bases: Sequence[Basis],
    phenotype: np.ndarray,
    model: NullModel,
    scan: Scan,
    *,
    n_effects: int,
    coverage: float,
    min_purity: float,
    support: float = 1.0,
) -> FineMap:
    """`model` is the phenotype's null model, and `scan` its t tests. `support` is from `supported_share`."""
    columns = _Columns(region, scan.variants)
    data = _regression(columns, model, scan, support)
    fit = fit_susie(data, n_effects)
    if len(fit.alpha) and (len(bases) > 1 or len(bases[0].ratios) > 1):
        # The null model takes the eQTLs for a donor effect, which would blur the sets and hide weaker signals.
        genetic = columns.combined(fit.coefficients)
        rest = phenotype - genetic[model.basis.design.donor_of_sample]
        (model,) = fit_null_models(bases, rest[None], restricted=True)
        (scan,) = scan_genes(region, [model], [columns.window], likelihood_ratio=False)
        data = _regression(columns, model, scan, support)
        put_back = data.times(fit.coefficients)
        data = replace(data, xy=data.xy + put_back, yy=data.yy + fit.coefficients @ (2 * data.xy + put_back))
        fit = fit_susie(data, n_effects)
    sets = credible_sets(data, fit, coverage=coverage, min_purity=min_purity) if fit.converged else []
    in_set = np.zeros((len(sets), len(columns.rows)), bool)
    for row, found in zip(in_set, sets, strict=True):
        row[found.columns] = True
    log_bf, own = fit.log_bf[[found.effect for found in sets]], columns.of_variant
    purity = np.array([found.purity for found in sets])
    return FineMap(fit.pip[own], log_bf[:, own], in_set[:, own], purity, fit.converged)


def _regression(columns: _Columns, model: NullModel, scan: Scan, support: float) -> Regression:
    basis, loadings, dosages = model.basis, model.table[:, :-1], columns.dosages
    n = int(np.subtract(*basis.design.covariates.shape))

    def project(by_donor: np.ndarray) -> np.ndarray:
        """Pd times a matrix."""
        return basis.to_donors(model.weights[:, None] * basis.rotate(by_donor)) - loadings @ (loadings.T @ by_donor)

    def gram(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        return (dosages[others] @ project(dosages[rows].T.astype(np.float64))).T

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
        times=lambda coefficients: columns.times(project(columns.combined(coefficients)[:, None])[:, 0]),
        gram=gram,
    )
