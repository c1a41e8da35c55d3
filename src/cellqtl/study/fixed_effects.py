"""A cell type's fixed effects: the intercept, known covariates, genotype PCs, sex, and then the factors in order."""

import logging
from dataclasses import dataclass
from itertools import compress

import numpy as np
import pandas as pd

from cellqtl.association.covariance import Design
from cellqtl.errors import TooManyEffects, examples
from cellqtl.latent.learn import Factors, drop_redundant, learn_factors, most_factors
from cellqtl.running.reuse import reused_call
from cellqtl.samples.covariates import encode, orthonormal_basis
from cellqtl.samples.expression import Expression
from cellqtl.settings.factors import RecipeSettings
from cellqtl.study.join import Study

logger = logging.getLogger(__name__)

LEAST_DONOR_DEGREES_OF_FREEDOM = 5
SEX_COVARIATE = "sex_from_genotypes"


@dataclass(frozen=True)
class FixedEffects:
    basis: np.ndarray
    """Samples x (intercept, known covariates, factors), orthonormal. Its first k columns span the first k of those."""
    known: list[str]
    """The names of the known covariates in `basis`."""
    collinear: list[str]
    """The names of the covariates and factors that were dropped."""
    n_learnt_from: int
    """The number of genes that the factors were learnt from."""
    factors: np.ndarray
    """The factors in `basis` as they were learnt, before they were made orthogonal to the earlier columns."""

    @property
    def n_known(self) -> int:
        """The number of columns before the factors."""
        return 1 + len(self.known)

    @property
    def n_factors(self) -> int:
        return self.basis.shape[1] - self.n_known

    def with_factors(self, n_factors: int) -> np.ndarray:
        """The columns of `basis` for the intercept, the known covariates and the first `n_factors` factors."""
        return self.basis[:, : self.n_known + n_factors]


def fixed_effects(expression: Expression, samples: pd.DataFrame, phenotypes: np.ndarray, study: Study) -> FixedEffects:
    """Gather the known covariates of these joined samples, and learn factors from the phenotypes (genes x samples).

    If the number of factors is still to be chosen, as many are learnt as could be chosen.
    """
    donor_of_sample, donors = pd.factorize(samples["donor"])
    known, known_names = _known_covariates(expression, samples, study)
    basis, is_used = orthonormal_basis(known)
    n_spare = _donor_degrees_of_freedom(Design(donor_of_sample, basis)) - LEAST_DONOR_DEGREES_OF_FREEDOM
    n_asked = study.settings.n_factors if isinstance(study.settings.n_factors, int) else 0
    if n_spare < 0 or n_asked > len(samples) - basis.shape[1] - LEAST_DONOR_DEGREES_OF_FREEDOM:
        raise _too_many(basis.shape[1] - 1 + n_asked, len(donors))

    factors, n_learnt_from = _factors(expression, samples, phenotypes, known[:, is_used], n_spare, study)
    basis, is_used = orthonormal_basis(np.column_stack([known, factors]))
    if _donor_degrees_of_freedom(Design(donor_of_sample, basis)) < LEAST_DONOR_DEGREES_OF_FREEDOM:
        raise _too_many(basis.shape[1] - 1, len(donors))
    names = [*known_names, *(f"factor_{number + 1}" for number in range(factors.shape[1]))]
    if collinear := list(compress(names, ~is_used)):
        message = "%s: dropped covariates that are constant or collinear with earlier ones: %s."
        logger.warning(message, expression.cell_type, examples(collinear, 20))
    used_factors = factors[:, is_used[len(known_names) :]]
    return FixedEffects(basis, list(compress(known_names, is_used)), collinear, n_learnt_from, used_factors)


def _known_covariates(expression: Expression, samples: pd.DataFrame, study: Study) -> tuple[np.ndarray, list[str]]:
    """The given covariates, genotype PCs, axes of ancestry and sex, as samples x columns; and their names."""
    columns, names = encode(pd.concat([expression.covariates.loc[samples.index], study.covariates_of(samples)], axis=1))
    donor_of_sample, donors = pd.factorize(samples["donor"])
    from_genotypes = {}
    if study.settings.genotype_pcs:
        from_genotypes["genotype_pc"] = study.relatedness.principal_components(
            list(donors), study.settings.genotype_pcs
        )
    from_genotypes["ancestry_axis"] = study.relatedness.ancestry(list(donors))
    for kind, by_donor in from_genotypes.items():
        columns = np.column_stack([columns, by_donor[donor_of_sample]])
        names += [f"{kind}_{number + 1}" for number in range(by_donor.shape[1])]
    if (sex := _sex_to_add(columns, samples, study)) is not None:
        columns = np.column_stack([columns, sex])
        names.append(SEX_COVARIATE)
    return columns, names


def _sex_to_add(columns: np.ndarray, samples: pd.DataFrame, study: Study) -> np.ndarray | None:
    """Each sample's sex, if the genotypes include X and the covariates do not say it already.

    Males' genotypes on X vary twice as much as females', so a gene that differs by sex would seem to have eQTLs there.
    """
    is_male = None if study.settings.first_format else study.relatedness.is_male(samples["donor"].tolist())
    if is_male is None:
        return None
    sex = is_male.astype(np.float64)
    adds_something = orthonormal_basis(np.column_stack([columns, sex]))[1][-1]
    return sex if adds_something else None


def _too_many(n_effects: int, n_donors: int) -> TooManyEffects:
    return TooManyEffects(
        f"{n_effects} covariates and factors leave too little variation among {n_donors} donors. Use fewer."
    )


def _factors(
    expression: Expression, samples: pd.DataFrame, phenotypes: np.ndarray, known: np.ndarray, n_spare: int, study: Study
) -> tuple[np.ndarray, int]:
    """The factors, samples x factors, and the number of genes that they were learnt from.

    A rule for their number gives at most `n_spare`, the donors' degrees of freedom that can be spared.
    """
    settings, n_factors = study.settings, study.settings.n_factors
    if n_factors in ("auto", "greedy"):
        # More than half as many factors as genes would mostly be single genes.
        n_supported = most_factors(len(samples), len(phenotypes) // 2, known.shape[1])
        n_factors = min(settings.most_factors_tried, n_spare, n_supported)
    if len(phenotypes) == 0 or n_factors == 0:
        return np.empty((len(samples), 0)), len(phenotypes)
    if settings.factor_method == "ldvae":
        assert expression.cell_factors is not None
        assert isinstance(n_factors, int)
        scores = expression.cell_factors(samples["sample"].tolist(), n_factors)
        return scores if settings.keep_redundant else drop_redundant(scores)[0], len(phenotypes)

    values = phenotypes
    if settings.recipe != "auto":
        values_of = expression.values_of if settings.recipe == "none" else expression.abundances_of
        values = values_of(study.gene_order)[:, samples.index]
        values = values[np.isfinite(values).all(axis=1)]
    sizes = sample_sizes(samples, "auto" if settings.sampling == "none" else settings.sampling)
    factors = factors_by_recipe(values, settings.factor_method, n_factors, known, sizes, settings)
    return factors.scores if isinstance(n_factors, int) else factors.scores[:, :n_spare], factors.n_genes


def factors_by_recipe(
    values: np.ndarray,
    method: str,
    n_factors: int | str,
    known: np.ndarray,
    sizes: pd.Series | None,
    settings: RecipeSettings,
    *,
    warn: bool = True,
) -> Factors:
    """`learn_factors` under the settings that `run`, `map` and `factors` share. `sizes` are from `sample_sizes`."""
    return reused_call(
        learn_factors,
        values,
        method=method,
        recipe=settings.recipe_number,
        n_factors=n_factors,
        known=known,
        sampling_variance=None if sizes is None or settings.pca == "plain" else 1 / sizes.to_numpy(np.float64),
        top_genes=settings.top_genes,
        keep_redundant=settings.keep_redundant,
        seed=settings.seed,
        warn=warn,
    )


def sample_sizes(samples: pd.DataFrame, sampling: str) -> pd.Series | None:
    """The samples' numbers of reads or of cells, whichever `--sampling` asks for. None if they are not known."""
    columns = ["n_reads", "n_cells"] if sampling == "auto" else [f"n_{sampling}"]
    return next((samples[column] for column in columns if column in samples), None)


def _donor_degrees_of_freedom(design: Design) -> int:
    """The number of donors, less that of the covariates that are constant within each donor."""
    # The singular values are the cosines of the angles between the covariates and the donors' indicators.
    overlaps = design.sum_by_donor(design.covariates) / np.sqrt(np.bincount(design.donor_of_sample))[:, None]
    n_donor_covariates = np.count_nonzero(np.linalg.svd(overlaps, compute_uv=False) > 1 - 1e-9)
    return design.n_donors - int(n_donor_covariates)
