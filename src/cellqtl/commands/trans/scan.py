"""One cell type's trans tests, in parts of a few thousand variants."""

import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cellqtl.association.covariance import build_bases
from cellqtl.association.region import RegionGenotypes
from cellqtl.cis.batch_genotypes import exchangeable_groups, read_filtered
from cellqtl.cis.plan import windows
from cellqtl.commands.trans.settings import TransSettings
from cellqtl.commands.trans.statistics import TransScan, largest_tied_shares
from cellqtl.errors import InputError
from cellqtl.models.cell_type import CellType
from cellqtl.models.linear import LinearModels
from cellqtl.running.checkpoints import Work, run_with_checkpoints, summary_of, with_summary
from cellqtl.running.session import Session
from cellqtl.study.join import Study

logger = logging.getLogger(__name__)

VARIANTS_PER_CHECKPOINT = 8192
_GENES_PER_FIT = 128


def scan_cell_type(
    session: Session, cell_type: CellType, study: Study, rows: np.ndarray, settings: TransSettings
) -> tuple[list[Path], dict[str, Any]]:
    """Test these ascending rows of the genotypes. Returns the files of hits, and the counts of what was tested."""
    design = cell_type.design
    if not study.settings.model_traits.is_mixed and len(cell_type.samples) > len(cell_type.donors):
        raise InputError(
            f"{cell_type.name!r} has several samples of one donor, so --model {study.settings.model} would give false "
            "trans-eQTLs. Map again with --model lmm."
        )
    _warn_of_ancestry(cell_type)
    usable = cell_type.genes[cell_type.genes["status"] == ""]
    sparse = largest_tied_shares(cell_type.phenotypes)[usable["row"]] > settings.max_zeros
    genes = _with_cis_rows(usable[~sparse], study, settings)
    counts = {"n_genes": len(genes), "n_sparse_genes": int(sparse.sum()), "n_variants": 0, "n_tests": 0}
    if genes.empty or len(rows) == 0:
        return [], counts

    def prepare(apply: Callable) -> Work[tuple[str, np.ndarray]]:
        bases, kind = build_bases(design, apply=apply), LinearModels(cell_type.phenotypes)
        batches = np.split(genes["row"].to_numpy(), range(_GENES_PER_FIT, len(genes), _GENES_PER_FIT))
        scan = TransScan((model for batch in batches for model in kind.fit(bases, batch)), threshold=settings.threshold)
        return lambda part: with_summary(*_test_part(*part, scan, genes, cell_type, study, maf=settings.maf))

    task, parts = f"Testing {cell_type.name} in trans", list(_parts(rows, study))
    files = run_with_checkpoints(session, task, parts, prepare, threads=settings.threads)
    for summary in (summary_of(file, dict) for file in files):
        counts |= {name: counts[name] + n for name, n in summary.items()}
    return files, counts


def _warn_of_ancestry(cell_type: CellType) -> None:
    """Without a kinship, only covariates can account for it."""
    design, genotypes = cell_type.design, cell_type.genotype_covariance
    axes = genotypes.axes[design.donor_of_sample]
    explained = np.square(design.covariates.T @ axes).sum(axis=0) / np.square(axes).sum(axis=0)
    if design.kinship is None and (explained < 0.5).any():
        logger.warning(
            "%s: the genotypes show structure that the model lacks, which can give false trans-eQTLs. "
            "Map again with --model lmm and a kinship, or with genotype PCs among the covariates.",
            cell_type.name,
        )


def _with_cis_rows(genes: pd.DataFrame, study: Study, settings: TransSettings) -> pd.DataFrame:
    genes = genes.assign(first=0, stop=0)
    for _, own in windows(genes, study.genotypes, study.settings.model_copy(update={"window": settings.distance})):
        genes.loc[own.index, ["first", "stop"]] = own[["first", "stop"]]
    return genes


def _parts(rows: np.ndarray, study: Study) -> Iterator[tuple[str, np.ndarray]]:
    for chromosome, span in study.genotypes.chromosomes.items():
        first, stop = np.searchsorted(rows, [span.start, span.stop])
        for start in range(first, stop, VARIANTS_PER_CHECKPOINT):
            yield chromosome, rows[start : min(start + VARIANTS_PER_CHECKPOINT, stop)]


def _test_part(
    chromosome: str,
    rows: np.ndarray,
    scan: TransScan,
    genes: pd.DataFrame,
    cell_type: CellType,
    study: Study,
    *,
    maf: float,
) -> tuple[pd.DataFrame, dict[str, Any]]:
    filtered = read_filtered(study, chromosome, rows, cell_type, max(maf, study.settings.maf))
    rows = rows[filtered.kept]
    first, stop = (np.searchsorted(rows, genes[bound]) for bound in ("first", "stop"))
    summary = {"n_variants": len(rows), "n_tests": int((len(rows) - (stop - first)).sum())}
    if summary["n_tests"] == 0:
        return pd.DataFrame({"p_robust": np.empty(0)}), summary
    hits = scan.hits(RegionGenotypes(filtered.dosages), first, stop, exchangeable_groups(chromosome, cell_type, study))
    variant, own = hits.pop("variant").to_numpy(), genes.iloc[hits.pop("gene")]
    variants = study.genotypes.variants.take(rows[variant]).to_pandas()
    named = {"gene_id": "gene_id", "gene_name": "gene_name", "gene_chrom": "chromosome", "gene_tss": "tss"}
    hits = hits.assign(**{name: own[column].to_numpy() for name, column in named.items()})
    return hits.join(variants).assign(cell_type=cell_type.name, effect_allele_freq=filtered.frequency[variant]), summary
