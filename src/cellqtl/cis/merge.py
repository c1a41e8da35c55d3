"""Merges a cell type's checkpoints into its genes and significant pairs, corrected over all of its genes."""

import logging
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from cellqtl.cis.batch_mapping import TEST_COLUMNS, Checkpoint
from cellqtl.cis.correction import FdrRule, call_egenes, significant_pairs
from cellqtl.cis.variant_losses import warn_of_lost_variants
from cellqtl.io.chromosomes import chromosome_order
from cellqtl.models.cell_type import JoinedCellType
from cellqtl.precision import SMALLEST_P
from cellqtl.results.files import replacing
from cellqtl.results.pair_files import six_digits
from cellqtl.results.tables import CANDIDATES, GENES, SIGNIFICANT_PAIRS
from cellqtl.results.thresholds import below_other_pairs
from cellqtl.settings.limits import LEAST_DONORS
from cellqtl.significance.local_fdr import local_fdr
from cellqtl.study.join import Study

logger = logging.getLogger(__name__)

_LOCAL_FDR_NOTE = "eGenes have a pair with a small local FDR. This count does not control the FDR over genes."
_DTYPES = {"integer": "Int64", "number": "float64"}


def merge_checkpoints(
    cell_type: JoinedCellType, checkpoints: Sequence[Checkpoint], study: Study, candidates_file: Path
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The cell type's rows of `genes.tsv` and of the significant pairs. Their counts go into its record.

    The candidate pairs are written to `candidates_file`, so that `fdr` can correct the run in another way.
    """
    settings = study.settings
    summaries = [checkpoint.read_summary() for checkpoint in checkpoints]
    tests = pd.DataFrame([row for summary in summaries for row in summary["tests"]], columns=TEST_COLUMNS)
    with_genes = [checkpoint for checkpoint, summary in zip(checkpoints, summaries, strict=True) if summary["tests"]]
    candidates = _read_candidates(with_genes, tests.set_index("gene_id")["threshold_curve"])
    if len(candidates):
        with replacing(candidates_file) as temporary:
            candidates.to_parquet(temporary, index=False)

    if settings.fdr_method == "local" and with_genes:
        significant = _correct_over_pairs(tests, with_genes, settings.fdr)
        cell_type.record["fdr_note"] = _LOCAL_FDR_NOTE
        logger.warning("%s: %s", cell_type.name, _LOCAL_FDR_NOTE)
    else:
        calls = call_egenes(tests, cell_type.name, FdrRule(settings.correction_over_genes, settings.fdr))
        significant, tests["p_nominal_threshold"] = significant_pairs(tests, candidates, calls)
        tests = tests.join(calls.columns)
        cell_type.record |= calls.record
    genes = _gene_rows(cell_type, tests.merge(candidates[candidates["is_lead"]], on="gene_id"), study)

    if tests.empty and "not_mapped" not in cell_type.record:
        commonest = genes["status"].mode()[0]
        logger.warning("%s: no gene could be tested; most have the status %s.", cell_type.name, commonest)
    variant_counts: Counter[str] = Counter()
    for summary in summaries:
        variant_counts.update(summary["variants"])
    warn_of_lost_variants(cell_type.name, variant_counts, study)
    _warn_if_se_reveals_genotypes(cell_type, study)
    cell_type.record |= {
        "genes": {str(status): n_genes for status, n_genes in genes["status"].value_counts().items()},
        "variants_in_windows": dict(variant_counts),
        "imputed_calls": sum(summary["imputed_calls"] for summary in summaries),
        "n_pairs": int(tests["n_variants"].sum()),
        "n_egenes": int(tests["is_egene"].sum()),
        "n_significant_pairs": len(significant),
    }
    return genes, significant[SIGNIFICANT_PAIRS.names]


def _read_candidates(checkpoints: Sequence[Checkpoint], curve_of_gene: pd.Series) -> pd.DataFrame:
    tables = [pq.ParquetFile(checkpoint.candidates).read() for checkpoint in checkpoints]
    candidates = pa.concat_tables(tables or [CANDIDATES.schema.empty_table()]).to_pandas()
    return candidates.assign(threshold_curve=candidates["gene_id"].where(candidates["is_lead"]).map(curve_of_gene))


def _warn_if_se_reveals_genotypes(cell_type: JoinedCellType, study: Study) -> None:
    """Without weights or factors, a standard error gives the exact variance of the variant among the donors."""
    se_is_exact = not study.settings.model_traits.is_mixed and cell_type.record.get("n_factors") == 0
    if se_is_exact and 0 < (n_lacking := len(study.donors) - len(cell_type.donors)) < LEAST_DONORS:
        logger.warning(
            "%s: it lacks only %d of the study's donors, so under --model %s without factors its standard errors "
            "reveal much of their genotypes. Before sharing the folder, map with factors or without those donors.",
            *(cell_type.name, n_lacking, study.settings.model),
        )


def _correct_over_pairs(tests: pd.DataFrame, checkpoints: Sequence[Checkpoint], level: float) -> pd.DataFrame:
    """The pairs that are significant by the local FDR, which is estimated from each chromosome's pairs.

    `tests` gains `q`, which is the least local FDR among a gene's pairs, `is_egene` and `p_nominal_threshold`.
    """
    least_fdrs, thresholds, significant = [], [], []
    for _, group in groupby(checkpoints, key=lambda checkpoint: checkpoint.batch.chromosome):
        of_chromosome = list(group)
        p_by_batch = [np.load(checkpoint.supported_p) for checkpoint in of_chromosome]
        p_values = np.concatenate(p_by_batch)
        fdrs = local_fdr(p_values)
        largest_passing = float(six_digits(p_values[fdrs < level].max(initial=0), up=True))  # as the pairs have it
        fdrs_by_batch = np.split(fdrs, np.cumsum([len(p) for p in p_by_batch])[:-1])
        for checkpoint, fdr in zip(of_chromosome, fdrs_by_batch, strict=True):
            pairs = pq.ParquetFile(checkpoint.pairs).read()
            pairs = pairs.append_column("p_adjusted", pa.array(np.maximum(fdr, SMALLEST_P)))
            by_gene = pairs.group_by("gene_id").aggregate([("p_adjusted", "min")]).to_pandas().set_index("gene_id")
            least_fdrs.append(by_gene["p_adjusted_min"])
            threshold = pd.Series(largest_passing or np.nan, by_gene.index)
            # In a sparse gene, a linear model's p-value can pass although the donors do not support it.
            unsupported = (fdr >= level) & (pairs["p_nominal"].to_numpy() <= largest_passing)
            thresholds.append(below_other_pairs(threshold, pairs.filter(unsupported).to_pandas()))
            significant.append(pairs.filter(fdr < level))
    tests["q"] = tests["gene_id"].map(pd.concat(least_fdrs))
    tests["is_egene"] = tests["q"] < level
    tests["p_nominal_threshold"] = tests["gene_id"].map(pd.concat(thresholds))
    return pa.concat_tables(significant).to_pandas()


def _gene_rows(cell_type: JoinedCellType, tested: pd.DataFrame, study: Study) -> pd.DataFrame:
    """Every gene in genome order, with the genotypes' spelling of its chromosome where they have it."""
    cell_type.mark(cell_type.genes["gene_id"].isin(tested["gene_id"]), "tested")
    cell_type.mark(True, "no_variants")  # all that have no status by now
    genes = cell_type.genes.merge(tested.drop(columns=["cell_type", "chrom"]), on="gene_id", how="left")
    chromosome, genotypes = genes["chromosome"], study.genotypes
    spelling = {key: genotypes.variants["chrom"][rows.start].as_py() for key, rows in genotypes.chromosomes.items()}
    rank = {key: number for number, key in enumerate(sorted(set(chromosome) - {""}, key=chromosome_order))}
    is_located = chromosome != ""
    genes = genes.assign(
        cell_type=cell_type.name,
        chrom=chromosome.map(spelling).where(chromosome.isin(spelling), genes["chrom"]).where(is_located),
        tss=genes["tss"].where(is_located),
        n_donors=len(cell_type.donors),
        n_samples=len(cell_type.samples),
        n_variants=genes["n_variants"].astype("Int64").fillna(0),
        is_egene=genes["is_egene"].eq(True),
        rank=chromosome.map(rank),
    ).sort_values(["rank", "tss", "gene_id"])
    dtypes = {column.name: _DTYPES.get(column.type) for column in GENES.columns if not column.optional}
    return genes[GENES.names].astype({name: dtype for name, dtype in dtypes.items() if dtype})
