"""What the report needs from the inputs, summarised during the run. Nothing here describes a single donor."""

import logging
from collections.abc import Sequence
from math import ceil, comb

import numpy as np
import pandas as pd

from cellqtl.cis.batch_mapping import N_TOP_GENES, Checkpoint
from cellqtl.latent.diagnostics import correlations
from cellqtl.models.cell_type import CellType, JoinedCellType
from cellqtl.reporting.markup import gene_labels
from cellqtl.results.report_data import Box, CellTypeSummary, TopGene
from cellqtl.settings.limits import LEAST_DONORS
from cellqtl.study.join import Study

logger = logging.getLogger(__name__)

_FACTORS_COMPARED = 10
_GENES_FOR_VARIANCE_SHARES = 2000
_SMALL_CHANCE = 0.01


def summarise(
    cell_type: JoinedCellType, genes: pd.DataFrame, study: Study, checkpoints: Sequence[Checkpoint]
) -> CellTypeSummary:
    """A cell type's strongest genes and its factors. `genes` are its rows of `genes.tsv`."""
    try:
        # Not by q, so that another correction leaves the choice as it is.
        top = genes[genes["status"] == "tested"].sort_values(["p_gene", "p_nominal", "gene_id"]).head(N_TOP_GENES)
        if top.empty or not isinstance(cell_type, CellType):
            return {}
        top = top.assign(name=gene_labels)
        top_genes = [_top_gene(gene, cell_type, study, checkpoints) for _, gene in top.iterrows()]
        summary, effects = CellTypeSummary(top_genes=top_genes), cell_type.fixed_effects
        if n_factors := cell_type.record["n_factors"]:
            compared = effects.factors[:, : min(n_factors, _FACTORS_COMPARED)]
            summary["factor_correlations"] = _factor_correlations(compared, cell_type.samples)
        # A correlation's phenotypes are residuals already, of which the factors explain nothing.
        if n_factors and not study.settings.model_traits.is_correlation:
            spaced_genes = cell_type.phenotypes[:: ceil(len(cell_type.phenotypes) / _GENES_FOR_VARIANCE_SHARES)]
            shares = np.square(correlations(spaced_genes.T, cell_type.covariates[:, effects.n_known :])).mean(axis=0)
            summary["factors"] = {"variance_shares": shares.round(4).tolist()}
        return summary
    except Exception as error:  # a picture is not worth a run
        logger.warning("%s: the report lacks its top genes and factors (%s).", cell_type.name, error)
        return {}


def _top_gene(gene: pd.Series, cell_type: CellType, study: Study, checkpoints: Sequence[Checkpoint]) -> TopGene:
    """The plots of a gene, which is a row of `genes.tsv`."""
    checkpoint = next(point for point in checkpoints if gene["gene_id"] in point.batch.genes["gene_id"].to_numpy())
    batch, variants = checkpoint.batch, study.genotypes.variants
    at_lead_position = batch.variants[variants["pos"].to_numpy()[batch.variants] == gene["pos"]]
    lead = next(row for row in at_lead_position if variants["variant_id"][row].as_py() == gene["variant_id"])
    dosages = pd.Series(study.genotypes.read(np.array([lead]), study.columns_of(study.donors))[0], study.donors)
    phenotype = cell_type.phenotypes[batch.genes.set_index("gene_id")["row"][gene["gene_id"]]]
    residuals = phenotype - cell_type.covariates @ (cell_type.covariates.T @ phenotype)
    donor_of_sample = cell_type.design.donor_of_sample
    donor_means = np.bincount(donor_of_sample, residuals) / np.bincount(donor_of_sample)
    return TopGene(
        gene_id=gene["gene_id"],
        name=gene["name"],
        variant_id=gene["variant_id"],
        chrom=gene["chrom"],
        effect_allele=gene["effect_allele"],
        tss=int(gene["tss"]),
        lead=[int(gene["pos"]), round(float(np.nan_to_num(-np.log10(gene["p_nominal"]))), 2)],
        locus=checkpoint.read_summary()["loci"][gene["gene_id"]],
        boxes=boxes(donor_means, dosages[cell_type.donors].to_numpy(), dosages.to_numpy()),
    )


def boxes(values: np.ndarray, dosages: np.ndarray, study_dosages: np.ndarray) -> list[Box | None]:
    """The quartiles of the donors' values, for 0, 1 and 2 copies; None for a genotype that is too rare to show.

    A quartile can be one donor's value, so it is given only to a tenth of an SD. A group's size, or its being just too
    small, would tell the genotype of a donor whom another cell type lacks. So the dosages of all the study's donors
    decide which groups are shown: those that a random choice of this many donors would almost surely fill.
    """
    standardised = (values - values.mean()) / (values.std() or 1)
    by_genotype: list[Box | None] = [None, None, None]
    for copies in range(3):
        group = standardised[np.rint(dosages) == copies]
        n_in_study = int(np.sum(np.rint(study_dosages) == copies))
        if len(group) < LEAST_DONORS:
            continue
        if _chance_of_too_few(n_in_study, len(study_dosages), len(dosages)) < _SMALL_CHANCE:
            quartiles = np.quantile(group, [0.25, 0.5, 0.75]).round(1) + 0.0  # adding zero turns -0.0 into 0.0
            by_genotype[copies] = {"quartiles": quartiles.tolist()}
    return by_genotype


def _chance_of_too_few(n_with_genotype: int, n_donors: int, n_chosen: int) -> float:
    """The hypergeometric chance of fewer than `LEAST_DONORS` with the genotype. scipy.stats is slow to import."""
    ways = sum(comb(n_with_genotype, k) * comb(n_donors - n_with_genotype, n_chosen - k) for k in range(LEAST_DONORS))
    return ways / comb(n_donors, n_chosen)


def _factor_correlations(factors: np.ndarray, samples: pd.DataFrame) -> dict[str, list[float]]:
    """The factors' absolute correlations with the samples' depth, and with each other."""
    rows = {}
    for name in ("cells", "reads"):
        if f"n_{name}" in samples:
            rows[f"log {name}"] = correlations(np.log(samples[[f"n_{name}"]].to_numpy(float)), factors)[0]
    if factors.shape[1] > 1:
        rows |= {f"factor {number}": row for number, row in enumerate(correlations(factors, factors), 1)}
    return {name: np.abs(row).round(2).tolist() for name, row in rows.items()}
