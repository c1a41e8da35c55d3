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
"""A variant fits closely if it explains this share of the residual sum of squares."""
_FAR_STRONGER = 1.5
"""A close fit is in doubt if its t test's z^2 is this many times that of the plain correlation."""


def has_normal_tail(scan: Scan, model: NullModel, dosages: PackedDosages) -> bool:
    """Whether normal theory holds for the gene's strongest tests.

    Covariates can smear a sparse gene's scores until they look normal. Such a gene shows itself by a variant that its
    few expressing donors carry: that fits closely in the model, but correlates far less with the plain scores.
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
    """Weaken the t tests that claim more than the donors support.

    Unless the gene `has_normal_tail`, no p-value stays below that from permuting the variant's genotypes.

    Parameters
    ----------
    scan, model
        One gene's t tests, and the null model that gave them.
    dosages
        The region's genotypes.
    groups : (donors,), optional
        A label for each donor. Genotypes are permuted within labels.
    scale : optional
        If given, no test stays stronger than it is on this scale, which allows for few or related donors.

    Returns
    -------
    The scan with larger `p_nominal` and `se` where needed. `beta` and `explained` stay.
    """
    normal = has_normal_tail(scan, model, dosages)
    if normal and scale is None:
        return scan
    lowered = scan.explained if scale is None else at_donor_level(scan.explained, model, scale)
    if not normal:
        permuted_z2 = permutation_z2(model.scores, dosages, scan.variants, _z2_of(lowered, model), groups)
        lowered = np.minimum(lowered, _explaining(permuted_z2, model))

    changed = np.flatnonzero(lowered < scan.explained)
    # A standard error grows by the factor by which its t statistic falls.
    before = scan.explained[changed] / unexplained(model, scan.explained[changed])
    after = lowered[changed] / unexplained(model, lowered[changed])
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
    """The factor of the plain correlation that has the t test's degrees of freedom."""
    return wallace_factor(model.residual_degrees_of_freedom + 1)
