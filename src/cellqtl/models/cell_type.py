"""One cell type's samples, phenotypes and fixed effects."""

import logging
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from cellqtl.association.covariance import Design
from cellqtl.association.structure import GenotypeCovariance
from cellqtl.errors import InputError, TooManyEffects, examples
from cellqtl.expression.transforms import transform
from cellqtl.models.gene_models import GeneModels, gene_models
from cellqtl.results.record import CellTypeRecord
from cellqtl.study.fixed_effects import FixedEffects, fixed_effects
from cellqtl.study.join import Expression, Study

logger = logging.getLogger(__name__)

FEWEST_EXPRESSING_DONORS = 3
"""A gene that is seen in fewer can show no eQTL, and its effects would spell out those donors' genotypes."""


@dataclass
class CellType:
    name: str
    genes: pd.DataFrame
    """The study's genes, sorted. An empty `status` marks one to map; `row` is then its row of `phenotypes`."""
    samples: pd.DataFrame
    donors: list[str]
    record: CellTypeRecord
    """What was used and what was left out, for `run.json`."""
    phenotypes: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    fixed_effects: FixedEffects | None = None
    """None if the cell type cannot be mapped."""
    design: Design | None = None
    genotype_covariance: GenotypeCovariance | None = None
    """These two come with the model."""
    gene_models: GeneModels | None = None
    """For a model of cells or counts, which uses `phenotypes` only for factors and the check of sample swaps."""

    def models_for(self, test: str) -> GeneModels:
        """How genes are fitted under this `--test`."""
        return self.gene_models or GeneModels(self.phenotypes, restricted=test != "lrt")

    def mark(self, genes: Any, status: str) -> None:
        """Give these genes a reason why they are not tested, unless they have one."""
        self.genes.loc[(self.genes["status"] == "") & genes, "status"] = status


def prepare_cell_type(expression: Expression, study: Study) -> CellType:
    """Samples and genes are sorted, so that the order of the inputs cannot matter."""
    settings = study.settings
    samples, left_out = study.join(expression.samples)
    donors = samples["donor"].unique()
    genes = study.genes.assign(filtered=expression.gene_status).loc[study.gene_order]
    genes["status"] = genes["status"].where(genes["status"] != "", genes["filtered"])
    record = {"n_donors": len(donors), "n_samples": len(samples), "removed": expression.removed, "left_out": left_out}
    cell_type = CellType(expression.cell_type, genes, samples, list(donors), record)
    if len(donors) < settings.min_donors:
        genes.loc[genes["status"] == genes["filtered"], "status"] = ""
        return _skip(
            cell_type, "too_few_donors", f"it has {len(donors)} donors, and --min-donors is {settings.min_donors}"
        )

    cell_type.phenotypes = _transformed_phenotypes(cell_type, expression, settings.transform)
    if not settings.first_format:
        few = _n_donors_that_differ(cell_type.phenotypes, samples["donor"]) < FEWEST_EXPRESSING_DONORS
        cell_type.mark(genes["row"].isin(np.flatnonzero(few)), "seen_in_few_donors")
    try:
        effects = cell_type.fixed_effects = fixed_effects(expression, samples, cell_type.phenotypes, study)
    except TooManyEffects as problem:
        return _skip(cell_type, "too_many_covariates", str(problem).removesuffix("."))
    cell_type.record |= {"covariates": effects.known, "collinear_covariates": effects.collinear}
    usable = genes[genes["row"] >= 0]
    models = gene_models(expression, usable.index.to_numpy(), samples.index.to_numpy(), settings)
    if models is not None:
        cell_type.gene_models = models
        cell_type.mark(genes.index.isin(usable.index[~models.responses.any(axis=1)]), "low_expression")
    return cell_type


def _skip(cell_type: CellType, status: str, reason: str) -> CellType:
    logger.warning("%s is not mapped: %s.", cell_type.name, reason)
    cell_type.mark(True, status)
    cell_type.record["not_mapped"] = reason
    return cell_type


def _transformed_phenotypes(cell_type: CellType, expression: Expression, method: str) -> np.ndarray:
    """Of every usable gene. Those without a position cannot be mapped, but still inform the factors."""
    genes = cell_type.genes
    expressed = genes.index[genes["filtered"] == ""]
    values = expression.values_of(expressed.to_numpy())[:, cell_type.samples.index]
    # The bounds keep squares from overflowing or vanishing.
    finite = (np.abs(values) < 1e100).all(axis=1)
    usable = finite & (np.ptp(values, axis=1) > 1e-100)
    cell_type.mark(genes.index.isin(expressed[~finite]), "missing_values")
    cell_type.mark(genes.index.isin(expressed[~usable]), "constant")
    values = values[usable]
    if method == "log1p-z" and (negative := (values < 0).any(axis=1)).any():
        names = examples(genes["gene_id"][expressed[usable][negative]])
        raise InputError(
            f"--transform log1p-z needs values of 0 or more, but {names} have negative ones. Use rint or none."
        )
    genes["row"] = -1
    genes.loc[expressed[usable], "row"] = np.arange(len(values))
    return transform(values, method)


def _n_donors_that_differ(phenotypes: np.ndarray, donor_of_sample: pd.Series) -> np.ndarray:
    """For each gene, the donors with a sample that differs from its median, which in a sparse gene is zero's value."""
    first_samples = np.flatnonzero(~donor_of_sample.duplicated())
    differs = phenotypes != np.median(phenotypes, axis=1, keepdims=True)
    return np.logical_or.reduceat(differs, first_samples, axis=1).sum(axis=1)


def require_one_mapped(records: dict[str, dict[str, Any]]) -> None:
    if all("not_mapped" in record for record in records.values()):
        name, record = max(records.items(), key=lambda item: item[1]["n_donors"])
        raise InputError(f"No cell type can be mapped, not even {name!r}: {record['not_mapped']}.")
