"""One cell type's trans tests. Each job tests a block of a few thousand variants against all genes."""

import logging
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from cellqtl.association.covariance import build_bases
from cellqtl.association.region import RegionGenotypes
from cellqtl.cis.batch_genotypes import exchangeable_groups, read_filtered
from cellqtl.cis.plan import windows
from cellqtl.commands.trans.settings import TransSettings
from cellqtl.commands.trans.statistics import TransScan, largest_tied_shares
from cellqtl.commands.trans.tables import TransCounts
from cellqtl.expression.mapper import Mapper
from cellqtl.models.cell_type import CellType
from cellqtl.models.linear import LinearModels
from cellqtl.running.checkpoints import Work, run_with_checkpoints, summary_of, with_summary
from cellqtl.running.session import Session
from cellqtl.study.join import Study

logger = logging.getLogger(__name__)

VARIANTS_PER_CHECKPOINT = 8192
_GENES_PER_FIT = 128
_LEAST_EXPLAINED_ANCESTRY = 0.5
_GENE_COLUMNS = {"gene_id": "gene_id", "gene_name": "gene_name", "gene_chrom": "chromosome", "gene_tss": "tss"}
"""For each column of the pairs, the column of the cell type's genes that it is taken from."""


class _VariantBlock(NamedTuple):
    chromosome: str
    rows: np.ndarray
    """The block's rows of the genotypes, ascending."""


def scan_cell_type(
    session: Session, cell_type: CellType, study: Study, rows: np.ndarray, settings: TransSettings
) -> tuple[list[Path], TransCounts]:
    """Test these ascending rows of the genotypes. Returns the checkpoints with the pairs, and what was tested."""
    _warn_of_ancestry(cell_type)
    genes = cell_type.genes[cell_type.genes["status"] == ""]
    is_sparse = largest_tied_shares(cell_type.phenotypes)[genes["row"]] > settings.max_zeros
    genes = _with_cis_rows(genes[~is_sparse], study, settings)
    counts = TransCounts(n_genes=len(genes), n_sparse_genes=int(is_sparse.sum()), n_variants=0, n_tests=0)
    if genes.empty or len(rows) == 0:
        return [], counts

    def prepare(parallel_map: Mapper) -> Work[_VariantBlock]:
        bases = build_bases(cell_type.design, apply=parallel_map)
        gene_models = LinearModels(cell_type.phenotypes)  # by REML, even if the run had --test lrt
        batches = np.split(genes["row"].to_numpy(), range(_GENES_PER_FIT, len(genes), _GENES_PER_FIT))
        null_models = (model for batch in batches for model in gene_models.fit(bases, batch))
        scan = TransScan(null_models, threshold=settings.threshold)
        maf = max(settings.maf, study.settings.maf)
        return partial(_test_block, scan=scan, genes=genes, cell_type=cell_type, study=study, maf=maf)

    task, blocks = f"Testing trans pairs in {cell_type.name}", list(_variant_blocks(rows, study))
    checkpoints = run_with_checkpoints(session, task, blocks, prepare, threads=settings.threads)
    for checkpoint in checkpoints:
        block_counts = summary_of(checkpoint, TransCounts)
        counts["n_variants"] += block_counts["n_variants"]
        counts["n_tests"] += block_counts["n_tests"]
    return checkpoints, counts


def _warn_of_ancestry(cell_type: CellType) -> None:
    """Warn if the genotypes have an axis of ancestry that neither a kinship nor the covariates account for."""
    design = cell_type.design
    axes = cell_type.genotype_covariance.axes[design.donor_of_sample]
    explained_shares = np.square(design.covariates.T @ axes).sum(axis=0) / np.square(axes).sum(axis=0)
    if design.kinship is None and (explained_shares < _LEAST_EXPLAINED_ANCESTRY).any():
        logger.warning(
            "%s: the genotypes show structure that the model lacks, which can give false trans-eQTLs. "
            "Map again with --model lmm and a kinship, or with genotype PCs among the covariates.",
            cell_type.name,
        )


def _with_cis_rows(genes: pd.DataFrame, study: Study, settings: TransSettings) -> pd.DataFrame:
    """The genes with `first` and `stop`: the genotypes' rows within `--distance`, which are not tested."""
    genes = genes.assign(first=0, stop=0)
    wide_windows = study.settings.model_copy(update={"window": settings.distance})
    for _, on_chromosome in windows(genes, study.genotypes, wide_windows):
        genes.loc[on_chromosome.index, ["first", "stop"]] = on_chromosome[["first", "stop"]]
    return genes


def _variant_blocks(rows: np.ndarray, study: Study) -> Iterator[_VariantBlock]:
    for chromosome, span in study.genotypes.chromosomes.items():
        first, stop = np.searchsorted(rows, [span.start, span.stop])
        for start in range(first, stop, VARIANTS_PER_CHECKPOINT):
            yield _VariantBlock(chromosome, rows[start : min(start + VARIANTS_PER_CHECKPOINT, stop)])


def _test_block(
    block: _VariantBlock, *, scan: TransScan, genes: pd.DataFrame, cell_type: CellType, study: Study, maf: float
) -> pa.Table:
    """The block's pairs that pass the threshold, with its numbers of variants and tests as the summary."""
    filtered = read_filtered(study, block.chromosome, block.rows, cell_type, maf)
    rows = block.rows[filtered.kept]
    cis_first, cis_stop = np.searchsorted(rows, genes["first"]), np.searchsorted(rows, genes["stop"])
    n_cis_pairs = int((cis_stop - cis_first).sum())
    counts = TransCounts(n_variants=len(rows), n_tests=len(rows) * len(genes) - n_cis_pairs)
    if counts["n_tests"] == 0:
        return with_summary(pd.DataFrame({"p_robust": np.empty(0)}), counts)
    donor_groups = exchangeable_groups(block.chromosome, cell_type, study)
    pairs = scan.hits(RegionGenotypes(filtered.dosages), cis_first, cis_stop, donor_groups)
    variant_of_pair, gene_of_pair = pairs.pop("variant").to_numpy(), pairs.pop("gene").to_numpy()
    pairs = pairs.join(study.genotypes.variants.take(rows[variant_of_pair]).to_pandas())
    pairs = pairs.assign(cell_type=cell_type.name, effect_allele_freq=filtered.frequency[variant_of_pair])
    for column, source in _GENE_COLUMNS.items():
        pairs[column] = genes[source].to_numpy()[gene_of_pair]
    return with_summary(pairs, counts)
