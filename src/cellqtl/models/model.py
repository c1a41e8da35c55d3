"""The random effects of a prepared cell type, which all models share, and its model for a number of factors."""

import logging
import zlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd

from cellqtl.association.covariance import Design, mixed_kinship, scaled_kinship
from cellqtl.association.null_model import independent_share
from cellqtl.association.power import relative_power
from cellqtl.association.structure import SampleCovariance, fit_genotype_covariance, sample_covariance
from cellqtl.models.cell_type import CellType, PreparedCellType
from cellqtl.models.gene_models import SharedEffects
from cellqtl.models.linear import residuals
from cellqtl.study.fixed_effects import sample_sizes
from cellqtl.study.join import Study
from cellqtl.study.relatedness import sample_variants

logger = logging.getLogger(__name__)

_BASES_IN_A_LOCUS = 5_000_000


def power_by_factors(cell_type: PreparedCellType, study: Study) -> np.ndarray:
    """The power to find an eQTL with 0, 1, 2, ... of the cell type's factors, relative to that with none."""
    effects, phenotypes = cell_type.fixed_effects, cell_type.phenotypes
    is_usable = ~_is_explained(phenotypes, effects.basis)
    if not effects.n_factors or not is_usable.any():
        return np.ones(1)
    design = _design_without_kinship(cell_type, study, effects.basis)
    return relative_power(design, phenotypes[is_usable], n_known=effects.n_known, n_learnt_from=effects.n_learnt_from)


def with_model(prepared: PreparedCellType, study: Study, n_factors: int) -> CellType:
    """A copy of the cell type with the model that `--model` names, and the first `n_factors` factors."""
    cell_type, model = with_linear_model(prepared, study, n_factors), study.settings.model_traits
    if len(cell_type.samples) > len(cell_type.donors) and not model.is_mixed:
        message = "%s: with repeated donors, --model %s makes nominal p-values too small."
        logger.warning(message, cell_type.name, model.name)
    if note := cell_type.gene_models.nominal_note:
        logger.warning("%s: %s", cell_type.name, note)
        cell_type.record["nominal_note"] = note
    shared = SharedEffects(cell_type.design, cell_type.genotype_covariance, cell_type.tested_rows())
    cell_type.gene_models, shared = cell_type.gene_models.adapt(shared)
    cell_type.design, cell_type.genotype_covariance = shared.design, shared.genotype_covariance
    if model.fits_phenotypes:  # `adapt` turns a correlation's phenotypes into residuals
        cell_type.phenotypes = cell_type.gene_models.responses
    return cell_type


def with_linear_model(prepared: PreparedCellType, study: Study, n_factors: int) -> CellType:
    """A copy of the cell type with a linear model of its phenotypes, which is mixed if `--model` is.

    Every model starts from this one. A sweep uses it as it is, since a correlation has no covariates to vary.
    """
    cell_type = replace(prepared, genes=prepared.genes.copy(), record=prepared.record.copy())
    phenotypes, record = cell_type.phenotypes, cell_type.record
    record["n_factors"] = n_factors
    covariates = cell_type.fixed_effects.with_factors(n_factors)
    cell_type.mark_rows(_is_explained(phenotypes, covariates), "explained_by_covariates")
    design = _design_without_kinship(cell_type, study, covariates)

    is_mixed = study.settings.model_traits.is_mixed
    with ThreadPoolExecutor(study.settings.threads) as pool:
        observed = pool.submit(observed_genotype_covariance, cell_type.donors, study)
        if is_mixed and (kinship := study.relatedness.kinship(cell_type.donors)) is not None:
            kinship = pool.submit(scaled_kinship, kinship, design.donor_of_sample).result()
            if "independent_share" not in record:  # a reopened run has recorded it
                related, tested = replace(design, kinship=kinship), phenotypes[cell_type.tested_rows()]
                record["independent_share"] = independent_share(related, tested, apply=pool.map)
            design = replace(design, kinship=mixed_kinship(kinship, record["independent_share"]))
    if is_mixed:
        sizes = sample_sizes(cell_type.samples, study.settings.sampling)
        record["sampling"] = "none" if sizes is None else str(sizes.name).removeprefix("n_")
    share = record.get("independent_share", 0)
    genotype_covariance = fit_genotype_covariance(observed.result(), design.kinship, least_eigenvalue=share)
    record["ancestry_axes"] = genotype_covariance.axes.shape[1]
    record["checksums"] = [_checksum(phenotypes), _checksum(covariates.T), _labelled_checksum(cell_type)]
    return CellType(**vars(cell_type), design=design, genotype_covariance=genotype_covariance)


def _design_without_kinship(cell_type: PreparedCellType, study: Study, covariates: np.ndarray) -> Design:
    donor_of_sample = pd.factorize(cell_type.samples["donor"])[0]
    if not study.settings.model_traits.is_mixed:
        return Design(donor_of_sample, covariates)
    sizes = sample_sizes(cell_type.samples, study.settings.sampling)
    sampling_variance = None if sizes is None else 1 / sizes.to_numpy(np.float64)
    return Design(donor_of_sample, covariates, donor_effect=True, sampling_variance=sampling_variance)


def _is_explained(phenotypes: np.ndarray, covariates: np.ndarray) -> np.ndarray:
    """For each gene, whether the covariates leave nothing of its variance."""
    return residuals(phenotypes, covariates).var(axis=1) < 1e-10 * phenotypes.var(axis=1)


def _checksum(by_sample: np.ndarray) -> float:
    """A number that changes with the values or the order of the samples (columns), but not with a row's sign."""
    weights = np.cos(np.arange(by_sample.shape[1]))
    return float(np.square(by_sample @ weights).sum())


def _labelled_checksum(cell_type: PreparedCellType) -> float:
    """A number that changes with a gene's sign, and with the name of the gene or donor that a phenotype belongs to."""

    def weights(names: Iterable[str]) -> np.ndarray:
        return np.cos([zlib.crc32(name.encode(errors="replace")) for name in names])

    genes = cell_type.genes[cell_type.genes["row"] >= 0]
    by_row = cell_type.phenotypes @ weights(cell_type.samples["donor"]) / np.sqrt(len(cell_type.samples))
    return float(np.square(by_row[genes["row"].to_numpy()] + weights(genes["gene_id"])).sum())


def observed_genotype_covariance(donors: list[str], study: Study) -> SampleCovariance:
    """The covariance of these donors' genotypes, as a few thousand common variants across the genome show it."""
    positions = study.genotypes.variants["pos"]
    span = positions[-1].as_py() - positions[0].as_py()
    one_locus = len(study.genotypes.chromosomes) == 1 and span < _BASES_IN_A_LOCUS
    return sample_covariance(sample_variants(study.genotypes, study.columns_of(donors)), one_locus=one_locus)
