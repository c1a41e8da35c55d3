"""`interact --with COLUMN`: each cell type's genes against one trait of its samples."""

import logging
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from cellqtl.association.clustered import Clusters, Estimates
from cellqtl.cis.batch_genotypes import BatchGenotypes, read_batch
from cellqtl.cis.plan import GeneBatch
from cellqtl.commands.interact.context import Trait
from cellqtl.commands.interact.rows import LEAST_FAMILIES, WantedGenes, fitted_expression, variant_columns
from cellqtl.commands.interact.settings import InteractSettings
from cellqtl.commands.interact.sign_flips import random_signs
from cellqtl.commands.interact.statistics import TraitModel
from cellqtl.commands.interact.tables import READS, TraitRecord
from cellqtl.errors import examples
from cellqtl.followup.abundances import Abundances, GeneCovariates
from cellqtl.followup.egenes import batches_of
from cellqtl.followup.families import sample_families, study_families
from cellqtl.followup.reopen import Reopened
from cellqtl.genetics.filters import may_be_absent
from cellqtl.models.cell_type import CellType
from cellqtl.running.checkpoints import run_with_checkpoints
from cellqtl.running.session import Session
from cellqtl.samples.cell_columns import as_text
from cellqtl.samples.expression import Expression
from cellqtl.study.join import Study

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Encoded:
    """A trait of one cell type's samples, encoded for the model."""

    is_known: np.ndarray
    """For each of the cell type's samples, whether it has a value. The others are left out."""
    clusters: Clusters
    """The donors and families of those samples."""
    columns: np.ndarray
    """Those samples x terms: one standardised column for a number, or an indicator of each level but the baseline."""
    terms: list[str]
    scale: float
    """How much of the trait a change of 1 in a column stands for."""
    baseline: float | str
    """The mean or the level at which all columns are 0."""
    levels: list[str]
    """In order. A number has none."""

    @cached_property
    def fewest_donors(self) -> int:
        """The donors of the smallest level. A number counts as one level, unless it has only two values."""
        level = np.unique(self.columns, axis=0, return_inverse=True)[1].ravel()
        if not self.levels and level.max() > 1:
            return len(self.clusters.donors)
        return int(pd.Series(self.clusters.donor_of_sample).groupby(level).nunique().min())


def trait_tests(
    session: Session, reopened: Reopened, wanted: pd.DataFrame, trait: Trait, settings: InteractSettings
) -> tuple[list[Path], dict[str, TraitRecord]]:
    """The checkpoints of the `wanted` rows of `genes.tsv`, and how the trait was tested in each cell type."""
    study, families = reopened.study, study_families(reopened.study)
    checkpoints, records = [], {}
    for cell_type, expression, genes in reopened.cell_types_of(session, wanted):
        values = trait.values_of(cell_type, expression)
        encoded = _encode(values, trait, cell_type, sample_families(cell_type, families))
        if isinstance(encoded, str):
            logger.warning("%s is not tested: %s.", cell_type.name, encoded)
            records[cell_type.name] = TraitRecord(not_tested=encoded)
            continue
        tester = _Tester(cell_type, expression, study, encoded, WantedGenes(genes, study, settings), settings.scale)
        records[cell_type.name] = TraitRecord(n_samples=len(encoded.columns), baseline=encoded.baseline)
        records[cell_type.name]["unit"] = "log2_afc" if tester.abundances.multiplicative else "phenotype"
        checkpoints += tester.run(session)
    return checkpoints, records


def _encode(values: pd.Series, trait: Trait, cell_type: CellType, family_of_sample: np.ndarray) -> _Encoded | str:
    """The trait's columns, or the reason why too few families have it."""
    name, families = str(values.name), pd.Series(family_of_sample, values.index)
    if values.nunique() < 2:
        return f"{name!r} does not vary among its samples"
    if n_lacking := values.isna().sum():
        logger.warning("%s: left out %d samples that lack %r.", cell_type.name, n_lacking, name)
    is_number = pd.api.types.is_numeric_dtype(values) and trait.baseline is None
    if not is_number:
        values = pd.Series(np.asarray(as_text(values)), values.index)
    families_per_level = families.groupby(values).nunique()
    rare = (
        []
        if is_number and values.nunique() > 2
        else list(families_per_level.index[families_per_level < LEAST_FAMILIES])
    )
    too_rare = f"the levels {examples(rare)} of {name!r} have fewer than {LEAST_FAMILIES} unrelated donors"
    levels = [level for level in trait.levels or families_per_level.index if level in families_per_level.index]
    baseline = levels[0] if trait.baseline is None else trait.baseline
    if baseline not in levels:
        return f"no sample has the baseline {baseline!r}; the levels of {name!r} are {examples(levels)}"
    if baseline in rare or len(levels) - len(rare) < 2:
        return too_rare
    if rare:
        logger.warning("%s: %s, and are left out.", cell_type.name, too_rare)

    is_known = (values.notna() & ~values.isin(rare)).to_numpy()
    clusters, known = Clusters(cell_type.design.donor_of_sample[is_known], family_of_sample[is_known]), values[is_known]
    if not is_number:
        levels = [level for level in levels if level not in rare]
        others = [level for level in levels if level != baseline]
        columns = np.column_stack([known == level for level in others]).astype(np.float64)
        return _Encoded(is_known, clusters, columns, [f"{name}={level}" for level in others], 1.0, baseline, levels)
    if values.nunique() > 2 and (n_families := len(clusters.families)) < 2 * LEAST_FAMILIES:
        return f"only {n_families} unrelated donors have a value of {name!r}, and {2 * LEAST_FAMILIES} are needed"
    numbers = known.to_numpy(np.float64)[:, None]
    mean, scale = float(numbers.mean()), float(numbers.std())  # the fit needs columns of a usual size
    return _Encoded(is_known, clusters, (numbers - mean) / scale, [name], scale, mean, levels=[])


class _Tester:
    """Tests one cell type's genes against the trait."""

    def __init__(
        self,
        cell_type: CellType,
        expression: Expression,
        study: Study,
        trait: _Encoded,
        wanted: WantedGenes,
        scale: str | None,
    ) -> None:
        self.cell_type, self.study, self.trait, self.wanted = cell_type, study, trait, wanted
        self.abundances = Abundances(cell_type, expression, study, scale)
        self.expression_unit = 1 if expression.counts is None else READS
        # Ancestries differ in allele frequencies, and may differ in their response to the trait.
        ancestry = cell_type.genotype_covariance.axes[cell_type.design.donor_of_sample[trait.is_known]]
        responses = (ancestry[:, :, None] * trait.columns[:, None]).reshape(len(ancestry), -1)
        self.covariates_of: GeneCovariates = self.abundances.covariates(
            lambda by_sample: by_sample[trait.is_known], np.column_stack([trait.columns, ancestry, responses])
        )

    def run(self, session: Session) -> list[Path]:
        """Test all the genes, and return the checkpoints that hold their rows."""
        task, threads = f"Testing interactions in {self.cell_type.name}", self.study.settings.threads
        batches = batches_of(self.cell_type, self.wanted.ids, self.study)
        return run_with_checkpoints(session, task, batches, lambda _: self._test_batch, threads=threads)

    def _test_batch(self, batch: GeneBatch) -> pd.DataFrame:
        genotypes = read_batch(batch, self.cell_type, self.study)
        dosages = genotypes.dosages.as_given().take(self.trait.clusters.donors, axis=1)
        pattern_of_variant = pd.factorize(np.array([variant.tobytes() for variant in dosages], object))[0]
        numbers = genotypes.genes.index.to_numpy()
        values = self.abundances.of(numbers)
        is_rare = may_be_absent(genotypes.frequency, self.trait.fewest_donors, len(self.study.donors))

        def test_gene(gene: int, variants: range) -> dict[str, object]:
            if (model := self._model(numbers[gene], values[gene])) is None:
                return {"status": "low_expression"}
            if not self.wanted.leads_only:
                return self._test_window(model, genotypes, dosages, pattern_of_variant, gene)
            if is_rare[variants.start]:  # a failed fit would tell that no donor of a level has the allele
                return variant_columns(genotypes, variants.start) | {"status": "rare_allele"}
            pair = self._test_pair(model, genotypes, dosages, variants.start)
            return pair | {
                "status": "tested" if "p_nominal" in pair else "unbounded",
                "p_interaction": pair.get("p_nominal"),
            }

        return self.wanted.rows(genotypes, test_gene).assign(baseline=self._baseline)

    @property
    def _baseline(self) -> str:
        return str(self.trait.baseline) if self.trait.levels else f"{self.trait.baseline:.6g}"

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
        penalties = self.wanted.penalties(genotypes, gene, window)
        candidates = _least_penalised(patterns[window], penalties)
        generator = genotypes.generator(gene, settings.seed)
        signs = random_signs(generator, settings.permutations, len(self.trait.clusters.families))
        best = model.scan(dosages[window.start + candidates], penalties[candidates], signs)
        if best is None:
            return {"status": "unbounded"}
        lead, p_gene = best
        pair = self._test_pair(model, genotypes, dosages, window[candidates[lead]])
        return pair | {"status": "tested", "p_interaction": p_gene}

    def _test_pair(
        self, model: TraitModel, genotypes: BatchGenotypes, dosages: np.ndarray, variant: int
    ) -> dict[str, object]:
        """The columns that name one variant and, if they can be estimated, its effects and nominal p-value."""
        fit = model.fit_pair(dosages[variant])
        if fit is None:
            return variant_columns(genotypes, variant)
        # The first estimate is the effect at the baseline, and the others are its changes with the terms.
        changes, errors = fit.values[1:], fit.se[1:]
        surest = int(np.abs(changes / errors).argmax())
        return variant_columns(genotypes, variant, self._by_level(model, fit, genotypes.frequency[variant])) | {
            "beta": fit.values[0],
            "beta_se": fit.se[0],
            "term": self.trait.terms[surest],
            "difference": changes[surest] / self.trait.scale,
            "se": errors[surest] / self.trait.scale,
            "p_nominal": model.p_of_pair(dosages[variant], fit),
        }

    def _by_level(self, model: TraitModel, fit: Estimates, frequency: float) -> list[dict[str, object]]:
        """Each level's effect, and its difference from the baseline's."""
        trait, rows = self.trait, []
        others = [level for level in trait.levels if level != trait.baseline]
        for level in trait.levels:
            columns = np.array([level == other for other in others], np.float64)
            (beta, difference), (beta_se, se) = fit.sums(np.array([[1, *columns], [0, *columns]]))
            in_level = (trait.columns == columns).all(axis=1)
            mean = self.expression_unit * np.average(model.values[in_level], weights=model.depths[in_level])
            row = {"level": level, "beta": beta, "beta_se": beta_se}
            row |= fitted_expression(mean, beta, frequency, is_fold_change=self.abundances.multiplicative)
            rows.append(row if level == trait.baseline else row | {"difference": difference, "se": se})
        return rows


def _least_penalised(patterns: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    """The variants that can lead, ascending: of those with equal dosages, only the one with the least penalty."""
    by_penalty = np.argsort(penalties, kind="stable")
    _, first_of_pattern = np.unique(patterns[by_penalty], return_index=True)
    return np.sort(by_penalty[first_of_pattern])
