"""From one gene's scan to its lead variant, its p-value and the pairs that may prove significant."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from cellqtl.association.null_model import NullModel
from cellqtl.association.permutations import Permutations
from cellqtl.association.power import BORDERLINE_Z2
from cellqtl.association.scan import Scan, nominal_p
from cellqtl.association.tails.donor_scale import DonorScale, donor_scale, donor_scales
from cellqtl.association.tails.score_shape import permutation_z2, plain_z2
from cellqtl.association.tails.supported import at_donor_level, has_normal_tail
from cellqtl.precision import SMALLEST_P
from cellqtl.significance.gene_level import BonferroniBound, NullDistribution, chi_square_tail, distance_penalties

_TIED = 1e-5
"""Statistics this close differ by rounding alone, as those of variants in perfect LD do."""
_FEW_EFFECTIVE_DONORS = 20


class _Tests(NamedTuple):
    """Of some variants of a region, on the permutations' scale."""

    variants: np.ndarray
    z2: np.ndarray
    penalties: np.ndarray


@dataclass(frozen=True)
class GeneTest:
    """Variants are numbered as in the gene's `Scan`."""

    lead: int
    p_gene: float
    effective_donors: float
    candidates: np.ndarray
    """The lead, the variants in the tail of the null distribution, and the least nominal p-value outside it."""
    p_adjusted: np.ndarray
    """Of each candidate: the gene-level p-value that it would give as the lead."""
    threshold_curve: np.ndarray
    """Two descending rows: gene-level p-values, and the nominal ones that give them at the lead's weight."""


def evaluate_gene(
    scan: Scan,
    model: NullModel,
    permutations: Permutations,
    generator: np.random.Generator,
    *,
    distances: np.ndarray,
    frequencies: np.ndarray | float,
    weigh_by_distance: bool,
    likelihood_ratio: bool,
    donor_level: bool = False,
    scale: DonorScale | None = None,
) -> GeneTest:
    """Compare the gene's best variant with the best under each permutation. `distances` are to the TSS.

    `donor_level` says that the scan was held to the donors' scale. `scale` is the model's, if it is at hand.
    """
    penalties = distance_penalties(distances, frequencies) if weigh_by_distance else np.zeros(len(distances))
    scale = scale or donor_scale(model, permutations.genotypes)
    null: NullDistribution | BonferroniBound
    if permutations.n_permutations:
        null, n_tests = NullDistribution(permutations.draw(model.scores, scan.variants, penalties, generator)), 1.0
    else:
        null = BonferroniBound(penalties)
        n_tests, nominal = null.n_tests, nominal_p(model, scale.explained, likelihood_ratio=likelihood_ratio)
        # The bound claims no more than the nominal tests do.
        scale = replace(scale, z2=np.minimum(scale.z2, special.ndtri(nominal / 2) ** 2))
    z2 = scale(scan.explained)
    dosages = permutations.dosages
    tail_in_doubt = _is_mostly_covariates(model, scale) or not has_normal_tail(scan, model, dosages)
    if tail_in_doubt and not permutations.n_permutations:
        z2 = np.minimum(z2, permutation_z2(model.scores, dosages, scan.variants, z2, permutations.groups))
    statistics = z2 - penalties
    lead = _nearest_of_best(statistics, distances)

    def adjust(statistics: np.ndarray, p_nominal: np.ndarray) -> np.ndarray:
        # Looking at many variants cannot make one more significant, however far the tail is extrapolated.
        return np.maximum(null.p_value(statistics), np.minimum(n_tests * p_nominal, 1))

    in_tail = statistics > null.tail_start
    # The strongest of the other pairs tells under which nominal p-value all pairs are significant.
    in_tail[[lead, np.argmin(np.where(in_tail, np.inf, scan.p_nominal))]] = True
    candidates = np.flatnonzero(in_tail)
    p_adjusted = adjust(statistics[candidates], scan.p_nominal[candidates])
    if tail_in_doubt and isinstance(null, NullDistribution) and p_adjusted.min() < null.least_counted:
        n_tests_of_window = permutations.n_tests(scan.variants, penalties)
        tests = _Tests(scan.variants[candidates], z2[candidates], penalties[candidates])
        p_adjusted = _held_to_donors(p_adjusted, tests, model.scores, null, permutations, n_tests_of_window)
        best = candidates[p_adjusted <= p_adjusted.min() * (1 + _TIED)]
        lead = int(best[_nearest_of_best(statistics[best], distances[best])])

    knots = np.searchsorted(scale.z2, null.tail_start + penalties[lead]).clip(1, len(scale.z2) - 1) - 1 + np.arange(24)
    knots = knots[knots < len(scale.z2)]
    explained = at_donor_level(scale.explained[knots], model, scale) if donor_level else scale.explained[knots]
    needed = nominal_p(model, explained, likelihood_ratio=likelihood_ratio)
    curve = np.stack([adjust(scale.z2[knots] - penalties[lead], needed), needed])
    p_gene = p_adjusted[np.searchsorted(candidates, lead)]
    return GeneTest(lead, p_gene, scale.effective_donors, candidates, p_adjusted, curve)


def _nearest_of_best(statistics: np.ndarray, distances: np.ndarray) -> int:
    """Of the variants that tie for the largest statistic, the nearest to the TSS."""
    best = np.flatnonzero(statistics >= statistics.max() - _TIED * (1 + abs(statistics.max())))
    return int(best[np.argmin(np.abs(distances[best]))])


def _is_mostly_covariates(model: NullModel, scale: DonorScale) -> bool:
    """Whether the covariates leave few effective donors. The fitted tail is then too light even for a normal gene."""
    return scale.effective_donors < min(_FEW_EFFECTIVE_DONORS, len(model.scores) / 2)


def _held_to_donors(
    p_fitted: np.ndarray,
    tests: _Tests,
    scores: np.ndarray,
    null: NullDistribution,
    permutations: Permutations,
    n_tests: float,
) -> np.ndarray:
    """Gene-level p-values that go beyond the permutations only as far as the donors' scores allow.

    The fitted tail stands for normal scores. What the gene's own scores add to a variant's chance is counted over the
    window by Bonferroni's bound. That never undoes what the permutations themselves show.
    """
    beyond, dosages = p_fitted < null.least_counted, permutations.dosages
    variants, z2, penalties = (values[beyond] for values in tests)
    added = chi_square_tail(permutation_z2(scores, dosages, variants, z2, permutations.groups)) - chi_square_tail(z2)
    bound = added * n_tests * np.exp(penalties / 2)
    counted = np.maximum(null.p_value(plain_z2(scores, dosages, variants) - penalties), null.least_counted)
    held = p_fitted.copy()
    held[beyond] = np.maximum(p_fitted[beyond], np.minimum(bound, counted))
    return held


def nested_p_genes(
    explained: np.ndarray,
    model: NullModel,
    permutations: Permutations,
    generator: np.random.Generator,
    *,
    variants: np.ndarray,
    row_of_variant: np.ndarray,
    penalties: np.ndarray,
    n_covariates: np.ndarray,
    reference: int,
) -> np.ndarray:
    """The gene's p-value for each column of `scan_nested`, all against the permutations of the reference column."""
    scores = model.table @ model.nested(n_covariates)[1][:, reference]
    null = NullDistribution(permutations.draw(scores, variants, penalties, generator))
    scales = donor_scales(model, permutations.genotypes, n_covariates)
    row_penalties = np.full(len(explained), np.inf)
    np.minimum.at(row_penalties, row_of_variant, penalties)
    # A straight line is close enough to each scale to find the best variant.
    slopes = np.array([BORDERLINE_Z2 / np.interp(BORDERLINE_Z2, scale.z2, scale.explained) for scale in scales])
    best = (explained * slopes - row_penalties[:, None]).argmax(axis=0)
    z2 = np.array([scale(explained[row, column]) for column, (scale, row) in enumerate(zip(scales, best, strict=True))])
    p_genes = null.p_value(z2 - row_penalties[best])
    tail_in_doubt = _is_mostly_covariates(model, scales[reference]) or not model.normal
    if tail_in_doubt and p_genes.min() < null.least_counted:
        tests = _Tests(variants[np.argmax(row_of_variant == best[:, None], axis=1)], z2, row_penalties[best])
        n_tests = permutations.n_tests(variants, penalties)
        p_genes = _held_to_donors(p_genes, tests, scores, null, permutations, n_tests)
    return np.maximum(p_genes, SMALLEST_P)


def nominal_threshold(threshold_curve: np.ndarray, p_gene_threshold: float) -> float:
    """The nominal p-value with which a variant with the lead's weight reaches a gene-level threshold."""
    p_gene, p_nominal = -np.log(threshold_curve)
    return float(np.exp(-np.interp(-np.log(p_gene_threshold), p_gene, p_nominal)))
