"""From one gene's scan to its lead variant, its p-value and the pairs that may prove significant."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from cellqtl.association.null_model import NullModel
from cellqtl.association.permutations import Permutations
from cellqtl.association.power import BORDERLINE_Z2
from cellqtl.association.scan import Scan, nominal_p
from cellqtl.association.tails.donor_scale import DonorScale, donor_scale, nested_donor_scales
from cellqtl.association.tails.score_shape import permutation_z2, plain_z2
from cellqtl.association.tails.supported import at_donor_level, has_normal_tail
from cellqtl.precision import SMALLEST_P
from cellqtl.significance.gene_level import BonferroniBound, NullDistribution, chi_square_tail, distance_penalties

_TIED = 1e-5
"""Statistics this close differ by rounding alone, as those of variants in perfect LD do."""
_FEW_EFFECTIVE_DONORS = 20
_CURVE_POINTS = 24


class _Tests(NamedTuple):
    """Some variants' numbers in the region, their z^2 on the permutations' scale, and their penalties."""

    variants: np.ndarray
    z2: np.ndarray
    penalties: np.ndarray


@dataclass(frozen=True)
class GeneTest:
    """One gene's gene-level test. `lead` and `candidates` are positions in the arrays of its `Scan`."""

    lead: int
    p_gene: float
    effective_donors: float
    """How many equally informative donors the model's weights and covariates leave."""
    candidates: np.ndarray
    """The lead, the variants in the null distribution's tail, and the other variant with the least nominal p-value."""
    p_adjusted: np.ndarray
    """The gene-level p-value that each candidate would give as the lead."""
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
    """Test whether a gene has an eQTL, by comparing its best variant with the best under each permutation.

    The statistic is the largest z^2 less its variant's penalty, with z^2 on the permutations' scale.

    Parameters
    ----------
    scan, model
        The gene's nominal tests, and the null model that gave them.
    permutations
        Those of the scan's region. If their number is 0, a Bonferroni bound takes their place.
    generator
        The gene's own random numbers.
    distances, frequencies : (variants of the scan,)
        Distances to the TSS, and allele frequencies. Among tied variants, the nearest is the lead.
    weigh_by_distance
        Whether to apply `distance_penalties`. Without them, the smallest p-value decides.
    likelihood_ratio
        Whether the scan's p-values are of the likelihood ratio.
    donor_level
        Whether the scan went through `supported_scan` with the scale.
    scale : optional
        The model's `donor_scale`, if it is already computed.

    Returns
    -------
    The lead variant, the gene's p-value, and the variants that may prove significant.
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
        p_adjusted = _supported_p(p_adjusted, tests, model.scores, null, permutations, n_tests_of_window)
        best = candidates[p_adjusted <= p_adjusted.min() * (1 + _TIED)]
        lead = int(best[_nearest_of_best(statistics[best], distances[best])])

    # The threshold curve follows the scale's own points, from the last one before the tail.
    first_in_tail = np.searchsorted(scale.z2, null.tail_start + penalties[lead]).clip(1, len(scale.z2) - 1)
    knots = slice(first_in_tail - 1, first_in_tail - 1 + _CURVE_POINTS)
    explained = at_donor_level(scale.explained[knots], model, scale) if donor_level else scale.explained[knots]
    p_needed = nominal_p(model, explained, likelihood_ratio=likelihood_ratio)
    curve = np.stack([adjust(scale.z2[knots] - penalties[lead], p_needed), p_needed])
    p_gene = p_adjusted[np.searchsorted(candidates, lead)]
    return GeneTest(lead, p_gene, scale.effective_donors, candidates, p_adjusted, curve)


def _nearest_of_best(statistics: np.ndarray, distances: np.ndarray) -> int:
    """Of the variants that tie for the largest statistic, the nearest to the TSS."""
    best = np.flatnonzero(statistics >= statistics.max() - _TIED * (1 + abs(statistics.max())))
    return int(best[np.argmin(np.abs(distances[best]))])


def _is_mostly_covariates(model: NullModel, scale: DonorScale) -> bool:
    """Whether the covariates leave few effective donors. The fitted tail is then too light even for a normal gene."""
    return scale.effective_donors < min(_FEW_EFFECTIVE_DONORS, len(model.scores) / 2)


def _supported_p(
    p_fitted: np.ndarray,
    tests: _Tests,
    scores: np.ndarray,
    null: NullDistribution,
    permutations: Permutations,
    n_tests: float,
) -> np.ndarray:
    """Gene-level p-values that go beyond the permutations only as far as the donors' scores allow.

    The fitted tail holds for normal scores. These scores make a variant's test more likely by some excess, which is
    summed over the window by Bonferroni's bound. A p-value is raised to that bound, but not above what the permutations
    show.
    """
    beyond, dosages = p_fitted < null.least_counted, permutations.dosages
    variants, z2, penalties = (values[beyond] for values in tests)
    excess = chi_square_tail(permutation_z2(scores, dosages, variants, z2, permutations.groups)) - chi_square_tail(z2)
    bound = excess * n_tests * np.exp(penalties / 2)
    counted = np.maximum(null.p_value(plain_z2(scores, dosages, variants) - penalties), null.least_counted)
    supported = p_fitted.copy()
    supported[beyond] = np.maximum(p_fitted[beyond], np.minimum(bound, counted))
    return supported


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
    """A gene's p-value for each of several numbers of leading covariates, from one set of permutations.

    Parameters
    ----------
    explained : (rows, counts)
    row_of_variant : (variants,)
        The gene's results from `scan_nested`.
    model, permutations, generator
        As in `evaluate_gene`.
    variants, penalties : (variants,)
        The window's numbers in the region, and their penalties.
    n_covariates : (counts,)
        As given to `scan_nested`.
    reference
        The position in `n_covariates` of the model whose scores are permuted.

    Returns
    -------
    (counts,)
    """
    scores = model.nested_scores(n_covariates, reference)
    null = NullDistribution(permutations.draw(scores, variants, penalties, generator))
    scales = nested_donor_scales(model, permutations.genotypes, n_covariates)
    row_penalties = np.full(len(explained), np.inf)
    np.minimum.at(row_penalties, row_of_variant, penalties)
    # A straight line is close enough to each scale to find the best variant.
    slopes = np.array([BORDERLINE_Z2 / np.interp(BORDERLINE_Z2, scale.z2, scale.explained) for scale in scales])
    best = (explained * slopes - row_penalties[:, None]).argmax(axis=0)
    z2 = np.array([scale(explained[best[column], column]) for column, scale in enumerate(scales)])
    p_genes = null.p_value(z2 - row_penalties[best])
    tail_in_doubt = _is_mostly_covariates(model, scales[reference]) or not model.normal
    if tail_in_doubt and p_genes.min() < null.least_counted:
        tests = _Tests(variants[np.argmax(row_of_variant == best[:, None], axis=1)], z2, row_penalties[best])
        n_tests = permutations.n_tests(variants, penalties)
        p_genes = _supported_p(p_genes, tests, scores, null, permutations, n_tests)
    return np.maximum(p_genes, SMALLEST_P)


def nominal_threshold(threshold_curve: np.ndarray, p_gene_threshold: float) -> float:
    """The nominal p-value that a variant with the lead's weight needs, to reach a gene-level threshold.

    `threshold_curve` is that of the gene's `GeneTest`. It is interpolated in the logs of both p-values.
    """
    p_gene, p_nominal = -np.log(threshold_curve)
    return float(np.exp(-np.interp(-np.log(p_gene_threshold), p_gene, p_nominal)))
