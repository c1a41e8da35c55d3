"""`conditional`: the independent eQTLs of a finished run's eGenes."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cellqtl.association.covariance import Basis
from cellqtl.association.null_model import NullModel
from cellqtl.commands.conditional.settings import ConditionalSettings
from cellqtl.commands.conditional.statistics import GeneWindow, Signal, independent_signals
from cellqtl.errors import InputError
from cellqtl.followup.egenes import FittedBatch, analyse_egenes
from cellqtl.followup.legacy import FollowUp, reopen, stage_table
from cellqtl.followup.reopen import Reopened
from cellqtl.models.gene_models import GeneModels, holds_nominal_tests
from cellqtl.results.files import read_result_table
from cellqtl.results.legacy_columns import PAIRS
from cellqtl.results.result import Result, open_result
from cellqtl.running.checkpoints import read_checkpoints
from cellqtl.running.session import Launch, Progress, Session

SIGNALS_FILE = "conditional_signals.tsv"
SIGNALS = (
    {"cell_type": "string", "gene_id": "string", "gene_name": "string", "rank": "int64", "n_signals": "int64"}
    | PAIRS
    | {"p_gene": "float64"}
)


@dataclass(frozen=True)
class Conditional(FollowUp):
    signals: pd.DataFrame = field(repr=False)
    """A row per cell type, eGene and signal."""


def conditional(folder: Path | str | None = None, *, progress: Progress | None = None, **options: Any) -> Conditional:
    """Find each eGene's independent eQTLs. The keywords are the flags of `cellqtl conditional`."""
    settings = ConditionalSettings.resolve(folder=folder, **options)
    with Launch("conditional", settings, progress) as launch:
        if (model := open_result(settings.folder).record["settings"]["model"]) in ("nb", "zinb"):
            raise InputError(
                f"{settings.folder} was made with --model {model}. Conditioning would leave part of a strong effect on "
                "counts behind, to pass for another signal. Map with --model lmm for this analysis."
            )
        reopened = reopen(settings)
        work = partial(_write, reopened=reopened, settings=settings)
        launch.write(work, inputs=reopened.files, outputs=[SIGNALS_FILE])
    return Conditional.of(launch, read_result_table(settings.out / SIGNALS_FILE, SIGNALS))


def _write(session: Session, *, reopened: Reopened, settings: ConditionalSettings) -> None:
    egenes = reopened.run.genes[reopened.run.genes["is_egene"]]
    thresholds = {
        str(name): settings.signal_p or _run_threshold(reopened.run, str(name), p_genes)
        for name, p_genes in egenes.groupby("cell_type")["p_gene"]
    }
    analyse = partial(batch_signals, egenes=egenes, thresholds=thresholds, most=settings.max_signals)
    checkpoints = analyse_egenes(session, reopened, analyse, task="Conditioning")
    signals = read_checkpoints(checkpoints, (name for name in SIGNALS if name != "gene_name"))
    if len(signals):
        signals = egenes[["cell_type", "gene_id", "gene_name"]].merge(signals)
    session.record["thresholds"] = thresholds
    stage_table(session, signals.reindex(columns=list(SIGNALS)), SIGNALS_FILE)


def _run_threshold(run: Result, cell_type: str, p_of_egenes: pd.Series) -> float:
    """With few genes, the gap after the last eGene can put the run's threshold far above its false discovery rate."""
    threshold = run.record["cell_types"][cell_type].get("p_gene_threshold") or p_of_egenes.max()
    return float(min(threshold, run.record["settings"]["fdr"]))


def batch_signals(batch: FittedBatch, *, egenes: pd.DataFrame, thresholds: dict[str, float], most: int) -> pd.DataFrame:
    genotypes, settings = batch.genotypes, batch.study.settings
    leads = egenes[egenes["cell_type"] == batch.cell_type.name].set_index("gene_id").to_dict("index")
    variant_ids = genotypes.variants["variant_id"].to_pylist()
    engine, rows = genotypes.engine(batch.cell_type, batch.study), []
    mixed = len(batch.bases) > 1 or len(batch.bases[0].ratios) > 1
    for gene, (gene_id, span) in enumerate(zip(genotypes.genes["gene_id"], genotypes.windows, strict=True)):
        window = GeneWindow(
            batch.models[gene],
            *engine,
            span,
            genotypes.distances(gene, span),
            genotypes.frequency[span],
            partial(genotypes.generator, gene, settings.seed),
            weigh_by_distance=settings.gene_test == "distance",
            likelihood_ratio=settings.test == "lrt",
            fit_without=partial(fit_without, batch.kind, batch.bases, genotypes.genes["row"].iat[gene])
            if mixed
            else None,
            supported=holds_nominal_tests(settings),
        )
        lead = leads[gene_id]
        first = Signal(
            variant_ids.index(lead["variant_id"]), lead["p_gene"], lead["beta"], lead["se"], lead["p_nominal"]
        )
        signals = independent_signals(window, first, thresholds[batch.cell_type.name], most)
        for rank, signal in enumerate(signals, 1):
            row = {"cell_type": batch.cell_type.name, "gene_id": gene_id, "rank": rank, "n_signals": len(signals)}
            row["tss_distance"] = window.distances[signal.variant - span.start]
            rows.append(row | genotypes.variants.slice(signal.variant, 1).to_pylist()[0] | asdict(signal))
    return pd.DataFrame(rows)


def fit_without(gene_models: GeneModels, bases: Sequence[Basis], row: int, by_donor: np.ndarray) -> NullModel:
    """Fit the null model of the gene in this row, after subtracting a value for each donor from its response."""
    remainder = gene_models.responses[row] - by_donor[bases[0].design.donor_of_sample]
    # The gene keeps its row, since a model may hold more by row than the responses. Broadcasting copies nothing.
    responses = np.broadcast_to(remainder, gene_models.responses.shape)
    return replace(gene_models, responses=responses).fit(bases, np.array([row]))[0]
