"""`finemap`: credible sets of causal variants for a finished run's eGenes."""

import logging
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from cellqtl.association.region import RegionGenotypes
from cellqtl.association.scan import Scan, scan_genes
from cellqtl.association.tails.supported import supported_scan
from cellqtl.commands.finemap.settings import FinemapSettings
from cellqtl.commands.finemap.statistics import FineMap, fine_map, supported_share
from cellqtl.commands.finemap.tables import CREDIBLE_SETS, TABLES, VARIANTS, FinemapCounts, FinemapRecord
from cellqtl.errors import InputError, examples
from cellqtl.followup.analysis import FollowUp, ReopeningAnalysis
from cellqtl.followup.egenes import FittedBatch, analyse_egenes
from cellqtl.models.gene_models import holds_nominal_tests
from cellqtl.running.checkpoints import summary_of, text_columns, with_summary
from cellqtl.running.session import InputFiles, Progress, Session
from cellqtl.settings.models import Model

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Finemapped(FollowUp):
    """The outcome of `finemap`."""

    record: FinemapRecord = field(repr=False)
    credible_sets: pd.DataFrame = field(repr=False)
    """A row per variant of a credible set."""


def finemap(folder: Path | str | None = None, *, progress: Progress | None = None, **options: object) -> Finemapped:
    """Find each eGene's credible sets of causal variants.

    Each eGene's window is fitted by SuSiE (Wang, Sarkar, Carbonetto and Stephens 2020) under the gene's own mixed
    model, so repeated and related donors are allowed for. The run's inputs are read again.

    Returns
    -------
    Finemapped
        `credible_sets` is the table of `credible_sets.tsv`. Every variant's PIP is in `finemap_variants.parquet`.
    """
    settings = FinemapSettings.resolve(folder=folder, **options)
    record = FineMapping(settings).launch(progress)
    return Finemapped(settings.out, record, CREDIBLE_SETS.read(settings.out))


class FineMapping(ReopeningAnalysis[FinemapSettings, FinemapRecord]):
    name = "finemap"
    tables = TABLES
    needs_of_model = "Fine-mapping needs a linear model of samples."

    def suits(self, model: Model) -> bool:
        return model.fits_phenotypes and not model.is_correlation

    def open_inputs(self) -> InputFiles:
        tested = self.run.genes.query("status == 'tested'")
        if not self.run.model.is_mixed and (tested["n_samples"] > tested["n_donors"]).any():
            raise InputError(
                f"{self.run.folder} has repeated donors and --model {self.run.model.name}, so its sets would be too "
                "small. Map again with --model lmm."
            )
        return {}

    def work(self, session: Session) -> FinemapCounts:
        checkpoints = analyse_egenes(
            session, self.reopened, partial(_analyse, settings=self.settings), task="Fine-mapping"
        )
        genes = [gene for checkpoint in checkpoints for gene in summary_of(checkpoint, list)]
        sets = pd.DataFrame([member for gene in genes for member in gene["members"]], columns=CREDIBLE_SETS.names)
        if not_converged := [gene["gene_id"] for gene in genes if not gene["converged"]]:
            logger.warning("The fits of %s did not converge, so they have no credible sets.", examples(not_converged))
        CREDIBLE_SETS.write(sets, session.folder.staged)
        path = session.folder.staged / VARIANTS.file
        with pq.ParquetWriter(path, VARIANTS.schema, use_dictionary=text_columns(VARIANTS.schema)) as writer:
            for checkpoint in checkpoints:
                writer.write_table(pq.read_table(checkpoint))
        return FinemapCounts(
            n_egenes=len(genes),
            n_sets=len(sets.drop_duplicates(["cell_type", "gene_id", "credible_set"])),
            not_converged=not_converged,
            n_egenes_with_sets=sum(bool(gene["members"]) for gene in genes),
        )


def _analyse(batch: FittedBatch, *, settings: FinemapSettings) -> pa.Table:
    """All variants, and in the summary each gene's sets."""
    genes, region = batch.genotypes.genes, RegionGenotypes(batch.genotypes.dosages)
    scans = scan_genes(region, batch.models, batch.genotypes.windows, likelihood_ratio=False)
    analyse = partial(
        fine_map, n_effects=settings.max_effects, coverage=settings.coverage, min_purity=settings.min_purity
    )
    tables, summary = [], []
    for gene_id, row, model, scan in zip(genes["gene_id"], genes["row"], batch.models, scans, strict=True):
        supported, members = scan, []
        if holds_nominal_tests(batch.study.settings):
            supported = supported_scan(scan, model, region.dosages, groups=batch.genotypes.groups)
        support = supported_share(scan, supported)
        found = analyse(region, batch.bases, batch.kind.responses[row], model, scan, support=support)
        # A pair has the standard error that the run gave it.
        tables.append(_variants_table(batch, gene_id, scan if batch.study.settings.first_format else supported, found))
        for number, (in_set, purity) in enumerate(zip(found.in_set, found.purity, strict=True), 1):
            own = tables[-1].filter(in_set).sort_by([("pip", "descending")]).drop_columns("log_bf").to_pylist()
            members += [member | {"credible_set": number, "purity": purity} for member in own]
        summary.append({"gene_id": gene_id, "converged": found.converged, "members": members})
    return with_summary(pa.concat_tables(tables), summary)


def _variants_table(batch: FittedBatch, gene_id: str, scan: Scan, found: FineMap) -> pa.Table:
    variants, (n_sets, n_variants) = batch.genotypes.variants.take(scan.variants), found.log_bf.shape
    columns = {name: variants[name] for name in variants.column_names}
    columns |= {"cell_type": pa.repeat(batch.cell_type.name, n_variants), "gene_id": pa.repeat(gene_id, n_variants)}
    columns |= {"beta": scan.beta, "se": scan.se, "pip": found.pip}
    columns["log_bf"] = pa.ListArray.from_arrays(n_sets * np.arange(n_variants + 1), found.log_bf.T.ravel())
    return pa.table({name: columns[name] for name in VARIANTS.names}).cast(VARIANTS.schema)
