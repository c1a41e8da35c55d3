"""Nominal tests that claim no more than the donors support.

The t test counts samples, trusts the model's variances, and takes the residuals to be normal. Where one of these is in
doubt, a variant gets the weaker of its t test and a test that does without it. Standard errors grow to match.
"""

from dataclasses import replace

import numpy as np

from cellqtl.association.donor_scale import DonorScale
from cellqtl.association.null_model import NullModel
from cellqtl.association.packed import PackedDosages
from cellqtl.association.permutations import wallace_factor
from cellqtl.association.scan import Scan, nominal_p, unexplained
from cellqtl.association.score_shape import permutation_z2


def supported_scan(scan: Scan, model: NullModel, dosages: PackedDosages, scale: DonorScale | None = None) -> Scan:
    """The scan's t tests, held to permutations of the genotypes if the gene's phenotype is not normal.

    With a `scale`, they are also held to it, which knows the donors' effective number and their relatedness.
    """
    if model.normal and scale is None:
        return scan
    lowered = scan.explained if scale is None else at_donor_level(scan.explained, model, scale)
    if not model.normal:
        z2 = _wallace_factor(model) * np.log1p(lowered / unexplained(model, lowered))
        lowered = np.minimum(lowered, _explaining(permutation_z2(model.scores, dosages, scan.variants, z2), model))

    changed = np.flatnonzero(lowered < scan.explained)
    before, after = (
        explained[changed] / unexplained(model, explained[changed]) for explained in (scan.explained, lowered)
    )
    se, p_nominal = scan.se.copy(), scan.p_nominal.copy()
    se[changed] *= np.sqrt(before / np.maximum(after, 1e-12 * before))
    p_nominal[changed] = nominal_p(model, lowered[changed], likelihood_ratio=False)
    return replace(scan, se=se, p_nominal=p_nominal)


def at_donor_level(explained: np.ndarray, model: NullModel, scale: DonorScale) -> np.ndarray:
    """The sums of squares, lowered to those whose t test is as rare as they are on the permutations' scale."""
    return np.minimum(explained, _explaining(scale(explained), model))


def _explaining(z2: np.ndarray, model: NullModel) -> np.ndarray:
    """The sums of squares whose t tests are as rare as these z^2."""
    return -np.expm1(-z2 / _wallace_factor(model)) * model.residual_sum_of_squares


def _wallace_factor(model: NullModel) -> float:
    n_samples, n_covariates = model.basis.design.covariates.shape
    return wallace_factor(n_samples - n_covariates + 1)
