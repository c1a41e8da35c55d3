"""From a matrix of genes by samples to latent factors, by any method, without the dead and duplicate ones."""

import logging
from dataclasses import dataclass, field, replace

import numpy as np

from cellqtl.errors import InputError, TooManyEffects
from cellqtl.latent.how_many import buja_eyuboglu, elbow
from cellqtl.latent.mofa import mofa_factors
from cellqtl.latent.pca import principal_components, sample_precisions
from cellqtl.latent.peer import Peer
from cellqtl.latent.recipes import apply_recipe, varies

logger = logging.getLogger(__name__)

DEAD_SD = 1e-3
"""A factor whose prior has unit variance is dead below this standard deviation."""
DUPLICATE_R2 = 0.98
"""A factor is a duplicate if those kept before it explain this share of its variance."""
_ADVICE = "Standardise the genes (as recipe 11 does), rescale large covariates, or ask for fewer factors."


@dataclass(frozen=True)
class Factors:
    """Learnt factors and their diagnostics. Factors are numbered from 1, in the method's own order."""

    all_scores: np.ndarray
    """Samples x factors, including those that were dropped."""
    relevance: np.ndarray
    """For each factor, its share of variance (PCA and MOFA) or 1 / alpha (PEER)."""
    n_genes: int
    """The number of genes that the factors were learnt from."""
    converged: bool | None = True
    """None if the method does not say."""
    n_iterations: int | None = None
    redundant: dict[int, str] = field(default_factory=dict)
    """The numbers of the factors that add nothing, each with its reason: `dead` or `duplicate`."""
    dropped: dict[int, str] = field(default_factory=dict)
    """The redundant factors, unless they were to be kept."""

    @property
    def scores(self) -> np.ndarray:
        """Samples x kept factors. "k factors" are the first k columns."""
        return _without(self.all_scores, self.dropped)


def most_factors(n_samples: int, n_genes: int, n_known: int = 0) -> int:
    """The most factors that can be learnt. With the known covariates, they must be fewer than samples and genes."""
    return max(min(n_samples, n_genes) - n_known - 1, 0)


def learn_factors(
    values: np.ndarray,
    *,
    method: str = "pca",
    recipe: int | None = None,
    n_factors: int | str,
    known: np.ndarray | None = None,
    sampling_variance: np.ndarray | None = None,
    top_genes: int = 2000,
    keep_redundant: bool = False,
    seed: int = 0,
    warn: bool = True,
) -> Factors:
    """Learn latent factors of expression, and find those that are dead or duplicate.

    Parameters
    ----------
    values : (genes, samples)
    method
        `pca`, `peer` (Stegle et al. 2010), `mofa` or `mofa-dense` (Argelaguet et al. 2020).
    recipe, top_genes
        As for `apply_recipe`. Without a recipe, PCA centres the genes and weighs the samples. With one it does
        neither, as in Xue et al. (2023).
    n_factors
        A number, or a rule: `elbow`, or `be` for Buja and Eyuboglu's permutations.
    known : (samples, covariates), optional
        Only PEER uses them.
    sampling_variance : (samples,), optional
        What PCA weighs the samples by; see `sample_precisions`.
    keep_redundant
        Whether `Factors.scores` keeps dead and duplicate factors.
    seed
        For MOFA's start and the permutations.
    warn
        Whether to log missing, redundant and unconverged factors.

    Returns
    -------
    The factors, which are fewer than asked for if PCA runs out of variance.

    Raises
    ------
    TooManyEffects
        If `n_factors` is above `most_factors`.
    """
    values = np.asarray(values, np.float64)
    known = known if method == "peer" and known is not None else np.empty((values.shape[1], 0))
    _require_finite(values, "genes")
    _require_finite(known.T, "known covariates")
    prepared = apply_recipe(values, recipe, top_genes=top_genes)[0]
    n_genes, n_samples = prepared.shape
    n_usable = int(varies(prepared).sum())
    most = most_factors(n_samples, n_usable, known.shape[1])
    if not isinstance(n_factors, str) and n_factors > most:
        beside = f" beside {known.shape[1]} known covariates" if known.shape[1] else ""
        raise TooManyEffects(
            f"{n_samples} samples and {n_usable} usable genes allow at most {most} factors{beside}, not {n_factors}. "
            "Ask for fewer: a factor needs about 5 samples or more."
        )

    factors = Factors(np.empty((n_samples, 0)), np.empty(0), n_genes)
    if not n_factors or not most:
        return factors
    if method == "pca" or n_factors == "elbow":
        weights = None
        if sampling_variance is not None and recipe is None and method == "pca":
            weights = sample_precisions(prepared, sampling_variance)
        components, shares = principal_components(prepared, most, weights=weights, centre=recipe is None)
    if isinstance(n_factors, str):
        n_factors = min(elbow(shares) if n_factors == "elbow" else buja_eyuboglu(prepared, seed=seed), most)
    if method == "pca":
        components = components[:, :n_factors].copy()
        factors = Factors(components, shares[: components.shape[1]], n_genes)
    elif n_factors and method == "peer":
        factors = _peer_factors(prepared, n_factors, known)
    elif n_factors:
        scores, shares = mofa_factors(prepared, n_factors, sparse=method == "mofa", seed=seed)
        factors = Factors(scores, shares, n_genes, converged=None)

    # A component has the units of the values, so a small one is not dead.
    scale = np.sqrt(np.square(factors.all_scores).mean(axis=0)) if method == "pca" else 1
    redundant = _find_redundant(factors.all_scores / scale)
    if warn:
        n_learnt = factors.all_scores.shape[1]
        if n_learnt < n_factors:
            logger.warning("Of the %d factors asked for, only %d have any variance and are used.", n_factors, n_learnt)
        if factors.converged is False:
            logger.warning(
                "PEER did not converge in %d iterations; its last factors are used. On standardised genes, later "
                "iterations mostly rescale them, and their scale does not affect mapping.",
                factors.n_iterations,
            )
        _warn_of_redundant(redundant, n_learnt, "Kept" if keep_redundant else "Dropped")
    return replace(factors, redundant=redundant, dropped={} if keep_redundant else redundant)


def drop_redundant(scores: np.ndarray) -> tuple[np.ndarray, dict[int, str]]:
    """Drop dead and duplicate factors, with a warning.

    Parameters
    ----------
    scores : (samples, factors)
        Finite factors whose prior has unit variance.

    Returns
    -------
    The kept columns; and the numbers (from 1) of the others, each with `dead` or `duplicate`.
    """
    dropped = _find_redundant(scores)
    _warn_of_redundant(dropped, scores.shape[1], "Dropped")
    return _without(scores, dropped), dropped


def _find_redundant(scores: np.ndarray) -> dict[int, str]:
    redundant = {}
    basis = np.empty((0, len(scores)))
    for number, centred in enumerate((scores - scores.mean(axis=0)).T, 1):
        remainder = centred - (basis @ centred) @ basis
        if centred.std() < DEAD_SD:
            redundant[number] = "dead"
        elif remainder @ remainder <= (1 - DUPLICATE_R2) * (centred @ centred):
            redundant[number] = "duplicate"
        else:
            basis = np.vstack([basis, remainder / np.linalg.norm(remainder)])
    return redundant


def _peer_factors(values: np.ndarray, n_factors: int, known: np.ndarray) -> Factors:
    try:
        with np.errstate(over="raise", invalid="raise", divide="raise"):
            peer = Peer(values, n_factors, known=known).fit()
    except (FloatingPointError, np.linalg.LinAlgError) as error:
        raise InputError(f"PEER broke down ({error}). {_ADVICE}") from error
    if not (np.isfinite(peer.factors).all() and np.isfinite(peer.relevance).all()):
        raise InputError(f"PEER gave factors that are not numbers. {_ADVICE}")
    return Factors(peer.factors, peer.relevance, len(values), peer.converged, len(peer.trace))


def _require_finite(rows: np.ndarray, noun: str) -> None:
    # The bound keeps squares from overflowing.
    if n_bad := (~(np.abs(rows) < 1e100).all(axis=1)).sum():
        raise InputError(
            f"{n_bad} of the {len(rows)} {noun} have missing or infinite values, so factors cannot be learnt. "
            f"Remove those {noun}, or the samples in which they have such values."
        )


def _without(scores: np.ndarray, dropped: dict[int, str]) -> np.ndarray:
    return np.delete(scores, [number - 1 for number in dropped], axis=1)


def _warn_of_redundant(redundant: dict[int, str], n_factors: int, action: str) -> None:
    if redundant:
        listed = ", ".join(f"factor {number} ({reason})" for number, reason in redundant.items())
        logger.warning("%s %d of the %d factors, which add nothing: %s.", action, len(redundant), n_factors, listed)
