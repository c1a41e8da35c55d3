"""Chooses a cell type's number of factors. A sweep counts the eGenes that each number would give, in one pass."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from cellqtl.association.covariance import Basis
from cellqtl.association.null_model import fit_null_models
from cellqtl.association.scan import scan_nested
from cellqtl.cis.batch_genotypes import read_batch
from cellqtl.cis.batch_mapping import GetBases, run_batches
from cellqtl.cis.plan import GeneBatch, plan_batches
from cellqtl.latent.how_many import greedy_choice
from cellqtl.models.cell_type import CellType, PreparedCellType
from cellqtl.models.model import power_by_factors, with_linear_model
from cellqtl.running.session import Session
from cellqtl.settings.mapping import MappingSettings
from cellqtl.significance.fdr import q_values
from cellqtl.significance.gene_level import distance_penalties
from cellqtl.significance.gene_test import nested_p_genes
from cellqtl.study.join import Study

logger = logging.getLogger(__name__)


def choose_n_factors(cell_type: PreparedCellType, study: Study, session: Session) -> int:
    """The number of factors under `--n-factors`. The curve behind a rule's choice goes into the cell type's record."""
    if study.settings.n_factors == "auto":
        power = power_by_factors(cell_type, study)
        cell_type.record["relative_power_by_factors"] = power.round(4).tolist()
        if power.argmax() == study.settings.most_factors_tried:
            logger.warning("%s: power still rises at %d factors. Raise --max-factors.", cell_type.name, power.argmax())
        return int(power.argmax())
    if study.settings.n_factors == "greedy":
        p_genes = sweep_cell_type(cell_type, power_by_factors(cell_type, study), study, session)
        n_egenes = cell_type.record["egenes_by_factors"] = count_egenes(p_genes, study.settings)
        chosen = greedy_choice(n_egenes)
        if n_egenes[chosen] < 0.9 * max(n_egenes) - 5:
            logger.warning(
                "%s: the greedy rule stops at %d factors and %d eGenes, but %d give %d. Consider --n-factors auto.",
                *(cell_type.name, chosen, n_egenes[chosen], np.argmax(n_egenes), max(n_egenes)),
            )
        return chosen
    return cell_type.fixed_effects.n_factors


def count_egenes(p_genes: pd.DataFrame, settings: MappingSettings) -> list[int]:
    """The number of eGenes in each column of a sweep."""
    method = settings.correction_over_genes
    return [int((q_values(p.to_numpy(np.float64), method=method).q <= settings.fdr).sum()) for _, p in p_genes.items()]


def sweep_cell_type(prepared: PreparedCellType, power: np.ndarray, study: Study, session: Session) -> pd.DataFrame:
    """Each tested gene's gene-level p-value (rows) with 0, 1, .. factors (columns). `power` is `power_by_factors`.

    The factors are nested, so one scan of the variants serves all numbers. A gene's variance components and
    permutations are those at the number that `auto` chooses. With fewer factors, a mixed model's variance components
    are much different. So they are also fitted without factors, and the two p-values are blended.
    """
    effects, settings = prepared.fixed_effects, study.settings
    cell_type = with_linear_model(prepared, study, int(power.argmax()))
    work = partial(_sweep_batch, cell_type=cell_type, study=study, power=power)
    batches = plan_batches(cell_type, study.genotypes, settings)
    design = replace(cell_type.design, covariates=effects.basis)
    progress = partial(session.progress, f"Sweeping {cell_type.name}")
    by_batch = run_batches(work, batches, design, settings.threads, progress)
    no_genes = pd.DataFrame(columns=range(effects.n_factors + 1), dtype=float)
    return pd.concat([p_genes for p_genes in by_batch if len(p_genes)] or [no_genes])


def _sweep_batch(
    batch: GeneBatch, get_bases: GetBases, cell_type: CellType, study: Study, power: np.ndarray
) -> pd.DataFrame:
    """A batch's rows of the sweep."""
    genotypes, settings, effects = read_batch(batch, cell_type, study), study.settings, cell_type.fixed_effects
    if genotypes.genes.empty:
        return pd.DataFrame()
    region, permutations = genotypes.region_and_permutations(cell_type, study)
    phenotypes, windows = cell_type.phenotypes[genotypes.genes["row"]], genotypes.windows

    def test_genes(bases: Sequence[Basis], sizes: np.ndarray, fitted_at: int) -> np.ndarray:
        """Genes x `sizes` of the model, with the variance components of the model with `fitted_at` factors."""
        models = fit_null_models(bases, phenotypes, restricted=settings.test == "t", n_covariates=sizes[fitted_at])
        p_genes = np.empty((len(models), len(sizes)))
        for gene, (explained, row_of_variant) in enumerate(scan_nested(region, models, windows, sizes)):
            variants = np.arange(windows[gene].start, windows[gene].stop)
            penalties = np.zeros(len(variants))
            if settings.gene_test == "distance":
                penalties = distance_penalties(genotypes.distances(gene, variants), genotypes.frequency[variants])
            p_genes[gene] = nested_p_genes(
                explained,
                models[gene],
                permutations,
                genotypes.generator(gene, settings.seed),
                variants=variants,
                row_of_variant=row_of_variant,
                penalties=penalties,
                n_covariates=sizes,
                reference=fitted_at,
            )
        return p_genes

    n_auto = int(power.argmax())
    n_covariates = effects.n_known + np.arange(effects.n_factors + 1)  # the model's size with 0, 1, .. factors
    p_genes = test_genes(get_bases(), n_covariates, n_auto)
    if n_auto and settings.model_traits.is_mixed:
        smaller_bases = [basis.leading(n_covariates[n_auto - 1]) for basis in get_bases()]
        fitted_without = test_genes(smaller_bases, n_covariates[:n_auto], 0)
        # A geometric mean, weighted by how much of the gain in power each number of factors brings.
        weight = (np.log(power[:n_auto]) / np.log(power[n_auto])).clip(0, 1)
        p_genes[:, :n_auto] = p_genes[:, :n_auto] ** weight * fitted_without ** (1 - weight)
    return pd.DataFrame(p_genes, index=genotypes.genes["gene_id"])
