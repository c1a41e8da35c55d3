"""The likelihood of a gene's z-scores, for each way in which an eQTL can act in the cell types.

An eQTL has one causal variant, a size, and a pattern. A pattern gives each cell type its chances of three states: no
effect, an effect of about that size, or one of the opposite sign. "About" is normal, with an SD of `spread` times the
size. There is also a pattern for each type alone.

With independent noise, a pattern's likelihood would be a product over the cell types of a sum over the states. But the
noise is correlated. So for each type, the other types' effects are taken to be normal with the pattern's mean and
variance, and are integrated out. That is one step of expectation propagation (Minka 2001). It is exact if the noise is
independent, or if the pattern leaves no doubt about the states.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cellqtl.borrowing.evidence import Evidence

SIZES = 0.04 * 1.42 ** np.arange(11)
"""The sizes that an eQTL can have, as changes per allele relative to the mean expression."""
NONE, SAME, OPPOSITE = range(3)
"""The states of a cell type."""
_VALUES_AT_A_TIME = 150_000


@dataclass(frozen=True)
class Prior:
    """How common each kind of eQTL is."""

    patterns: np.ndarray
    """Patterns x states x cell types: the chances of the states."""
    shares: np.ndarray
    """The shares of genes with each pattern, then with an eQTL in each type alone. The other genes have none."""
    size_shares: np.ndarray
    """The share of eQTLs with each of `SIZES`."""
    spread: float
    """The SD of an eQTL's effects in the types where it acts, over its size."""

    @property
    def null_share(self) -> float:
        """The share of genes without an eQTL."""
        return 1 - float(self.shares.sum())


class TypeLikelihoods(NamedTuple):
    """The likelihood of each cell type's effect b, in units of the eQTL's size: exp(b * score - b^2 * precision / 2).

    The axes are genes, sizes, cell types and signed candidates.
    """

    score: np.ndarray
    precision: np.ndarray

    def states(self, spread: float) -> tuple[np.ndarray, np.ndarray]:
        """The log likelihoods of the same and of the opposite sign, relative to no effect."""
        damping = 1 / (1 + spread**2 * self.precision)
        linear = self.score * damping
        common = linear * self.score
        common *= spread**2 / 2
        common += (np.log(damping) - self.precision * damping) / 2
        return common + linear, np.subtract(common, linear, out=common)


class PatternFit(NamedTuple):
    """Some genes under one pattern."""

    log_likelihoods: np.ndarray
    """Genes x sizes x signed candidates, relative to no eQTL."""
    same: np.ndarray
    """Genes x sizes x cell types x signed candidates: the posterior chance of that state."""
    opposite: np.ndarray
    types: TypeLikelihoods

    def mean_states(self, weights: np.ndarray) -> np.ndarray:
        """Genes x states x cell types: their chances, summed with these weights of the sizes and signed candidates."""
        same, opposite = ((chances @ weights[..., None]).sum(axis=1)[..., 0] for chances in (self.same, self.opposite))
        none = np.maximum(weights.sum(axis=(1, 2))[:, None] - same - opposite, 0)
        return np.stack([none, same, opposite], axis=1)


class Likelihood:
    """The likelihoods of a few genes. Each candidate variant appears twice, once for each sign of the eQTL."""

    def __init__(self, evidence: Evidence, spread: float) -> None:
        self.spread = spread
        weighted = np.linalg.inv(evidence.correlation.astype(np.float64)) * evidence.strength[:, :, None]
        self._information = weighted * evidence.strength[:, None, :]
        scores = weighted @ np.concatenate([evidence.z, -evidence.z], axis=2)
        self._scores = scores.astype(np.float32)[:, None] * SIZES.astype(np.float32)[:, None, None]
        self.log_weights = np.tile(evidence.log_weights - np.log(2), 2).astype(np.float32)[:, None]
        """Genes x 1 x signed candidates: the log of each one's chance to be causal."""

    @cached_property
    def alone(self) -> TypeLikelihoods:
        """Of each cell type's effect, if the others have none."""
        precision = self._information.diagonal(axis1=1, axis2=2)[:, None, :, None] * SIZES[:, None, None] ** 2
        return TypeLikelihoods(self._scores, precision.astype(np.float32))

    def of_types_alone(self) -> np.ndarray:
        """Genes x sizes x cell types x signed candidates: the log likelihood of an eQTL in that type alone."""
        return self.alone.states(self.spread)[0]

    def of_pattern(self, pattern: np.ndarray) -> PatternFit:
        """Fit a pattern, which is states x cell types."""
        mean = pattern[SAME] - pattern[OPPOSITE]
        variance = (1 - pattern[NONE]) * (1 + self.spread**2) - mean**2
        # In units of the prior SDs, one eigendecomposition gives the effects' posterior covariance at every size.
        sds = np.sqrt(variance)
        values, vectors = np.linalg.eigh(self._information * np.outer(sds, sds))
        shrinkage = 1 / (1 + np.maximum(values, 0)[:, None] * SIZES[:, None] ** 2)
        covariance = (vectors[:, None] * shrinkage[:, :, None]) @ vectors[:, None].mT
        relative_variances = covariance.diagonal(axis1=2, axis2=3)[..., None].copy()
        log_determinants = np.log(relative_variances[..., 0] / shrinkage).sum(axis=2)
        variances = relative_variances * variance[:, None]

        # What the other cell types add to each one's score, by way of the noise that they share with it.
        covariance /= relative_variances
        slopes = covariance.astype(np.float32)
        slopes *= (sds / sds[:, None] - np.eye(len(sds))).astype(np.float32)
        with_prior = self._scores + (mean / variance).astype(np.float32)[:, None]
        from_others = slopes @ with_prior
        type_precision = np.maximum(1 / variances - 1 / variance[:, None], 0).astype(np.float32)
        types = TypeLikelihoods(self._scores + from_others, type_precision)
        with_prior += from_others
        with_prior *= from_others
        coupling = -(variances.mT.astype(np.float32) @ with_prior)[:, :, 0] / 2
        coupling -= log_determinants[..., None].astype(np.float32) / 2

        same, opposite = types.states(self.spread)
        highest = np.maximum(np.maximum(same, opposite), 0)
        chances = np.maximum(pattern, 1e-30).astype(np.float32)[:, :, None]
        total = chances[NONE] * exp_of_negative(-highest)
        for state, likelihoods in ((SAME, same), (OPPOSITE, opposite)):
            likelihoods -= highest
            exp_of_negative(likelihoods)
            likelihoods *= chances[state]
            total += likelihoods
        same /= total
        opposite /= total
        highest += np.log(total, out=total)
        return PatternFit(coupling + highest.sum(axis=2), same, opposite, types)


def in_chunks(evidence: Evidence) -> list[slice]:
    """The genes, so few at a time that their likelihoods stay in the processor's cache."""
    n_at_a_time = max(1, _VALUES_AT_A_TIME // (2 * len(SIZES) * evidence.z[0].size))
    return [slice(start, start + n_at_a_time) for start in range(0, len(evidence), n_at_a_time)]


def exp_of_negative(values: np.ndarray) -> np.ndarray:
    """The exponential of values up to 0, in place. It stops short of subnormal numbers, which are slow."""
    return np.exp(np.maximum(values, -40, out=values), out=values)


def normalised(log_values: np.ndarray, axis: int | tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The values as shares of their sum along the axes, and the log of that sum."""
    highest = log_values.max(axis=axis, keepdims=True)
    shares = exp_of_negative(log_values - highest)
    total = shares.sum(axis=axis, keepdims=True)
    shares /= total
    return shares, np.squeeze(highest + np.log(total), axis)
