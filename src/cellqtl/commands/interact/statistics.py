"""The test of genotype by trait interaction. A mixed model weighs the samples, and errors are clustered by family.

So the tests hold if the trait changes the variance, or if donors differ in their response to it.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from cellqtl.association.clustered import ALIASED, Clusters, Estimates, clustered_fit, identified
from cellqtl.association.covariance import Basis, Design, sampling_shares
from cellqtl.association.fold_change import changes_from_constant, fit_mean, fold_changes
from cellqtl.association.null_model import fit_null_models
from cellqtl.commands.interact.sign_flips import SignFlips
from cellqtl.jit import kernel
from cellqtl.precision import SMALLEST_P
from cellqtl.significance.gene_level import NullDistribution

_VARIANTS_AT_ONCE = 256
_INTERACTIONS = slice(1, None)
"""The estimates of `fit_pair` that follow the main effect."""
_SCORE_TEST_SLACK = 10
"""Wald's p-value may be this many times smaller than the score test's."""


@dataclass(frozen=True)
class TraitModel:
    """One gene's expression, with an eQTL effect that may change with a trait. Arrays have a row for each sample.

    If effects add, values = covariates + dosage x (b0 + traits b) + noise. If they multiply, the log2 allelic fold
    change is b0 + traits b, as in `association.fold_change`. The null hypothesis is b = 0.
    """

    values: np.ndarray
    depths: np.ndarray
    """What the sampling variance is inversely proportional to."""
    multiplicative: bool
    """Whether the values are abundances, on which effects multiply; otherwise effects add."""
    covariates: np.ndarray
    """Columns that span the intercept, which is first, and the traits."""
    traits: np.ndarray
    """One column for a number; for levels, an indicator of each but the first."""
    clusters: Clusters

    def fit_pair(self, dosages: np.ndarray) -> Estimates | None:
        """Estimate b0 and then b for one variant, whose `dosages` are by donor. None if they cannot be estimated."""
        dosages, modifiers = self._by_sample(dosages)
        if self.multiplicative:
            return fold_changes(self.values, self.depths, self.covariates, dosages, modifiers, self.clusters)
        design = np.column_stack([self.covariates, dosages[:, None] * modifiers])
        if not identified(design, modifiers.shape[1]):
            return None
        whitener = self._whitener(self.values, design, 1 / self.depths)
        noise_columns = np.column_stack([modifiers, dosages])
        design, values = whitener @ design, whitener @ self.values
        return clustered_fit(design, values, self.clusters, modifiers.shape[1], noise_columns)

    def p_of_pair(self, dosages: np.ndarray, fit: Estimates) -> float:
        """The p-value of b = 0 for one variant, given its `fit` from `fit_pair`."""
        wald = fit.p_value(_INTERACTIONS)
        if not self.multiplicative:
            return wald
        # A few outlying donors can pull a fold change far out, where its error is small. The score test is not misled.
        dosages, modifiers = self._by_sample(dosages)
        constant = fit_mean(self.values, self.depths, self.covariates, dosages, modifiers[:, :1])
        step = changes_from_constant(constant, modifiers, self.clusters)
        return wald if step is None else max(wald, step.p_value(_INTERACTIONS) / _SCORE_TEST_SLACK)

    def scan(self, dosages: np.ndarray, penalties: np.ndarray, is_positive: np.ndarray) -> tuple[int, float] | None:
        """Test b = 0 at many variants, and correct for their number by flipping the signs of families' scores.

        Each variant's scores are taken after its own main effect.

        Parameters
        ----------
        dosages : (variants, donors)
        penalties : (variants,)
            Subtracted from each variant's chi-square, as from `distance_penalties`.
        is_positive : bool (draws, families)
            The signs.

        Returns
        -------
        The lead variant's row and the gene's p-value; or None if no variant can be tested.
        """
        response, noise = self.values, 1 / self.depths
        if self.multiplicative:
            # Relative to a mean that has the trait, an eQTL with one fold change is the same line at every level.
            fit = fit_mean(self.values, self.depths, self.covariates, np.zeros(len(noise)), self.traits[:, :0])
            response, noise = fit.residuals, fit.noise
        scorer = _Scorer(self, self._whitener(response, self.covariates, noise), response)
        observed, null = np.empty(len(dosages)), SignFlips(is_positive)
        for start in range(0, len(dosages), _VARIANTS_AT_ONCE):
            block = slice(start, start + _VARIANTS_AT_ONCE)
            scores, contributions, usable = scorer.scores(np.ascontiguousarray(dosages[block].T, np.float64))
            block_penalties = np.where(usable, penalties[block], np.inf)
            observed[block] = np.square(scores).sum(axis=0) - block_penalties
            null.add(contributions, block_penalties)
        lead = int(observed.round(6).argmax())
        if np.isinf(observed[lead]):
            return None
        statistics, freedom = np.append(null.maxima, observed[lead]).clip(0), self.traits.shape[1]
        p_nominal = max(special.chdtrc(freedom, statistics[-1]), SMALLEST_P)
        if freedom > 1:  # the fitted tail is that of chi-squares with one degree of freedom
            statistics = special.ndtri(special.chdtrc(freedom, statistics).clip(SMALLEST_P) / 2) ** 2
        return lead, max(float(NullDistribution(statistics[:-1]).p_value(statistics[-1])), p_nominal)

    def _by_sample(self, dosages: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The dosages, and the columns with which their effect changes: a constant, then the traits."""
        dosages = dosages[self.clusters.donor_of_sample].astype(np.float64)
        return dosages, np.column_stack([np.ones(len(dosages)), self.traits])

    def _whitener(self, response: np.ndarray, columns: np.ndarray, noise: np.ndarray) -> sparse.csr_array:
        """The inverse square root of the covariance that REML fits, of a donor effect and this sampling noise."""
        design = Design(self.clusters.donor_of_sample, np.linalg.qr(columns)[0], True, sampling_variance=noise)
        shares = [1.0] if self.multiplicative else sampling_shares(design.scaled_sampling)[::3]
        (model,) = fit_null_models([Basis(design, share) for share in shares], response[None], restricted=True)
        variances, by_donor = model.noise_variances, self.clusters.by_donor
        return by_donor.inverse_root(lambda rows: variances[rows, None] * np.eye(rows.shape[1]) + model.ratio)


class _Scorer:
    """The score statistics of one gene's interactions, for many variants at once.

    A variant has a column for its main effect, and one for its product with each trait. The whitener mixes only a
    donor's own samples, so each whitened column is the donor's genotype times a scale that no variant changes.
    """

    def __init__(self, model: TraitModel, whitener: sparse.csr_array, response: np.ndarray) -> None:
        clusters, n_samples = model.clusters, len(response)
        self.donors, self.families = clusters.donor_of_sample, clusters.by_family.of_sample
        self.basis = np.linalg.qr(whitener @ model.covariates)[0]
        residuals = whitener @ response
        residuals -= self.basis @ (self.basis.T @ residuals)
        self.scales = (whitener @ np.column_stack([np.ones(n_samples), model.traits])).T.copy()
        """Columns x samples. The main effect's column is first."""
        # Each of these is samples x donors, and turns genotypes into a whitened column.
        columns = [sparse.csr_array((scale, self.donors, np.arange(n_samples + 1))) for scale in self.scales]
        self.linear = np.vstack([(column.T @ np.column_stack([self.basis, residuals])).T for column in columns])
        """Times the genotypes, this gives each column's dot products with the covariates' basis and the residuals."""
        self.quadratic = np.stack([column.T @ scale for column in columns for scale in (self.scales[0], column.data)])
        """Times the squared genotypes, this gives each column's dot products with the main effect's and with itself."""
        adjustment = clusters.leverage_adjustment(self.basis)
        self.adjusted = adjustment @ residuals, adjustment @ columns[0], adjustment @ self.basis

    def scores(self, genotypes: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray], np.ndarray]:
        """Score each variant of `genotypes` (donors x variants).

        Returns
        -------
        scores : for each trait, (variants,)
            Uncorrelated across traits, with a clustered variance of 1.
        contributions : for each trait, (families, variants)
            Each family's contribution to those scores.
        usable : (variants,)
            False for a variant with an aliased column.
        """
        usable = np.ones(genotypes.shape[1], bool)

        def unless_aliased(residual_squares: np.ndarray, total_squares: np.ndarray) -> np.ndarray:
            """Mark aliased variants as unusable, and make their residual sums of squares infinite."""
            np.logical_and(usable, residual_squares > ALIASED**2 * total_squares, out=usable)
            return np.where(usable, residual_squares, np.inf)

        dots = (self.linear @ genotypes).reshape(len(self.scales), -1, len(usable))
        loadings, dot_residuals = dots[:, :-1], dots[:, -1]
        dot_main, squares = (self.quadratic @ np.square(genotypes)).reshape(-1, 2, len(usable)).swapaxes(0, 1)
        dot_main = dot_main - np.einsum("kij,ij->kj", loadings, loadings[0])
        main_squares = unless_aliased(dot_main[0], squares[0])
        residuals, main_column, basis = self.adjusted
        main = residuals, dot_residuals[0] / main_squares, main_column @ genotypes, basis @ loadings[0]
        scores: list[np.ndarray] = []
        contributions: list[np.ndarray] = []
        for k in range(1, len(self.scales)):
            slope = dot_main[k] / main_squares
            unless_aliased(squares[k] - _dots(loadings[k], loadings[k]) - slope * dot_main[k], squares[k])
            product = self.scales[k], self.scales[0], slope, self.basis @ (loadings[k] - slope * loadings[0])
            by_family = _family_scores(genotypes, self.donors, self.families, product, main)
            score, variance = dot_residuals[k] - slope * dot_residuals[0], _dots(by_family, by_family)
            for earlier_score, earlier in zip(scores, contributions, strict=True):  # Gram-Schmidt across traits
                overlap = _dots(earlier, by_family)
                score, by_family = score - overlap * earlier_score, by_family - overlap * earlier
            scale = unless_aliased(_dots(by_family, by_family) if scores else variance, variance) ** -0.5
            by_family *= scale
            scores.append(score * scale)
            contributions.append(by_family)
        return scores, contributions, usable


@kernel
def _family_scores(
    genotypes: np.ndarray, donors: np.ndarray, families: np.ndarray, product: tuple, main: tuple
) -> np.ndarray:
    """Each family's sum of (genotype x trait column) x (residual), both less their fit by covariates and genotype.

    Parameters
    ----------
    genotypes : (donors, variants)
    donors, families : (samples,)
    product
        The product column's scales and the main effect's (samples,), the slopes of the one on the other (variants,),
        and what the covariates fit of the remainder (samples, variants).
    main
        The residuals (samples,), the main effects (variants,), the main effect's columns and what the covariates fit
        of them (samples, variants). All but the effects have had the leverage adjustment.

    Returns
    -------
    (families, variants) sums.
    """
    scales, main_scales, slopes, product_fits = product
    residuals, effects, mains, main_fits = main
    sums = np.zeros((families.max() + 1, len(slopes)))
    for i in range(len(donors)):
        genotype, family_sums = genotypes[donors[i]], sums[families[i]]
        scale, main_scale, residual = scales[i], main_scales[i], residuals[i]
        for j in range(len(slopes)):
            column = (scale - slopes[j] * main_scale) * genotype[j] - product_fits[i, j]
            family_sums[j] += column * (residual - effects[j] * (mains[i, j] - main_fits[i, j]))
    return sums


def _dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The dot product of each column of `left` with the same column of `right`."""
    return np.einsum("ij,ij->j", left, right)
