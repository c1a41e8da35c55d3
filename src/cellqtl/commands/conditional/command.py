"""`conditional`: the independent eQTLs of a finished run's eGenes."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from cellqtl.association.covariance import Basis, has_variance_components
from cellqtl.association.null_model import NullModel
from cellqtl.commands.conditional.settings import ConditionalSettings
from cellqtl.commands.conditional.statistics import GeneWindow, Signal, independent_signals, refit_together
from cellqtl.commands.conditional.tables import SIGNALS, Conditional, ConditionalRecord
from cellqtl.followup.analysis import ReopeningAnalysis
from cellqtl.followup.egenes import FittedBatch, analyse_egenes
from cellqtl.models.gene_models import GeneModels
from cellqtl.running.checkpoints import read_checkpoints
from cellqtl.running.session import Progress, Session
from cellqtl.settings.models import Model


def conditional(
    folder: Path | str | None = None, *, progress: Progress | None = None, **options: object
) -> Conditional:
    """Find each eGene's independent eQTLs.

    A forward pass makes each lead variant a covariate and repeats the run's gene-level test, until no variant passes.
    A backward pass then searches the window again for each lead, given all the others, as tensorQTL's
    `map_independent` does. Before each search, a mixed model's variance components are fitted again without the leads'
    effects. The run's inputs are read again.

    Returns
    -------
    Conditional
        `signals` is the table of `conditional_signals.tsv`.
    """
    settings = ConditionalSettings.resolve(folder=folder, **options)
    return Conditioning(settings).launch(progress, returning=Conditional)


class Conditioning(ReopeningAnalysis[ConditionalSettings, ConditionalRecord]):
    name = "conditional"
    needs_of_model = "Conditioning would leave part of a strong effect on counts behind, to pass for another signal."

    def suits(self, model: Model) -> bool:
        return model.is_linear

    def work(self, session: Session) -> None:
        egenes = self.calls
        thresholds = {name: self._threshold(name) for name in sorted(egenes["cell_type"].unique())}
        analyse = partial(batch_signals, egenes=egenes, thresholds=thresholds, max_signals=self.settings.max_signals)
        checkpoints = analyse_egenes(session, self.reopened, egenes, analyse, task="Finding independent signals in")
        signals = read_checkpoints(checkpoints, SIGNALS.names)
        if len(signals):
            signals = egenes[["cell_type", "gene_id"]].merge(signals)  # into the order of genes.tsv
        SIGNALS.write(signals, session.folder.staged)
        self.record["thresholds"] = thresholds

    def _threshold(self, cell_type: str) -> float:
        """The largest gene-level p-value of a further signal."""
        if self.settings.signal_p:
            return self.settings.signal_p
        genes = self.run.genes[self.run.genes["cell_type"] == cell_type]
        p_of_egenes = genes["p_gene"][genes["is_egene"]]
        if p_of_egenes.empty:  # all calls are borrowed, so a signal needs what a first own call would have
            return self.run.settings.fdr / int(genes["p_gene"].count())
        run_threshold = self.run.record["cell_types"][cell_type].get("p_gene_threshold") or p_of_egenes.max()
        # With few genes, the gap after the last eGene can put the run's threshold far above its false discovery rate.
        return float(min(run_threshold, self.run.settings.fdr))


def batch_signals(
    batch: FittedBatch, *, egenes: pd.DataFrame, thresholds: dict[str, float], max_signals: int
) -> pd.DataFrame:
    """The rows of `conditional_signals.tsv` for one batch. Each gene starts from its lead in `egenes`."""
    genotypes, cell_type, settings = batch.genotypes, batch.cell_type, batch.study.settings
    in_batch = egenes["gene_id"].isin(genotypes.genes["gene_id"]) & (egenes["cell_type"] == cell_type.name)
    leads = egenes[in_batch].set_index("gene_id").to_dict("index")
    number_of_variant = {name: number for number, name in enumerate(genotypes.variants["variant_id"].to_pylist())}
    region, permutations = genotypes.region_and_permutations(cell_type, batch.study)
    refit, gene_rows = partial(fit_without, cell_type.gene_models, batch.bases), genotypes.genes["row"].to_numpy()
    refits = has_variance_components(batch.bases)
    searches = []
    for gene, (gene_id, span) in enumerate(zip(genotypes.genes["gene_id"], genotypes.windows, strict=True)):
        window = GeneWindow(
            batch.null_models[gene],
            region,
            permutations,
            span,
            distances=genotypes.distances(gene, span),
            frequencies=genotypes.frequency[span],
            new_generator=partial(genotypes.generator, gene, settings.seed),
            weigh_by_distance=settings.gene_test == "distance",
            likelihood_ratio=settings.test == "lrt",
            fit_without=partial(refit, gene_rows[[gene]]) if refits else None,
            supported=settings.uses_supported_scan,
        )
        lead = leads[gene_id]
        variant_number = number_of_variant.get(lead["variant_id"], -1)
        if lead["is_egene"]:
            first: Signal | None = Signal(variant_number, lead["p_gene"], lead["beta"], lead["se"], lead["p_nominal"])
        else:
            first = window.borrowed_signal(variant_number)
        if first is not None:
            searches.append((gene, gene_id, window, first))
    if refits:
        searched = gene_rows[[gene for gene, *_ in searches]]
        windows = [(window, first.variant) for *_, window, first in searches]
        refit_together(windows, lambda genes, by_donor: refit(searched[genes], by_donor))

    rows, threshold = [], thresholds[cell_type.name]
    for _, gene_id, window, first in searches:
        lead = leads[gene_id]
        signals = independent_signals(window, first, threshold, max_signals, keep_first=not lead["is_egene"])
        gene_columns = {"cell_type": cell_type.name, "gene_id": gene_id, "gene_name": lead["gene_name"]}
        for rank, signal in enumerate(signals, 1):
            (variant,) = genotypes.variants.slice(signal.variant, 1).to_pylist()
            variant["tss_distance"] = window.distances[signal.variant - window.span.start]
            rows.append(gene_columns | {"rank": rank, "n_signals": len(signals)} | variant | asdict(signal))
    return pd.DataFrame(rows)


def fit_without(
    gene_models: GeneModels, bases: Sequence[Basis], rows: np.ndarray, by_donor: np.ndarray
) -> list[NullModel]:
    """Fit the null models of the genes in these rows, after subtracting a value for each gene and donor."""
    # The genes keep their rows, since a model may hold more by row than the responses. Unused zeros take no memory.
    responses = np.zeros(gene_models.responses.shape)
    responses[rows] = gene_models.responses[rows] - by_donor[:, bases[0].design.donor_of_sample]
    return replace(gene_models, responses=responses).fit(bases, rows)
