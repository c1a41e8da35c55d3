"""`interact --with COLUMN`: each cell type's genes against one trait."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cellqtl.association.clustered import Clusters
from cellqtl.cis.batch_genotypes import read_batch
from cellqtl.cis.plan import GeneBatch
from cellqtl.commands.interact.settings import InteractSettings
from cellqtl.commands.interact.statistics import TraitModel
from cellqtl.errors import InputError, examples, missing_name
from cellqtl.followup.abundances import Abundances, GeneCovariates
from cellqtl.followup.egenes import batches_of
from cellqtl.followup.families import sample_families, study_families
from cellqtl.followup.legacy import LEAD, VARIANT
from cellqtl.followup.reopen import Reopened
from cellqtl.models.cell_type import CellType
from cellqtl.results.legacy_columns import GENES
from cellqtl.running.checkpoints import Work, read_checkpoints, run_with_checkpoints
from cellqtl.running.session import Session
from cellqtl.samples.covariates import encode, read_trait
from cellqtl.significance.gene_level import distance_penalties
from cellqtl.study.join import Expression, Study

logger = logging.getLogger(__name__)

TRAIT_COLUMNS = (
    {name: GENES[name] for name in ("cell_type", *LEAD, "status", "n_variants")}
    | {"term": "string"}
    | dict.fromkeys(["beta", "beta_se", "difference", "se", "p_nominal", "p_interaction"], "float64")
)
_LEAST_DONORS_OF_LEVEL = 10


@dataclass(frozen=True)
class _Trait:
    samples: np.ndarray
    """Which of the cell type's have it."""
    columns: np.ndarray
    step: float
    """How much of the trait a change of 1 in a column is. The fit needs columns of a usual size."""
    terms: list[str]
    record: dict[str, Any]


def trait_tests(session: Session, reopened: Reopened, settings: InteractSettings) -> pd.DataFrame:
    study, records = reopened.study, session.record.setdefault("cell_types", {})
    wanted = reopened.run.genes.query("is_egene" if settings.leads else "status == 'tested'")
    checkpoints = []
    for number, (cell_type, expression) in enumerate(reopened.cell_types(session, set(wanted["cell_type"]))):
        if not number:
            families = study_families(study)
        values, family = _values(cell_type, expression, study, settings), sample_families(cell_type, families)
        if problem := _problem(values, pd.Series(family, values.index)):
            logger.warning("%s is not tested: %s.", cell_type.name, problem)
            records[cell_type.name] = {"not_tested": problem}
            continue
        trait, abundances = _encoded(values), Abundances(cell_type, expression, study, settings.scale)
        records[cell_type.name] = trait.record | {"unit": "log2_afc" if abundances.multiplicative else "phenotype"}
        genes = wanted[wanted["cell_type"] == cell_type.name]
        leads = dict(zip(genes["gene_id"], genes[["cell_type", *LEAD]].to_dict("records"), strict=True))
        clusters = Clusters(pd.factorize(cell_type.samples["donor"])[0][trait.samples], family[trait.samples])
        covariates_of = abundances.covariates(trait.samples, trait.columns)
        tester = _Tester(cell_type, study, abundances, covariates_of, trait, clusters, leads, settings.leads)
        task, batches = f"Interactions in {cell_type.name}", batches_of(cell_type, genes["gene_id"], study)
        checkpoints += run_with_checkpoints(session, task, batches, tester.prepare, threads=study.settings.threads)
    if records and all("not_tested" in record for record in records.values()):
        name, record = next(iter(records.items()))
        raise InputError(
            f"No cell type can be tested; in {name!r}, {record['not_tested']}. Merge or blank rare levels in a "
            "--traits table. If conditions were mapped as cell types, use --with cell-type."
        )
    return read_checkpoints(checkpoints, TRAIT_COLUMNS)


def _values(cell_type: CellType, expression: Expression, study: Study, settings: InteractSettings) -> pd.Series:
    samples = cell_type.samples
    if settings.traits is not None:
        return read_trait(settings.traits, samples, settings.with_, as_given=study.settings.as_given)
    table = pd.concat([expression.covariates.loc[samples.index], study.covariates_of(samples)], axis=1)
    if settings.with_ not in table:
        place = "the run's covariates (any other trait goes in a --traits table)"
        raise missing_name(settings.with_, "column", place, table.columns)
    return table[[settings.with_]].iloc[:, 0]


def _problem(values: pd.Series, families: pd.Series) -> str | None:
    if values.nunique() < 2:
        return f"{values.name!r} does not vary among its samples"
    if pd.api.types.is_numeric_dtype(values) and values.nunique() > 2:
        n_donors = families[values.notna()].nunique()
        return (
            f"only {n_donors} unrelated donors have {values.name!r}" if n_donors < 2 * _LEAST_DONORS_OF_LEVEL else None
        )
    n_donors = families.groupby(values, observed=True).nunique()
    if len(rare := n_donors.index[n_donors < _LEAST_DONORS_OF_LEVEL]):
        return (
            f"the levels {examples(rare)} of {values.name!r} have fewer than {_LEAST_DONORS_OF_LEVEL} unrelated donors"
        )
    return None


def _encoded(values: pd.Series) -> _Trait:
    present = values.dropna()
    if len(present) < len(values):
        logger.warning("Left out %d samples that lack %r.", len(values) - len(present), values.name)
    columns, terms = encode(present.to_frame())
    step = 1.0
    if numeric := pd.api.types.is_numeric_dtype(values):
        step = float(columns.std())
        columns = (columns - columns.mean()) / step
    record = {"n_samples": len(present), "baseline": float(present.mean()) if numeric else min(set(present))}
    return _Trait(values.notna().to_numpy(), columns, step, terms, record)


def _least_penalised(patterns: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    """Of variants with equal genotypes, only this one can be the best. Ascending."""
    order = np.argsort(penalties, kind="stable")
    return np.sort(order[np.unique(patterns[order], return_index=True)[1]])


@dataclass(frozen=True)
class _Tester:
    cell_type: CellType
    study: Study
    abundances: Abundances
    covariates_of: GeneCovariates
    trait: _Trait
    clusters: Clusters
    leads: dict[str, dict[Any, Any]]
    """The run's rows, by gene ID."""
    leads_only: bool

    def prepare(self, _: Callable) -> Work[GeneBatch]:
        return lambda batch: pd.DataFrame(self._rows(batch))

    def _rows(self, batch: GeneBatch) -> Iterator[dict[str, Any]]:
        clusters = self.clusters
        genotypes, settings, kept = (
            read_batch(batch, self.cell_type, self.study),
            self.study.settings,
            self.trait.samples,
        )
        genes, dosages = genotypes.genes, genotypes.dosages.as_given()[:, clusters.donors]
        variant_ids = pd.Index(genotypes.variants["variant_id"].to_pylist())
        patterns = pd.factorize(np.array([row.tobytes() for row in dosages], object))[0]
        for number, (values, window) in enumerate(zip(self.abundances.of(genes.index), genotypes.windows, strict=True)):
            gene = self.leads[genes["gene_id"].iat[number]]
            row = {name: gene[name] for name in ("cell_type", "gene_id", "gene_name")}
            covariates = self.covariates_of(genes.index[number], values[kept])
            if covariates is None:
                yield row | {"status": "low_expression"}
                continue
            depths, multiplicative = self.abundances.depths[kept], self.abundances.multiplicative
            model = TraitModel(values[kept], depths, multiplicative, covariates, self.trait.columns, clusters)
            lead = variant_ids.get_loc(gene["variant_id"])
            if not self.leads_only:
                penalties = distance_penalties(genotypes.distances(number, window), genotypes.frequency[window])
                penalties *= settings.gene_test == "distance"
                own = _least_penalised(patterns[window], penalties)
                shape = settings.permutations, len(clusters.families)
                signs = np.copysign(1, genotypes.generator(number, settings.seed).random(shape, np.float32) - 0.5)
                best = model.scan(dosages[window.start + own], penalties[own], signs)
                if best is None:
                    yield row | {"status": "unbounded"}
                    continue
                lead, row["p_interaction"] = window[own[best[0]]], best[1]
            row |= genotypes.variants.slice(lead, 1).select(VARIANT).to_pylist()[0]
            row |= self._pair(model, dosages[lead]) | {"n_variants": 1 if self.leads_only else len(window)}
            if self.leads_only and "p_nominal" in row:
                row["p_interaction"] = row["p_nominal"]
            yield row | {"status": "tested" if "p_interaction" in row else "unbounded"}

    def _pair(self, model: TraitModel, dosages: np.ndarray) -> dict[str, Any]:
        fit = model.fit_pair(dosages)
        if fit is None:
            return {}
        term = 1 + int(np.abs(fit.values / fit.se)[1:].argmax())
        numbers = {"beta": fit.values[0], "beta_se": fit.se[0]}
        numbers |= {"difference": fit.values[term] / self.trait.step, "se": fit.se[term] / self.trait.step}
        return numbers | {"term": self.trait.terms[term - 1], "p_nominal": model.p_of_pair(dosages, fit)}
