"""One gene in several cell types: a test of their summed scores, and the best of it and the types' own tests.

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
"""Of the error rate, for the summed scores. The cell types divide the rest evenly."""
_SHRINKAGE = 0.25
_COUNTED = 0.1
_TAIL_POWER = 0.1
"""Correlated tests overlap less in the far tail: as about this power of p, for normal scores with r = 0.8."""


@dataclass(frozen=True)
class Window:
    """A gene's variants among all donors."""

    region: RegionGenotypes
    permutations: Permutations
    variants: range
    distances: np.ndarray
    frequencies: np.ndarray
    weigh_by_distance: bool
    seed: int

    def test(self, scores: np.ndarray, basis: Basis) -> tuple[float, int]:
        """The p-value and the lead, with the scores as a phenotype: covariates and random effects are out already."""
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
        """Vectors x permutations. One seed gives every vector the same permutations of donors."""
        variants = np.arange(self.variants.start, self.variants.stop)
        penalties = distance_penalties(self.distances, self.frequencies) * self.weigh_by_distance
        return np.stack(
            [self.permutations.draw(own, variants, penalties, np.random.default_rng(self.seed)) for own in scores]
        )


@dataclass(frozen=True)
class JointTest:
    p: float
    p_shared: float
    shared_lead: int
    """A position in the region."""
    shared_wins: bool


def plain_basis(n_donors: int) -> Basis:
    """Of a linear model with an intercept alone."""
    return Basis(Design(np.arange(n_donors), np.full((n_donors, 1), n_donors**-0.5)), 0.0)


def shared_scores(scores: np.ndarray) -> np.ndarray:
    """The sum of the rows that best shows an effect common to all. Each row is a score for that effect.

    A row's length is its expected z-score per unit of effect. Types that share their noise count for less, and none
    counts against the others.
    """
    lengths = np.linalg.norm(scores, axis=1)
    directions = scores / lengths[:, None]
    root = np.linalg.cholesky((1 - _SHRINKAGE) * directions @ directions.T + _SHRINKAGE * np.eye(len(scores)))
    return optimize.nnls(root.T, np.linalg.solve(root, lengths / lengths.max()))[0] @ directions


def evaluate_jointly(scores: np.ndarray, p_types: np.ndarray, window: Window, basis: Basis) -> JointTest:
    """`scores` are cell types x donors, and `p_types` those types' gene-level p-values."""
    shared = shared_scores(scores)
    p_shared, lead = window.test(shared, basis)
    p = np.append(p_shared, p_types)
    weights = np.append(SHARED_WEIGHT, np.full(len(scores), (1 - SHARED_WEIGHT) / len(scores)))
    p_joint = best_of_tests(p, weights, window.draw([shared, *scores]), np.random.default_rng([window.seed, 1]))
    return JointTest(p_joint, p_shared, lead, bool(np.argmin(p / weights) == 0))


def best_of_tests(p: np.ndarray, weights: np.ndarray, permuted: np.ndarray, generator: np.random.Generator) -> float:
    """The chance of so small a least p / weight. `permuted` has each test's statistic under the same permutations.

    The weights sum to 1, so that least value is Bonferroni's p. The permutations show only how far the tests overlap.
    """
    bonferroni, n = float(np.min(p / weights)), permuted.shape[1]
    ranks = np.argsort(np.argsort(-permuted, axis=1, kind="stable"), axis=1)
    # Spread within their ranks, p-values are uniform even at thresholds that few permutations reach.
    least = np.sort(((ranks + generator.random(n)) / n / weights[:, None]).min(axis=0))
    shares, anchor = np.arange(1, n + 1) / (n + 1), int(_COUNTED * n)
    if bonferroni >= least[anchor]:
        chance = float(np.interp(bonferroni, least, shares, right=1))
    else:
        overlap = 1 - shares[anchor] / least[anchor]
        chance = bonferroni * (1 - overlap * (bonferroni / least[anchor]) ** _TAIL_POWER)
    return float(np.clip(chance, max(p.min(), SMALLEST_P), bonferroni))
