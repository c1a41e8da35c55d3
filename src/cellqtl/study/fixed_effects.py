"""A cell type's fixed effects: the intercept, known covariates, genotype PCs, sex, and then the factors in order."""

import logging
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cellqtl.association.covariance import Design
from cellqtl.errors import TooManyEffects, examples
from cellqtl.latent.learn import drop_redundant, learn_factors, most_factors
from cellqtl.running.reuse import reused_call
from cellqtl.samples.covariates import encode, orthonormal_basis
from cellqtl.study.join import Expression, Study

logger = logging.getLogger(__name__)

LEAST_DONOR_DEGREES_OF_FREEDOM = 5
SEX_COVARIATE = "sex_from_genotypes"


@dataclass(frozen=True)
class FixedEffects:
    basis: np.ndarray
    """Orthonormal columns, of which each leading set spans the same leading covariates."""
    known: list[str]
    collinear: list[str]
    n_learnt_from: int
    """The genes that the factors were learnt from."""
    factors: np.ndarray
    """Those of `basis`, as they were learnt."""

    @property
    def n_known(self) -> int:
        """The columns before the factors."""
        return 1 + len(self.known)

    @property
    def n_factors(self) -> int:
        return self.basis.shape[1] - self.n_known

    def with_factors(self, n_factors: int) -> np.ndarray:
        """The columns of `basis` for the intercept, the known covariates and the first `n_factors` factors."""
        return self.basis[:, : self.n_known + n_factors]


def fixed_effects(expression: Expression, samples: pd.DataFrame, phenotypes: np.ndarray, study: Study) -> FixedEffects:
    """Where the number of factors is still to be chosen, these have all that may be."""
    settings = study.settings
    donor_of_sample, donors = pd.factorize(samples["donor"])
    columns, names = encode(pd.concat([expression.covariates.loc[samples.index], study.covariates_of(samples)], axis=1))
    if settings.genotype_pcs:
        by_donor = study.relatedness.principal_components(list(donors), settings.genotype_pcs)
        columns = np.column_stack([columns, by_donor[donor_of_sample]])
        names += [f"genotype_pc_{number + 1}" for number in range(by_donor.shape[1])]
    if (sex := _sex_to_add(columns, samples, study)) is not None:
        columns = np.column_stack([columns, sex])
        names.append(SEX_COVARIATE)
    basis, used = orthonormal_basis(columns)
    spare = _donor_degrees_of_freedom(Design(donor_of_sample, basis)) - LEAST_DONOR_DEGREES_OF_FREEDOM
    asked = settings.n_factors if isinstance(settings.n_factors, int) else 0
    if spare < 0 or asked > len(samples) - basis.shape[1] - LEAST_DONOR_DEGREES_OF_FREEDOM:
        raise _too_many(basis.shape[1] - 1 + asked, len(donors))

    factors, n_learnt_from = _factors(expression, samples, phenotypes, columns[:, used], spare, study)
    basis, used = orthonormal_basis(np.column_stack([columns, factors]))
    if _donor_degrees_of_freedom(Design(donor_of_sample, basis)) < LEAST_DONOR_DEGREES_OF_FREEDOM:
        raise _too_many(basis.shape[1] - 1, len(donors))
    every = np.array([*names, *(f"factor_{number + 1}" for number in range(factors.shape[1]))], object)
    if not used.all():
        logger.warning(
            "%s: dropped covariates that are constant or collinear with earlier ones: %s.",
            expression.cell_type,
            examples(every[~used], 20),
        )
    return FixedEffects(
        basis,
        every[: len(names)][used[: len(names)]].tolist(),
        every[~used].tolist(),
        n_learnt_from,
        factors[:, used[len(names) :]],
    )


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
    expression: Expression, samples: pd.DataFrame, phenotypes: np.ndarray, known: np.ndarray, spare: int, study: Study
) -> tuple[np.ndarray, int]:
    """The factors' scores, and the number of genes that they were learnt from."""
    settings, n_factors = study.settings, study.settings.n_factors
    if n_factors in ("auto", "greedy"):
        # More than half as many factors as genes would mostly be single genes.
        n_factors = min(
            settings.most_factors_tried, spare, most_factors(len(samples), len(phenotypes) // 2, known.shape[1])
        )
    if len(phenotypes) == 0 or (isinstance(n_factors, int) and n_factors <= 0):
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
    factors = reused_call(
        learn_factors,
        values,
        method=settings.factor_method,
        recipe=None if isinstance(settings.recipe, str) else settings.recipe,
        n_factors=n_factors,
        known=known,
        sampling_variance=None if sizes is None or settings.pca == "plain" else 1 / sizes.to_numpy(np.float64),
        top_genes=settings.top_genes,
        keep_redundant=settings.keep_redundant,
        seed=settings.seed,
    )
    return factors.scores if isinstance(n_factors, int) else factors.scores[:, :spare], factors.n_genes


def sample_sizes(samples: pd.DataFrame, sampling: str) -> pd.Series | None:
    """The numbers of reads or cells that `--sampling` asks for, if the samples have them."""
    columns = ["n_reads", "n_cells"] if sampling == "auto" else [f"n_{sampling}"]
    return next((samples[column] for column in columns if column in samples), None)


def _donor_degrees_of_freedom(design: Design) -> int:
    """The donors, less the covariates that are constant within each donor."""
    overlaps = design.sum_by_donor(design.covariates) / np.sqrt(np.bincount(design.donor_of_sample))[:, None]
    within_donors = np.count_nonzero(np.linalg.svd(overlaps, compute_uv=False) > 1 - 1e-9)
    return design.n_donors - int(within_donors)
