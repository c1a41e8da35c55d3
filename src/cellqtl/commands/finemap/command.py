"""`finemap`: credible sets of causal variants for a finished run's eGenes."""

import logging
from functools import partial
from pathlib import Path
from typing import TypedDict

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from cellqtl.association.region import RegionGenotypes
from cellqtl.association.scan import Scan, scan_genes
from cellqtl.association.tails.supported import supported_scan
from cellqtl.commands.finemap.settings import FinemapSettings
from cellqtl.commands.finemap.statistics import FineMap, Gene, fine_map, supported_share
from cellqtl.commands.finemap.tables import CREDIBLE_SETS, VARIANTS, Finemapped, FinemapRecord
from cellqtl.errors import examples
from cellqtl.followup.analysis import ReopeningAnalysis, require_donor_effect
from cellqtl.followup.egenes import FittedBatch, analyse_egenes
from cellqtl.running.checkpoints import summary_of, text_columns, with_summary
from cellqtl.running.session import Progress, Session
from cellqtl.settings.models import Model

logger = logging.getLogger(__name__)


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
    return FineMapping(settings).launch(progress, returning=Finemapped)


class FineMapping(ReopeningAnalysis[FinemapSettings, FinemapRecord]):
    name = "finemap"
    needs_of_model = "Fine-mapping needs a linear model of samples."

    def suits(self, model: Model) -> bool:
        return model.fits_phenotypes and not model.is_correlation

    def check_run(self) -> None:
        require_donor_effect(self.run, consequence="Its credible sets would be too small.")

    def work(self, session: Session) -> None:
        analyse = partial(fine_map_batch, settings=self.settings)
        checkpoints = analyse_egenes(session, self.reopened, self.calls, analyse, task="Fine-mapping")
        genes = [gene for checkpoint in checkpoints for gene in summary_of(checkpoint, list[_GeneSets])]
        if not_converged := [gene["gene_id"] for gene in genes if not gene["converged"]]:
            logger.warning("The fits of %s did not converge, so they have no credible sets.", examples(not_converged))
        members = pd.DataFrame([member for gene in genes for member in gene["members"]], columns=CREDIBLE_SETS.names)
        CREDIBLE_SETS.write(members, session.folder.staged)
        path = session.folder.staged / VARIANTS.file
        with pq.ParquetWriter(path, VARIANTS.schema, use_dictionary=text_columns(VARIANTS.schema)) as writer:
            for checkpoint in checkpoints:
                writer.write_table(pq.read_table(checkpoint))
        self.record["n_egenes"] = len(genes)
        self.record["n_sets"] = len(members.drop_duplicates(["cell_type", "gene_id", "credible_set"]))
        self.record["not_converged"] = not_converged
        self.record["n_egenes_with_sets"] = sum(1 for gene in genes if gene["members"])


class _GeneSets(TypedDict):
    """One gene's credible sets, as a checkpoint's summary holds them."""

    gene_id: str
    converged: bool
    members: list[dict[str, object]]
    """Its rows of `credible_sets.tsv`."""


def fine_map_batch(batch: FittedBatch, *, settings: FinemapSettings) -> pa.Table:
    """One batch's rows of `finemap_variants.parquet`, with its genes' credible sets as the summary."""
    genotypes, run_settings = batch.genotypes, batch.study.settings
    region = RegionGenotypes(genotypes.dosages)
    scans = scan_genes(region, batch.null_models, genotypes.windows, likelihood_ratio=False)
    genes, reported = [], []
    for row, model, scan in zip(genotypes.genes["row"], batch.null_models, scans, strict=True):
        supported = scan
        if run_settings.uses_supported_scan:
            supported = supported_scan(scan, model, region.dosages, groups=genotypes.groups)
        genes.append(Gene(batch.cell_type.gene_models.responses[row], model, scan, supported_share(scan, supported)))
        # A pair keeps the standard error that the run gave it. In the first format, that was the plain t test's.
        reported.append(scan if run_settings.first_format else supported)
    fits = fine_map(
        region,
        batch.bases,
        genes,
        n_effects=settings.max_effects,
        coverage=settings.coverage,
        min_purity=settings.min_purity,
    )
    tables, gene_sets = [], []
    for gene_id, scan, fit in zip(genotypes.genes["gene_id"], reported, fits, strict=True):
        variants = _variants_table(batch, gene_id, scan, fit)
        tables.append(variants)
        gene_sets.append(_GeneSets(gene_id=gene_id, converged=fit.converged, members=_set_members(variants, fit)))
    return with_summary(pa.concat_tables(tables), gene_sets)


def _variants_table(batch: FittedBatch, gene_id: str, scan: Scan, fit: FineMap) -> pa.Table:
    """One gene's rows of `finemap_variants.parquet`."""
    variants = batch.genotypes.variants.take(scan.variants)
    n_sets, n_variants = fit.log_bf.shape
    list_starts = pa.array(n_sets * np.arange(n_variants + 1))
    columns: dict[str, pa.Array | pa.ChunkedArray | np.ndarray] = {
        "cell_type": pa.repeat(batch.cell_type.name, n_variants),
        "gene_id": pa.repeat(gene_id, n_variants),
        **{name: variants[name] for name in variants.column_names},
        "beta": scan.beta,
        "se": scan.se,
        "pip": fit.pip,
        "log_bf": pa.ListArray.from_arrays(list_starts, pa.array(fit.log_bf.T.ravel())),
    }
    return pa.table(columns).select(VARIANTS.names).cast(VARIANTS.schema)


def _set_members(variants: pa.Table, fit: FineMap) -> list[dict[str, object]]:
    """One gene's rows of `credible_sets.tsv`: set after set, each with its likeliest variant first."""
    members = []
    for number, (in_set, purity) in enumerate(zip(fit.in_set, fit.purity, strict=True), 1):
        by_pip = variants.drop_columns("log_bf").filter(in_set).sort_by([("pip", "descending")])
        members += [variant | {"credible_set": number, "purity": purity} for variant in by_pip.to_pylist()]
    return members
