"""A mapped cell type's untransformed expression, and covariates that cannot absorb a gene's own eQTL.

A factor that was learnt from a gene takes up part of that gene's eQTL, and so shrinks its fold change. The genes are
therefore dealt into folds, and each fold gets principal components of the other folds in place of the run's factors.
"""

from collections.abc import Callable

import numpy as np

from cellqtl.errors import InputError, examples
from cellqtl.followup.reopen import Reopened
from cellqtl.latent.learn import learn_factors, most_factors
from cellqtl.models.cell_type import CellType
from cellqtl.samples.covariates import orthonormal_basis
from cellqtl.samples.expression import Expression
from cellqtl.study.fixed_effects import sample_sizes
from cellqtl.study.join import Study

GeneCovariates = Callable[[int, np.ndarray], np.ndarray | None]
"""Given a gene's number and its values: its covariates, or None if it is too sparse to be fitted."""

TO_ABUNDANCES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "linear": np.asarray,
    "log2": np.exp2,
    "ln": np.exp,
    "log2p1": lambda values: np.expm1(np.log(2) * values),
    "log1p": np.expm1,
}
"""For each value of `--scale`, the function that undoes it."""

_FOLDS = 5
_LEAST_SPARE_SAMPLES = 10
_SAMPLES_PER_FACTOR = 4
_LARGEST_LOG = 50


def refuse_needless_scale(reopened: Reopened, scale: str | None) -> None:
    """Refuse a `--scale` that would be ignored, since the run has counts."""
    if reopened.inputs.has_counts and scale not in (None, "linear"):
        raise InputError(
            f"--scale {scale} has no effect on {reopened.run.folder}, whose counts are known. Leave it out."
        )


class Abundances:
    """One cell type's expression. Samples are in the cell type's order, and genes are numbered as in the study."""

    def __init__(self, cell_type: CellType, expression: Expression, study: Study, scale: str | None) -> None:
        self._cell_type, self._expression, self._scale = cell_type, expression, scale
        self._samples = cell_type.samples.index.to_numpy()
        self.multiplicative = expression.counts is not None or scale is not None
        """Whether `of` gives true abundances, on which effects multiply. Otherwise it gives a table's own values."""
        sampling = study.settings.sampling
        sizes = sample_sizes(cell_type.samples, "auto" if sampling == "none" else sampling)
        self.depths = np.ones(len(self._samples)) if sizes is None else sizes.to_numpy(np.float64)
        """What each sample's sampling variance is inversely proportional to. For counts, the TMM library sizes."""
        sampling_variance = None if sizes is None else 1 / self.depths
        self._factors_of_fold = [_held_out_factors(cell_type, fold, sampling_variance, study) for fold in range(_FOLDS)]
        if expression.counts is not None:
            self.depths = expression.effective_sizes[self._samples]

    def of(self, genes: np.ndarray) -> np.ndarray:
        """The values of the genes with these numbers, as genes x samples."""
        if self._expression.counts is not None:
            return self._expression.counts[np.ix_(genes, self._samples)] / self.depths
        values = self._expression.values_of(genes)[:, self._samples]
        if self._scale is None:
            return values
        smallest = -np.inf if self._scale in ("log2", "ln") else 0
        largest = np.inf if self._scale == "linear" else _LARGEST_LOG
        is_impossible = (values < smallest) | (values > largest)
        if is_impossible.any():
            gene_ids = self._cell_type.genes["gene_id"][genes[is_impossible.any(axis=1)]]
            raise InputError(
                f"--scale {self._scale} cannot be right: {examples(gene_ids)} have values such as "
                f"{values[is_impossible][0]:g}. State the scale that the phenotypes have."
            )
        return TO_ABUNDANCES[self._scale](values)

    def covariates(
        self, rows_of: Callable[[np.ndarray], np.ndarray] = np.asarray, traits: np.ndarray | None = None
    ) -> GeneCovariates:
        """Gives a gene's orthonormal covariates: intercept, traits, known covariates and factors.

        `rows_of` makes the rows to be fitted from those of all samples, by choosing or averaging them. `traits` has
        those rows already. A sparse gene gets fewer factors.
        """
        known = rows_of(known_covariates(self._cell_type))
        if traits is not None:
            known = np.column_stack([traits, known])
        bases = [orthonormal_basis(np.column_stack([known, rows_of(factors)])) for factors in self._factors_of_fold]

        def of_gene(gene: int, values: np.ndarray) -> np.ndarray | None:
            n_informative = np.count_nonzero(values) if self.multiplicative else len(values)
            n_spare = n_informative - known.shape[1]
            if n_spare < _LEAST_SPARE_SAMPLES or not np.ptp(values) > 0:
                return None
            basis, is_in_basis = bases[self._cell_type.genes["row"].at[gene] % _FOLDS]
            n_columns = known.shape[1] + n_spare // _SAMPLES_PER_FACTOR
            # The basis of the leading columns is the start of the basis of all columns.
            return basis[:, : 1 + is_in_basis[:n_columns].sum()]

        return of_gene


def known_covariates(cell_type: CellType) -> np.ndarray:
    """Samples x known covariates, without the intercept."""
    return cell_type.fixed_effects.with_factors(0)[:, 1:]


def _held_out_factors(cell_type: CellType, fold: int, sampling_variance: np.ndarray | None, study: Study) -> np.ndarray:
    """Samples x principal components of the genes outside this fold, as many as the run had factors."""
    settings, known = study.settings, known_covariates(cell_type)
    is_outside = np.arange(len(cell_type.phenotypes)) % _FOLDS != fold
    n_factors = min(cell_type.record["n_factors"], most_factors(len(known), int(is_outside.sum()), known.shape[1]))
    if n_factors <= 0:
        return np.empty((len(known), 0))
    return learn_factors(
        cell_type.phenotypes[is_outside],
        method="pca",
        recipe=None,
        n_factors=n_factors,
        known=known,
        sampling_variance=None if settings.pca == "plain" else sampling_variance,
        top_genes=settings.top_genes,
        keep_redundant=True,
        seed=settings.seed,
    ).scores
