"""From a cell type's expression to its samples, phenotypes and fixed effects."""

import logging
from collections.abc import Mapping

import numpy as np
import pandas as pd

from cellqtl.errors import InputError, TooManyEffects, examples
from cellqtl.expression.transforms import transform
from cellqtl.models.cell_lmm import CellModels
from cellqtl.models.cell_type import JoinedCellType, PreparedCellType
from cellqtl.models.correlation import PearsonModels, SpearmanModels
from cellqtl.models.gene_models import GeneModels, ModelInput
from cellqtl.models.linear import LinearModels
from cellqtl.models.negative_binomial import NegativeBinomialModels
from cellqtl.models.zinb import ZinbModels
from cellqtl.results.record import CellTypeRecord
from cellqtl.samples.expression import Expression
from cellqtl.settings.models import ModelName
from cellqtl.study.fixed_effects import fixed_effects
from cellqtl.study.join import Study

logger = logging.getLogger(__name__)

IMPLEMENTATIONS: dict[ModelName, type[GeneModels]] = {
    "lmm": LinearModels,
    "lm": LinearModels,
    "pearson": PearsonModels,
    "spearman": SpearmanModels,
    "nb": NegativeBinomialModels,
    "cell-lmm": CellModels,
    "zinb": ZinbModels,
}

FEWEST_EXPRESSING_DONORS = 3
"""A gene that is seen in fewer donors can show no eQTL, and its effects would spell out their genotypes."""


def prepare_cell_type(expression: Expression, study: Study) -> JoinedCellType:
    """Join a cell type with the other inputs, transform its phenotypes, and learn its factors.

    Samples and genes are sorted, so that the order of the inputs cannot matter.

    Returns
    -------
    A `PreparedCellType`, unless the cell type has too few donors or too many covariates to be mapped. Its record then
    gives the reason, as `not_mapped`.
    """
    settings = study.settings
    cell_type = _join(expression, study)
    genes, samples = cell_type.genes, cell_type.samples
    if len(cell_type.donors) < settings.min_donors:
        # The lack of donors is the reason to give, even for genes that a filter took.
        genes.loc[genes["status"] == genes["filtered"], "status"] = ""
        reason = f"it has {len(cell_type.donors)} donors, and --min-donors is {settings.min_donors}"
        return _not_mapped(cell_type, "too_few_donors", reason)

    phenotypes = _transformed_phenotypes(cell_type, expression, settings.transform)
    if not settings.first_format:
        is_rare = _n_expressing_donors(phenotypes, samples["donor"]) < FEWEST_EXPRESSING_DONORS
        cell_type.mark_rows(is_rare, "seen_in_few_donors")
    try:
        effects = fixed_effects(expression, samples, phenotypes, study)
    except TooManyEffects as problem:
        return _not_mapped(cell_type, "too_many_covariates", str(problem).removesuffix("."))
    cell_type.record["covariates"] = effects.known
    cell_type.record["collinear_covariates"] = effects.collinear

    usable = genes.index[genes["row"] >= 0]
    data = ModelInput(expression, usable.to_numpy(), samples.index.to_numpy(), phenotypes, settings)
    gene_models = IMPLEMENTATIONS[settings.model].build(data)
    cell_type.mark_rows(np.count_nonzero(gene_models.responses, axis=1) == 0, "low_expression")
    slopes = np.empty(0)
    if settings.has_cell_types and (counts := expression.counts) is not None:
        library_sizes = expression.effective_sizes[data.samples]
        slopes = gene_models.slopes(counts[np.ix_(data.genes, data.samples)], library_sizes)
    return PreparedCellType(
        **vars(cell_type), phenotypes=phenotypes, fixed_effects=effects, gene_models=gene_models, slopes=slopes
    )


def _join(expression: Expression, study: Study) -> JoinedCellType:
    samples, left_out = study.join(expression.samples)
    donors = list(samples["donor"].unique())
    genes = study.genes.assign(filtered=expression.gene_status).loc[study.gene_order]
    genes["status"] = genes["status"].where(genes["status"] != "", genes["filtered"])
    record = CellTypeRecord(n_donors=len(donors), n_samples=len(samples), removed=expression.removed, left_out=left_out)
    return JoinedCellType(expression.cell_type, genes, samples, donors, record)


def _not_mapped(cell_type: JoinedCellType, status: str, reason: str) -> JoinedCellType:
    logger.warning("%s is not mapped: %s.", cell_type.name, reason)
    cell_type.mark(True, status)
    cell_type.record["not_mapped"] = reason
    return cell_type


def _transformed_phenotypes(cell_type: JoinedCellType, expression: Expression, method: str) -> np.ndarray:
    """The phenotypes of every usable gene, whose rows go into the column `row` of the cell type's genes.

    Genes without a position are among them: they cannot be mapped, but still inform the factors.
    """
    genes = cell_type.genes
    expressed = genes.index[genes["filtered"] == ""].to_numpy()
    values = expression.values_of(expressed)[:, cell_type.samples.index]
    # The bounds keep squares from overflowing or vanishing.
    is_finite = (np.abs(values) < 1e100).all(axis=1)
    is_usable = is_finite & (np.ptp(values, axis=1) > 1e-100)
    cell_type.mark(genes.index.isin(expressed[~is_finite]), "missing_values")
    cell_type.mark(genes.index.isin(expressed[~is_usable]), "constant")
    usable, values = expressed[is_usable], values[is_usable]
    if method == "log1p-z" and (is_negative := (values < 0).any(axis=1)).any():
        names = examples(genes["gene_id"].loc[usable[is_negative]])
        raise InputError(
            f"--transform log1p-z needs values of 0 or more, but {names} have negative ones. Use rint or none."
        )
    genes["row"] = -1
    genes.loc[usable, "row"] = np.arange(len(values))
    return transform(values, method)


def _n_expressing_donors(phenotypes: np.ndarray, donor_of_sample: pd.Series) -> np.ndarray:
    """For each gene, the donors with a sample that differs from its median. In a sparse gene, that stands for zero."""
    first_samples = np.flatnonzero(~donor_of_sample.duplicated())
    differs = phenotypes != np.median(phenotypes, axis=1, keepdims=True)
    return np.logical_or.reduceat(differs, first_samples, axis=1).sum(axis=1)


def require_one_mapped(records: Mapping[str, CellTypeRecord]) -> None:
    """Raise an error, with the largest cell type's reason, if no cell type could be mapped."""
    if all("not_mapped" in record for record in records.values()):
        largest = max(records, key=lambda name: records[name]["n_donors"])
        raise InputError(f"No cell type can be mapped, not even {largest!r}: {records[largest]['not_mapped']}.")
