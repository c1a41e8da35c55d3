"""`interact --with COLUMN`: each cell type's genes against one trait."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from cellqtl.association.clustered import Clusters
from cellqtl.cis.batch_genotypes import BatchGenotypes, read_batch
from cellqtl.cis.plan import GeneBatch
from cellqtl.commands.interact.settings import InteractSettings
from cellqtl.commands.interact.statistics import TraitModel
from cellqtl.commands.interact.tables import INTERACTIONS, TraitRecord
from cellqtl.errors import InputError, examples, missing_name
from cellqtl.followup.abundances import Abundances, GeneCovariates
from cellqtl.followup.egenes import batches_of
from cellqtl.followup.families import sample_families, study_families
from cellqtl.followup.reopen import Reopened
from cellqtl.models.cell_type import CellType
from cellqtl.results.columns import VARIANT_NAMES
from cellqtl.running.checkpoints import read_checkpoints, run_with_checkpoints
from cellqtl.running.session import Session
from cellqtl.samples.covariates import encode, read_trait
from cellqtl.samples.expression import Expression
from cellqtl.significance.gene_level import distance_penalties
from cellqtl.study.join import Study

logger = logging.getLogger(__name__)

_COLUMNS = [*INTERACTIONS.names, "n_variants", "term", "beta", "beta_se", "p_nominal"]
_LEAST_FAMILIES_PER_LEVEL = 10


@dataclass(frozen=True)
class _Trait:
    """A trait of one cell type's samples, encoded for the model."""

    is_known: np.ndarray
    """For each of the cell type's samples, whether it has a value. The others are left out."""
    clusters: Clusters
    """The donors and families of those samples."""
    columns: np.ndarray
    """Those samples x terms: one standardised column for a number, or an indicator of each level but the first."""
    terms: list[str]
    scale: float
    """How much of the trait a change of 1 in a column stands for."""
    baseline: float | str
    """The mean or the level at which all columns are 0."""


def trait_tests(
    session: Session, reopened: Reopened, wanted: pd.DataFrame, settings: InteractSettings
) -> tuple[pd.DataFrame, dict[str, TraitRecord]]:
    """The rows of `interactions.tsv` before the correction, and how the trait was tested in each cell type.

    `wanted` are the rows of `genes.tsv` to test.
    """
    study, families = reopened.study, study_families(reopened.study)
    checkpoints, records = [], {}
    for cell_type, expression, genes in reopened.cell_types_of(session, wanted):
        values = _trait_values(cell_type, expression, study, settings)
        family_of_sample = sample_families(cell_type, families)
        if reason := _why_untestable(values, pd.Series(family_of_sample, values.index)):
            logger.warning("%s is not tested: %s.", cell_type.name, reason)
            records[cell_type.name] = TraitRecord(not_tested=reason)
            continue
        trait = _encoded(values, cell_type, family_of_sample)
        abundances = Abundances(cell_type, expression, study, settings.scale)
        records[cell_type.name] = TraitRecord(n_samples=len(trait.columns), baseline=trait.baseline)
        records[cell_type.name]["unit"] = "log2_afc" if abundances.multiplicative else "phenotype"
        covariates_of = abundances.covariates(trait.is_known, trait.columns)
        tester = _Tester(cell_type, study, abundances, covariates_of, trait, genes.set_index("gene_id"), settings.leads)
        checkpoints += tester.run(session)
    if records and all("not_tested" in record for record in records.values()):
        name, record = next(iter(records.items()))
        raise InputError(
            f"No cell type can be tested; in {name!r}, {record['not_tested']}. Merge or blank rare levels in a "
            "--traits table. If conditions were mapped as cell types, use --with cell-type."
        )
    return read_checkpoints(checkpoints, _COLUMNS), records


def _trait_values(cell_type: CellType, expression: Expression, study: Study, settings: InteractSettings) -> pd.Series:
    """The trait of each of the cell type's samples, from `--traits` or else from the run's covariates."""
    samples = cell_type.samples
    if settings.traits is not None:
        return read_trait(settings.traits, samples, settings.with_, as_given=study.settings.as_given)
    covariates = pd.concat([expression.covariates.loc[samples.index], study.covariates_of(samples)], axis=1)
    if settings.with_ not in covariates:
        place = "the run's covariates (any other trait goes in a --traits table)"
        raise missing_name(settings.with_, "column", place, covariates.columns)
    # If the cells and the covariate table both have the name, the cells' column is taken.
    return covariates[[settings.with_]].iloc[:, 0]


def _why_untestable(values: pd.Series, families: pd.Series) -> str | None:
    """Why too few families have the trait or one of its levels, or None. Both arguments have a value per sample."""
    name, least = values.name, _LEAST_FAMILIES_PER_LEVEL
    if values.nunique() < 2:
        return f"{name!r} does not vary among its samples"
    if pd.api.types.is_numeric_dtype(values) and values.nunique() > 2:
        n_families = families[values.notna()].nunique()
        if n_families < 2 * least:
            return f"only {n_families} unrelated donors have a value of {name!r}, and {2 * least} are needed"
        return None
    families_per_level = families.groupby(values, observed=True).nunique()
    if rare_levels := list(families_per_level.index[families_per_level < least]):
        return f"the levels {examples(rare_levels)} of {name!r} have fewer than {least} unrelated donors"
    return None


def _encoded(values: pd.Series, cell_type: CellType, family_of_sample: np.ndarray) -> _Trait:
    known, is_known = values.dropna(), values.notna().to_numpy()
    if len(known) < len(values):
        logger.warning("Left out %d samples that lack %r.", len(values) - len(known), values.name)
    clusters = Clusters(cell_type.design.donor_of_sample[is_known], family_of_sample[is_known])
    columns, terms = encode(known.to_frame())
    if not pd.api.types.is_numeric_dtype(values):
        return _Trait(is_known, clusters, columns, terms, scale=1.0, baseline=min(known))
    scale = float(columns.std())  # the fit needs columns of a usual size
    return _Trait(is_known, clusters, (columns - columns.mean()) / scale, terms, scale, baseline=float(known.mean()))


@dataclass(frozen=True)
class _Tester:
    """Tests one cell type's genes against the trait."""

    cell_type: CellType
    study: Study
    abundances: Abundances
    covariates_of: GeneCovariates
    trait: _Trait
    genes: pd.DataFrame
    """The rows of `genes.tsv` to test, by gene ID."""
    leads_only: bool

    def run(self, session: Session) -> list[Path]:
        """Test all the genes, and return the checkpoints that hold their rows."""
        task, threads = f"Testing interactions in {self.cell_type.name}", self.study.settings.threads
        batches = batches_of(self.cell_type, self.genes.index, self.study)
        return run_with_checkpoints(session, task, batches, lambda _: self._test_batch, threads=threads)

    def _test_batch(self, batch: GeneBatch) -> pd.DataFrame:
        genotypes = read_batch(batch, self.cell_type, self.study)
        dosages = genotypes.dosages.as_given()[:, self.trait.clusters.donors]
        variant_ids = genotypes.variants["variant_id"].to_pylist()
        pattern_of_variant = pd.factorize(np.array([variant.tobytes() for variant in dosages], object))[0]
        numbers = genotypes.genes.index.to_numpy()
        models = map(self._model, numbers, self.abundances.of(numbers))
        rows = []
        for gene, (gene_id, model) in enumerate(zip(genotypes.genes["gene_id"], models, strict=True)):
            in_run = self.genes.loc[gene_id]
            row = {"cell_type": self.cell_type.name, "gene_id": gene_id, "gene_name": in_run["gene_name"]}
            if model is None:
                row["status"] = "low_expression"
            elif self.leads_only and in_run["variant_id"] not in variant_ids:  # a borrowed call's variant
                row |= in_run[VARIANT_NAMES].to_dict() | {"status": "no_genotypes"}
            elif self.leads_only:
                row |= self._test_pair(model, genotypes, dosages, variant_ids.index(in_run["variant_id"]))
                status = "tested" if "p_nominal" in row else "unbounded"
                row |= {"status": status, "n_variants": 1, "p_interaction": row.get("p_nominal")}
            else:
                row |= self._test_window(model, genotypes, dosages, pattern_of_variant, gene)
            rows.append(row)
        return pd.DataFrame(rows)

    def _model(self, gene: int, values: np.ndarray) -> TraitModel | None:
        """The model of the study's gene with this number, given its values in all samples. None if it is too sparse."""
        trait = self.trait
        values, depths = values[trait.is_known], self.abundances.depths[trait.is_known]
        if (covariates := self.covariates_of(gene, values)) is None:
            return None
        return TraitModel(values, depths, self.abundances.multiplicative, covariates, trait.columns, trait.clusters)

    def _test_window(
        self, model: TraitModel, genotypes: BatchGenotypes, dosages: np.ndarray, patterns: np.ndarray, gene: int
    ) -> dict[str, object]:
        """The gene-level test and its lead. `patterns` has the same number for variants with equal dosages."""
        settings, window = self.study.settings, genotypes.windows[gene]
        penalties = np.zeros(len(window))
        if settings.gene_test == "distance":
            penalties = distance_penalties(genotypes.distances(gene, window), genotypes.frequency[window])
        candidates = _least_penalised(patterns[window], penalties)
        shape = settings.permutations, len(self.trait.clusters.families)
        signs = np.copysign(1, genotypes.generator(gene, settings.seed).random(shape, np.float32) - 0.5)
        best = model.scan(dosages[window.start + candidates], penalties[candidates], signs)
        if best is None:
            return {"status": "unbounded"}
        lead, p_gene = best
        pair = self._test_pair(model, genotypes, dosages, window[candidates[lead]])
        return pair | {"status": "tested", "n_variants": len(window), "p_interaction": p_gene}

    def _test_pair(
        self, model: TraitModel, genotypes: BatchGenotypes, dosages: np.ndarray, variant: int
    ) -> dict[str, object]:
        """The columns that name one variant and, if they can be estimated, its effects and nominal p-value."""
        (row,) = genotypes.variants.select(VARIANT_NAMES).slice(variant, 1).to_pylist()
        fit = model.fit_pair(dosages[variant])
        if fit is None:
            return row
        # The first estimate is the effect at the baseline, and the others are its changes with the terms.
        changes, errors = fit.values[1:], fit.se[1:]
        surest = int(np.abs(changes / errors).argmax())
        return row | {
            "beta": fit.values[0],
            "beta_se": fit.se[0],
            "term": self.trait.terms[surest],
            "difference": changes[surest] / self.trait.scale,
            "se": errors[surest] / self.trait.scale,
            "p_nominal": model.p_of_pair(dosages[variant], fit),
        }


def _least_penalised(patterns: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    """The variants that can lead, ascending: of those with equal dosages, only the one with the least penalty."""
    by_penalty = np.argsort(penalties, kind="stable")
    _, first_of_pattern = np.unique(patterns[by_penalty], return_index=True)
    return np.sort(by_penalty[first_of_pattern])
