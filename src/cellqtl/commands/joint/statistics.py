"""One gene in several cell types: a test of their summed scores, and the best of it and each type's own test.

Scores are over all donors, with 0 where a type lacks one. Whatever is computed from the scores alone stays the same
when donors are permuted jointly, so it may shape the test.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize

from cellqtl.association.covariance import Basis, Design
from cellqtl.association.null_model import fit_null_models
from cellqtl.association.permutations import Permutations
from cellqtl.association.region import RegionGenotypes
from cellqtl.association.scan import scan_genes
from cellqtl.precision import SMALLEST_P
from cellqtl.significance.gene_level import distance_penalties
from cellqtl.significance.gene_test import evaluate_gene

SHARED_WEIGHT = 0.5
"""The share of the error rate that goes to the summed scores. The cell types divide the rest evenly."""
_SHRINKAGE = 0.25
"""How far the correlations among the cell types' scores are shrunk towards 0."""
_COUNTED = 0.1
"""Down to this p-value, the permutations are counted. Below it, the tests' overlap is extrapolated."""
_TAIL_POWER = 0.1
"""Correlated tests overlap less in the far tail: as about this power of p, for normal scores with r = 0.8."""


@dataclass(frozen=True)
class Window:
    """A gene's cis window among the donors of all cell types. `distances` and `frequencies` are of its `variants`."""

    region: RegionGenotypes
    permutations: Permutations
    variants: range
    distances: np.ndarray
    frequencies: np.ndarray
    weigh_by_distance: bool
    seed: int

    def test(self, scores: np.ndarray, basis: Basis) -> tuple[float, int]:
        """The gene-level p-value and the lead of donor scores, taken as a phenotype without covariates."""
        (model,) = fit_null_models([basis], scores[None], restricted=True)
        (scan,) = scan_genes(self.region, [model], [self.variants], likelihood_ratio=False)
        test = evaluate_gene(
            scan,
            model,
            self.permutations,
            np.random.default_rng(self.seed),
            distances=self.distances[scan.variants - self.variants.start],
            frequencies=self.frequencies[scan.variants - self.variants.start],
            weigh_by_distance=self.weigh_by_distance,
            likelihood_ratio=False,
        )
        return float(test.p_gene), int(scan.variants[test.lead])

    def draw(self, scores: Sequence[np.ndarray]) -> np.ndarray:
        """Each score vector's statistic under the same permutations of donors: vectors x permutations."""
        variants = np.arange(self.variants.start, self.variants.stop)
        penalties = np.zeros(len(variants))
        if self.weigh_by_distance:
            penalties = distance_penalties(self.distances, self.frequencies)
        draws = [self.permutations.draw(row, variants, penalties, np.random.default_rng(self.seed)) for row in scores]
        return np.stack(draws)


@dataclass(frozen=True)
class JointTest:
    """One gene's test of having an eQTL in any cell type."""

    p: float
    p_shared: float
    """The gene-level p-value of the summed scores alone."""
    shared_lead: int
    """The number in the region of the summed scores' lead variant."""
    shared_wins: bool
    """Whether the summed scores have a smaller p / weight than any one cell type."""


def plain_basis(n_donors: int) -> Basis:
    """The basis of a linear model with one sample a donor and only an intercept."""
    return Basis(Design(np.arange(n_donors), np.full((n_donors, 1), n_donors**-0.5)), 0.0)


def shared_scores(scores: np.ndarray) -> np.ndarray:
    """The weighted sum of cell types x donors scores that best shows an effect common to all types.

    A row's length is its expected z-score per unit of effect. Types that share their noise count for less, and no
    weight is negative.
    """
    lengths = np.linalg.norm(scores, axis=1)
    directions = scores / lengths[:, None]
    root = np.linalg.cholesky((1 - _SHRINKAGE) * directions @ directions.T + _SHRINKAGE * np.eye(len(scores)))
    return optimize.nnls(root.T, np.linalg.solve(root, lengths / lengths.max()))[0] @ directions


def evaluate_jointly(scores: np.ndarray, p_types: np.ndarray, window: Window, basis: Basis) -> JointTest:
    """Test whether a gene has an eQTL in any cell type, by the best of the types' tests and a test of summed scores.

    Parameters
    ----------
    scores : (cell types, donors)
        Scores for a common effect, with 0 where a type lacks the donor.
    p_types : (cell types,)
        Each type's gene-level p-value.
    window
        The gene's variants.
    basis
        `plain_basis` of all donors.

    Returns
    -------
    The joint p-value, which allows for the correlation among the tests, and the test of the summed scores.
    """
    shared = shared_scores(scores)
    p_shared, lead = window.test(shared, basis)
    p = np.append(p_shared, p_types)
    weights = np.append(SHARED_WEIGHT, np.full(len(scores), (1 - SHARED_WEIGHT) / len(scores)))
    p_joint = best_of_tests(p, weights, window.draw([shared, *scores]), np.random.default_rng([window.seed, 1]))
    return JointTest(p_joint, p_shared, lead, bool(np.argmin(p / weights) == 0))


def best_of_tests(p: np.ndarray, weights: np.ndarray, permuted: np.ndarray, generator: np.random.Generator) -> float:
    """The chance under the null hypothesis that the smallest p / weight of several tests is as small as observed.

    That smallest value is itself the weighted Bonferroni p-value. The permutations only show how much the tests
    overlap, and so how far it can be lowered.

    Parameters
    ----------
    p, weights : (tests,)
        The weights sum to 1.
    permuted : (tests, permutations)
        Each test's statistic under the same permutations.
    generator
        Spreads the permutations' p-values within their ranks.
    """
    bonferroni, n = float(np.min(p / weights)), permuted.shape[1]
    ranks = np.argsort(np.argsort(-permuted, axis=1, kind="stable"), axis=1)
    # Spread within their ranks, p-values are uniform even at thresholds that few permutations reach.
    least = np.sort(((ranks + generator.random(n)) / n / weights[:, None]).min(axis=0))
    shares, anchor = np.arange(1, n + 1) / (n + 1), int(_COUNTED * n)
    if bonferroni >= least[anchor]:
        p_joint = float(np.interp(bonferroni, least, shares, right=1))
    else:
        overlap = 1 - shares[anchor] / least[anchor]
        p_joint = bonferroni * (1 - overlap * (bonferroni / least[anchor]) ** _TAIL_POWER)
    return float(np.clip(p_joint, max(p.min(), SMALLEST_P), bonferroni))
