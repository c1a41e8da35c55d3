"""The covariates of donors' slopes along a state."""

import numpy as np

from cellqtl.commands.interact.states.regression import Regression
from cellqtl.commands.interact.states.sums import DonorSums
from cellqtl.samples.covariates import orthonormal_basis

LEAST_SPARE_DONORS = 10
_SPARE_DONORS_PER_COVARIATE = 3
_GENES_FOR_FACTORS, _GENES_AT_A_TIME = 1000, 200
_MOST_FACTORS, _GENES_PER_FACTOR = 10, 50
_ABOVE_NOISE = 1.5
"""A factor's variance is this many times the largest that independent noise would give (Marchenko and Pastur)."""


class SlopeCovariates:
    """The known covariates and ancestry; then where each donor's cells lie; then hidden factors of the slopes.

    No smooth course fits a gene exactly, so a donor's slope depends on where their cells lie. Without those covariates,
    a variant that moves cells along the axis would seem to change slopes.

    Parameters
    ----------
    known : (donors, covariates)
    totals : (genes,)
        The reads of each gene of the `sums`. The best expressed genes give the factors.
    """

    def __init__(self, known: np.ndarray, sums: DonorSums, totals: np.ndarray) -> None:
        self._n_known = orthonormal_basis(known)[0].shape[1]
        columns = np.column_stack([known, sums.positions.T])
        self._basis = orthonormal_basis(columns)[0]
        self._basis = orthonormal_basis(np.column_stack([columns, self._factors(sums, totals)]))[0]

    def of(self, information: np.ndarray) -> np.ndarray | None:
        """The covariates for a gene with this information, terms x donors. A sparse gene gets fewer, or None."""
        n_informative = np.count_nonzero(information > 1e-6 * information.max(axis=1, keepdims=True), axis=1).min()
        if (n_spare := n_informative - self._n_known) < LEAST_SPARE_DONORS:
            return None
        return self._basis[:, : self._n_known + n_spare // _SPARE_DONORS_PER_COVARIATE]

    def _factors(self, sums: DonorSums, totals: np.ndarray) -> np.ndarray:
        """Donors x the leading principal components of many genes' slopes."""
        n_donors, genes = len(self._basis), np.sort(np.argsort(-totals, kind="stable")[:_GENES_FOR_FACTORS])
        standardised, roots = [], np.zeros(n_donors)
        for neighbours in np.split(genes, np.flatnonzero(np.diff(genes // _GENES_AT_A_TIME)) + 1):
            for gene in sums.of(neighbours):
                if (covariates := self.of(gene.information)) is None:
                    continue
                # The trends alone, since the peaks of one axis are correlated with each other.
                for axis in range(len(gene.course_sds)):
                    slopes = Regression(gene.scores[axis], gene.information[axis], covariates)
                    standardised.append(slopes.residuals / max(slopes.residuals.std(), 1e-12))
                    roots += slopes.roots
        n_factors = min(_MOST_FACTORS, len(genes) // _GENES_PER_FACTOR)
        if not n_factors or not standardised:
            return np.empty((n_donors, 0))
        values = np.array(standardised)
        variances, factors = np.linalg.eigh(values.T @ values / len(values))
        is_factor = variances > _ABOVE_NOISE * (1 + np.sqrt(n_donors / len(values))) ** 2
        return (factors[:, is_factor] / np.where(roots > 0, roots, np.inf)[:, None])[:, ::-1][:, :n_factors]
