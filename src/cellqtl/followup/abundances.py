"""A mapped cell type's untransformed expression, and covariates that cannot absorb a gene's own eQTL."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from cellqtl.errors import InputError, examples
from cellqtl.expression.tmm import tmm_factors
from cellqtl.followup.reopen import Reopened
from cellqtl.latent.learn import learn_factors, most_factors
from cellqtl.models.cell_type import CellType
from cellqtl.samples.covariates import orthonormal_basis
from cellqtl.study.fixed_effects import sample_sizes
from cellqtl.study.join import Expression, Study

GeneCovariates = Callable[[int, np.ndarray], np.ndarray | None]

_FOLDS = 5
_LEAST_SPARE_SAMPLES = 10
_SAMPLES_PER_FACTOR = 4
_LARGEST_LOG = 50
_UNDO: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "linear": np.asarray,
    "log2": np.exp2,
    "ln": np.exp,
    "log2p1": lambda values: np.expm1(np.log(2) * values),
    "log1p": np.expm1,
}


def check_scale(reopened: Reopened, scale: str | None, *, needed: bool) -> None:
    run, counted = reopened.run, reopened.inputs.has_counts
    if counted and scale not in (None, "linear"):
        raise InputError(f"--scale {scale} has no effect on {run.folder}, whose counts are known. Leave it out.")
    if needed and not counted and not scale:
        raise InputError(
            f"{run.folder} was mapped from a table, whose scale is unknown. State it with --scale "
            f"({', '.join(_UNDO)}). Ranks, residuals and standardised values have no fold change."
        )


class Abundances:
    """Samples are in the cell type's order, and genes are numbered as in the study."""

    def __init__(self, cell_type: CellType, expression: Expression, study: Study, scale: str | None) -> None:
        self._cell_type, self._expression, self._scale = cell_type, expression, scale
        self._samples = cell_type.samples.index.to_numpy()
        self.multiplicative = expression.counts is not None or scale is not None
        sampling = study.settings.sampling
        sizes = sample_sizes(cell_type.samples, "auto" if sampling == "none" else sampling)
        self.depths = np.ones(len(self._samples)) if sizes is None else sizes.to_numpy(np.float64)
        self._factors = _held_out_factors(cell_type, None if sizes is None else 1 / self.depths, study)
        if expression.counts is not None:
            self.depths = (expression.counts.sum(axis=0) * tmm_factors(expression.counts))[self._samples]

    def of(self, genes: pd.Index) -> np.ndarray:
        if self._expression.counts is not None:
            return self._expression.counts[np.ix_(genes, self._samples)] / self.depths
        values = self._expression.values_of(genes.to_numpy())[:, self._samples]
        if self._scale is None:
            return values
        wrong = (values < 0) & (self._scale not in ("log2", "ln")) | (values > _LARGEST_LOG) & (self._scale != "linear")
        if wrong.any():
            names = examples(self._cell_type.genes["gene_id"][genes[wrong.any(axis=1)]])
            raise InputError(
                f"--scale {self._scale} cannot be right: {names} have values such as {values[wrong][0]:g}. "
                "State the scale that the phenotypes have."
            )
        return _UNDO[self._scale](values)

    def covariates(self, samples: np.ndarray | slice = slice(None), traits: np.ndarray | None = None) -> GeneCovariates:
        """Orthonormal, for a gene and its values in these samples. A sparse gene gets fewer factors, or no model."""
        effects = self._cell_type.fixed_effects
        known = effects.basis[samples, 1 : effects.n_known]
        known = known if traits is None else np.column_stack([traits, known])
        bases = [orthonormal_basis(np.column_stack([known, factors[samples]])) for factors in self._factors]

        def of_gene(gene: int, values: np.ndarray) -> np.ndarray | None:
            spare = (np.count_nonzero(values) if self.multiplicative else len(values)) - known.shape[1]
            if spare < _LEAST_SPARE_SAMPLES or not np.ptp(values) > 0:
                return None
            # The basis of the leading columns is the start of that of all.
            basis, used = bases[self._cell_type.genes["row"].at[gene] % _FOLDS]
            return basis[:, : 1 + used[: known.shape[1] + spare // _SAMPLES_PER_FACTOR].sum()]

        return of_gene


def _held_out_factors(cell_type: CellType, noise: np.ndarray | None, study: Study) -> list[np.ndarray]:
    """For each fold of the genes, as many principal components of the other genes as the run had factors."""
    effects, settings, folds = cell_type.fixed_effects, study.settings, []
    known = effects.basis[:, 1 : effects.n_known]
    for fold in range(_FOLDS):
        others = np.arange(len(cell_type.phenotypes)) % _FOLDS != fold
        n_factors = min(cell_type.record["n_factors"], most_factors(len(known), int(others.sum()), known.shape[1]))
        if n_factors <= 0:
            folds.append(known[:, :0])
            continue
        learnt = learn_factors(
            cell_type.phenotypes[others],
            method="pca",
            recipe=None,
            n_factors=n_factors,
            known=known,
            sampling_variance=None if settings.pca == "plain" else noise,
            top_genes=settings.top_genes,
            keep_redundant=True,
            seed=settings.seed,
        )
        folds.append(learnt.scores)
    return folds
