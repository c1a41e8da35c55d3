"""Nominal tests that claim no more than the donors support.

The t test counts samples, trusts the model's variances, and takes the residuals to be normal. Where one of these is in
doubt, a variant gets the weaker of its t test and a test that does without it. Standard errors grow to match.
"""

from dataclasses import replace

import numpy as np

from cellqtl.association.null_model import NullModel
from cellqtl.association.packed import PackedDosages
from cellqtl.association.permutations import wallace_factor
from cellqtl.association.scan import Scan, nominal_p, unexplained
from cellqtl.association.tails.donor_scale import DonorScale
from cellqtl.association.tails.score_shape import permutation_z2, plain_z2

_CLOSE_FIT = 0.7
"""A share of the residual sum of squares that one variant explains."""
_FAR_STRONGER = 1.5
"""The t test's z^2 over that of the plain correlation."""


def has_normal_tail(scan: Scan, model: NullModel, dosages: PackedDosages) -> bool:
    """Whether normal theory holds for the gene's strongest tests.

    Covariates can smear a sparse gene's scores until they look normal. A variant that its few donors carry then fits
    closely in the model, and far less well without it.
    """
    if not model.normal:
        return False
    if scan.explained.max(initial=0) < _CLOSE_FIT * model.residual_sum_of_squares:
        return True
    best = [np.argmax(scan.explained)]
    plain = plain_z2(model.scores, dosages, scan.variants[best])
    return bool(_z2_of(scan.explained[best], model)[0] < _FAR_STRONGER * plain[0])


def supported_scan(
    scan: Scan,
    model: NullModel,
    dosages: PackedDosages,
    *,
    groups: np.ndarray | None = None,
    scale: DonorScale | None = None,
) -> Scan:
    """The scan's t tests, held to permutations of the genotypes within `groups` unless the gene `has_normal_tail`.

    With a `scale`, they are also held to it, which knows the donors' effective number and their relatedness.
    """
    normal = has_normal_tail(scan, model, dosages)
    if normal and scale is None:
        return scan
    lowered = scan.explained if scale is None else at_donor_level(scan.explained, model, scale)
    if not normal:
        held = permutation_z2(model.scores, dosages, scan.variants, _z2_of(lowered, model), groups)
        lowered = np.minimum(lowered, _explaining(held, model))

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


def _z2_of(explained: np.ndarray, model: NullModel) -> np.ndarray:
    """The z^2 that are as rare as the t tests of these sums of squares."""
    return _wallace_factor(model) * np.log1p(explained / unexplained(model, explained))


def _explaining(z2: np.ndarray, model: NullModel) -> np.ndarray:
    """The sums of squares whose t tests are as rare as these z^2."""
    return -np.expm1(-z2 / _wallace_factor(model)) * model.residual_sum_of_squares


def _wallace_factor(model: NullModel) -> float:
    n_samples, n_covariates = model.basis.design.covariates.shape
    return wallace_factor(n_samples - n_covariates + 1)
