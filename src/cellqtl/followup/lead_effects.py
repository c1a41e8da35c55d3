"""The allelic fold change of every eGene's lead variant in every cell type, for `effects` and `interact`."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from cellqtl.association.clustered import Clusters
from cellqtl.association.fold_change import fold_changes
from cellqtl.followup.abundances import Abundances
from cellqtl.followup.families import sample_families, study_families
from cellqtl.followup.reopen import Reopened
from cellqtl.genetics.filters import may_be_absent
from cellqtl.models.cell_type import CellType
from cellqtl.running.checkpoints import Work, read_checkpoints, run_with_checkpoints
from cellqtl.running.session import Session
from cellqtl.samples.expression import Expression
from cellqtl.study.join import Study
from cellqtl.study.variants import dosages_of, variant_rows

LEADS_PER_CHECKPOINT = 200


class FoldChange(NamedTuple):
    """One lead in one cell type. The first four fields are columns of `effects.tsv`."""

    status: str
    log2_afc: float = np.nan
    se: float = np.nan
    df: float = np.nan
    influence: np.ndarray | None = None
    """For each of the study's families, its contribution to the estimate's error."""
    spread: np.ndarray | None = None
    """The pooled standard deviation of each family's contribution."""


class LeadEffects(NamedTuple):
    """Some of the run's leads, fitted in every mapped cell type."""

    leads: pd.DataFrame
    """Rows of the run's genes, with each lead's row of the genotypes as `variant_row`."""
    fits: dict[str, pd.DataFrame]
    """By cell type: a row for each lead, with the fields of `FoldChange`."""


def lead_effects(session: Session, reopened: Reopened, leads: pd.DataFrame, scale: str | None) -> Iterator[LeadEffects]:
    """Fit these rows of `genes.tsv`, and give a few at a time, so that their influences are never all in memory."""
    study = reopened.study
    if leads.empty:
        return
    leads = leads.assign(variant_row=variant_rows(study, leads["variant_id"]))
    batches = [leads[start : start + LEADS_PER_CHECKPOINT] for start in range(0, len(leads), LEADS_PER_CHECKPOINT)]
    families = study_families(study)

    def fit_in(cell_type: CellType, expression: Expression) -> list[Path]:
        return run_with_checkpoints(
            session,
            f"Estimating fold changes in {cell_type.name}",
            batches,
            lambda _: _fitter(cell_type, Abundances(cell_type, expression, study, scale), study, families),
            threads=study.settings.threads,
        )

    checkpoints = {
        cell_type.name: fit_in(cell_type, expression) for cell_type, expression in reopened.cell_types(session)
    }
    for number, batch in enumerate(batches):
        fits = {name: read_checkpoints([paths[number]], FoldChange._fields) for name, paths in checkpoints.items()}
        yield LeadEffects(batch, fits)


def _fitter(cell_type: CellType, abundances: Abundances, study: Study, families: pd.Series) -> Work[pd.DataFrame]:
    """The work of fitting a batch of leads in this cell type."""
    clusters = Clusters(cell_type.design.donor_of_sample, sample_families(cell_type, families))
    covariates_of = abundances.covariates()
    constant_effect = np.ones((len(cell_type.samples), 1))
    gene_ids = cell_type.genes["gene_id"].drop_duplicates()

    def fit_lead(gene: int, values: np.ndarray, dosages: np.ndarray, is_rare: bool) -> FoldChange:
        covariates = covariates_of(gene, values)
        if covariates is None:
            return FoldChange("low_expression")
        if is_rare:  # to say that it is constant would give away these donors' genotypes
            return FoldChange("rare_allele")
        if not dosages.any():
            return FoldChange("no_genotypes")
        fit = fold_changes(values, abundances.depths, covariates, dosages, constant_effect, clusters)
        if fit is None:
            return FoldChange("unbounded")
        # Families have the same places in every cell type, so that two cell types' errors can be correlated.
        influence = np.bincount(clusters.families, fit.influence[:, 0], minlength=len(study.donors))
        spread = np.bincount(clusters.families, fit.pooled[:, 0, 0] ** 0.5, minlength=len(study.donors))
        return FoldChange("estimated", fit.values[0], fit.se[0], fit.degrees_of_freedom[0], influence, spread)

    def fit_batch(leads: pd.DataFrame) -> pd.DataFrame:
        genes = gene_ids.index.to_numpy()[pd.Index(gene_ids).get_indexer(pd.Index(leads["gene_id"]))]
        dosages = dosages_of(study, leads["variant_row"].to_numpy(), cell_type.donors)
        is_rare = may_be_absent(leads["effect_allele_freq"].to_numpy(), len(cell_type.donors), len(study.donors))
        is_rare &= (leads["cell_type"] != cell_type.name).to_numpy()
        return pd.DataFrame(map(fit_lead, genes, abundances.of(genes), dosages[:, clusters.donor_of_sample], is_rare))

    return fit_batch
