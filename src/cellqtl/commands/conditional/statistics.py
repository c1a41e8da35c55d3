"""A gene's independent signals, by forward and backward selection."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, reduce

import numpy as np

from cellqtl.association.conditioning import NOTHING_LEFT, conditioned, genetic_values
from cellqtl.association.null_model import NullModel
from cellqtl.association.permutations import Permutations
from cellqtl.association.region import RegionGenotypes
from cellqtl.association.scan import Scan, scan_genes
from cellqtl.association.tails.supported import supported_scan
from cellqtl.significance.gene_test import evaluate_gene


@dataclass(frozen=True)
class Signal:
    """One independent eQTL of a gene, as tested with the gene's other signals as covariates."""

    variant: int
    """The lead's number in the region."""
    p_gene: float
    beta: float
    se: float
    p_nominal: float


@dataclass(frozen=True)
class GeneWindow:
    """What a gene's gene-level test needs. `distances` to the TSS and `frequencies` are of the variants in `span`."""

    model: NullModel
    region: RegionGenotypes
    permutations: Permutations
    span: range
    distances: np.ndarray
    frequencies: np.ndarray
    new_generator: Callable[[], np.random.Generator]
    """Makes the gene's random generator afresh, so that every test has the same permutations."""
    weigh_by_distance: bool
    likelihood_ratio: bool
    fit_without: Callable[[np.ndarray], list[NullModel]] | None
    """`fit_without` for this gene. None if there are no variance components to choose."""
    supported: bool = False
    """Whether nominal tests go through `supported_scan`."""
    refitted: dict[tuple[int, ...], NullModel] = field(default_factory=dict)
    """The fits without some leads' effects that were made beforehand, by those leads."""

    def with_covariates(self, leads: np.ndarray) -> NullModel | None:
        """The run's model with these dosages as covariates. None if they leave nothing to explain."""
        model = reduce(conditioned, leads, self.model)
        return None if model.scores @ model.scores < NOTHING_LEFT * (self.model.scores @ self.model.scores) else model

    def scan(self, given: Iterable[int], span: range) -> tuple[NullModel, Scan] | None:
        """The model with the `given` variants as covariates, and its scan of `span`. None if nothing can be tested."""
        given = sorted(given)
        leads = self.region.dosages[given]
        if refitted := self.refitted.get(tuple(given)):
            model = reduce(conditioned, leads, refitted)
        elif (as_mapped := self.with_covariates(leads)) is None:
            return None
        elif self.fit_without and given:
            # The run's model takes the leads for a donor effect, which would hide weaker signals.
            model = reduce(conditioned, leads, self.fit_without(genetic_values(self.model, leads)[None])[0])
        else:
            model = as_mapped
        scan = next(scan_genes(self.region, [model], [span], likelihood_ratio=self.likelihood_ratio))
        if self.supported:
            scan = supported_scan(scan, model, self.region.dosages, groups=self.permutations.groups)
        return (model, scan) if len(scan.variants) else None

    def best(self, given: Iterable[int]) -> Signal | None:
        """The lead variant and its gene-level test, with the `given` variants as covariates."""
        if (scanned := self.scan(given, self.span)) is None:
            return None
        model, scan = scanned
        in_span = scan.variants - self.span.start
        test = evaluate_gene(
            scan,
            model,
            self.permutations,
            self.new_generator(),
            distances=self.distances[in_span],
            frequencies=self.frequencies[in_span],
            weigh_by_distance=self.weigh_by_distance,
            likelihood_ratio=self.likelihood_ratio,
        )
        return _signal(scan, test.lead, test.p_gene)

    def borrowed_signal(self, variant: int) -> Signal | None:
        """A variant that all cell types chose together, with its effect in this one and no gene-level p-value.

        If it cannot be tested here, the window's best variant stands for it.
        """
        scanned = self.scan((), range(variant, variant + 1)) if variant in self.span else None
        return _signal(scanned[1], 0, np.nan) if scanned else self.best(())


def refit_together(
    genes: Sequence[tuple[GeneWindow, int]], fit_without: Callable[[list[int], np.ndarray], list[NullModel]]
) -> None:
    """Make each gene's fit without its first lead, which every search needs. Together, they take a tenth of the time.

    `genes` come with their leads. `fit_without` takes some genes' places among them, and a value per gene and donor.
    """
    values = {}
    for number, (gene, lead) in enumerate(genes):
        if gene.with_covariates(dosages := gene.region.dosages[[lead]]):
            values[number] = genetic_values(gene.model, dosages)
    if values:
        for number, model in zip(values, fit_without(list(values), np.array(list(values.values()))), strict=True):
            gene, lead = genes[number]
            gene.refitted[lead,] = model


def independent_signals(
    gene: GeneWindow, first: Signal, threshold: float, most: int, *, keep_first: bool = False
) -> list[Signal]:
    """Select a gene's independent eQTLs.

    The forward pass adds the best variant, given those before it, while that passes the threshold. The backward pass
    scans again for each signal, given all the others, and keeps the best variant if it passes.

    Parameters
    ----------
    gene
        The gene's model and genotypes.
    first
        The lead without any condition.
    threshold
        The largest gene-level p-value that counts.
    most
        The most signals to select. They never take more than half of the residual degrees of freedom.
    keep_first
        Whether `first` stays without passing the threshold, since its evidence is from other cell types too.

    Returns
    -------
    The signals in the order of finding, with their effects in one model of all of them.
    """
    best = cache(gene.best)
    most = min(most, max(1, gene.model.residual_degrees_of_freedom // 2))
    forward = [first.variant]
    while len(forward) < most and (signal := best(frozenset(forward))) and signal.p_gene <= threshold:
        forward.append(signal.variant)
    if len(forward) == 1:
        return [first]

    kept: dict[int, Signal] = {}
    for variant in forward:
        if keep_first and variant == first.variant:
            kept[variant] = first
        elif (signal := best(frozenset(forward) - {variant})) and signal.p_gene <= threshold:
            kept.setdefault(signal.variant, signal)
    return list(kept.values()) if list(kept) == forward and not keep_first else _refitted(gene, kept)


def _refitted(gene: GeneWindow, kept: dict[int, Signal]) -> list[Signal]:
    """Each lead's effect given the others. Of leads that explain each other wholly, the last is dropped."""
    signals = []
    for variant in reversed(kept):
        if (scanned := gene.scan(kept.keys() - {variant}, range(variant, variant + 1))) is None:
            return _refitted(gene, {other: signal for other, signal in kept.items() if other != variant})
        signals.append(_signal(scanned[1], 0, kept[variant].p_gene))
    return signals[::-1]


def _signal(scan: Scan, index: int, p_gene: float) -> Signal:
    return Signal(int(scan.variants[index]), p_gene, scan.beta[index], scan.se[index], scan.p_nominal[index])
