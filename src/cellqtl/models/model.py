"""A prepared cell type's model, for a number of factors."""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd

from cellqtl.association.covariance import Design, mixed_kinship, scaled_kinship
from cellqtl.association.null_model import independent_share
from cellqtl.association.power import relative_power
from cellqtl.association.structure import SeenCovariance, fit_genotype_covariance, seen_covariance
from cellqtl.expression.transforms import ranks_on_own_scale
from cellqtl.models.cell_type import CellType
from cellqtl.study.fixed_effects import sample_sizes
from cellqtl.study.join import Study
from cellqtl.study.relatedness import sample_variants

logger = logging.getLogger(__name__)

_LOCUS = 5_000_000
ZINB_NOTE = (
    "The nominal p-values and standard errors of --model zinb treat cells as independent, and are too small. "
    "Judge genes by p_gene and pairs by p_adjusted."
)


def power_by_factors(cell_type: CellType, study: Study) -> np.ndarray:
    """The relative power with 0, 1, .. of the cell type's factors."""
    effects, phenotypes = cell_type.fixed_effects, cell_type.phenotypes
    assert effects is not None
    design = _design(cell_type, study, effects.basis)
    usable = ~_explained(phenotypes, effects.basis)
    if not effects.n_factors or not usable.any():
        return np.ones(1)
    return relative_power(design, phenotypes[usable], n_known=effects.n_known, n_learnt_from=effects.n_learnt_from)


def with_model(prepared: CellType, study: Study, n_factors: int, *, joint: bool = False) -> CellType:
    """A copy that is ready to map. With `joint`, a correlation gives way to the linear model, which has covariates."""
    effects, model = prepared.fixed_effects, study.settings.model
    assert effects is not None
    cell_type = replace(prepared, genes=prepared.genes.copy(), record=prepared.record | {"n_factors": n_factors})
    genes, phenotypes, covariates = (
        cell_type.genes,
        cell_type.phenotypes,
        effects.basis[:, : effects.n_known + n_factors],
    )
    cell_type.mark(genes["row"].isin(np.flatnonzero(_explained(phenotypes, covariates))), "explained_by_covariates")
    rows = genes["row"][genes["status"] == ""]
    design = _design(cell_type, study, covariates)

    if model == "zinb":
        logger.warning("%s: %s", cell_type.name, ZINB_NOTE)
        cell_type.record["nominal_note"] = ZINB_NOTE
    with ThreadPoolExecutor(study.settings.threads) as pool:
        seen = pool.submit(seen_genotypes, cell_type.donors, study)
        if (
            study.settings.model_traits.is_mixed
            and (kinship := study.relatedness.kinship(cell_type.donors)) is not None
        ):
            kinship = pool.submit(scaled_kinship, kinship, design.donor_of_sample).result()
            if (share := prepared.record.get("independent_share")) is None:  # a reopened run knows its own
                share = independent_share(replace(design, kinship=kinship), phenotypes[rows], apply=pool.map)
            design = replace(design, kinship=mixed_kinship(kinship, share))
            cell_type.record["independent_share"] = share
    if study.settings.model_traits.is_mixed:
        sizes = sample_sizes(cell_type.samples, study.settings.sampling)
        cell_type.record["sampling"] = "none" if sizes is None else str(sizes.name).removeprefix("n_")
    elif len(cell_type.samples) > len(cell_type.donors) and not joint:
        logger.warning("%s: with repeated donors, --model %s makes nominal p-values too small.", cell_type.name, model)
    if model in ("pearson", "spearman") and not joint:
        # A correlation has no covariates of its own. Rounding keeps ties that the subtraction would break.
        cell_type.phenotypes = _residuals(phenotypes, covariates)
        design = replace(design, covariates=covariates[:, :1])
        if model == "spearman":
            spread = cell_type.phenotypes[rows].std(axis=1, keepdims=True)
            cell_type.phenotypes[rows] = spread * ranks_on_own_scale((cell_type.phenotypes[rows] / spread).round(10))
    cell_type.genotype_covariance = fit_genotype_covariance(
        seen.result(), design.kinship, least_eigenvalue=cell_type.record.get("independent_share", 0)
    )
    cell_type.record["ancestry_axes"] = cell_type.genotype_covariance.axes.shape[1]
    if model == "nb":
        # Each gene has its own weights, so a kinship in its model would cost an eigendecomposition per gene.
        cell_type.genotype_covariance = replace(cell_type.genotype_covariance, matrix=design.kinship)
        design = replace(design, kinship=None)
    elif model == "cell-lmm":
        assert cell_type.gene_models is not None
        design = replace(design, n_cells=int(cell_type.samples["n_cells"].sum()))
        repeated = len(cell_type.samples) > len(cell_type.donors)
        cell_type.gene_models = replace(cell_type.gene_models, donor_level=repeated)
    cell_type.design = design
    # So that a later analysis can tell that it has made the same model.
    probe = np.cos(np.arange(len(covariates)))
    cell_type.record["checksums"] = [float(np.square(values @ probe).sum()) for values in (phenotypes, covariates.T)]
    return cell_type


def _design(cell_type: CellType, study: Study, covariates: np.ndarray) -> Design:
    """All but the kinship."""
    design = Design(pd.factorize(cell_type.samples["donor"])[0], covariates)
    if not study.settings.model_traits.is_mixed:
        return design
    sizes = sample_sizes(cell_type.samples, study.settings.sampling)
    return replace(
        design, donor_effect=True, sampling_variance=None if sizes is None else 1 / sizes.to_numpy(np.float64)
    )


def _residuals(phenotypes: np.ndarray, covariates: np.ndarray) -> np.ndarray:
    centred = phenotypes - phenotypes.mean(axis=1, keepdims=True)
    centred -= (centred @ covariates[:, 1:]) @ covariates[:, 1:].T
    return centred


def _explained(phenotypes: np.ndarray, covariates: np.ndarray) -> np.ndarray:
    return _residuals(phenotypes, covariates).var(axis=1) < 1e-10 * phenotypes.var(axis=1)


def seen_genotypes(donors: list[str], study: Study) -> SeenCovariance:
    positions = study.genotypes.variants["pos"]
    return seen_covariance(
        sample_variants(study.genotypes, study.columns_of(donors)),
        one_locus=len(study.genotypes.chromosomes) == 1 and positions[-1].as_py() - positions[0].as_py() < _LOCUS,
    )
