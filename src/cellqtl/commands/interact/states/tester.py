"""Tests a cell type's genes along a state: chooses its cells, reduces them to donors' sums, and scans the windows."""

import logging
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from cellqtl.association.clustered import Clusters
from cellqtl.association.region import RegionGenotypes
from cellqtl.cis.batch_genotypes import BatchGenotypes, read_batch
from cellqtl.cis.plan import GeneBatch
from cellqtl.commands.interact.context import State
from cellqtl.commands.interact.rows import LEAST_FAMILIES, WantedGenes, variant_columns
from cellqtl.commands.interact.settings import InteractSettings
from cellqtl.commands.interact.states.axes import Axes
from cellqtl.commands.interact.states.covariates import SlopeCovariates
from cellqtl.commands.interact.states.effects import EffectsAlong
from cellqtl.commands.interact.states.gene_test import GeneModel, evaluate_states
from cellqtl.commands.interact.states.regression import Region, Regression
from cellqtl.commands.interact.states.sums import DonorSums, GeneSums, StateCells
from cellqtl.commands.interact.tables import TraitRecord
from cellqtl.followup.abundances import Abundances, known_covariates
from cellqtl.followup.egenes import batches_of
from cellqtl.followup.families import sample_families, study_families
from cellqtl.followup.reopen import Reopened
from cellqtl.io.counts.cell_store import CellStore
from cellqtl.models.cell_type import CellType
from cellqtl.running.checkpoints import Work, run_with_checkpoints
from cellqtl.running.session import Session
from cellqtl.samples.expression import Expression
from cellqtl.samples.pseudobulk import read_cells
from cellqtl.study.join import Study

logger = logging.getLogger(__name__)

_LOG2_AFC_PER_SLOPE = 2 / np.log(2)
"""Turns a natural-log change for one copy into the log2 fold change between the homozygotes."""


def state_tests(
    session: Session, reopened: Reopened, wanted: pd.DataFrame, state: State, settings: InteractSettings
) -> tuple[list[Path], dict[str, TraitRecord]]:
    """The checkpoints of the `wanted` rows of `genes.tsv`, and how the state was tested in each cell type."""
    study, families = reopened.study, study_families(reopened.study)
    has_state = np.isfinite(state.values).all(axis=1)
    checkpoints, records, store = [], {}, None
    for cell_type, expression, genes in reopened.cell_types_of(session, wanted):
        if store is None:
            with session.stage("reading_cells"):
                store = read_cells(state.cells, has_state, settings.threads, partial(session.progress, "Reading cells"))
        assert expression.sample_of_cell is not None
        places = cell_type.samples.index.get_indexer(pd.RangeIndex(len(expression.samples)))
        sample_of_cell = np.append(places, -1)[expression.sample_of_cell()]
        is_usable = (sample_of_cell >= 0) & (store.library_sizes > 0)
        rows, n_lacking = np.flatnonzero(is_usable & has_state), int((is_usable & ~has_state).sum())
        if n_lacking:
            logger.warning("%s: left out %d cells that lack a value of %r.", cell_type.name, n_lacking, state.name)

        chosen = _ChosenCells(cell_type, store, rows, sample_of_cell[rows], state, sample_families(cell_type, families))
        if not len(chosen.axes):
            reason = f"{state.name!r} varies among the cells of fewer than {2 * LEAST_FAMILIES} unrelated donors"
            logger.warning("%s is not tested: %s.", cell_type.name, reason)
            records[cell_type.name] = TraitRecord(not_tested=reason)
            continue
        records[cell_type.name] = TraitRecord(
            n_samples=len(np.unique(sample_of_cell[rows])),
            unit="log2_afc",
            n_cells=len(rows),
            n_cells_without_state=n_lacking,
            axes=chosen.axis_names,
        )
        tester = _Tester(cell_type, study, chosen, WantedGenes(genes, study, settings), settings)
        checkpoints += tester.run(session, expression)
    return checkpoints, records


class _ChosenCells:
    """One cell type's cells that have a state. `rows` are their numbers, and `samples` index the cell type's."""

    def __init__(
        self,
        cell_type: CellType,
        store: CellStore,
        rows: np.ndarray,
        samples: np.ndarray,
        state: State,
        family_of_sample: np.ndarray,
    ) -> None:
        self._cell_type, self._store, self._state = cell_type, store, state
        donor_of_sample = cell_type.design.donor_of_sample
        self.family_of_donor = np.empty(len(cell_type.donors), family_of_sample.dtype)
        self.family_of_donor[donor_of_sample] = family_of_sample
        # A donor's conditions share a group, since a state may well run from one to the next.
        self._group_of_sample = cell_type.samples.groupby(list(cell_type.samples.filter(["donor", "run"]))).ngroup()
        # The order of the file must not decide which cells give the genes' courses.
        in_order = np.searchsorted(rows, store.in_content_order(rows, samples))
        in_order = in_order[np.argsort(self._group_of_sample.to_numpy()[samples[in_order]], kind="stable")]
        self._rows, self._samples = rows[in_order], samples[in_order]
        self._groups = self._group_of_sample.to_numpy()[self._samples]

        changes = (np.diff(state.values[self._rows], axis=0) != 0) & (np.diff(self._groups) == 0)[:, None]
        families = family_of_sample[self._samples[1:]]
        n_families = np.array([len(np.unique(families[of_axis])) for of_axis in changes.T])
        self.axes = np.flatnonzero(n_families >= 2 * LEAST_FAMILIES)
        """The state's axes that vary within enough families."""
        self.axis_names = [state.axis_names[axis] for axis in self.axes]

    def with_depths(self, sample_depths: np.ndarray) -> StateCells:
        """`sample_depths` are the library sizes of the cell type's samples after TMM."""
        samples, rows = self._cell_type.samples, self._rows
        factors = sample_depths / samples["n_reads"].to_numpy()
        return StateCells(
            store=self._store,
            rows=rows,
            donor=self._cell_type.design.donor_of_sample[self._samples],
            group=self._groups,
            kind=np.unique(self._state.kinds[rows], return_inverse=True)[1],
            depths=self._store.library_sizes[rows] * factors[self._samples],
            axes=Axes(self._state.values[np.ix_(rows, self.axes)]),
        )


class _Tester:
    """Tests one cell type's genes."""

    def __init__(
        self, cell_type: CellType, study: Study, chosen: _ChosenCells, wanted: WantedGenes, settings: InteractSettings
    ) -> None:
        self.cell_type, self.study, self.chosen, self.wanted = cell_type, study, chosen, wanted
        self.clusters = Clusters(np.arange(len(cell_type.donors)), chosen.family_of_donor)
        # All expressed genes are summed, so that the hidden factors do not depend on which are tested.
        self.summed = cell_type.genes.index[cell_type.genes["row"] >= 0].to_numpy()
        self.largest_p_of_hit = settings.fdr if settings.fdr_method in ("bh", "bonferroni") else 1.0

    def run(self, session: Session, expression: Expression) -> list[Path]:
        """Test all the genes, and return the checkpoints that hold their rows."""
        task, threads = f"Testing interactions in {self.cell_type.name}", self.study.settings.threads
        batches = batches_of(self.cell_type, self.wanted.ids, self.study)
        return run_with_checkpoints(
            session, task, batches, lambda _: self._prepare(session, expression), threads=threads
        )

    def _prepare(self, session: Session, expression: Expression) -> Work[GeneBatch]:
        cell_type, n_donors = self.cell_type, len(self.cell_type.donors)
        abundances = Abundances(cell_type, expression, self.study, None)
        cells = self.chosen.with_depths(abundances.depths)
        progress = partial(session.progress, f"Summing the cells of {cell_type.name}")
        with ThreadPoolExecutor(self.study.settings.threads) as pool:
            self.sums = DonorSums(cells, self.summed, n_donors, pool, progress)
        self.axes, donors = cells.axes, cell_type.design.donor_of_sample
        self.donor_depths = np.bincount(donors, abundances.depths)
        averaging = sparse.csr_array((abundances.depths / self.donor_depths[donors], (donors, np.arange(len(donors)))))

        assert expression.counts is not None
        known = np.column_stack([averaging @ known_covariates(cell_type), cell_type.genotype_covariance.axes])
        self.covariates = SlopeCovariates(known, self.sums, expression.counts.sum(axis=1)[self.summed])
        self.effects = EffectsAlong(abundances, self.sums.bin_depths, averaging, self.chosen.family_of_donor)
        return self._test_batch

    def _test_batch(self, batch: GeneBatch) -> pd.DataFrame:
        genotypes = read_batch(batch, self.cell_type, self.study)
        if genotypes.genes.empty:
            return pd.DataFrame()
        region = Region(RegionGenotypes(genotypes.dosages), self.clusters)
        # The index is this thread's own: pandas can fail if two threads make the first look-up in one.
        sums = self.sums.of(pd.Index(self.summed).get_indexer(genotypes.genes.index))
        expression = self.cell_type.adjusted_expression(genotypes.genes["row"].to_numpy())

        def test_gene(gene: int, variants: range) -> dict[str, object]:
            if (model := self._model(sums[gene], expression[gene])) is None:
                return {"status": "low_expression"}
            return self._test(model, sums[gene], genotypes, region, gene, variants)

        return self.wanted.rows(genotypes, test_gene)

    def _model(self, sums: GeneSums, expression: np.ndarray) -> GeneModel | None:
        if (covariates := self.covariates.of(sums.information)) is None:
            return None
        terms, depths = self.axes.terms, self.sums.bin_depths[0].sum(axis=0)
        return GeneModel(
            slopes=[Regression(*of_term, covariates) for of_term in zip(sums.scores, sums.information, strict=True)],
            term_priors=np.array([term.shape.prior for term in terms]),
            course_sds=sums.course_sds[[term.axis for term in terms]],
            may_make_state=sums.may_make_state[[term.axis for term in terms]],
            expression=Regression(self.donor_depths * expression, self.donor_depths, covariates),
            log_levels=np.log((sums.bin_counts[0].sum(axis=0) + 0.5) / depths.clip(min=1)),
        )

    def _test(
        self, model: GeneModel, sums: GeneSums, genotypes: BatchGenotypes, region: Region, gene: int, variants: range
    ) -> dict[str, object]:
        settings, rows = self.study.settings, region.genotypes.rows_of(variants)
        weights = np.exp(-self.wanted.penalties(genotypes, gene, variants) / 2)
        row_of_variant = region.genotypes.row_of_variant[variants]
        row_weights = np.bincount(row_of_variant - rows.start, weights, len(rows))
        generator = genotypes.generator(gene, settings.seed)
        test = evaluate_states(model, region, rows, row_weights, settings.permutations, generator)
        if test is None:
            return {"status": "unbounded"}

        lead, term = variants[np.argmax(weights * (row_of_variant == test.row))], self.axes.terms[test.term]
        (dosages,) = region.dosages([test.row])
        if genotypes.dosages.flipped[lead]:
            dosages = 2 - dosages
        per_unit = _LOG2_AFC_PER_SLOPE / self.axes.sds[term.axis]
        number, by_level = genotypes.genes.index[gene], []
        overall = self.effects.overall(number, sums.bin_counts, dosages)
        copies = _expressed_copies(dosages, overall.get("beta", 0))
        slope, se = model.slopes[term.axis].estimate(copies, region.family_of_donor)
        if test.p_gene <= self.largest_p_of_hit:
            frequency = genotypes.frequency[lead]
            for place, effect in self.effects.by_bin(number, sums.bin_counts, dosages, frequency, term.axis):
                by_level.append(effect | {"position": self.axes.bin_positions[term.axis, place]})
        return {
            **variant_columns(genotypes, lead, by_level),
            **overall,
            "status": "tested",
            "term": self.chosen.axis_names[term.axis],
            "shape": term.shape.name,
            "difference": slope * per_unit,
            "se": se * per_unit,
            "p_nominal": test.p_nominal,
            "p_interaction": test.p_gene,
        }


def _expressed_copies(dosages: np.ndarray, log2_afc: float) -> np.ndarray:
    """Twice the effect allele's share of each donor's reads. A change of the fold change moves only that share.

    With the dosage itself, the change at a strong eQTL would depend on which allele is the rarer.
    """
    of_effect_allele = dosages * 2**log2_afc
    return 2 * of_effect_allele / (2 - dosages + of_effect_allele)
