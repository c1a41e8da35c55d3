"""A gene's independent signals, by forward and backward selection."""

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import dataclass, replace
from functools import cache, reduce

import numpy as np

from cellqtl.association.covariance import Basis
from cellqtl.association.null_model import NullModel
from cellqtl.association.permutations import Permutations
from cellqtl.association.region import RegionGenotypes
from cellqtl.association.scan import Scan, scan_genes
from cellqtl.association.tails.supported import supported_scan
from cellqtl.significance.gene_test import evaluate_gene

_NOTHING_LEFT = 1e-8
"""A share of a sum of squares that is rounding alone."""


@dataclass(frozen=True)
class Signal:
    variant: int
    """The lead's place in the region."""
    p_gene: float
    beta: float
    se: float
    p_nominal: float


@dataclass(frozen=True)
class GeneWindow:
    """One gene as its gene-level test sees it. `distances` and `frequencies` are of the variants in `span`."""

    model: NullModel
    region: RegionGenotypes
    permutations: Permutations
    span: range
    distances: np.ndarray
    frequencies: np.ndarray
    new_generator: Callable[[], np.random.Generator]
    weigh_by_distance: bool
    likelihood_ratio: bool
    fit_without: Callable[[np.ndarray], NullModel] | None
    """Fits the gene less a value per donor. None if there are no variance components to choose."""
    supported: bool = False
    """Whether nominal tests go through `supported_scan`."""

    def scan(self, given: Iterable[int], span: range) -> tuple[NullModel, Scan] | None:
        """With these variants as covariates, if they leave anything to test."""
        leads = self.region.dosages[sorted(given)]
        model = reduce(conditioned, leads, self.model)
        if model.scores @ model.scores < _NOTHING_LEFT * (self.model.scores @ self.model.scores):
            return None
        if self.fit_without and len(leads):
            # The run's model takes the leads for a donor effect, which would hide weaker signals.
            model = reduce(conditioned, leads, self.fit_without(_explained_by(leads, self.model)))
        scan = next(scan_genes(self.region, [model], [span], likelihood_ratio=self.likelihood_ratio))
        if self.supported:
            scan = supported_scan(scan, model, self.region.dosages, groups=self.permutations.groups)
        return (model, scan) if len(scan.variants) else None

    def best(self, given: Iterable[int]) -> Signal | None:
        """The lead once these variants are covariates."""
        if (scanned := self.scan(given, self.span)) is None:
            return None
        model, scan = scanned
        own = scan.variants - self.span.start
        test = evaluate_gene(
            scan,
            model,
            self.permutations,
            self.new_generator(),
            distances=self.distances[own],
            frequencies=self.frequencies[own],
            weigh_by_distance=self.weigh_by_distance,
            likelihood_ratio=self.likelihood_ratio,
        )
        return _signal(scan, test.lead, test.p_gene)


def _explained_by(dosages: np.ndarray, model: NullModel) -> np.ndarray:
    """Each donor's fitted value from these variants together, by generalised least squares."""
    centred = (dosages - dosages.mean(axis=1, keepdims=True, dtype=np.float64)).T
    rotated = model.basis.rotate(centred)
    products = rotated.T @ model.rotated_table
    loadings, scores = products[:, :-1], products[:, -1]
    information = (rotated.T * model.weights) @ rotated - loadings @ loadings.T
    return centred @ np.linalg.lstsq(information, scores, rcond=_NOTHING_LEFT)[0]


def conditioned(model: NullModel, dosages: np.ndarray) -> NullModel:
    """The model with one more covariate, a value per donor: Pd loses b b', for b = Pd g / sqrt(g' Pd g)."""
    centred = dosages[:, None] - dosages.mean(dtype=np.float64)
    rotated, loadings = model.basis.rotate(centred)[:, 0], model.rotated_table[:, :-1]
    projected = model.weights * rotated - loadings @ (rotated @ loadings)
    information = rotated @ projected
    if information <= _NOTHING_LEFT * (model.weights @ rotated**2):
        return model
    loading, scores = projected / np.sqrt(information), model.rotated_table[:, -1]
    effect = rotated @ scores / np.sqrt(information)
    changed = np.column_stack([loading, scores - effect * loading])

    return replace(
        model,
        basis=_counting(model.basis, centred),
        table=np.hstack([model.table[:, :-1], model.basis.to_donors(changed)]),
        rotated_table=np.hstack([loadings, changed]),
        effects=np.append(model.effects, effect),
        residual_sum_of_squares=model.residual_sum_of_squares - effect**2,
    )


def _counting(basis: Basis, by_donor: np.ndarray) -> Basis:
    """A copy for tests alone, which count their degrees of freedom from its design. It cannot fit a gene."""
    wider, design = copy(basis), basis.design
    covariate = by_donor[design.donor_of_sample]
    covariate -= design.covariates @ (design.covariates.T @ covariate)
    wider.design = replace(design, covariates=np.hstack([design.covariates, covariate / np.linalg.norm(covariate)]))
    return wider


def independent_signals(gene: GeneWindow, first: Signal, threshold: float, most: int) -> list[Signal]:
    """In the order of finding, with the effects of one model of all leads. `first` is the unconditional lead."""
    best = cache(gene.best)
    n_samples, n_covariates = gene.model.basis.design.covariates.shape
    most = min(most, max(1, (n_samples - n_covariates) // 2))
    forward = [first.variant]
    while len(forward) < most and (signal := best(frozenset(forward))) and signal.p_gene <= threshold:
        forward.append(signal.variant)
    if len(forward) == 1:
        return [first]

    kept: dict[int, Signal] = {}
    for variant in forward:
        signal = best(frozenset(forward) - {variant})
        if signal and signal.p_gene <= threshold:
            kept.setdefault(signal.variant, signal)
    return list(kept.values()) if list(kept) == forward else _refitted(gene, kept)


def _refitted(gene: GeneWindow, kept: dict[int, Signal]) -> list[Signal]:
    """Each lead's effect given the others. Of leads that explain each other wholly, the last is dropped."""
    signals = []
    for variant in reversed(kept):
        if (scanned := gene.scan(kept.keys() - {variant}, range(variant, variant + 1))) is None:
            return _refitted(gene, {other: signal for other, signal in kept.items() if other != variant})
        signals.append(_signal(scanned[1], 0, kept[variant].p_gene))
    return signals[::-1]


def _signal(scan: Scan, place: int, p_gene: float) -> Signal:
    return Signal(int(scan.variants[place]), p_gene, scan.beta[place], scan.se[place], scan.p_nominal[place])
