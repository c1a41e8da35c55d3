"""From a cell type's finished checkpoints to its genes and significant pairs, corrected over all of its genes."""

import json
import logging
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from cellqtl.cis.batch_mapping import Checkpoint
from cellqtl.cis.correction import judge_genes, significant_pairs
from cellqtl.cis.variant_losses import warn_of_lost_variants
from cellqtl.io.chromosomes import chromosome_order
from cellqtl.models.cell_type import JoinedCellType
from cellqtl.precision import SMALLEST_P
from cellqtl.results.folder import replacing
from cellqtl.results.legacy_columns import GENES, SIGNIFICANT_PAIRS, TESTS
from cellqtl.results.thresholds import below_other_pairs
from cellqtl.settings.limits import LEAST_DONORS
from cellqtl.settings.mapping import MappingSettings
from cellqtl.significance.local_fdr import local_fdr
from cellqtl.study.join import Study

logger = logging.getLogger(__name__)

LOCAL_FDR_NOTE = "eGenes have a pair with a small local FDR. This count does not control the FDR over genes."


def merge_checkpoints(
    cell_type: JoinedCellType, checkpoints: Sequence[Checkpoint], study: Study, stored: Path
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows of `genes.tsv` and of the significant pairs. Adds the outcome to the cell type's record.

    What another correction would need goes to `stored`.
    """
    settings = study.settings
    summaries = [json.loads(checkpoint.summary.read_text()) for checkpoint in checkpoints]
    tests = pd.DataFrame(
        [row for summary in summaries for row in summary["tests"]], columns=["gene_id", "threshold_curve", *TESTS]
    )
    checkpoints = [checkpoint for checkpoint, summary in zip(checkpoints, summaries, strict=True) if summary["tests"]]
    found = [pq.ParquetFile(checkpoint.candidates).read() for checkpoint in checkpoints]
    empty = pa.schema((SIGNIFICANT_PAIRS | {"is_lead": "bool"}).items()).empty_table()
    candidates = pa.concat_tables(found or [empty]).to_pandas()
    curves = tests.set_index("gene_id").pop("threshold_curve").map(np.ravel)
    candidates["threshold_curve"] = candidates["gene_id"].where(candidates["is_lead"]).map(curves)
    if len(candidates):
        with replacing(stored) as temporary:
            candidates.to_parquet(temporary, index=False)
    if settings.fdr_method == "local" and checkpoints:
        significant = _correct_over_pairs(tests, checkpoints, cell_type, settings)
    else:
        significant = _correct_over_genes(tests, candidates, cell_type, settings)
    genes = _gene_rows(cell_type, tests.merge(candidates[candidates["is_lead"]], on="gene_id"), study)

    if tests.empty and "not_mapped" not in cell_type.record:
        logger.warning(
            "%s: no gene could be tested; most have the status %s.", cell_type.name, genes["status"].mode()[0]
        )
    variants: Counter[str] = Counter()
    for summary in summaries:
        variants.update(summary["variants"])
    warn_of_lost_variants(cell_type.name, variants, study)
    _warn_if_errors_reveal_genotypes(cell_type, study)
    cell_type.record |= {
        "genes": genes["status"].value_counts().to_dict(),
        "variants_in_windows": dict(variants),
        "imputed_calls": sum(summary["imputed_calls"] for summary in summaries),
        "n_pairs": int(tests["n_variants"].sum()),
        "n_egenes": int(tests["is_egene"].sum()),
        "n_significant_pairs": len(significant),
    }
    return genes, significant[list(SIGNIFICANT_PAIRS)]


def _warn_if_errors_reveal_genotypes(cell_type: JoinedCellType, study: Study) -> None:
    """Without weights or factors, a standard error gives the exact variance of the variant among the donors."""
    is_plain = not study.settings.model_traits.is_mixed and cell_type.record.get("n_factors") == 0
    if is_plain and 0 < (n_lacking := len(study.donors) - len(cell_type.donors)) < LEAST_DONORS:
        logger.warning(
            "%s: it lacks only %d of the study's donors, so under --model %s without factors its standard errors "
            "reveal much of their genotypes. Before sharing the folder, map with factors or without those donors.",
            *(cell_type.name, n_lacking, study.settings.model),
        )


def _correct_over_genes(
    tests: pd.DataFrame, candidates: pd.DataFrame, cell_type: JoinedCellType, settings: MappingSettings
) -> pd.DataFrame:
    """Adds the genes' verdicts to `tests`, and returns the significant pairs."""
    verdicts = judge_genes(tests, cell_type.name, method=settings.correction_over_genes, level=settings.fdr)
    significant, tests["p_nominal_threshold"] = significant_pairs(tests, candidates, verdicts)
    tests[list(verdicts.columns)] = verdicts.columns
    cell_type.record |= verdicts.record
    return significant


def _correct_over_pairs(
    tests: pd.DataFrame, checkpoints: Sequence[Checkpoint], cell_type: JoinedCellType, settings: MappingSettings
) -> pd.DataFrame:
    """As `_correct_over_genes`, by the local FDR of each chromosome's pairs. A gene's q is its pairs' least."""
    least: dict[str, float] = {}
    thresholds: dict[str, float] = {}
    significant = []
    for _, group in groupby(checkpoints, key=lambda checkpoint: checkpoint.chromosome):
        of_chromosome = list(group)
        p_values = [np.load(checkpoint.supported_p) for checkpoint in of_chromosome]
        rates = np.split(local_fdr(np.concatenate(p_values)), np.cumsum([len(own) for own in p_values[:-1]], dtype=int))
        largest_passing = max(p[own < settings.fdr].max(initial=0) for p, own in zip(p_values, rates, strict=True))
        for checkpoint, own in zip(of_chromosome, rates, strict=True):
            pairs = pq.ParquetFile(checkpoint.pairs).read().append_column("p_adjusted", [np.maximum(own, SMALLEST_P)])
            by_gene = pairs.group_by("gene_id").aggregate([("p_adjusted", "min")]).to_pydict()
            least |= dict(zip(by_gene["gene_id"], by_gene["p_adjusted_min"], strict=True))
            of_genes = pd.Series(largest_passing or np.nan, by_gene["gene_id"])
            # In a sparse gene, a linear model's p-value can pass although the donors do not support it.
            unsupported = (own >= settings.fdr) & (pairs["p_nominal"].to_numpy() <= largest_passing)
            thresholds |= below_other_pairs(of_genes, pairs.filter(unsupported).to_pandas()).to_dict()
            significant.append(pairs.filter(own < settings.fdr))
    tests["q"], tests["p_nominal_threshold"] = tests["gene_id"].map(least), tests["gene_id"].map(thresholds)
    tests["is_egene"] = tests["q"] < settings.fdr
    cell_type.record["fdr_note"] = LOCAL_FDR_NOTE
    logger.warning("%s: %s", cell_type.name, LOCAL_FDR_NOTE)
    return pa.concat_tables(significant).to_pandas()


def _gene_rows(cell_type: JoinedCellType, tested: pd.DataFrame, study: Study) -> pd.DataFrame:
    """Every gene in genome order, with the genotypes' spelling of its chromosome where they have it."""
    cell_type.mark(cell_type.genes["gene_id"].isin(tested["gene_id"]), "tested")
    cell_type.mark(True, "no_variants")
    genes = cell_type.genes.merge(tested.drop(columns=["cell_type", "chrom"]), on="gene_id", how="left")
    spelling = {
        key: study.genotypes.variants["chrom"][rows.start].as_py() for key, rows in study.genotypes.chromosomes.items()
    }
    order = {key: rank for rank, key in enumerate(sorted(set(genes["chromosome"]) - {""}, key=chromosome_order))}
    located = genes["chromosome"] != ""
    genes = genes.assign(
        cell_type=cell_type.name,
        chrom=genes["chromosome"].map(spelling).where(lambda name: name.notna(), genes["chrom"]).where(located),
        tss=genes["tss"].where(located),
        n_donors=len(cell_type.donors),
        n_samples=len(cell_type.samples),
        n_variants=genes["n_variants"].astype("Int64").fillna(0),
        is_egene=genes["is_egene"].eq(True),
        rank=genes["chromosome"].map(order),
    ).sort_values(["rank", "tss", "gene_id"])
    numbers = {name: kind.replace("int", "Int") for name, kind in GENES.items() if kind != "string"}
    return genes[list(GENES)].astype(numbers)
