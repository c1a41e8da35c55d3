"""Pools the effects of several studies. Arrays are studies by pairs, with NaN where a study lacks a value."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from cellqtl.precision import SMALLEST_P


@dataclass(frozen=True)
class Pooled:
    """Each pair's pooled test.

    `p`, `z` and `se` assume that no donor is in two studies. `p_shared` is valid whatever donors the studies share.
    """

    p: np.ndarray
    z: np.ndarray
    beta: np.ndarray
    se: np.ndarray
    p_shared: np.ndarray


def pool_effects(
    p: np.ndarray, z: np.ndarray, beta: np.ndarray, se: np.ndarray, *, n_tries: np.ndarray | None = None
) -> Pooled:
    """Fixed-effect meta-analysis of each pair, by the best method that its studies allow.

    Effects are weighted by their inverse variances. If a study has no standard error, the z-scores are summed with
    equal weights. If one has no sign, the smallest p-value is taken, through `best_of`.

    Parameters
    ----------
    p, z, beta, se : (studies, pairs)
        For the same allele in all studies. A study lacks a pair where `p` is NaN.
    n_tries : (pairs,), optional
        The number of studies in which a pair could have appeared, if they list only their significant pairs.

    Returns
    -------
    Arrays of shape (pairs,).
    """
    present = ~np.isnan(p)
    n_present = present.sum(axis=0)
    weighted = (~present | np.isfinite(beta + se)).all(axis=0) & (n_present > 0)
    weights = np.where(present, np.where(weighted, 1 / se, 1), 0)
    total = np.where(n_present > 0, (weights**2).sum(axis=0), np.nan)
    pooled_z = np.where(present, weights * z, 0).sum(axis=0) / np.sqrt(total)
    pooled_beta = np.where(present, weights**2 * beta, 0).sum(axis=0) / total
    pooled_beta = np.where(weighted | (n_present == 1), pooled_beta, np.nan)
    # A study whose effect runs against the pooled one is no evidence for it.
    p_shared = best_of(np.where(z * pooled_z < 0, 1, p), n_present if n_tries is None else n_tries)
    pooled_p = np.maximum(2 * ndtr(-np.abs(pooled_z)), SMALLEST_P)
    pooled_p = np.where(np.isnan(pooled_z) | (n_present == 1), best_of(p, n_present), pooled_p)
    return Pooled(pooled_p, pooled_z, pooled_beta, np.where(weighted, total**-0.5, np.nan), p_shared)


def best_of(p: np.ndarray, n_tries: np.ndarray) -> np.ndarray:
    """Each pair's smallest p-value over the studies, with Sidak's correction for its `n_tries`.

    `p` is studies x pairs. The correction holds for two-sided z-tests under any correlation.
    """
    smallest = np.fmin.reduce(p, axis=0)
    with np.errstate(divide="ignore"):
        return np.where(n_tries == 1, smallest, -np.expm1(n_tries * np.log1p(-smallest)))
