"""The correction over one cell type's genes, and the pairs that it makes significant."""

import logging
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from cellqtl.io.chromosomes import chromosome_key
from cellqtl.results.thresholds import at_lead_weight, below_other_pairs, gene_level_thresholds
from cellqtl.significance.conditional_fdr import z_of_p
from cellqtl.significance.fdr import Correction, q_values
from cellqtl.significance.gene_level import TAIL_SHARE
from cellqtl.significance.guides import Guided, guided_by_genes, guided_by_signed, guided_by_unsigned

logger = logging.getLogger(__name__)

Method = Correction | Literal["cfdr"]
_STRETCHES = 10
_NOTICEABLE_CORRELATION = 0.2


@dataclass(frozen=True)
class Verdicts:
    columns: pd.DataFrame
    """For each gene `q` and `is_egene`; with a reference also `p_reference` and `p_guided`."""
    threshold: float
    """The gene-level p-value that is significant without a reference's help. NaN if there are no eGenes."""
    record: dict[str, Any]


def judge_genes(
    genes: pd.DataFrame,
    name: str,
    *,
    method: Method,
    level: float,
    reference: pd.DataFrame | None = None,
    storey_lambda: float | None = None,
) -> Verdicts:
    """`genes` all have a `p_gene`. For cfdr, `reference` has their `p` and any `z`, or else only their `best_p`."""
    p, columns = genes["p_gene"].to_numpy(np.float64), pd.DataFrame(index=genes.index)
    record: dict[str, Any] = {"guidance": None}
    if reference is not None and len(genes):
        kind, used, guided = _guide(genes, reference)
        p, columns["p_reference"], columns["p_guided"] = guided.v, used, guided.v
        record["guidance"] = {"by": kind, "n_genes_in_reference": int(used.notna().sum())}
        record["guidance"] |= {"null_correlation": guided.null_correlation, "not_used": guided.note}
        if guided.note:
            logger.warning("%s: q is Benjamini-Hochberg's, without the reference: %s.", name, guided.note)
        elif (guided.null_correlation or 0) > _NOTICEABLE_CORRELATION:
            message = (
                "%s: the reference's noise follows this study's (r = %.2f), as with shared donors. That is removed."
            )
            logger.info(message, name, guided.null_correlation)
    corrected = q_values(p, method="bh" if method == "cfdr" else method, storey_lambda=storey_lambda)
    if corrected.note and len(genes):
        logger.warning("%s: %s", name, corrected.note)
    is_egene = corrected.q <= level
    threshold = _threshold(p, is_egene)
    record |= {"pi0": corrected.pi0, "fdr_note": corrected.note, "n_egenes": int(is_egene.sum())}
    record["storey_lambda"] = storey_lambda
    record["p_gene_threshold"] = None if np.isnan(threshold) else threshold
    return Verdicts(columns.assign(q=corrected.q, is_egene=is_egene), threshold, record)


def significant_pairs(
    genes: pd.DataFrame, candidates: pd.DataFrame, verdicts: Verdicts
) -> tuple[pd.DataFrame, pd.Series]:
    """The candidates that pass, and for each gene a nominal p-value at or under which all of them do."""
    by_gene = genes.assign(is_egene=verdicts.columns["is_egene"]).set_index("gene_id")
    thresholds = gene_level_thresholds(by_gene, verdicts.threshold)
    passes = candidates["is_lead"] | (candidates["p_adjusted"] <= candidates["gene_id"].map(thresholds))
    passes &= candidates["gene_id"].map(by_gene["is_egene"]).astype(bool)
    nominal = below_other_pairs(at_lead_weight(thresholds, candidates), candidates[~passes])
    return candidates[passes], nominal.set_axis(genes.index)


def _guide(genes: pd.DataFrame, reference: pd.DataFrame) -> tuple[str, pd.Series, Guided]:
    """The kind of guide, the reference's p-values behind it, and the outcome."""
    p, folds = genes["p_gene"].to_numpy(np.float64), _folds(genes)
    if "p" not in reference:
        return "genes", reference["best_p"], guided_by_genes(p, reference["best_p"].to_numpy(np.float64), folds)
    lead_z = None
    if "p_nominal" in genes and genes["p_nominal"].notna().all():
        lead_z = z_of_p(genes["p_nominal"].to_numpy(np.float64))
    if lead_z is not None and "beta" in genes and "z" in reference:
        signed = reference["z"].where(genes["beta"].notna())
        if signed.notna().sum() > reference["p"].notna().sum() / 2:
            lead_z *= np.sign(genes["beta"].to_numpy(np.float64))
            return "signed leads", reference["p"], guided_by_signed(p, lead_z, signed.to_numpy(np.float64), folds)
    return "leads", reference["p"], guided_by_unsigned(p, lead_z, reference["p"].to_numpy(np.float64), folds)


def _folds(genes: pd.DataFrame) -> np.ndarray:
    """Chromosomes, which keep correlated neighbours together; stretches if there is only one."""
    chromosomes = pd.factorize(genes["chrom"].map(chromosome_key))[0]
    if chromosomes.any():
        return chromosomes
    place = genes["tss"] if "tss" in genes else genes.get("pos", pd.Series(range(len(genes))))
    return np.argsort(np.argsort(place.to_numpy(np.float64), kind="stable")) * _STRETCHES // len(genes)


def _threshold(p: np.ndarray, is_egene: np.ndarray) -> float:
    """Midway between the last eGene and the next gene, but within the fitted tail."""
    if not is_egene.any():
        return np.nan
    last = p[is_egene].max()
    following = max(last, 0.05) if is_egene.all() else p[~is_egene].min()
    return float(min((last + following) / 2, TAIL_SHARE))
