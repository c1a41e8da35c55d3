"""Looks for samples whose expression at the strongest eQTLs fits another donor's genotypes better.

The model is in `genetics.identity`. This module chooses the eQTLs, and pools their evidence over the cell types.
"""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil

import numpy as np
import pandas as pd

from cellqtl.errors import examples
from cellqtl.genetics import identity
from cellqtl.genetics.filters import filter_variants
from cellqtl.latent.pca import sample_precisions
from cellqtl.models.cell_type import CellType, JoinedCellType
from cellqtl.results.record import SwapsRecord
from cellqtl.results.tables import SWAPS
from cellqtl.study.join import Study
from cellqtl.study.variants import variant_rows

logger = logging.getLogger(__name__)

_MOST_EGENES = 600
_MOST_EQTLS = 200
"""How many eQTLs at independent loci are taken from each cell type."""
_LEAST_EQTLS = 10
"""A sample with fewer independent eQTLs is not checked."""
_NOISE_GENES = 400
"""The genes from which each sample's noise is estimated."""
_MOST_OTHER_DONORS = 20_000
"""How many donors who have genotypes but no sample are also tried as a sample's true donor."""
_CANDIDATES_PER_BLOCK = 512


@dataclass(frozen=True)
class _CellTypeEvidence:
    eqtls: pd.DataFrame
    """`gene_id`, `chrom`, and `variant`: the lead's row in the genotypes."""
    samples: pd.DataFrame
    """`donor`, `sample`, and the donor's `redundancy`."""
    evidence: identity.Evidence


class SwapCheck:
    """The check for mislabelled samples. `add` each cell type once it is mapped, and then call `finish`."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._cell_types: list[_CellTypeEvidence] = []

    def add(self, cell_type: JoinedCellType, genes: pd.DataFrame) -> None:
        """Keep the evidence of a cell type's strongest eQTLs. `genes` are its rows of `genes.tsv`."""
        egenes = genes[genes["is_egene"]].sort_values(["p_nominal", "gene_id"]).head(_MOST_EGENES)
        if not isinstance(cell_type, CellType) or egenes.empty:
            return
        eqtls = egenes[["gene_id", "chrom"]].assign(variant=variant_rows(self._study, egenes["variant_id"]))
        dosages = self._dosages(eqtls, cell_type.donors)
        chromosome = pd.factorize(eqtls["chrom"])[0]
        in_ld = identity.in_ld(dosages) & (chromosome[:, None] == chromosome)
        independent = identity.clump(in_ld)[:_MOST_EQTLS]
        eqtls, dosages = eqtls.iloc[independent], dosages[independent]

        row_of_gene = cell_type.genes[cell_type.genes["status"] == "tested"].set_index("gene_id")["row"]
        spaced_genes = cell_type.phenotypes[row_of_gene.to_numpy()[:: ceil(len(row_of_gene) / _NOISE_GENES)]]
        expected = sample_precisions(spaced_genes, cell_type.design.scaled_sampling)
        covariates, donor = cell_type.covariates, cell_type.design.donor_of_sample
        precisions, redundancy = identity.sample_noise(spaced_genes, covariates, donor, expected=expected)
        phenotypes = cell_type.phenotypes[row_of_gene.loc[eqtls["gene_id"]].to_numpy()]
        evidence = identity.genotype_likelihoods(phenotypes, dosages, covariates, donor, precisions=precisions)
        samples = cell_type.samples[["donor", "sample"]].assign(redundancy=redundancy[donor])
        self._cell_types.append(_CellTypeEvidence(eqtls, samples, evidence))

    def finish(self) -> tuple[pd.DataFrame, SwapsRecord]:
        """The rows of `sample_swaps.tsv`, and the entry for `run.json`."""
        if not self._cell_types:
            return _too_few(0)
        eqtls = pd.concat([cell_type.eqtls for cell_type in self._cell_types], ignore_index=True)
        samples = pd.concat([cell_type.samples for cell_type in self._cell_types]).groupby(["donor", "sample"]).max()
        donor_of_sample, donors = pd.factorize(samples.index.get_level_values("donor"))
        evidence, n_eqtls = self._pooled(eqtls, samples.index, list(donors))
        if n_eqtls.max() < _LEAST_EQTLS:
            return _too_few(int(n_eqtls.max()))
        is_checked = n_eqtls >= _LEAST_EQTLS
        evidence.log_likelihoods[..., ~is_checked] = 0

        other_donors = sorted(set(self._study.genotypes.donors).difference(donors))
        candidates = [*donors, *other_donors[:_MOST_OTHER_DONORS]]
        threshold = identity.flag_threshold(donor_of_sample, len(candidates))
        redundancy = samples["redundancy"].groupby(donor_of_sample).max().to_numpy()
        scores, rows = self._scores(evidence, eqtls, candidates), []
        for swap in identity.find_swaps(scores, donor_of_sample, redundancy=redundancy, threshold=threshold):
            donor, sample = samples.index[swap.sample]
            log_ratios = round(swap.log_ratio, 1), round(swap.log_ratio_random, 1)
            best_donor, level = candidates[swap.best_donor], "donor" if swap.pooled else "sample"
            rows.append((sample, donor, best_donor, *log_ratios, n_eqtls[swap.sample], level, swap.reciprocal))
        table = pd.DataFrame(rows, columns=SWAPS.names)

        log_ratio_if_swapped = np.where(is_checked, evidence.information.sum(axis=0, dtype=np.float64), 0)
        counts = SwapsRecord(
            n_flagged=len(table),
            n_eqtls=int(n_eqtls.max()),
            n_samples=len(samples),
            n_samples_with_power=int(np.count_nonzero(log_ratio_if_swapped > threshold)),
            n_candidates=len(candidates),
            n_donors_not_tried=len(other_donors[_MOST_OTHER_DONORS:]),
            threshold=round(threshold, 1),
            median_expected_log_lr=round(float(np.median(log_ratio_if_swapped)), 1),
        )
        status, note = _verdict(table, counts)
        logger.log(logging.WARNING if len(table) else logging.INFO, note)
        return table, {"status": status, **counts, "note": note}

    def _read(self, eqtls: pd.DataFrame, donors: list[str]) -> np.ndarray:
        return self._study.genotypes.read(eqtls["variant"].to_numpy(), self._study.columns_of(donors))

    def _dosages(self, eqtls: pd.DataFrame, donors: list[str]) -> np.ndarray:
        """The dosages with the mean for a missing call. No variant is lost, as each varies among these donors."""
        return filter_variants(self._read(eqtls, donors), maf=0, hwe=0, call_rate=0).dosages

    def _pooled(
        self, eqtls: pd.DataFrame, samples: pd.Index, donors: list[str]
    ) -> tuple[identity.Evidence, np.ndarray]:
        """All cell types' evidence, weighted so that no locus counts twice; and each sample's number of loci."""
        residuals, information = np.zeros((2, len(eqtls), len(samples)), np.float32)
        log_likelihoods = np.zeros((3, len(eqtls), len(samples)), np.float32)
        rows = slice(0, 0)
        for cell_type in self._cell_types:
            rows = slice(rows.stop, rows.stop + len(cell_type.eqtls))
            columns = samples.get_indexer(pd.MultiIndex.from_frame(cell_type.samples[["donor", "sample"]]))
            residuals[rows, columns] = cell_type.evidence.residuals
            information[rows, columns] = cell_type.evidence.information
            log_likelihoods[:, rows, columns] = cell_type.evidence.log_likelihoods

        dosages, gene = self._dosages(eqtls, donors), pd.factorize(eqtls["gene_id"])[0]
        n_loci = np.zeros(len(samples))
        for on_chromosome in eqtls.groupby("chrom").indices.values():
            same_locus = identity.in_ld(dosages[on_chromosome]) | (gene[on_chromosome, None] == gene[on_chromosome])
            shares = identity.eqtl_weights(residuals[on_chromosome], same_locus)
            information[on_chromosome] *= shares
            log_likelihoods[:, on_chromosome] *= shares
            is_measured = (residuals[on_chromosome] != 0).astype(np.float64)
            n_loci += (is_measured / np.maximum(same_locus @ is_measured, 1)).sum(axis=0)
        return identity.Evidence(residuals, log_likelihoods, information), np.rint(n_loci).astype(int)

    def _scores(self, evidence: identity.Evidence, eqtls: pd.DataFrame, candidates: list[str]) -> Iterator[np.ndarray]:
        """How well the candidate donors fit each sample, for a block of candidates at a time."""
        for first in range(0, len(candidates), _CANDIDATES_PER_BLOCK):
            dosages = self._read(eqtls, candidates[first : first + _CANDIDATES_PER_BLOCK])
            yield identity.score_candidates(evidence.log_likelihoods, dosages)


def _too_few(n_eqtls: int) -> tuple[pd.DataFrame, SwapsRecord]:
    note = f"Too few eQTLs to check for swapped samples: {n_eqtls} independent ones; it needs {_LEAST_EQTLS}."
    logger.info(note)
    return pd.DataFrame(), SwapsRecord(status="too_few_eqtls", n_flagged=0, n_eqtls=n_eqtls, note=note)


def _verdict(flagged: pd.DataFrame, counts: SwapsRecord) -> tuple[str, str]:
    """The check's status, and the sentences that tell it."""
    if len(flagged):
        return "flagged", (
            f"Samples may be mislabelled: the expression of {len(flagged)} ({examples(flagged['sample'].tolist())}) "
            f"fits another donor's genotypes better. They were mapped as labelled; see {SWAPS.file}."
        )
    power = (
        f"With {counts['n_eqtls']} independent eQTLs, the check had the power to detect a swap, had there been one, "
        f"for {counts['n_samples_with_power']} of the {counts['n_samples']} samples."
    )
    if counts["n_samples_with_power"] < counts["n_samples"] / 2:
        return "low_power", f"No swapped sample was found, but there are too few strong eQTLs to be sure. {power}"
    return "none_found", f"No swapped sample was found. {power}"
