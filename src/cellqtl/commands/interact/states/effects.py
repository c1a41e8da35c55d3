"""A variant's allelic fold change in each stretch of an axis, and over all cells."""

from collections.abc import Iterator
from functools import cache

import numpy as np
from scipy import sparse

from cellqtl.association.clustered import Clusters
from cellqtl.association.fold_change import fold_changes
from cellqtl.commands.interact.rows import fitted_expression
from cellqtl.commands.interact.states.axes import N_BINS
from cellqtl.commands.interact.tables import READS
from cellqtl.followup.abundances import Abundances, GeneCovariates


class EffectsAlong:
    """Fits `association.fold_change` to the donors' summed counts.

    Parameters
    ----------
    bin_depths : (axes, bins, donors)
    averaging : (donors, samples)
        Turns the samples' covariates into the donors'.
    """

    def __init__(
        self, abundances: Abundances, bin_depths: np.ndarray, averaging: sparse.csr_array, family_of_donor: np.ndarray
    ) -> None:
        self._bin_depths = bin_depths

        @cache
        def model_of(axis: int, first: int, stop: int) -> tuple[np.ndarray, GeneCovariates, Clusters]:
            """The donors who have cells in these bins, with their covariates and families."""
            donors = np.flatnonzero(bin_depths[axis, first:stop].sum(axis=0))
            covariates_of = abundances.covariates(lambda by_sample: averaging[donors] @ by_sample)
            return donors, covariates_of, Clusters(donors, family_of_donor[donors])

        self._model_of = model_of

    def overall(self, gene: int, bin_counts: np.ndarray, dosages: np.ndarray) -> dict[str, float]:
        """`beta` and `beta_se`, unless the counts do not bound them. `gene` is its number in the study."""
        return self._fit(gene, bin_counts, dosages, 0, range(N_BINS))

    def by_bin(
        self, gene: int, bin_counts: np.ndarray, dosages: np.ndarray, frequency: float, axis: int
    ) -> Iterator[tuple[int, dict]]:
        """The same in each bin that has cells, with the expression of each genotype."""
        for number in np.flatnonzero(self._bin_depths[axis].sum(axis=1)).tolist():
            mean = READS * bin_counts[axis, number].sum() / self._bin_depths[axis, number].sum()
            fit = self._fit(gene, bin_counts, dosages, axis, range(number, number + 1))
            yield number, fit | fitted_expression(mean, fit.get("beta", np.nan), frequency, is_fold_change=True)

    def _fit(self, gene: int, bin_counts: np.ndarray, dosages: np.ndarray, axis: int, bins: range) -> dict[str, float]:
        donors, covariates_of, clusters = self._model_of(axis, bins.start, bins.stop)
        depths = self._bin_depths[axis, bins].sum(axis=0)[donors]
        values = bin_counts[axis, bins].sum(axis=0)[donors] / depths
        if (covariates := covariates_of(gene, values)) is None:
            return {}
        fit = fold_changes(values, depths, covariates, dosages[donors], np.ones((len(donors), 1)), clusters)
        return {} if fit is None else {"beta": fit.values[0], "beta_se": fit.se[0]}
