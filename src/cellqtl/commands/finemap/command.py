"""`finemap`: credible sets of causal variants for a finished run's eGenes."""

import logging
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from cellqtl.association.region import RegionGenotypes
from cellqtl.association.scan import Scan, scan_genes
from cellqtl.association.tails.supported import supported_scan
from cellqtl.commands.finemap.settings import FinemapSettings
from cellqtl.commands.finemap.statistics import FineMap, fine_map, supported_share
from cellqtl.errors import InputError, examples
from cellqtl.followup.analysis import FollowUp, stage_table
from cellqtl.followup.egenes import FittedUnit, analyse_egenes
from cellqtl.followup.reopen import Reopened, reopen
from cellqtl.models.gene_models import holds_nominal_tests
from cellqtl.results.files import read_result_table
from cellqtl.results.result import Result, open_result
from cellqtl.results.tables import PAIRS
from cellqtl.running.parts import summary_of, text_columns, with_summary
from cellqtl.running.session import Launch, Progress, Session

logger = logging.getLogger(__name__)

SETS_FILE, VARIANTS_FILE = "credible_sets.tsv", "finemap_variants.parquet"
SET_COLUMNS = {
    "cell_type": "string",
    "gene_id": "string",
    "credible_set": "int64",
    "variant_id": "string",
    "chrom": "string",
} | {"pos": "int64", "pip": "float64", "effect_allele": "string", "other_allele": "string", "purity": "float64"}
_VARIANTS = pa.schema(
    [(name, pa.type_for_alias(kind)) for name, kind in PAIRS.items() if name not in ("tss_distance", "p_nominal")]
    + [("pip", pa.float64()), ("log_bf", pa.list_(pa.float64()))]
)


@dataclass(frozen=True)
class Finemapped(FollowUp):
    credible_sets: pd.DataFrame = field(repr=False)
    """A row per variant of a set."""


def finemap(folder: Path | str | None = None, *, progress: Progress | None = None, **options: Any) -> Finemapped:
    """Find each eGene's credible sets of causal variants. The keywords are the flags of `cellqtl finemap`."""
    settings = FinemapSettings.resolve(folder=folder, **options)
    with Launch("finemap", settings, progress) as launch:
        _require_fitting_model(open_result(settings.folder))
        reopened = reopen(settings)
        work = partial(_write, reopened=reopened, settings=settings)
        launch.write(work, inputs=reopened.files, outputs=[SETS_FILE, VARIANTS_FILE])
    return Finemapped.of(launch, read_result_table(settings.out / SETS_FILE, SET_COLUMNS))


def _require_fitting_model(run: Result) -> None:
    model, fix = run.record["settings"]["model"], "Map again with --model lmm."
    if model not in ("lmm", "lm"):
        raise InputError(f"Fine-mapping needs a linear model of samples, but {run.folder} has --model {model}. {fix}")
    tested = run.genes[run.genes["status"] == "tested"]
    if model == "lm" and (tested["n_samples"] > tested["n_donors"]).any():
        raise InputError(f"{run.folder} has repeated donors and --model lm, so its sets would be too small. {fix}")


def _write(session: Session, *, reopened: Reopened, settings: FinemapSettings) -> None:
    parts = analyse_egenes(session, reopened, partial(_analyse, settings=settings), task="Fine-mapping")
    genes = [gene for part in parts for gene in summary_of(part)]
    sets = pd.DataFrame([member for gene in genes for member in gene["members"]], columns=list(SET_COLUMNS))
    if unsettled := [gene["gene_id"] for gene in genes if not gene["converged"]]:
        logger.warning("The fits of %s did not converge, so they have no credible sets.", examples(unsettled))
    n_sets = len(sets.drop_duplicates(["cell_type", "gene_id", "credible_set"]))
    session.record |= {"n_egenes": len(genes), "n_sets": n_sets, "not_converged": unsettled}
    session.record["n_egenes_with_sets"] = sum(bool(gene["members"]) for gene in genes)
    stage_table(session, sets, SETS_FILE)
    with pq.ParquetWriter(
        session.folder.staged / VARIANTS_FILE, _VARIANTS, use_dictionary=text_columns(_VARIANTS)
    ) as writer:
        for part in parts:
            writer.write_table(pq.read_table(part))


def _analyse(unit: FittedUnit, *, settings: FinemapSettings) -> pa.Table:
    """All variants, and in the summary each gene's sets."""
    genes, region = unit.genotypes.genes, RegionGenotypes(unit.genotypes.dosages)
    scans = scan_genes(region, unit.models, unit.genotypes.windows, likelihood_ratio=False)
    analyse = partial(
        fine_map, n_effects=settings.max_effects, coverage=settings.coverage, min_purity=settings.min_purity
    )
    tables, summary = [], []
    for gene_id, row, model, scan in zip(genes["gene_id"], genes["row"], unit.models, scans, strict=True):
        supported, members = scan, []
        if holds_nominal_tests(unit.study.settings):
            supported = supported_scan(scan, model, region.dosages, groups=unit.genotypes.groups)
        support = supported_share(scan, supported)
        found = analyse(region, unit.bases, unit.kind.responses[row], model, scan, support=support)
        # A pair has the standard error that the run gave it.
        tables.append(_variants_table(unit, gene_id, scan if unit.study.settings.first_format else supported, found))
        for number, (in_set, purity) in enumerate(zip(found.in_set, found.purity, strict=True), 1):
            own = tables[-1].filter(in_set).sort_by([("pip", "descending")]).drop_columns("log_bf").to_pylist()
            members += [member | {"credible_set": number, "purity": purity} for member in own]
        summary.append({"gene_id": gene_id, "converged": found.converged, "members": members})
    return with_summary(pa.concat_tables(tables), summary)


def _variants_table(unit: FittedUnit, gene_id: str, scan: Scan, found: FineMap) -> pa.Table:
    variants, (n_sets, n_variants) = unit.genotypes.variants.take(scan.variants), found.log_bf.shape
    columns = {name: variants[name] for name in variants.column_names}
    columns |= {"cell_type": pa.repeat(unit.cell_type.name, n_variants), "gene_id": pa.repeat(gene_id, n_variants)}
    columns |= {"beta": scan.beta, "se": scan.se, "pip": found.pip}
    columns["log_bf"] = pa.ListArray.from_arrays(n_sets * np.arange(n_variants + 1), found.log_bf.T.ravel())
    return pa.table({name: columns[name] for name in _VARIANTS.names}).cast(_VARIANTS)
