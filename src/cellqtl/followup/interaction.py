"""Genotype by trait. A mixed model weighs the samples, and errors are clustered by family.

So the tests hold if the trait changes the variance, or if donors differ in their response to it.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from cellqtl.association.covariance import Basis, Design, sampling_shares
from cellqtl.association.null_model import fit_null_models
from cellqtl.followup.clustered import ALIASED, Clusters, Estimates, clustered_fit, identified
from cellqtl.followup.fold_change import fit_mean, fold_changes
from cellqtl.precision import SMALLEST_P
from cellqtl.significance.gene_level import NullDistribution

_VARIANTS_AT_ONCE = 256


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
        dosages = dosages[self.clusters.donor_of_sample].astype(np.float64)
        modifiers = np.column_stack([np.ones(len(dosages)), self.traits])
        if self.multiplicative:
            return fold_changes(self.values, self.depths, self.covariates, dosages, modifiers, self.clusters)
        design = np.column_stack([self.covariates, dosages[:, None] * modifiers])
        if not identified(design, modifiers.shape[1]):
            return None
        whitener = self._whitener(self.values, design, 1 / self.depths)
        return clustered_fit(whitener @ design, whitener @ self.values, self.clusters, modifiers.shape[1])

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
        basis = np.linalg.qr(whitener @ self.covariates)[0]
        unshrinking = self.clusters.unshrinking(basis)
        observed, null = np.empty(len(dosages)), np.full(len(signs), -np.inf)
        for start in range(0, len(dosages), _VARIANTS_AT_ONCE):
            block = slice(start, start + _VARIANTS_AT_ONCE)
            scores, parts, usable = self._scores(dosages[block], whitener @ response, whitener, basis, unshrinking)
            handicaps = np.where(usable, penalties[block], np.inf)
            observed[block] = np.square(scores).sum(axis=0) - handicaps
            flipped = sum(np.square(signs @ part.astype(np.float32)) for part in parts)
            null = np.maximum(null, (flipped - handicaps.astype(np.float32)).max(axis=1))
        lead = int(observed.round(6).argmax())
        if np.isinf(observed[lead]):
            return None
        # The law of the tail is one for a single degree of freedom.
        tails = special.chdtrc(self.traits.shape[1], np.append(null, observed[lead]).clip(0))
        statistics = special.chdtri(1, tails.clip(SMALLEST_P))
        return lead, max(float(NullDistribution(statistics[:-1]).p_value(statistics[-1])), tails[-1], SMALLEST_P)

    def _scores(
        self,
        dosages: np.ndarray,
        response: np.ndarray,
        whitener: sparse.csr_array,
        basis: np.ndarray,
        unshrinking: sparse.csr_array,
    ) -> tuple[list[np.ndarray], list[np.ndarray], np.ndarray]:
        """By trait: independent scores of variance 1 and the families' parts in them. Then which variants have them."""
        usable = np.ones(len(dosages), bool)

        def beyond_covariates(columns: np.ndarray) -> np.ndarray:
            return columns - basis @ (basis.T @ columns)

        def length_of(remainder: np.ndarray, whole: np.ndarray) -> np.ndarray:
            length = np.sqrt(_dots(remainder, remainder))
            np.logical_and(usable, length > ALIASED * np.sqrt(_dots(whole, whole)), out=usable)
            return np.where(usable, length, np.inf)

        genotypes = dosages.T[self.clusters.donor_of_sample].astype(np.float64)
        main = beyond_covariates(whole := whitener @ genotypes)
        main /= length_of(main, whole)
        residuals = beyond_covariates(response)
        residuals = residuals[:, None] - main * (residuals @ main)
        restored = unshrinking @ residuals
        scores: list[np.ndarray] = []
        parts: list[np.ndarray] = []
        for trait in self.traits.T:
            product = beyond_covariates(whole := whitener @ (genotypes * trait[:, None]))
            product -= main * _dots(main, product)
            product /= length_of(product, whole)
            score, part = _dots(product, residuals), self.clusters.sums @ (product * restored)
            whole = part
            for earlier_score, earlier in zip(scores, parts, strict=True):
                overlap = _dots(earlier, part)
                score, part = score - overlap * earlier_score, part - overlap * earlier
            spread = length_of(part, whole)
            scores.append(score / spread)
            parts.append(part / spread)
        return scores, parts, usable

    def _whitener(self, response: np.ndarray, columns: np.ndarray, noise: np.ndarray) -> sparse.csr_array:
        """The inverse root of the covariance that REML finds for a donor effect and this sampling noise."""
        design = Design(self.clusters.donor_of_sample, np.linalg.qr(columns)[0], True, sampling_variance=noise)
        shares = [1.0] if self.multiplicative else sampling_shares(design.scaled_sampling)[::3]
        (model,) = fit_null_models([Basis(design, share) for share in shares], response[None], restricted=True)
        own = 1 / model.basis.precision
        return self.clusters.by_donor.inverse_root(lambda rows: own[rows, None] * np.eye(rows.shape[1]) + model.ratio)


def _dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", left, right)
