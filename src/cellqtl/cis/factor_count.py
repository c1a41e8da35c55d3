"""How many factors a cell type gets, and the sweep that counts eGenes for every number in one pass."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from cellqtl.association.covariance import Basis
from cellqtl.association.null_model import fit_null_models
from cellqtl.association.permutations import Permutations
from cellqtl.association.region import RegionGenotypes
from cellqtl.association.scan import scan_nested
from cellqtl.cis.batch_genotypes import BatchGenotypes, read_batch
from cellqtl.cis.plan import GeneBatch, plan_batches
from cellqtl.latent.how_many import greedy_choice
from cellqtl.models.cell_type import CellType, PreparedCellType
from cellqtl.models.model import power_by_factors, with_linear_model
from cellqtl.running.pool import run_batches
from cellqtl.running.session import Session
from cellqtl.settings.mapping import MappingSettings
from cellqtl.significance.fdr import q_values
from cellqtl.significance.gene_level import distance_penalties
from cellqtl.significance.gene_test import nested_p_genes
from cellqtl.study.join import Study

logger = logging.getLogger(__name__)


def choose_n_factors(cell_type: PreparedCellType, study: Study, session: Session) -> int:
    """The curve behind a choice goes into the cell type's record."""
    if study.settings.n_factors == "auto":
        power = power_by_factors(cell_type, study)
        cell_type.record["relative_power_by_factors"] = power.round(4).tolist()
        if power.argmax() == study.settings.most_factors_tried:
            logger.warning("%s: power still rises at %d factors. Raise --max-factors.", cell_type.name, power.argmax())
        return int(power.argmax())
    if study.settings.n_factors == "greedy":
        p_genes = sweep_cell_type(cell_type, power_by_factors(cell_type, study), study, session)
        n_egenes = count_egenes(p_genes, study.settings)
        cell_type.record["egenes_by_factors"] = n_egenes
        chosen = greedy_choice(n_egenes)
        if n_egenes[chosen] < 0.9 * max(n_egenes) - 5:
            message = (
                "%s: the greedy rule stops at %d factors and %d eGenes, but %d give %d. Consider --n-factors auto."
            )
            logger.warning(message, cell_type.name, chosen, n_egenes[chosen], np.argmax(n_egenes), max(n_egenes))
        return chosen
    return cell_type.fixed_effects.n_factors


def count_egenes(p_genes: pd.DataFrame, settings: MappingSettings) -> list[int]:
    """For each column of a sweep."""
    method = settings.correction_over_genes
    return [int((q_values(p.to_numpy(np.float64), method=method).q <= settings.fdr).sum()) for _, p in p_genes.items()]


def sweep_cell_type(prepared: PreparedCellType, power: np.ndarray, study: Study, session: Session) -> pd.DataFrame:
    """Each tested gene's p-value (rows) with 0, 1, .. factors (columns), given `power_by_factors`.

    A gene's variance components and permutations are those at the number that `auto` chooses. Below it the mixed
    model's change much, so they are also fitted without factors, and the two results are blended.
    """
    effects, settings = prepared.fixed_effects, study.settings
    chosen = int(power.argmax())
    cell_type = with_linear_model(prepared, study, chosen)
    counts = effects.n_known + np.arange(effects.n_factors + 1)

    def sweep_batch(batch: GeneBatch, bases: Sequence[Basis]) -> pd.DataFrame:
        genotypes = read_batch(batch, cell_type, study)
        if genotypes.genes.empty:
            return pd.DataFrame()
        scan = partial(_nested_p_genes, genotypes, *genotypes.engine(cell_type, study), cell_type, settings)
        p_genes = scan(bases, counts, chosen)
        if chosen and settings.model_traits.is_mixed:
            without = scan([basis.leading(counts[chosen - 1]) for basis in bases], counts[:chosen], 0)
            share = (np.log(power[:chosen]) / np.log(power[chosen])).clip(0, 1)
            p_genes[:, :chosen] = p_genes[:, :chosen] ** share * without ** (1 - share)
        return pd.DataFrame(p_genes, index=genotypes.genes["gene_id"])

    parts = run_batches(
        sweep_batch,
        plan_batches(cell_type, study.genotypes, settings),
        replace(cell_type.design, covariates=effects.basis),
        threads=settings.threads,
        progress=partial(session.progress, f"Sweeping {cell_type.name}"),
    )
    return pd.concat([part for part in parts if len(part)] or [pd.DataFrame(columns=range(len(counts)), dtype=float)])


def _nested_p_genes(
    genotypes: BatchGenotypes,
    region: RegionGenotypes,
    permutations: Permutations,
    cell_type: CellType,
    settings: MappingSettings,
    bases: Sequence[Basis],
    counts: np.ndarray,
    reference: int,
) -> np.ndarray:
    """Genes x `counts` of leading covariates, with the variance components of `counts[reference]`."""
    phenotypes, windows = cell_type.phenotypes[genotypes.genes["row"]], genotypes.windows
    models = fit_null_models(bases, phenotypes, restricted=settings.test == "t", n_covariates=counts[reference])
    p_genes = np.empty((len(models), len(counts)))
    for gene, (explained, row_of_variant) in enumerate(scan_nested(region, models, windows, counts)):
        variants = np.arange(windows[gene].start, windows[gene].stop)
        p_genes[gene] = nested_p_genes(
            explained,
            models[gene],
            permutations,
            genotypes.generator(gene, settings.seed),
            variants=variants,
            row_of_variant=row_of_variant,
            penalties=distance_penalties(genotypes.distances(gene, variants), genotypes.frequency[variants])
            * (settings.gene_test == "distance"),
            n_covariates=counts,
            reference=reference,
        )
    return p_genes
