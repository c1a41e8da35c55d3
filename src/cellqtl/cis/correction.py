"""Calls one cell type's eGenes by a correction over its genes, and finds the pairs that are then significant."""

import logging
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from cellqtl.io.chromosomes import chromosome_key
from cellqtl.results.record import CellTypeRecord, Guidance
from cellqtl.results.thresholds import at_lead_weight, below_other_pairs, gene_level_thresholds
from cellqtl.significance.conditional_fdr import z_of_p
from cellqtl.significance.fdr import Correction, q_values
from cellqtl.significance.gene_level import TAIL_SHARE
from cellqtl.significance.guides import Guided, guided_by_genes, guided_by_signed, guided_by_unsigned

logger = logging.getLogger(__name__)


_FOLDS_OF_ONE_CHROMOSOME = 10
_NOTICEABLE_CORRELATION = 0.2


@dataclass(frozen=True)
class FdrRule:
    """How to correct over genes."""

    method: Correction | Literal["cfdr"]
    level: float
    """The largest q-value of an eGene."""
    storey_lambda: float | None = None


@dataclass(frozen=True)
class EGeneCalls:
    columns: pd.DataFrame
    """For each gene `q` and `is_egene`; with a reference also `p_reference` and `p_guided`."""
    threshold: float
    """The gene-level p-value that is significant without a reference's help. NaN if there are no eGenes."""
    record: CellTypeRecord


def call_egenes(
    genes: pd.DataFrame, cell_type: str, rule: FdrRule, reference: pd.DataFrame | None = None
) -> EGeneCalls:
    """Correct over a cell type's tested genes, which each have a `p_gene`.

    For the conditional FDR, `reference` has a row for each of these genes, under the same index. It has either `p` and
    perhaps `z` at our lead variant, or else `best_p`, the evidence for the gene as a whole.
    """
    p, columns, guidance = genes["p_gene"].to_numpy(np.float64), pd.DataFrame(index=genes.index), None
    if reference is not None and len(genes):
        guide, p_reference, guided = _guide(genes, reference.loc[genes.index])
        p = guided.v
        columns = columns.assign(p_reference=p_reference, p_guided=p)
        n_matched, correlation = int(p_reference.count()), guided.null_correlation
        guidance = Guidance(
            by=guide, n_genes_in_reference=n_matched, null_correlation=correlation, not_used=guided.note
        )
        if guided.note:
            logger.warning("%s: q is Benjamini-Hochberg's, without the reference: %s.", cell_type, guided.note)
        elif correlation and correlation > _NOTICEABLE_CORRELATION:
            message = "%s: the reference's noise follows ours (r = %.2f), as with shared donors. This is allowed for."
            logger.info(message, cell_type, correlation)
    corrected = q_values(p, method="bh" if rule.method == "cfdr" else rule.method, storey_lambda=rule.storey_lambda)
    if corrected.note and len(genes):
        logger.warning("%s: %s", cell_type, corrected.note)
    is_egene = corrected.q <= rule.level
    threshold = _threshold(p, is_egene)
    record = CellTypeRecord(guidance=guidance, pi0=corrected.pi0, fdr_note=corrected.note, n_egenes=int(is_egene.sum()))
    record |= {"storey_lambda": rule.storey_lambda, "p_gene_threshold": None if np.isnan(threshold) else threshold}
    return EGeneCalls(columns.assign(q=corrected.q, is_egene=is_egene), threshold, record)


def significant_pairs(
    genes: pd.DataFrame, candidates: pd.DataFrame, calls: EGeneCalls
) -> tuple[pd.DataFrame, pd.Series]:
    """The candidates that are significant, and each gene's `p_nominal_threshold`."""
    by_gene = genes.assign(is_egene=calls.columns["is_egene"]).set_index("gene_id")
    thresholds = gene_level_thresholds(by_gene, calls.threshold)
    # Not by `map`, which under pandas 3 gives text for a cell type without candidates.
    passes = candidates["is_lead"] | (candidates["p_adjusted"] <= thresholds[candidates["gene_id"]].to_numpy(float))
    passes &= by_gene["is_egene"][candidates["gene_id"]].to_numpy(bool)
    nominal_thresholds = below_other_pairs(at_lead_weight(thresholds, candidates), candidates[~passes])
    return candidates[passes], nominal_thresholds.set_axis(genes.index)


def _guide(genes: pd.DataFrame, reference: pd.DataFrame) -> tuple[str, pd.Series, Guided]:
    """Combine our p-values with the most that the reference offers: signed z-scores, p-values, or genes' best ones.

    Returns the name of that guide, the reference's p-values behind it, and the combined p-values.
    """
    p, folds = genes["p_gene"].to_numpy(np.float64), _folds(genes)
    if "p" not in reference:
        return "genes", reference["best_p"], guided_by_genes(p, reference["best_p"].to_numpy(np.float64), folds)
    lead_z = None
    if "p_nominal" in genes and genes["p_nominal"].notna().all():
        lead_z = z_of_p(genes["p_nominal"].to_numpy(np.float64))
    if lead_z is not None and "beta" in genes and "z" in reference:
        reference_z = reference["z"].where(genes["beta"].notna())
        if reference_z.count() > reference["p"].count() / 2:
            lead_z *= np.sign(genes["beta"].to_numpy(np.float64))
            return "signed leads", reference["p"], guided_by_signed(p, lead_z, reference_z.to_numpy(np.float64), folds)
    return "leads", reference["p"], guided_by_unsigned(p, lead_z, reference["p"].to_numpy(np.float64), folds)


def _folds(genes: pd.DataFrame) -> np.ndarray:
    """Each gene's fold, which keeps correlated neighbours together: its chromosome, or a segment of the only one."""
    chromosomes = pd.factorize(genes["chrom"].map(chromosome_key))[0]
    if chromosomes.any():
        return chromosomes
    position = genes["tss"] if "tss" in genes else genes.get("pos", pd.Series(range(len(genes))))
    rank = np.argsort(np.argsort(position.to_numpy(np.float64), kind="stable"))
    return rank * _FOLDS_OF_ONE_CHROMOSOME // len(genes)


def _threshold(p: np.ndarray, is_egene: np.ndarray) -> float:
    """The p-value midway between the last eGene and the next gene, but within the tail that has candidate pairs."""
    if not is_egene.any():
        return np.nan
    last = p[is_egene].max()
    following = max(last, 0.05) if is_egene.all() else p[~is_egene].min()
    return float(min((last + following) / 2, TAIL_SHARE))
