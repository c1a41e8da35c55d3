"""Genotype by trait. A mixed model weighs the samples, and errors are clustered by family.

So the tests hold if the trait changes the variance, or if donors differ in their response to it.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from cellqtl.association.clustered import ALIASED, Clusters, Estimates, clustered_fit, identified
from cellqtl.association.covariance import Basis, Design, sampling_shares
from cellqtl.association.fold_change import changes_from_constant, fit_mean, fold_changes
from cellqtl.association.null_model import fit_null_models
from cellqtl.jit import kernel
from cellqtl.precision import SMALLEST_P
from cellqtl.significance.gene_level import NullDistribution

_VARIANTS_AT_ONCE = 256
_CHANGES = slice(1, None)
_SCORE_TEST_SLACK = 10
"""Wald's p-value may be this many times smaller than the score test's."""


@dataclass(frozen=True)
class TraitModel:
    """One gene. Arrays have a row for each sample."""

    values: np.ndarray
    depths: np.ndarray
    multiplicative: bool
    """Whether the values are abundances, on which effects multiply; otherwise effects add."""
    covariates: np.ndarray
    """They span the intercept, which is first, and the traits."""
    traits: np.ndarray
    """One column for a number; for levels, an indicator of each but the first."""
    clusters: Clusters

    def fit_pair(self, dosages: np.ndarray) -> Estimates | None:
        """The effect where the traits are 0, then its change with each. `dosages` are by donor."""
        dosages, modifiers = self._by_sample(dosages)
        if self.multiplicative:
            return fold_changes(self.values, self.depths, self.covariates, dosages, modifiers, self.clusters)
        design = np.column_stack([self.covariates, dosages[:, None] * modifiers])
        if not identified(design, modifiers.shape[1]):
            return None
        whitener = self._whitener(self.values, design, 1 / self.depths)
        noise_columns = np.column_stack([modifiers, dosages])
        return clustered_fit(
            whitener @ design, whitener @ self.values, self.clusters, modifiers.shape[1], noise_columns
        )

    def p_of_pair(self, dosages: np.ndarray, fit: Estimates) -> float:
        """That the effect which `fit_pair` found does not change with the traits."""
        wald = fit.p_value(_CHANGES)
        if not self.multiplicative:
            return wald
        # A few outlying donors can pull a fold change far out, where its error is small. The score test is not misled.
        step = changes_from_constant(
            self.values, self.depths, self.covariates, *self._by_sample(dosages), self.clusters
        )
        return wald if step is None else max(wald, step.p_value(_CHANGES) / _SCORE_TEST_SLACK)

    def scan(self, dosages: np.ndarray, penalties: np.ndarray, signs: np.ndarray) -> tuple[int, float] | None:
        """The best of these variants (rows) and the gene's p-value, from flipping the signs of families' scores.

        Each variant's scores are taken after its own main effect. `signs` are draws x families.
        """
        response, noise = self.values, 1 / self.depths
        if self.multiplicative:
            # Relative to a mean that has the trait, an eQTL with one fold change is the same line at every level.
            fit = fit_mean(self.values, self.depths, self.covariates, np.zeros(len(noise)), self.traits[:, :0])
            response, noise = fit.residuals, fit.noise
        whitener = self._whitener(response, self.covariates, noise)
        scorer = _Scorer(self, whitener, response)
        observed, null = np.empty(len(dosages)), np.full(len(signs), -np.inf, np.float32)
        for start in range(0, len(dosages), _VARIANTS_AT_ONCE):
            block = slice(start, start + _VARIANTS_AT_ONCE)
            scores, parts, usable = scorer.scores(np.ascontiguousarray(dosages[block].T, np.float64))
            handicaps = np.where(usable, penalties[block], np.inf)
            observed[block] = np.square(scores).sum(axis=0) - handicaps
            flipped = np.concatenate(parts, axis=1, dtype=np.float32).T @ signs.T
            _raise(null, flipped.reshape(len(parts), -1, len(signs)), handicaps.astype(np.float32))
        lead = int(observed.round(6).argmax())
        if np.isinf(observed[lead]):
            return None
        statistics, freedom = np.append(null, observed[lead]).clip(0), self.traits.shape[1]
        least = max(special.chdtrc(freedom, statistics[-1]), SMALLEST_P)
        if freedom > 1:  # the law of the tail is one for a single degree of freedom
            statistics = special.ndtri(special.chdtrc(freedom, statistics).clip(SMALLEST_P) / 2) ** 2
        return lead, max(float(NullDistribution(statistics[:-1]).p_value(statistics[-1])), least)

    def _by_sample(self, dosages: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The dosages, and the columns with which their effect changes: a constant, then the traits."""
        dosages = dosages[self.clusters.donor_of_sample].astype(np.float64)
        return dosages, np.column_stack([np.ones(len(dosages)), self.traits])

    def _whitener(self, response: np.ndarray, columns: np.ndarray, noise: np.ndarray) -> sparse.csr_array:
        """The inverse root of the covariance that REML finds for a donor effect and this sampling noise."""
        design = Design(self.clusters.donor_of_sample, np.linalg.qr(columns)[0], True, sampling_variance=noise)
        shares = [1.0] if self.multiplicative else sampling_shares(design.scaled_sampling)[::3]
        (model,) = fit_null_models([Basis(design, share) for share in shares], response[None], restricted=True)
        own = 1 / model.basis.precision
        return self.clusters.by_donor.inverse_root(lambda rows: own[rows, None] * np.eye(rows.shape[1]) + model.ratio)


class _Scorer:
    """One gene's whitened model. The whitener mixes only a donor's own samples, so it just scales their genotype."""

    def __init__(self, model: TraitModel, whitener: sparse.csr_array, response: np.ndarray) -> None:
        clusters, n_samples = model.clusters, len(response)
        self.donors, self.families = clusters.donor_of_sample, clusters.by_family.of_sample
        self.basis = np.linalg.qr(whitener @ model.covariates)[0]
        residuals = whitener @ response
        residuals -= self.basis @ (self.basis.T @ residuals)
        self.scales = (whitener @ np.column_stack([np.ones(n_samples), model.traits])).T.copy()
        """Of the genotype in the main effect's column, then in each product's."""
        columns = [sparse.csr_array((scale, self.donors, np.arange(n_samples + 1))) for scale in self.scales]
        self.crossing = np.vstack([(own.T @ np.column_stack([self.basis, residuals])).T for own in columns])
        self.squaring = np.stack([own.T @ scale for own in columns for scale in (self.scales[0], own.data)])
        unshrinking = clusters.unshrinking(self.basis)
        self.restored = [unshrinking @ part for part in (residuals, columns[0], self.basis)]

    def scores(self, genotypes: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray], np.ndarray]:
        """By trait: independent scores of variance 1 and the families' parts in them. Then which variants have them.

        `genotypes` are donors x variants.
        """
        usable = np.ones(genotypes.shape[1], bool)

        def unless_aliased(remainder: np.ndarray, whole: np.ndarray) -> np.ndarray:
            """Both are squared lengths."""
            np.logical_and(usable, remainder > ALIASED**2 * whole, out=usable)
            return np.where(usable, remainder, np.inf)

        crossed = (self.crossing @ genotypes).reshape(len(self.scales), -1, len(usable))
        loadings, by_residuals = crossed[:, :-1], crossed[:, -1]
        by_main, squares = (self.squaring @ np.square(genotypes)).reshape(-1, 2, len(usable)).swapaxes(0, 1)
        by_main = by_main - np.einsum("kij,ij->kj", loadings, loadings[0])
        main = unless_aliased(by_main[0], squares[0])
        effect, (residuals, main_column, basis) = by_residuals[0] / main, self.restored
        restored = residuals, effect, main_column @ genotypes, basis @ loadings[0]
        scores: list[np.ndarray] = []
        parts: list[np.ndarray] = []
        for k in range(1, len(self.scales)):
            slope = by_main[k] / main
            unless_aliased(squares[k] - _dots(loadings[k], loadings[k]) - slope * by_main[k], squares[k])
            product = self.scales[k], self.scales[0], slope, self.basis @ (loadings[k] - slope * loadings[0])
            part = _family_parts(genotypes, self.donors, self.families, product, restored)
            score, whole = by_residuals[k] - slope * by_residuals[0], _dots(part, part)
            for earlier_score, earlier in zip(scores, parts, strict=True):
                overlap = _dots(earlier, part)
                score, part = score - overlap * earlier_score, part - overlap * earlier
            scale = unless_aliased(_dots(part, part) if parts else whole, whole) ** -0.5
            part *= scale
            scores.append(score * scale)
            parts.append(part)
        return scores, parts, usable


@kernel
def _family_parts(
    genotypes: np.ndarray, donors: np.ndarray, families: np.ndarray, product: tuple, restored: tuple
) -> np.ndarray:
    """Sums the product's column times the unshrunk residuals, each less its fit by the covariates and the variant."""
    scales, main_scales, slopes, product_fits = product
    residuals, effects, mains, main_fits = restored
    parts = np.zeros((families.max() + 1, len(slopes)))
    for i in range(len(donors)):
        genotype, part = genotypes[donors[i]], parts[families[i]]
        scale, main_scale, residual = scales[i], main_scales[i], residuals[i]
        for j in range(len(slopes)):
            column = (scale - slopes[j] * main_scale) * genotype[j] - product_fits[i, j]
            part[j] += column * (residual - effects[j] * (mains[i, j] - main_fits[i, j]))
    return parts


@kernel
def _raise(highest: np.ndarray, scores: np.ndarray, handicaps: np.ndarray) -> None:
    """To each draw's largest sum of squares less its handicap. `scores` are traits x variants x draws."""
    totals = np.empty_like(highest)
    for variant in range(len(handicaps)):
        totals[:] = -handicaps[variant]
        for trait in range(len(scores)):
            for draw in range(len(totals)):
                totals[draw] += scores[trait, variant, draw] * scores[trait, variant, draw]
        for draw in range(len(totals)):
            highest[draw] = max(highest[draw], totals[draw])


def _dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", left, right)
