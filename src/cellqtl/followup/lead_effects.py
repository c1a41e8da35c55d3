"""Every eGene's lead fitted in every cell type."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cellqtl.association.clustered import Clusters
from cellqtl.association.fold_change import fold_changes
from cellqtl.followup.abundances import Abundances
from cellqtl.followup.families import sample_families, study_families
from cellqtl.followup.reopen import Reopened
from cellqtl.genetics.filters import filter_variants
from cellqtl.models.cell_type import CellType
from cellqtl.running.checkpoints import Work, read_checkpoints, run_with_checkpoints
from cellqtl.running.session import Session
from cellqtl.study.join import Expression, Study

FITTED = {"status": "string", "log2_afc": "float64", "se": "float64", "df": "float64"}
LEADS_PER_CHECKPOINT = 200


@dataclass(frozen=True)
class LeadEffects:
    leads: pd.DataFrame
    """Rows of the run's genes."""
    fits: dict[str, pd.DataFrame]
    """By cell type, a row for each lead: `FITTED` and, if it is estimated, each family's `influence` and `spread`."""


def rows_named(study: Study, variant_ids: Iterable[str]) -> np.ndarray:
    """The rows of the genotypes that have one of these IDs, ascending."""
    named = pc.is_in(study.genotypes.variants["variant_id"], pa.array(list(variant_ids), pa.string()))
    return np.flatnonzero(named.to_numpy())


def variant_rows(study: Study, variant_ids: pd.Series) -> np.ndarray:
    ours = rows_named(study, variant_ids)
    return pd.Series(ours, study.genotypes.variants["variant_id"].take(ours).to_pylist())[variant_ids].to_numpy()


def dosages_of(study: Study, rows: np.ndarray, donors: list[str]) -> np.ndarray:
    """With the mean for a missing call, and zeros for a variant that does not vary or has too few calls."""
    distinct, place = np.unique(rows, return_inverse=True)
    read = study.genotypes.read(distinct, study.columns_of(donors))
    filtered = filter_variants(read, maf=0, hwe=0, call_rate=study.settings.call_rate)
    dosages = np.zeros(read.shape)
    dosages[filtered.kept] = filtered.dosages
    return dosages[place]


def lead_effects(session: Session, reopened: Reopened, scale: str | None) -> Iterator[LeadEffects]:
    """A few leads at a time, so that the families' influences are never all in memory."""
    study, leads = reopened.study, reopened.run.genes.query("is_egene")
    paths: dict[str, list[Path]] = {}
    chunks: list[pd.DataFrame] = []
    for cell_type, expression in reopened.cell_types(session, only=None if len(leads) else ()):
        if not chunks:
            leads = leads.assign(variant_row=variant_rows(study, leads["variant_id"]))
            chunks = [
                leads[start : start + LEADS_PER_CHECKPOINT] for start in range(0, len(leads), LEADS_PER_CHECKPOINT)
            ]
            families = study_families(study)
        task, prepare = (
            f"Fold changes in {cell_type.name}",
            partial(_fitter, cell_type, expression, study, scale, families),
        )
        paths[cell_type.name] = run_with_checkpoints(session, task, chunks, prepare, threads=study.settings.threads)
    for number, chunk in enumerate(chunks):
        yield LeadEffects(
            chunk,
            {name: read_checkpoints([own[number]], [*FITTED, "influence", "spread"]) for name, own in paths.items()},
        )


def _fitter(
    cell_type: CellType, expression: Expression, study: Study, scale: str | None, families: pd.Series, _: Callable
) -> Work[pd.DataFrame]:
    clusters = Clusters(pd.factorize(cell_type.samples["donor"])[0], sample_families(cell_type, families))
    abundances, ones = Abundances(cell_type, expression, study, scale), np.ones((len(cell_type.samples), 1))
    covariates_of = abundances.covariates()

    def fit(gene: int, values: np.ndarray, dosages: np.ndarray) -> dict[str, Any]:
        if (covariates := covariates_of(gene, values)) is None:
            return {"status": "low_expression"}
        if not dosages.any():
            return {"status": "no_genotypes"}
        found = fold_changes(values, abundances.depths, covariates, dosages, ones, clusters)
        if found is None:
            return {"status": "unbounded"}
        return {
            "status": "estimated",
            "log2_afc": found.values[0],
            "se": found.se[0],
            "df": found.degrees_of_freedom[0],
            "influence": np.bincount(clusters.families, found.influence[:, 0], len(study.donors)),
            "spread": np.bincount(clusters.families, found.pooled[:, 0, 0] ** 0.5, len(study.donors)),
        }

    def work(leads: pd.DataFrame) -> pd.DataFrame:
        named = cell_type.genes["gene_id"].drop_duplicates()
        genes = named.index[pd.Index(named).get_indexer(leads["gene_id"])]
        dosages = dosages_of(study, leads["variant_row"].to_numpy(), cell_type.donors)[:, clusters.donor_of_sample]
        return pd.DataFrame(map(fit, genes, abundances.of(genes), dosages))

    return work
